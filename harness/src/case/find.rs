//! Finds the cases that arguments name: built-in names, files and folders.

use std::path::{Path, PathBuf};

use super::{Case, file};
use crate::input::{self, InputError, Source};
use crate::text;

/// Files that live beside cases and are not cases.
const NOT_CASES: [&str; 4] = ["Cargo.toml", "forkcheck.toml", "pyproject.toml", "ruff.toml"];

const SOURCE_ENDINGS: [&str; 4] = ["py", "cu", "cpp", "wat"];

/// Every built-in case.
fn builtin() -> Vec<Case> {
    forkcheck_cases::ALL.iter().map(embedded).collect()
}

fn embedded(&(name, text): &(&str, &str)) -> Case {
    let parsed = file::parse(name, &Source::new(name, text), Path::new(""));
    parsed.unwrap_or_else(|error| panic!("a built-in case is wrong: {error}"))
}

/// A case that loads the subject, and compiles nothing.
pub fn load_only() -> Case {
    embedded(&("load-only", r#"steps = ["parent: kill"]"#))
}

/// The cases that these arguments name, each once; all built-in ones if there is no argument.
pub fn find(arguments: &[impl AsRef<Path>]) -> Result<Vec<Case>, InputError> {
    if arguments.is_empty() {
        return Ok(builtin());
    }
    let mut cases: Vec<Case> = Vec::new();
    let mut index_of = std::collections::HashMap::new();
    for argument in arguments {
        for case in named(argument.as_ref())? {
            let index = *index_of.entry(case.name.clone()).or_insert(cases.len());
            match cases.get(index) {
                None => cases.push(case),
                Some(twin) if twin.script == case.script && twin.starts == case.starts => {}
                Some(twin) => {
                    let title = format!("two different cases are named `{}`", case.name);
                    let help = format!("rename {} or {}", twin.argument, case.argument);
                    return Err(InputError::new(title).help(help));
                }
            }
        }
    }
    Ok(cases)
}

/// The cases that have one of the tags, or every case if there is no tag.
pub fn tagged(mut cases: Vec<Case>, tags: &[String]) -> Result<Vec<Case>, InputError> {
    let tags = Vec::from_iter(tags.iter().map(|tag| tag.trim().to_lowercase()));
    let known: std::collections::BTreeSet<&String> =
        cases.iter().flat_map(|case| &case.tags).collect();
    if let Some(tag) = tags.iter().find(|tag| !known.contains(tag)) {
        let help = match known.is_empty() {
            true => format!("give a case `tags = [\"{tag}\"]`"),
            false => text::suggest(tag, known),
        };
        return Err(InputError::new(format!("none of these cases has the tag `{tag}`")).help(help));
    }
    cases.retain(|case| tags.is_empty() || case.tags.iter().any(|tag| tags.contains(tag)));
    Ok(cases)
}

fn named(path: &Path) -> Result<Vec<Case>, InputError> {
    let typed = path.to_string_lossy();
    let lowered = typed.trim().to_lowercase();
    if let Some(found) = forkcheck_cases::ALL.iter().find(|(name, _)| *name == lowered) {
        Ok(vec![embedded(found)])
    } else if path.is_dir() {
        files_in(path)?.iter().map(|file| read(file)).collect()
    } else if path.exists() {
        let is_source = path.extension().is_some_and(|ending| {
            SOURCE_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known))
        });
        let help = format!("for a kernel, write `--kernel {typed}`; for an adapter, `-s {typed}`");
        let no_case = InputError::new(format!("{typed} is no case file")).help(help);
        Ok(vec![read(path).map_err(|error| if is_source { no_case } else { error })?])
    } else if typed.contains(['/', '.']) {
        Err(input::missing_file("case file", &typed, &input::resolve(Path::new(""), &typed)))
    } else {
        let names = forkcheck_cases::ALL.iter().map(|(name, _)| name);
        Err(InputError::new(format!("unknown case `{typed}`")).help(text::suggest(&typed, names)))
    }
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>, InputError> {
    let shown = folder.display();
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries =
        entries.map_err(|error| InputError::new(format!("cannot read {shown}: {error}")))?;
    let is_case = |name: &str| {
        // Editors and macOS leave hidden twins of a file beside it.
        let hidden = name.starts_with('.');
        !hidden && name.to_lowercase().ends_with(".toml") && !NOT_CASES.contains(&name)
    };
    let mut files: Vec<PathBuf> = (entries.iter())
        .filter(|entry| is_case(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    if files.is_empty() {
        return Err(InputError::new(format!("the folder {shown} holds no .toml case file")));
    }
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> Result<Case, InputError> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    file::parse(&name, &Source::read(path)?, path.parent().unwrap_or(path))
}
