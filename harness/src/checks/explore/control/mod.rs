//! The clean runs of an exploration, on a local disk, and all that they teach.

mod command;
mod learnt;
mod rounds;
mod subject;

use super::job::RankProgram;
use super::options::Aim;
use super::player::Setup;
use crate::protocol::SetupError;
use crate::runner::ProgressListener;
pub use learnt::Control;
pub use rounds::{LATER_VARIANTS, round};

pub fn learn(
    setup: &Setup,
    aim: &Aim,
    progress: &dyn ProgressListener,
) -> Result<Control, SetupError> {
    progress.status("making the clean runs", None);
    match setup.program {
        RankProgram::Command(_) => command::learn(setup, aim, progress),
        RankProgram::Subject(..) => subject::learn(setup, aim),
    }
}
