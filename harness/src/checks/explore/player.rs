//! The runner's side of a keeper that plays rounds.

use std::path::PathBuf;

use super::job::{ExploreJob, Played, RankProgram, Round};
use crate::protocol::{Answer, Keeper, SetupError, UserFiles};
use crate::sys::interrupt;

/// What every keeper of one exploration is given.
#[derive(Clone)]
pub struct Setup {
    pub program: RankProgram,
    pub own_caches: Vec<PathBuf>,
    pub user_files: UserFiles,
}

/// The keeper is started on first use, and again after it has failed.
pub struct Player {
    setup: Setup,
    keeper: Option<Keeper>,
    /// How many rounds have had a plan or a guide, as against those that only check the cache.
    pub runs: usize,
}

impl Player {
    pub fn new(setup: &Setup) -> Player {
        Player { setup: setup.clone(), keeper: None, runs: 0 }
    }

    pub fn play(&mut self, round: &Round) -> Result<Played, SetupError> {
        if interrupt::is_raised() {
            return Err(SetupError::Interrupted);
        }
        let mut keeper = match self.keeper.take() {
            Some(keeper) => keeper,
            None => {
                let mut keeper = Keeper::start()?;
                let job = ExploreJob {
                    target: self.setup.program.clone(),
                    own_caches: self.setup.own_caches.clone(),
                };
                keeper.begin(&job, &self.setup.user_files, Vec::new())?;
                keeper
            }
        };
        keeper.send(round)?;
        self.runs += usize::from(round.is_cold || round.guide.is_some());
        match keeper.receive::<Answer<Played, ()>>()? {
            Answer::Update(played) => {
                self.keeper = Some(keeper);
                self.setup.user_files.note_changed(played.private_changes.iter().cloned());
                Ok(played)
            }
            Answer::Failed(why) => Err(SetupError::Broken(why, None)),
            Answer::Done { .. } => unreachable!("the job ends only when its runner hangs up"),
        }
    }
}
