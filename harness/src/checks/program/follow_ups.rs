//! The checks that follow the first run of a command, each where that run calls for it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::options::ProgramCheck;
use super::trial_runs::TrialRuns;
use crate::checks::check::{Check, Means};
use crate::checks::explore::{Explore, confirm_caches};
use crate::checks::sweep::{NO_CLEAN_RUN, Sweep};
use crate::model::{FileSystem, Gap, GapKind, Outcome, Record, Run, Verdict};
use crate::protocol::SetupError;
use crate::sys::mounts::file_system_at;
use crate::targets::{Target, users_caches};
use crate::text;

const UNFINISHED: GapKind = GapKind {
    name: "unfinished-check",
    remedy: "mend that if you can; `forkcheck sweep` or `forkcheck explore` alone tells more",
};
const UNSOUGHT_CACHE: GapKind = GapKind {
    name: "unsought-cache",
    remedy: "leave out `--in-place`, or point that cache at `{cache}`",
};

pub struct FollowUps<'a> {
    options: &'a ProgramCheck,
    trial: &'a TrialRuns,
    target: Target,
    means: Means<'a>,
    began: Instant,
    /// The caches that the program keeps outside forkcheck's folder, once they are known.
    pub own_caches: Vec<PathBuf>,
    pub is_interrupted: bool,
}

impl<'a> FollowUps<'a> {
    pub fn new(options: &'a ProgramCheck, trial: &'a TrialRuns, means: &Means<'a>) -> Self {
        FollowUps {
            options,
            trial,
            target: Target::Command(trial.program.clone()),
            means: Means {
                usual_time: Some(trial.last.time),
                replay: means.replay.clone(),
                ..*means
            },
            began: Instant::now(),
            own_caches: Vec::new(),
            is_interrupted: false,
        }
    }

    pub fn run(&mut self) -> Vec<Record> {
        [self.sweep(), self.explore()].concat()
    }

    fn time_left(&self) -> Option<Duration> {
        let budget = self.options.budget.or(self.means.settings.budget)?;
        Some(budget.saturating_sub(self.began.elapsed()))
    }

    fn may_have_cache(&self) -> bool {
        !self.trial.last.cached.folders.is_empty() || !self.trial.last.candidates.is_empty()
    }

    fn sweep(&mut self) -> Vec<Record> {
        let shares = if self.may_have_cache() { 2 } else { 1 };
        let budget = self.time_left().map(|left| left / shares);
        let is_brief = budget.is_none() && !self.means.needs_every_finding;
        let sweep = Sweep { budget, is_brief, ..Sweep::default() };
        let needless = (self.trial.last.forks == 0).then_some("it made no fork beside a thread");
        self.run_unless(needless, &sweep, None)
    }

    fn explore(&mut self) -> Vec<Record> {
        let gap = self.find_own_caches();
        let cached = &self.trial.last.cached;
        let places = users_caches(&cached.folders).into_iter().chain(self.own_caches.clone());
        let found = places.map(|place| file_system_at(&place)).max().unwrap_or(FileSystem::Local);
        let chosen = self.options.fs.or(self.means.settings.file_system).unwrap_or(found);
        let explore = Explore::brief(chosen, self.time_left(), self.own_caches.clone());
        let has_cache = !cached.folders.is_empty() || !self.own_caches.is_empty();
        self.run_unless((!has_cache).then_some("it filled no cache"), &explore, gap)
    }

    /// Returns the gap, if a cache may have been missed.
    fn find_own_caches(&mut self) -> Option<Gap> {
        let candidates = &self.trial.last.candidates;
        if candidates.is_empty() || !self.trial.last.has_ended_well() || self.is_interrupted {
            return None;
        }
        if self.means.settings.user_files.view().is_none() {
            let all = candidates
                .old
                .iter()
                .chain(&candidates.new)
                .map(|it| format!("`{}`", it.display()));
            let names = text::shorten(&text::list(all, "or"), 200);
            return Some(
                UNSOUGHT_CACHE
                    .gap(format!("it may keep a cache in {names}, which was not explored")),
            );
        }
        match confirm_caches(&self.trial.program, candidates, &self.means) {
            Ok(caches) => self.own_caches = caches,
            Err(SetupError::Interrupted) => self.is_interrupted = true,
            Err(error) => return Some(UNFINISHED.gap(error.why())),
        }
        None
    }

    /// Runs a check, unless there is a reason why it is `needless` or it cannot be run.
    fn run_unless(
        &mut self,
        needless: Option<&str>,
        check: &dyn Check,
        gap: Option<Gap>,
    ) -> Vec<Record> {
        let untried = match needless {
            _ if self.is_interrupted => Some(Outcome::skipped("interrupted")),
            _ if !self.trial.last.has_ended_well() => Some(self.outcome_with_no_clean_run()),
            needless => needless.map(Outcome::skipped),
        };
        let records = match untried {
            Some(outcome) => {
                let blank = check.blank_records(&self.target, &self.means).into_iter();
                Vec::from_iter(blank.map(|record| record.with(outcome.clone())))
            }
            None => {
                let run = check.run(&self.target, &self.means).run;
                self.is_interrupted = run.interrupted;
                with_gap_for_early_end(run)
            }
        };
        let with_gap = |record: Record| Record {
            outcome: record.outcome.clone().with_gaps(gap.clone()),
            ..record
        };
        records.into_iter().map(with_gap).collect()
    }

    /// Where a finding is why no run ends well, it may be known, and must then not make a pass of the rest.
    fn outcome_with_no_clean_run(&self) -> Outcome {
        const WHY: &str = "not tried, as no run ended well";
        let gap = (!self.trial.failures.is_empty()).then(|| NO_CLEAN_RUN.gap(WHY));
        Outcome::skipped(WHY).with_gaps(gap)
    }
}

/// The command has passed its first run, so a check that cannot go on has a gap, and is not broken.
fn with_gap_for_early_end(run: Run) -> Vec<Record> {
    let of_record = |record: Record| {
        let (why, outcome) = match record.verdict() {
            Verdict::Broken => (Some(record.outcome.detail.clone()), Outcome::skipped("")),
            _ => (run.unfinished.clone(), record.outcome.clone()),
        };
        let gap = why.map(|why| UNFINISHED.gap(Vec::from_iter(why.lines().take(3)).join("; ")));
        record.with(outcome.with_gaps(gap))
    };
    run.records.iter().cloned().map(of_record).collect()
}
