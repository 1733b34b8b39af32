//! Reads from a compiled binary which kernels it has, and what each needs. Inductor picks what to
//! compile next by these numbers, so they must be the true ones.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};

#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub registers: c_int,
    pub shared_bytes: c_int,
    pub local_bytes: c_int,
    /// The most threads of a block, if the source has set a bound.
    pub threads: Option<c_int>,
}

pub const MAGIC: &[u8] = b"\x7fELF";
pub const HEADER_SIZE: usize = 64;
const SECTION_HEADER_SIZE: usize = 64;
const SYMBOL_SIZE: usize = 24;

/// A little-endian number of `size` bytes.
fn number(bytes: &[u8], at: usize, size: usize) -> Option<usize> {
    Some(bytes.get(at..at + size)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

/// How much of a binary must be read, by its header. The table of sections comes after them.
pub fn length(header: &[u8]) -> Option<usize> {
    Some(number(header, 40, 8)? + number(header, 60, 2)? * SECTION_HEADER_SIZE)
}

struct Elf<'a> {
    /// The size of each section, and its bytes if the file has them.
    sections: BTreeMap<&'a [u8], (usize, &'a [u8])>,
}

fn name_at(names: &[u8], offset: usize) -> Option<&[u8]> {
    Some(CStr::from_bytes_until_nul(names.get(offset..)?).ok()?.to_bytes())
}

impl<'a> Elf<'a> {
    fn parse(file: &'a [u8]) -> Option<Elf<'a>> {
        let table = file.get(number(file, 40, 8)?..length(file)?)?;
        let read = |header: &[u8]| {
            let (start, size) = (number(header, 24, 8)?, number(header, 32, 8)?);
            Some((size, file.get(start..start + size).unwrap_or_default()))
        };
        let headers = || table.chunks(SECTION_HEADER_SIZE);
        let (_, names) = read(headers().nth(number(file, 62, 2)?)?)?;
        let named = |header| Some((name_at(names, number(header, 0, 4)?)?, read(header)?));
        Some(Elf { sections: headers().map(named).collect::<Option<_>>()? })
    }

    fn section(&self, start: &str, kernel: &[u8]) -> (usize, &'a [u8]) {
        self.sections.get(&*[start.as_bytes(), kernel].concat()).copied().unwrap_or_default()
    }

    fn symbol(&self, index: usize) -> Option<&'a [u8]> {
        let offset = number(self.section(".symtab", b"").1, index * SYMBOL_SIZE, 4)?;
        name_at(self.section(".strtab", b"").1, offset)
    }

    fn needs(&self, kernel: &[u8]) -> Needs {
        const MOST_THREADS: u8 = 0x05;
        const REQUIRED_THREADS: u8 = 0x10;
        const STACK_SIZE: u8 = 0x12;
        const REGISTERS: u8 = 0x2f;
        // A fact in the common section is the number of a kernel's symbol, and then a value.
        let common = |wanted: u8| {
            let mut all =
                facts(self.section(".nv.info", b"").1).filter(|(kind, _)| *kind == wanted);
            let own = all.find(|(_, value)| {
                number(value, 0, 4).and_then(|it| self.symbol(it)) == Some(kernel)
            });
            own.and_then(|(_, value)| number(value, 4, 4)).unwrap_or_default() as c_int
        };
        let mut own = facts(self.section(".nv.info.", kernel).1);
        let bound = own.find(|(kind, _)| [MOST_THREADS, REQUIRED_THREADS].contains(kind));
        let product =
            |sides: &[u8]| (0..3).filter_map(|side| number(sides, 4 * side, 4)).product::<usize>();
        // From `sm_90` on, the section also counts what the driver reserves.
        let reserved =
            if self.sections.contains_key(&b".nv.shared.reserved.0"[..]) { 1024 } else { 0 };
        Needs {
            registers: common(REGISTERS),
            shared_bytes: self.section(".nv.shared.", kernel).0.saturating_sub(reserved) as c_int,
            local_bytes: common(STACK_SIZE),
            threads: bound.map(|(_, sides)| product(sides) as c_int),
        }
    }
}

/// The records of a `.nv.info` section, each with its kind.
fn facts(mut section: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    const HAS_LENGTH: u8 = 4;
    std::iter::from_fn(move || {
        let (&[format, kind, low, high], rest) = section.split_first_chunk()?;
        let length = if format == HAS_LENGTH { u16::from_le_bytes([low, high]) } else { 0 };
        let (value, rest) = rest.split_at_checked(length.into())?;
        section = rest;
        Some((kind, value))
    })
}

pub fn kernels(file: &[u8]) -> Option<BTreeMap<Vec<u8>, Needs>> {
    let elf = Elf::parse(file)?;
    let names = elf.sections.keys().filter_map(|name| name.strip_prefix(b".text."));
    Some(names.map(|name| (name.to_vec(), elf.needs(name))).collect())
}
