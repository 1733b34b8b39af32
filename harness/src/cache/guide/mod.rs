//! Chooses switches and faults while a run goes on, where a plan cannot name them beforehand.
//!
//! The log has all that a guide has chosen, so a plain plan can make the run again.

mod meetings;
mod route;

use std::collections::VecDeque;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::plan::Action;
use meetings::Meetings;
pub use meetings::{Leg, Limit, Reach};
use route::Follower;
pub use route::{Position, Route, SteadyPaths, with_folders};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Guide {
    /// Ranks 0 and 1 go through the legs of each meeting in turn.
    Meetings { routes: [Route; 2], meetings: Vec<Vec<Leg>> },
    /// A rank gets each error at its step, and is stopped just after the step of a kill.
    Faults { rank: usize, route: Route, faults: Vec<(usize, Action)> },
    /// The thread of a rank that comes to one of these steps lets the others go first.
    Asides { rank: usize, route: Route, steps: Vec<usize> },
    /// The living rank that is first in `order` has the turn. Before each operation whose count is
    /// in `changes`, the rank becomes the last. Before one in `asides`, its thread steps aside.
    Priorities { order: Vec<usize>, changes: Vec<usize>, asides: Vec<usize> },
}

/// What has come of one meeting, fault or step aside of a guide.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Turnout {
    /// Its place in the guide's list.
    pub item: usize,
    pub reach: Reach,
    /// How many operations came before it began.
    pub began_at: usize,
}

/// What to do before an operation.
pub enum Advice {
    Switch(usize),
    Fault(Action),
}

/// An operation that the rank with the turn is about to make.
pub struct Upcoming {
    pub rank: usize,
    pub position: Option<Position>,
    /// How many operations came before it.
    pub count: usize,
    /// A thread of the rank has stepped aside, and is still held.
    pub has_aside: bool,
}

enum State {
    Meetings { meetings: Meetings, began_at: usize },
    Faults { faults: Vec<(usize, Action)>, due_kill: Option<usize>, advised: Option<usize> },
    Asides(Vec<usize>),
    Priorities { order: VecDeque<usize>, changes: Vec<usize>, asides: Vec<usize>, leader: usize },
}

/// A guide during its run.
pub struct Guiding {
    followers: Vec<(usize, Follower)>,
    state: State,
    turnouts: Vec<Turnout>,
}

/// Removes a number from a list, and returns whether it was there.
fn take(numbers: &mut Vec<usize>, number: usize) -> bool {
    numbers.extract_if(.., |it| *it == number).count() > 0
}

impl Guiding {
    pub fn new(guide: Guide) -> Guiding {
        let (routes, state) = match guide {
            Guide::Meetings { routes, meetings } => (
                Vec::from_iter(routes.into_iter().enumerate()),
                State::Meetings { meetings: Meetings::new(meetings), began_at: 0 },
            ),
            Guide::Faults { rank, route, faults } => {
                (vec![(rank, route)], State::Faults { faults, due_kill: None, advised: None })
            }
            Guide::Asides { rank, route, steps } => (vec![(rank, route)], State::Asides(steps)),
            Guide::Priorities { order, changes, asides } => {
                let (order, leader) = (order.into(), usize::MAX);
                (Vec::new(), State::Priorities { order, changes, asides, leader })
            }
        };
        let followers = routes.into_iter().map(|(rank, route)| (rank, Follower::new(route)));
        Guiding { followers: followers.collect(), state, turnouts: Vec::new() }
    }

    /// Call this once for each operation, when its thread comes to it.
    pub fn locate(&mut self, rank: usize, thread: Pid, kind: u16, path: &str) -> Option<Position> {
        self.followers.iter_mut().find(|(own, _)| *own == rank)?.1.locate(thread, kind, path)
    }

    pub fn advise(&mut self, next: &Upcoming, has_ended: impl Fn(usize) -> bool) -> Option<Advice> {
        let Upcoming { rank, position, count, .. } = *next;
        let follower = self.followers.iter().find(|(own, _)| *own == rank).map(|(_, it)| it);
        let step = position.map(|it| it.step);
        match &mut self.state {
            State::Meetings { meetings, began_at } => {
                let to = meetings.switch(rank, follower, position, has_ended);
                for (item, reach) in meetings.ended.drain(..) {
                    let began_at = std::mem::replace(began_at, count);
                    self.turnouts.push(Turnout { item, reach, began_at });
                }
                to.map(Advice::Switch)
            }
            State::Faults { faults, due_kill, advised } => {
                follower?;
                let here = faults.iter().position(|(at, _)| Some(*at) == step);
                *advised = match here {
                    _ if due_kill.is_some() => due_kill.take(),
                    Some(item) if faults[item].1 == Action::Stop => due_kill.replace(item),
                    error => error,
                };
                Some(Advice::Fault(faults[(*advised)?].1))
            }
            State::Asides(steps) => {
                let is_tried = |item| self.turnouts.iter().any(|it| it.item == item);
                let item = steps.iter().position(|at| Some(*at) == step);
                let item = item.filter(|&item| !next.has_aside && !is_tried(item))?;
                self.turnouts.push(Turnout { item, reach: Reach::Arrived, began_at: count });
                Some(Advice::Switch(rank))
            }
            State::Priorities { asides, .. } if asides.contains(&count) => {
                take(asides, count).then_some(Advice::Switch(rank))
            }
            State::Priorities { order, changes, leader, .. } => {
                if take(changes, count) {
                    order.retain(|&other| other != rank);
                    order.push_back(rank);
                } else if order.contains(leader) && !has_ended(*leader) {
                    // A rank that has the turn only because the leader waits keeps it.
                    return None;
                }
                *leader = order.iter().copied().find(|&other| !has_ended(other))?;
                (*leader != rank).then_some(Advice::Switch(*leader))
            }
        }
    }

    /// The fault that was last advised has hit. An error does not if the call cannot give it.
    pub fn note_fired(&mut self, count: usize) {
        if let State::Faults { advised: Some(item), .. } = self.state {
            self.turnouts.push(Turnout { item, reach: Reach::Arrived, began_at: count });
        }
    }

    pub fn note_operation(&mut self, rank: usize, position: Option<Position>) {
        if let State::Meetings { meetings, .. } = &mut self.state {
            meetings.note_operation(rank, position);
        }
    }

    /// A rank has given the turn up, as it polls, sleeps or waits for a lock.
    pub fn note_wait(&mut self, rank: usize) {
        if let State::Meetings { meetings, .. } = &mut self.state {
            meetings.note_wait(rank);
        }
    }

    pub fn finish(mut self) -> Vec<Turnout> {
        if let State::Meetings { meetings, began_at } = &self.state {
            let unfinished = meetings.unfinished();
            self.turnouts.extend(unfinished.map(|(item, reach)| Turnout {
                item,
                reach,
                began_at: *began_at,
            }));
        }
        self.turnouts
    }
}
