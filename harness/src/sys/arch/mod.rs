//! All that depends on the CPU. Each architecture has a folder, and all export the same names.

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))
)))]
compile_error!(
    "forkcheck needs x86-64 or arm64 Linux with glibc: it reads /proc and registers directly"
);

#[cfg(target_arch = "aarch64")]
mod arm64;
mod common;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use arm64::*;
pub use common::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
