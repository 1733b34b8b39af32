//! For tests: small random programs of file calls and locks, and their runs in a real folder.
//!
//! Each call is decoded, and gets its footprint, by the code that the scheduler uses.

use std::path::Path;

use nix::libc::{self, O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC};
use nix::unistd::{Pid, gettid};
use proptest::prelude::*;
use proptest::sample::select;

use crate::cache::{Access, Alteration, Files, Log, Operation, Point, Switch};
use crate::sys::arch::{STAT_AT, Syscall};
use crate::sys::calls::own_call::{Argument, Argument::Number, OwnCall, ROOM};
use crate::sys::files;

type Name = &'static str;

/// A rank has two descriptors. Each call that names none uses the first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Open(usize, Name, i32),
    Close(usize),
    /// Puts a copy of the second descriptor in place of the first.
    Replace,
    Read,
    Write,
    Truncate,
    SeekEnd,
    /// From the first descriptor to the second.
    Copy,
    Flock(i32),
    /// A command of `fcntl`, a kind of lock, and a byte.
    LockByte(i32, i32, u8),
    Stat(Name),
    /// With the call's last argument.
    OnName(Syscall, Name, i32),
    OnNames(Syscall, Name, Name),
    Symlink(Name, Name),
    List,
}

/// A call, and whether its failure skips the next step.
pub type Program = Vec<(Call, bool)>;

pub fn programs() -> impl Strategy<Value = Vec<Program>> {
    use Call::*;
    use Syscall::{linkat, mkdirat, renameat, unlinkat};
    let name = || select(vec!["a", "a", "a", "b", "d", "d/a"]);
    let flags = select(vec![
        O_RDONLY,
        O_RDWR | O_CREAT | O_EXCL,
        O_RDWR | O_CREAT | O_TRUNC,
        O_RDWR | O_APPEND,
    ]);
    let flocks = [
        libc::LOCK_EX,
        libc::LOCK_EX | libc::LOCK_NB,
        libc::LOCK_SH | libc::LOCK_NB,
        libc::LOCK_UN,
    ];
    let (set, test) = (libc::F_OFD_SETLK, libc::F_OFD_GETLK);
    let byte_locks = vec![
        (set, libc::F_WRLCK),
        (set, libc::F_WRLCK),
        (set, libc::F_UNLCK),
        (test, libc::F_WRLCK),
    ];
    let on_name = [(unlinkat, 0), (mkdirat, 0o700), (unlinkat, libc::AT_REMOVEDIR)];
    let on_names = [Some(renameat), Some(renameat), Some(linkat), None];
    let call = prop_oneof![
        2 => (0..2usize, name(), flags).prop_map(|(slot, name, flags)| Open(slot, name, flags)),
        6 => select(vec![Close(0), Replace, Read, Read, Write, Write, Truncate, SeekEnd, Copy, List]),
        2 => select(flocks.to_vec()).prop_map(Flock),
        2 => (select(byte_locks), 0..2u8).prop_map(|((command, kind), byte)| LockByte(command, kind, byte)),
        1 => name().prop_map(Stat),
        2 => (select(on_name.to_vec()), name()).prop_map(|((call, last), name)| OnName(call, name, last)),
        2 => (select(on_names.to_vec()), name(), name()).prop_map(|(call, old, new)| call.map_or(Symlink(old, new), |call| OnNames(call, old, new))),
    ];
    let program = (0..3usize, prop::collection::vec((call, any::<bool>()), 2..6)).prop_map(
        |(opened, body)| {
            let opens = [Open(0, "a", O_RDWR | O_CREAT), Open(1, "b", O_RDWR | O_CREAT)]
                .map(|it| (it, false));
            // A last step that is skipped must not be a close, which stands for the exit.
            [&opens[..opened], &body, &[(Stat("b"), false), (Close(0), false), (Close(1), false)]]
                .concat()
        },
    );
    prop_oneof![5 => prop::collection::vec(program.clone(), 2), 1 => prop::collection::vec(program, 3)]
}

#[derive(Default)]
struct Rank {
    next: usize,
    slots: [Option<i64>; 2],
    /// The descriptors that it has opened and lost track of, which stay open until the run's end.
    others: Vec<i64>,
    is_waiting: bool,
    seen: String,
}

impl Rank {
    /// `None` for a call that needs a descriptor that is not open.
    fn prepare(&self, call: Call, number: usize, root: &Path, folder: i64) -> Option<OwnCall> {
        let (path, room) = (|name| Argument::path(&root.join(name)), || Argument::memory(&[]));
        let slot = |slot: usize| self.slots[slot].map(Number);
        let here = || Number(libc::AT_FDCWD.into());
        let (call, arguments) = match call {
            Call::Open(_, name, flags) => {
                (Syscall::openat, vec![here(), path(name), Number(flags.into()), Number(0o600)])
            }
            Call::Close(closed) => (Syscall::close, vec![slot(closed)?]),
            Call::Replace => (Syscall::dup3, vec![slot(1)?, slot(0)?]),
            Call::Read => (Syscall::pread64, vec![slot(0)?, room(), Number(16)]),
            Call::Write => (
                Syscall::write,
                vec![slot(0)?, Argument::memory(&[b'0' + number as u8]), Number(1)],
            ),
            Call::Truncate => (Syscall::ftruncate, vec![slot(0)?]),
            Call::SeekEnd => {
                (Syscall::lseek, vec![slot(0)?, Number(0), Number(libc::SEEK_END.into())])
            }
            Call::Copy => (Syscall::sendfile, vec![slot(1)?, slot(0)?, room(), Number(4)]),
            Call::Flock(how) => {
                (Syscall::flock, vec![slot(0)?, Number((how | libc::LOCK_NB).into())])
            }
            Call::LockByte(command, kind, byte) => {
                (Syscall::fcntl, vec![slot(0)?, Number(command.into()), Argument::lock(kind, byte)])
            }
            Call::Stat(name) => (STAT_AT, vec![here(), path(name), room()]),
            Call::OnName(call, name, last) => (call, vec![here(), path(name), Number(last.into())]),
            Call::OnNames(call, old, new) => (call, vec![here(), path(old), here(), path(new)]),
            Call::Symlink(old, new) => (Syscall::symlinkat, vec![path(old), here(), path(new)]),
            Call::List => (Syscall::getdents64, vec![Number(folder), room(), Number(ROOM as i64)]),
        };
        Some(OwnCall(call, arguments))
    }

