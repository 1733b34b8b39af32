//! Notes the Python of a program, and the releases of the packages that it imports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::inspect::python;
use crate::model::{Finding, Identity};
use crate::subject::BUILTINS;
use crate::sys::calls::path_use::access_of;
use crate::sys::ptrace::Stopped;
use crate::trace::Observer;

/// It needs the stops of another observer's `Filter::lookups`.
#[derive(Default)]
pub struct ImportRecorder {
    python: Option<String>,
    /// The folder of each installed package that was imported.
    folders: BTreeSet<PathBuf>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Packages {
    python: Option<String>,
    /// Each one's release, by its name for `import`.
    releases: BTreeMap<String, String>,
}

impl Observer for ImportRecorder {
    fn on_filtered_call(&mut self, _: Pid, thread: &mut Stopped) {
        let access = thread.registers().and_then(|call| access_of(thread.tid(), &call));
        let path = access.map(|(path, _)| path).filter(|path| path.ends_with("__init__.py"));
        let Some(folder) = path.as_deref().and_then(Path::parent) else { return };
        let above = folder.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        if above.ends_with("-packages") {
            self.folders.insert(folder.to_owned());
        } else if let Some(release) = above.strip_prefix("python").filter(|_| self.python.is_none())
        {
            self.python = python::version_in(thread.tid()).or(Some(release.to_owned()));
        }
    }
}

/// The release in the name of the `dist-info` folder that lists a package's folder among its files.
fn release_of(package: &Path) -> Option<String> {
    let name = package.file_name()?.to_str()?;
    let mut infos = Vec::from_iter(crate::sys::files::matching(package.parent()?, "*.dist-info"));
    let stem = |info: &Path| Some(info.file_stem()?.to_str()?.to_lowercase());
    infos.retain(|info| stem(info).is_some_and(|stem| stem.contains(&name.to_lowercase())));
    let lists_it = |info: &&PathBuf| {
        let files = std::fs::read_to_string(info.join("RECORD")).unwrap_or_default();
        files.lines().any(|line| line.starts_with(&format!("{name}/__init__.py,")))
    };
    Some(stem(infos.iter().find(lists_it)?)?.split_once('-')?.1.to_owned())
}

impl ImportRecorder {
    pub fn packages(&self) -> Packages {
        let release = |folder: &PathBuf| {
            Some((folder.file_name()?.to_string_lossy().into_owned(), release_of(folder)?))
        };
        Packages {
            python: self.python.clone(),
            releases: self.folders.iter().filter_map(release).collect(),
        }
    }
}

impl Packages {
    /// Names the compilers, and the packages that the findings have a line or a library of.
    pub fn identity(&self, findings: &[&Finding]) -> Identity {
        let is_told = |name: &str| {
            let is_compiler = BUILTINS.iter().any(|builtin| builtin.package == Some(name));
            is_compiler || findings.iter().any(|finding| finding.involves_package(name))
        };
        let told = self.releases.iter().filter(|(name, _)| is_told(name));
        let told = Vec::from_iter(told.map(|(name, release)| format!("{name} {release}")));
        let version = (!told.is_empty()).then(|| told.join(", "));
        Identity { version, python: self.python.clone(), path: None }
    }
}
