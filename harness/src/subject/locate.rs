//! Finds a subject on this machine without loading it.

use std::path::{Path, PathBuf};

use super::builtin::Installation;
use super::launch::{Host, Launch};
use super::python::Interpreter;
use super::{Release, Spec, SubjectKind};

#[derive(Debug)]
pub enum Presence {
    Found(Launch),
    NotInstalled(Release),
    /// Says what is missing and how to get it.
    Absent(String),
}

/// Cheap enough to call while tests are listed: it looks at files, and at most starts Python.
pub fn locate(spec: &Spec) -> Presence {
    if let Some(Err(feature)) = spec.builtin().and_then(|builtin| builtin.loader) {
        return Presence::Absent(format!("forkcheck was built without its `{feature}` feature"));
    }
    let release = match spec.version.as_deref().map(|version| Release::of(spec, version)) {
        Some(Ok(release)) if !release.is_installed() => return Presence::NotInstalled(release),
        Some(Ok(release)) => Some(release),
        Some(Err(why)) => return Presence::Absent(why),
        None => None,
    };
    let host = match &spec.kind {
        SubjectKind::Registered => Ok(Host::Registered),
        SubjectKind::Builtin(builtin) => {
            builtin.compiler.locate(spec, release.as_ref()).map(Host::Builtin)
        }
        SubjectKind::Adapter(adapter) => Interpreter::find(spec.python.as_deref())
            .map(|found| Host::Adapter { python: found.executable, adapter: adapter.clone() }),
    };
    match host {
        Ok(host) => Presence::Found(Launch {
            name: spec.name.clone(),
            options: spec.options_here(),
            host,
            has_fake_gpu: spec.has_fake_gpu,
        }),
        Err(why) => Presence::Absent(why),
    }
}

pub fn matching(folder: &Path, pattern: &str) -> impl DoubleEndedIterator<Item = PathBuf> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect::<Vec<_>>().into_iter()
}

/// The installation of a built-in compiler's Python package, and the package's folder.
pub fn python_package(
    spec: &Spec,
    release: Option<&Release>,
) -> Result<(Installation, PathBuf), String> {
    let (name, package) = (&spec.name, spec.package());
    let (python, folder) = match release {
        Some(release) => {
            // A package that a `.pth` file adds lies deeper.
            let places =
                ["", "*/*/"].map(|within| format!("lib/*/site-packages/{within}{package}"));
            (
                release.python(),
                places.iter().find_map(|place| matching(&release.folder, place).next()),
            )
        }
        None => {
            let python = Interpreter::find(spec.python.as_deref())?;
            (python.executable.clone(), python.package(package).first().cloned())
        }
    };
    let folder = folder.ok_or_else(|| {
        let shown = python.display();
        format!("no {package} in {shown}; use `{name}@VERSION` to install a release, or `{name},python=PATH`")
    })?;
    Ok((Installation { python: Some(python), file: None, is_pinned: release.is_some() }, folder))
}
