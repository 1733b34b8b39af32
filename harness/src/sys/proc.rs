//! What `/proc` says of a process. Any process may end at any time, so absence is never an error.

use std::io::{IoSlice, IoSliceMut};
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::{MemoryMap, MemoryMaps, Stat, Status};

use super::arch::Syscall;
use super::calls::row::{AfterStop, Row};
use super::missed;
use nix::errno::Errno;

/// In `Stat::flags`: the thread is on its way out.
const PF_EXITING: u32 = 4;
/// In `Stat::flags`: the process has forked, and has not called `exec` since.
const PF_FORKNOEXEC: u32 = 0x40;

/// A file of one thread. The folder of a thread's id answers for its process too.
pub fn read(tid: Pid, file: &str) -> Option<String> {
    // Lossy, as a thread's name may be cut in the middle of a character.
    let bytes = std::fs::read(format!("/proc/{tid}/task/{tid}/{file}")).ok()?;
    Some(crate::text::from_bytes(&bytes))
}

pub fn stat(tid: Pid) -> Option<Stat> {
    Stat::from_read(read(tid, "stat")?.as_bytes()).ok()
}

/// The system call that a sleeping thread is in.
pub struct Call {
    /// `None` for one that forkcheck does not know.
    pub syscall: Option<Syscall>,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub ip: u64,
}

impl Call {
    /// `None` for a thread that is running, or is in no call.
    pub fn parse(line: &str) -> Option<Call> {
        let mut words = line.split_whitespace();
        let syscall = Syscall::new(words.next()?.parse().ok()?);
        let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
        let [arguments @ .., sp, ip] =
            <[u64; 8]>::try_from(Vec::from_iter(words.filter_map(hex))).ok()?;
        Some(Call { syscall, arguments, sp, ip })
    }

    pub fn of(tid: Pid) -> Option<Call> {
        Call::parse(&read(tid, "syscall")?)
    }

    /// Whether the kernel takes the call up again as it was, after a tracer has stopped the thread.
    pub fn survives_stop(&self) -> bool {
        self.syscall.and_then(Row::of).is_some_and(|row| row.after_stop == Some(AfterStop::Resumes))
    }
}

pub fn status(tid: Pid) -> Option<Status> {
    let text = read(tid, "status")?;
    let mut status = Status::from_read(text.as_bytes()).ok()?;
    // procfs cuts each value at a colon, which a thread's name may hold.
    status.name = text.lines().next()?.strip_prefix("Name:")?.trim().to_owned();
    Some(status)
}

/// A thread's id as its own process knows it, which differs inside a container.
pub fn id_in_own_namespace(tid: Pid) -> Option<i32> {
    Some(status(tid)?.nspid.and_then(|ids| ids.last().copied()).unwrap_or(tid.as_raw()))
}

/// Where we find the file that a thread calls `path`. It has its own folder, and maybe its own root.
pub fn path_for(tid: Pid, path: &Path) -> PathBuf {
    match path.strip_prefix("/") {
        Ok(below_root) => Path::new(&format!("/proc/{tid}/root")).join(below_root),
        Err(_) => Path::new(&format!("/proc/{tid}/cwd")).join(path),
    }
}

pub fn maps(tid: Pid) -> Vec<MemoryMap> {
    let maps = read(tid, "maps").and_then(|text| MemoryMaps::from_read(text.as_bytes()).ok());
    maps.map_or_else(Vec::new, |maps| maps.0)
}

pub fn mapping_at(maps: &[MemoryMap], address: u64) -> Option<&MemoryMap> {
    let index = maps.partition_point(|map| map.address.1 <= address);
    maps.get(index).filter(|map| map.address.0 <= address)
}

fn numbered(folder: String) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Every process that `/proc` shows.
pub fn all() -> impl Iterator<Item = Pid> {
    numbered("/proc".to_owned()).map(Pid::from_raw)
}

/// Whether a process still runs the copy of its parent that a fork made.
pub fn is_fork(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.flags & PF_FORKNOEXEC != 0)
}

/// How long the main thread of a process has run.
pub fn main_thread_time(pid: Pid) -> std::time::Duration {
    let stat = procfs::process::Stat::from_file(format!("/proc/{pid}/task/{pid}/stat"));
    let ticks = stat.map_or(0, |stat| stat.utime + stat.stime);
    std::time::Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
}

/// A process's threads, the main one first.
pub fn threads(pid: Pid) -> Vec<Pid> {
    numbered(format!("/proc/{pid}/task")).map(Pid::from_raw).collect()
}

/// The name of a thread that is not ending.
pub fn living_name(tid: Pid) -> Option<String> {
    stat(tid).filter(|stat| stat.flags & PF_EXITING == 0).map(|stat| stat.comm)
}

/// Whether a process has ended and only waits to be reaped. Its main thread may end earlier.
pub fn is_zombie(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

/// Whether job control has stopped a process that no one traces.
pub fn is_stopped(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'T')
}

pub fn is_alive(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| !is_zombie(&stat))
}

