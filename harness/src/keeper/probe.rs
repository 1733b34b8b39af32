//! Runs a short program, and takes what it prints.

use std::process::Command;
use std::time::Instant;

use super::abort::JobAbort;
use super::context::Context;
use super::helper::Helper;
use super::serve::Perform;
use crate::protocol::probe::ProbeJob;
use crate::text;

const OUTPUT_LIMIT: usize = 1 << 20;

impl Perform for ProbeJob {
    fn perform(&self, context: &mut Context) -> Result<Result<String, String>, JobAbort> {
        context.tracer.reset(false);
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(self.variables.iter().cloned());
        let mut helper = Helper::start(&mut context.tracer, &command, false)?;
        let (began, mut printed) = (Instant::now(), Vec::new());
        while began.elapsed() < self.limit {
            let (chunk, status) = helper.turn(context)?;
            printed.extend(chunk.iter().take(OUTPUT_LIMIT - printed.len()));
            if status.is_some() {
                let failure = helper.gate.failure().map(|why| format!("cannot run {why}"));
                return Ok(failure.map_or_else(|| Ok(text::from_bytes(&printed)), Err));
            }
        }
        let (program, limit) = (self.program.display(), text::duration(self.limit));
        Err(JobAbort::Failed(format!("{program} did not answer within {limit}")))
    }
}
