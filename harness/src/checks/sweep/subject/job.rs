//! What the runner asks of a keeper for one pass of a sweep, and what it is told.

use crate::model::Gap;
use std::time::Duration;

use serde::Deserialize;
use serde::Serialize;

use crate::checks::sweep::locks::Choice;
use crate::checks::sweep::site::Site;
use crate::model::{Finding, Kernel};
use crate::protocol::Job;
use crate::subject::Launch;
use crate::targets::agents::Limits;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepJob {
    pub launch: Launch,
    pub kernels: Vec<Kernel>,
    pub limits: Limits,
    /// The control's slowest compile.
    pub usual_compile: Duration,
    pub cold: bool,
    pub choice: Choice,
    /// Only in the first pass does the child of the unaimed fork compile.
    pub is_first: bool,
    /// A first compile runs hundreds of one-time initialisers. Only so many of each kind are tried.
    pub initialisers: usize,
    /// How many children compile at once.
    pub jobs: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Swept {
    /// A fault that belongs to no site: a fork with no compile under way fails, or the compile does.
    pub unaimed: Option<Finding>,
    /// The pass ended early, as the parent failed at a site.
    pub is_cut_short: bool,
    /// The id of every site that was reached, in order.
    pub reached: Vec<String>,
    pub gaps: Vec<Gap>,
}

impl Job for SweepJob {
    const NAME: &str = "sweep";
    /// A site, as soon as it is judged.
    type Update = Site;
    type Output = Swept;
}
