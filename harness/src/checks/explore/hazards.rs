//! The warnings of one kind of fault. Like ones are one hazard.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::judge::Warning;
use crate::cache::ERRORS;
use crate::model::{FaultKind, Hazard, Schedule};
use crate::text;

/// How many causes of findings, and of hazards, are kept.
pub const CAUSE_LIMIT: usize = 24;
const EXAMPLE_LIMIT: usize = 8;

struct Like {
    detail: String,
    /// The places in [`ERRORS`] of the errors that bring it about.
    errors: BTreeSet<usize>,
    examples: Vec<Schedule>,
}

#[derive(Default)]
pub struct Hazards(IndexMap<String, Like>);

impl Hazards {
    /// A hazard keeps one example for each call that brings it about.
    pub fn add(&mut self, warning: &Warning, example: Schedule) {
        if self.0.len() >= CAUSE_LIMIT && !self.0.contains_key(&warning.cause) {
            return;
        }
        let new = || Like {
            detail: warning.detail.clone(),
            errors: BTreeSet::new(),
            examples: Vec::new(),
        };
        let Like { errors, examples, .. } = self.0.entry(warning.cause.clone()).or_insert_with(new);
        errors.extend(warning.raised);
        let call = |schedule: &Schedule| schedule.operations.first().map(|it| it.call.clone());
        let is_new = examples
            .iter()
            .all(|old| example.fault != FaultKind::Race && call(old) != call(&example));
        if is_new && examples.len() < EXAMPLE_LIMIT {
            examples.push(example);
        }
    }

    pub fn all(&self) -> Vec<Hazard> {
        let hazard = |Like { detail, errors, examples }: &Like| {
            let detail =
                match text::list(errors.iter().map(|&it| format!("{:?}", ERRORS[it])), "or") {
                    errors if errors.is_empty() => detail.clone(),
                    errors => format!("when a call on the cache gives {errors}, {detail}"),
                };
            Hazard::Cache { detail, examples: examples.clone() }
        };
        self.0.values().map(hazard).collect()
    }
}
