//! Sums, products, maxima, minima and means of the ranks' numbers.

use std::ffi::c_int;

use super::errors::INVALID_ARGUMENT;
use crate::status::Error;

/// The bytes of one element, for each `ncclDataType_t`.
pub fn element_size(element: c_int) -> Result<usize, Error> {
    [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1].get(element as usize).copied().ok_or(INVALID_ARGUMENT)
}

/// `None` for what only a device computes, such as floats of 16 bits.
pub fn reduce(parts: &[&[u8]], element: c_int, operation: c_int) -> Option<Vec<u8>> {
    const SUM: c_int = 0;
    const PRODUCT: c_int = 1;
    const MAXIMUM: c_int = 2;
    const MINIMUM: c_int = 3;
    const MEAN: c_int = 4;
    // Integers wrap around, as this library is built without checks for overflow.
    macro_rules! reduce_as {
        ($number:ty) => {{
            let combine: fn($number, $number) -> $number = match operation {
                SUM | MEAN => |one, other| one + other,
                PRODUCT => |one, other| one * other,
                MAXIMUM => <$number>::max,
                MINIMUM => <$number>::min,
                _ => return None,
            };
            let divisor = if operation == MEAN { parts.len() } else { 1 } as $number;
            let at = |index: usize| {
                let numbers =
                    parts.iter().map(|part| <$number>::from_ne_bytes(part.as_chunks().0[index]));
                (numbers.reduce(combine).unwrap_or_default() / divisor).to_ne_bytes()
            };
            (0..parts[0].len() / size_of::<$number>()).flat_map(at).collect()
        }};
    }
    Some(match element {
        0 => reduce_as!(i8),
        1 => reduce_as!(u8),
        2 => reduce_as!(i32),
        3 => reduce_as!(u32),
        4 => reduce_as!(i64),
        5 => reduce_as!(u64),
        7 => reduce_as!(f32),
        8 => reduce_as!(f64),
        _ => return None,
    })
}
