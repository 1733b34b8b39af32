//! The command line of `cargo test`, where that allows more than libtest-mimic reads.

use std::ffi::OsString;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

/// The options whose value may be the next word.
const WITH_VALUE: [&str; 6] =
    ["--test-threads", "--logfile", "--skip", "--color", "--format", "-Z"];

pub struct TestArguments {
    pub options: Arguments,
    filters: Vec<String>,
}

impl TestArguments {
    /// Reads `--no-capture`, and any number of filters.
    pub fn read() -> TestArguments {
        let mut words = std::env::args_os();
        let (mut options, mut filters) = (Vec::from_iter(words.next()), Vec::<OsString>::new());
        while let Some(word) = words.next() {
            match &*word.to_string_lossy() {
                "--" => filters.extend(words.by_ref()),
                "--no-capture" | "--nocapture" => {}
                option if option.starts_with('-') => {
                    options.push(word.clone());
                    options.extend(WITH_VALUE.contains(&option).then(|| words.next()).flatten());
                }
                _ => filters.push(word.clone()),
            }
        }
        let filters = filters.iter().map(|filter| filter.to_string_lossy().into_owned()).collect();
        TestArguments { options: Arguments::from_iter(options), filters }
    }

    /// Runs the tests that any filter selects.
    pub fn run(mut self, mut trials: Vec<Trial>) -> ExitCode {
        let is_selected = |trial: &Trial| {
            self.filters.iter().any(|filter| match self.options.exact {
                true => trial.name() == filter,
                false => trial.name().contains(filter),
            })
        };
        match &self.filters[..] {
            [] => {}
            // Only the tests that libtest-mimic filters out itself are in its count.
            [only] => self.options.filter = Some(only.clone()),
            _ => trials.retain(is_selected),
        }
        libtest_mimic::run(&self.options, trials).exit_code()
    }
}
