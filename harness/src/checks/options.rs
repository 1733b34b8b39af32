//! The values of the options that several checks have.

use crate::model::Shard;

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Denied {
    /// Threads or an initialised GPU driver at a fork, and faults that failed no step
    Hazards,
}

pub fn parse_shard(text: &str) -> Result<(usize, usize), String> {
    let numbers =
        text.split_once('/').and_then(|(k, n)| k.trim().parse().ok().zip(n.trim().parse().ok()));
    numbers.filter(|&(index, count)| (1..=count).contains(&index) && count <= Shard::LIMIT).ok_or(
        format!("write one such as 2/3: K counts from 1 to N, and N is at most {}", Shard::LIMIT),
    )
}
