//! The stand-ins of `--fake-gpu`, for NVIDIA's driver and for NVML. Their source is in `fake_gpu`.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, io};

use nix::sys::statvfs::{FsFlags, statvfs};

use super::Device;

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// The name by which a linker finds each library, and its content. A program loads `NAME.1`.
const LIBRARIES: [(&str, &[u8]); 2] = [
    ("libcuda.so", include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"))),
    ("libnvidia-ml.so", include_bytes!(concat!(env!("OUT_DIR"), "/libnvidia-ml.so.1"))),
];

/// What the stand-in says of its device.
pub static DEVICE: LazyLock<Device> =
    LazyLock::new(|| Device { name: "faked GPU".to_owned(), capability: 90, multiprocessors: 132 });

/// Writes the stand-ins into a new folder.
pub fn write(folder: &Path) -> io::Result<()> {
    let refuse = |why: &str| {
        let folder = folder.display();
        Err(io::Error::other(format!(
            "the faked GPU cannot be loaded from {folder}, as {why}; set TMPDIR"
        )))
    };
    fs::create_dir_all(folder)?;
    // The loader would pass over such a folder in silence, and the program would find no GPU.
    if statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC) {
        return refuse("that is mounted with `noexec`");
    }
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;$".contains(byte)) {
        return refuse("LD_LIBRARY_PATH cannot hold that name");
    }
    for (name, content) in LIBRARIES {
        fs::write(folder.join(format!("{name}.1")), content)?;
        symlink(format!("{name}.1"), folder.join(name))?;
    }
    Ok(())
}

/// Has a command find the stand-ins before any other driver, and writes them if `folder` is new.
pub fn offer(command: &mut Command, folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        write(folder)?;
    }
    let set = command.get_envs().find(|(name, _)| *name == SEARCH_PATH);
    let others = set.and_then(|(_, value)| value.map(OsStr::to_owned));
    let mut search = OsString::from(std::path::absolute(folder)?);
    if let Some(others) = others.or(std::env::var_os(SEARCH_PATH)).filter(|path| !path.is_empty()) {
        search.extend([":".as_ref(), others.as_os_str()]);
    }
    command.env(SEARCH_PATH, search);
    Ok(())
}
