//! Sees every operation of some ranks on a cache folder, orders them, and makes some of them fail.

mod footprint;
mod guide;
mod log;
mod names;
mod nfs;
mod operation;
mod plan;
mod polling;
#[cfg(test)]
mod recorded_nfs;
pub mod roots;
mod scheduler;
mod suspicion;

#[cfg(test)]
pub use footprint::{Access, Files};
pub use guide::{Guide, Leg, Limit, Reach, Route, SteadyPaths, Turnout, with_folders};
pub use log::{Log, too_many_operations};
pub use names::Names;
pub use operation::{Alteration, ERRORS, Footprint, Operation, Point};
pub use plan::{Action, Fault, FaultPlan, MOST_RANKS, Switch};
pub use scheduler::{FailedRank, Scheduler, Sources};
pub use suspicion::{LaterUses, kill_points, suspicion};
