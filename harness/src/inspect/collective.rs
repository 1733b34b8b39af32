//! The collective that a process waits in, as the stand-in for NCCL shows it in `fake_gpu/nccl/waiting.rs`.

use std::ffi::CStr;

use super::stack::AddressSpace;
use crate::model::Collective;
use crate::sys::proc;

/// `None` without the faked GPU.
pub fn awaited(space: &AddressSpace) -> Option<Collective> {
    let words = space.symbol_in("libcuda.so.1", "forkcheck_awaited_call")?;
    let word = |index: u64| proc::word(space.tid, words + 8 * index);
    let name = proc::memory(space.tid, word(0).filter(|&name| name != 0)?, 32);
    Some(Collective {
        name: CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned(),
        communicator: format!("{:x}", word(1)?),
        number: Some(word(2)?).filter(|&number| number != 0),
        bytes: word(3)?,
        peer: Some(word(4)?).filter(|&peer| peer != u64::MAX),
    })
}
