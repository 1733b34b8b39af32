//! `forkcheck attach`.

use crate::model::ATTACH;
use crate::model::Outcome;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use nix::unistd::Pid;

use super::console::{destination, tell};
use crate::checks::attach::inspect;
use crate::input::InputError;
use crate::model::{Finding, Position, Record, Run, Verdict};
use crate::report::Exit;
use crate::report::style::indented;
use crate::report::{Style, format1};
use crate::sys::{self, proc};
use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// The process at the top of the job
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Write the results as JSON; `-` is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Show every frame of every thread
    #[arg(short, long)]
    verbose: bool,
}

pub fn attach(arguments: &Arguments) -> Result<Exit, InputError> {
    let began = Instant::now();
    let json = destination(&arguments.json, &[])?;
    let root = readable_process(Pid::from_raw(arguments.pid))?;
    let subject = proc::command_line(root);
    let seen = inspect(root);
    let record = |finding: &Finding| {
        let record = Record::new(&subject, ATTACH, None).with(Outcome::observed(finding.clone()));
        Record { time: began.elapsed(), ..record }.advised(&[])
    };
    let mut records = Vec::from_iter(seen.deadlocks.iter().map(record));
    let warnings = Vec::from_iter(seen.warnings.iter().map(record));

    let style = Style { colour: true, verbose: arguments.verbose };
    let mut page = style.inspection(&seen);
    for record in warnings.iter().chain(&records) {
        let short = Record { subject: text::shorten(&subject, 80), ..record.clone() };
        page += &format!("\n{}", style.finding(&short, &[], &[]));
    }
    if records.is_empty() {
        // The job may be healthy, or hung in a way that has no proof. So this is no pass.
        let open = Finding::new(Verdict::Skipped, &seen.name, "no deadlock was proved".to_owned());
        page += &format!("\n{}\n", open.detail);
        page.extend(seen.clues.iter().map(|clue| format!("  {}\n", text::printable(&clue.detail))));
        if Position::has_ranks(&seen.positions) && warnings.is_empty() {
            page += &indented(&style.positions(&seen.positions));
        }
        let (clues, positions) = (seen.clues.clone(), seen.positions.clone());
        records.push(record(&Finding { clues, positions, ..open }));
    }
    if let Some(Finding { stacks, .. }) = &mut records[0].outcome.finding {
        let others =
            seen.stacks.iter().filter(|other| stacks.iter().all(|stack| stack.tid != other.tid));
        stacks.extend(Vec::from_iter(others.cloned()));
    }
    let run = Run { records, warnings, machine: sys::this_machine(), ..Run::default() };
    tell(json.as_ref(), || format1::render(&run), &page)?;
    Ok(Exit::of(&run))
}

/// The process of a thread's or a process's id, if we may read it.
fn readable_process(id: Pid) -> Result<Pid, InputError> {
    let status =
        proc::status(id).ok_or_else(|| InputError::new(format!("there is no process {id}")))?;
    let pid = Pid::from_raw(status.tgid);
    let Some(tid) = proc::threads(pid).into_iter().find(|&tid| proc::living_name(tid).is_some())
    else {
        return Err(InputError::new(format!("process {pid} has ended")));
    };
    match proc::check_access(tid) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let title = format!("forkcheck may not look into process {pid}: {error}");
            let other_user =
                Some(status.euid).filter(|&owner| owner != rustix::process::geteuid().as_raw());
            Err(InputError::new(title).help(sys::how_to_allow_ptrace(other_user)))
        }
        Err(error) => Err(InputError::new(format!("cannot look into process {pid}: {error}"))),
        Ok(()) => Ok(pid),
    }
}
