//! A subject that was found, and the program that loads it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::builtin::compiler::{AgentSetup, Builtin, Installation};
use super::interface::{CACHE_PLACEHOLDER, DEVICE_OPTION, Options};
use super::interpreter::Interpreter;
use crate::gpu;
use crate::gpu::fake::FakeDevices;
use crate::protocol::{self, Request};

const AGENT: (&str, &str) = ("forkcheck_agent.py", include_str!("../../python/forkcheck_agent.py"));
const CUDA: (&str, &str) = ("forkcheck_cuda.py", include_str!("../../python/forkcheck_cuda.py"));
const MULTIPROCESSING: (&str, &str) =
    ("forkcheck_multiprocessing.py", include_str!("../../python/forkcheck_multiprocessing.py"));
const LOCKS: (&str, &str) = ("forkcheck_locks.py", include_str!("../../python/forkcheck_locks.py"));

/// A subject that was found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub(super) name: String,
    pub(super) options: Options,
    pub(super) host: Host,
    pub fake_gpu: Option<FakeDevices>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Host {
    Registered,
    Builtin(Installation),
    Adapter { python: PathBuf, adapter: PathBuf },
}

pub struct PlainAdapter {
    pub python: PathBuf,
    pub source: AdapterSource,
    pub options: Vec<(String, String)>,
}

pub enum AdapterSource {
    File(PathBuf),
    Text(&'static str),
}

impl Launch {
    fn builtin(&self) -> Option<(&'static Builtin, &Installation)> {
        let Host::Builtin(installation) = &self.host else { return None };
        Some((Builtin::find(&self.name)?, installation))
    }

    /// The file that was found for a built-in compiler, such as NVRTC's library.
    pub fn file(&self) -> Option<&Path> {
        self.builtin()?.1.file.as_deref()
    }

    pub fn runs_in_python(&self) -> bool {
        matches!(
            self.host,
            Host::Adapter { .. } | Host::Builtin(Installation { python: Some(_), .. })
        )
    }

    /// The folder of installed packages that holds a built-in Python compiler.
    pub fn packages_folder(&self) -> Option<PathBuf> {
        let (builtin, installation) = self.builtin()?;
        let interpreter = Interpreter::find(Some(installation.python.as_ref()?)).ok()?;
        Some(interpreter.package(builtin.package?).first()?.parent()?.to_owned())
    }

    /// The subject apart from forkcheck's agent. `None` if it is not written in Python.
    pub fn plain_adapter(&self) -> Option<PlainAdapter> {
        let (python, source) = match (&self.host, self.builtin()) {
            (Host::Adapter { python, adapter }, _) => {
                (python, AdapterSource::File(adapter.clone()))
            }
            (_, Some((builtin, Installation { python: Some(python), .. }))) => {
                let whole = builtin.plain_adapter.or(Some(builtin.python_files.first()?.1))?;
                let text = whole.split("\n\n# The fields of `Builtin`").next()?;
                (python, AdapterSource::Text(text))
            }
            _ => return None,
        };
        let options = self.options.0.iter().filter(|(key, _)| key != "python").cloned().collect();
        Some(PlainAdapter { python: python.clone(), source, options })
    }

    /// Whether another release's agent can use the same folder of support files.
    pub fn shares_support(&self) -> bool {
        self.builtin().is_some_and(|(builtin, _)| builtin.target_option.is_none())
    }

    /// Whether the subject's `run` is known to launch on the GPU.
    pub fn launches(&self) -> bool {
        self.builtin().is_some() && self.options.get(DEVICE_OPTION).is_some()
    }

    /// Whether it is worth watching for CUDA, which is a visible part of the shortest cases.
    pub fn may_use_cuda(&self) -> bool {
        self.fake_gpu.is_some() || self.runs_in_python() || gpu::may_have_driver()
    }

    /// The subject as a saved artifact names it. An adapter goes by its file's name.
    pub fn portable_name(&self) -> String {
        self.name.rsplit('/').next().unwrap_or_default().to_owned()
    }

    /// The options that shape a compile and mean the same on any machine: no path, and no target.
    pub fn portable_options(&self) -> Vec<(String, String)> {
        let shapes = |(key, value): &&(String, String)| match self.builtin() {
            Some((builtin, _)) => builtin.compiler.is_portable(key, value),
            None => !value.contains('/'),
        };
        self.options.0.iter().filter(shapes).cloned().collect()
    }

    /// The program of an agent, and the request that has it load the subject.
    pub fn agent_program(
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

        let (mut command, subject) = match (&self.host, self.builtin()) {
            (Host::Adapter { python, adapter }, _) => {
                (python_agent(python, support, &[])?, text(adapter))
            }
            (_, Some((builtin, Installation { python: Some(python), is_pinned, .. }))) => {
                let mut command = python_agent(python, support, &builtin.python_files)?;
                builtin
                    .package
                    .filter(|_| *is_pinned)
                    .inspect(|package| unshadow(&mut command, package));
                (command, text(&support.join(builtin.python_files[0].0)))
            }
            _ => (protocol::this_program(protocol::AGENT_FLAG), self.name.clone()),
        };
        if let Some(((builtin, _), file)) = self.builtin().zip(self.file()) {
            let agent = AgentSetup { command: &mut command, options: &mut options, support, tmp };
            builtin.compiler.point_at(file, agent)?;
        }
        Ok((command, Request::Load { subject, options }))
    }
}

/// Has each Python that a command starts report its locks and its forks. `folder` is an empty one.
pub fn expose_python_locks(command: &mut Command, folder: &Path) -> io::Result<()> {
    fs::write(folder.join(LOCKS.0), LOCKS.1)?;
    fs::write(folder.join("sitecustomize.py"), include_str!("../../python/forkcheck_command.py"))?;
    let users = gpu::fake::value_for(command, "PYTHONPATH");
    let folders =
        std::iter::once(folder.to_owned()).chain(users.iter().flat_map(std::env::split_paths));
    command.env("PYTHONPATH", std::env::join_paths(folders).map_err(io::Error::other)?);
    Ok(())
}

fn python_agent(python: &Path, support: &Path, files: &[(&str, &str)]) -> io::Result<Command> {
    if !support.join(AGENT.0).exists() {
        fs::create_dir(support)?;
        for (name, text) in files.iter().chain([&AGENT, &CUDA, &LOCKS, &MULTIPROCESSING]) {
            fs::write(support.join(name), text)?;
        }
    }
    let mut command = Command::new(python);
    // Unbuffered, so that the last words before a crash or a hang are seen.
    command.arg("-u").arg(support.join(AGENT.0));
    Ok(command)
}

/// Drops the entries of `PYTHONPATH` that would put another copy in a pinned release's place.
fn unshadow(command: &mut Command, package: &str) {
    let path = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let others = std::env::split_paths(&path).filter(|folder| !folder.join(package).is_dir());
    command.env("PYTHONPATH", std::env::join_paths(others).unwrap_or_default());
}
