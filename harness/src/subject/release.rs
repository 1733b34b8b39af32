//! Where a `NAME@VERSION` lives in the per-user cache, and the commands that put it there.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::interpreter::Interpreter;
use super::spec::Spec;
use super::version::release_of;
use crate::sys::files::matching;

/// forkcheck's per-user cache.
pub fn home() -> Result<PathBuf, String> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = set("FORKCHECK_HOME")
        .or_else(|| Some(set("XDG_CACHE_HOME")?.join("forkcheck")))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/forkcheck")))
        .ok_or("there is no home folder to install into; set FORKCHECK_HOME")?;
    std::path::absolute(home).map_err(|error| error.to_string())
}

/// The file to lock while the release in this folder is installed or removed.
pub fn lock_file(folder: &Path) -> std::io::Result<std::fs::File> {
    let (releases, name) =
        (folder.parent().unwrap_or(folder), folder.file_name().unwrap_or_default());
    std::fs::create_dir_all(releases)?;
    std::fs::File::create(releases.join(format!(".{}.lock", name.display())))
}

/// The names of the installed releases.
pub fn installed() -> Vec<String> {
    let entries = home().ok().and_then(|home| home.join("releases").read_dir().ok());
    let mut names: Vec<String> = (entries.into_iter().flatten().flatten())
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| !name.starts_with('.'))
        .collect();
    names.sort();
    names
}

/// The name on the index of a subject's release.
pub fn distribution(spec: &Spec, version: &str) -> String {
    let own = spec.builtin().and_then(|builtin| builtin.compiler.distribution(version));
    let usual = spec.builtin().and_then(|builtin| builtin.distribution);
    own.unwrap_or_else(|| usual.unwrap_or(spec.package()).to_owned())
}

/// One release of a compiler, in a virtual environment of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    /// `NAME@VERSION`.
    pub name: String,
    /// The folder appears whole or not at all, by a rename.
    pub folder: PathBuf,
    distribution: String,
    version: String,
    companions: Vec<String>,
    base: Option<PathBuf>,
}

impl Release {
    pub fn of(spec: &Spec, version: &str) -> Result<Release, String> {
        let companions = spec.builtin().into_iter().flat_map(|builtin| &builtin.companions);
        let companions = companions.map(|&name| name.to_owned()).collect();
        let name = format!("{}@{version}", spec.name);
        let folder = match &spec.python {
            Some(python) => {
                let digest = Sha256::digest(python.as_os_str().as_encoded_bytes());
                format!("{name}-{}", &format!("{digest:x}")[..8])
            }
            None => name.clone(),
        };
        let folder = home()?.join("releases").join(folder);
        let (distribution, version) = (distribution(spec, version), version.to_owned());
        Ok(Release { name, folder, distribution, version, companions, base: spec.python.clone() })
    }

    pub fn python(&self) -> PathBuf {
        self.folder.join("bin/python")
    }

    /// False again once the interpreter that the release was made from is removed.
    pub fn is_installed(&self) -> bool {
        self.python().exists() && self.check_version_in(&self.folder).is_ok()
    }

    /// Checks that an environment holds this very release. An installer's settings can override a pin.
    pub fn check_version_in(&self, environment: &Path) -> Result<(), String> {
        let prefix = format!("{}-", self.distribution.replace('-', "_"));
        let metadata = matching(environment, &format!("lib/*/site-packages/{prefix}*.dist-info"));
        let version_of =
            |folder: PathBuf| Some(folder.file_stem()?.to_str()?[prefix.len()..].to_owned());
        let is_right = |found: &str| match self.version.split_once('+') {
            Some((_, build)) if !found.ends_with(&build.to_lowercase()) => false,
            _ => release_of(found) == release_of(&self.version),
        };
        match &Vec::from_iter(metadata.filter_map(version_of))[..] {
            [found] if is_right(found) => Ok(()),
            [] => Err(format!("the installer left {} out", self.distribution)),
            found => Err(format!("the installer's settings chose {} instead", found.join(" and "))),
        }
    }

    /// The ways to build the environment in `folder`, as commands, in the order in which to try them.
    ///
    /// The user's settings name the package index, but may also override or constrain a version. uv
    /// cannot be told to obey only the first, so it is tried with all of its settings, then without
    /// the project's, and then with none.
    pub fn recipes(&self, folder: &Path) -> Result<Vec<Vec<Vec<String>>>, String> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let base = text(&Interpreter::find(self.base.as_deref())?.executable);
        let (python, folder) = (text(&folder.join("bin/python")), text(folder));
        let pin = format!("{}=={}", self.distribution, self.version);
        let mut wanted = vec!["--only-binary", ":all:", &pin];
        wanted.extend(self.companions.iter().map(String::as_str));
        let owned =
            |parts: &[&[&str]]| Vec::from_iter(parts.concat().into_iter().map(str::to_owned));
        let Ok(uv) = which::which("uv").map(|path| text(&path)) else {
            // With -I, a copy on PYTHONPATH cannot pass for the release.
            let pip = [&python, "-I", "-u", "-m", "pip", "install", "--disable-pip-version-check"];
            return Ok(vec![vec![
                owned(&[&[&base, "-m", "venv", &folder]]),
                owned(&[&pip, &wanted]),
            ]]);
        };
        let create =
            [&uv, "venv", "--quiet", "--no-project", "--no-config", "--python", &base, &folder];
        let install = [&uv, "pip", "install", "--compile-bytecode", "--python", &python];
        let settings: [&[&str]; 3] = [&[], &["--project", &folder], &["--no-config"]];
        Ok(settings
            .map(|settings| vec![owned(&[&create]), owned(&[&install, settings, &wanted])])
            .into())
    }
}
