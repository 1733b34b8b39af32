//! The faked devices: how many there are, and what `attributes.txt` says of them.

use std::ffi::c_int;

/// CUDA 13.9, which any runtime up to release 13 accepts.
pub const CUDA_VERSION: c_int = 13_090;

pub const THREADS_PER_BLOCK: c_int = 1;
pub const REGISTERS_PER_BLOCK: c_int = 12;
pub const CLOCK_RATE: c_int = 13;
pub const PCI_BUS: c_int = 33;
pub const MEMORY_CLOCK_RATE: c_int = 36;
pub const THREADS_PER_MULTIPROCESSOR: c_int = 39;
pub const MAJOR: c_int = 75;
pub const MINOR: c_int = 76;
pub const SHARED_MEMORY_PER_MULTIPROCESSOR: c_int = 81;
pub const BLOCKS_PER_MULTIPROCESSOR: c_int = 106;
pub const RESERVED_SHARED_MEMORY: c_int = 111;

/// forkcheck sets the variable to the architecture and the number of devices, as in `sm_90 2`.
fn choice() -> (String, usize) {
    let words = std::env::var("FORKCHECK_FAKE_GPU").unwrap_or_default();
    let (architecture, count) = words.split_once(' ').unwrap_or(("sm_90", "1"));
    (architecture.to_owned(), count.parse().unwrap_or(1))
}

/// The table's cell for the chosen architecture, in the row that begins with `key`.
fn cell(key: &str) -> Option<&'static str> {
    // The cells are counted from the right, as a row of an attribute has its name too.
    let row = |key: &str| {
        let is_it = |line: &&str| line.strip_prefix(key).is_some_and(|rest| rest.starts_with(' '));
        Some(include_str!("attributes.txt").lines().find(is_it)?.split_whitespace().rev())
    };
    let (architecture, _) = choice();
    row(key)?.nth(row("architecture")?.position(|name| name == architecture)?)
}

/// A device, by its place in the machine. `CUDA_VISIBLE_DEVICES` does not change that.
#[derive(Clone, Copy, PartialEq)]
pub struct Device(pub usize);

impl Device {
    pub fn all() -> impl ExactSizeIterator<Item = Device> {
        (0..choice().1).map(Device)
    }

    /// The devices that CUDA shows, in its order. The list ends before an entry that names none.
    pub fn visible() -> Vec<Device> {
        let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else {
            return Device::all().collect();
        };
        let named = |entry: &str| match entry.parse::<usize>() {
            Ok(index) => Device::all().nth(index),
            Err(_) => Device::all().find(|it| entry.len() > 4 && it.uuid_text().starts_with(entry)),
        };
        let found = Vec::from_iter(list.split(',').map(str::trim).map_while(named));
        // A list that was meant for a real machine still shows one device.
        let names_real_one =
            list.trim().starts_with(|c: char| c.is_ascii_digit() || c == 'G' || c == 'M');
        if found.is_empty() && names_real_one { vec![Device(0)] } else { found }
    }

    pub fn attribute(self, number: c_int) -> Option<c_int> {
        let value: c_int = cell(&number.to_string())?.parse().ok()?;
        Some(if number == PCI_BUS { value + self.0 as c_int } else { value })
    }

    /// For an attribute that this file names.
    pub fn get(self, number: c_int) -> c_int {
        self.attribute(number).expect("attributes.txt has the attribute")
    }

    pub fn name(self) -> String {
        cell("name").unwrap_or_default().replace('_', " ")
    }

    pub fn memory(self) -> usize {
        cell("memory").and_then(|bytes| bytes.parse().ok()).expect("attributes.txt has the memory")
    }

    pub fn uuid(self) -> [u8; 16] {
        let mut uuid = [0xfc; 16];
        uuid[0] -= self.0 as u8;
        uuid
    }

    pub fn uuid_text(self) -> String {
        format!("GPU-{:02x}fcfcfc-fcfc-fcfc-fcfc-fcfcfcfcfcfc", self.uuid()[0])
    }

    pub fn bus_id(self) -> String {
        const PCI_DEVICE: c_int = 34;
        format!("0000:{:02X}:{:02X}.0", self.get(PCI_BUS), self.get(PCI_DEVICE))
    }
}
