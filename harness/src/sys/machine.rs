//! The machine that a run was made on. The GPU is read from files, so no driver is initialised.

use crate::model::Machine;

pub fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    name.trim().to_owned()
}

pub fn this_machine() -> Machine {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let cards =
        glob::glob("/proc/driver/nvidia/gpus/*/information").into_iter().flatten().flatten();
    let model = |card: std::path::PathBuf| {
        let facts = read(card.to_str()?)?;
        Some(facts.lines().find_map(|line| line.strip_prefix("Model:"))?.trim().to_owned())
    };
    let is_version =
        |word: &&str| word.contains('.') && word.chars().all(|c| c == '.' || c.is_ascii_digit());
    let driver = read("/proc/driver/nvidia/version")
        .and_then(|text| Some(format!("NVIDIA {}", text.split_whitespace().find(is_version)?)))
        .or_else(|| Some(format!("amdgpu {}", read("/sys/module/amdgpu/version")?.trim())));
    Machine {
        kernel: read("/proc/sys/kernel/osrelease")
            .map(|release| format!("Linux {}", release.trim())),
        libc: crate::sys::libc_version(),
        gpus: cards.filter_map(model).collect(),
        driver,
    }
}

/// What a user can do when ptrace is refused. `other_user` owns the process, if we do not.
pub fn how_to_allow_ptrace(other_user: Option<u32>) -> String {
    const CONTAINER: &str = "a container needs `--cap-add SYS_PTRACE`";
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        "3" => "Yama's `ptrace_scope` is 3, which forbids ptrace until the machine is restarted"
            .to_owned(),
        _ if let Some(owner) = other_user => {
            format!("ptrace needs the process's own user ({owner}) or `sudo`; {CONTAINER}")
        }
        "1" | "2" => format!(
            "use `sudo`, or allow ptrace with `sudo sysctl kernel.yama.ptrace_scope=0`; {CONTAINER}"
        ),
        _ => format!("allow ptrace by running forkcheck with `sudo`; {CONTAINER}"),
    }
}
