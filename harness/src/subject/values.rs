//! Checks a subject's version, and the values of its options.

use std::path::{Path, PathBuf};

use super::{Kind, packaged};
use crate::input::{self, InputError};
use crate::text;

pub fn check_version(kind: &Kind, version: &str) -> Result<(), InputError> {
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let plain = version.chars().all(|c| c.is_ascii_alphanumeric() || ".+".contains(c));
    match (kind, major.filter(|_| plain && version.len() <= 40)) {
        (Kind::Wasmtime, _) => {
            Err(InputError::new("wasmtime is embedded, and has only one version"))
        }
        (_, None) => Err(InputError::new(format!("`{version}` is not a version"))
            .help("write a release's number, as in `triton@3.1.0` or `nvrtc@12.9.86`")),
        (Kind::Triton, Some(..3)) => Err(InputError::new("forkcheck needs Triton 3.0.0 or later")),
        (Kind::Nvrtc, Some(..11)) => Err(InputError::new("NVRTC's wheels begin with release 11")),
        _ => Ok(()),
    }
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

pub fn check_value(
    kind: &Kind,
    key: &str,
    value: String,
    base: &Path,
) -> Result<String, InputError> {
    let lowered = value.to_lowercase();
    let follows = |prefix: &str, allowed: fn(&u8) -> bool| {
        let rest = lowered.strip_prefix(prefix);
        rest.is_some_and(|rest| !rest.is_empty() && rest.as_bytes().iter().all(allowed))
    };
    let (valid, help) = match (kind, key) {
        (Kind::Wasmtime, "parallel") => {
            (lowered == "true" || lowered == "false", text::suggest(&value, ["true", "false"]))
        }
        (Kind::Triton, "target") => (
            follows("cuda:", u8::is_ascii_digit) || follows("hip:gfx", u8::is_ascii_hexdigit),
            "write a target such as `cuda:90` or `hip:gfx942`".to_owned(),
        ),
        (Kind::Packaged(_), "layer") => {
            (packaged::LAYERS.contains(&lowered.as_str()), text::suggest(&value, packaged::LAYERS))
        }
        (Kind::Nvrtc, "arch") => {
            (follows("sm_", u8::is_ascii_alphanumeric), "write one such as `sm_90`".to_owned())
        }
        (Kind::Nvrtc, "library") => {
            let path = input::resolve(base, &value);
            return match super::locate::nvrtc_at(&path) {
                Some(library) => Ok(library.to_string_lossy().into_owned()),
                None => Err(input::missing_file("NVRTC library at", &value, &path)),
            };
        }
        _ => return Ok(value),
    };
    if !valid {
        return Err(InputError::new(format!("`{value}` is not a value for `{key}`")).help(help));
    }
    Ok(lowered)
}
