//! The operations of each rank in the clean runs, each with its class.
//!
//! Two operations are of one class if one place in the code makes them, at the same stage of a file's
//! life, on names of one pattern. Names are of one pattern if they have one extension, and the same
//! places use them. So the entries that go through one `put` share their classes, and an entry
//! that the code treats in another way has its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use crate::cache::{Alteration, Log, Names, Operation, Point, Route, SteadyPaths, Switch};
use crate::sys::calls::Verb;

/// Up to this many names of one pattern, such as `index` and `data`, are each taken for a pattern of its own.
const FEW_NAMES: usize = 2;

pub type ClassId = u64;

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What one rank did in one clean run. A *step* is a place in its operations.
pub struct Track {
    pub rank: usize,
    /// The rank had the first turn, and so found the cache cold.
    pub is_first: bool,
    pub operations: Vec<Operation>,
    pub classes: Vec<ClassId>,
    pub route: Route,
    /// The steps on each path, as a new or an old name.
    by_path: BTreeMap<String, Vec<usize>>,
    /// The paths that its threads or processes share.
    pub shared_by_threads: BTreeSet<String>,
}

pub struct Tracks {
    /// Those of the first clean run by rank, and then those of the second.
    pub all: Vec<Track>,
    pub steady: SteadyPaths,
}

pub fn paths_of(operation: &Operation) -> impl Iterator<Item = &String> {
    operation.old_path.iter().chain([&operation.path])
}

impl Track {
    fn new(log: &Log, (rank, first): (usize, usize), names: &Names, steady: &SteadyPaths) -> Track {
        let is_made =
            |it: &&Operation| it.verb != Verb::Exit && it.alteration != Some(Alteration::Waits);
        let mut operations = Vec::from_iter(log.of_rank(rank).filter(is_made).cloned());
        let (mut counts, mut by_path) = (HashMap::new(), BTreeMap::<String, Vec<usize>>::new());
        // The names were not yet known when the run counted its points.
        for (step, operation) in operations.iter_mut().enumerate() {
            let kind = names.kind(operation.verb, operation.is_write, &operation.path);
            let nth = *counts.entry(kind).and_modify(|count| *count += 1).or_insert(0);
            operation.point = Point { kind, nth };
            for path in BTreeSet::from_iter(paths_of(operation)) {
                by_path.entry(path.clone()).or_default().push(step);
            }
        }
        Track {
            rank,
            is_first: rank == first,
            route: Route::new(&operations, steady),
            operations,
            classes: Vec::new(),
            by_path,
            shared_by_threads: log.shared_by_threads.clone(),
        }
    }

    pub fn steps_on(&self, path: &str) -> &[usize] {
        self.by_path.get(path).map_or(&[], Vec::as_slice)
    }

    pub fn steps_within(&self, folder: &str) -> impl Iterator<Item = usize> {
        let (from, to) = (format!("{folder}/"), format!("{folder}0"));
        self.by_path.range(from..to).flat_map(|(_, steps)| steps).copied()
    }

    /// The operation before `step` on the same path.
    pub fn previous(&self, step: usize) -> Option<&Operation> {
        let steps = self.steps_on(&self.operations[step].path);
        Some(&self.operations[*steps[..steps.partition_point(|it| *it < step)].last()?])
    }

    pub fn first_change(&self, path: &str) -> Option<usize> {
        self.steps_on(path).iter().copied().find(|&step| self.operations[step].is_change)
    }

    /// The steps of the entry that a file belongs to: from the file's first use, until every file
    /// that is first used meanwhile has had its last.
    pub fn entry_of(&self, path: &str) -> Option<RangeInclusive<usize>> {
        let is_folder =
            |steps: &[usize]| steps.iter().any(|&it| self.operations[it].verb == Verb::Mkdir);
        let steps = self.steps_on(path);
        let (start, mut end) = (*steps.first()?, *steps.last()?);
        if is_folder(steps) {
            return Some(start..=self.first_change(path).unwrap_or(start));
        }
        let mut step = start;
        while step < end {
            let steps = self.steps_on(&self.operations[step].path);
            if steps[0] == step && !is_folder(steps) {
                end = end.max(steps[steps.len() - 1]);
            }
            step += 1;
        }
        Some(start..=end)
    }

    /// The place and the call of a step. A call on a descriptor has no place of its own.
    fn call(&self, step: usize) -> u64 {
        let Operation { source, verb, is_write, .. } = &self.operations[step];
        digest((source, verb, is_write))
    }
}

impl Tracks {
    pub fn new(logs: &[Log; 2], ranks: usize, names: &Names) -> Tracks {
        let steady = SteadyPaths::common_to(&logs[0].operations, &logs[1].operations);
        let of_run = |run: usize| (0..ranks).map(move |rank| (run, rank));
        let track = |(run, rank): (usize, usize)| {
            Track::new(&logs[run], (rank, run % ranks), names, &steady)
        };
        let mut all = Vec::from_iter((0..2).flat_map(of_run).map(track));
        let patterns = patterns(&all, &steady, names);
        for track in &mut all {
            let mut last_calls = HashMap::new();
            let class = |(step, operation): (usize, &Operation)| {
                let previous = last_calls.insert(operation.path.clone(), track.call(step));
                digest((track.call(step), previous, patterns[&operation.path]))
            };
            track.classes = track.operations.iter().enumerate().map(class).collect();
        }
        Tracks { all, steady }
    }

    /// A step aside before each operation on a file that threads share, the earliest last. A shard takes its part.
    pub fn all_asides(&self, (shard, shards): (usize, usize)) -> Vec<Switch> {
        let mut switches = Vec::new();
        for Track { rank, operations, shared_by_threads, .. } in &self.all[..self.all.len() / 2] {
            let is_shared =
                |it: &&Operation| paths_of(it).any(|path| shared_by_threads.contains(path));
            let aside = |it: &Operation| Switch { rank: *rank, before: it.point, to: *rank };
            switches.extend(operations.iter().filter(is_shared).map(aside));
        }
        switches.into_iter().skip(shard - 1).step_by(shards).rev().collect()
    }
}

/// The pattern of each path.
fn patterns(tracks: &[Track], steady: &SteadyPaths, names: &Names) -> HashMap<String, u64> {
    let mut lives = BTreeMap::<&String, BTreeSet<u64>>::new();
    for track in tracks {
        for (path, steps) in &track.by_path {
            lives.entry(path).or_default().extend(steps.iter().map(|&step| track.call(step)));
        }
    }
    // The name of a draft says nothing, as no other process comes to it.
    let name_of = |path: &str| match steady.has(path) {
        true => names.shape(path.rsplit('/').next().unwrap_or(path)),
        false => String::new(),
    };
    let mut groups = HashMap::<u64, Vec<(&String, String)>>::new();
    for (path, life) in lives {
        let name = name_of(path);
        let extension = name.rsplit_once('.').map(|(_, it)| it.replace(char::is_numeric, ""));
        groups.entry(digest((life, extension))).or_default().push((path, name));
    }
    let mut patterns = HashMap::new();
    for (pattern, paths) in groups {
        let are_few = BTreeSet::from_iter(paths.iter().map(|(_, name)| name)).len() <= FEW_NAMES;
        for (path, name) in paths {
            patterns.insert(path.clone(), digest((pattern, are_few.then_some(name))));
        }
    }
    patterns
}
