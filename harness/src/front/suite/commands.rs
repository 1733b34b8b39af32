//! Each command of a project as one test.

use std::sync::Arc;

use libtest_mimic::Trial;

use crate::checks::program::check_listed;
use crate::config::Config;
use crate::model::Standing;
use crate::report::{Style, summary};
use crate::runner::Notes;
use crate::targets::Program;
use crate::text;

pub fn trials(config: &Arc<Config>, can_trace: bool) -> Vec<Trial> {
    let trial = |program: Program| {
        let name = text::printable(&format!("check::{}", text::command_line(&program.words)));
        let config = config.clone();
        let check = move || {
            let run = check_listed(&program, &config, &Notes);
            match run.standing_as_test() {
                Standing::Passed | Standing::Known => Ok(()),
                _ => Err(summary::with_counts(&run, Style::default(), "").into()),
            }
        };
        Trial::test(name, check).with_ignored_flag(!can_trace)
    };
    Program::all_of(config, None).into_iter().map(trial).collect()
}
