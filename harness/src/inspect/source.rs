//! The line of source that makes a call.

use std::path::Path;

use nix::unistd::Pid;

use super::evidence;
use crate::model::PythonFrame;
use crate::sys::proc;
use crate::sys::ptrace::Stopped;

/// The innermost Python line outside the standard library. For other code, the program and the
/// innermost function of its own.
pub fn of(pid: Pid, thread: &Stopped) -> Option<String> {
    let python = evidence::python_frames(&[thread.tid()]).pop().unwrap_or((pid, Vec::new())).1;
    let own = python.iter().find(|frame| !frame.is_standard() && !frame.is_agents());
    if let Some(frame) = own {
        return Some(python_line(frame));
    }
    let (program, stack) = (proc::living_name(pid)?, evidence::stack_of(pid, thread, "")?);
    Some(match stack.native_caller() {
        Some(frame) => format!("{program}, in {}", frame.brief()),
        None => program,
    })
}

/// An installed file goes by its path within its package, and any other by its name.
fn python_line(frame: &PythonFrame) -> String {
    let name = || Path::new(&frame.file).file_name()?.to_str();
    let file = frame.file.rsplit_once("-packages/").map(|(_, file)| file).or_else(name);
    let line = frame.line.map(|line| format!(":{line}")).unwrap_or_default();
    let text = frame.source.as_ref().map(|text| format!("  {text}")).unwrap_or_default();
    format!("{}{line}{text}", file.unwrap_or(&frame.file))
}
