//! The memory that the pytest plugin shares with its monitor, so that a healthy test makes no system call for it.
//!
//! `pytest_forkcheck/monitor.py` has the same layout.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use crate::sys::ptrace::{Stop, Stopped};
use crate::text;
use crate::trace::{Birth, Observer, ProcessTable};

const SIZE: usize = 1024;
/// The offsets of the fields. The monitor sets the first, and the plugin the others.
const HAS_NOTES: u64 = 0;
const IS_EXEMPT: usize = 1;
const TIMER_THREAD: usize = 4;
const DEADLINE: usize = 8;
const NAME: usize = 16;

pub struct Board {
    pub file: File,
    pub runner: Pid,
}

/// The test that is under way.
#[derive(Default)]
pub struct Test {
    /// Empty before the first test.
    pub name: String,
    /// The test's processes are neither traced nor judged.
    pub is_exempt: bool,
    /// The thread in which pytest-timeout waits.
    pub timer_thread: Option<Pid>,
    /// When pytest-timeout's alarm goes off, on the monotonic clock.
    deadline: Duration,
}

impl Test {
    pub fn alarm_time(&self) -> Option<Instant> {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).ok()?;
        Some(Instant::now() + self.deadline.checked_sub(now.into())?)
    }
}

impl Board {
    pub fn test(&self) -> Option<Test> {
        let mut bytes = [0; SIZE];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        let timer_thread = i32::from_ne_bytes(*bytes[TIMER_THREAD..].first_chunk()?);
        Some(Test {
            name: text::from_bytes(bytes[NAME..].split(|&byte| byte == 0).next()?),
            is_exempt: bytes[IS_EXEMPT] != 0,
            timer_thread: (timer_thread != 0).then(|| Pid::from_raw(timer_thread)),
            deadline: Duration::from_nanos(u64::from_ne_bytes(*bytes[DEADLINE..].first_chunk()?)),
        })
    }

    /// What the plugin has added to the file after the shared memory.
    pub fn journal(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (self.file.metadata()?.len() as usize).saturating_sub(SIZE)];
        self.file.read_exact_at(&mut bytes, SIZE as u64)?;
        Ok(bytes)
    }

    pub fn set_has_notes(&self, has_notes: bool) {
        // The plugin has written the whole file, so this write needs no room.
        let _ = self.file.write_all_at(&[has_notes.into()], HAS_NOTES);
    }
}

impl Observer for Board {
    /// A test may see a crash, or pass a breakpoint, and end before the monitor has made its note. So
    /// the plugin is told early.
    fn on_signal(&mut self, _: &ProcessTable, pid: Pid, thread: Stopped) -> Option<Stopped> {
        if pid != self.runner || thread.stop() == Stop::Signal(nix::libc::SIGTRAP) {
            self.set_has_notes(true);
        }
        Some(thread)
    }

    /// A fork may be a hazard.
    fn on_birth(&mut self, _: &ProcessTable, birth: &Birth) {
        if birth.is_copy {
            self.set_has_notes(true);
        }
    }
}
