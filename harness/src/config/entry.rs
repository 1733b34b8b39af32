//! One table `[[known]]`: a finding that does not fail a run.

use std::path::Path;
use std::path::PathBuf;

use serde::Deserialize;
use serde::Deserializer;
use serde::de::Error;

use crate::input;
use crate::model::{EXPLORE_PREFIX, Identity, KnownFinding, Record, Start, Verdict, WATCH};
use crate::subject::{Builtin, Registry, Spec};

#[derive(Deserialize)]
#[serde(try_from = "Written")]
pub struct Entry(Written);

impl std::ops::Deref for Entry {
    type Target = Written;

    fn deref(&self) -> &Written {
        &self.0
    }
}

/// An exploration or a watched run has no start, and one that its entry has is not looked at.
impl TryFrom<Written> for Entry {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Entry, &'static str> {
        let case = written.case.trim().to_lowercase();
        match written.start {
            None if !case.starts_with(EXPLORE_PREFIX) && case != WATCH => {
                Err("missing field `start`")
            }
            _ => Ok(Entry(written)),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Written {
    pub subject: String,
    /// The entry applies only where the compiler's own version string begins with this.
    pub version: Option<String>,
    pub case: String,
    #[serde(default, deserialize_with = "start")]
    pub start: Option<Start>,
    #[serde(deserialize_with = "verdict")]
    verdict: Verdict,
    cause: Option<String>,
    /// See [`Run::options`](crate::model::Run::options).
    #[serde(default)]
    pub options: String,
    reason: String,
}

fn start<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Start>, D::Error> {
    super::defaults::start(&String::deserialize(from)?).map(Some)
}

fn verdict<'de, D: Deserializer<'de>>(from: D) -> Result<Verdict, D::Error> {
    let word = String::deserialize(from)?;
    Verdict::parse_known(&word)
        .map_err(|help| Error::custom(format!("`{word}` is not a finding; {help}")))
}

/// A subject without the spacing, the letter case and the `./` that change nothing.
pub fn plain(subject: &str) -> String {
    let pieces = subject.split_inclusive([',', '@', '=']).map(|piece| {
        let (word, mark) = piece.split_at(piece.trim_end_matches([',', '@', '=']).len());
        let word = word.trim().trim_start_matches("./");
        let builtin = Builtin::find(word).map(|builtin| builtin.name);
        format!("{}{mark}", builtin.unwrap_or(word))
    });
    String::from_iter(pieces).trim_end_matches(',').to_owned()
}

/// An adapter's file, and the options after it.
pub fn adapter<'a>(subject: &'a str, base: &Path) -> Option<(PathBuf, &'a str)> {
    let (file, options) = subject.split_at(subject.find(".py")? + ".py".len());
    Some((input::resolve(base, file.trim()).canonicalize().ok()?, options))
}

/// Whether two texts name one subject, however they spell its files. Each is relative to its folder.
fn is_same_subject(one: (&str, &Path), other: (&str, &Path)) -> bool {
    let key =
        |(text, folder)| Some(Spec::parse_within(text, &Registry::default(), folder).ok()?.key());
    key(one).is_some_and(|one| Some(one) == key(other))
}

impl Entry {
    pub fn finding(&self) -> KnownFinding {
        let cause =
            self.cause.as_ref().map(|cause| Vec::from_iter(cause.split_whitespace()).join(" "));
        KnownFinding { verdict: self.verdict, cause, reason: self.reason.trim().to_owned() }
    }
    /// The entry's paths are relative to `folder`, and the subject's to the working folder.
    pub fn names(&self, folder: &Path, subject: &str, case: &str, start: Option<Start>) -> bool {
        let same = || match adapter(&self.subject, folder).zip(adapter(subject, Path::new(""))) {
            Some(((own, own_options), (file, options))) => {
                own == file && plain(own_options) == plain(options)
            }
            None => plain(&self.subject) == plain(subject),
        };
        (start.is_none() || self.start == start)
            && self.case.trim().eq_ignore_ascii_case(case)
            && (same() || is_same_subject((&self.subject, folder), (subject, Path::new(""))))
    }

    pub fn covers(&self, folder: &Path, record: &Record, loaded: Option<&Identity>) -> bool {
        let version = loaded.and_then(|identity| identity.version.as_deref()).unwrap_or_default();
        self.names(folder, &record.subject, &record.case, record.start)
            && self.version.as_ref().is_none_or(|prefix| version.starts_with(prefix.trim()))
    }
}
