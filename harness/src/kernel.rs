//! What a subject is asked to compile.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A small source to compile: `empty`, `sub`, `dot`, or a user's file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) variant: u32,
    pub(crate) path: Option<PathBuf>,
    pub(crate) source: Option<String>,
    pub(crate) entry: Option<String>,
    pub(crate) signature: BTreeMap<String, String>,
    pub(crate) constants: BTreeMap<String, serde_json::Value>,
}

impl Kernel {
    /// The kernel's name in the case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A number to work into the source as a constant, so that no cache can answer for it.
    pub fn variant(&self) -> u32 {
        self.variant
    }

    /// The absolute path of a user's kernel file. A built-in kernel has none.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The text of a user's kernel file. For a built-in kernel, a subject brings its own.
    pub fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    /// The built-in kernel that this is, unless it comes from a user's file.
    pub(crate) fn builtin(&self) -> Option<&'static forkcheck_kernels::Builtin> {
        forkcheck_kernels::find(&self.name).filter(|_| self.path.is_none())
    }
}

/// Names one compiled thing within a case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KernelId {
    pub name: String,
    pub variant: u32,
}

impl std::fmt::Display for KernelId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.variant {
            0 => f.write_str(&self.name),
            variant => write!(f, "{} variant {variant}", self.name),
        }
    }
}
