//! Python frames, which a stopped interpreter is made to print for us.
//!
//! This needs nothing installed in the process, so it serves an unmodified command too,
//! and no library can displace it as it can a signal handler.

use std::collections::HashMap;

use nix::libc;

use super::stack::AddressSpace;
use crate::model::PythonFrame;
use crate::sys::RemoteCall;
use crate::sys::arch::Syscall;

/// The function behind `faulthandler`, under the names that it has had. It takes no lock.
const DUMPERS: [&str; 2] = ["_Py_DumpTracebackThreads", "PyUnstable_DumpTracebackThreads"];
/// The thread's own stack may be what overflowed.
const STACK_SIZE: u64 = 256 << 10;

/// The frames of each thread, by its `pthread_t`.
pub type Frames = HashMap<u64, Vec<PythonFrame>>;

/// A function that makes an interpreter print its frames.
#[derive(Clone, Copy)]
pub enum FramePrinter {
    Dump(u64),
    /// `Py_FatalError`, for the builds that hide the other. It writes to standard error.
    Fatal(u64),
}

impl FramePrinter {
    /// `doomed` allows the way that the process cannot go on from.
    pub fn find(space: &AddressSpace, doomed: bool) -> Option<FramePrinter> {
        let dump = DUMPERS.iter().find_map(|name| space.python_function(name));
        let fatal = || doomed.then(|| space.python_function("Py_FatalError"))?;
        dump.map(FramePrinter::Dump).or_else(|| fatal().map(FramePrinter::Fatal))
    }

    pub fn frames(self, remote: &RemoteCall) -> Option<Frames> {
        let stack = remote.map(STACK_SIZE, libc::PROT_READ | libc::PROT_WRITE)?;
        // Fresh memory is zeros, so `stack` is also an empty string.
        let file = remote.syscall(Syscall::MemfdCreate, [stack, 0, 0, 0, 0, 0])?;
        let (function, arguments) = match self {
            FramePrinter::Dump(function) => (function, [file, 0, 0, 100]),
            FramePrinter::Fatal(function) => {
                remote.syscall(Syscall::Dup2, [file, 2, 0, 0, 0, 0])?;
                (function, [stack, 0, 0, 0])
            }
        };
        // What was printed counts even if the call does not return.
        remote.call(function, arguments, stack + STACK_SIZE);
        let printed = std::fs::read(format!("/proc/{}/fd/{file}", remote.tid()));
        remote.syscall(Syscall::Close, [file, 0, 0, 0, 0, 0]);
        remote.syscall(Syscall::Munmap, [stack, STACK_SIZE, 0, 0, 0, 0]);
        Some(parse(&crate::text::from_bytes(&printed.ok()?)))
    }
}

fn parse(printed: &str) -> Frames {
    let mut threads: Vec<(u64, Vec<PythonFrame>)> = Vec::new();
    for line in printed.lines() {
        let heading = line.strip_prefix("Thread 0x").or(line.strip_prefix("Current thread 0x"));
        if let Some(id) = heading.and_then(|rest| u64::from_str_radix(rest.get(..16)?, 16).ok()) {
            threads.push((id, Vec::new()));
        } else if let Some((frame, (_, frames))) = parse_frame(line).zip(threads.last_mut()) {
            frames.push(frame);
        }
    }
    threads.into_iter().collect()
}

fn parse_frame(line: &str) -> Option<PythonFrame> {
    let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(" in ")?;
    Some(PythonFrame {
        function: unescape(function),
        file: unescape(file),
        line: number.parse().ok(),
    })
}

/// The interpreter prints what is not ASCII as `\xe9`, `\u4e2d` or `\U0001f600`.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('\\');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = [("x", 3), ("u", 5), ("U", 9)].iter().find(|(mark, _)| piece.starts_with(mark));
        let decoded = end.and_then(|&(_, end)| {
            let code = u32::from_str_radix(piece.get(1..end)?, 16).ok()?;
            Some(format!("{}{}", char::from_u32(code)?, &piece[end..]))
        });
        plain += &decoded.unwrap_or_else(|| format!("\\{piece}"));
    }
    plain
}

#[cfg(test)]
mod tests {
    #[test]
    fn frames_are_sorted_by_thread_with_their_accents_back() {
        let frames = super::parse(concat!(
            "Thread 0x00000000000000ab [worker] (most recent call first):\n",
            "  <no Python frame>\n\n",
            "Current thread 0x00000000000000cd (most recent call first):\n",
            "  File \"/a b/caf\\xe9.py\", line 7 in compile\n",
        ));
        assert!(frames[&0xab].is_empty());
        let frame = &frames[&0xcd][0];
        assert_eq!(
            (&*frame.file, frame.line, &*frame.function),
            ("/a b/café.py", Some(7), "compile")
        );
    }
}