    /// Notes what the program has learnt, without the numbers that differ from run to run.
    fn take(&mut self, call: Call, made: &OwnCall, result: i64, root: &Path) {
        let answer = |index: usize, range| match &made.1[index] {
            Argument::Memory(bytes) => format!("{:?}", &bytes[range] as &[u8]),
            Number(_) => unreachable!("the argument is an address"),
        };
        let size = std::mem::offset_of!(libc::stat, st_size);
        self.seen += &match call {
            _ if result < 0 => result.to_string(),
            Call::Open(slot, ..) => {
                self.others.extend(self.slots[slot].replace(result));
                "opened".to_owned()
            }
            Call::Close(slot) => format!("{}", self.slots[slot].take().is_some()),
            Call::Replace => "replaced".to_owned(),
            Call::Read => answer(1, 0..result as usize),
            Call::LockByte(..) => answer(2, 0..2),
            Call::Stat(name) if root.join(name).is_dir() => "a folder".to_owned(),
            Call::Stat(_) => answer(2, size..size + 8),
            Call::SeekEnd if result > 32 => "a folder".to_owned(),
            Call::List => {
                format!("{:?}", ["a", "b", "d"].map(|it| root.join(it).symlink_metadata().is_ok()))
            }
            _ => result.to_string(),
        };
        self.seen += " ";
    }
}

/// Makes a call, and gives its result and what the scheduler would log of it.
fn make(
    call: &mut OwnCall,
    rank: usize,
    point: Point,
    root: &Path,
    files: &mut Files,
) -> (i64, Operation) {
    let (pid, tid) = (Pid::from_raw(rank as i32 + 1), gettid());
    let access_of = |call| Access { rank, pid, tid, found: files.find(tid, &call), call };
    let uses = Vec::from_iter(call.decode(root).into_iter().map(access_of));
    let (result, own) = (call.make(), &uses[0].call);
    let mut operation = Operation::new(rank, point, own.verb, own.path.display().to_string());
    (operation.is_write, operation.error) =
        (own.is_write(), (result < 0).then_some(-result as i32));
    let roots = crate::cache::roots::Roots::of(root).unwrap();
    uses.iter().for_each(|used| operation.footprint.add(files.note(&roots, used, result >= 0)));
    (result, operation)
}

/// The log of one run, and all that a check could judge: what each rank saw, and the folder at the end.
pub fn run(programs: &[Program], switches: &[Switch], root: &Path) -> (Log, Vec<String>) {
    let (mut log, mut switches, mut known) = (Log::default(), switches.to_vec(), Files::default());
    let mut ranks = Vec::from_iter(programs.iter().map(|_| Rank::default()));
    let (mut number, mut idle_turns) = (0, 0);
    // The run ends once each rank has ended or waits for a lock.
    while idle_turns <= ranks.len() {
        let rank = &mut ranks[number];
        let Some(&(call, skips)) = programs[number].get(rank.next) else {
            (number, idle_turns) = ((number + 1) % programs.len(), idle_turns + 1);
            continue;
        };
        let folder = (call == Call::List).then(|| std::fs::File::open(root).unwrap());
        let folder_number = folder.as_ref().map_or(-1, std::os::fd::AsRawFd::as_raw_fd);
        let Some(mut prepared) = rank.prepare(call, number, root, folder_number.into()) else {
            rank.next += 1;
            continue;
        };
        let point = Point { kind: rank.next as u16, nth: 0 };
        if let Some(index) = switches.iter().position(|it| (it.rank, it.before) == (number, point))
        {
            log.switched_at.push(log.operations.len());
            (number, idle_turns) = (switches.remove(index).to, 0);
            continue;
        }
        let (result, operation) = make(&mut prepared, number, point, root, &mut known);
        if call == Call::Flock(libc::LOCK_EX) && result == -i64::from(libc::EAGAIN) {
            if !std::mem::replace(&mut rank.is_waiting, true) {
                log.operations.push(Operation { alteration: Some(Alteration::Waits), ..operation });
            }
            (number, idle_turns) = ((number + 1) % programs.len(), idle_turns + 1);
            continue;
        }
        rank.take(call, &prepared, result, root);
        (rank.is_waiting, idle_turns) = (false, 0);
        rank.next += 1 + usize::from(skips && result < 0);
        log.operations.push(operation);
    }
    for descriptor in ranks.iter().flat_map(|rank| rank.slots.iter().flatten().chain(&rank.others))
    {
        OwnCall(Syscall::close, vec![Number(*descriptor)]).make();
    }
    let mut outcomes = Vec::from_iter(
        ranks.iter().enumerate().map(|(number, rank)| format!("rank {number}: {}", rank.seen)),
    );
    let content = |name| {
        (root.join(name).is_symlink(), std::fs::read(root.join(name)).map_err(|it| it.kind()))
    };
    outcomes.push(format!("{:?}", ["a", "b", "d", "d/a"].map(content)));
    ["a", "b", "d"].iter().for_each(|name| files::remove(&root.join(name)).unwrap());
    (log, outcomes)
}
