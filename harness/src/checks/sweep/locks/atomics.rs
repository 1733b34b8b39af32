//! The locks that are taken by one atomic instruction, as Rust's and glibc's own are.
//!
//! A swap that only counts is taken for a lock too. That costs a fork, and no wrong verdict: a fork
//! may come after any instruction.

use std::collections::{HashMap, HashSet};

use super::hooks::Hooks;
use super::site_index::ATOMIC_FRAMES;
use crate::model::{Frame, LockKind, is_python};
use crate::sys::arch::{Registers, Swap};
use crate::sys::proc;
use crate::sys::ptrace::Stopped;

/// An instruction loses its breakpoint once it has been hit this often in a row with no new site.
/// One that serves many locks gets longer, and that of an unoptimised Rust library serves them all.
const IDLE_HITS: u32 = 100;
const IDLE_HITS_IF_SHARED: u32 = 1000;
const IDLE_HITS_IN_RUST: u32 = 20_000;

/// How the names of the runtime's functions begin whose instructions are no sites: `fork` takes the
/// allocator's locks itself, and the others have hooks.
const COVERED: [&str; 11] = [
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "pthread_",
    "__pthread_",
    "__cxa_guard_",
];
/// The function of Rust's library into which an optimised build inlines a thread's closure.
const RUST_THREAD: &str = "__rust_begin_short_backtrace";
/// What the guard of a C++ static is set to while its thread makes the static.
const GUARD_IS_PENDING: u64 = 0x100;

/// What is known of one instruction that has been hit.
struct Instruction {
    is_in_runtime: bool,
    /// It is in Rust's library, whose locks may all share it.
    is_rusts: bool,
    /// It is in a function that has a hook of its own.
    is_hooked: bool,
    is_watched: bool,
    idle_hits: u32,
    sites: usize,
    /// The locks that the subject has been seen to take there.
    locks: HashSet<u64>,
}

#[derive(Default)]
pub struct Atomics(HashMap<u64, Instruction>);

/// Whether a swap looks like the taking of a lock. A whole word is one only if flags in its low byte are set.
fn takes_lock(Swap { size, expected, new, .. }: &Swap) -> bool {
    let sets_flags = new & expected == *expected && new ^ expected < 256;
    new != expected && *new != 0 && (*size < 8 || sets_flags)
}

/// A stripped library with its own C++ runtime has no `__cxa_guard_acquire` to hook.
pub fn kind_of(swap: &Swap) -> LockKind {
    match (swap.size, swap.expected, swap.new) {
        (4, 0, GUARD_IS_PENDING) => LockKind::StaticGuard,
        _ => LockKind::Atomic,
    }
}

/// Whether the code that wants the lock is the interpreter's, our agent's, the faked GPU's, or that
/// which ends a thread.
fn is_ours(frames: &[Frame]) -> bool {
    let is_closure =
        |frame: &Frame| frame.function.as_ref().is_some_and(|it| it.ends_with(RUST_THREAD));
    let ends_thread = frames.len() < ATOMIC_FRAMES && !frames.iter().any(is_closure);
    frames.iter().find(|frame| !frame.is_runtime()).map_or(ends_thread, |frame| {
        let function = frame.function.as_deref().unwrap_or_default();
        frame.library.as_deref().is_some_and(is_python)
            || frame.library.as_deref() == Some(crate::gpu::fake::FILE)
            || function.starts_with("forkcheck::agent::background")
    })
}

/// Whether `fork` or a hook takes care of the lock that the runtime is about to take.
fn is_covered(frames: &[Frame], lock: Option<Frame>) -> bool {
    let in_library =
        Vec::from_iter(frames.iter().take_while(|frame| frame.is_in_runtime_library()));
    let is_programs_lock = !lock.is_some_and(|variable| variable.is_in_runtime_library());
    let is_named = |frame: &&Frame| COVERED.iter().any(|name| frame.is_named(name));
    !in_library.is_empty() && is_programs_lock || in_library.iter().any(is_named)
}

impl Instruction {
    fn give_up(&mut self, thread: &Stopped, place: u64, hooks: &mut Hooks) -> Option<Swap> {
        if std::mem::take(&mut self.is_watched) {
            hooks.breakpoints.clear(thread, place);
        }
        None
    }
}

impl Atomics {
    /// For a thread at such an instruction: the swap, if it is about to take a lock for the subject.
    pub fn taking(
        &mut self,
        thread: &Stopped,
        registers: &Registers,
        hooks: &mut Hooks,
    ) -> Option<Swap> {
        let (tid, place, space) = (thread.tid(), registers.ip(), hooks.space(thread));
        let known = self.0.entry(place).or_insert_with(|| {
            let frames = space.name(&[vec![Some(place)]]).concat();
            Instruction {
                is_in_runtime: frames[0].is_runtime(),
                is_rusts: frames[0].is_named("core::"),
                is_hooked: frames[0].is_named("__cxa_guard_"),
                is_watched: true,
                idle_hits: 0,
                sites: 0,
                locks: HashSet::new(),
            }
        });
        known.idle_hits = known.idle_hits.saturating_add(1);
        let limit = match known.sites {
            _ if known.is_rusts => IDLE_HITS_IN_RUST,
            0 | 1 => IDLE_HITS,
            _ => IDLE_HITS_IF_SHARED,
        };
        if known.is_hooked || !known.is_watched || known.idle_hits > limit {
            return known.give_up(thread, place, hooks);
        }
        let swap = hooks.breakpoints.swap_at(tid, registers).filter(takes_lock)?;
        if proc::memory(tid, swap.address, swap.size) != swap.expected.to_le_bytes()[..swap.size] {
            return None;
        }
        if known.is_in_runtime && !known.locks.contains(&swap.address) {
            let frames = space.name(&[space.unwind(thread, ATOMIC_FRAMES)]).concat();
            if is_covered(&frames, space.variable_at(swap.address)) {
                return known.give_up(thread, place, hooks);
            } else if is_ours(&frames) {
                return None;
            }
            known.locks.insert(swap.address);
        }
        Some(swap)
    }

    pub fn note_new_site(&mut self, place: u64) {
        if let Some(known) = self.0.get_mut(&place) {
            (known.idle_hits, known.sites) = (0, known.sites + 1);
        }
    }
}
