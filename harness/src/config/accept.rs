//! `--accept`: makes the known findings those of a run, and leaves the rest of the file as it is.

use std::path::Path;

use toml_edit::{ArrayOfTables, DocumentMut, Item, RawString, Table, value};

use super::Config;
use super::entry::adapter;
use crate::input::{self, InputError};
use crate::model::{Record, Run, Verdict};
use crate::output::{self, EditLock};
use crate::text;

impl Config {
    /// Refuses a file that [`Self::accept`] could not rewrite, before a run is spent on it.
    pub fn check_acceptable(&self) -> Result<(), InputError> {
        self.document()?;
        output::check_writable(&self.path).map_err(|error| self.unwritable(&error))
    }

    fn unwritable(&self, error: &std::io::Error) -> InputError {
        InputError::new(format!("cannot write {}: {}", self.path.display(), error.kind()))
    }

    /// A subject with its adapter's path as the file must have it.
    fn as_written(&self, subject: &str) -> String {
        let found = self.folder().canonicalize().ok().zip(adapter(subject, Path::new("")));
        found.map_or(subject.to_owned(), |(folder, (file, options))| {
            format!("{}{options}", file.strip_prefix(folder).unwrap_or(&file).display())
        })
    }

    fn document(&self) -> Result<DocumentMut, InputError> {
        let text = &self.source.text;
        let parsed = text.parse().or_else(|_| text.replace('\u{a0}', " ").parse::<DocumentMut>());
        let document = parsed.map_err(|error| InputError::new(error.message()))?;
        match document.get("known").filter(|known| !known.is_array_of_tables()) {
            Some(_) => Err(InputError::new(format!(
                "--accept cannot rewrite `known = [...]` in {}",
                self.source.name
            ))
            .help("write each finding as a table under `[[known]]`")),
            None => Ok(document),
        }
    }

    /// Returns how many entries were added and removed. `describe` words the reason of a new one.
    pub fn accept(
        &self,
        run: &Run,
        describe: fn(&Record) -> String,
    ) -> Result<(usize, usize), InputError> {
        let _lock = EditLock::take(&self.path).map_err(|error| self.unwritable(&error))?;
        // The file may have been edited during the run.
        let exists = self.path.symlink_metadata().is_ok();
        let now = Config::load(exists.then_some(&self.path))?;
        let mut document = now.document()?;
        let (mut stale, mut new) = (vec![false; now.file.known.len()], Vec::new());
        for record in run
            .records
            .iter()
            .filter(|record| !matches!(record.verdict(), Verdict::Skipped | Verdict::Broken))
        {
            let mut unknown = record.outcome.entries();
            let entries = now.file.known.iter().zip(&mut stale);
            for (entry, is_stale) in entries.filter(|(entry, _)| {
                entry.covers(self.folder(), record, run.identity(&record.subject))
            }) {
                let known = entry.finding();
                // A gap may hide a finding, but not another gap.
                let may_be_hidden = match known.verdict {
                    Verdict::Inconclusive => record.is_partial(),
                    _ => record.may_miss_faults(),
                };
                *is_stale =
                    entry.options.trim() == run.options && !may_be_hidden && !record.shows(&known);
                unknown.retain(|failure| !known.covers(*failure));
            }
            let subject = self.as_written(&record.subject);
            new.extend(
                unknown
                    .into_iter()
                    .map(|failure| table(&subject, &run.options, record, failure, describe)),
            );
        }
        let counts = (new.len(), stale.iter().filter(|&&is_stale| is_stale).count());
        if counts == (0, 0) {
            return Ok(counts);
        }
        if !exists && !run.subjects.is_empty() && !run.records.iter().any(Record::opens_check) {
            let subjects = run.subjects.iter().map(|loaded| self.as_written(&loaded.subject));
            document["subjects"] = value(toml_edit::Array::from_iter(subjects));
        }
        rewrite(&mut document, &stale, new);
        let old = std::fs::read(&self.path).unwrap_or_default();
        let mut text = document.to_string();
        if old.windows(2).any(|pair| pair == b"\r\n") {
            text = text.replace('\n', "\r\n");
        }
        let mark = if old.starts_with("\u{feff}".as_bytes()) { "\u{feff}" } else { "" };
        text.insert_str(0, mark);
        if text.len() as u64 > input::FILE_LIMIT {
            let title = format!(
                "with these findings, {} would be over the limit of 1 MiB",
                now.source.name
            );
            return Err(
                InputError::new(title).help("nothing was changed; accept those of fewer cases")
            );
        }
        output::replace(&self.path, text.as_bytes()).map_err(|error| self.unwritable(&error))?;
        Ok(counts)
    }
}

fn table(
    subject: &str,
    options: &str,
    record: &Record,
    (verdict, cause): (Verdict, Option<&str>),
    describe: fn(&Record) -> String,
) -> Table {
    let other = record
        .outcome
        .other_failures
        .iter()
        .find(|other| other.finding.verdict == verdict && Some(&*other.cause) == cause);
    let gap = record.outcome.gaps().iter().find(|gap| Some(&*gap.kind) == cause);
    let reason = match (gap, other) {
        (Some(gap), _) => gap.detail.clone(),
        (None, Some(other)) => describe(&Record::of(&other.finding)),
        (None, None) => describe(record),
    };
    let mut table = Table::from_iter([("subject", subject), ("case", &record.case)]);
    table.extend(record.start.map(|start| ("start", start.name())));
    table.extend((!options.is_empty()).then_some(("options", options)));
    table["verdict"] = value(verdict.to_string());
    table.extend(cause.map(|cause| ("cause", cause)));
    table["reason"] = value(text::printable(&text::shorten(&reason, 200)));
    table
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

/// Every comment above and within a table, a line each.
fn comments(table: &Table) -> String {
    let of_field = |(key, item): (&str, &Item)| {
        let above = table.key(key).and_then(|key| key.leaf_decor().prefix());
        format!(
            "{}\n{}\n",
            raw(above),
            raw(item.as_value().and_then(|value| value.decor().suffix()))
        )
    };
    let own = format!("{}\n{}\n", raw(table.decor().prefix()), raw(table.decor().suffix()));
    let all = own + &String::from_iter(table.iter().map(of_field));
    all.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(|line| format!("{line}\n"))
        .collect()
}

/// The comments of an entry that is removed pass to the next, as one may speak of them all.
fn rewrite(document: &mut DocumentMut, stale: &[bool], mut new: Vec<Table>) {
    let old = document.remove("known").and_then(|known| known.into_array_of_tables().ok());
    // Comments at the end of the file stay above what is added.
    if let Some(first) = new.first_mut() {
        first.decor_mut().set_prefix(format!("{}\n", raw(Some(document.trailing()))));
        document.set_trailing("");
    }
    let (mut kept, mut orphans) = (ArrayOfTables::new(), String::new());
    for (index, mut table) in old.into_iter().flatten().chain(new).enumerate() {
        if stale.get(index) == Some(&true) {
            orphans += &comments(&table);
            continue;
        }
        if !orphans.is_empty() {
            let prefix = format!(
                "\n{}{}",
                std::mem::take(&mut orphans),
                raw(table.decor().prefix()).trim_start()
            );
            table.decor_mut().set_prefix(prefix);
        }
        kept.push(table);
    }
    if !orphans.is_empty() {
        document.set_trailing(format!("\n{orphans}{}", raw(Some(document.trailing()))));
    }
    document["known"] = Item::ArrayOfTables(kept);
}
