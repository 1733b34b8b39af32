//! Python's objects, read from the memory of a process. An object is its address.

use nix::unistd::Pid;

use super::layout::{Attributes, Layout};
use crate::sys::proc;

/// Bounds on what is read, as the memory may be damaged or changing.
const STRING_LIMIT: u64 = 4096;
const TABLE_LIMIT: u64 = 1 << 20;
const ATTRIBUTE_LIMIT: u64 = 80;
/// Where a class has the offset of its instances' dictionaries, before 3.11.
const TP_DICTOFFSET: u64 = 288;

pub struct Objects {
    pub(super) tid: Pid,
    pub(super) layout: Layout,
}

impl Objects {
    /// The value of an `int` from 0 to 2 to the 30th, whose only digit follows its size.
    pub fn small_number(&self, object: u64) -> Option<usize> {
        self.int(object, self.layout.object_header() + 8)?.try_into().ok()
    }

    pub fn length_of_dict(&self, object: u64) -> Option<u64> {
        proc::word(self.tid, object.checked_add(self.layout.object_header())?)
    }

    /// An attribute of an instance of a plain class, from among its first ones.
    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        let (keys, values) = self.keys_and_values(object)?;
        let word = |offset| proc::word(self.tid, keys.checked_add(offset)?);
        // The entries follow a table of indexes. Before 3.11, each has a hash before its key.
        let (count, first_key, step) = match self.layout.attributes {
            Attributes::AtOffset => (word(32)?, word(8)?.checked_add(48)?, 24),
            _ => (word(24)?, 1u64.checked_shl((word(8)? >> 8) as u8 as u32)?.checked_add(32)?, 16),
        };
        let entries = keys.checked_add(first_key)?;
        let key = |index: u64| self.string(self.pointer(entries, index * step)?);
        let index = (0..count.min(ATTRIBUTE_LIMIT)).find(|&it| key(it).as_deref() == Some(name))?;
        let first_value = if self.layout.attributes == Attributes::Inline { 8 } else { 0 };
        match values {
            Some(values) => self.pointer(values, first_value + 8 * index),
            None => self.pointer(entries, index * step + 8),
        }
    }

    /// The table of an instance's attributes, and the array of their values unless those are in the table.
    fn keys_and_values(&self, object: u64) -> Option<(u64, Option<u64>)> {
        let header = self.layout.object_header();
        let class = self.pointer(object, header - 8)?;
        let before = |bytes| self.pointer(object.checked_sub(bytes)?, 0);
        let of_dict =
            |dict| Some((self.pointer(dict, header + 16)?, self.pointer(dict, header + 24)));
        let of_array =
            |values| Some((self.pointer(class, self.layout.keys_in_class)?, Some(values)));
        match self.layout.attributes {
            Attributes::AtOffset => {
                of_dict(self.pointer(object, self.pointer(class, TP_DICTOFFSET)?)?)
            }
            Attributes::TwoPointers => before(24).map_or_else(|| of_array(before(32)?), of_dict),
            Attributes::OnePointer => match before(24)? {
                odd if odd & 1 == 1 => of_array(odd.checked_add(1)?),
                dict => of_dict(dict),
            },
            Attributes::Inline => before(if self.layout.is_free_threaded { 8 } else { 24 })
                .map_or_else(|| of_array(object + header), of_dict),
        }
    }

    /// The content of a `bytes`, which follows its length and its hash.
    pub fn bytes(&self, object: u64) -> Option<Vec<u8>> {
        let header = self.layout.object_header();
        let length = self.pointer(object, header).filter(|&length| length <= TABLE_LIMIT)?;
        Some(proc::memory(self.tid, object + header + 16, length as usize))
    }

    pub fn string(&self, object: u64) -> Option<String> {
        let header = self.layout.object_header();
        let length = self.pointer(object, header).filter(|&length| length <= STRING_LIMIT)?;
        let state = self.int(object, header + 16)? >> self.layout.string_kind_bit;
        let width = Some(state as usize & 7).filter(|width| [1, 2, 4].contains(width))?;
        let (is_compact, is_ascii) = (state & 8 != 0, state & 16 != 0);
        let (ascii_header, other_header) = self.layout.string_headers;
        let characters = match (is_compact, is_ascii) {
            (true, true) => object + ascii_header,
            (true, false) => object + other_header,
            (false, _) => self.pointer(object, other_header)?,
        };
        let decode = |bytes: &[u8]| {
            let code = bytes.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let bytes = proc::memory(self.tid, characters, length as usize * width);
        Some(bytes.chunks(width).map(decode).collect())
    }

    /// `None` for a null pointer too.
    pub fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        proc::word(self.tid, base.checked_add(offset)?).filter(|&word| word != 0)
    }

    pub fn int(&self, base: u64, offset: u64) -> Option<i32> {
        proc::word(self.tid, base.checked_add(offset)?).map(|word| word as i32)
    }
}
