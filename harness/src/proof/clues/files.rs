//! What is known of a path that a process polls: who made it, and who has it open.

use std::path::Path;
use std::time::Duration;

use nix::unistd::Pid;

use super::history::{History, Maker};
use crate::inspect::name_of;
use crate::model::{Clue, ClueKind};
use crate::sys::{Status, descriptors, proc};
use crate::text;

/// How long ago the file that a process polls was last changed. `None` if there is no such file.
pub fn age(pid: Pid, path: &Path) -> Option<Duration> {
    let changed = proc::path_for(pid, path).symlink_metadata().ok()?.modified().ok()?;
    Some(changed.elapsed().unwrap_or_default())
}

pub fn describe(pid: Pid, path: &Path, history: Option<&History>) -> Clue {
    let shown = text::shorten(&path.to_string_lossy(), 300);
    let clue =
        |kind, rest: String| Clue { kind, detail: format!("process {pid} polls {shown}{rest}") };
    let Some(age) = age(pid, path) else {
        return clue(ClueKind::PolledFile, ", which does not exist".to_owned());
    };
    if let Some(user) = user_of(path, pid) {
        return clue(ClueKind::PolledFile, format!(", which {user}"));
    }
    let is_lock = path.file_name().is_some_and(|name| is_lock_name(&name.to_string_lossy()));
    let Some(Maker { pid: maker, command, status }) = history.and_then(|it| it.maker_of(path))
    else {
        let kind = if is_lock { ClueKind::UnclaimedFile } else { ClueKind::PolledFile };
        let age = humantime::format_duration(Duration::from_secs(age.as_secs()));
        return clue(
            kind,
            format!(", last changed {age} ago, which no process on this machine has open"),
        );
    };
    let made = format!(", which {} made", name_of(*maker, command));
    match status.get() {
        None => clue(ClueKind::PolledFile, format!("{made}; that process is still alive")),
        Some(&status) => {
            let is_stale = is_lock || status != Status::Exited(0);
            let kind = if is_stale { ClueKind::StaleFile } else { ClueKind::PolledFile };
            clue(kind, format!("{made}; that process {status}, and left it there"))
        }
    }
}

/// Whether a name has `lock` in it, and not only as a part of `block` or `clock`.
fn is_lock_name(name: &str) -> bool {
    let name = name.to_lowercase().replace("block", "").replace("clock", "");
    name.contains("lock") || name.ends_with(".lck")
}

/// The process that holds a lock on a file, or else one that has it open, and which of the two.
fn user_of(path: &Path, poller: Pid) -> Option<String> {
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let users = proc::all().filter_map(|pid| {
        let open = descriptors::by_target(pid).remove(real.to_str()?)?;
        let has_lock = open.iter().any(|descriptor| !descriptor.locks().is_empty());
        (has_lock || pid != poller).then_some((has_lock, pid))
    });
    let (has_lock, pid) = users.max()?;
    let how = if has_lock { "holds a lock on" } else { "has open" };
    Some(format!("{} {how}", name_of(pid, &proc::command_line(pid))))
}
