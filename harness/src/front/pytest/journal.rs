//! The results of a pytest that has to be killed, from what `pytest_forkcheck/journal.py` has kept.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde::Deserialize;

use crate::output;
use crate::text::{self, printable};

#[derive(Deserialize)]
struct TestResult {
    test: String,
    outcome: String,
    seconds: f64,
    text: String,
}

pub struct Journal {
    junit: Option<PathBuf>,
    results: Vec<TestResult>,
}

impl Journal {
    pub fn read(bytes: &[u8]) -> Journal {
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let junit = lines.next().and_then(|line| serde_json::from_slice(line).ok()?);
        Journal {
            junit,
            results: lines.filter_map(|line| serde_json::from_slice(line).ok()).collect(),
        }
    }

    /// The failures, which pytest would have printed at its end.
    pub fn failures(&self) -> String {
        let tell = |result: &TestResult| {
            let lines = Vec::from_iter(result.text.lines().map(printable));
            format!(
                "\nforkcheck: {} had failed before\n{}\n",
                printable(&result.test),
                lines.join("\n")
            )
        };
        self.results.iter().filter(|result| result.outcome == "failed").map(tell).collect()
    }

    /// Writes the file of `--junitxml`, if that was given, with the stuck test as its last.
    pub fn write_junit(mut self, stuck_test: &str, cause: &str) -> io::Result<()> {
        let Some(path) = self.junit else { return Ok(()) };
        let test = if stuck_test.is_empty() { "pytest" } else { stuck_test }.to_owned();
        self.results.push(TestResult {
            test,
            outcome: "failed".to_owned(),
            seconds: 0.0,
            text: cause.to_owned(),
        });
        let (mut report, mut suite) = (Report::new("pytest tests"), TestSuite::new("pytest"));
        suite.add_test_cases(self.results.iter().map(TestResult::as_junit));
        report.add_test_suite(suite);
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        output::replace(&path, report.to_string().map_err(io::Error::other)?.as_bytes())
    }
}

impl TestResult {
    /// As pytest has it, `a/b.py::C::test[x]` is the test `test[x]` of the class `a.b.C`.
    fn as_junit(&self) -> TestCase {
        let mut status = match &*self.outcome {
            "passed" => TestCaseStatus::success(),
            "skipped" => TestCaseStatus::skipped(),
            _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
        };
        let message = text::shorten(self.text.lines().next().unwrap_or_default(), 200);
        status.set_message(printable(&message)).set_description(&*self.text);
        let before_parameters = self.test.split('[').next().unwrap_or_default();
        let class = before_parameters.rsplit_once("::").map_or("", |(class, _)| class);
        let mut case =
            TestCase::new(printable(self.test[class.len()..].trim_start_matches("::")), status);
        let class =
            format!("{class}::").replacen(".py::", "::", 1).replace("::", ".").replace('/', ".");
        case.set_classname(printable(class.trim_end_matches('.')));
        case.set_time(Duration::try_from_secs_f64(self.seconds).unwrap_or_default());
        case
    }
}
