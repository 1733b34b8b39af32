//! Picks the frames and the threads that tell something.

use crate::model::{AGENT_FRAMES, Frame, PythonFrame, SIGNAL_FRAME, Stack, ThreadState, is_python};

const NATIVE_SHOWN: usize = 8;
const PYTHON_SHOWN: usize = 4;
/// The most frames of the user's own code that are shown below those.
const OWN_SHOWN: usize = 3;
/// The most native frames between two of Python's.
const BETWEEN_SHOWN: usize = 2;
const THREADS_SHOWN: usize = 3;
/// The most frames in a row from one crate or namespace, so that its caller gets a line too.
const RUN_SHOWN: usize = 3;

fn namespace(frame: &Frame) -> (Option<&str>, Option<&str>) {
    let function = frame.function.as_deref().map(|name| name.trim_start_matches('<'));
    (frame.library.as_deref(), function.map(|name| name.split("::").next().unwrap_or(name)))
}

pub fn native(stack: &Stack, crashed: bool) -> Vec<&Frame> {
    // Above the fault there is only the handler that raised its signal again.
    let handler = stack.native.iter().rposition(|frame| crashed && frame.is_named(SIGNAL_FRAME));
    let frames = &stack.native[handler.map_or(0, |at| at + 1)..];
    let agent = frames.iter().position(|frame| frame.is_named(AGENT_FRAMES));
    let frames = &frames[..agent.unwrap_or(frames.len())];
    // Of the runtime's frames at the top, the one that was called says what was asked of it.
    let top =
        &frames[..frames.iter().position(|frame| !frame.is_runtime()).unwrap_or(frames.len())];
    let in_c = |frame: &&Frame| frame.function.as_deref().is_some_and(|name| !name.contains("::"));
    let entry =
        top.iter().rfind(in_c).or(top.first().filter(|_| crashed || top.len() == frames.len()));
    // The first frame below them is where it happened, even in the interpreter. From the next one
    // there, Python's own frames tell more.
    let rest = frames[top.len()..].iter().enumerate();
    let interpreted =
        |frame: &Frame| !stack.python.is_empty() && frame.library.as_deref().is_some_and(is_python);
    let mut rest: Vec<&Frame> = (rest.take_while(|(at, frame)| *at == 0 || !interpreted(frame)))
        .filter(|(at, frame)| *at == 0 || !frame.is_glue())
        .map(|(_, frame)| frame)
        .collect();
    rest.dedup_by(|a, b| a.function.is_some() && a.function == b.function);
    let runs = rest.chunk_by(|a, b| namespace(a) == namespace(b));
    entry
        .into_iter()
        .chain(runs.flat_map(|run| run.iter().copied().take(RUN_SHOWN)))
        .take(NATIVE_SHOWN)
        .collect()
}

pub fn python(stack: &Stack) -> Vec<&PythonFrame> {
    let ours = |frame: &&PythonFrame| {
        frame.is_agents()
            || frame.function.starts_with("_bootstrap") && frame.file.ends_with("/threading.py")
            || frame.is_importlib() && frame.function != "acquire"
    };
    let frames: Vec<&PythonFrame> = stack.python.iter().filter(|frame| !ours(frame)).collect();
    // The user's own innermost frames are worth their lines however deep they lie.
    let own = (0..frames.len()).filter(|&at| !frames[at].is_installed());
    let own = Vec::from_iter(own.take(OWN_SHOWN));
    let shown = frames.iter().enumerate().filter(|(at, _)| *at < PYTHON_SHOWN || own.contains(at));
    shown.map(|(_, frame)| *frame).collect()
}

/// A frame of either kind.
pub enum Merged<'a> {
    Native(&'a Frame),
    Python(&'a PythonFrame),
}

/// Every frame of a stack in the order of the calls. Python's frames follow the native ones where
/// their places are not known.
pub fn every(stack: &Stack) -> Vec<Merged<'_>> {
    let (mut merged, mut python) = (Vec::new(), stack.python.iter().peekable());
    for (index, native) in stack.native.iter().enumerate() {
        while let Some(frame) = python.next_if(|frame| frame.native_index == Some(index)) {
            merged.push(Merged::Python(frame));
        }
        merged.push(Merged::Native(native));
    }
    merged.extend(python.map(Merged::Python));
    merged
}

/// The telling frames of both kinds, in the order of the calls.
pub fn telling(stack: &Stack, crashed: bool) -> Vec<Merged<'_>> {
    let top = native(stack, crashed);
    let is_last_shown = |frame: &Frame| top.last().is_some_and(|last| std::ptr::eq(*last, frame));
    let mut next = stack.native.iter().position(is_last_shown).map_or(0, |last| last + 1);
    let mut merged = Vec::from_iter(top.into_iter().map(Merged::Native));
    for frame in python(stack) {
        if let Some(index) = frame.native_index.filter(|&index| index >= next) {
            let between = stack.native.get(next..index).unwrap_or_default().iter();
            let own = between.filter(|frame| !frame.is_glue() && !frame.is_python_module());
            // The outermost ones are those that Python called.
            let outermost = Vec::from_iter(own.rev().take(BETWEEN_SHOWN));
            merged.extend(outermost.into_iter().rev().map(Merged::Native));
            next = index + 1;
        }
        merged.push(Merged::Python(frame));
    }
    merged
}

/// The thread at fault, then other processes' main threads, then threads that wait in other ways.
pub fn threads(stacks: &[Stack]) -> Vec<&Stack> {
    let Some((first, others)) = stacks.split_first() else {
        return Vec::new();
    };
    let mut others: Vec<&Stack> =
        others.iter().filter(|s| s.pid == first.pid || s.pid == s.tid).collect();
    others.sort_by_key(|stack| {
        (stack.pid != stack.tid, stack.state != ThreadState::Running, stack.state == first.state)
    });
    let mut shown = vec![first];
    for stack in others {
        if shown.len() < THREADS_SHOWN
            && !shown.iter().any(|seen| seen.native == stack.native && seen.python == stack.python)
        {
            shown.push(stack);
        }
    }
    shown
}
