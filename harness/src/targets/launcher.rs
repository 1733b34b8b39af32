//! Makes the command of every process that is tested, with its private caches and its faked GPU.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::gpu::fake::FakeDevices;
use crate::keeper::Scratch;
use crate::protocol::Request;
use crate::subject::{CACHE_PLACEHOLDER, CACHE_VARIABLE, Launch};
use crate::sys::files;

/// Each variable that names a compiler's cache, and its folder within ours.
const CACHES: [(&str, &str); 19] = [
    ("TRITON_CACHE_DIR", "triton"),
    ("TRITON_HOME", "triton-home"),
    ("NUMBA_CACHE_DIR", "numba"),
    ("CUDA_CACHE_PATH", "cuda"),
    ("CUPY_CACHE_DIR", "cupy"),
    ("TORCHINDUCTOR_CACHE_DIR", "inductor"),
    ("TORCH_EXTENSIONS_DIR", "torch-extensions"),
    ("JAX_COMPILATION_CACHE_DIR", "jax"),
    ("AMD_COMGR_CACHE_DIR", "comgr"),
    ("POCL_CACHE_DIR", "pocl"),
    ("CCACHE_DIR", "ccache"),
    ("TILELANG_CACHE_DIR", "tilelang"),
    ("FLASHINFER_WORKSPACE_BASE", "flashinfer"),
    ("FLASHINFER_CUBIN_DIR", "flashinfer-cubins"),
    ("DG_JIT_CACHE_DIR", "deep-gemm"),
    ("CUTE_DSL_CACHE_DIR", "cute-dsl"),
    ("WARP_CACHE_PATH", "warp"),
    ("TVM_FFI_CACHE_DIR", "tvm-ffi"),
    ("VLLM_CACHE_ROOT", "xdg/vllm"),
];

/// The folder within ours that stands for the user's `XDG_CACHE_HOME`.
const XDG_FOLDER: &str = "xdg";

/// The variables that would send Triton to a shared cache, past its folder.
const REMOTE_CACHES: [&str; 2] = ["TRITON_CACHE_MANAGER", "TRITON_REMOTE_CACHE_BACKEND"];

/// Set to 0, these switch PyTorch's remote caches off.
const REMOTE_SWITCHES: [&str; 5] = [
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE",
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE",
    "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE",
    "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_REMOTE_PGO",
];

/// Each variable that names a store of downloads, the variables that would move it too, and its
/// usual place in the user's cache folder. A program would fetch them again for every run.
const DOWNLOADS: [(&str, &[&str], &str); 4] = [
    ("HF_HUB_CACHE", &["HF_HOME", "HUGGINGFACE_HUB_CACHE"], "huggingface/hub"),
    ("HF_DATASETS_CACHE", &["HF_HOME"], "huggingface/datasets"),
    ("HF_TOKEN_PATH", &["HF_HOME"], "huggingface/token"),
    ("TORCH_HOME", &[], "torch"),
];

/// A user's own program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its name, and then its arguments.
    pub words: Vec<OsString>,
    pub fake_gpu: Option<FakeDevices>,
    /// Its working folder, if that is not forkcheck's.
    pub folder: Option<PathBuf>,
    /// A folder of packages that go before those of its own Python.
    pub packages: Option<PathBuf>,
    /// Each of its runs is ended after this time, as healthy.
    pub stop_after: Option<Duration>,
}

impl Program {
    pub fn new(words: Vec<OsString>, fake_gpu: Option<FakeDevices>) -> Program {
        Program { words, fake_gpu, ..Program::default() }
    }

    /// The commands of a project, each of which runs in the folder of its file.
    pub fn all_of(config: &Config, fake_gpu: Option<FakeDevices>) -> Vec<Program> {
        let folder = files::real_path(&Path::new(".").join(config.folder()));
        let folder = Some(folder).filter(|folder| *folder != files::real_path(Path::new(".")));
        let programs = config.commands().iter().map(|listed| Program {
            folder: folder.clone(),
            stop_after: listed.stop_after,
            ..Program::new(listed.words.clone(), fake_gpu.or(config.defaults().fake_devices()))
        });
        crate::text::grouped(programs, |it| it.words.clone())
            .into_iter()
            .map(|mut twins| twins.remove(0))
            .collect()
    }

    /// The `PYTHONPATH` that gives it its [`Self::packages`].
    pub fn python_path(&self) -> Option<OsString> {
        let users = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let entries = [self.packages.clone()?.into_os_string()].into_iter().chain(users);
        Some(Vec::from_iter(entries).join(":".as_ref()))
    }
}

/// Where a process keeps what it would otherwise write among the user's files.
#[derive(Clone)]
pub struct PrivateFolders {
    pub cache: PathBuf,
    pub tmp: PathBuf,
}

pub struct Launcher {
    /// `None` leaves the process the user's own folders, as `watch` does. Under a faked GPU its
    /// compilers still get private caches, in [`Self::compiler_caches`].
    pub private: Option<PrivateFolders>,
    /// For the files that forkcheck gives the process. Only two releases of one package may share it.
    pub support: PathBuf,
}

