//! The stack of one thread.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Stands in a stack where the kernel called a signal handler.
pub const SIGNAL_FRAME: &str = "<signal handler>";
/// How the functions of the Rust agent are named. Stored reports hold these names.
pub const AGENT_FRAMES: &str = "forkcheck::agent";

/// One thread's frames, innermost first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stack {
    pub pid: i32,
    pub tid: i32,
    pub thread: String,
    pub state: ThreadState,
    pub native: Vec<Frame>,
    pub python: Vec<PythonFrame>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ThreadState {
    Running,
    /// How the thread waits or why it stopped, as the rest of a sentence about it.
    Blocked(String),
}

impl fmt::Display for ThreadState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ThreadState::Running => f.write_str("is running"),
            ThreadState::Blocked(how) => f.write_str(how),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// None where the library has no symbol that covers the address.
    pub function: Option<String>,
    /// None for code that no file holds, such as a JIT's.
    pub library: Option<String>,
    /// As `addr2line` takes it for that library; else the address in the process.
    pub address: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PythonFrame {
    pub function: String,
    pub file: String,
    pub line: Option<u32>,
}

impl Frame {
    /// Whether the frame is in the C, C++ or Rust runtime, which is on every stack.
    pub fn is_runtime(&self) -> bool {
        const FUNCTIONS: [&str; 7] =
            ["std::", "core::", "alloc::", "__rust", "__gthread", "__pthread", "pthread_"];
        let function = self.function.as_deref().unwrap_or_default().trim_start_matches('<');
        self.is_in_runtime_library() || FUNCTIONS.iter().any(|prefix| function.starts_with(prefix))
    }

    pub fn is_in_runtime_library(&self) -> bool {
        const LIBRARIES: [&str; 7] =
            ["libc.", "libc-", "libpthread", "libstdc++", "libc++", "libgcc", "ld-"];
        let library = self.library.as_deref().unwrap_or_default();
        LIBRARIES.iter().any(|prefix| library.starts_with(prefix))
    }
}

/// Whether a file's name is that of the Python interpreter or its library.
pub fn is_python(file: &str) -> bool {
    file.strip_prefix("lib").unwrap_or(file).starts_with("python")
}
