//! One way to try a class: on one entry, within a run that may try other classes too.

use std::ops::RangeInclusive;

use super::track::ClassId;
use crate::cache::{Action, Leg};

/// What the attempts of one run have in common. Each number is that of a track.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    /// For rank 0 and for rank 1.
    Meeting([usize; 2]),
    Aside(usize),
    Fault(usize),
}

#[derive(Clone)]
pub enum Deed {
    Meeting(Vec<Leg>),
    /// At this step.
    Aside(usize),
    Fault(usize, Action),
}

#[derive(Clone)]
pub struct Attempt {
    pub setting: Setting,
    pub deed: Deed,
    /// For each track of the setting, the steps that no other attempt of the run may use.
    pub spans: Vec<RangeInclusive<usize>>,
}

impl Attempt {
    /// Whether one run can make both attempts, one after the other.
    pub fn fits_with(&self, other: &Attempt) -> bool {
        let precedes = |one: &Attempt, other: &Attempt| {
            one.spans.iter().zip(&other.spans).all(|(one, other)| one.end() < other.start())
        };
        self.setting == other.setting && (precedes(self, other) || precedes(other, self))
    }
}

/// An attempt on a class, as the lists of races and faults give it.
pub struct Candidate {
    pub class: ClassId,
    /// The same for the errors of one generic place.
    pub family: Option<ClassId>,
    /// The classes with the lowest number are the likeliest to show a fault.
    pub unlikeliness: u8,
    pub attempt: Attempt,
    /// For a second try, if the ranks do not meet in the first.
    pub fallback: Option<Attempt>,
}
