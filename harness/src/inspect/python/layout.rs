//! Where each release of CPython keeps what a stack is read from. All offsets are in bytes.
//!
//! Up to 3.12 the offsets are those that `offsetof` gives with the release's headers. From 3.13 on,
//! the interpreter lists its own in `_Py_DebugOffsets`, and only their places in that list are fixed.

use super::lines::LineTable;

#[derive(Clone, Copy)]
pub struct Layout {
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    pub pthread: u64,
    /// The pointers to follow from a thread's state to its innermost frame.
    pub innermost_frame: (u64, Option<u64>),
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub gil: Gil,
    pub attributes: Attributes,
    /// The offset of `ht_cached_keys` in a class, which no release lists. It is not needed before 3.11.
    pub keys_in_class: u64,
    pub is_free_threaded: bool,
    /// The size of a string's header, if the string is ASCII and if it is not.
    pub string_headers: (u64, u64),
    /// The lowest bit of a string's `kind` within its `state`. `compact` and `ascii` follow it.
    pub string_kind_bit: u32,
}

#[derive(Clone, Copy)]
pub struct FrameLayout {
    pub caller: u64,
    pub code: u64,
    /// The local variables, of which the arguments come first.
    pub locals: u64,
    pub position: Position,
    pub entry: Entry,
}

/// Where an instance of a plain class has its attributes. From 3.11 on it may have no dictionary,
/// but only an array of values, whose names are in its class.
#[derive(Clone, Copy, PartialEq)]
pub enum Attributes {
    /// The class has the offset of the dictionary.
    AtOffset,
    /// A pointer to the dictionary, and one to the array, come before the object.
    TwoPointers,
    /// One pointer does, which is odd if it is to the array.
    OnePointer,
    /// A pointer to the dictionary comes before the object, and the array follows it.
    Inline,
}

#[derive(Clone, Copy)]
pub struct CodeLayout {
    pub file: u64,
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub line_format: LineTable,
}

/// How a frame says which instruction it is at.
#[derive(Clone, Copy)]
pub enum Position {
    /// An `int` that counts units of so many bytes.
    Index { at: u64, unit: i64 },
    /// A pointer into the instructions that begin at `instructions` in the code object. A thread
    /// may run its own copy of them: `copies` has the frame's index and the code object's array.
    Pointer { at: u64, instructions: u64, copies: Option<(u64, u64)> },
}

/// How to tell where native code called the interpreter's loop.
#[derive(Clone, Copy)]
pub enum Entry {
    /// Every frame has a call of its own.
    Always,
    /// The outermost frame of a call has this flag set.
    Flag(u64),
    /// Each call adds a frame without code, which its `owner` at this offset marks.
    Marker(u64),
}

#[derive(Clone, Copy)]
pub enum Gil {
    InRuntime(u64),
    /// Each interpreter points to its own.
    BehindInterpreter(u64),
}

const PYTHON_3_9: Layout = Layout {
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    pthread: 176,
    innermost_frame: (24, None),
    frame: FrameLayout {
        caller: 24,
        code: 32,
        locals: 360,
        position: Position::Index { at: 104, unit: 1 },
        entry: Entry::Always,
    },
    code: CodeLayout {
        file: 104,
        name: 112,
        first_line: 40,
        line_table: 120,
        line_format: LineTable::Increments,
    },
    gil: Gil::InRuntime(352),
    attributes: Attributes::AtOffset,
    keys_in_class: 0,
    is_free_threaded: false,
    string_headers: (48, 72),
    string_kind_bit: 2,
};

const PYTHON_3_8: Layout = Layout { gil: Gil::InRuntime(1152), ..PYTHON_3_9 };

const PYTHON_3_10: Layout = Layout {
    frame: FrameLayout {
        locals: 352,
        position: Position::Index { at: 96, unit: 2 },
        ..PYTHON_3_9.frame
    },
    code: CodeLayout { line_format: LineTable::Ranges, ..PYTHON_3_9.code },
    ..PYTHON_3_9
};

