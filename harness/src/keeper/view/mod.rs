//! A private view of the user's files, for the programs that forkcheck repeats, orders and kills.
//!
//! Overlays take the changes. Each call that would change a file is seen first, and one that no
//! overlay can take is refused, which ends the job. `docs/files.md` has the rules.

mod change;
mod overlays;
mod own_caches;
mod running;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::libc::AT_FDCWD;
use nix::unistd::Pid;

use super::abort::JobAbort;
use super::scratch::{Scratch, VIEW_FOLDER};
use crate::protocol::ViewStart;
use crate::sys::calls::row::{Detail, Row};
use crate::sys::calls::{FileCall, Verb, decode};
use crate::sys::mounts::{self, Namespaces};
use crate::sys::ptrace::Stopped;
use crate::sys::{Filter, files};
use crate::trace::{Observer, Tracer};
use overlays::Overlays;
pub use running::AwaitedLaunch;

/// What is in these is not the user's, unless the user works there.
const NOT_THE_USERS: [&str; 5] = ["/tmp", "/var/tmp", "/dev", "/proc", "/sys"];
/// No more names of changed files are kept than this.
const NAME_LIMIT: usize = 100;

pub struct PrivateView {
    /// `None` where the machine refuses namespaces.
    overlays: Option<Overlays>,
    scratch: PathBuf,
    working: PathBuf,
    /// The working folder and the home folder.
    own_folders: Vec<PathBuf>,
    not_the_users: Vec<PathBuf>,
    /// The folders within those that are the user's all the same.
    projects: Vec<PathBuf>,
    /// Present while changes still go to the user's files.
    awaited: Option<Rc<AwaitedLaunch>>,
    /// What has been changed in the view, but for bytecode.
    changed: BTreeSet<String>,
    /// Why a change was refused, if one was.
    pub(super) refusal: Option<String>,
}

fn is_bytecode(path: &Path) -> bool {
    path.iter().any(|name| name == "__pycache__")
}

/// Whether a file holds what a tuner of Inductor or Triton has picked by timing.
pub fn is_timing(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    name.ends_with(b".best_config") || name.ends_with(b".autotune.json")
}

impl PrivateView {
    /// A view that takes no change yet.
    fn new(scratch: &mut Scratch) -> io::Result<PrivateView> {
        static NAMESPACES: OnceLock<Option<Namespaces>> = OnceLock::new();
        let store = scratch.folder(VIEW_FOLDER)?.canonicalize()?;
        let (scratch, working) = (scratch.path("")?.canonicalize()?, std::env::current_dir()?);
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let mut own_folders = Vec::from_iter(home.into_iter().chain([working.clone()]));
        own_folders.sort();
        let shared = NOT_THE_USERS.map(PathBuf::from).into_iter().chain([std::env::temp_dir()]);
        let namespaces = *NAMESPACES.get_or_init(mounts::enter_own);
        let not_the_users = Vec::from_iter(shared.filter_map(|folder| folder.canonicalize().ok()));
        // Whoever works in /tmp/project/part owns all of /tmp/project.
        let project_of = |shared: &PathBuf, own: &PathBuf| {
            Some(shared.iter().chain(own.strip_prefix(shared).ok()?.iter().take(1)).collect())
        };
        let projects_in =
            |shared| own_folders.iter().filter_map(move |own| project_of(shared, own));
        Ok(PrivateView {
            overlays: namespaces.map(|kind| Overlays::new(kind, scratch.clone(), store)),
            projects: not_the_users.iter().flat_map(projects_in).collect(),
            awaited: Some(Rc::default()),
            changed: BTreeSet::new(),
            refusal: None,
            not_the_users,
            scratch,
            working,
            own_folders,
        })
    }

    /// Every program that this process starts from now on has the view, until it is dropped.
    fn open(&mut self) -> io::Result<()> {
        self.awaited = None;
        // A folder that cannot be covered matters only once something in it is to be changed.
        for folder in self.own_folders.clone() {
            let _ = self.cover(&folder);
        }
        std::env::set_current_dir(&self.working)
    }

    /// Gives the tracer's programs a view, or none. One that has no changes stays, with its bytecode.
    pub fn renew(
        start: Option<ViewStart>,
        tracer: &mut Tracer,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let is_reusable =
            |view: &mut PrivateView| view.awaited.is_none() && view.changed.is_empty();
        if start == Some(ViewStart::AtOnce) && tracer.observer().is_some_and(is_reusable) {
            return Ok(());
        }
        tracer.remove_observer::<PrivateView>();
        if let Some(start) = start {
            let mut view = PrivateView::new(scratch)?;
            if start == ViewStart::AtOnce {
                view.open()?;
            }
            tracer.observe(view);
        }
        Ok(())
    }

    /// Takes the view from the tracer, for a program that is not traced. No change is then seen, so
    /// the folders of the files that are known to be `changed` are covered beforehand.
    pub fn without_tracer(
        changed: &[PathBuf],
        tracer: &mut Tracer,
    ) -> io::Result<Option<Box<PrivateView>>> {
        let Some(mut view) = tracer.take_observer::<PrivateView>() else { return Ok(None) };
        view.open()?;
        for file in changed.iter().map(|file| files::real_path(file)) {
            let folder = file.ancestors().skip(1).find(|above| above.is_dir());
            folder.map(|folder| view.cover(folder)).transpose()?;
        }
        Ok(Some(view))
    }

    pub fn has_changes(tracer: &mut Tracer) -> bool {
        tracer.observer::<PrivateView>().is_some_and(|view| !view.changed.is_empty())
    }

