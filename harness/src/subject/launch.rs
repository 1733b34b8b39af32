//! How to start the first process of a subject, with its caches turned into a scratch folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Options;
use crate::protocol::{self, Request};

pub const CACHE_VARIABLE: &str = "FORKCHECK_CACHE_DIR";

/// In an option's value, stands for that folder.
pub(super) const CACHE_PLACEHOLDER: &str = "{cache}";

/// Tells `nvrtc` and `triton` that they compile for the GPU that is here, and are to launch on it.
pub const DEVICE_OPTION: &str = "device";

/// Each variable that names a compiler's cache, and its folder within ours.
const CACHES: [(&str, &str); 12] = [
    ("XDG_CACHE_HOME", "xdg"),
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
];

/// These would send Triton to a shared cache, past its folder.
const REMOTE_CACHES: [&str; 2] = ["TRITON_CACHE_MANAGER", "TRITON_REMOTE_CACHE_BACKEND"];

const AGENT: (&str, &str) = ("forkcheck_agent.py", include_str!("../../python/forkcheck_agent.py"));
const CUDA: (&str, &str) = ("forkcheck_cuda.py", include_str!("../../python/forkcheck_cuda.py"));
const LOCKS: (&str, &str) = ("forkcheck_locks.py", include_str!("../../python/forkcheck_locks.py"));
const TRITON: (&str, &str) =
    ("forkcheck_triton.py", include_str!("../../python/forkcheck_triton.py"));

/// A subject that was found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub(super) name: String,
    pub(super) options: Options,
    pub(super) host: Host,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Host {
    Rust,
    Nvrtc { library: PathBuf },
    Triton { python: PathBuf, lld: Option<PathBuf>, pinned: bool },
    Adapter { python: PathBuf, adapter: PathBuf },
    Packaged { python: PathBuf, package: String, adapter: (String, String), pinned: bool },
}

impl Launch {
    pub fn library(&self) -> Option<&Path> {
        match &self.host {
            Host::Nvrtc { library } => Some(library),
            _ => None,
        }
    }

    pub fn is_packaged(&self) -> bool {
        matches!(self.host, Host::Packaged { .. })
    }

    /// Whether its `run` is known to launch on the GPU.
    pub fn launches(&self) -> bool {
        matches!(self.host, Host::Nvrtc { .. } | Host::Triton { .. })
            && self.options.get(DEVICE_OPTION).is_some()
    }

    /// The subject as a saved artifact names it. An adapter goes by its file's name.
    pub fn portable_name(&self) -> String {
        self.name.rsplit('/').next().unwrap_or_default().to_owned()
    }

    /// The options that shape a compile and mean the same on any machine: no path, and no target.
    pub fn portable_options(&self) -> Vec<(String, String)> {
        let shapes = |(key, value): &&(String, String)| match self.host {
            Host::Nvrtc { .. } => key == "flag" && !is_local_flag(value),
            Host::Triton { .. } | Host::Packaged { .. } => false,
            Host::Rust if self.name == "wasmtime" => false,
            Host::Rust | Host::Adapter { .. } => !value.contains('/'),
        };
        self.options.0.iter().filter(shapes).cloned().collect()
    }

    /// The command for an agent, and the request that has it load the subject.
    ///
    /// `support` is for the files that the agent needs. Only two releases of one package may share it.
    pub fn prepare(
        &self,
        cache: &Path,
        tmp: &Path,
        support: &Path,
    ) -> io::Result<(Command, Request)> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut options = self.options.0.clone();
        for (_, value) in &mut options {
            *value = value.replace(CACHE_PLACEHOLDER, &text(cache));
        }

