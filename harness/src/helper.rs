//! Lets the running program serve as a keeper or an agent, which is how forkcheck starts both.

use crate::protocol::{AGENT_FLAG, KEEPER_FLAG};
use crate::subject::Registry;

/// Returns only if this process was not started as one of them.
pub fn serve_if_asked(registry: &Registry) {
    let mut arguments = std::env::args_os().skip(1);
    // The program was started through a link named `exe`, and threads inherit the name.
    let name = |name| nix::sys::prctl::set_name(name).unwrap_or_default();
    let served = match (arguments.next(), arguments.next()) {
        (Some(flag), None) if flag == AGENT_FLAG => {
            name(c"forkcheck-agent");
            crate::agent::serve(registry)
        }
        (Some(flag), Some(folder)) if flag == KEEPER_FLAG => {
            name(c"forkcheck-keep");
            crate::keeper::serve(folder.into())
        }
        _ => return,
    };
    if let Err(error) = &served {
        eprintln!("forkcheck: {error}");
    }
    std::process::exit(if served.is_ok() { 0 } else { 2 })
}
