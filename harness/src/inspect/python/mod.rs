//! Python's frames, read from the memory of a process. Nothing runs in the process for that.

mod layout;
mod lines;
mod objects;
mod source;

use nix::unistd::Pid;

use super::stack::{AddressSpace, FRAME_LIMIT};
use crate::model::{Frame, PythonFrame};
use crate::sys::{glibc, proc};
use layout::{Entry, Gil, Layout, Position};
use objects::Objects;

/// The native function that runs Python's frames.
const LOOP: &str = "_PyEval_EvalFrameDefault";
/// The most items that are read of one list, as the memory may be damaged or changing.
const LIST_LIMIT: usize = 4096;

/// CPython in one process.
pub struct Python {
    pub objects: Objects,
    runtime: u64,
    threads: Vec<ThreadState>,
}

/// A `PyThreadState`. A thread has one in each interpreter that it has entered.
struct ThreadState {
    address: u64,
    interpreter: u64,
    pthread: u64,
}

/// An item of a thread's list of frames.
struct RawFrame {
    address: u64,
    has_code: bool,
    /// It is the outermost one that a call of the interpreter's loop runs.
    ends_call: bool,
}

/// What Python knows of one thread.
#[derive(Default)]
pub struct PythonStack {
    /// The frames that each call of the interpreter's loop runs, innermost first.
    calls: Vec<Vec<PythonFrame>>,
    pub holds_gil: bool,
}

/// The release of the Python in a process, as in `3.12.4`. Before 3.11, memory does not hold that.
pub fn version_in(tid: Pid) -> Option<String> {
    let version = proc::word(tid, AddressSpace::of(tid).python_symbol("Py_Version")?)?;
    let [_, micro, minor, major, ..] = version.to_le_bytes();
    Some(format!("{major}.{minor}.{micro}"))
}

impl Python {
    /// `None` if the process holds no Python, or a release whose layout is not known.
    pub fn find(space: &AddressSpace) -> Option<Python> {
        let (tid, runtime) = (space.tid, space.python_symbol("_PyRuntime")?);
        // `Py_Version` came with 3.11. Each release before it is told by a function that it added.
        let added = [("PyIter_Send", 10), ("PyCMethod_New", 9), ("PyCode_NewWithPosOnlyArgs", 8)];
        let minor = match space.python_symbol("Py_Version") {
            Some(version) => proc::word(tid, version)? >> 16 & 0xff,
            None => added.iter().find(|(name, _)| space.python_symbol(name).is_some())?.1,
        };
        let layout = Layout::of(minor, |index| proc::word(tid, runtime + 8 * index))?;
        let mut python = Python { objects: Objects { tid, layout }, runtime, threads: Vec::new() };
        python.threads = python.thread_states();
        Some(python)
    }

    fn thread_states(&self) -> Vec<ThreadState> {
        let Layout { first_interpreter, next_interpreter, first_thread, next_thread, .. } =
            self.objects.layout;
        let mut threads = Vec::new();
        let first = self.objects.pointer(self.runtime, first_interpreter);
        for interpreter in self.list(first, next_interpreter) {
            for address in self.list(self.objects.pointer(interpreter, first_thread), next_thread) {
                let pthread =
                    self.objects.pointer(address, self.objects.layout.pthread).unwrap_or(0);
                threads.push(ThreadState { address, interpreter, pthread });
            }
        }
        threads
    }

    /// The `pthread_t` of a thread whose registers are not at hand.
    pub fn pthread_of(&self, tid: Pid) -> Option<u64> {
        let own_id = proc::id_in_own_namespace(tid)?;
        let mut pthreads = self.threads.iter().map(|thread| thread.pthread);
        pthreads.find(|&pthread| glibc::thread_id(self.objects.tid, pthread) == Some(own_id))
    }

    pub fn stack_of(&self, pthread: u64) -> PythonStack {
        let states = || self.threads.iter().filter(|thread| thread.pthread == pthread);
        PythonStack {
            calls: states().flat_map(|thread| self.calls(thread)).collect(),
            holds_gil: states().any(|thread| self.gil_holder(thread) == Some(thread.address)),
        }
    }

    /// The innermost frame of a thread that `is_wanted`. The frames outside it are not read.
    pub fn find_frame(
        &mut self,
        tid: Pid,
        is_wanted: impl Fn(&PythonFrame) -> bool,
    ) -> Option<PythonFrame> {
        Some(self.find_with_address(tid, is_wanted)?.0)
    }

    /// The object that is the argument with this index, in the innermost frame that `is_wanted`.
    pub fn find_argument(
        &mut self,
        tid: Pid,
        index: u64,
        is_wanted: impl Fn(&PythonFrame) -> bool,
    ) -> Option<u64> {
        let (_, frame) = self.find_with_address(tid, is_wanted)?;
        self.reference(frame, self.objects.layout.frame.locals + 8 * index)
    }

