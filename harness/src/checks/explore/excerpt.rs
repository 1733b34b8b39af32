//! Picks the few operations of a run that explain its failure.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use nix::errno::Errno;

use super::control::Control;
use super::judge::{LATER_PROCESSES, Tried, rank_name};
use super::trial::Trial;
use crate::cache::{Alteration, Operation};
use crate::model::{Clue, ClueKind, NfsBehaviour, ShownOperation, Verdict};
use crate::sys::calls::Verb;
use crate::text;

/// How many operations of one sort are shown, such as those that the model of NFS changed.
const OF_A_SORT: usize = 3;

/// The operations of all the rounds of a run, each with the number of its process.
pub struct Trace<'a> {
    all: Vec<(usize, &'a Operation)>,
    trial: &'a Trial,
    tried: &'a Tried,
    control: &'a Control,
}

impl<'a> Trace<'a> {
    pub fn new(trial: &'a Trial, tried: &'a Tried, control: &'a Control) -> Trace<'a> {
        let rounds = tried.rounds.iter().enumerate();
        let all = rounds.flat_map(|(round, played)| {
            played.log.operations.iter().map(move |it| (process(tried, round, it.rank), it))
        });
        Trace { all: all.collect(), trial, tried, control }
    }

    /// The places of the operations that pass a test, in order.
    fn find(
        &self,
        test: impl Fn(usize, &Operation) -> bool,
    ) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.all.len()).filter(move |&at| test(self.all[at].0, self.all[at].1))
    }

    fn last_before(&self, end: usize, test: impl Fn(usize, &Operation) -> bool) -> Option<usize> {
        self.find(test).rfind(|&at| at < end)
    }

    /// The operation that the run's last fault hit first.
    fn fault(&self) -> Option<usize> {
        let fired = self.tried.rounds[0].log.fired?;
        self.find(|who, it| (who, it.point) == (fired.rank, fired.at) && it.verb != Verb::Exit)
            .next()
    }

    /// How many switches took the turn from a rank that could have gone on.
    pub fn preemptions(&self) -> usize {
        let switches = self.trial.plan.switches.iter().zip(&self.tried.rounds[0].log.switched_at);
        switches.filter(|(switch, at)| **at > 0 && self.all[**at - 1].0 == switch.rank).count()
    }

    /// For a warning: the fault alone, or else what stands around the switches.
    pub fn briefly(&self) -> Vec<ShownOperation> {
        let places = self.fault().map_or_else(|| self.around_switches(), |at| vec![at]);
        BTreeSet::from_iter(places).into_iter().map(|at| self.show(at)).collect()
    }

    pub fn fully(&self) -> Vec<ShownOperation> {
        let mut chosen = BTreeSet::from_iter(self.at_failure());
        let is_nfs = |_, it: &Operation| matches!(it.alteration, Some(Alteration::Nfs(_)));
        chosen.extend(self.find(is_nfs).rev().take(OF_A_SORT));
        for at in chosen.clone() {
            let (own, operation) = self.all[at];
            let is_same = |it: &Operation| it.path == operation.path;
            chosen.extend(self.last_before(at, |who, it| {
                who != own && is_same(it) && (it.is_change || it.verb == Verb::Lock)
            }));
            chosen.extend(self.last_before(at, |who, it| {
                who == own && is_same(it) && (it.verb == Verb::Open || it.error.is_some())
            }));
        }
        if let Some(at) = self.fault() {
            chosen.insert(at);
            chosen.extend(self.last_before(at, |who, it| who == self.all[at].0 && it.is_change));
        }
        chosen.extend(self.around_switches());
        chosen.into_iter().map(|at| self.show(at)).collect()
    }

    /// For each switch: the preempted rank's last operation, its first one afterwards that the
    /// others' turn bears on, and the others' operations that conflict with those.
    fn around_switches(&self) -> Vec<usize> {
        let (log, mut chosen) = (&self.tried.rounds[0].log, Vec::new());
        let operations = &log.operations;
        for (switch, &at) in self.trial.plan.switches.iter().zip(&log.switched_at) {
            // A switch within a rank is from one thread to the others.
            let held =
                operations.iter().find(|it| (it.rank, it.point) == (switch.rank, switch.before));
            let thread = held.filter(|_| switch.to == switch.rank).map(|it| it.thread);
            let is_own = |index: &usize| {
                let operation = &operations[*index];
                operation.rank == switch.rank && thread.is_none_or(|it| it == operation.thread)
            };
            let resumed = (at..operations.len()).find(is_own).unwrap_or(operations.len());
            let partner = |own: usize| {
                (at..resumed).find(|&other| operations[other].conflicts_with(&operations[own]))
            };
            let with_partner = |own| Some([own, partner(own)?]);
            chosen
                .extend((0..at).rev().filter(is_own).find_map(with_partner).into_iter().flatten());
            chosen.extend(
                (resumed..operations.len())
                    .filter(is_own)
                    .find_map(with_partner)
                    .into_iter()
                    .flatten(),
            );
        }
        chosen
    }

    /// The operations of the process at fault that show what it met.
    fn at_failure(&self) -> Vec<usize> {
        let Some(failure) = &self.tried.failure else { return Vec::new() };
        let culprit = process(self.tried, self.tried.rounds.len() - 1, failure.rank);
        let own = |test: &dyn Fn(&Operation) -> bool| {
            Vec::from_iter(self.find(|who, it| who == culprit && test(it)))
        };
        let last = |test: &dyn Fn(&Operation) -> bool| own(test).pop();
        if let Some(polled) = &failure.polled {
            return Vec::from_iter(last(&|it| it.path == *polled && it.verb != Verb::Close));
        }
        // A file that the fault, or a rank that was preempted, has left unfinished.
        let interrupted =
            self.fault().into_iter().chain(self.tried.rounds[0].log.switched_at.iter().copied());
        let unfinished =
            Vec::from_iter(interrupted.filter_map(|at| self.last_before(at, |_, it| it.is_change)));
        let is_unfinished =
            |it: &Operation| unfinished.iter().any(|&at| self.all[at].1.path == it.path);
        let reads = own(&|it| is_unfinished(it) && matches!(it.verb, Verb::Read | Verb::Mmap));
        let mut chosen = Vec::from_iter(reads.first().copied());
        match self.control.hit.as_ref().filter(|_| failure.finding.verdict == Verdict::CacheMiss) {
            Some(hit) => {
                // The process before the miss may be the one that failed to store the entry.
                let is_strange = |who, it: &Operation| {
                    who >= self.tried.ranks && hit.fails_unlike_any_clean_run(it)
                };
                chosen.extend(self.find(is_strange).take(OF_A_SORT));
                chosen.extend(last(&|it| hit.fails_unlike_a_hit(it)));
            }
            None if chosen.is_empty() || failure.finding.verdict == Verdict::Error => {
                let telling = own(&|it| it.verb != Verb::Close && it.verb != Verb::Exit);
                let recent = telling.iter().rev().take(OF_A_SORT);
                chosen.extend(
                    recent
                        .clone()
                        .find(|&&at| self.all[at].1.error.is_some())
                        .or(recent.clone().next()),
                );
            }
            None => {}
        }
        chosen
    }

    /// If the process at fault missed a file: the operation by which another had removed that.
    pub fn removal(&self) -> Option<ShownOperation> {
        let at = *self.at_failure().last()?;
        let (own, failed) = self.all[at];
        let missed = failed.old_path.as_ref().unwrap_or(&failed.path);
        let removes = |it: &Operation| match it.verb {
            Verb::Rename => it.old_path.as_ref() == Some(missed),
            verb => matches!(verb, Verb::Unlink | Verb::Rmdir) && it.path == *missed,
        };
        let removal = self.last_before(at, |who, it| who != own && it.is_change && removes(it));
        removal.filter(|_| failed.error == Some(Errno::ENOENT as i32)).map(|at| self.show(at))
    }

    /// For a rank that polls a file for ever: who made that file, and how that one ended.
    pub fn stale_file(&self) -> Option<Clue> {
        let polled = self.tried.failure.as_ref()?.polled.as_ref()?;
        let changes =
            self.find(|_, it| it.path == *polled && it.is_change && it.verb != Verb::Write);
        let (maker, change) = self.all[changes.last()?];
        let end = self.tried.rounds[0].ends.iter().find(|end| end.rank == maker)?;
        if matches!(change.verb, Verb::Unlink | Verb::Rmdir) {
            return None;
        }
        let fate = if end.was_killed { "was killed by SIGKILL" } else { "ended" };
        let (maker, path) = (rank_name(maker), self.control.names.shape(polled));
        let detail = format!("{maker} made `{path}`, {fate}, and left it there");
        Some(Clue { kind: ClueKind::StaleFile, detail })
    }

    /// Counts the threads and processes of a rank from 1, if the trial orders them.
    fn thread_of(&self, at: usize) -> Option<usize> {
        let (rank, operation) = self.all[at];
        self.trial.plan.switches.iter().find(|it| (it.rank, it.to) == (rank, rank))?;
        let own = self.find(|who, _| who == rank).map(|at| self.all[at].1.thread);
        Some(IndexSet::<usize>::from_iter(own).get_index_of(&operation.thread)? + 1)
    }

    fn show(&self, at: usize) -> ShownOperation {
        let (rank, operation) = self.all[at];
        let result = match (operation.alteration, operation.error) {
            (Some(Alteration::Stopped), _) => "SIGKILL".to_owned(),
            (Some(Alteration::Waits), _) => "waits".to_owned(),
            (_, Some(error)) => format!("{:?}", Errno::from_raw(error)),
            (_, None) => "ok".to_owned(),
        };
        let is_transfer = matches!(operation.verb, Verb::Read | Verb::Write) && result == "ok";
        let amount = is_transfer.then(|| text::count(operation.bytes as usize, "byte"));
        let why = match operation.alteration {
            Some(Alteration::Injected) => Some("injected"),
            Some(Alteration::Stopped) => Some("before the call"),
            Some(Alteration::Nfs(NfsBehaviour::LocalLocks | NfsBehaviour::FolderLocks)) => {
                Some("another node has it too")
            }
            Some(Alteration::Nfs(_)) => Some("on NFS"),
            Some(Alteration::Waits) => None,
            None if operation.verb == Verb::Open && operation.is_change => Some("now empty"),
            None => None,
        };
        let thread = self.thread_of(at).map(|number| format!("thread {number}"));
        let note =
            Vec::from_iter(thread.as_deref().into_iter().chain(amount.as_deref()).chain(why))
                .join(", ");
        let later = rank.checked_sub(self.tried.ranks).map(|index| LATER_PROCESSES[index]);
        ShownOperation {
            rank,
            process: later.map_or_else(|| rank_name(rank), str::to_owned),
            call: operation.verb.to_string(),
            path: self.control.names.shape(&operation.path),
            result,
            note: Some(note).filter(|note| !note.is_empty()),
            source: operation.source.clone(),
        }
    }
}

fn process(tried: &Tried, round: usize, rank: usize) -> usize {
    if round == 0 { rank } else { tried.ranks + round - 1 }
}
