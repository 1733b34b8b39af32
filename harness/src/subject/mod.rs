//! Subjects: the compilers under test, how they are named, found and started.

mod builtin;
#[cfg(feature = "cli")]
pub mod index;
mod interface;
mod interpreter;
mod launch;
mod locate;
mod python;
mod registry;
mod release;
mod spec;
mod values;
mod version;

pub use builtin::BUILTINS;
pub use builtin::compiler::Builtin;
pub use interface::{CACHE_PLACEHOLDER, CACHE_VARIABLE, DynSubject, Failure, Options, Subject};
pub use interpreter::Interpreter;
pub use launch::{AdapterSource, Launch, expose_python_locks};
pub use locate::{Presence, locate};
pub use registry::Registry;
pub use release::{Release, home, installed, lock_file};
pub use spec::{Spec, SubjectKind};
pub use version::release_of;
