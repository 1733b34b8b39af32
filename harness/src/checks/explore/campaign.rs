//! One kind of fault in an exploration: the trials that are left, and what those so far have shown.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;

use super::control::Control;
use super::injections::Injections;
use super::job::Origin;
use super::options::Aim;
use super::orders::{Order, Orders, PREEMPTIONS};
use super::trial::Trial;
use crate::cache::{FaultPlan, Log, OPERATION_LIMIT};
use crate::model::{Coverage, FaultKind, Finding, Hazard, Record, Schedule, Verdict};
use crate::text;

/// How many causes of findings, and of hazards, are kept.
pub const CAUSE_LIMIT: usize = 24;
const EXAMPLE_LIMIT: usize = 8;

enum Source {
    Orders(Orders),
    Injections(Injections),
    Replay(Option<Trial>),
}

/// The runs that failed with one cause.
#[derive(Default)]
pub struct Group {
    pub runs: usize,
    /// Present once a fresh replay has failed too.
    pub finding: Option<Finding>,
}

pub struct Campaign {
    pub kind: FaultKind,
    source: Source,
    pub runs: usize,
    /// The runs that never came to their switch or their fault.
    pub strayed: usize,
    pub time: Duration,
    pub groups: IndexMap<String, Group>,
    hazards: IndexMap<String, (String, Vec<Schedule>)>,
    unseen: BTreeSet<String>,
    is_cut: bool,
    /// Hits were no longer checked from some run on.
    pub doubts_hits: bool,
}

impl Campaign {
    pub fn new(kind: FaultKind, aim: &Aim, control: &Control) -> Campaign {
        let source = match (kind, &aim.replay) {
            (_, Some(trial)) => Source::Replay(Some(trial.clone())),
            (FaultKind::Race, _) => {
                Source::Orders(Orders::new(aim.ranks, control.are_alike, aim.shard))
            }
            _ => Source::Injections(Injections::new(
                kind,
                control.lone_world_size == aim.ranks,
                aim.shard,
            )),
        };
        let (runs, strayed, time, groups, hazards, unseen, is_cut, doubts_hits) =
            Default::default();
        Campaign { kind, source, runs, strayed, time, groups, hazards, unseen, is_cut, doubts_hits }
    }

    pub fn next(&mut self, aim: &Aim) -> Option<(Trial, Order)> {
        let trial = |ranks, plan| Trial { world_size: aim.ranks, ranks, plan };
        let plan = FaultPlan { nfs: aim.nfs.clone(), ..FaultPlan::default() };
        Some(match &mut self.source {
            Source::Orders(orders) => {
                let order = orders.next()?;
                (trial(aim.ranks, FaultPlan { switches: order.switches.clone(), ..plan }), order)
            }
            Source::Injections(injections) => {
                let (ranks, fault) = injections.next()?;
                (trial(ranks, FaultPlan { fault, ..plan }), Order::default())
            }
            Source::Replay(trial) => (trial.take()?, Order::default()),
        })
    }

    /// How many trials are known to be untried.
    pub fn left(&self) -> usize {
        match &self.source {
            Source::Orders(orders) => orders.left(),
            Source::Injections(injections) => injections.left(),
            Source::Replay(trial) => trial.iter().len(),
        }
    }

    /// Takes in a run that has followed its trial.
    pub fn take_in(&mut self, trial: &Trial, order: &Order, log: &Log) {
        self.runs += 1;
        self.is_cut |= log.unrecorded > 0;
        self.unseen.extend(log.unseen.iter().cloned());
        match &mut self.source {
            Source::Orders(orders) => orders.take_in(order, log),
            Source::Injections(injections) => {
                injections.take_in(trial.ranks, trial.plan.fault, log)
            }
            Source::Replay(_) => {}
        }
    }

