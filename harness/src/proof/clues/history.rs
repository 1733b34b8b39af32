//! Remembers how processes ended and which files they made, for a hang that comes later.

use std::cell::OnceCell;
use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use indexmap::IndexMap;
use nix::libc;
use nix::unistd::Pid;

use crate::sys::calls::path_use;
use crate::sys::ptrace::Stopped;
use crate::sys::{Filter, Status, proc};
use crate::trace::{Observer, ProcessTable};

const DEATH_LIMIT: usize = 256;
const FILE_LIMIT: usize = 50_000;

#[derive(Clone)]
pub struct Death {
    pub pid: Pid,
    /// The processes that started it, nearest first.
    pub lineage: Vec<Pid>,
    pub status: Status,
    pub at: Instant,
}

/// A process that has made a file.
pub struct Maker {
    pub pid: Pid,
    pub command: String,
    pub status: OnceCell<Status>,
}

#[derive(Default)]
pub struct History {
    /// Whether to learn who makes each file, from the programs that are launched from now on.
    pub follows_files: bool,
    /// The newest is last.
    pub deaths: VecDeque<Death>,
    files: IndexMap<PathBuf, Rc<Maker>>,
    living_makers: HashMap<Pid, Rc<Maker>>,
}

impl Death {
    /// SIGTERM is how a healthy pool ends its workers, and SIGPIPE how a pipeline ends.
    pub fn is_abnormal(&self) -> bool {
        use Status::{Exited, Killed};
        !matches!(self.status, Exited(0) | Killed(libc::SIGTERM | libc::SIGPIPE))
    }
}

impl History {
    pub fn with_files() -> History {
        History { follows_files: true, ..History::default() }
    }

    pub fn maker_of(&self, path: &Path) -> Option<&Maker> {
        self.files.get(path).map(Rc::as_ref)
    }
}

impl Observer for History {
    fn on_filtered_call(&mut self, pid: Pid, thread: &mut Stopped) {
        let call = self.follows_files.then(|| thread.registers()).flatten();
        // The stop may be for another observer's filter.
        let access = call.and_then(|call| path_use::access_of(thread.tid(), &call));
        let access = access.filter(|(_, how)| how.may_create());
        let Some((path, _)) = access.filter(|(path, _)| path.symlink_metadata().is_err()) else {
            return;
        };
        let new =
            || Maker { pid, command: proc::command_line(thread.tid()), status: OnceCell::new() };
        let maker = self.living_makers.entry(pid).or_insert_with(|| Rc::new(new()));
        if self.files.len() >= FILE_LIMIT {
            self.files.drain(..FILE_LIMIT / 2);
        }
        self.files.insert(path, maker.clone());
    }

    fn on_end(&mut self, table: &ProcessTable, pid: Pid, status: Status) {
        if let Some(maker) = self.living_makers.remove(&pid) {
            maker.status.get_or_init(|| status);
        }
        if self.deaths.len() >= DEATH_LIMIT {
            self.deaths.pop_front();
        }
        self.deaths.push_back(Death {
            pid,
            lineage: table.lineage(pid).to_vec(),
            status,
            at: Instant::now(),
        });
    }

    fn filter(&self) -> Filter {
        Filter { creations: self.follows_files, ..Filter::default() }
    }
}
