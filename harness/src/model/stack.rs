//! The stack of one thread.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Stands in a stack where the kernel called a signal handler.
pub const SIGNAL_FRAME: &str = "<signal handler>";
/// How the functions of the Rust agent are named. Stored reports hold these names.
pub const AGENT_FRAMES: &str = "forkcheck::agent";

/// One thread's frames, innermost first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub pid: i32,
    pub tid: i32,
    pub thread: String,
    pub state: ThreadState,
    pub native: Vec<Frame>,
    pub python: Vec<PythonFrame>,
    pub holds_gil: bool,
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
    /// The text of the line.
    pub source: Option<String>,
    /// Which of the stack's native frames runs this one.
    pub native_index: Option<usize>,
}

impl Stack {
    /// Whether the thread waits for a `threading.Event`, as a helper does that is to be killed later.
    pub fn waits_for_event(&self) -> bool {
        let is_wait = |frame: &PythonFrame| frame.is("/threading.py", "wait");
        self.python.get(..2).is_some_and(|frames| frames.iter().all(is_wait))
    }

    /// The innermost line of the user's own Python, or else of any installed package.
    pub fn users_line(&self) -> Option<&PythonFrame> {
        let own = self.python.iter().find(|frame| frame.is_users());
        own.or_else(|| self.python.iter().find(|frame| frame.file.contains("-packages/")))
    }

    /// The innermost named function that is neither a runtime's, nor CUDA's, nor forkcheck's.
    pub fn native_caller(&self) -> Option<&Frame> {
        let is_binding = |frame: &Frame| {
            frame.is_named("cuda") || frame.is_named("nix::") || frame.is_inside_cuda()
        };
        let frames = self.native.iter().take_while(|frame| !frame.is_named("forkcheck::"));
        frames
            .filter(|frame| frame.function.is_some())
            .find(|frame| !frame.is_glue() && !frame.is_in("libcuda") && !is_binding(frame))
    }

    /// Python's frames since the start of this worker or thread. Those below are of whoever forked it.
    pub fn own_python(&self) -> &[PythonFrame] {
        let start = self.python.iter().position(|frame| frame.function.starts_with("_bootstrap"));
        &self.python[..start.unwrap_or(self.python.len())]
    }

    /// The native frames of the library that Python called last, or all of them outside Python.
    pub fn innermost_native(&self) -> impl Iterator<Item = &Frame> {
        let is_interpreter = |frame: &Frame| frame.library.as_deref().is_some_and(is_python);
        self.native.iter().take_while(move |it| !is_interpreter(it)).filter(|it| !it.is_glue())
    }

    /// What the stacks of threads that are at one place have in common.
    pub fn place(&self) -> (Vec<Frame>, Vec<(String, Option<u32>)>) {
        (
            self.native.clone(),
            self.python.iter().map(|frame| (frame.file.clone(), frame.line)).collect(),
        )
    }
}

impl Frame {
    /// Whether the frame is in the C, C++ or Rust runtime, which is on every stack.
    pub fn is_runtime(&self) -> bool {
        const FUNCTIONS: [&str; 7] =
            ["std::", "core::", "alloc::", "__rust", "__gthread", "__pthread", "pthread_"];
        let function = self.function.as_deref().unwrap_or_default().trim_start_matches('<');
        self.is_in_runtime_library() || FUNCTIONS.iter().any(|prefix| function.starts_with(prefix))
    }

    /// Whether the frame is in a runtime or an interpreter, as opposed to the compiler under test.
    pub fn is_glue(&self) -> bool {
        let library = self.library.as_deref().unwrap_or_default();
        self.is_runtime()
            || is_python(library)
            || library.starts_with("libffi")
            || library.starts_with("_ctypes")
    }

