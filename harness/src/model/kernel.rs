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
    /// If there are any, each variant takes the next of these for its constants.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) constants_in_turn: Vec<BTreeMap<String, serde_json::Value>>,
    /// For Triton, the function apart from its file, as `forkcheck_triton_extract.py` writes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) extracted: Option<String>,
    #[serde(rename = "module")]
    pub(crate) import: Option<String>,
    /// For each key, these stand in for the subject's options.
    pub(crate) options: Vec<(String, String)>,
    pub(crate) tier: Option<usize>,
    /// The built-in kernel that a user's file is launched like, and checked against.
    pub(crate) like: Option<String>,
}

impl Kernel {
    /// A kernel that the subject knows by name: `empty`, `sub`, `dot`, or one of an adapter's own.
    pub fn named(name: impl Into<String>) -> Kernel {
        Kernel { name: name.into(), ..Kernel::default() }
    }

    /// A Python function that each process imports for itself, as from `package.module`.
    pub fn importable(module: &str, function: &str) -> Kernel {
        Kernel { import: Some(module.to_owned()), ..Kernel::named(function).with_entry(function) }
    }

    /// Sets the [variant](Self::variant).
    #[must_use]
    pub fn with_variant(self, variant: u32) -> Kernel {
        let turn = (variant as usize).checked_rem(self.constants_in_turn.len());
        let constants = turn.map_or(self.constants, |turn| self.constants_in_turn[turn].clone());
        Kernel { variant, constants, ..self }
    }

    /// Names the function to compile, in a file that has several.
    #[must_use]
    pub fn with_entry(self, entry: impl Into<String>) -> Kernel {
        Kernel { entry: Some(entry.into()), ..self }
    }

    /// Gives a parameter its type or shape, in the subject's own notation, such as `*fp16`.
    #[must_use]
    pub fn with_type(
        mut self,
        parameter: impl Into<String>,
        notation: impl Into<String>,
    ) -> Kernel {
        self.signature.insert(parameter.into(), notation.into());
        self
    }

    /// Sets a compile-time constant: a `constexpr` for Triton, a macro for NVRTC.
    #[must_use]
    pub fn with_constant(
        mut self,
        name: impl Into<String>,
        value: impl Into<serde_json::Value>,
    ) -> Kernel {
        self.constants.insert(name.into(), value.into());
        self
    }

    /// Adds an option for this compile alone. It stands in for the subject's of the same key.
    #[must_use]
    pub fn with_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Kernel {
        self.options.push((key.into(), value.into()));
        self
    }

    /// The compile-time constant of this name.
    pub fn constant(&self, name: &str) -> Option<&serde_json::Value> {
        self.constants.get(name)
    }

    /// The type or shape of this parameter.
    pub fn type_of(&self, parameter: &str) -> Option<&str> {
        self.signature.get(parameter).map(String::as_str)
    }

    /// The value of an option for this compile alone.
    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// In a hot swap, an index into [`Subject::tiers`](crate::Subject::tiers). `None` asks for the best.
    pub fn tier(&self) -> Option<usize> {
        self.tier
    }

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

    /// The built-in kernel whose inputs it takes and whose result it should give, if any.
    pub(crate) fn model(&self) -> Option<&'static forkcheck_kernels::Builtin> {
        self.builtin().or_else(|| forkcheck_kernels::find(self.like.as_ref()?))
    }

    /// The name of its function, where it has a [model](Self::model).
    pub(crate) fn function(&self) -> &str {
        self.entry.as_deref().or(self.like.as_deref()).unwrap_or(&self.name)
    }

    /// The built-in kernel that this is, unless it comes from a user's file.
    pub(crate) fn builtin(&self) -> Option<&'static forkcheck_kernels::Builtin> {
        forkcheck_kernels::find(&self.name).filter(|_| self.path.is_none() && self.import.is_none())
    }
}

/// Names one compiled thing within a case.
#[derive(Clone, Default, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KernelId {
    pub name: String,
    pub variant: u32,
    pub tier: Option<usize>,
}

impl KernelId {
    /// The variant after this one.
    pub fn next(&self) -> KernelId {
        KernelId { variant: self.variant + 1, ..self.clone() }
    }
}

impl std::fmt::Display for KernelId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.variant {
            0 => f.write_str(&self.name),
            variant => write!(f, "{} variant {variant}", self.name),
        }
    }
}
