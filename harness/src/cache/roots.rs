//! Where a cache is: in forkcheck's folder, and at the paths that a program uses whatever it is told.

use std::io;
use std::path::{Path, PathBuf};

use crate::sys::files::real_path;

/// In the path of a program's own cache, this stands for the temporary folder of the run.
pub const TMP_PLACEHOLDER: &str = "$TMPDIR";

#[derive(Clone, Default)]
pub struct Roots {
    /// As the kernel names them, with forkcheck's folder first. The others may be files, or absent.
    paths: Vec<PathBuf>,
    /// What operations call each of the others.
    labels: Vec<String>,
}

/// What operations call one of a program's own caches. No path within forkcheck's folder begins so.
pub fn label(cache: &Path) -> String {
    let in_home = std::env::home_dir().and_then(|home| cache.strip_prefix(home).ok());
    match in_home {
        Some(rest) => format!("~/{}", rest.display()),
        None if cache.starts_with(TMP_PLACEHOLDER) => cache.display().to_string(),
        None => Path::new(".").join(cache).display().to_string(),
    }
}

impl Roots {
    pub fn of(folder: &Path) -> io::Result<Roots> {
        Ok(Roots { paths: vec![folder.canonicalize()?], labels: Vec::new() })
    }

    /// `tmp` is the temporary folder of the run.
    pub fn with_own(mut self, caches: &[PathBuf], tmp: &Path) -> Roots {
        for cache in caches {
            let in_tmp = cache.strip_prefix(TMP_PLACEHOLDER).map(|rest| tmp.join(rest));
            self.paths.push(real_path(in_tmp.as_ref().unwrap_or(cache)));
            self.labels.push(label(cache));
        }
        self
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    pub fn folder(&self) -> &Path {
        &self.paths[0]
    }

    pub fn own(&self) -> &[PathBuf] {
        &self.paths[1..]
    }

    pub fn contain(&self, path: &Path) -> bool {
        self.paths.iter().any(|root| path.starts_with(root))
    }

    /// The folder that is always there, and that has a path on the cache's file system below it.
    pub fn base_of(&self, path: &Path) -> Option<&Path> {
        let above_own = self.own().iter().filter_map(|own| own.ancestors().nth(1));
        let mut bases = [self.folder()].into_iter().chain(above_own);
        bases.find(|base| path.starts_with(base))
    }

    /// What operations call a path.
    pub fn name(&self, path: &Path) -> String {
        let below = |root: &PathBuf| path.strip_prefix(root).ok();
        let mut roots = self.paths.iter().enumerate();
        match roots.find_map(|(index, root)| Some((index, below(root)?))) {
            Some((0, rest)) if rest.as_os_str().is_empty() => ".".to_owned(),
            Some((0, rest)) => rest.display().to_string(),
            Some((index, rest)) if rest.as_os_str().is_empty() => self.labels[index - 1].clone(),
            Some((index, rest)) => format!("{}/{}", self.labels[index - 1], rest.display()),
            None => format!("(outside)/{}", path.file_name().unwrap_or_default().display()),
        }
    }
}