    fn find_with_address(
        &mut self,
        tid: Pid,
        is_wanted: impl Fn(&PythonFrame) -> bool,
    ) -> Option<(PythonFrame, u64)> {
        self.threads = self.thread_states();
        let pthread = self.pthread_of(tid)?;
        // Until a new thread runs, its state has the `pthread_t` of the thread that started it.
        let states = self.threads.iter().filter(|thread| thread.pthread == pthread);
        let with_code = states.flat_map(|it| self.frames(it)).filter(|frame| frame.has_code);
        let mut frames = with_code.filter_map(|it| Some((self.frame(it.address)?, it.address)));
        frames.find(|(frame, _)| is_wanted(frame))
    }

    /// The object that a field of a frame refers to. The lowest bits of the field say how it is counted.
    fn reference(&self, frame: u64, offset: u64) -> Option<u64> {
        Some(self.objects.pointer(frame, offset)? & !3)
    }

    fn gil_holder(&self, thread: &ThreadState) -> Option<u64> {
        let gil = match self.objects.layout.gil {
            Gil::InRuntime(offset) => self.runtime + offset,
            Gil::BehindInterpreter(offset) => self.objects.pointer(thread.interpreter, offset)?,
        };
        let (last_holder, locked) = self.objects.layout.gil_fields();
        self.objects.pointer(gil, last_holder).filter(|_| self.objects.int(gil, locked) == Some(1))
    }

    /// Innermost first.
    fn frames(&self, thread: &ThreadState) -> impl Iterator<Item = RawFrame> {
        /// The lowest `owner` of a frame that runs no Python code.
        const OWNED_BY_INTERPRETER: u8 = 3;
        let (first, second) = self.objects.layout.innermost_frame;
        let innermost = self.objects.pointer(thread.address, first);
        let innermost = second.map_or(innermost, |second| self.objects.pointer(innermost?, second));
        self.list(innermost, self.objects.layout.frame.caller).take(FRAME_LIMIT).map(|address| {
            let byte = |offset| self.objects.int(address, offset).unwrap_or(0) as u8;
            let (has_code, ends_call) = match self.objects.layout.frame.entry {
                Entry::Always => (true, true),
                Entry::Flag(offset) => (true, byte(offset) != 0),
                Entry::Marker(offset) => {
                    let is_marker = byte(offset) >= OWNED_BY_INTERPRETER;
                    (!is_marker, is_marker)
                }
            };
            RawFrame { address, has_code, ends_call }
        })
    }

    fn calls(&self, thread: &ThreadState) -> Vec<Vec<PythonFrame>> {
        let (mut calls, mut call) = (Vec::new(), Vec::new());
        for frame in self.frames(thread) {
            if frame.has_code {
                call.extend(self.frame(frame.address));
            }
            if frame.ends_call {
                calls.push(std::mem::take(&mut call));
            }
        }
        calls.push(call);
        calls.retain(|call| !call.is_empty());
        calls
    }

    fn frame(&self, frame: u64) -> Option<PythonFrame> {
        let code = self.reference(frame, self.objects.layout.frame.code)?;
        let file =
            self.objects.string(self.objects.pointer(code, self.objects.layout.code.file)?)?;
        let line = self.line(frame, code);
        Some(PythonFrame {
            function: self
                .objects
                .string(self.objects.pointer(code, self.objects.layout.code.name)?)?,
            source: line.and_then(|line| source::line(self.objects.tid, &file, line)),
            file,
            line,
            native_index: None,
        })
    }

    fn line(&self, frame: u64, code: u64) -> Option<u32> {
        let offset = match self.objects.layout.frame.position {
            Position::Index { at, unit } => i64::from(self.objects.int(frame, at)?) * unit,
            Position::Pointer { at, instructions, copies } => {
                let start = match copies {
                    None => code.checked_add(instructions)?,
                    // The array's length comes before its entries.
                    Some((index, array)) => {
                        let index = u64::try_from(self.objects.int(frame, index)?).ok()?;
                        self.objects.pointer(self.objects.pointer(code, array)?, 8 + 8 * index)?
                    }
                };
                self.objects.pointer(frame, at)?.wrapping_sub(start) as i64
            }
        };
        let layout = self.objects.layout.code;
        let table = self.objects.bytes(self.objects.pointer(code, layout.line_table)?)?;
        let distance = layout.line_format.distance(&table, offset)?;
        u32::try_from(i64::from(self.objects.int(code, layout.first_line)?) + distance).ok()
    }

    /// The items of a list that is linked through the field at `next`.
    fn list(&self, first: Option<u64>, next: u64) -> impl Iterator<Item = u64> {
        std::iter::successors(first, move |&item| self.objects.pointer(item, next)).take(LIST_LIMIT)
    }
}

impl PythonStack {
    /// The frames, each with the place of the native frame that runs it, where that is certain.
    pub fn placed_in(self, native: &[Frame]) -> Vec<PythonFrame> {
        let is_loop = |&index: &usize| native[index].function.as_deref() == Some(LOOP);
        let mut loops = Vec::from_iter((0..native.len()).filter(is_loop));
        if loops.len() != self.calls.len() && native.len() < FRAME_LIMIT {
            loops.clear();
        }
        let mut frames = Vec::new();
        for (index, call) in self.calls.into_iter().enumerate() {
            let native_index = loops.get(index).copied();
            frames.extend(call.into_iter().map(|frame| PythonFrame { native_index, ..frame }));
        }
        frames
    }
}
