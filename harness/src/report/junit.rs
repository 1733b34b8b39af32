//! A run as JUnit XML: a suite for each subject, and a test for each case and start.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::style::Style;
use crate::model::{Record, Run, Standing, rows};
use crate::text::printable;

fn status(kind: NonSuccessKind, word: &str, message: &str, description: String) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(word).set_message(printable(message)).set_description(description);
    status
}

fn test(run: &Run, record: &Record, row: &[Record]) -> TestCase {
    let (style, word) = (Style::default(), record.cell());
    let text = || style.every_part(record, row);
    let outcome = match record.standing() {
        Standing::Failed => status(NonSuccessKind::Failure, &word, &record.gist(), text()),
        Standing::UnexpectedPass => {
            status(NonSuccessKind::Failure, &word, "a known finding is gone", text())
        }
        Standing::Broken => status(NonSuccessKind::Error, &word, &record.gist(), text()),
        _ if run.denies(record) => {
            let hazards = record.hazards.iter().map(|hazard| style.hazard(hazard, &[record]));
            status(NonSuccessKind::Failure, "hazard", "hazards are denied", hazards.collect())
        }
        Standing::Inconclusive => {
            let gaps = Vec::from_iter(record.outcome.gaps().iter().map(|gap| &*gap.detail));
            status(NonSuccessKind::Error, &word, &gaps.join("; "), text())
        }
        Standing::Skipped => {
            let mut skipped = TestCaseStatus::skipped();
            skipped.set_message(printable(&record.outcome.detail));
            skipped
        }
        Standing::Passed | Standing::Known => TestCaseStatus::success(),
    };
    let mut test = TestCase::new(printable(&record.title()), outcome);
    // Jenkins takes a dot in a class's name for the end of a package's.
    test.set_classname(printable(&record.subject).replace('.', "_")).set_time(record.time);
    if record.standing() == Standing::Known {
        test.set_system_out(text());
    }
    test
}

pub fn render(run: &Run) -> String {
    let mut report = Report::new("forkcheck");
    for records in run.by_subject() {
        let subject = &records[0].subject;
        let mut suite = TestSuite::new(printable(subject));
        suite.add_property(("version", printable(run.version(subject)).as_str()));
        suite.add_property(("versions", printable(&run.versions(subject).join(", ")).as_str()));
        if records.iter().any(|record| record.fake_gpu.is_some()) {
            suite.add_property(("gpu", super::cuda::FAKED));
        }
        suite.add_test_cases(
            rows(records).flat_map(|row| row.iter().map(|record| test(run, record, row))),
        );
        suite.set_time(records.iter().map(|record| record.time).sum());
        report.add_test_suite(suite);
    }
    // Without this error, a reader would take the tests that are here for all.
    if let Some(why) = run.why_incomplete() {
        let mut suite = TestSuite::new("forkcheck");
        suite.add_test_case(TestCase::new(
            "the run is whole",
            status(NonSuccessKind::Error, "incomplete", &why, printable(&why)),
        ));
        report.add_test_suite(suite);
    }
    let xml = report.to_string().expect("writing to memory cannot fail");
    // Jenkins's schema allows this count on a suite, but not on the root, which comes first.
    xml.replacen(&format!(" skipped=\"{}\"", report.skipped), "", 1)
}
