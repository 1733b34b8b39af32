//! Leads two ranks from one meeting to the next, by letting each go as far as a leg says.

use std::collections::{HashSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::route::{Follower, Position};

/// A step of the rank's route.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Limit {
    Before(usize),
    After(usize),
}

/// A rank has the turn up to a limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leg {
    pub rank: usize,
    pub until: Limit,
}

/// How a leg has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reach {
    Arrived,
    /// The rank waits for the other, as at a lock, so the program rules the meeting out.
    Blocked,
    /// The rank has taken another way, or has ended.
    Missed,
}

pub struct Meetings {
    /// Each leg that is left, with the number of its meeting.
    legs: VecDeque<(usize, Leg)>,
    /// For each rank, the step of its last operation.
    last_steps: [Option<usize>; 2],
    /// For each rank, the steps that it has made.
    made: [HashSet<usize>; 2],
    /// Whether a leg of the first meeting has ended.
    has_begun: bool,
    /// The rank of the first leg waits, and whether another has made an operation since.
    wait: Option<bool>,
    /// The meetings that are over, each with the first leg that did not arrive, if one did not.
    pub ended: Vec<(usize, Reach)>,
}

impl Meetings {
    pub fn new(meetings: Vec<Vec<Leg>>) -> Meetings {
        let numbered = meetings.into_iter().enumerate();
        let legs = numbered.flat_map(|(number, legs)| legs.into_iter().map(move |it| (number, it)));
        let (last_steps, made, has_begun, wait, ended) = Default::default();
        Meetings { legs: legs.collect(), last_steps, made, has_begun, wait, ended }
    }

    /// Threads come to their entries in any order. So between two meetings, the one at which the rank
    /// stands goes to the front, and those that a rank has gone by are left for another run.
    fn choose_meeting(&mut self, rank: usize, position: Option<Position>) {
        let is_gone = |leg: &Leg| matches!(leg.until, Limit::Before(step) if self.made[leg.rank].contains(&step));
        let gone = self.legs.iter().filter(|(_, leg)| is_gone(leg));
        let gone = HashSet::<usize>::from_iter(gone.map(|(meeting, _)| *meeting));
        self.legs.retain(|(meeting, _)| !gone.contains(meeting));
        let here = position.map(|it| Leg { rank, until: Limit::Before(it.step) });
        if let Some(&(next, _)) = self.legs.iter().find(|(_, leg)| Some(*leg) == here) {
            self.legs.make_contiguous().sort_by_key(|(meeting, _)| *meeting != next);
        }
    }

    /// `None` if the rank may make the operation at `position` within this leg.
    fn reach(&self, leg: Leg, follower: &Follower, position: Option<Position>) -> Option<Reach> {
        let is_past = |step| position.is_some_and(|it| follower.is_past(it, step));
        match leg.until {
            Limit::Before(step) if position.is_some_and(|it| it.step == step) => {
                Some(Reach::Arrived)
            }
            Limit::Before(step) => is_past(step).then_some(Reach::Missed),
            Limit::After(step) => {
                (self.last_steps[leg.rank] == Some(step) || is_past(step)).then_some(Reach::Arrived)
            }
        }
    }

    /// Drops the first leg. Unless it has arrived, the rest of its meeting goes too.
    fn end_leg(&mut self, reach: Reach) {
        let Some((meeting, _)) = self.legs.pop_front() else { return };
        self.wait = None;
        if reach != Reach::Arrived {
            self.legs.retain(|(other, _)| *other != meeting);
        }
        self.has_begun = self.legs.front().is_some_and(|(next, _)| *next == meeting);
        if !self.has_begun {
            self.ended.push((meeting, reach));
        }
    }

    /// The rank to which the turn goes before `rank` makes the operation at `position`.
    pub fn switch(
        &mut self,
        rank: usize,
        follower: Option<&Follower>,
        position: Option<Position>,
        has_ended: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        loop {
            if !self.has_begun && self.wait.is_none() {
                self.choose_meeting(rank, position);
            }
            let (_, first) = *self.legs.front()?;
            let own = self.legs.iter().map(|(_, leg)| *leg).find(|leg| leg.rank == rank);
            let own_reach = own.zip(follower).and_then(|(leg, it)| self.reach(leg, it, position));
            let reach = match (first.rank == rank, self.wait) {
                (true, _) => own_reach?,
                _ if has_ended(first.rank) => match first.until {
                    Limit::Before(_) => Reach::Missed,
                    Limit::After(_) => Reach::Arrived,
                },
                (false, None) => return Some(first.rank),
                // While the first leg's rank waits, the other goes as far as its own next leg allows.
                (false, Some(_)) if own_reach.is_none() => return None,
                (false, Some(true)) => {
                    self.wait = None;
                    return Some(first.rank);
                }
                (false, Some(false)) => Reach::Blocked,
            };
            self.end_leg(reach);
        }
    }

    pub fn note_operation(&mut self, rank: usize, position: Option<Position>) {
        if let Some(last) = self.last_steps.get_mut(rank) {
            *last = position.map(|it| it.step);
            self.made[rank].extend(*last);
        }
        let is_leading = self.legs.front().is_some_and(|(_, leg)| leg.rank == rank);
        self.wait = self.wait.filter(|_| !is_leading).map(|_| true);
    }

    /// A rank has given the turn up, as it polls, sleeps or waits for a lock.
    pub fn note_wait(&mut self, rank: usize) {
        if self.legs.front().is_some_and(|(_, leg)| leg.rank == rank) {
            self.wait = Some(false);
        }
    }

    /// The meeting that was under way when the run ended.
    pub fn unfinished(&self) -> Option<(usize, Reach)> {
        let (meeting, leg) = *self.legs.front()?;
        let has_met = matches!(leg.until, Limit::After(_));
        Some((meeting, if has_met { Reach::Arrived } else { Reach::Missed }))
    }
}
