//! Shows forkcheck the oldest call that waits for other ranks. It reads this from the process's memory.

use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::driver::queue::lock;

/// The fields of an [`AwaitedCall`] in their order. The first is 0 while no call waits.
#[unsafe(export_name = "forkcheck_awaited_call")]
static SHOWN: [AtomicU64; 5] = [const { AtomicU64::new(0) }; 5];
static WAITING: Mutex<Vec<[u64; 5]>> = Mutex::new(Vec::new());

pub struct AwaitedCall {
    pub name: &'static CStr,
    pub communicator: u64,
    /// Its place among the collectives of its communicator, from 1. A receive has 0.
    pub number: u64,
    pub bytes: usize,
    /// The root, or the sender. It is shown as the largest number if there is none.
    pub peer: Option<usize>,
}

impl AwaitedCall {
    pub fn show_during<T>(self, wait: impl FnOnce() -> T) -> T {
        let peer = self.peer.map_or(u64::MAX, |peer| peer as u64);
        let words =
            [self.name.as_ptr() as u64, self.communicator, self.number, self.bytes as u64, peer];
        change(|all| all.push(words));
        let result = wait();
        change(|all| all.retain(|other| *other != words));
        result
    }
}

fn change(edit: impl FnOnce(&mut Vec<[u64; 5]>)) {
    let mut all = lock(&WAITING);
    edit(&mut all);
    for (shown, word) in SHOWN.iter().zip(all.first().copied().unwrap_or_default()) {
        shown.store(word, Ordering::SeqCst);
    }
}
