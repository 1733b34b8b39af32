//! Finds a subject on this machine without loading it.

use super::builtin::compiler::Wanted;
use super::interpreter::Interpreter;
use super::launch::{Host, Launch};
use super::release::Release;
use super::spec::{Spec, SubjectKind};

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
            let wanted = Wanted {
                name: &spec.name,
                package: spec.package(),
                options: &spec.options,
                release: release.as_ref().map(|release| &*release.folder),
                names_python: spec.python.is_some(),
                find_python: &|| Interpreter::find(spec.python.as_deref()),
            };
            builtin.compiler.locate(&wanted).map(Host::Builtin)
        }
        SubjectKind::Adapter(adapter) => Interpreter::find(spec.python.as_deref())
            .map(|found| Host::Adapter { python: found.executable, adapter: adapter.clone() }),
    };
    match host {
        Ok(host) => Presence::Found(Launch {
            name: spec.name.clone(),
            options: spec.options_here(),
            host,
            fake_gpu: spec.fake_gpu,
        }),
        Err(why) => Presence::Absent(why),
    }
}