    /// A hazard keeps one example for each call that brings it about.
    pub fn add_hazard(&mut self, cause: String, detail: String, example: Schedule) {
        if self.hazards.len() >= CAUSE_LIMIT && !self.hazards.contains_key(&cause) {
            return;
        }
        let (_, examples) = self.hazards.entry(cause).or_insert((detail, Vec::new()));
        let call = |schedule: &Schedule| schedule.operations.first().map(|it| it.call.clone());
        let is_new = examples
            .iter()
            .all(|old| example.fault != FaultKind::Race && call(old) != call(&example));
        if is_new && examples.len() < EXAMPLE_LIMIT {
            examples.push(example);
        }
    }

    fn coverage(&self, aim: &Aim, control: &Control, is_interrupted: bool) -> Coverage {
        let has_overflowed =
            matches!(&self.source, Source::Orders(orders) if orders.has_overflowed);
        let left = self.left();
        let all = match self.kind {
            FaultKind::Race => {
                format!("each order of {} ranks with up to {PREEMPTIONS} preemptions", aim.ranks)
            }
            FaultKind::Kill => "a kill at each change".to_owned(),
            FaultKind::Errors => {
                "each error at each call that can give it, once and lasting".to_owned()
            }
        };
        let mut gaps = Vec::new();
        if is_interrupted {
            gaps.push("it was stopped early".to_owned());
        } else if left > 0 {
            let things = if self.kind == FaultKind::Race { "order" } else { "fault" };
            gaps.push(format!(
                "the budget left out {}",
                text::count(left, &format!("known {things}"))
            ));
        }
        if self.strayed > 0 {
            gaps.push(format!(
                "{} never came to the chosen operation",
                text::count(self.strayed, "more run")
            ));
        }
        if self.is_cut || has_overflowed {
            gaps.push(format!("there are too many operations, and at most the first {OPERATION_LIMIT} of a run were tried"));
        }
        if self.doubts_hits {
            gaps.push(
                "hits could not be checked, as a run with no fault looked like a miss".to_owned(),
            );
        }
        let runs = text::count(self.runs, "run");
        let summary = match &gaps[..] {
            [] if aim.replay.is_some() => "one run was replayed".to_owned(),
            _ if aim.replay.is_some() => {
                "the replay never came to the operations of its id".to_owned()
            }
            [] if aim.shard.1 > 1 => format!("{runs} covered this shard's part of {all}"),
            [] => format!("{runs} covered {all}"),
            gaps => format!("{runs} did not cover {all}: {}", gaps.join("; ")),
        };
        let mut limits = Vec::from_iter(
            self.unseen.iter().map(|way| format!("a rank used {way}, which forkcheck cannot see")),
        );
        limits.extend(control.alone.weakness());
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
        let is_whole = gaps.is_empty() && aim.replay.is_none() && aim.shard.1 == 1;
        Coverage { is_complete: gaps.is_empty(), is_whole, summary, limits }
    }

    /// `blank` has the subject and the case.
    pub fn record(
        self,
        blank: Record,
        aim: &Aim,
        control: &Control,
        is_interrupted: bool,
    ) -> Record {
        let coverage = self.coverage(aim, control, is_interrupted);
        let failed = self.groups.into_values().enumerate().filter_map(|(first_run, group)| {
            let cause = group.finding.as_ref()?.cause();
            let replay = group.finding.as_ref()?.schedule.as_ref().map(|it| it.replay.clone());
            let record = blank.clone().failed(group.finding?, cause);
            Some(Record { first_run, replay, failures: group.runs, ..record })
        });
        let verdict = if self.runs > 0 { Verdict::Pass } else { Verdict::Skipped };
        let record = failed.reduce(Record::plus);
        let record =
            record.unwrap_or_else(|| blank.clone().ended(verdict, coverage.summary.clone()));
        let hazard = |(detail, examples)| Hazard::Cache { detail, examples };
        Record {
            runs: self.runs.max(record.failures),
            time: self.time,
            hazards: self.hazards.into_values().map(hazard).collect(),
            coverage: Some(coverage),
            ..record
        }
    }
}
