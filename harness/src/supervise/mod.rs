//! The one judge of how the processes of a tree end or hang.
//!
//! A command or a check tells a [`Supervisor`] which processes it has started, and gets rulings. All that
//! differs between them is in their [`Policy`]. `docs/architecture.md` has the table.

mod activity;
mod background;
mod command;
mod countdown;
mod crash;
mod ends;
mod forks;
mod leaving;
mod leftovers;
mod pace;
mod patience;
pub mod policy;
mod progress;
mod session_end;
pub mod snapshot;
mod spinning;
mod stall;
mod stalled_job;
mod stalls;
mod standstill;
mod stuck;
mod supervisor;
mod time;
mod timed_waits;
mod top;
mod waits;
mod warnings;

pub use command::{Judgement, SupervisedCommand};
pub use ends::DueEnd;
pub use forks::{ChildEnds, ForkRecorder};
pub use leftovers::Leftovers;
pub use policy::{Policy, Weight};
pub use stuck::NOTE_LIMIT;
pub use supervisor::Supervisor;
pub use time::{Clock, Poll, TurnTime};
pub use top::{Ruling, Top, TopState};
