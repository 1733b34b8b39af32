//! The faked GPU of `--fake-gpu`: which devices it shows, and how a program is given it. The library
//! itself is in `fake_gpu`.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use nix::sys::statvfs::{FsFlags, statvfs};
use serde::{Deserialize, Serialize};

use crate::text;

/// The name of the library's file. That of a real driver ends in its release.
pub const FILE: &str = "libcuda.so.1";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"));
/// The other names by which a linker or a program looks for it.
const ALIASES: [&str; 3] = ["libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so"];
const ATTRIBUTES: &str = include_str!("../../fake_gpu/attributes.txt");

/// The devices that a faked GPU shows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FakeDevices {
    /// The number in the name of their architecture, as in `sm_90`.
    pub capability: u32,
    pub count: u32,
}

impl Default for FakeDevices {
    fn default() -> FakeDevices {
        FakeDevices { capability: 90, count: 1 }
    }
}

impl FakeDevices {
    pub const MOST: u32 = 16;

    /// One device of an architecture that the table has.
    pub fn parse(architecture: &str) -> Result<FakeDevices, String> {
        let heading = ATTRIBUTES.lines().find_map(|line| line.strip_prefix("architecture "));
        let known = Vec::from_iter(heading.unwrap_or_default().split_whitespace());
        let found = known.iter().find(|name| name.eq_ignore_ascii_case(architecture.trim()));
        match found.and_then(|name| name.strip_prefix("sm_")?.parse().ok()) {
            Some(capability) => Ok(FakeDevices { capability, count: 1 }),
            None => {
                Err(format!("cannot fake `{architecture}`; choose {}", text::list(known, "or")))
            }
        }
    }

    /// The options that choose these devices, each after a space.
    pub fn flags(self) -> String {
        let (usual, mut flags) = (FakeDevices::default(), " --fake-gpu".to_owned());
        flags.extend(
            (self.capability != usual.capability).then(|| format!("=sm_{}", self.capability)),
        );
        flags.extend((self.count != usual.count).then(|| format!(" --gpus {}", self.count)));
        flags
    }

    /// Has a command load the stand-in before any of NVIDIA's libraries. It is written into `folder`,
    /// if that is new.
    pub fn offer(self, command: &mut Command, folder: &Path) -> io::Result<()> {
        let folder = &std::path::absolute(folder)?;
        if !folder.exists() {
            write(folder)?;
        }
        let searched = [Some(folder.into()), value_for(command, "LD_LIBRARY_PATH")];
        // A space would end an entry of LD_PRELOAD.
        let has_space = folder.as_os_str().as_encoded_bytes().contains(&b' ');
        let library = if has_space { FILE.into() } else { folder.join(FILE).into() };
        let preloaded = [value_for(command, "LD_PRELOAD"), Some(library)];
        for (variable, entries) in [("LD_LIBRARY_PATH", searched), ("LD_PRELOAD", preloaded)] {
            command.env(variable, Vec::from_iter(entries.into_iter().flatten()).join(":".as_ref()));
        }
        command.env("FORKCHECK_FAKE_GPU", format!("sm_{} {}", self.capability, self.count));
        // Some packages ask for the device only where they find a toolkit, and look where PyTorch does.
        let has_toolkit =
            ["CUDA_HOME", "CUDA_PATH"].iter().any(|it| value_for(command, it).is_some())
                || which::which("nvcc").is_ok()
                || Path::new("/usr/local/cuda").exists();
        if !has_toolkit {
            command.env("CUDA_HOME", folder.join("toolkit"));
        }
        Ok(())
    }
}

/// The value that a command will find in a variable, unless that is empty.
pub fn value_for(command: &Command, variable: &str) -> Option<OsString> {
    let set = command.get_envs().find(|(name, _)| *name == variable);
    let value = set.map_or(std::env::var_os(variable), |(_, value)| value.map(OsStr::to_owned));
    value.filter(|value| !value.is_empty())
}

fn write(folder: &Path) -> io::Result<()> {
    let refuse = |why: &str| {
        let folder = folder.display();
        Err(io::Error::other(format!(
            "the faked GPU cannot be loaded from {folder}, as {why}; set TMPDIR"
        )))
    };
    fs::create_dir_all(folder.join("toolkit"))?;
    // The loader would pass over such a folder in silence, and the program would find no GPU.
    if statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC) {
        return refuse("that is mounted with `noexec`");
    }
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;$".contains(byte)) {
        return refuse("LD_LIBRARY_PATH cannot hold that name");
    }
    fs::write(folder.join(FILE), LIBRARY)?;
    ALIASES.iter().try_for_each(|name| symlink(FILE, folder.join(name)))
}
