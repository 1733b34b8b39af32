//! NVIDIA's GPU. Only `driver` and `hold` initialise it, and only where a step or a user asks.

#[cfg(feature = "cuda")]
pub mod driver;
pub mod fake;
#[cfg(feature = "cuda")]
pub mod hold;

use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::protocol::{self, PROBE_FLAG};

/// The first visible device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    /// The device's compute capability, as in `sm_90`.
    pub capability: u32,
    pub multiprocessors: u32,
}

pub fn has_device_file() -> bool {
    // The second is how WSL offers a GPU.
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|file| Path::new(file).exists())
}

/// Whether a program that asks for the driver by its name may get one that works.
pub fn may_have_driver() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        let search = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let mut folders = std::env::split_paths(&search);
        has_device_file() || folders.any(|folder| folder.join("libcuda.so.1").exists())
    });
    *FOUND
}

/// The device, or why there is none. A throw-away process asks the driver, once.
pub fn device() -> Result<&'static Device, &'static str> {
    static FOUND: LazyLock<Result<Device, String>> = LazyLock::new(|| {
        if !cfg!(feature = "cuda") {
            return Err("forkcheck was built without its `cuda` feature".to_owned());
        }
        if !has_device_file() {
            return Err("this machine has no NVIDIA GPU".to_owned());
        }
        let answer = protocol::probe::output_of(&protocol::this_program(PROBE_FLAG));
        let answer = answer
            .and_then(|text| serde_json::from_str(&text).unwrap_or(Err("no answer".to_owned())));
        answer.map_err(|why| format!("the GPU cannot be used: {why}"))
    });
    FOUND.as_ref().map_err(String::as_str)
}

/// A number of multiprocessors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Share {
    Count(u32),
    Percent(u32),
}

impl Default for Share {
    fn default() -> Share {
        Share::Count(1)
    }
}

impl Share {
    pub fn parse(text: &str) -> Option<Share> {
        match text.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|n| (1..100).contains(n)).map(Share::Percent)
            }
            None => text.parse().ok().filter(|&count| count > 0).map(Share::Count),
        }
    }

    /// How many that is of a device's `total`. It is never all of them.
    pub fn of(self, total: u32) -> Result<u32, String> {
        let count = match self {
            Share::Count(count) => count,
            Share::Percent(percent) => (total * percent / 100).max(1),
        };
        match count {
            0 => Err("there is no multiprocessor to hold".to_owned()),
            _ if count < total => Ok(count),
            _ => Err(format!(
                "holding {count} of the GPU's {total} multiprocessors would leave none to run on"
            )),
        }
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Share::Count(count) => write!(f, "{count}"),
            Share::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Share;

    #[test]
    fn a_share_always_leaves_a_multiprocessor() {
        let of = |text: &str| Share::parse(text).map(|share| share.of(132).ok());
        let expected = [Some(Some(66)), Some(Some(131)), Some(None), None, None, None];
        assert_eq!(["50%", "131", "132", "100%", "0", "-1"].map(of), expected);
    }
}
