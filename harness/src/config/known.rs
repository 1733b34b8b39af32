//! The tables `[[known]]`: findings that do not fail a run.

use super::Config;
use super::entry::{Entry, plain};
use crate::model::Run;
use crate::model::{Identity, KnownFinding, Record, Start};

impl Config {
    /// What is known of a record's subject, case and start.
    pub fn known(&self, record: &Record, loaded: Option<&Identity>) -> Vec<KnownFinding> {
        let entries =
            self.file.known.iter().filter(|entry| entry.covers(self.folder(), record, loaded));
        entries.map(Entry::finding).collect()
    }

    /// Gives each record of a run what is known of it. A finding of other options is not expected.
    pub fn mark_known(&self, run: &mut Run) {
        let of_record = |record: &Record| {
            let applies = |entry: &&Entry| {
                entry.covers(self.folder(), record, run.identity(&record.subject))
                    && (entry.options.trim() == run.options || record.shows(&entry.finding()))
            };
            Vec::from_iter(self.file.known.iter().filter(applies).map(Entry::finding))
        };
        let known = Vec::from_iter(run.records.iter().map(of_record));
        run.records.iter_mut().zip(known).for_each(|(record, known)| record.known = known);
    }

    /// The entry that was perhaps meant for a record that has none.
    pub fn near_miss(&self, record: &Record) -> Option<String> {
        let wanted = format!("{} {}", plain(&record.subject), record.case);
        let entries = self
            .file
            .known
            .iter()
            .filter(|entry| record.start.is_none() || entry.start == record.start);
        let mut written =
            entries.map(|entry| format!("{} {}", plain(&entry.subject), entry.case.trim()));
        written.find(|written| (1..=2).contains(&strsim::damerau_levenshtein(written, &wanted)))
    }

    /// Whether any finding of a subject is known.
    pub fn knows_of(&self, subject: &str) -> bool {
        self.file
            .known
            .iter()
            .any(|entry| entry.names(self.folder(), subject, entry.case.trim(), None))
    }

    /// Whether a finding is known whatever version is loaded.
    pub fn always_knows(&self, subject: &str, case: &str, start: Start) -> bool {
        self.file.known.iter().any(|entry| {
            entry.version.is_none() && entry.names(self.folder(), subject, case, Some(start))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn spelling_does_not_matter_but_options_do() {
        assert_eq!(plain(" Triton @ 3.1.0 , target = cuda:80,"), "triton@3.1.0,target=cuda:80");
        assert_eq!(plain("./a.py"), plain("a.py"));
        assert_ne!(plain("nvrtc,flag=-DA"), plain("nvrtc,flag=-Da"));
    }
}
