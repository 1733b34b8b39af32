//! How forkcheck's processes start each other, and the messages between them.

mod agent;
mod channel;
mod client;
pub mod probe;
mod user_files;

pub use agent::{BINARY_LIMIT, Handle, Reply, Request};
pub use channel::Channel;
pub use client::{Answer, Job, JobHeading, Keeper, SetupError};
pub use user_files::{UserFiles, ViewStart};

/// As the first argument, makes this program an agent, with its channel on standard input.
pub const AGENT_FLAG: &str = "--forkcheck-agent";
/// Makes this program a keeper, with its channel on standard input.
pub const KEEPER_FLAG: &str = "--forkcheck-keeper";
/// Has this program print what GPU there is, and leave.
pub const PROBE_FLAG: &str = "--forkcheck-probe";
/// Makes this program the built-in cotenant.
pub const COTENANT_FLAG: &str = "--forkcheck-cotenant";

/// The program to run for a keeper or an agent.
pub fn this_program(flag: &str) -> std::process::Command {
    use std::os::unix::process::CommandExt;
    let mut command = std::process::Command::new(crate::sys::THIS_PROGRAM);
    command.arg0("forkcheck").arg(flag);
    command
}
