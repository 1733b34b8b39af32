//! The built-in compilers. One file holds all that is known of each.

mod nvrtc;
mod triton;
mod wasmtime;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{Loader, Options, Release, Spec};
use crate::input::InputError;

/// A compiler that is only a Python package: an adapter of the public kind, which ends in its facts.
macro_rules! python_package {
    ($file:literal) => {
        Builtin::python_package($file, include_str!(concat!("../../../python/", $file)))
    };
}

/// The compilers that the Rust agent loads. It has no use for the others, whose facts take parsing.
pub(super) fn embedded() -> Vec<Builtin> {
    vec![wasmtime::builtin(), nvrtc::builtin()]
}

pub static BUILTINS: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    let in_python = [
        triton::builtin(),
        python_package!("forkcheck_numba.py"),
        python_package!("forkcheck_jax.py"),
        python_package!("forkcheck_inductor.py"),
        python_package!("forkcheck_cpp_extension.py"),
        python_package!("forkcheck_tvm_ffi.py"),
        python_package!("forkcheck_tilelang.py"),
        python_package!("forkcheck_warp.py"),
        python_package!("forkcheck_cute.py"),
    ];
    embedded().into_iter().chain(in_python).collect()
});

type Name = &'static str;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'static"))]
pub struct Builtin {
    pub name: Name,
    pub about: Name,
    /// The options that the compiler takes, and the values of those that have a fixed set.
    pub keys: Vec<Name>,
    pub choices: BTreeMap<Name, Vec<Name>>,
    /// The endings of the kernel files that it reads.
    pub endings: Vec<Name>,
    /// The compiler's name for `import`. A compiler with none is embedded.
    pub package: Option<Name>,
    /// Its name on the index, where that is another.
    pub distribution: Option<Name>,
    /// The packages that it needs beside it, and does not ask for.
    pub companions: Vec<Name>,
    /// The compiler has `dump` and `load`.
    pub saves: bool,
    /// The compiler runs the built-in kernels exactly as they are specified, with no GPU.
    pub has_references: bool,
    /// With a cold cache its compiles take up to minutes, so `doctor` only loads it.
    pub is_slow: bool,
    /// For a compiler that can launch on the GPU: the option that names a target, and a target's prefix.
    pub target_option: Option<(Name, Name)>,
    /// The names and texts of the Python files that its agent needs, the adapter first.
    #[serde(skip)]
    pub python_files: Vec<(Name, Name)>,
    /// The way to load a compiler that is written in Rust, or the Cargo feature that is missing.
    #[serde(skip)]
    pub loader: Option<Result<Loader, Name>>,
    #[serde(skip)]
    pub compiler: &'static dyn Compiler,
}

/// Where a built-in compiler is on this machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Installation {
    pub python: Option<PathBuf>,
    /// A file that the agent is to be pointed at: NVRTC's library, or Triton's linker.
    pub file: Option<PathBuf>,
    /// The installation is a release that forkcheck installed.
    pub is_pinned: bool,
}

/// What a compiler does in a way of its own. Each default suits a plain Python package.
pub trait Compiler: Sync + std::fmt::Debug {
    /// Why a major release cannot be tested, if it cannot.
    fn refuses_release(&self, _major: u32) -> Option<&'static str> {
        None
    }

    /// A release's name on the index, where that depends on the release.
    fn distribution(&self, _version: &str) -> Option<String> {
        None
    }

    /// Checks an option's value, and returns it in its usual form. Paths are relative to `base`.
    fn check_value(&self, _key: &str, value: String, _base: &Path) -> Result<String, InputError> {
        Ok(value)
    }

    fn may_repeat(&self, _key: &str) -> bool {
        false
    }

    /// Whether an option shapes a compile, and means the same on any machine.
    fn is_portable(&self, _key: &str, _value: &str) -> bool {
        false
    }

    /// A target that the options name in another way than by the target option.
    fn named_target<'a>(&self, _options: &'a Options) -> Option<&'a str> {
        None
    }

    fn may_cache(&self, _options: &Options) -> bool {
        true
    }

    /// The error says what is missing and how to get it.
    fn locate(&self, spec: &Spec, release: Option<&Release>) -> Result<Installation, String> {
        Ok(super::locate::python_package(spec, release)?.0)
    }

    /// Points an agent's command and options at the installation's `file`.
    fn point_at(&self, _file: &Path, _agent: AgentSetup) -> io::Result<()> {
        Ok(())
    }
}

pub struct AgentSetup<'a> {
    pub command: &'a mut Command,
    pub options: &'a mut Vec<(String, String)>,
    /// A folder for the files that the agent needs.
    pub support: &'a Path,
    pub tmp: &'a Path,
}

#[derive(Debug)]
struct PythonPackage;

impl Compiler for PythonPackage {}

impl Default for &'static dyn Compiler {
    fn default() -> Self {
        &PythonPackage
    }
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Builtin) -> bool {
        self.name == other.name
    }
}

impl Builtin {
    pub fn find(name: &str) -> Option<&'static Builtin> {
        BUILTINS.iter().find(|builtin| builtin.name.eq_ignore_ascii_case(name))
    }

    pub fn names<'a>() -> impl Iterator<Item = &'a str> + Clone {
        BUILTINS.iter().map(|builtin| builtin.name)
    }

    /// The facts are the TOML in the adapter's last string, `BUILTIN`.
    fn python_package(file: Name, text: Name) -> Builtin {
        let facts = text.rsplit("\"\"\"").nth(1).and_then(|facts| toml::from_str(facts).ok());
        let facts = facts.unwrap_or_else(|| panic!("{file} does not end in its facts"));
        Builtin { python_files: vec![(file, text)], ..facts }
    }
}
