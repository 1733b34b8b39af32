//! The line of an instruction, from a code object's table.

/// The formats that CPython's `Objects/lnotab_notes.txt` and `InternalDocs/code_objects.md` describe.
#[derive(Clone, Copy)]
pub enum LineTable {
    /// Up to 3.9: pairs of a step in the instructions and a step in the lines.
    Increments,
    /// 3.10: pairs of a range's length and a step in the lines.
    Ranges,
    /// From 3.11 on: entries of varying size, which also hold columns.
    Locations,
}

impl LineTable {
    /// How many lines below its function's first the instruction lies that is `offset` bytes in.
    /// `None` for an instruction that has no line.
    pub fn distance(self, table: &[u8], offset: i64) -> Option<i64> {
        if offset < 0 {
            return Some(0);
        }
        let pairs = table.as_chunks().0.iter();
        let pairs = pairs.map(|&[bytes, lines]| (i64::from(bytes), i64::from(lines as i8)));
        match self {
            LineTable::Increments => Some(by_increments(pairs, offset)),
            LineTable::Ranges => {
                const NO_LINE: i64 = -128;
                let step = |lines| Some(lines).filter(|&lines| lines != NO_LINE);
                by_ranges(pairs.map(|(bytes, lines)| (bytes, step(lines))), offset)
            }
            LineTable::Locations => {
                // Only the first byte of an entry has its top bit set.
                by_ranges(table.chunk_by(|_, next| next & 0x80 == 0).map(location), offset)
            }
        }
    }
}

fn by_increments(steps: impl Iterator<Item = (i64, i64)>, offset: i64) -> i64 {
    let (mut start, mut line) = (0, 0);
    for (bytes, lines) in steps {
        start += bytes;
        if start > offset {
            break;
        }
        line += lines;
    }
    line
}

fn by_ranges(ranges: impl Iterator<Item = (i64, Option<i64>)>, offset: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for (bytes, lines) in ranges {
        end += bytes;
        line += lines.unwrap_or(0);
        if end > offset {
            return lines.map(|_| line);
        }
    }
    None
}

/// The bytes of instructions that an entry covers, and its step in the lines.
fn location(entry: &[u8]) -> (i64, Option<i64>) {
    let (form, instructions) = (i64::from(entry[0] >> 3 & 15), i64::from(entry[0] & 7) + 1);
    let lines = match form {
        0..=9 => Some(0),
        10..=12 => Some(form - 10),
        13 | 14 => Some(signed_number(&entry[1..])),
        _ => None,
    };
    (2 * instructions, lines)
}

/// Six bits in each byte, the lowest first. Bit 6 says that more follow, and the lowest is the sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let mut number = 0;
    for (index, &byte) in bytes.iter().take(6).enumerate() {
        number |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
}
