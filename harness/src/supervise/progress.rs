//! For how long a job has done no work. Threads that only wake on a timer do none.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::spinning::Spinners;
use crate::inspect::waits::{Thread, Wait};
use crate::sys::proc;
use crate::trace::Tracer;

const INTERVAL: Duration = Duration::from_secs(1);
/// A process works if it uses more than one part in this many of a core, or reads and writes more
/// than so many bytes a second, or if its main thread writes at all.
const WORKING_SHARE: u32 = 10;
const WORKING_BYTES: f64 = 100_000.0;

#[derive(Clone, Copy, Default)]
struct Counters {
    cpu_time: Duration,
    /// Of its children that have ended.
    childrens_time: Duration,
    bytes: u64,
    written_by_main_thread: u64,
    /// How often the main thread has slept, if it is running. On a busy machine, one that works may get little of a core.
    running_after: Option<u64>,
}

pub struct Progress {
    counters: HashMap<Pid, Counters>,
    spinners: Spinners,
    read_at: Instant,
    /// When work was last seen.
    pub last: Instant,
    /// At the last reading, a rank was taken to wait though it used a core.
    pub has_spinner: bool,
}

impl Counters {
    fn of(pid: Pid, cpu_time: Duration) -> Counters {
        let (all, main_thread) = proc::transfers(pid).unzip();
        Counters {
            cpu_time,
            childrens_time: proc::childrens_time(pid),
            bytes: all.map_or(0, |io| io.rchar + io.wchar),
            written_by_main_thread: main_thread.map_or(0, |io| io.wchar),
            running_after: Thread::sample(pid)
                .filter(|it| it.wait == Wait::Running)
                .map(|it| it.sleeps),
        }
    }

    fn show_computing_since(self, earlier: Counters, gap: Duration) -> bool {
        let time = |it: Counters| it.cpu_time + it.childrens_time;
        time(self).saturating_sub(time(earlier)) > gap / WORKING_SHARE
            || self.running_after.is_some() && self.running_after == earlier.running_after
    }

    fn show_transfers_since(self, earlier: Counters, gap: Duration) -> bool {
        self.bytes.saturating_sub(earlier.bytes) as f64 > WORKING_BYTES * gap.as_secs_f64()
            || self.written_by_main_thread > earlier.written_by_main_thread
    }
}

impl Progress {
    pub fn new() -> Progress {
        let (counters, spinners, has_spinner) = Default::default();
        Progress { counters, spinners, read_at: Instant::now(), last: Instant::now(), has_spinner }
    }

    /// Call this often.
    pub fn read(&mut self, tracer: &mut Tracer) {
        let gap = self.read_at.elapsed();
        if gap < INTERVAL {
            return;
        }
        self.read_at = Instant::now();
        let earlier = std::mem::take(&mut self.counters);
        let living = tracer.table.living();
        self.spinners.keep_only(&living);
        self.has_spinner = false;
        for pid in living {
            let (Some(cpu_time), then) = (proc::cpu_time(pid), earlier.get(&pid).copied()) else {
                continue;
            };
            let unchanged = then.filter(|then| then.cpu_time == cpu_time);
            let now = unchanged.unwrap_or_else(|| Counters::of(pid, cpu_time));
            // A loop in a shell starts processes all the time, so a new one counts only by its time.
            let then =
                then.unwrap_or(Counters { cpu_time: Duration::ZERO, running_after: None, ..now });
            if now.show_transfers_since(then, gap) {
                self.last = self.read_at;
            } else if now.show_computing_since(then, gap) {
                match self.spinners.has(tracer, pid) {
                    true => self.has_spinner = true,
                    false => self.last = self.read_at,
                }
            }
            self.counters.insert(pid, now);
        }
    }

    /// As of the last reading.
    pub fn absent_for(&self) -> Duration {
        self.read_at.saturating_duration_since(self.last)
    }
}
