//! What one kind of fault has covered, what it has left out, and so its record.

use super::campaign::Campaign;
use super::control::Control;
use super::hazards::CAUSE_LIMIT;
use super::job::Origin;
use super::options::{Aim, Depth};
use super::orders::PREEMPTIONS;
use crate::cache::too_many_operations;
use crate::model::{Coverage, Covered, FailedRuns, FaultKind, Gap, GapKind, Outcome, Record};
use crate::text;

const CUT_SHORT: GapKind = GapKind {
    name: "first-pass-cut",
    remedy: "raise `--budget` or leave it out, or spread the work over machines with `--shard`",
};
const STRAYED: GapKind = GapKind {
    name: "unreached-operation",
    remedy: "make the program's use of the cache the same in every run; an id holds for one program",
};
const CUT_BY_FINDING: GapKind = GapKind {
    remedy: "mend the fault and check again; `forkcheck explore` tries every class",
    ..CUT_SHORT
};
const NOTHING_SHARED: GapKind = GapKind {
    name: "no-shared-entry",
    remedy: "if the ranks should share entries, keep `hash()`, addresses and process ids out of the key",
};
const UNCHECKED_HITS: GapKind = GapKind {
    name: "unchecked-hits",
    remedy: "make a second run of the program use what the first has stored, every time",
};

/// How the exploration as a whole has ended.
pub struct Ending {
    pub is_early: bool,
    /// What was left is not tried, as a fault had been found.
    pub is_after_finding: bool,
    /// Hits were no longer checked from some run on.
    pub doubts_hits: bool,
}

impl Campaign {
    fn things(&self, count: usize) -> String {
        text::count(count, if self.kind == FaultKind::Race { "known order" } else { "known fault" })
    }

    fn all_gaps(&self, aim: &Aim, control: &Control, ending: &Ending) -> Vec<Gap> {
        let mut gaps = Vec::from_iter(self.gaps.values().chain(&control.gaps).cloned());
        let left = self.left_of_first_pass();
        if left > 0 {
            let (kind, by) = match ending {
                Ending { is_early: true, .. } => (CUT_SHORT, "the early end"),
                Ending { is_after_finding: true, .. } => (CUT_BY_FINDING, "the end on a finding"),
                Ending { .. } => (CUT_SHORT, "the budget"),
            };
            let all = self.first_pass.size().max(left);
            gaps.push(kind.gap(format!("{by} left out {left} of the first pass's {all} classes")));
        }
        let strayed = self.strayed + self.first_pass.unreached();
        if strayed > 0 {
            gaps.push(STRAYED.gap(match aim.replay {
                Some(_) => "the replay never came to the operations of its id".to_owned(),
                None => {
                    format!("{} never came to the chosen operation", text::count(strayed, "run"))
                }
            }));
        }
        gaps.extend(self.has_overflowed().then(too_many_operations));
        if ending.doubts_hits {
            gaps.push(
                UNCHECKED_HITS
                    .gap("hits could not be checked, as a run with no fault looked like a miss"),
            );
        }
        if self.kind == FaultKind::Race
            && aim.replay.is_none()
            && self.runs > 0
            && !self.has_shared_file
            && self.groups.is_empty()
        {
            gaps.push(
                NOTHING_SHARED
                    .gap("no rank used a file that another had written, so nothing raced"),
            );
        }
        gaps
    }

    fn coverage(&self, aim: &Aim, control: &Control, ending: &Ending, gaps: &[Gap]) -> Coverage {
        let all = match self.kind {
            FaultKind::Race => {
                let ranks = text::count(control.ranks, "rank");
                format!("each order of {ranks} with up to {PREEMPTIONS} preemptions")
            }
            FaultKind::Kill => "a kill at each change".to_owned(),
            FaultKind::Errors => {
                "each error at each call that can give it, once and lasting".to_owned()
            }
        };
        let (left, runs) =
            (self.left_within_bound() + self.left_of_first_pass(), text::count(self.runs, "run"));
        let classes = text::count(self.first_pass.size(), "class");
        let shortfall = match gaps.first() {
            _ if ending.is_early => Some("it was stopped early".to_owned()),
            None if aim.depth == Depth::FirstPass && left > 0 => {
                Some("`--depth` left out the rest".to_owned())
            }
            _ if left > 0 && aim.depth > Depth::FirstPass => {
                Some(format!("the budget left out {}", self.things(left)))
            }
            gap => gap.map(|gap| gap.detail.clone()),
        };
        let summary = match &shortfall {
            None if aim.replay.is_some() => "one run was replayed".to_owned(),
            Some(shortfall) if aim.replay.is_some() => shortfall.clone(),
            None if aim.shard.1 > 1 => format!("{runs} covered this shard's part of {all}"),
            None => match self.random.as_ref().map_or(0, |random| random.runs) {
                0 => format!("{runs} covered {all}"),
                random => format!("{runs} covered {all}, and {random} deeper ones at random"),
            },
            Some(shortfall) if gaps.is_empty() && !ending.is_early => {
                format!("{runs} covered the first pass of {classes}, but not {all}: {shortfall}")
            }
            Some(shortfall) => format!("{runs} did not cover {all}: {shortfall}"),
        };
        let mut limits = Vec::from_iter(control.expected[0].weakness());
        if control.hit.is_none() {
            limits.push(
                "hits were not checked: a clean second run was not always seen to be one"
                    .to_owned(),
            );
        }
        if control.identity.is_some() && control.origin == Origin::Fresh && left > 0 {
            limits.push(
                "each run took fresh processes: a fork of the loaded subject does not do the same"
                    .to_owned(),
            );
        }
        let is_part = aim.replay.is_some() || aim.shard.1 > 1;
        let is_whole = !is_part && !ending.is_early && left == 0 && self.groups.len() < CAUSE_LIMIT;
        Coverage { is_complete: shortfall.is_none(), is_whole, summary, limits }
    }

    pub fn record(&self, aim: &Aim, control: &Control, ending: &Ending) -> Record {
        let gaps = self.all_gaps(aim, control, ending);
        let coverage = self.coverage(aim, control, ending, &gaps);
        let failures = self.groups.values().filter_map(|group| {
            Some(FailedRuns { runs: group.runs, ..FailedRuns::once(group.finding.clone()?) })
        });
        let mut outcome = Outcome::of(Covered { runs: self.runs, gaps }, failures);
        if outcome.detail.is_empty() {
            outcome.detail = coverage.summary.clone();
        }
        let mut hazards = self.hazards.all();
        if self.groups.is_empty() {
            hazards.extend(self.failed_chains.all());
        }
        Record {
            replay: outcome.finding.as_ref().and_then(|finding| finding.replay()),
            time: self.time,
            usual_time: Some(control.usual),
            hazards,
            coverage: Some(coverage),
            ..aim.blank_record(self.kind).with(outcome)
        }
    }
}
