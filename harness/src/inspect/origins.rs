//! Notes the line of Python that starts each thread, the thread's name, and the line of each fork that loses it.

use std::collections::HashMap;
use std::rc::Rc;

use nix::unistd::Pid;

use super::python::Python;
use super::stack::AddressSpace;
use crate::model::PythonFrame;
use crate::sys::ptrace::Stopped;
use crate::sys::{Status, proc};
use crate::trace::{Birth, Observer, ProcessTable};

/// It writes what it learns into the process table.
#[derive(Default)]
pub struct Origins {
    pythons: HashMap<Pid, Option<Python>>,
}

impl Origins {
    fn python(&mut self, pid: Pid) -> Option<&mut Python> {
        self.pythons.entry(pid).or_insert_with(|| Python::find(&AddressSpace::of(pid))).as_mut()
    }
}

fn is_outside_standard_library(frame: &PythonFrame) -> bool {
    !frame.is_standard() && !frame.is_agents()
}

/// The name of the `threading.Thread` that `creator` is starting.
fn name_of_new_thread(python: &mut Python, creator: Pid) -> Option<String> {
    python.find_frame(creator, |_| true).filter(|top| top.is("/threading.py", "start"))?;
    let thread = python.find_argument(creator, 0, |_| true)?;
    python.objects.string(python.objects.attribute(thread, "_name")?)
}

impl Observer for Origins {
    fn on_new_thread(&mut self, table: &ProcessTable, pid: Pid, creator: &Stopped, new: Pid) {
        let Some((python, thread)) = self.python(pid).zip(table.threads.get(&new)) else { return };
        if let Some(line) = python.find_frame(creator.tid(), is_outside_standard_library) {
            thread.started_at.get_or_init(|| line);
        }
        if let Some(name) = name_of_new_thread(python, creator.tid()) {
            thread.python_name.get_or_init(|| name);
        }
    }

    fn on_birth(&mut self, table: &ProcessTable, birth: &Birth) {
        let loses_threads = birth.is_copy && proc::threads(birth.parent).len() > 1;
        let Some(child) = table.processes.get(&birth.child).filter(|_| loses_threads) else {
            return;
        };
        let (forker, Some(python)) = (birth.creator.tid(), self.python(birth.parent)) else {
            return;
        };
        let own = python.find_frame(forker, PythonFrame::is_users);
        if let Some(line) = own.or_else(|| python.find_frame(forker, is_outside_standard_library)) {
            child.forked_at.get_or_init(|| Rc::new(line));
        }
    }

    fn on_exec(&mut self, pid: Pid, _: &Stopped) {
        self.pythons.remove(&pid);
    }

    fn on_end(&mut self, _: &ProcessTable, pid: Pid, _: Status) {
        self.pythons.remove(&pid);
    }
}
