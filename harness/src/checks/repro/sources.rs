//! The files that a script needs beside itself, as far as its text and its arguments name them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use regex_lite::Regex;

use crate::sys::files;
use crate::text;

/// A reproducer is to be pasted into a report.
const BYTE_LIMIT: usize = 256 << 10;
/// Only code is copied, as other files may hold what is not to be sent.
const ENDINGS: [&str; 10] = ["py", "pyx", "pxd", "c", "cc", "cpp", "h", "hpp", "cu", "cuh"];

/// The text of each file, by its path from the script's folder.
pub type Sources = BTreeMap<String, String>;

/// The files of `folder` that a text may import or open.
fn named_in(text: &str, folder: &Path) -> Vec<PathBuf> {
    let pattern = r#"(?m)^\s*(?:import|from)\s+(\w+)|["']([\w./-]+)["']"#;
    let names = Regex::new(pattern).expect("the pattern is valid");
    let mut found = Vec::new();
    for name in names.captures_iter(text).filter_map(|it| it.get(1).or(it.get(2))) {
        let name = Path::new(name.as_str());
        if name.components().all(|part| matches!(part, Component::Normal(_))) {
            found.extend(ENDINGS.map(|ending| name.with_added_extension(ending)));
            found.push(name.to_owned());
            if folder.join(name).join("__init__.py").is_file() {
                found.extend(files::list(&folder.join(name)).iter().map(|file| name.join(file)));
            }
        }
    }
    let is_code =
        |file: &PathBuf| ENDINGS.iter().any(|it| file.extension().is_some_and(|own| own == *it));
    found.retain(|file| is_code(file) && folder.join(file).is_file());
    found
}

/// A script, under the name `name`, and the code beside it that it needs.
pub fn collect(script: &Path, name: &str) -> Result<Sources, String> {
    let folder = script.parent().unwrap_or(Path::new(""));
    let (mut sources, mut open) = (Sources::new(), vec![(name.to_owned(), script.to_owned())]);
    while let Some((name, file)) = open.pop() {
        if sources.contains_key(&name) {
            continue;
        }
        let size = file.metadata().map_or(0, |facts| facts.len() as usize);
        if size + sources.values().map(String::len).sum::<usize>() > BYTE_LIMIT {
            return Err(format!("its code is over {} KiB", BYTE_LIMIT >> 10));
        }
        let text = std::fs::read(&file).ok().as_deref().and_then(text::from_file);
        let text = text.ok_or_else(|| format!("{} cannot be read as text", file.display()))?;
        let others = named_in(&text, folder).into_iter().filter(|it| folder.join(it) != script);
        open.extend(others.map(|it| (it.display().to_string(), folder.join(it))));
        sources.insert(name, text);
    }
    Ok(sources)
}
