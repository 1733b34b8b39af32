//! The cases that only a comparison has: a release meets what an older one left.

use std::path::Path;

use super::verbs::Action;
use super::{Case, file};
use crate::input::Source;

/// The process of this name runs the old release.
pub const OLD_RELEASE: &str = "old";

const CASES: [(&str, &str); 2] = [
    (
        "old-artifact",
        r#"start = ["spawn"]
        steps = [
          "parent: start old",
          "old: compile dot variant 1",
          "old: save dot",
          "old: exit",
          "parent: delete-cache",
          "parent: load dot variant 1",
        ]"#,
    ),
    (
        "old-cache",
        r#"start = ["spawn"]
        steps = [
          "parent: start old",
          "old: compile sub",
          "old: exit",
          "parent: start new",
          "new: compile sub",
          "new: check sub",
        ]"#,
    ),
];

pub fn is_upgrade_case(case: &str) -> bool {
    CASES.iter().any(|(name, _)| *name == case)
}

pub fn upgrade_cases() -> Vec<Case> {
    let parse = |(name, text)| {
        let mut case =
            file::parse(name, &Source::new(name, text), Path::new("")).expect("it is right");
        case.script.steps[0].action = Action::StartOldRelease(OLD_RELEASE.to_owned());
        case
    };
    CASES.map(parse).into()
}
