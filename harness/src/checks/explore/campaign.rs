//! One kind of fault in an exploration: the trials that are left, and what those so far have shown.

use crate::model::Gap;
use std::time::Duration;

use indexmap::IndexMap;

use super::control::Control;
use super::injections::Injections;
use super::options::Aim;
use super::orders::{FIRST_PASS, Order, Orders};
use super::trial::Trial;
use crate::cache::{FaultPlan, Log};
use crate::model::{FaultKind, Finding, Hazard, Schedule};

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
    /// The trials that failed while the first was being replayed. If that does not fail again, they may.
    pub waiting: Vec<Trial>,
}

pub struct Campaign {
    pub kind: FaultKind,
    source: Source,
    /// Trials that have failed, and are to be made again for a replay of their own.
    pub retries: Vec<Trial>,
    pub runs: usize,
    /// The runs that never came to their switch or their fault.
    pub strayed: usize,
    pub time: Duration,
    pub groups: IndexMap<String, Group>,
    hazards: IndexMap<String, (String, Vec<Schedule>)>,
    /// The first gap of each kind that a run has had.
    pub gaps: IndexMap<String, Gap>,
    /// Whether, in some run, one rank used a file that another had written.
    pub has_shared_file: bool,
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
        let (runs, strayed, time, groups, hazards, gaps, has_shared_file) = Default::default();
        Campaign {
            kind,
            source,
            retries: Vec::new(),
            runs,
            strayed,
            time,
            groups,
            hazards,
            gaps,
            has_shared_file,
        }
    }

    pub fn add_gaps<'a>(&mut self, gaps: impl IntoIterator<Item = &'a Gap>) {
        for gap in gaps {
            self.gaps.entry(gap.kind.clone()).or_insert_with(|| gap.clone());
        }
    }

    /// The next trial, with its order unless it has been made before.
    pub fn next(&mut self, aim: &Aim) -> Option<(Trial, Option<Order>)> {
        match self.retries.pop() {
            Some(trial) => Some((trial, None)),
            None => self.next_new(aim).map(|(trial, order)| (trial, Some(order))),
        }
    }

    fn next_new(&mut self, aim: &Aim) -> Option<(Trial, Order)> {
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
        self.retries.len()
            + match &self.source {
                Source::Orders(orders) => orders.left(),
                Source::Injections(injections) => injections.left(),
                Source::Replay(trial) => trial.iter().len(),
            }
    }

    /// Takes in a run that has followed its trial.
    pub fn take_in(&mut self, trial: &Trial, order: &Order, log: &Log) {
        self.runs += 1;
        self.has_shared_file = self.has_shared_file || log.has_shared_file();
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

    /// How many of the untried trials belong to the first pass.
    pub fn left_of_first_pass(&self) -> usize {
        match &self.source {
            Source::Orders(orders) => self.retries.len() + orders.left_within(FIRST_PASS),
            Source::Injections(_) | Source::Replay(_) => self.left(),
        }
    }

    pub fn has_overflowed(&self) -> bool {
        matches!(&self.source, Source::Orders(orders) if orders.has_overflowed)
    }

    pub fn hazards(&self) -> Vec<Hazard> {
        let hazard = |(detail, examples)| Hazard::Cache { detail, examples };
        self.hazards.values().cloned().map(hazard).collect()
    }
}
