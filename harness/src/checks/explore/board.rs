//! The work of an exploration that its keepers share: who takes what next, and how far it has come.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::campaign::{Campaign, Work};
use super::options::{Aim, Depth};
use crate::protocol::SetupError;
use crate::runner::ProgressListener;
use crate::text;

/// With no `--budget`, the first pass always ends, and deeper runs get what it and the clean runs leave of this time.
const DEFAULT_BUDGET: Duration = Duration::from_secs(60);
const BRIEF_BUDGET: Duration = Duration::from_secs(30);
/// A brief exploration that has found a fault ends once it has found no other for this long.
const AFTER_FINDING: Duration = Duration::from_secs(120);

pub struct Shared {
    pub campaigns: Vec<Campaign>,
    /// How many keepers are at work of each depth. Each may add more work.
    busy: Vec<Depth>,
    /// How many classes the chains that are under way have tried.
    pub classes_in_chains: usize,
    has_ended_first_pass: bool,
    pub error: Option<SetupError>,
}

pub struct Board<'a> {
    shared: Mutex<Shared>,
    changed: Condvar,
    began: Instant,
    last_finding: Mutex<Option<Instant>>,
    aim: &'a Aim,
    /// The time of a clean run.
    usual: Duration,
    pub progress: &'a dyn ProgressListener,
}

impl Shared {
    fn sum(&self, count: impl Fn(&Campaign) -> usize) -> usize {
        self.campaigns.iter().map(count).sum()
    }
}

impl<'a> Board<'a> {
    pub fn new(
        campaigns: Vec<Campaign>,
        aim: &'a Aim,
        usual: Duration,
        progress: &'a dyn ProgressListener,
    ) -> Board<'a> {
        let has_ended_first_pass = aim.replay.is_some();
        let shared = Shared {
            campaigns,
            busy: Vec::new(),
            classes_in_chains: 0,
            has_ended_first_pass,
            error: None,
        };
        let board = Board {
            shared: Mutex::new(shared),
            changed: Condvar::new(),
            began: Instant::now(),
            last_finding: Mutex::default(),
            aim,
            usual,
            progress,
        };
        board.tell_progress(&board.shared());
        board
    }

    pub fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn into_shared(self) -> Shared {
        self.shared.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    fn time_left(&self) -> Duration {
        match self.aim.budget {
            Some(budget) => budget.saturating_sub(self.elapsed()),
            None if self.aim.is_brief => BRIEF_BUDGET.saturating_sub(self.aim.began.elapsed()),
            None => DEFAULT_BUDGET.saturating_sub(self.aim.began.elapsed()),
        }
    }

    /// Tells the user of a fault that is new.
    pub fn announce(&self, finding: &str) {
        *self.last_finding.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        self.progress.found(self.elapsed(), finding);
    }

    fn may_end_on_finding(&self) -> bool {
        self.aim.is_brief && self.aim.budget.is_none() && !self.aim.needs_every_finding
    }

    /// Whether the rest is left out, as a fault was found a while ago.
    pub fn has_found_enough(&self) -> bool {
        let last = *self.last_finding.lock().unwrap_or_else(PoisonError::into_inner);
        self.may_end_on_finding() && last.is_some_and(|at| at.elapsed() > AFTER_FINDING)
    }

    /// With no `--budget`, a deeper run and the check of its cache must both fit.
    pub fn has_time_for(&self, depth: Depth) -> bool {
        depth <= self.aim.depth
            && !self.has_found_enough()
            && match self.aim.budget {
                Some(budget) => self.elapsed() < budget,
                None => depth == Depth::FirstPass || self.time_left() > 2 * self.usual,
            }
    }

    /// Waits for work, and returns it with the number of its campaign. The kind of fault that has had the least time goes next.
    pub fn take(&self) -> Option<(usize, Depth, Work)> {
        let mut shared = self.shared();
        while shared.error.is_none() {
            let mut numbers = Vec::from_iter(0..shared.campaigns.len());
            numbers.sort_by_key(|&number| shared.campaigns[number].time);
            let has_enough = self.may_end_on_finding() && shared.sum(|it| it.groups.len()) > 0;
            let depths = [Depth::FirstPass, Depth::Bounded, Depth::Random].into_iter();
            let depths = depths.take(if has_enough { 1 } else { usize::MAX });
            for depth in depths.filter(|&depth| self.has_time_for(depth)) {
                for &number in &numbers {
                    let Some(work) = shared.campaigns[number].next(depth) else { continue };
                    shared.busy.push(depth);
                    // So that the other keepers take other kinds first.
                    shared.campaigns[number].time += Duration::from_millis(1);
                    return Some((number, depth, work));
                }
                // A run within the bound may still add to those.
                if depth == Depth::Bounded && shared.busy.iter().any(|it| *it < Depth::Random) {
                    break;
                }
            }
            if shared.busy.is_empty() {
                break;
            }
            shared = self.changed.wait(shared).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// There may be new work.
    pub fn wake_others(&self) {
        self.changed.notify_all();
    }

    /// Ends the work that [`Self::take`] gave.
    pub fn finish(&self, mut shared: MutexGuard<Shared>, depth: Depth) {
        let place = shared.busy.iter().position(|it| *it == depth);
        shared.busy.swap_remove(place.expect("the work was taken"));
        let is_over = shared.sum(Campaign::left_of_first_pass) == 0
            && !shared.busy.contains(&Depth::FirstPass);
        if is_over && !std::mem::replace(&mut shared.has_ended_first_pass, true) {
            let classes = text::count(shared.sum(|it| it.first_pass.size()), "class");
            let time = text::duration(self.elapsed());
            self.progress.note(&format!("the first pass has tried {classes} of fault in {time}"));
        }
        self.tell_progress(&shared);
        self.wake_others();
    }

    pub fn tell_progress(&self, shared: &Shared) {
        let runs = text::count(shared.sum(|it| it.runs), "run");
        if shared.has_ended_first_pass {
            let done = format!(
                "{runs}, and {} known to be left within the bound",
                shared.sum(Campaign::left_within_bound)
            );
            return self.progress.status(&done, Some(self.time_left()));
        }
        let all = shared.sum(|it| it.first_pass.size());
        let tried = all - shared.sum(|it| it.first_pass.left()) + shared.classes_in_chains;
        let rest = match tried {
            // A run tries a few classes.
            0 => self.usual * all as u32 / 4,
            _ => self.elapsed().mul_f64(all.saturating_sub(tried) as f64 / tried as f64),
        };
        let rest = self.aim.budget.map_or(rest, |_| rest.min(self.time_left()));
        self.progress
            .status(&format!("the first pass has tried {tried} of {all} classes"), Some(rest));
    }
}
