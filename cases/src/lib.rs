//! The built-in cases of forkcheck.
//!
//! This crate is a part of `forkcheck`, which is the one to depend on.

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../", $name, ".toml")))),*]
    };
}

/// The name and TOML text of each case, in the order in which they run.
pub static ALL: &[(&str, &str)] = embed![
    "compile-in-child",
    "release-inherited",
    "compile-after-parent",
    "child-exits-normally",
    "run-inherited",
    "grandchild",
    "many-compiles",
    "owner-killed",
    "multiprocessing-child",
    "daemonic-worker",
    "helper-killed",
    "growth",
    "worker-pool",
    "worker-killed",
    "hot-swap",
    "fork-while-pending",
    "saved-artifact",
    "fork-mid-compile",
    "cache-hit",
    "shared-cache-race",
    "cache-deleted-mid-compile",
    "cache-truncated",
    "writer-killed",
    "device-after-compile",
    "device-after-launch",
    "inherited-context",
    "driver-cache",
    "under-contention",
];

#[cfg(test)]
mod tests {
    #[test]
    fn every_case_file_is_embedded() {
        for entry in std::fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap() {
            let file = entry.unwrap().file_name().into_string().unwrap();
            if let Some(stem) = file.strip_suffix(".toml").filter(|stem| *stem != "Cargo") {
                assert!(super::ALL.iter().any(|(name, _)| *name == stem), "{file}");
            }
        }
    }
}
