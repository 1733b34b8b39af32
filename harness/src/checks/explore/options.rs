//! What an exploration is asked to try.

use std::time::Duration;

use super::trial::Trial;
use crate::model::{FaultKind, NfsBehaviour, Record, Start};

pub struct Aim {
    pub faults: Vec<FaultKind>,
    pub nfs: Vec<NfsBehaviour>,
    pub ranks: usize,
    pub budget: Duration,
    pub replay: Option<Trial>,
    pub jobs: usize,
    pub shard: (usize, usize),
    /// What reports call the subject or the command, and the end of the names of their cases.
    pub label: String,
    pub case_suffix: &'static str,
    /// The words of a replay's command that follow its id.
    pub replay_words: String,
}

impl Aim {
    pub fn blank_record(&self, kind: FaultKind) -> Record {
        Record::new(&self.label, &format!("explore-{kind}{}", self.case_suffix), Some(Start::Spawn))
    }
}
