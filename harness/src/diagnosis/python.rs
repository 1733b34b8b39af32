//! Python frames, which a stopped interpreter is made to print for us.
//!
//! This needs nothing installed in the process, so it serves an unmodified command as it does an
//! agent, and no library can displace it as it can a signal handler.

use std::collections::HashMap;

use nix::libc;
use nix::unistd::Pid;

use super::stack::Space;
use crate::model::PythonFrame;
use crate::sys::puppet::Puppet;

/// The function behind `faulthandler`, under the names that it has had. It takes no lock.
const DUMPERS: [&str; 2] = ["_Py_DumpTracebackThreads", "PyUnstable_DumpTracebackThreads"];
/// The thread's own stack may be what overflowed.
const STACK_SIZE: u64 = 256 << 10;

/// The frames of each thread, by its `pthread_t`.
pub type Frames = HashMap<u64, Vec<PythonFrame>>;

/// A function that makes an interpreter print its frames.
#[derive(Clone, Copy)]
pub enum Printer {
    Dump(u64),
    /// `Py_FatalError`, for the builds that hide the other. It writes to standard error.
    Fatal(u64),
}

impl Printer {
    /// `doomed` allows the way that the process cannot go on from.
    pub fn find(space: &mut Space, doomed: bool) -> Option<Printer> {
        let dump = DUMPERS.iter().find_map(|name| space.python_function(name));
        let mut fatal = || doomed.then(|| space.python_function("Py_FatalError"))?;
        dump.map(Printer::Dump).or_else(|| fatal().map(Printer::Fatal))
    }

    pub fn frames(self, tid: Pid, puppet: &Puppet) -> Option<Frames> {
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        let stack =
            puppet.syscall(libc::SYS_mmap, [0, STACK_SIZE, protection, flags, u64::MAX, 0])?;
        // Fresh memory is zeros, so `stack` is also an empty string.
        let file = puppet.syscall(libc::SYS_memfd_create, [stack, 0, 0, 0, 0, 0])?;
        let (function, arguments) = match self {
            Printer::Dump(function) => (function, [file, 0, 0, 100]),
            Printer::Fatal(function) => {
                puppet.syscall(libc::SYS_dup2, [file, 2, 0, 0, 0, 0])?;
                (function, [stack, 0, 0, 0])
            }
        };
        // What was printed counts even if the call does not return.
        puppet.call(function, arguments, stack + STACK_SIZE);
        let printed = std::fs::read(format!("/proc/{tid}/fd/{file}"));
        puppet.syscall(libc::SYS_close, [file, 0, 0, 0, 0, 0]);
        puppet.syscall(libc::SYS_munmap, [stack, STACK_SIZE, 0, 0, 0, 0]);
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
