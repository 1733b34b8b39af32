//! The interface of a compiler that is written in Rust, and the options that any subject gets.

use std::any::Any;
use std::path::PathBuf;

use serde::Deserialize;
use serde::Serialize;

use crate::model::{Kernel, Traits};

/// Why a subject could not do what it was asked. Any error converts to it with `?`.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A compiler written in Rust, or reached from it. [`Suite`](crate::Suite) has an example.
///
/// Its methods run in processes that forkcheck starts, never in the test runner, so they may
/// crash, hang and start threads. A panic is reported as an `error`.
pub trait Subject: Sized + Send + Sync + 'static {
    /// What a compile gives. A forked child inherits its parent's.
    type Artifact: 'static;

    /// Set this if you implement [`dump`](Self::dump) and [`load`](Self::load). Tests are listed
    /// before any compiler is loaded, and without it those that need them are ignored.
    const SAVES: bool = false;

    /// Set this if the compiler keeps a cache in [`Options::cache_dir`]. Without it, nextest ignores the
    /// tests of the cache, as it cannot show a test that finds nothing to do as other than a pass.
    const CACHES: bool = false;

    /// Loads the compiler. A `release` step drops it, and the next compile loads it again.
    fn new(options: &Options) -> Result<Self, Failure>;

    /// Compiles a kernel.
    fn compile(&self, kernel: &Kernel) -> Result<Self::Artifact, Failure>;

    /// Runs a compiled kernel. The result must equal the one that a clean process gets.
    ///
    /// With `None`, the default, the report says that results were not checked.
    fn run(&self, _artifact: &Self::Artifact) -> Result<Option<serde_json::Value>, Failure> {
        Ok(None)
    }

    /// The bytes of a compiled kernel, up to 8 MiB, for [`load`](Self::load) in another process.
    ///
    /// The default is `None`: this artifact cannot be saved.
    fn dump(&self, _artifact: &Self::Artifact) -> Result<Option<Vec<u8>>, Failure> {
        Ok(None)
    }

    /// The artifact that [`dump`](Self::dump) gave these bytes for, with the same version and target.
    fn load(&self, _kernel: &Kernel, _binary: &[u8]) -> Result<Self::Artifact, Failure> {
        Err("this subject has no `load`".into())
    }

    /// The names of a hot swap's tiers, from the quickest to compile to the best.
    ///
    /// The first is compiled in the calling process, and the others by workers.
    fn tiers(&self) -> Vec<String> {
        vec!["in-process".to_owned(), "worker".to_owned()]
    }

    /// What a binary depends on besides the version, such as the CPU that it is for.
    fn target(&self) -> Option<String> {
        None
    }

    /// The compiler's own version string. Without one, a saved artifact is always rebuilt.
    fn version(&self) -> Option<String> {
        None
    }

    /// The library that was loaded, for the report. The default means this program.
    fn library(&self) -> Option<PathBuf> {
        None
    }
}

/// The `key=value` pairs after a subject's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options(pub(crate) Vec<(String, String)>);

impl Options {
    /// The last value given for a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().filter(|(name, _)| *name == key).map(|(_, value)| value).last()
    }

    /// Every pair, in the order given. A key may repeat.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// A fresh folder for the compiler's disk cache, which `delete-cache` steps empty.
    pub fn cache_dir(&self) -> PathBuf {
        std::env::var_os(CACHE_VARIABLE).unwrap_or_default().into()
    }
}

/// A [`Subject`] with its types erased, as the Rust agent holds it.
pub trait DynSubject: Send + Sync {
    fn compile(&self, kernel: &Kernel) -> Result<Box<dyn Any>, Failure>;
    fn run(&self, artifact: &dyn Any) -> Result<Option<serde_json::Value>, Failure>;
    fn dump(&self, artifact: &dyn Any) -> Result<Option<Vec<u8>>, Failure>;
    fn load(&self, kernel: &Kernel, binary: &[u8]) -> Result<Box<dyn Any>, Failure>;
    fn traits(&self) -> Traits;
    fn identity(&self) -> (Option<String>, Option<PathBuf>);
}

impl<S: Subject> DynSubject for S {
    fn compile(&self, kernel: &Kernel) -> Result<Box<dyn Any>, Failure> {
        Ok(Box::new(Subject::compile(self, kernel)?))
    }

    fn run(&self, artifact: &dyn Any) -> Result<Option<serde_json::Value>, Failure> {
        Subject::run(self, artifact.downcast_ref().ok_or("another subject's artifact")?)
    }

    fn dump(&self, artifact: &dyn Any) -> Result<Option<Vec<u8>>, Failure> {
        Subject::dump(self, artifact.downcast_ref().ok_or("another subject's artifact")?)
    }

    fn load(&self, kernel: &Kernel, binary: &[u8]) -> Result<Box<dyn Any>, Failure> {
        Ok(Box::new(Subject::load(self, kernel, binary)?))
    }

    fn traits(&self) -> Traits {
        Traits { target: self.target(), tiers: self.tiers() }
    }

    fn identity(&self) -> (Option<String>, Option<PathBuf>) {
        (self.version(), self.library())
    }
}

pub type Loader = fn(&Options) -> Result<Box<dyn DynSubject>, Failure>;

pub fn load<S: Subject>(options: &Options) -> Result<Box<dyn DynSubject>, Failure> {
    Ok(Box::new(S::new(options)?))
}

pub const CACHE_VARIABLE: &str = "FORKCHECK_CACHE_DIR";

/// In an option's value, stands for that folder.
pub const CACHE_PLACEHOLDER: &str = "{cache}";

/// Tells `nvrtc` and `triton` that they compile for the GPU that is here, and are to launch on it.
pub const DEVICE_OPTION: &str = "device";
