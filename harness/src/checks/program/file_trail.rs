//! Notes the files that a program looks for, makes and reads, to tell where it may keep a cache.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use nix::libc::{O_ACCMODE, O_RDONLY};
use nix::unistd::Pid;

use crate::cache::roots::TMP_PLACEHOLDER;
use crate::checks::explore::{CacheCandidates, is_code};
use crate::sys::Filter;
use crate::sys::calls::path_use::{PathUse, access_of};
use crate::sys::files::real_path;
use crate::sys::ptrace::Stopped;
use crate::targets::downloads;
use crate::trace::Observer;

/// The most paths of each set. A job may read millions of samples.
const PATH_LIMIT: usize = 100_000;
/// The most candidates of each kind.
const CANDIDATE_LIMIT: usize = 16;
/// A folder from which more is read holds downloads or data, which no run is to go without.
const OLD_BYTE_LIMIT: u64 = 64 << 20;

#[derive(Default)]
pub struct FileTrail {
    /// The paths that were looked up while they were absent, and the folders that were listed.
    sought: HashSet<PathBuf>,
    made: BTreeSet<PathBuf>,
    /// The files that were there, and were opened for reading.
    read: HashSet<PathBuf>,
    /// The folders that were there when the program tried to make them.
    ensured: HashSet<PathBuf>,
}

/// The folders that tell a run's own files from the user's.
pub struct Surroundings<'a> {
    pub scratch: &'a Path,
    pub tmp: &'a Path,
    /// The program's working folder.
    pub working: &'a Path,
}

fn is_pythons(path: &Path) -> bool {
    let name = path.to_string_lossy();
    name.contains("/__pycache__") || name.contains("/lib/python3") || name.ends_with("/pyvenv.cfg")
}

impl Observer for FileTrail {
    fn on_filtered_call(&mut self, _: Pid, thread: &mut Stopped) {
        let access = thread.registers().and_then(|call| access_of(thread.tid(), &call));
        let Some((path, how)) = access else { return };
        let sizes = [self.sought.len(), self.made.len(), self.read.len(), self.ensured.len()];
        let has_room = sizes.map(|size| size < PATH_LIMIT);
        if path.starts_with("/dev") && !path.starts_with("/dev/shm")
            || path.iter().any(|name| name == "__pycache__")
        {
            return;
        }
        let reads = matches!(how, PathUse::Open(flags) if flags & O_ACCMODE == O_RDONLY);
        _ = match path.metadata() {
            Err(_) if how.may_create() => has_room[1] && self.made.insert(path),
            Err(_) => has_room[0] && self.sought.insert(path),
            Ok(found) if reads && found.is_dir() => has_room[0] && self.sought.insert(path),
            Ok(_) if reads => has_room[2] && !is_pythons(&path) && self.read.insert(path),
            Ok(_) if matches!(how, PathUse::MakeFolder) => has_room[3] && self.ensured.insert(path),
            Ok(_) => false,
        };
    }

    fn filter(&self) -> Filter {
        Filter { lookups: true, ..Filter::default() }
    }
}

impl FileTrail {
    /// The outermost of the paths that were made, at or above this one.
    fn top_made<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().filter(|above| self.made.contains(*above)).last()
    }

    /// The files that were made after a search for them, and the code that was made. Each
    /// goes by the outermost folder that was made for it, and comes with what was made beside that.
    fn new_places(&self) -> BTreeSet<&Path> {
        let generated = self.made.iter().filter(|path| is_code(path));
        let found = self.sought.iter().filter(|path| path.is_file()).chain(generated);
        let was_listed = |path: &&PathBuf| path.parent().is_some_and(|it| self.sought.contains(it));
        let listed = self.made.iter().filter(was_listed).filter(|path| path.is_file());
        let tops = BTreeSet::from_iter(found.chain(listed).filter_map(|it| self.top_made(it)));
        let folders = HashSet::<_>::from_iter(tops.iter().map(|top| top.parent()));
        let beside = self.made.iter().filter(|path| folders.contains(&path.parent()));
        tops.iter().copied().chain(beside.map(PathBuf::as_path)).collect()
    }

    /// The folder above a file that is named like a cache, or that the program makes if it is missing.
    fn old_place<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        let has_name = |folder: &Path| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            name.contains("cache") && name != ".cache"
        };
        let is_place = |folder: &&Path| {
            has_name(folder)
                || folder.parent().is_some_and(|above| above.ends_with(".cache"))
                || self.ensured.contains(*folder)
        };
        file.ancestors().skip(1).filter(is_place).last().filter(|it| self.top_made(it).is_none())
    }

    fn old_places(&self, new: &BTreeSet<&Path>) -> BTreeSet<PathBuf> {
        let files = self.read.iter().map(PathBuf::as_path).chain(new.iter().copied());
        let places = BTreeSet::from_iter(files.filter_map(|file| self.old_place(file)));
        let is_small = |place: &&Path| {
            let read = self.read.iter().filter(|file| file.starts_with(place));
            read.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>() <= OLD_BYTE_LIMIT
        };
        let holds_python = |place: &Path| {
            self.sought.iter().any(|path| is_pythons(path) && path.starts_with(place))
        };
        places.into_iter().filter(is_small).filter(|it| !holds_python(it)).map(real_path).collect()
    }

    /// Call this once the program has ended, while its files are still there.
    pub fn candidates(&self, around: &Surroundings) -> CacheCandidates {
        let [scratch, tmp, working, here] =
            [around.scratch, around.tmp, around.working, Path::new(".")].map(real_path);
        let mut needed = vec![working, scratch.clone()];
        let home = std::env::home_dir().map(|home| real_path(&home));
        needed.extend(home.clone());
        let stores = Vec::from_iter(downloads().map(|(_, store)| real_path(&store)));
        let name = |path: PathBuf| {
            let is_needed = needed.iter().chain(&stores).any(|it| it.starts_with(&path))
                || stores.iter().any(|store| path.starts_with(store));
            match path.strip_prefix(&tmp) {
                Ok(rest) if rest != "" => Some(Path::new(TMP_PLACEHOLDER).join(rest)),
                _ if is_needed || path.starts_with(&scratch) => None,
                // A replay of a program with a folder of its own begins in that one.
                _ if here != needed[0] => Some(path),
                _ if home.iter().any(|it| path.starts_with(it) && it.starts_with(&here)) => {
                    Some(path)
                }
                _ => Some(path.strip_prefix(&here).unwrap_or(&path).to_owned()),
            }
        };
        let new = self.new_places();
        let old = self.old_places(&new).into_iter().filter_map(name).take(CANDIDATE_LIMIT);
        // What is still there goes before the drafts that are gone.
        let mut new = Vec::from_iter(new);
        new.sort_by_key(|path| !path.exists());
        let new = new.into_iter().map(real_path).filter_map(name).take(CANDIDATE_LIMIT);
        CacheCandidates { new: new.collect(), old: old.collect() }
    }
}