const PYTHON_3_11: Layout = Layout {
    first_interpreter: 40,
    first_thread: 16,
    pthread: 152,
    innermost_frame: (56, Some(8)),
    frame: FrameLayout {
        caller: 48,
        code: 32,
        locals: 72,
        position: Position::Pointer { at: 56, instructions: 184, copies: None },
        entry: Entry::Flag(68),
    },
    code: CodeLayout {
        file: 112,
        name: 120,
        first_line: 72,
        line_table: 136,
        line_format: LineTable::Locations,
    },
    gil: Gil::InRuntime(360),
    attributes: Attributes::TwoPointers,
    keys_in_class: 872,
    ..PYTHON_3_9
};

const PYTHON_3_12: Layout = Layout {
    first_thread: 72,
    pthread: 136,
    innermost_frame: (56, Some(0)),
    frame: FrameLayout {
        caller: 8,
        code: 0,
        locals: 72,
        position: Position::Pointer { at: 56, instructions: 192, copies: None },
        entry: Entry::Marker(70),
    },
    code: CodeLayout { first_line: 68, ..PYTHON_3_11.code },
    gil: Gil::BehindInterpreter(384),
    attributes: Attributes::OnePointer,
    keys_in_class: 880,
    string_headers: (40, 56),
    ..PYTHON_3_11
};

impl Layout {
    /// The layout of Python 3.`minor`. `listed` reads a word of `_Py_DebugOffsets`, by its index.
    pub fn of(minor: u64, listed: impl Fn(u64) -> Option<u64>) -> Option<Layout> {
        // The indexes of `ceval_gil`, a thread's `next` and `thread_id`, a frame's `previous`, a
        // code object's `filename`, and `asciiobject_size`. The other fields lie next to these.
        let [gil, thread, pthread, frame, code, string] = match minor {
            8 => return Some(PYTHON_3_8),
            9 => return Some(PYTHON_3_9),
            10 => return Some(PYTHON_3_10),
            11 => return Some(PYTHON_3_11),
            12 => return Some(PYTHON_3_12),
            13 => [14, 21, 24, 29, 35, 70],
            14 => [15, 24, 27, 32, 40, 80],
            15 => [15, 24, 30, 40, 48, 92],
            _ => return None,
        };
        if listed(0)?.to_ne_bytes() != *b"xdebugpy" {
            return None;
        }
        let is_free_threaded = listed(2)? != 0;
        let has_copies = is_free_threaded && minor >= 14;
        let copies = listed(frame + 6).zip(listed(code + 9)).filter(|_| has_copies);
        Some(Layout {
            first_interpreter: listed(5)?,
            next_interpreter: listed(8)?,
            first_thread: listed(9)?,
            next_thread: listed(thread)?,
            pthread: listed(pthread)?,
            innermost_frame: (listed(thread + 2)?, None),
            frame: FrameLayout {
                caller: listed(frame)?,
                code: listed(frame + 1)?,
                locals: listed(frame + 3)?,
                position: Position::Pointer {
                    at: listed(frame + 2)?,
                    instructions: listed(code + 8)?,
                    copies,
                },
                entry: Entry::Marker(listed(frame + 4)?),
            },
            code: CodeLayout {
                file: listed(code)?,
                name: listed(code + 1)?,
                line_table: listed(code + 3)?,
                first_line: listed(code + 4)?,
                line_format: LineTable::Locations,
            },
            gil: Gil::BehindInterpreter(listed(gil)?),
            attributes: Attributes::Inline,
            keys_in_class: if minor < 15 { 880 } else { 888 }
                + if is_free_threaded { 16 } else { 0 },
            is_free_threaded,
            string_headers: (listed(string)?, listed(string)? + 16),
            string_kind_bit: if has_copies { 8 } else { 2 },
        })
    }

    /// The size of the header that every object begins with.
    pub fn object_header(&self) -> u64 {
        if self.is_free_threaded { 32 } else { 16 }
    }

    /// The offsets of `last_holder` and `locked` in the GIL.
    pub fn gil_fields(&self) -> (u64, u64) {
        if self.is_free_threaded { (16, 24) } else { (8, 16) }
    }
}
