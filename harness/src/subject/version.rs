//! The order of versions.

/// Orders versions as numbers, so that 3.10 follows 3.9, and 3.2 is 3.2.0. The label of a build,
/// as in `2.9.0+cu128`, is no part of its release.
pub fn version_key(version: &str) -> Vec<u64> {
    let release = version.split('+').next().unwrap_or(version);
    let numbers = release.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
    let mut key = Vec::from_iter(numbers);
    key.truncate(key.iter().rposition(|&number| number != 0).map_or(0, |last| last + 1));
    key
}
