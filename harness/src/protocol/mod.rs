//! What the keeper asks of an agent, and what the agent answers. `python/forkcheck_agent.py` mirrors it.

mod channel;

use serde::{Deserialize, Serialize};

use crate::kernel::{Kernel, KernelId};

pub use channel::Channel;

/// As the first argument, makes this program an agent, with its channel on standard input.
pub const AGENT_FLAG: &str = "--forkcheck-agent";
/// The same for a keeper.
pub const KEEPER_FLAG: &str = "--forkcheck-keeper";

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// Loads a subject: a registered name for the Rust agent, an adapter's path for Python's.
    Load {
        subject: String,
        options: Vec<(String, String)>,
    },
    Compile {
        kernel: Kernel,
    },
    Run(KernelId),
    Release,
    CollectorOn,
    /// Comes with two descriptors: the child's channel, and the pipe for its output.
    Start {
        fork: bool,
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
}

/// What was really loaded, by its own account.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub version: Option<String>,
    /// The library, interpreter or program.
    pub path: Option<String>,
    /// Python's version, for a subject that runs in it.
    pub python: Option<String>,
}

/// The program to run for a keeper or an agent. The link holds even if a build replaces the file.
pub fn this_program(flag: &str) -> std::process::Command {
    use std::os::unix::process::CommandExt;
    let mut command = std::process::Command::new("/proc/self/exe");
    command.arg0("forkcheck").arg(flag);
    command
}
