//! What is tested, and how its processes are started: a subject, or a command of the user's.

pub mod agents;
pub mod command;
mod install;
pub mod install_job;
mod launcher;
mod prepare;
mod require;
mod target;

pub use launcher::{
    Launcher, PrivateFolders, Program, downloads, likely_caches, users_caches, usual_place,
};
pub use prepare::{Prepared, Readiness};
pub use require::Required;
pub use target::Target;