impl Launcher {
    pub fn command(&self, program: &Program) -> io::Result<Command> {
        let fill = |word: &OsString| match self.private.as_ref().zip(word.to_str()) {
            Some((private, text)) => {
                text.replace(CACHE_PLACEHOLDER, &private.cache.to_string_lossy()).into()
            }
            None => word.clone(),
        };
        let mut command = Command::new(fill(&program.words[0]));
        command.args(program.words[1..].iter().map(fill));
        command.envs(program.python_path().map(|path| ("PYTHONPATH", path)));
        if let Some(folder) = &program.folder {
            command.current_dir(folder);
        }
        if self.private.is_some() {
            command.envs(downloads());
        }
        self.set_environment(command, program.fake_gpu)
    }

    /// The command of a subject's agent, and the request that has it load the subject.
    pub fn agent(&self, launch: &Launch) -> io::Result<(Command, Request)> {
        let PrivateFolders { cache, tmp } =
            self.private.as_ref().expect("a subject's caches are private");
        let (mut command, load) = launch.agent_program(cache, tmp, &self.support)?;
        if launch.fake_gpu.is_some() {
            command.env_remove("CUDA_VISIBLE_DEVICES");
        }
        Ok((self.set_environment(command, launch.fake_gpu)?, load))
    }

    pub fn compiler_caches(&self) -> PathBuf {
        self.private.as_ref().map_or_else(|| self.support.join("cache"), |it| it.cache.clone())
    }

    fn set_environment(
        &self,
        mut command: Command,
        fake_gpu: Option<FakeDevices>,
    ) -> io::Result<Command> {
        if let Some(devices) = fake_gpu {
            devices.offer(&mut command, &self.support.join("fake-gpu"))?;
        }
        if fake_gpu.is_some() || self.private.is_some() {
            redirect_caches(&mut command, &self.compiler_caches());
        }
        if let Some(PrivateFolders { cache, tmp }) = &self.private {
            command.env(CACHE_VARIABLE, cache).env("XDG_CACHE_HOME", cache.join(XDG_FOLDER));
            command.env("TMPDIR", tmp);
        }
        Ok(command)
    }

    /// Empties the keeper's folders `cache` and `tmp`, and uses them.
    pub fn in_scratch(scratch: &mut Scratch) -> io::Result<Launcher> {
        let private =
            PrivateFolders { cache: scratch.folder("cache")?, tmp: scratch.folder("tmp")? };
        Ok(Launcher { private: Some(private), support: scratch.path("support")? })
    }
}

/// Sets the variables that send each known compiler's cache into `cache`.
fn redirect_caches(command: &mut Command, cache: &Path) {
    command.envs(CACHES.map(|(variable, folder)| (variable, cache.join(folder))));
    command.envs(REMOTE_SWITCHES.map(|variable| (variable, "0")));
    for variable in REMOTE_CACHES {
        command.env_remove(variable);
    }
}

/// The variables of the caches that a program may use, to judge by words in its text, each with its folder.
pub fn likely_caches(text: &str) -> Vec<(&'static str, &'static str)> {
    let is_named = |(variable, folder): &(&str, &str)| {
        let is_torchs = variable.starts_with("TORCH") || *variable == "TRITON_CACHE_DIR";
        text.contains(&folder.replace('-', "_"))
            || text.contains(folder)
            || is_torchs && text.contains("torch")
    };
    CACHES.into_iter().filter(is_named).collect()
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn users_cache_folder() -> Option<PathBuf> {
    variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

/// For a path in a private cache that stands for one in the user's cache folder: the program's
/// folder within ours, and the place of that when the user runs the program.
pub fn usual_place(path: &Path) -> Option<(PathBuf, PathBuf)> {
    let own = path.strip_prefix(XDG_FOLDER).ok()?.iter().next()?;
    Some((Path::new(XDG_FOLDER).join(own), users_cache_folder()?.join(own)))
}

/// The user's stores of downloads that a private cache folder would hide, each with its variable.
pub fn downloads() -> impl Iterator<Item = (&'static str, PathBuf)> {
    DOWNLOADS.into_iter().filter_map(|(own, others, place)| {
        let is_moved = others.iter().chain([&own]).any(|name| variable(name).is_some());
        let path = users_cache_folder()?.join(place);
        (!is_moved && path.exists()).then_some((own, path))
    })
}

/// Where the compilers keep their caches when the user runs them. `used` names the folders that they
/// have filled within a private cache.
pub fn users_caches(used: &[String]) -> Vec<PathBuf> {
    let uses_inductor = used.iter().any(|folder| folder == "inductor");
    let place_of = |folder: &String| {
        let row = CACHES.iter().find(|(_, own)| own == folder);
        row.and_then(|(name, _)| variable(name)).or_else(|| match folder.as_str() {
            // Inductor has Triton keep its cache within its own.
            "triton" if uses_inductor => None,
            "triton" => variable("TRITON_HOME").or_else(std::env::home_dir),
            "inductor" => Some(std::env::temp_dir()),
            "numba" => std::env::current_dir().ok(),
            _ => users_cache_folder(),
        })
    };
    used.iter().filter_map(place_of).collect()
}
