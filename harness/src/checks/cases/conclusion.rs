//! What a run of a case has shown, from a sighting of every step.

use serde::{Deserialize, Serialize};

use crate::model::Finding;

/// Whether what a step claims was seen to happen.
#[must_use]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sighting {
    Happened,
    /// The step's fault never fired, though it may in another run.
    Unfired(String),
    /// The step cannot do what it claims with this subject.
    Impossible(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Conclusion {
    /// Every step happened, and nothing failed.
    EveryStepSeen,
    Finding(Box<Finding>),
    /// Nothing failed, but a fault never fired, so the attempt is not a run.
    Unfired(String),
    /// Nothing failed, and no other run would show more.
    Impossible(String),
}

/// The conclusion of a run in which nothing failed, from the sightings of a script with so many steps.
pub fn conclude(sightings: Vec<Sighting>, steps: usize) -> Conclusion {
    let mut conclusion = match sightings.len() == steps {
        true => Conclusion::EveryStepSeen,
        false => Conclusion::Impossible("not every step was seen".to_owned()),
    };
    for sighting in sightings {
        match sighting {
            Sighting::Happened => {}
            Sighting::Unfired(why) => conclusion = Conclusion::Unfired(why),
            Sighting::Impossible(why) => return Conclusion::Impossible(why),
        }
    }
    conclusion
}
