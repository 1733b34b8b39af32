//! What a test may need. `FORKCHECK_REQUIRE=all`, as `ci/test` sets it, turns absence into failure.

use std::path::PathBuf;

pub fn releases() -> PathBuf {
    let set = |name| std::env::var_os(name).map(PathBuf::from);
    let cache =
        set("XDG_CACHE_HOME").unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
    set("FORKCHECK_HOME").unwrap_or(cache.join("forkcheck")).join("releases")
}

/// Whether this is the emulated machine of `ci/arm`.
pub fn is_emulated() -> bool {
    std::env::var_os("FORKCHECK_EMULATED").is_some()
}

pub fn is_met(need: &str) -> bool {
    let required = std::env::var("FORKCHECK_REQUIRE").is_ok_and(|names| names == "all");
    match need {
        // Too long for every run: `ci/soak` and `ci/compilers` ask for these by name.
        "time" => false,
        // Each takes half a minute or more under an emulator, and `ci/arm` has an hour for all.
        "speed" => std::env::var_os("FORKCHECK_SKIP_SLOW").is_none(),
        // Not every machine has these, and no script of ours installs them.
        "micromamba" => which::which(need).is_ok(),
        "no-gpu" => !std::path::Path::new("/dev/nvidiactl").exists(),
        "veth" => {
            let words = "--user --map-root-user --net ip link add name a type veth peer name b";
            let made = std::process::Command::new("unshare").args(words.split(' ')).output();
            made.is_ok_and(|made| made.status.success())
        }
        // arm64's kernel does not tell a tracer the first argument of a call that has failed with EINTR.
        "resumed-calls" => cfg!(not(target_arch = "aarch64")),
        // Triton has wheels for arm64 from 3.5.0 on.
        "triton@3.1.0" | "triton@3.2.0" if cfg!(target_arch = "aarch64") => false,
        _ if required => true,
        "network" => false,
        release if release.contains('@') => releases().join(release).exists(),
        program => which::which(program).is_ok(),
    }
}
