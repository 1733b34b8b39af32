//! Versions, in the order of Python's packages.

use pep440_rs::Version;

/// The release that a version names, or `None` for text that is no version. The label of a build, as
/// in `2.9.0+cu128`, is no part of it.
pub fn release_of(version: &str) -> Option<Version> {
    version.parse().ok().map(Version::without_local)
}

#[cfg(test)]
mod tests {
    use super::release_of;

    #[test]
    fn versions_are_ordered_as_pip_orders_them() {
        let ordered =
            ["3.1.0", "3.1.0.post1", "3.1.1", "3.2.0.dev1", "3.2.0rc1", "3.2.0", "3.10.0"];
        let releases = ordered.map(|version| release_of(version).unwrap());
        assert!(releases.is_sorted_by(|earlier, later| earlier < later));
        assert_eq!(release_of("3.2"), release_of("3.2.0"));
        assert_eq!(release_of("2.9.0+cu128"), release_of("2.9.0"));
        assert_eq!(release_of("3.x"), None);
    }
}
