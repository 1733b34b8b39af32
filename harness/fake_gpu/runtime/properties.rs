//! A `cudaDeviceProp`, made from the device's attributes.

use crate::device::Device;

/// The struct up to the end of its last field in either release. What follows is reserved.
const SIZE: usize = 784;

/// The attribute of each field after `totalGlobalMem`, in order. A `z` marks a `size_t`, and the
/// others are `int`s. Only CUDA 12 has those with a `-`, and only CUDA 13 those with a `+`.
const FIELDS: &str = "8z 12 10 11z 1 2 3 4 5 6 7 13- 9z 75 76 14z 51z 15- 16 17- 18 19 20- \
    21 77 69- 22 23 73 74 70 71 72 45 46 24 25 26 47 48 49 52 42 43 27 28 29 53 54 \
    55 56 57 58 59 60 61 62 63 64 65 66 67 68 30z \
    31 32 33 34 50 35 40 41 36- 37 38 108 39 78 79 80 81z 82 83 84 85 86 87- 88 89 90 91 95 96- \
    97z 100 101 106 109 111z 99 112 113 114 115 116 117 118 119 121 125 120 129 \
    130+ 131+ 133+ 134+ 139+ 140+ 143+";

pub fn of(device: Device, release: u32) -> [u8; SIZE] {
    let mut bytes = device.name().into_bytes();
    bytes.resize(256, 0);
    bytes.extend(device.uuid());
    // Only Windows has the next two fields.
    bytes.extend([0; 16]);
    bytes.extend(device.memory().to_ne_bytes());
    let lacking = if release == 12 { '+' } else { '-' };
    for field in FIELDS.split(' ').filter(|field| !field.ends_with(lacking)) {
        let value = device.get(field.trim_end_matches(['z', '-', '+']).parse().expect("a number"));
        if field.ends_with('z') {
            bytes.resize(bytes.len().next_multiple_of(8), 0);
            bytes.extend((value as usize).to_ne_bytes());
        } else {
            bytes.extend(value.to_ne_bytes());
        }
    }
    bytes.resize(SIZE, 0);
    bytes.try_into().expect("it has that size")
}
