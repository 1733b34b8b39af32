//! Follows a rank along the operations of a clean run.
//!
//! A [`Point`](crate::cache::Point) counts operations over all entries, so it shifts once a rank finds
//! some entry stored. A step of a route is counted on its own path, and does not.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::cache::operation::Operation;

/// The files and folders that have the same path in every run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SteadyPaths(BTreeSet<String>);

/// A path within the cache, and then each folder above it.
pub fn with_folders(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}

impl SteadyPaths {
    pub fn common_to(one: &[Operation], other: &[Operation]) -> SteadyPaths {
        let paths = |operations: &[Operation]| {
            let given = operations.iter().flat_map(|it| it.old_path.iter().chain([&it.path]));
            BTreeSet::from_iter(given.flat_map(|path| with_folders(path)).map(str::to_owned))
        };
        SteadyPaths(&paths(one) & &paths(other))
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains(path)
    }

    /// The same for the operations of one kind on one steady path, or on the drafts in one folder.
    fn key(&self, kind: u16, path: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        (kind, with_folders(path).find(|part| self.has(part))).hash(&mut hasher);
        hasher.finish()
    }

    /// The same for the paths in one steady folder.
    fn folder_key(&self, path: &str) -> u64 {
        self.key(0, path.rsplit_once('/').map_or("", |(folder, _)| folder))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Step {
    key: u64,
    folder: u64,
    thread: usize,
    is_steady: bool,
}

/// The operations of one rank in a clean run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Route {
    steady: SteadyPaths,
    steps: Vec<Step>,
}

impl Route {
    pub fn new(operations: &[Operation], steady: &SteadyPaths) -> Route {
        let step = |it: &Operation| Step {
            key: steady.key(it.point.kind, &it.path),
            folder: steady.folder_key(&it.path),
            thread: it.thread,
            is_steady: steady.has(&it.path),
        };
        Route { steps: operations.iter().map(step).collect(), steady: steady.clone() }
    }
}

/// Where an operation stands in a route.
#[derive(Clone, Copy)]
pub struct Position {
    pub step: usize,
    thread: Pid,
    /// It is the first of its kind on a steady path, so no other step can be taken for it.
    is_certain: bool,
}

/// A route, and how far one rank has come on it.
pub struct Follower {
    route: Route,
    /// By key: its steps, and how many operations have had it.
    by_key: HashMap<u64, (Vec<usize>, usize)>,
    /// For each thread of the rank, the folders in which it has been.
    folders: HashMap<Pid, HashSet<u64>>,
}

impl Follower {
    pub fn new(route: Route) -> Follower {
        let mut by_key = HashMap::<u64, (Vec<usize>, usize)>::new();
        for (index, step) in route.steps.iter().enumerate() {
            by_key.entry(step.key).or_default().0.push(index);
        }
        Follower { route, by_key, folders: HashMap::new() }
    }

    /// Takes in an operation that the rank comes to. `None` if the route does not have it.
    pub fn locate(&mut self, thread: Pid, kind: u16, path: &str) -> Option<Position> {
        self.folders.entry(thread).or_default().insert(self.route.steady.folder_key(path));
        let (steps, count) = self.by_key.get_mut(&self.route.steady.key(kind, path))?;
        *count += 1;
        let step = *steps.get(*count - 1)?;
        Some(Position { step, thread, is_certain: *count == 1 && self.route.steps[step].is_steady })
    }

    /// Whether a rank at `position` will not come to `step` any more. Other threads keep no order with
    /// it, and a pool may take over work that one thread did in the clean run.
    pub fn is_past(&self, position: Position, step: usize) -> bool {
        let (here, there) = (&self.route.steps[position.step], &self.route.steps[step]);
        let is_own_work =
            self.folders.len() == 1 || self.folders[&position.thread].contains(&there.folder);
        position.is_certain && position.step > step && here.thread == there.thread && is_own_work
    }
}