    /// Whether the frame is in a module of Python's standard library that some builds link in, and
    /// others load from a file.
    pub fn is_python_module(&self) -> bool {
        const MODULES: [&str; 7] = [
            "_queue.",
            "_socket.",
            "select.",
            "_multiprocessing.",
            "_posixsubprocess.",
            "fcntl.",
            "time.",
        ];
        self.library
            .as_ref()
            .is_some_and(|name| MODULES.iter().any(|module| name.starts_with(module)))
    }

    pub fn is_named(&self, prefix: &str) -> bool {
        self.function.as_deref().is_some_and(|name| name.starts_with(prefix))
    }

    /// `library` is the start of a file's name.
    pub fn is_in(&self, library: &str) -> bool {
        self.library.as_deref().is_some_and(|name| name.starts_with(library))
    }

    /// Whether the frame is an inner function of NVIDIA's, which has no name or a meaningless one.
    pub fn is_inside_cuda(&self) -> bool {
        let is_nvidias = self.is_in("libcu") || self.is_in("libnv");
        is_nvidias && self.function.is_none()
            || self.is_named("libcudart_static_")
            || self.is_named("__cudart")
    }

    /// The function's name, or else its address.
    pub fn name(&self) -> String {
        self.function.clone().unwrap_or_else(|| format!("{:#x}", self.address))
    }

    /// A function's name without its template arguments, and `<Type as Trait>::f` as `Type::f`.
    pub fn brief(&self) -> String {
        let name = self.name();
        let method = name.strip_prefix('<').and_then(|rest| {
            Some(format!("{}::{}", rest.split_once(" as ")?.0, rest.rsplit_once(">::")?.1))
        });
        let (mut depth, mut brief) = (0, String::new());
        for c in method.unwrap_or(name).chars() {
            match c {
                '<' if depth > 0 || !brief.is_empty() && !brief.contains("operator") => depth += 1,
                '>' if depth > 0 => depth -= 1,
                c if depth == 0 => brief.push(c),
                _ => {}
            }
        }
        brief
    }

    pub fn is_in_runtime_library(&self) -> bool {
        const LIBRARIES: [&str; 7] =
            ["libc.", "libc-", "libpthread", "libstdc++", "libc++", "libgcc", "ld-"];
        let library = self.library.as_deref().unwrap_or_default();
        LIBRARIES.iter().any(|prefix| library.starts_with(prefix))
    }
}

impl PythonFrame {
    /// `file` is the end of a path.
    pub fn is(&self, file: &str, function: &str) -> bool {
        self.function == function && self.file.ends_with(file)
    }

    pub fn is_agents(&self) -> bool {
        let files =
            ["/forkcheck_agent.py", "/forkcheck_locks.py", "/forkcheck_site/sitecustomize.py"];
        files.iter().any(|own| self.file.ends_with(own))
    }

    pub fn is_importlib(&self) -> bool {
        self.file.starts_with("<frozen importlib")
    }

    /// Whether the frame runs the top level of a module.
    pub fn is_module(&self) -> bool {
        self.function == "<module>"
    }

    /// Whether the frame is not the user's own: it is Python's, a package's or forkcheck's.
    pub fn is_installed(&self) -> bool {
        ["/lib/python", "/lib64/python", "-packages/", "<frozen ", "/forkcheck_"]
            .iter()
            .any(|part| self.file.contains(part))
    }

    /// Whether the frame is the user's own. A launcher in an environment's `bin`, such as `pytest`, is not.
    pub fn is_users(&self) -> bool {
        let is_launcher = self.file.contains("/bin/") && !self.file.ends_with(".py");
        !self.is_installed() && !is_launcher
    }

    /// Whether the frame is in Python's standard library.
    pub fn is_standard(&self) -> bool {
        let has = |part| self.file.contains(part);
        has("<frozen ") || (has("/lib/python") || has("/lib64/python")) && !has("-packages/")
    }
}

/// Whether a file's name is that of the Python interpreter or its library.
pub fn is_python(file: &str) -> bool {
    file.strip_prefix("lib").unwrap_or(file).starts_with("python")
}
