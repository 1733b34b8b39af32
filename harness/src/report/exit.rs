//! The exit status of every command, and the one rule that gives it for a run.

use super::compare::{Change, Pair};
use crate::case::is_upgrade_case;
use crate::model::{ClueKind, Record, Run, Standing};
use crate::sys::Status;

/// Of two reasons, the later variant gives the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    /// No new finding, and every check tried all that it must.
    Success,
    /// No new finding, but a new gap.
    Gap,
    Findings,
    /// A user's command has failed, and a shell would give this status for it.
    OfCommand(u8),
    /// Bad usage, bad input, a broken subject, or nothing was tried.
    Trouble,
    Interrupted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Exit::Success => 0,
            Exit::Findings => 1,
            Exit::Trouble => 2,
            Exit::Gap => 3,
            Exit::Interrupted => 130,
            Exit::OfCommand(code) => code,
        }
    }

    pub fn of(run: &Run) -> Exit {
        let of_records = run.records.iter().map(|record| Exit::of_record(run, record));
        of_records.fold(Exit::of_missing_results(run), Exit::max)
    }

    fn of_record(run: &Run, record: &Record) -> Exit {
        match record.standing() {
            Standing::Broken => Exit::Trouble,
            Standing::Failed | Standing::UnexpectedPass => Exit::Findings,
            _ if run.denies(record) => Exit::Findings,
            Standing::Inconclusive => Exit::Gap,
            Standing::Passed | Standing::Known | Standing::Skipped => Exit::Success,
        }
    }

    fn of_missing_results(run: &Run) -> Exit {
        if run.why_incomplete().is_some() { Exit::Trouble } else { Exit::Success }
    }

    /// For a run that was made just now. A stored one that was interrupted is only incomplete.
    pub fn of_own_run(run: &Run) -> Exit {
        if run.interrupted { Exit::Interrupted } else { Exit::of(run) }
    }

    pub fn of_command(status: Status) -> Exit {
        match status {
            Status::Exited(0) => Exit::Success,
            Status::Exited(code) => Exit::OfCommand(code as u8),
            Status::Killed(signal) => Exit::OfCommand(128 + signal as u8),
        }
    }

    /// `watch` gives its command's status, unless it has ended the command, or what is denied has
    /// happened, or the command has hidden a child's failure to use CUDA.
    pub fn of_watched(run: &Run, status: Option<Status>) -> Exit {
        let has_clue = |kind| run.records.iter().any(|record| record.has_clue(kind));
        let has_hazards = run.records.first().is_some_and(|own| !own.hazards.is_empty());
        let is_denied = has_clue(ClueKind::CudaInit) || run.denies_hazards && has_hazards;
        match status.map(Exit::of_command) {
            _ if run.interrupted => Exit::Interrupted,
            _ if is_denied => Exit::Findings,
            Some(Exit::Success) if has_clue(ClueKind::CudaAfterFork) => Exit::Findings,
            own => own.unwrap_or(Exit::Findings),
        }
    }

    /// `compare` fails only for what is worse than before. The error says why there is no answer.
    pub fn of_comparison(runs: &[Run; 2], pairs: &[Pair]) -> Result<Exit, String> {
        let records = || runs.iter().flat_map(|run| &run.records);
        let was_compared = |pair: &Pair| {
            (pair.change <= Change::Unconfirmed || pair.change == Change::Same)
                && !is_upgrade_case(&pair.record().case)
        };
        if pairs.iter().any(|pair| pair.change == Change::Regression) {
            Ok(Exit::Findings)
        } else if records().any(|record| record.standing() == Standing::Broken) {
            Ok(Exit::Trouble)
        } else if let Some(why) = runs.iter().find_map(Run::why_incomplete)
            && pairs.iter().any(was_compared)
        {
            Err(format!("a side is not whole: {why}"))
        } else if !pairs.iter().any(was_compared) {
            Err("nothing was compared: no case ran on both sides".to_owned())
        } else if pairs.iter().any(Pair::has_new_gap) {
            Ok(Exit::Gap)
        } else {
            Ok(Exit::Success)
        }
    }
}
