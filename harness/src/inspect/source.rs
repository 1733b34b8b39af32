//! The line of source that makes a call.

use std::collections::HashMap;
use std::path::Path;

use nix::unistd::Pid;

use super::evidence;
use super::python::Python;
use super::stack::AddressSpace;
use crate::model::PythonFrame;
use crate::sys::proc;
use crate::sys::ptrace::Stopped;

/// The innermost Python line outside the standard library. For other code, the program and the
/// innermost function of its own.
pub fn of(pid: Pid, thread: &Stopped) -> Option<String> {
    if let Some(line) = Places::default().python_line(thread.tid()) {
        return Some(line);
    }
    let (program, stack) = (proc::living_name(pid)?, evidence::stack_of(pid, thread, "")?);
    Some(match stack.native_caller() {
        Some(frame) => format!("{program}, in {}", frame.brief()),
        None => program,
    })
}

/// Finds the places of many calls quickly: the Python line, or else only the program.
#[derive(Default)]
pub struct Places {
    /// By thread.
    pythons: HashMap<Pid, Option<Python>>,
}

impl Places {
    pub fn of(&mut self, pid: Pid, tid: Pid) -> Option<String> {
        self.python_line(tid).or_else(|| proc::living_name(pid))
    }

    /// The process has become another program.
    pub fn forget(&mut self, pid: Pid) {
        self.pythons.remove(&pid);
    }

    fn python_line(&mut self, tid: Pid) -> Option<String> {
        let python =
            self.pythons.entry(tid).or_insert_with(|| Python::find(&AddressSpace::of(tid)));
        let is_own = |frame: &PythonFrame| !frame.is_standard() && !frame.is_agents();
        Some(python_line(&python.as_mut()?.find_frame(tid, is_own)?))
    }
}

/// An installed file goes by its path within its package, and any other by its name.
fn python_line(frame: &PythonFrame) -> String {
    let name = || Path::new(&frame.file).file_name()?.to_str();
    let file = frame.file.rsplit_once("-packages/").map(|(_, file)| file).or_else(name);
    let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
    let text = frame.source.as_ref().map(|text| format!("  {text}")).unwrap_or_default();
    format!("{}{line}{text}", file.unwrap_or(&frame.file))
}
