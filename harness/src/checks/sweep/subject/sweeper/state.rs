//! What the keeper knows during one pass of a sweep.

use std::collections::HashSet;
use std::time::Duration;
use std::time::Instant;

use crate::case::PARENT;
use crate::checks::sweep::subject::job::SweepJob;
use crate::model::{KernelId, StepRef};
use crate::targets::agents::{AgentClient, AgentId};

/// The warm-up compiles variant 0. Each child has a later one, so that no cache answers for it.
pub const PARENTS_VARIANT: u32 = 1;

pub struct Sweeper<'a> {
    pub job: &'a SweepJob,
    pub client: AgentClient<'a>,
    pub parent: AgentId,
    pub children: Vec<Child>,
    /// The children that have passed so far, and wait for the parent's compile to end.
    pub resting: Vec<Child>,
    /// How long the unaimed fork took.
    pub usual_fork: Duration,
    /// The site at which the parent is forking.
    pub forking_at: Option<usize>,
    /// The ids of the sites that the runner has been sent.
    pub sent: HashSet<String>,
}

pub fn in_parent(text: &str) -> StepRef {
    StepRef::implicit(PARENT, text)
}

pub struct Child {
    pub agent: AgentId,
    pub site: usize,
    pub id: KernelId,
    pub born: Instant,
    pub spins: bool,
    /// Its later steps are not timed so, as a first run may compile too.
    pub has_compiled: bool,
}
