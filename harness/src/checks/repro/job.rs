//! Runs a reproducer as its reader will: with no tracer.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::keeper::helper::Helper;
use crate::keeper::view::PrivateView;
use crate::keeper::{Context, JobAbort, Perform};
use crate::protocol::Job;
use crate::sys::Status;
use crate::targets::{Launcher, Program};

#[derive(Serialize, Deserialize)]
pub struct ReproJob {
    pub python: Program,
    pub script: String,
    /// The user's files that the program is known to change.
    pub changed: Vec<PathBuf>,
    pub limit: Duration,
}

impl Job for ReproJob {
    const NAME: &str = "repro";
    type Update = ();
    /// How it ended, if it did, and the end of what it wrote.
    type Output = (Option<Status>, String);
}

impl Perform for ReproJob {
    fn perform(&self, context: &mut Context) -> Result<Self::Output, JobAbort> {
        context.tracer.reset(false);
        // The overlays stay until this is dropped, and need no tracer.
        let _view = PrivateView::without_tracer(&self.changed, &mut context.tracer)?;
        let script = context.scratch.folder("repro")?.join("repro.py");
        std::fs::write(&script, &self.script)?;
        let mut command = Launcher::in_scratch(&mut context.scratch)?.command(&self.python)?;
        let mut helper = Helper::start(&mut context.tracer, command.arg(script), true)?;
        let began = Instant::now();
        let ended = loop {
            match helper.turn(context).map(|(_, status)| status) {
                Ok(None) if began.elapsed() < self.limit => {}
                ended => break ended,
            }
        };
        context.tracer.end_all();
        Ok((ended?, helper.output.tail()))
    }
}
