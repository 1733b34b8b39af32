//! Python's frames, read from the memory of a process. Nothing runs in the process for that.

mod layout;
mod lines;
mod source;

use nix::unistd::Pid;

use super::stack::{AddressSpace, FRAME_LIMIT};
use crate::model::{Frame, PythonFrame};
use crate::sys::{glibc, proc};
use layout::{Entry, Gil, Layout, Position};

/// The native function that runs Python's frames.
const LOOP: &str = "_PyEval_EvalFrameDefault";
/// Bounds on what is read, as the memory may be damaged or changing.
const LIST_LIMIT: usize = 4096;
const STRING_LIMIT: u64 = 4096;
const TABLE_LIMIT: u64 = 1 << 20;

/// CPython in one process.
pub struct Python {
    tid: Pid,
    runtime: u64,
    layout: Layout,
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
        let mut python = Python { tid, runtime, layout, threads: Vec::new() };
        python.threads = python.thread_states();
        Some(python)
    }

    fn thread_states(&self) -> Vec<ThreadState> {
        let Layout { first_interpreter, next_interpreter, first_thread, next_thread, .. } =
            self.layout;
        let mut threads = Vec::new();
        let first = self.pointer(self.runtime, first_interpreter);
        for interpreter in self.list(first, next_interpreter) {
            for address in self.list(self.pointer(interpreter, first_thread), next_thread) {
                let pthread = self.pointer(address, self.layout.pthread).unwrap_or(0);
                threads.push(ThreadState { address, interpreter, pthread });
            }
        }
        threads
    }

    /// The `pthread_t` of a thread whose registers are not at hand.
    pub fn pthread_of(&self, tid: Pid) -> Option<u64> {
        let own_id = proc::id_in_own_namespace(tid)?;
        let mut pthreads = self.threads.iter().map(|thread| thread.pthread);
        pthreads.find(|&pthread| glibc::thread_id(self.tid, pthread) == Some(own_id))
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
        self.threads = self.thread_states();
        let pthread = self.pthread_of(tid)?;
        // Until a new thread runs, its state has the `pthread_t` of the thread that started it.
        let states = self.threads.iter().filter(|thread| thread.pthread == pthread);
        let with_code = states.flat_map(|it| self.frames(it)).filter(|frame| frame.has_code);
        with_code.filter_map(|frame| self.frame(frame.address)).find(is_wanted)
    }

    fn gil_holder(&self, thread: &ThreadState) -> Option<u64> {
        let gil = match self.layout.gil {
            Gil::InRuntime(offset) => self.runtime + offset,
            Gil::BehindInterpreter(offset) => self.pointer(thread.interpreter, offset)?,
        };
        let (last_holder, locked) = self.layout.gil_fields();
        self.pointer(gil, last_holder).filter(|_| self.int(gil, locked) == Some(1))
    }

    /// Innermost first.
    fn frames(&self, thread: &ThreadState) -> impl Iterator<Item = RawFrame> {
        /// The lowest `owner` of a frame that runs no Python code.
        const OWNED_BY_INTERPRETER: u8 = 3;
        let (first, second) = self.layout.innermost_frame;
        let innermost = self.pointer(thread.address, first);
        let innermost = second.map_or(innermost, |second| self.pointer(innermost?, second));
        self.list(innermost, self.layout.frame.caller).take(FRAME_LIMIT).map(|address| {
            let byte = |offset| self.int(address, offset).unwrap_or(0) as u8;
            let (has_code, ends_call) = match self.layout.frame.entry {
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
        // The lowest bits of the reference say how it is counted.
        let code = self.pointer(frame, self.layout.frame.code)? & !3;
        let file = self.string(self.pointer(code, self.layout.code.file)?)?;
        let line = self.line(frame, code);
        Some(PythonFrame {
            function: self.string(self.pointer(code, self.layout.code.name)?)?,
            source: line.and_then(|line| source::line(self.tid, &file, line)),
            file,
            line,
            native_index: None,
        })
    }

    fn line(&self, frame: u64, code: u64) -> Option<u32> {
        let offset = match self.layout.frame.position {
            Position::Index { at, unit } => i64::from(self.int(frame, at)?) * unit,
            Position::Pointer { at, instructions, copies } => {
                let start = match copies {
                    None => code.checked_add(instructions)?,
                    // The array's length comes before its entries.
                    Some((index, array)) => {
                        let index = u64::try_from(self.int(frame, index)?).ok()?;
                        self.pointer(self.pointer(code, array)?, 8 + 8 * index)?
                    }
                };
                self.pointer(frame, at)?.wrapping_sub(start) as i64
            }
        };
        let layout = self.layout.code;
        let table = self.bytes(self.pointer(code, layout.line_table)?)?;
        let distance = layout.line_format.distance(&table, offset)?;
        u32::try_from(i64::from(self.int(code, layout.first_line)?) + distance).ok()
    }

    /// The content of a `bytes`, which follows its length and its hash.
    fn bytes(&self, object: u64) -> Option<Vec<u8>> {
        let header = self.layout.object_header();
        let length = self.pointer(object, header).filter(|&length| length <= TABLE_LIMIT)?;
        Some(proc::memory(self.tid, object + header + 16, length as usize))
    }

    fn string(&self, object: u64) -> Option<String> {
        let header = self.layout.object_header();
        let length = self.pointer(object, header).filter(|&length| length <= STRING_LIMIT)?;
        let state = self.int(object, header + 16)? >> self.layout.string_kind_bit;
        let width = Some(state as usize & 7).filter(|width| [1, 2, 4].contains(width))?;
        let (is_compact, is_ascii) = (state & 8 != 0, state & 16 != 0);
        let (ascii_header, other_header) = self.layout.string_headers;
        let characters = match (is_compact, is_ascii) {
            (true, true) => object + ascii_header,
            (true, false) => object + other_header,
            (false, _) => self.pointer(object, other_header)?,
        };
        let decode = |bytes: &[u8]| {
            let code = bytes.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let bytes = proc::memory(self.tid, characters, length as usize * width);
        Some(bytes.chunks(width).map(decode).collect())
    }

    /// The items of a list that is linked through the field at `next`.
    fn list(&self, first: Option<u64>, next: u64) -> impl Iterator<Item = u64> {
        std::iter::successors(first, move |&item| self.pointer(item, next)).take(LIST_LIMIT)
    }

    /// `None` for a null pointer too.
    fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        proc::word(self.tid, base.checked_add(offset)?).filter(|&word| word != 0)
    }

    fn int(&self, base: u64, offset: u64) -> Option<i32> {
        proc::word(self.tid, base.checked_add(offset)?).map(|word| word as i32)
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
