//! The runner's side of a keeper that plays rounds.

use super::job::{ExploreJob, Played, RankProgram, Round};
use crate::protocol::{Answer, Keeper, SetupError};
use crate::sys::interrupt;

/// The keeper is started on first use, and again after it has failed.
pub struct Player {
    job: ExploreJob,
    keeper: Option<Keeper>,
}

impl Player {
    pub fn new(target: &RankProgram) -> Player {
        Player { job: ExploreJob { target: target.clone() }, keeper: None }
    }

    pub fn play(&mut self, round: &Round) -> Result<Played, SetupError> {
        if interrupt::is_raised() {
            return Err(SetupError::Interrupted);
        }
        let mut keeper = match self.keeper.take() {
            Some(keeper) => keeper,
            None => {
                let mut keeper = Keeper::start()?;
                keeper.begin(&self.job, Vec::new())?;
                keeper
            }
        };
        keeper.send(round)?;
        match keeper.receive::<Answer<Played, ()>>()? {
            Answer::Update(played) => {
                self.keeper = Some(keeper);
                Ok(played)
            }
            Answer::Failed(why) => Err(SetupError::Broken(why, None)),
            Answer::Done { .. } => unreachable!("the job ends only when its runner hangs up"),
        }
    }
}
