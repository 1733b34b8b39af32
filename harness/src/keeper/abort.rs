//! Why a job ends early.

use std::io;

use crate::model::Finding;

#[derive(Debug)]
pub enum JobAbort {
    Finding(Box<Finding>),
    /// An agent reported an error, and can go on.
    Refused(Box<Finding>),
    /// The runner is gone, or wants no more.
    Abandoned,
    Failed(String),
}

impl From<io::Error> for JobAbort {
    fn from(error: io::Error) -> Self {
        JobAbort::Failed(error.to_string())
    }
}

impl From<Finding> for JobAbort {
    fn from(finding: Finding) -> Self {
        JobAbort::Finding(Box::new(finding))
    }
}
