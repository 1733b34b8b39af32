//! Other releases of Python than the machine's own, from conda-forge.

use std::path::{Path, PathBuf};

use crate::project::Project;

/// The interpreter of packages such as `python=3.14 pytest`. It is installed once, in `target`.
pub fn install(packages: &str) -> PathBuf {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(packages.replace(['=', ' '], "-"));
    let lock = std::fs::File::create(prefix.with_file_name("pythons.lock")).unwrap();
    lock.lock().unwrap();
    let installed = prefix.join("installed");
    if !installed.exists() {
        let project = Project::new();
        let create = "create --quiet --yes --override-channels --channel conda-forge --prefix";
        let mut command = project.command_of("micromamba", create);
        project.start(command.arg(&prefix).args(packages.split(' '))).wait().exits(0);
        std::fs::write(installed, "").unwrap();
    }
    prefix.join("bin/python")
}
