//! Decides, for each process that has traps, when its forks are made.

use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::aim::{Aimer, MissedFork};
use super::idle::{Activity, ActivityWatch};
use super::list::Lister;
use super::sleeps::SleepSkipper;
use crate::checks::sweep::locks::{
    Choice, CommandTrap, Forker, ProcessTrap, TrapSetting, TrapState,
};
use crate::checks::sweep::site::Site;
use crate::trace::ProcessTable;

/// What a run does in one class of processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandAim {
    pub forker: Forker,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Purpose {
    List {
        /// A fork is held until no new site has come for this long.
        quiet: Duration,
        /// How long a fork is held for a thread that sleeps.
        sleep_limit: Duration,
    },
    Try {
        site: Box<Site>,
        /// How long a fork is held for the site, and a thread at the site for a fork.
        patience: Duration,
        /// How much of a thread's sleep may be skipped.
        sleep_allowance: Duration,
        /// The other threads are held back until this fork.
        held_back_until: Option<MissedFork>,
    },
}

/// What a run has shown of one process.
#[derive(Debug, Serialize, Deserialize)]
pub struct ProcessResult {
    pub forker: Forker,
    /// The site that was aimed at, or every site that could have met a fork.
    pub sites: Vec<Site>,
    pub missed_fork: Option<MissedFork>,
    /// How many threads slept for as long as a fork was held.
    pub sleepers: usize,
}

enum Timing {
    Lists(Box<Lister>),
    Aims(Box<Aimer>),
}

pub struct Timings<'a> {
    aims: &'a [CommandAim],
    /// In the order of the traps.
    all: Vec<Timing>,
    activity: ActivityWatch,
}

impl CommandAim {
    pub fn setting(&self) -> TrapSetting {
        let (choice, state, missed) = match &self.purpose {
            Purpose::Try { site, held_back_until, .. } => (
                Choice::Only(site.id.clone(), Some(site.kind)),
                if held_back_until.is_some() { TrapState::HoldingBack } else { TrapState::Armed },
                *held_back_until,
            ),
            Purpose::List { .. } => (Choice::AllBut(Default::default()), TrapState::Listing, None),
        };
        let (leader, early_thread) = missed.map_or((0, None), |it| (it.thread, it.early_thread));
        TrapSetting { forker: self.forker, choice, state, leader, early_thread }
    }

    fn timing(&self) -> Timing {
        match self.purpose.clone() {
            Purpose::Try { site, patience, sleep_allowance, held_back_until } => {
                let skipped_forks = held_back_until.map_or(0, |fork| fork.index);
                let skipper = SleepSkipper::new(sleep_allowance);
                Timing::Aims(Box::new(Aimer::new(*site, patience, skipped_forks, skipper)))
            }
            Purpose::List { quiet, sleep_limit } => {
                Timing::Lists(Box::new(Lister::new(quiet, sleep_limit)))
            }
        }
    }
}

impl Timing {
    /// `is_done` says that no more forks are to come, so every thread may run freely.
    fn advance(&mut self, trap: &mut ProcessTrap, is_done: bool, activity: &Activity) {
        let ProcessTrap { pid, gate, locks, forks, threads, is_over, .. } = trap;
        let Some(locks) = locks else { return gate.waiting.clear() };
        if let Timing::Aims(aimer) = self {
            aimer.note_forks(forks, threads, locks);
        }
        match self {
            _ if is_done || *is_over => {
                gate.waiting.clear();
                locks.finish();
            }
            Timing::Lists(_) if gate.waiting.is_empty() => {}
            Timing::Lists(lister) => lister.advance(*pid, gate, locks, activity),
            Timing::Aims(aimer) => aimer.advance(*pid, gate, locks, activity),
        }
    }

    fn conclude(self, trap: &ProcessTrap) -> ProcessResult {
        let (forker, locks) = (trap.setting.forker, trap.locks.as_ref());
        match self {
            Timing::Aims(aimer) => {
                let missed_fork = aimer.missed_fork;
                ProcessResult {
                    forker,
                    sites: vec![aimer.conclude(locks)],
                    missed_fork,
                    sleepers: 0,
                }
            }
            Timing::Lists(lister) => {
                let mut sites = Vec::new();
                if let Some(locks) = locks {
                    let all = locks.index.sites.iter().enumerate();
                    let met = all.filter(|(index, _)| locks.sites_beside_forks.contains(index));
                    sites.extend(met.map(|(_, site)| site).filter(|it| it.is_reached).cloned());
                }
                let sleepers = lister.sleepers.iter().flatten().count();
                ProcessResult { forker, sites, missed_fork: None, sleepers }
            }
        }
    }
}

impl<'a> Timings<'a> {
    pub fn new(aims: &'a [CommandAim]) -> Timings<'a> {
        Timings { aims, all: Vec::new(), activity: ActivityWatch::default() }
    }

    fn listers(&self) -> impl Iterator<Item = &Lister> {
        self.all.iter().filter_map(|it| if let Timing::Lists(it) = it { Some(&**it) } else { None })
    }

    /// What the command does, as far as a thread that is held needs to know.
    pub fn look(&mut self, table: &ProcessTable) -> Activity {
        let is_waiting = |timing: &Timing| match timing {
            Timing::Lists(lister) => lister.holds_fork(),
            Timing::Aims(aimer) => aimer.is_waiting(),
        };
        if self.all.iter().any(is_waiting) {
            self.activity.look(table)
        } else {
            Activity::default()
        }
    }

    pub fn advance(
        &mut self,
        CommandTrap { census, traps, .. }: &mut CommandTrap,
        activity: &Activity,
    ) {
        for trap in &traps[self.all.len()..] {
            let aim = self.aims.iter().find(|aim| aim.forker == trap.setting.forker);
            self.all.push(aim.expect("each setting is that of an aim").timing());
        }
        for (timing, trap) in self.all.iter_mut().zip(traps) {
            timing.advance(trap, census.is_done(&trap.setting.forker), activity);
        }
    }

    /// The threads whose sleep is to end now.
    pub fn take_threads_to_wake(&mut self) -> Vec<Pid> {
        let due = |timing: &mut Timing| match timing {
            Timing::Lists(lister) => std::mem::take(&mut lister.skipper.due),
            Timing::Aims(aimer) => std::mem::take(&mut aimer.skipper.due),
        };
        self.all.iter_mut().flat_map(due).collect()
    }

    /// The most sleep that a listing has skipped for one thread.
    pub fn skipped_sleep(&self) -> Duration {
        self.listers().map(|lister| lister.skipper.skipped()).max().unwrap_or_default()
    }

    /// How long forks were held for threads that never woke.
    pub fn time_in_vain(&self) -> Duration {
        self.listers().map(|lister| lister.time_in_vain).max().unwrap_or_default()
    }

    pub fn conclude(self, trap: &CommandTrap) -> Vec<ProcessResult> {
        self.all.into_iter().zip(&trap.traps).map(|(timing, trap)| timing.conclude(trap)).collect()
    }
}
