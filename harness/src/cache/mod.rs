//! Sees every operation of some ranks on a cache folder, orders them, and makes some of them fail.

mod footprint;
mod log;
mod names;
mod nfs;
mod operation;
mod plan;
mod polling;
#[cfg(test)]
mod recorded_nfs;
mod scheduler;
mod suspicion;

#[cfg(test)]
pub use footprint::{Access, Files};
pub use log::{Log, too_many_operations};
pub use names::Names;
pub use operation::{Alteration, ERRORS, Footprint, Operation, Point};
pub use plan::{Action, Fault, FaultPlan, Switch};
pub use scheduler::Scheduler;
pub use suspicion::{LaterUses, kill_points, suspicion};
