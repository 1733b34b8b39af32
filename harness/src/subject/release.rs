//! Where a `NAME@VERSION` lives in the per-user cache, and the commands that put it there.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::Spec;
use super::python::Interpreter;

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
    own.unwrap_or_else(|| spec.package().to_owned())
}

/// One release of a compiler, in a virtual environment of its own.
#[derive(Clone, Debug)]
pub struct Release {
    /// `NAME@VERSION`.
    pub name: String,
    /// The folder appears whole or not at all, by a rename.
    pub folder: PathBuf,
    requirements: Vec<String>,
    base: Option<PathBuf>,
}

impl Release {
    pub fn of(spec: &Spec, version: &str) -> Result<Release, String> {
        let companions = spec.builtin().map_or(&[][..], |builtin| &builtin.companions);
        let own = format!("{}=={version}", distribution(spec, version));
        let requirements =
            [own].into_iter().chain(companions.iter().map(|&name| name.to_owned())).collect();
        let name = format!("{}@{version}", spec.name);
        let folder = match &spec.python {
            Some(python) => {
                let digest = Sha256::digest(python.as_os_str().as_encoded_bytes());
                format!("{name}-{}", &format!("{digest:x}")[..8])
            }
            None => name.clone(),
        };
        let folder = home()?.join("releases").join(folder);
        Ok(Release { name, folder, requirements, base: spec.python.clone() })
    }

    pub fn python(&self) -> PathBuf {
        self.folder.join("bin/python")
    }

    /// False again once the interpreter that it was made from is removed.
    pub fn is_installed(&self) -> bool {
        self.python().exists()
    }

    /// The commands that build the environment in `folder`.
    pub fn commands(&self, folder: &Path) -> Result<Vec<Vec<String>>, String> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let base = text(&Interpreter::find(self.base.as_deref())?.executable);
        let (python, folder) = (text(&folder.join("bin/python")), text(folder));
        let uv = which::which("uv").ok().map(|path| text(&path));
        let (create, mut install) = match &uv {
            Some(uv) => (
                vec![uv, "venv", "--quiet", "--no-project", "--python", &base, &folder],
                vec![uv, "pip", "install", "--compile-bytecode", "--python", &python],
            ),
            None => (
                vec![&base, "-m", "venv", &folder],
                // With -I, a copy on PYTHONPATH cannot pass for the release.
                vec![&python, "-I", "-u", "-m", "pip", "install", "--disable-pip-version-check"],
            ),
        };
        install.extend(["--only-binary", ":all:"]);
        install.extend(self.requirements.iter().map(String::as_str));
        let owned = |words: Vec<&str>| words.into_iter().map(str::to_owned).collect();
        Ok(vec![owned(create), owned(install)])
    }
}
