//! Lets the running program serve as a keeper or an agent, which is how forkcheck starts both.

use crate::cotenant::CotenantJob;
use crate::keeper::JobKind;
use crate::pool::job::PoolJob;
use crate::protocol::probe::ProbeJob;
use crate::protocol::{AGENT_FLAG, KEEPER_FLAG};
use crate::subject::{Registry, Subject};
use crate::targets::install_job::InstallJob;

/// What a keeper does that belongs to no check.
const OTHER_JOBS: [JobKind; 4] = [
    JobKind::of::<CotenantJob>(),
    JobKind::of::<InstallJob>(),
    JobKind::of::<PoolJob>(),
    JobKind::of::<ProbeJob>(),
];

/// Prepares a program for [`Pool`](crate::Pool). [`Suite::main`](crate::Suite::main) does the same.
#[derive(Debug, Default)]
#[must_use = "nothing is set up until `init` is called"]
pub struct Setup {
    registry: Registry,
}

impl Setup {
    /// With the built-in subjects alone.
    pub fn new() -> Setup {
        Setup::default()
    }

    /// Adds a Rust compiler under a name.
    pub fn register<S: Subject>(mut self, name: &str) -> Setup {
        self.registry.add::<S>(name);
        self
    }

    /// Call this first in `main`, once. forkcheck starts this same program for its keeper and its
    /// workers, and in those this does not return.
    pub fn init(self) {
        serve_if_asked(&self.registry);
    }
}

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
            crate::keeper::serve(
                folder.into(),
                &Vec::from_iter(crate::checks::jobs().chain(OTHER_JOBS)),
            )
        }
        #[cfg(feature = "cuda")]
        (Some(flag), None) if flag == crate::protocol::PROBE_FLAG => {
            serde_json::to_string(&crate::gpu::driver::probe())
                .map(|found| println!("{found}"))
                .map_err(Into::into)
        }
        #[cfg(feature = "cuda")]
        (Some(flag), Some(_)) if flag == crate::protocol::COTENANT_FLAG => {
            name(c"forkcheck-busy");
            crate::agent::cotenant::serve(&Vec::from_iter(std::env::args_os().skip(2)))
                .map_err(std::io::Error::other)
        }
        _ => return registry.install(),
    };
    if let Err(error) = &served {
        eprintln!("forkcheck: {error}");
    }
    std::process::exit(if served.is_ok() { 0 } else { 2 })
}
