//! One kind of fault in an exploration: the work that is left, and what the runs so far have shown.

use std::time::Duration;

use indexmap::IndexMap;

use super::control::Control;
use super::first_pass::{Batch, FirstPass, Tracks};
use super::hazards::{CAUSE_LIMIT, Hazards};
use super::injections::Injections;
use super::job::{Origin, Team};
use super::judge::Tried;
use super::options::{Aim, Depth};
use super::orders::{Order, Orders};
use super::random::{RandomOrder, RandomOrders};
use super::trial::Trial;
use crate::cache::{FaultPlan, Log, Switch};
use crate::model::{FaultKind, Finding, Gap};

/// All that is within the bound.
enum Bounded {
    /// The orders of the ranks, and each step aside of a thread at a file that threads share.
    Orders(Orders, Vec<Switch>),
    Injections(Injections),
    None,
}

pub enum Work {
    /// A replay, or a trial that has failed before and is made again for a replay of its own.
    Again(Trial),
    Batch(Batch),
    Bounded(Trial, Option<Order>),
    Random(RandomOrder),
}

/// The runs that failed with one cause.
#[derive(Default)]
pub struct Group {
    pub runs: usize,
    /// Present once a fresh replay has failed too.
    pub finding: Option<Finding>,
    /// The trials that failed while the first was being replayed. If that does not fail again, they may.
    pub waiting: Vec<Trial>,
    /// For each call by which another process had removed a file that was missed, a trial in which
    /// it did. The trial is taken once that call has been told of.
    pub removals: IndexMap<String, Option<Trial>>,
}

impl Group {
    /// A trial that fails alike, but through a removal that the finding does not show.
    pub fn take_untold_removal(&mut self) -> Option<Trial> {
        let shown = &self.finding.as_ref()?.schedule.as_ref()?.operations;
        let is_shown = |call: &str| shown.iter().any(|it| it.call == call && it.result == "ok");
        self.removals.iter_mut().filter(|(call, _)| !is_shown(call)).find_map(|(_, it)| it.take())
    }
}

pub struct Campaign {
    pub kind: FaultKind,
    /// The run of all ranks with no switch and no fault.
    plain: Trial,
    pub again: Vec<Trial>,
    pub first_pass: FirstPass,
    /// The batches of races that have failed, by cause. One is shrunk if no single class fails so.
    pub failed_batches: IndexMap<String, Trial>,
    /// What a chain of faults has given. It is told if no single fault gives a finding.
    pub failed_chains: Hazards,
    bounded: Bounded,
    pub random: Option<RandomOrders>,
    pub runs: usize,
    /// The runs that never came to their switch or their fault.
    pub strayed: usize,
    pub time: Duration,
    pub groups: IndexMap<String, Group>,
    pub hazards: Hazards,
    /// The first gap of each kind that a run has had.
    pub gaps: IndexMap<String, Gap>,
    /// Whether, in some run, one rank or thread used a file that another had written.
    pub has_shared_file: bool,
}

impl Campaign {
    pub fn new(kind: FaultKind, aim: &Aim, control: &Control, tracks: &Tracks) -> Campaign {
        let plan = FaultPlan { nfs: aim.nfs.clone(), ..FaultPlan::default() };
        let plain = Trial { world_size: control.world_size, ranks: control.ranks, plan };
        let (is_race, is_replay) = (kind == FaultKind::Race, aim.replay.is_some());
        let mut first_pass = match is_replay {
            true => FirstPass::default(),
            false => FirstPass::new(kind, tracks, !aim.nfs.is_empty(), aim.shard),
        };
        // Forks of a subject are cheap, and each fault alone gets a fuller check than in a chain.
        if !is_race && control.origin != Origin::Fresh {
            first_pass.unbatch();
        }
        let bounded = match kind {
            _ if is_replay => Bounded::None,
            FaultKind::Race => Bounded::Orders(
                Orders::new(control.ranks, control.are_alike, aim.shard),
                tracks.all_asides(aim.shard),
            ),
            FaultKind::Kill | FaultKind::Errors => {
                let faulted =
                    if control.team == Team::Apart { control.ranks.min(2) } else { control.ranks };
                Bounded::Injections(Injections::new(kind, faulted, aim.shard))
            }
        };
        // With no class to try, the plain order still shows what the file system refuses.
        let only_run = (first_pass.size() == 0).then(|| plain.clone());
        Campaign {
            kind,
            again: Vec::from_iter(aim.replay.clone().or(only_run)),
            plain,
            first_pass,
            failed_batches: IndexMap::new(),
            failed_chains: Hazards::default(),
            bounded,
            random: (is_race && !is_replay).then(|| RandomOrders::new(aim, control)),
            runs: 0,
            strayed: 0,
            time: Duration::ZERO,
            groups: IndexMap::new(),
            hazards: Hazards::default(),
            gaps: IndexMap::new(),
            has_shared_file: control.has_racing_threads(),
        }
    }

