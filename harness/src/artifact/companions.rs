//! The files that a kernel's file names beside itself: its headers, or the modules that it imports.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use crate::input::Source;

/// Past this, further files are left out, and a rebuild names the first one that it misses.
const LIMIT: usize = 2 << 20;

/// The kernel's own name among the files, and their texts. Names are relative to the deepest folder
/// that holds them all, so that no path of this machine is kept.
pub fn gather((path, source): (&Path, &str)) -> (String, BTreeMap<String, String>) {
    let path = tidy(path);
    let home = path.parent().unwrap_or(&path).to_owned();
    let (mut found, mut size) = (vec![(path.clone(), source.to_owned())], source.len());
    let mut next = 0;
    while let Some((file, text)) = found.get(next) {
        let folders = [file.parent().unwrap_or(&home), &home];
        let locate = |name: String| {
            folders.iter().map(|folder| tidy(&folder.join(&name))).find(|p| p.is_file())
        };
        let named: Vec<PathBuf> = text.lines().flat_map(mentions).filter_map(locate).collect();
        for path in named {
            if found.iter().all(|(known, _)| *known != path)
                && let Ok(Source { text, .. }) = Source::read(&path)
                && size + text.len() <= LIMIT
            {
                size += text.len();
                found.push((path, text));
            }
        }
        next += 1;
    }
    let root = home.ancestors().find(|root| found.iter().all(|(path, _)| path.starts_with(root)));
    let name = |path: &Path| {
        path.strip_prefix(root.unwrap_or(&home)).unwrap_or(path).to_string_lossy().into_owned()
    };
    (name(&path), found.iter().map(|(path, text)| (name(path), text.clone())).collect())
}

/// The relative paths that a line of C++ or Python may refer to.
fn mentions(line: &str) -> Vec<String> {
    let line = line.trim();
    let included =
        line.strip_prefix('#').and_then(|rest| rest.trim_start().strip_prefix("include"));
    if let Some(rest) = included {
        let name = rest.split(['"', '<', '>']).nth(1).filter(|name| !name.starts_with('/'));
        return name.into_iter().map(str::to_owned).collect();
    }
    let words: Vec<&str> =
        line.split([' ', ',', '(', ')']).filter(|word| !word.is_empty()).collect();
    let modules: Vec<String> = match words.as_slice() {
        ["import", names @ ..] => names.iter().map(|name| (*name).to_owned()).collect(),
        ["from", module, "import", names @ ..] => names
            .iter()
            .map(|name| format!("{module}.{name}"))
            .chain([(*module).to_owned()])
            .collect(),
        _ => Vec::new(),
    };
    let paths = modules.iter().map(|module| module.trim_start_matches('.').replace('.', "/"));
    paths.flat_map(|path| [format!("{path}.py"), format!("./{path}/__init__.py")]).collect()
}

/// Resolves `.` and `..` by the letter, as they will be when the files are written out again.
fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(tidied.pop()),
            part => tidied.push(part),
        }
    }
    tidied
}

#[cfg(test)]
mod tests {
    #[test]
    fn headers_are_followed_and_named_without_the_machines_path() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("k")).unwrap();
        for (name, text) in
            [("k/a.h", "# include \"../b.h\""), ("b.h", "#include \"k/a.h\""), ("k/unused.h", "")]
        {
            std::fs::write(root.path().join(name), text).unwrap();
        }
        let (main, files) =
            super::gather((&root.path().join("k/x.cu"), "#include <a.h>\n#include <cstdint>"));
        assert_eq!(main, "k/x.cu");
        assert_eq!(Vec::from_iter(files.keys()), ["b.h", "k/a.h", "k/x.cu"]);
    }
}
