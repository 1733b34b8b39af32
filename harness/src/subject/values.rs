//! Checks a subject's version, and the values of its options.

use std::path::{Path, PathBuf};

use super::builtin::compiler::{Builtin, wrong_value};
use super::version::release_of;
use crate::input::{self, InputError};
use crate::text;

pub fn check_version(builtin: &Builtin, version: &str) -> Result<(), InputError> {
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let major = major.filter(|_| release_of(version).is_some());
    let plain = version.chars().all(|c| c.is_ascii_alphanumeric() || ".+".contains(c));
    if builtin.package.is_none() {
        return Err(InputError::new(format!(
            "{} is embedded, and has only one version",
            builtin.name
        )));
    }
    let Some(major) = major.filter(|_| plain && version.len() <= 40) else {
        let error = InputError::new(format!("`{version}` is not a version"));
        return Err(error.help("write a release's number, as in `triton@3.1.0` or `nvrtc@12.9.86`"));
    };
    builtin.compiler.refuses_release(major).map_or(Ok(()), |why| Err(InputError::new(why)))
}

pub fn interpreter(typed: &str, base: &Path) -> Result<PathBuf, InputError> {
    let path = input::resolve(base, typed);
    let found = match typed.contains('/') {
        _ if path.join("bin/python").is_file() => which::which(path.join("bin/python")),
        true => which::which(&path),
        false => which::which(typed),
    };
    found.map_err(|_| input::missing_file("Python interpreter", typed, &path))
}

/// A user's own subject takes any value.
pub fn check_value(
    builtin: Option<&Builtin>,
    key: &str,
    value: String,
    base: &Path,
) -> Result<String, InputError> {
    let Some(builtin) = builtin else { return Ok(value) };
    match builtin.choices.get(key) {
        Some(choices) if choices.contains(&value.to_lowercase().as_str()) => {
            Ok(value.to_lowercase())
        }
        Some(choices) => Err(wrong_value(key, &value).help(text::suggest(&value, choices))),
        None => builtin.compiler.check_value(key, value, base),
    }
}