    /// The run of so many ranks, or of all, with no switch and no fault.
    pub fn plain(&self, ranks: Option<usize>) -> Trial {
        Trial { ranks: ranks.unwrap_or(self.plain.ranks), ..self.plain.clone() }
    }

    /// The next work of exactly this depth. `None` until more runs are taken in, or for good.
    pub fn next(&mut self, depth: Depth) -> Option<Work> {
        match depth {
            Depth::FirstPass => {
                if self.first_pass.left() == 0 && self.groups.is_empty() {
                    self.again.extend(self.failed_batches.drain(..).map(|(_, trial)| trial));
                }
                self.again
                    .pop()
                    .map(Work::Again)
                    .or_else(|| self.first_pass.next_batch().map(Work::Batch))
            }
            Depth::Bounded => self.next_bounded(),
            // A fault within the bound would only be found again, by longer orders.
            Depth::Random if self.left_within_bound() > 0 || !self.groups.is_empty() => None,
            Depth::Random => self.random.as_mut()?.next().map(Work::Random),
        }
    }

    fn next_bounded(&mut self) -> Option<Work> {
        let mut trial = self.plain.clone();
        let order = match &mut self.bounded {
            Bounded::Orders(_, asides) if !asides.is_empty() => {
                trial.plan.switches.extend(asides.pop());
                None
            }
            Bounded::Orders(orders, _) => {
                let order = orders.next()?;
                trial.plan.switches = order.switches.clone();
                Some(order)
            }
            Bounded::Injections(injections) => {
                (trial.ranks, trial.plan.fault) = injections.next()?;
                Some(Order::default())
            }
            Bounded::None => return None,
        };
        Some(Work::Bounded(trial, order))
    }

    pub fn left_of_first_pass(&self) -> usize {
        self.first_pass.left() + self.again.len()
    }

    /// How many trials are known to be untried.
    pub fn left_within_bound(&self) -> usize {
        match &self.bounded {
            Bounded::Orders(orders, asides) => orders.left() + asides.len(),
            Bounded::Injections(injections) => injections.left(),
            Bounded::None => 0,
        }
    }

    /// Takes in what any run has seen.
    pub fn take_in(&mut self, tried: &Tried) {
        for gap in tried.rounds.iter().flat_map(|played| &played.gaps) {
            self.gaps.entry(gap.kind.clone()).or_insert_with(|| gap.clone());
        }
        self.has_shared_file = self.has_shared_file || tried.rounds[0].log.has_shared_file();
    }

    /// Takes in a run that has followed its trial within the bound.
    pub fn take_in_bounded(&mut self, trial: &Trial, order: &Order, log: &Log) {
        match &mut self.bounded {
            Bounded::Orders(orders, _) => orders.take_in(order, log),
            Bounded::Injections(injections) => {
                injections.take_in(trial.ranks, trial.plan.fault, log)
            }
            Bounded::None => {}
        }
    }

    /// Counts a run that has failed. Returns whether its cause is new, and so is to be [settled](Self::settle).
    pub fn add_failure(&mut self, cause: &str, trial: &Trial) -> bool {
        let is_full =
            self.groups.len() >= CAUSE_LIMIT && self.groups.values().any(|it| it.finding.is_some());
        if let Some(group) = self.groups.get_mut(cause) {
            group.runs += 1;
            group.waiting.extend(group.finding.is_none().then(|| trial.clone()));
            return false;
        } else if !is_full {
            self.groups.insert(cause.to_owned(), Group { runs: 1, ..Group::default() });
        }
        !is_full
    }

    /// With no finding, each other run that had this cause gets its own replay.
    pub fn settle(&mut self, cause: &str, finding: Option<Finding>) {
        match finding {
            Some(_) => self.groups[cause].finding = finding,
            None => self
                .again
                .extend(self.groups.shift_remove(cause).into_iter().flat_map(|it| it.waiting)),
        }
    }

    pub fn has_overflowed(&self) -> bool {
        matches!(&self.bounded, Bounded::Orders(orders, _) if orders.has_overflowed)
    }
}
