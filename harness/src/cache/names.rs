//! The shape of a path: the path without the hashes, process ids and random names that vary.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::sys::calls::Verb;

/// More words than this are not learnt, and so are masked.
const WORD_LIMIT: usize = 4096;

static HASH: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9a-f]{16,}|[0-9A-Za-z]{26,}"));
/// Python's random names have underscores in them.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w+"));
static MASKS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\*([-.+=]*\*)+"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The words of paths that are the same in every run. Until those are learnt, they are guessed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Names {
    words: Option<BTreeSet<String>>,
}

impl Names {
    /// Masks every word.
    pub fn none() -> Names {
        Names { words: Some(BTreeSet::new()) }
    }

    /// Takes the words that the paths of two runs or more have in common.
    pub fn learn<'a>(runs: impl Iterator<Item = impl Iterator<Item = &'a str>>) -> Names {
        let mut counts = BTreeMap::<String, usize>::new();
        for paths in runs {
            let words = BTreeSet::from_iter(BTreeSet::from_iter(paths).into_iter().flat_map(words));
            words.into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
        }
        // The machine's name is the same in every run here, but an id must hold elsewhere too.
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let host = words(&host);
        // A time in seconds may be the same in two runs, and so may a short part of a UUID.
        let is_number = |word: &str| {
            let digits = word.bytes().filter(u8::is_ascii_digit).count();
            let is_hexadecimal = word.bytes().all(|byte| byte.is_ascii_hexdigit());
            digits > 4 || digits > 0 && word.len() >= 4 && is_hexadecimal
        };
        counts.retain(|word, runs| *runs > 1 && !is_number(word) && !host.contains(word));
        Names { words: Some(counts.into_keys().take(WORD_LIMIT).collect()) }
    }

    fn keeps(&self, word: &str) -> bool {
        let looks_stable = || {
            let has = |test: fn(&u8) -> bool| word.as_bytes().iter().any(test);
            word == "KEY" || !word.starts_with("tmp") && !has(u8::is_ascii_digit)
        };
        self.words.as_ref().map_or_else(looks_stable, |words| words.contains(word))
    }

    pub fn shape(&self, path: &str) -> String {
        let mask =
            |word: &Captures| if self.keeps(&word[0]) { word[0].to_owned() } else { "*".into() };
        let masked = WORD.replace_all(&HASH.replace_all(path, "KEY"), mask).into_owned();
        MASKS.replace_all(&masked, "*").into_owned()
    }

    /// The shape of a path, and the hashes in it.
    pub fn without_random(&self, path: &str) -> String {
        HASH.find_iter(path).fold(self.shape(path), |shape, hash| shape + " " + hash.as_str())
    }

    /// The first half of a [`Point`](super::Point). Ids hold these numbers, so they never change.
    pub fn kind(&self, verb: Verb, is_write: bool, path: &str) -> u16 {
        let digest = Sha256::digest(format!("{verb} {is_write} {}", self.shape(path)));
        u16::from_be_bytes([digest[0], digest[1]])
    }
}

fn words(path: &str) -> Vec<String> {
    let path = HASH.replace_all(path, "KEY");
    WORD.find_iter(&path).map(|word| word.as_str().to_owned()).collect()
}

#[test]
fn what_two_runs_do_not_share_is_masked() {
    let key = "ZDFKQ7GHW5XN2UJ4T6Y3RBAMVCEPL";
    let runs = [
        [format!("{key}/tmp.pid_17_3fa85f64-5717/add.cubin"), "v2/stAbCdEf".to_owned()],
        [format!("{key}/tmp.pid_23_77c0e2d1-5717/add.cubin"), "v2/stQrStUv".to_owned()],
    ];
    let names = Names::learn(runs.iter().map(|paths| paths.iter().map(String::as_str)));
    assert_eq!(
        names.shape(&format!("{key}/tmp.pid_99_0be1-5717/add.cubin")),
        "KEY/tmp.*/add.cubin"
    );
    assert_eq!(names.shape("v2/stWxYzAb"), "v2/*");
    assert_eq!(Names::default().shape("pch/tmpab_cdefg/a.41.bin"), "pch/*/a.*.bin");
}
