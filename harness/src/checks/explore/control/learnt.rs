//! What the clean runs have taught.

use std::time::Duration;

use super::rounds::round;
use crate::cache::{Log, Names};
use crate::checks::cases::control::deadline;
use crate::checks::explore::expected::Expected;
use crate::checks::explore::hits::Hit;
use crate::checks::explore::job::{Origin, Played, Round, Team};
use crate::model::{Gap, Identity};

/// A rank may poll for this long, or for as long as a few clean runs take.
const POLL_FLOOR: Duration = Duration::from_secs(10);

pub struct Control {
    pub names: Names,
    /// For each rank.
    pub expected: Vec<Expected>,
    pub team: Team,
    /// How many ranks there are, and how many of them forkcheck starts.
    pub ranks: usize,
    pub world_size: usize,
    pub are_alike: bool,
    /// Two runs of all ranks on a cold cache, with the places of their operations. Rank 0 goes first
    /// in one, and rank 1 in the other.
    pub logs: [Log; 2],
    pub hit: Option<Hit>,
    pub origin: Origin,
    pub identity: Option<Identity>,
    /// Whether a clean run wrote a file outside its keeper's scratch folder.
    pub writes_outside: bool,
    pub gaps: Vec<Gap>,
    /// The time of the slowest clean run.
    pub usual: Duration,
    pub timeout: Option<Duration>,
}

impl Control {
    /// What any clean runs teach, whatever they ran. Each group of runs has had a cache folder of its own.
    pub(super) fn of(groups: &[&[Played]], ranks: usize, timeout: Option<Duration>) -> Control {
        let all = || groups.iter().copied().flatten();
        let paths = groups
            .iter()
            .map(|runs| runs.iter().flat_map(|it| &it.log.operations).map(|it| it.path.as_str()));
        Control {
            names: Names::learn(paths),
            expected: Vec::new(),
            team: Team::Apart,
            ranks,
            world_size: ranks,
            are_alike: true,
            logs: Default::default(),
            hit: None,
            origin: Origin::Fresh,
            identity: all().find_map(|played| played.identity.clone()),
            writes_outside: all().any(|played| played.writes_outside),
            gaps: all().flat_map(|played| played.gaps.clone()).collect(),
            usual: all().map(|played| played.time).max().unwrap_or_default(),
            timeout,
        }
    }

    /// A round on a cold cache, with so many ranks if they can run apart.
    pub fn round(&self, ranks: usize) -> Round {
        let ranks = if self.team == Team::Apart { ranks } else { self.ranks };
        Round {
            team: self.team,
            dumps: self.expected[0].has_binaries(),
            origin: self.origin,
            names: self.names.clone(),
            poll_limit: self.timeout.unwrap_or(POLL_FLOOR.max(3 * self.usual)),
            ..round(ranks, self.world_size, self.timeout.unwrap_or(deadline(self.usual)))
        }
    }

    /// A rank beyond those of the clean runs must do as the last of them.
    pub fn expected_of(&self, rank: usize) -> &Expected {
        &self.expected[rank.min(self.expected.len() - 1)]
    }

    /// Whether threads or processes of one rank share files.
    pub fn has_racing_threads(&self) -> bool {
        self.logs.iter().any(|log| !log.shared_by_threads.is_empty())
    }
}
