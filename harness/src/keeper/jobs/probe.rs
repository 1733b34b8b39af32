//! Runs a short program, and takes what it prints.

use std::process::Command;
use std::time::Instant;

use crate::keeper::abort::JobAbort;
use crate::keeper::context::Context;
use crate::keeper::helper::Helper;
use crate::protocol::probe::ProbeJob;
use crate::text;

const OUTPUT_LIMIT: usize = 1 << 20;

pub fn perform(job: &ProbeJob, context: &mut Context) -> Result<Result<String, String>, JobAbort> {
    context.tracer.reset(false);
    let mut command = Command::new(&job.program);
    command.args(&job.arguments).envs(job.variables.iter().cloned());
    let mut helper = Helper::start(&mut context.tracer, &command, false)?;
    let (began, mut printed) = (Instant::now(), Vec::new());
    while began.elapsed() < job.limit {
        let (chunk, status) = helper.turn(context)?;
        printed.extend(chunk.iter().take(OUTPUT_LIMIT - printed.len()));
        if status.is_some() {
            let failure = helper.gate.failure().map(|why| format!("cannot run {why}"));
            return Ok(failure.map_or_else(|| Ok(text::from_bytes(&printed)), Err));
        }
    }
    let (program, limit) = (job.program.display(), text::duration(job.limit));
    Err(JobAbort::Failed(format!("{program} did not answer within {limit}")))
}
