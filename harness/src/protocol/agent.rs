//! What the keeper asks of an agent, and what the agent answers. `python/forkcheck_agent.py` mirrors it.

use serde::{Deserialize, Serialize};

use crate::model::{Identity, Kernel, Start, Traits};

/// Names an artifact in the agent that holds it, and in that agent's forks.
pub type Handle = u64;

/// The largest binary whose Base64 fits in a message, beside a kernel's source.
pub const BINARY_LIMIT: usize = 8 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// Loads a subject: a registered name for the Rust agent, an adapter's path for Python's.
    Load {
        subject: String,
        options: Vec<(String, String)>,
    },
    /// Asks for the target and the tiers, which may cost more to learn than a load should.
    Describe,
    /// Compiles, and holds the artifact under this number.
    Compile {
        kernel: Kernel,
        handle: Handle,
    },
    Run {
        handle: Handle,
    },
    Dump {
        handle: Handle,
    },
    /// Holds the artifact that a dump describes. Binaries travel in Base64.
    Restore {
        kernel: Kernel,
        binary: String,
        handle: Handle,
    },
    Forget {
        handle: Handle,
    },
    Release,
    CollectorOn,
    CollectGarbage,
    /// Starts the busy kernel on this many multiprocessors of its own context.
    Hold {
        image: String,
        count: u32,
        seconds: u64,
    },
    LetGo,
    /// Makes the agent a worker, which ignores SIGINT and collects its garbage.
    BecomeWorker,
    /// Compiles and dumps, and holds nothing.
    Build {
        kernel: Kernel,
    },
    /// Starts a second thread, and is answered with its id. After `ResumeBackground` it compiles
    /// the kernel once, or with `endless` one variant after another until `JoinBackground`.
    StartBackground {
        kernel: Kernel,
        endless: bool,
    },
    ResumeBackground,
    /// Fails if that thread has. With `waits`, the compile under way ends first. The thread goes on.
    CheckBackground {
        waits: bool,
    },
    JoinBackground,
    /// Before `Load`: has Python's locks tell the tracer when they are taken.
    ExposeLocks,
    /// Comes with two descriptors: the child's channel, and the pipe for its output.
    /// `reap` names children that have ended.
    Start {
        fork: bool,
        reap: Vec<i32>,
    },
    /// As `Start`, but the child is Python's own, and has loaded the subject by the time that it is ready.
    /// A daemon is the worker of a `Pool`.
    StartInMultiprocessing {
        start: Start,
        is_daemon: bool,
    },
    /// Is answered before the agent leaves, which tells this exit from one by accident.
    Exit {
        now: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    /// An agent's first word, unasked.
    Ready,
    Loaded(Identity),
    Described(Traits),
    /// `None` from a subject that cannot save its artifacts.
    Dumped {
        binary: Option<String>,
    },
    Done,
    /// The result as canonical JSON text, so that NaN and large integers compare as themselves.
    Ran {
        result: Option<String>,
    },
    Started {
        pid: i32,
    },
    Failed {
        message: String,
    },
    /// Unasked, at any time: an exception that reached no caller.
    Ignored {
        message: String,
    },
}
