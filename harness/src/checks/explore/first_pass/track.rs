//! The operations of each rank in the clean runs, each with its class.
//!
//! Two operations are of one class if one place in the code makes them, at the same stage of a file's
//! life, on names of one pattern. Names are of one pattern if they have one extension, and the same
//! places use them. So the entries that go through one `put` share their classes, and an entry
//! that the code treats in another way has its own.
//!
//! A place that serves many patterns is *generic*. Only its faults that can differ by the pattern are
//! tried on each.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use crate::cache::{
    Alteration, Log, Names, Operation, Point, Route, SteadyPaths, Switch, with_folders,
};
use crate::sys::calls::Verb;

/// Up to this many names of one pattern, such as `index` and `data`, are each taken for a pattern of its own.
const FEW_NAMES: usize = 2;

/// A place with more patterns than this is generic.
const FEW_PATTERNS: usize = 3;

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
    /// The class of each step without its pattern.
    pub places: Vec<ClassId>,
    pub route: Route,
    /// The steps on each path, as a new or an old name.
    by_path: BTreeMap<String, Vec<usize>>,
    /// The paths that its threads or processes share.
    pub shared_by_threads: BTreeSet<String>,
}

pub struct Tracks {
    /// Those of the first clean run by rank, and then those of the second.
    pub all: Vec<Track>,
    /// The paths that another process may come to by their names.
    shared: BTreeSet<String>,
    /// The calls of the generic places.
    generic: HashSet<u64>,
}

pub fn paths_of(operation: &Operation) -> impl Iterator<Item = &String> {
    operation.old_path.iter().chain([&operation.path])
}

impl Track {
    fn new(log: &Log, (rank, first): (usize, usize), names: &Names, steady: &SteadyPaths) -> Track {
        let is_made =
            |it: &&Operation| it.verb != Verb::Exit && it.alteration != Some(Alteration::Waits);
        let mut operations = Vec::from_iter(log.of_rank(rank).filter(is_made).cloned());
        let mut counts = HashMap::new();
        // The names were not yet known when the run counted its points.
        for operation in &mut operations {
            let kind = names.kind(operation.verb, operation.is_write, &operation.path);
            let nth = *counts.entry(kind).and_modify(|count| *count += 1).or_insert(0);
            operation.point = Point { kind, nth };
        }
        Track {
            rank,
            is_first: rank == first,
            route: Route::new(&operations, steady),
            operations,
            classes: Vec::new(),
            places: Vec::new(),
            by_path: BTreeMap::new(),
            shared_by_threads: log.shared_by_threads.clone(),
        }
    }

    /// Gives some paths other names, and then indexes all.
    fn index(&mut self, other_names: &HashMap<String, String>) {
        for (step, operation) in self.operations.iter_mut().enumerate() {
            for path in operation.old_path.iter_mut().chain([&mut operation.path]) {
                other_names.get(path).inspect(|name| path.clone_from(name));
            }
            for path in BTreeSet::from_iter(paths_of(operation)) {
                self.by_path.entry(path.clone()).or_default().push(step);
            }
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
        let removed = BTreeSet::from_iter(logs.iter().flat_map(removed_paths));
        let is_draft =
            |path: &str| !steady.has(path) && with_folders(path).any(|it| removed.contains(it));
        // A key may hold the cache's own path, which differs between the two runs.
        let firsts =
            all[0].operations.iter().filter(|it| !steady.has(&it.path) && !is_draft(&it.path));
        let firsts = HashMap::<Point, &String>::from_iter(firsts.map(|it| (it.point, &it.path)));
        let seconds =
            all[ranks + 1 % ranks].operations.iter().rev().filter(|it| !steady.has(&it.path));
        let first_names = HashMap::from_iter(
            seconds.filter_map(|it| Some((it.path.clone(), (*firsts.get(&it.point)?).clone()))),
        );
        all.iter_mut().for_each(|track| track.index(&first_names));
        let paths = all.iter().flat_map(|track| track.by_path.keys());
        let shared = BTreeSet::from_iter(paths.filter(|path| !is_draft(path)).cloned());
        let patterns = patterns(&all, &shared, names);
        let mut served = HashMap::<u64, HashSet<u64>>::new();
        for track in &mut all {
            let mut last_calls = HashMap::new();
            for (step, Operation { path, source, .. }) in track.operations.iter().enumerate() {
                let call = track.call(step);
                let place = digest((call, last_calls.insert(path, call)));
                track.places.push(place);
                track.classes.push(digest((place, patterns[path])));
                served.entry(call).or_default().extend(source.as_ref().map(|_| patterns[path]));
            }
        }
        served.retain(|_, patterns| patterns.len() > FEW_PATTERNS);
        Tracks { all, shared, generic: served.into_keys().collect() }
    }

    pub fn is_generic(&self, track: &Track, step: usize) -> bool {
        self.generic.contains(&track.call(step))
    }

    /// Any other path is a draft: it has a random name, and is soon renamed or removed.
    pub fn is_shared(&self, path: &str) -> bool {
        self.shared.contains(path)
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

fn removed_paths(log: &Log) -> impl Iterator<Item = &str> {
    log.operations.iter().filter(|it| it.is_change).filter_map(|it| match it.verb {
        Verb::Rename => it.old_path.as_deref(),
        Verb::Unlink | Verb::Rmdir => Some(&it.path),
        _ => None,
    })
}

/// The pattern of each path.
fn patterns(tracks: &[Track], shared: &BTreeSet<String>, names: &Names) -> HashMap<String, u64> {
    let mut lives = BTreeMap::<&String, BTreeSet<u64>>::new();
    for track in tracks {
        for (path, steps) in &track.by_path {
            lives.entry(path).or_default().extend(steps.iter().map(|&step| track.call(step)));
        }
    }
    // The name of a draft says nothing, as no other process comes to it.
    let name_of = |path: &str| match shared.contains(path) {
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