/// A process's children, zombies included.
pub fn children(pid: Pid) -> Vec<Pid> {
    static LISTED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| read(nix::unistd::gettid(), "children").is_some());
    if !*LISTED {
        return all()
            .filter(|&other| stat(other).is_some_and(|s| s.ppid == pid.as_raw()))
            .collect();
    }
    let lists: String = threads(pid).into_iter().filter_map(|tid| read(tid, "children")).collect();
    lists.split_whitespace().filter_map(|word| word.parse().ok()).map(Pid::from_raw).collect()
}

/// A process's living descendants, each after its parent.
pub fn descendants(pid: Pid) -> Vec<Pid> {
    let mut found = children(pid);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found.retain(|&pid| is_alive(pid));
    found
}

pub fn parent(pid: Pid) -> Option<Pid> {
    stat(pid).map(|stat| Pid::from_raw(stat.ppid))
}

pub fn descends_from(pid: Pid, ancestor: Pid) -> bool {
    std::iter::successors(parent(pid), |&pid| parent(pid)).any(|above| above == ancestor)
}

/// The CPU time that a process has used. It stays the same only while none of its threads runs.
pub fn cpu_time(pid: Pid) -> Option<std::time::Duration> {
    Some(nix::time::clock_getcpuclockid(pid).ok()?.now().ok()?.into())
}

pub fn command_line(pid: Pid) -> String {
    let line = read(pid, "cmdline").filter(|line| !line.is_empty()).or_else(|| read(pid, "comm"));
    let words: Vec<&str> = line.as_deref().unwrap_or("?").split(['\0', '\n']).collect();
    crate::text::shorten(words.join(" ").trim(), 200)
}

/// What a descriptor is open on, such as `pipe:[123]`.
pub fn target(pid: Pid, descriptor: i32) -> Option<String> {
    let link: PathBuf = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    Some(link.to_string_lossy().into_owned())
}

pub fn descriptors(pid: Pid) -> impl Iterator<Item = i32> {
    numbered(format!("/proc/{pid}/fd"))
}

/// What each of a process's descriptors is open on.
pub fn targets(pid: Pid) -> impl Iterator<Item = String> {
    descriptors(pid).filter_map(move |descriptor| target(pid, descriptor))
}

/// Up to `length` bytes of a process's memory, ending early at the first page that is not mapped.
pub fn memory(tid: Pid, address: u64, length: usize) -> Vec<u8> {
    let end = address.saturating_add(length as u64);
    // A read may stop short only between pieces, so each page is a piece.
    let page = procfs::page_size();
    let starts = std::iter::successors(Some(address), |at| (at | (page - 1)).checked_add(1));
    let pieces: Vec<RemoteIoVec> = (starts.take_while(|&at| at < end))
        .map(|at| RemoteIoVec { base: at as usize, len: (end - at).min(page - at % page) as usize })
        .collect();
    let mut bytes = vec![0; length];
    let read = process_vm_readv(tid, &mut [IoSliceMut::new(&mut bytes)], &pieces);
    // A bad address is the program's own, and any process may end.
    if let Err(error) = read
        && ![Errno::EFAULT, Errno::ESRCH].contains(&error)
    {
        missed::MEMORY.note(error);
    }
    bytes.truncate(read.unwrap_or(0));
    bytes
}

/// Whether we may read a thread's system call and its memory. Both need the right to trace it.
pub fn check_access(tid: Pid) -> std::io::Result<()> {
    std::fs::read(format!("/proc/{tid}/syscall"))?;
    let nowhere = RemoteIoVec { base: 0, len: 1 };
    match process_vm_readv(tid, &mut [IoSliceMut::new(&mut [0])], &[nowhere]) {
        Ok(_) | Err(Errno::EFAULT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Writes to memory that the process itself could write to.
pub fn write_memory(tid: Pid, address: u64, bytes: &[u8]) -> Option<()> {
    let piece = RemoteIoVec { base: address as usize, len: bytes.len() };
    process_vm_writev(tid, &[IoSlice::new(bytes)], &[piece]).ok().map(drop)
}

pub fn word(tid: Pid, address: u64) -> Option<u64> {
    Some(u64::from_ne_bytes(memory(tid, address, 8).try_into().ok()?))
}

/// How long one thread has been on a processor, to the nanosecond.
pub fn processor_time(tid: Pid) -> Option<std::time::Duration> {
    let thread = procfs::process::Process::new(tid.as_raw()).ok()?;
    Some(std::time::Duration::from_nanos(thread.schedstat().ok()?.sum_exec_runtime))
}

/// The CPU time of the children that a process has waited for.
pub fn childrens_time(pid: Pid) -> std::time::Duration {
    let ticks = stat(pid).map_or(0, |stat| stat.cutime + stat.cstime);
    std::time::Duration::from_millis(ticks as u64 * 1000 / procfs::ticks_per_second())
}

/// The bytes that a process has read and written, and those of its main thread alone.
pub fn transfers(pid: Pid) -> Option<(procfs::process::Io, procfs::process::Io)> {
    let process = procfs::process::Process::new(pid.as_raw()).ok()?;
    Some((process.io().ok()?, process.task_main_thread().ok()?.io().ok()?))
}