    /// The files that were changed in the tracer's view, or why a change was refused.
    pub fn changes(tracer: &mut Tracer) -> Result<BTreeSet<String>, JobAbort> {
        let Some(view) = tracer.observer::<PrivateView>() else { return Ok(BTreeSet::new()) };
        view.refusal.take().map_or(Ok(view.changed.clone()), |why| Err(JobAbort::Failed(why)))
    }

    fn is_the_users(&self, path: &Path) -> bool {
        let is_within = |folders: &[PathBuf]| folders.iter().any(|folder| path.starts_with(folder));
        path.is_absolute()
            && !path.starts_with(&self.scratch)
            && (!is_within(&self.not_the_users) || is_within(&self.projects) || is_timing(path))
    }

    fn cover(&mut self, folder: &Path) -> io::Result<()> {
        let included = Vec::from_iter(folder.ancestors().filter(|above| self.is_the_users(above)));
        match &mut self.overlays {
            Some(overlays) => overlays.cover(folder, |above| included.contains(&above)),
            None => Err(io::Error::other("this machine refuses namespaces")),
        }
    }

    fn covers(&self, path: &Path) -> bool {
        self.overlays.as_ref().is_some_and(|overlays| overlays.covers(path))
    }

    /// Makes sure that an overlay takes a change to this path.
    fn divert(&mut self, tid: Pid, bases: &[i32], path: &Path) -> io::Result<()> {
        if !self.covers(path) {
            self.cover(path.parent().unwrap_or(path))?;
        }
        let overlays = self.overlays.as_ref().expect("the path is covered");
        let is_bypass = |base: &i32| {
            let link = if *base == AT_FDCWD { "cwd".to_owned() } else { format!("fd/{base}") };
            overlays.is_bypassed_by(Path::new(&format!("/proc/{tid}/{link}")))
        };
        if bases.iter().any(is_bypass) {
            Err(io::Error::other(
                "the program had entered its folder before the first change there",
            ))
        } else if !overlays.can_change(path) {
            Err(io::Error::other("it or a folder above it belongs to another user or group"))
        } else {
            Ok(())
        }
    }

    /// Notes a change that was diverted, or the refusal of one that could not be. Returns which.
    fn note_change(&mut self, path: &Path, diverted: io::Result<()>) -> bool {
        if let Err(why) = diverted {
            self.refusal.get_or_insert(format!(
                "it was stopped before it changed {}, as it can have no private copy: {why}\n\
                 have it write below $TMPDIR, or pass `--in-place` to let it change your files",
                path.display()
            ));
            return false;
        }
        let name = path.strip_prefix(&self.working).ok().filter(|it| it.file_name().is_some());
        if self.changed.len() < NAME_LIMIT && !self.is_in_own_cache(path) {
            self.changed.insert(name.unwrap_or(path).display().to_string());
        }
        true
    }

    /// The result that a call is to have in place of being made.
    fn answer(&mut self, tid: Pid, call: &FileCall) -> Option<io::Result<()>> {
        let paths = change::changed_paths(call);
        for &path in &paths {
            if !self.is_the_users(path) || is_bytecode(path) {
                continue;
            }
            let diverted = self.divert(tid, &call.bases, path);
            if !self.note_change(path, diverted) {
                return Some(Err(Errno::EROFS.into()));
            }
        }
        let old = call.old_path.as_deref().filter(|_| !paths.is_empty())?;
        if call.verb == Verb::Link {
            // A write through the new name would change the user's file.
            let is_exposed = self.is_the_users(old) && !self.covers(old);
            return is_exposed.then(|| Err(Errno::EXDEV.into()));
        }
        // The user's disk can make these renames, and an overlay cannot.
        let is_lower_folder = self.overlays.as_ref()?.has_lower_folder(old);
        let comes_in = mounts::id_of(old.parent()?) != mounts::id_of(call.path.parent()?);
        let needs_copy = self.covers(&call.path) && (is_lower_folder || comes_in);
        let is_plain = call.rename_flags == 0 || call.path.symlink_metadata().is_err();
        (needs_copy && is_plain && !call.path.starts_with(old))
            .then(|| files::move_by_copy(old, &call.path))
    }
}

impl Observer for PrivateView {
    fn on_filtered_call(&mut self, _pid: Pid, thread: &mut Stopped) {
        let Some(registers) = thread.registers() else { return };
        let Some(row) = registers.syscall().and_then(Row::of) else { return };
        let answer = match row.detail {
            // Such a program could change files unseen. It is told that Linux lacks the means.
            Some(Detail::HidesFileUse(_)) if !self.covers(&self.working) => {
                Some(Err(Errno::ENOSYS.into()))
            }
            _ if self.awaited.is_some() || !row.may_change(registers.syscall_arguments()) => None,
            _ => decode(thread.tid(), registers, &[])
                .first()
                .and_then(|call| self.answer(thread.tid(), call)),
        };
        if let Some(answer) = answer {
            let error =
                answer.err().map_or(0, |error| error.raw_os_error().unwrap_or(Errno::EIO as i32));
            thread.set_registers(registers.outside_syscall().with_result(-i64::from(error)));
        }
    }

    fn is_guard(&self) -> bool {
        true
    }

    fn filter(&self) -> Filter {
        Filter { changes: true, ..Filter::default() }
    }
}

impl Drop for PrivateView {
    fn drop(&mut self) {
        self.overlays = None;
        let _ = std::env::set_current_dir(&self.working);
    }
}
