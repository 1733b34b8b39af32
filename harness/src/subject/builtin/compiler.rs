//! What forkcheck must know of a built-in compiler.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;
use serde::Serialize;

use crate::input::InputError;
use crate::subject::interface::{Loader, Options};
use crate::subject::interpreter::Interpreter;
use crate::sys::files::matching;

pub type Name = &'static str;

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
    /// For a reproducer, a short adapter that needs no other file, where the real one does.
    #[serde(skip)]
    pub plain_adapter: Option<Name>,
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

/// What is known of a built-in compiler before it is looked for.
pub struct Wanted<'a> {
    pub name: &'a str,
    /// Its name for `import`.
    pub package: &'a str,
    pub options: &'a Options,
    /// The folder of the release that forkcheck has installed for it.
    pub release: Option<&'a Path>,
    /// Whether the user chose the interpreter.
    pub names_python: bool,
    /// Asks the chosen interpreter, or else the one on `PATH`, what it has.
    pub find_python: &'a dyn Fn() -> Result<Interpreter, String>,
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
    fn locate(&self, wanted: &Wanted) -> Result<Installation, String> {
        Ok(python_package(wanted)?.0)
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
pub struct PythonPackage;

impl Compiler for PythonPackage {}

/// The installation of a built-in compiler's Python package, and the package's folder.
pub fn python_package(wanted: &Wanted) -> Result<(Installation, PathBuf), String> {
    let Wanted { name, package, release, .. } = *wanted;
    let (python, folder) = match release {
        Some(release) => {
            // A package that a `.pth` file adds lies deeper.
            let places =
                ["", "*/*/"].map(|within| format!("lib/*/site-packages/{within}{package}"));
            (
                release.join("bin/python"),
                places.iter().find_map(|place| matching(release, place).next()),
            )
        }
        None => {
            let python = (wanted.find_python)()?;
            (python.executable.clone(), python.package(package).first().cloned())
        }
    };
    let folder = folder.ok_or_else(|| {
        let shown = python.display();
        format!("no {package} in {shown}; use `{name}@VERSION` to install a release, or `{name},python=PATH`")
    })?;
    Ok((Installation { python: Some(python), file: None, is_pinned: release.is_some() }, folder))
}

pub fn wrong_value(key: &str, value: &str) -> InputError {
    InputError::new(format!("`{value}` is not a value for `{key}`"))
}

/// Whether a value is a prefix in any letter case, and then one or more allowed characters.
pub fn follows(value: &str, prefix: &str, allowed: fn(&u8) -> bool) -> bool {
    let lowered = value.to_lowercase();
    lowered
        .strip_prefix(prefix)
        .is_some_and(|rest| !rest.is_empty() && rest.as_bytes().iter().all(allowed))
}
