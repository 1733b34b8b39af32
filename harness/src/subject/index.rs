//! The releases of a subject that the package index has. pip is asked, so its settings apply.

use std::collections::BTreeSet;
use std::process::Command;

use super::interpreter::Interpreter;
use super::release::distribution;
use super::spec::Spec;
use super::version::release_of;

/// The final releases from `oldest` on that have a wheel for this machine, oldest first.
pub fn published(spec: &Spec, oldest: &str) -> Result<Vec<String>, String> {
    // NVRTC has had another name for each major release.
    let names = BTreeSet::from([oldest, "12", "13"].map(|version| distribution(spec, version)));
    let mut versions = Vec::new();
    for name in names {
        let own = |version: &String| distribution(spec, version) == name;
        versions.extend(listed(spec, &name)?.into_iter().filter(own));
    }
    versions.retain(|version| release_of(version) >= release_of(oldest));
    versions.sort_by_key(|version| release_of(version));
    // `2.9.0` and `2.9.0+cpu` are two builds of one release.
    versions.dedup_by_key(|version| release_of(version));
    Ok(versions)
}

fn listed(spec: &Spec, name: &str) -> Result<Vec<String>, String> {
    let (python, uv) = (Interpreter::find(spec.python.as_deref())?, which::which("uv").ok());
    let mut pip = match &uv {
        _ if !python.package("pip").is_empty() => Command::new(&python.executable),
        Some(uv) => Command::new(uv),
        None => return Err("listing releases needs pip or uv".to_owned()),
    };
    match python.package("pip").is_empty() {
        true => pip.args(["tool", "run", "--python"]).arg(&python.executable).arg("pip"),
        false => pip.args(["-m", "pip"]),
    };
    // uv will install the releases, so pip must list those of uv's index.
    for (theirs, ours) in [("UV_INDEX_URL", "PIP_INDEX_URL"), ("UV_DEFAULT_INDEX", "PIP_INDEX_URL")]
    {
        pip.envs(std::env::var_os(theirs).filter(|_| uv.is_some()).map(|url| (ours, url)));
    }
    pip.args(["index", "versions", "--disable-pip-version-check", "--only-binary", ":all:", name]);
    let output = crate::protocol::probe::output_of(&pip).unwrap_or_default();
    let line = output.lines().find_map(|line| line.strip_prefix("Available versions:"));
    let line = line.ok_or_else(|| {
        format!("`pip index versions {name}` lists no release; is the index in reach?")
    })?;
    Ok(line.split(',').map(|version| version.trim().to_owned()).collect())
}