        let (mut command, subject) = match &self.host {
            Host::Rust => (protocol::this_program(protocol::AGENT_FLAG), self.name.clone()),
            Host::Nvrtc { library } => {
                options.iter_mut().for_each(|(_, value)| anchor_flag(value));
                options.push(("library".to_owned(), text(library)));
                (nvrtc_agent(library, tmp, support)?, self.name.clone())
            }
            Host::Triton { python, lld, pinned } => {
                let files = [TRITON, forkcheck_kernels::TRITON_MODULE];
                let mut command = python_agent(python, support, &files)?;
                if let Some(lld) = lld {
                    command.env("TRITON_HIP_LLD_PATH", as_ld_lld(lld, support)?);
                }
                if *pinned {
                    unshadow(&mut command, &self.name);
                }
                (command, text(&support.join(TRITON.0)))
            }
            Host::Packaged { python, package, adapter: (file, source), pinned } => {
                let mut command = python_agent(python, support, &[(file, source)])?;
                if *pinned {
                    unshadow(&mut command, package);
                }
                (command, text(&support.join(file)))
            }
            Host::Adapter { python, adapter } => {
                (python_agent(python, support, &[])?, text(adapter))
            }
        };
        command.env(CACHE_VARIABLE, cache).env("TMPDIR", tmp);
        command.envs(CACHES.map(|(variable, folder)| (variable, cache.join(folder))));
        for variable in REMOTE_CACHES {
            command.env_remove(variable);
        }
        Ok((command, Request::Load { subject, options }))
    }
}

fn python_agent(python: &Path, support: &Path, files: &[(&str, &str)]) -> io::Result<Command> {
    if !support.join(AGENT.0).exists() {
        fs::create_dir(support)?;
        for (name, text) in files.iter().chain([&AGENT, &CUDA, &LOCKS]) {
            fs::write(support.join(name), text)?;
        }
    }
    let mut command = Command::new(python);
    // Unbuffered, so that the last words before a crash or a hang are seen.
    command.arg("-u").arg(support.join(AGENT.0));
    Ok(command)
}

/// lld takes its flavour from the name that it is run by, and Rust's copy has another.
fn as_ld_lld(lld: &Path, support: &Path) -> io::Result<PathBuf> {
    if !lld.ends_with("rust-lld") {
        return Ok(lld.to_owned());
    }
    std::os::unix::fs::symlink(lld, support.join("ld.lld"))?;
    Ok(support.join("ld.lld"))
}

/// Drops the entries of `PYTHONPATH` that would put another copy in a pinned release's place.
fn unshadow(command: &mut Command, package: &str) {
    let path = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let others = std::env::split_paths(&path).filter(|folder| !folder.join(package).is_dir());
    command.env("PYTHONPATH", std::env::join_paths(others).unwrap_or_default());
}

/// cudarc loads `libnvrtc.so` by name, so a link in a folder that is searched first selects it.
fn nvrtc_agent(library: &Path, tmp: &Path, support: &Path) -> io::Result<Command> {
    let library = library.canonicalize()?;
    fs::create_dir(support)?;
    std::os::unix::fs::symlink(&library, support.join("libnvrtc.so"))?;
    for sibling in library.parent().unwrap_or(&library).read_dir()?.flatten() {
        if sibling.file_name().to_string_lossy().starts_with("libnvrtc-builtins") {
            std::os::unix::fs::symlink(sibling.path(), support.join(sibling.file_name()))?;
        }
    }
    let inherited = std::env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let inherited = inherited.iter().flat_map(std::env::split_paths);
    let search = std::env::join_paths([support.to_owned()].into_iter().chain(inherited));
    let mut command = protocol::this_program(protocol::AGENT_FLAG);
    command.env("LD_LIBRARY_PATH", search.map_err(io::Error::other)?);
    // With `--pch`, release 12.9 writes into the working folder.
    command.current_dir(tmp);
    Ok(command)
}

const PATH_FLAGS: [&str; 6] =
    ["-I=", "-I", "--include-path=", "--pre-include=", "-include=", "--pch-dir="];

pub(super) fn names_arch(flag: &str) -> bool {
    flag.starts_with("-arch") || flag.starts_with("--gpu-arch")
}

/// Whether an NVRTC flag belongs to this machine, as a path or a target does.
pub(super) fn is_local_flag(flag: &str) -> bool {
    names_arch(flag)
        || flag.contains("=/")
        || PATH_FLAGS.iter().any(|prefix| flag.starts_with(prefix))
}

/// NVRTC runs in a folder of its own, so the relative paths in its flags are made absolute.
fn anchor_flag(flag: &mut String) {
    let Some(prefix) = PATH_FLAGS.iter().find(|prefix| flag.starts_with(**prefix)) else {
        return;
    };
    let path = crate::input::resolve(Path::new(""), &flag[prefix.len()..]);
    if path.exists() {
        *flag = format!("{prefix}{}", path.display());
    }
}
