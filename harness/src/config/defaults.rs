//! The table `[defaults]`, whose keys stand in for options that are not given.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::gpu::fake::FakeDevices;
use crate::input::parse_timeout;
use crate::model::{FileSystem, Start};
use crate::text;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Defaults {
    #[serde(deserialize_with = "starts")]
    pub start: Vec<Start>,
    #[serde(deserialize_with = "words")]
    pub tags: Vec<String>,
    pub builtin_cases: bool,
    #[serde(deserialize_with = "count::<_, 1_000_000>")]
    pub repeat: Option<usize>,
    pub seed: Option<u64>,
    #[serde(deserialize_with = "timeout")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "timeout")]
    pub budget: Option<Duration>,
    #[serde(deserialize_with = "file_system")]
    pub fs: Option<FileSystem>,
    #[serde(deserialize_with = "count::<_, 256>")]
    pub jobs: Option<usize>,
    #[serde(deserialize_with = "words")]
    pub require: Vec<String>,
    #[serde(rename = "deny", deserialize_with = "denies_hazards")]
    pub denies_hazards: bool,
    #[serde(deserialize_with = "fake_gpu")]
    fake_gpu: Option<FakeDevices>,
    #[serde(deserialize_with = "count::<_, { FakeDevices::MOST as i64 }>")]
    gpus: Option<usize>,
}

impl Default for Defaults {
    fn default() -> Defaults {
        let (start, tags, repeat, seed, timeout, jobs, require, denies_hazards) =
            Default::default();
        Defaults {
            start,
            tags,
            builtin_cases: true,
            repeat,
            seed,
            timeout,
            budget: None,
            fs: None,
            jobs,
            require,
            denies_hazards,
            fake_gpu: None,
            gpus: None,
        }
    }
}

impl Defaults {
    pub fn fake_devices(&self) -> Option<FakeDevices> {
        self.fake_gpu
            .map(|one| FakeDevices { count: self.gpus.map_or(one.count, |it| it as u32), ..one })
    }
}

fn fake_gpu<'de, D: Deserializer<'de>>(from: D) -> Result<Option<FakeDevices>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::Boolean(is_faked) => Ok(is_faked.then(FakeDevices::default)),
        toml::Value::String(name) => FakeDevices::parse(&name).map(Some).map_err(Error::custom),
        _ => Err(Error::custom(
            "write `true`, `false`, or an architecture in quotes, as in \"sm_80\"",
        )),
    }
}

fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "write a word in quotes, or a list of them")]
    enum Words {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Words::deserialize(from)? {
        Words::One(word) => vec![word],
        Words::Many(words) => words,
    })
}

pub(super) fn start<E: Error>(word: &str) -> Result<Start, E> {
    Start::parse(word).map_err(|help| E::custom(format!("unknown start `{word}`; {help}")))
}

fn starts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Start>, D::Error> {
    words(from)?.iter().map(|word| start(word)).collect()
}

fn count<'de, D: Deserializer<'de>, const LIMIT: i64>(from: D) -> Result<Option<usize>, D::Error> {
    match i64::deserialize(from)? {
        count if (1..=LIMIT).contains(&count) => Ok(Some(count as usize)),
        _ => Err(Error::custom(format!("write a number from 1 to {LIMIT}"))),
    }
}

pub(super) fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        number => number.to_string(),
    };
    parse_timeout(&text).map(Some).map_err(Error::custom)
}

fn file_system<'de, D: Deserializer<'de>>(from: D) -> Result<Option<FileSystem>, D::Error> {
    FileSystem::parse(&String::deserialize(from)?).map(Some).map_err(Error::custom)
}

fn denies_hazards<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    let words = words(from)?;
    match words.iter().find(|word| !word.trim().eq_ignore_ascii_case("hazards")) {
        Some(word) => Err(Error::custom(format!(
            "cannot deny `{word}`; {}",
            text::suggest(word, ["hazards"])
        ))),
        None => Ok(!words.is_empty()),
    }
}
