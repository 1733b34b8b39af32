//! What an exploration of a cache reports: the operations behind a finding, and what was covered.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoEnumIterator};

/// How the case of each record of an exploration begins.
pub const EXPLORE_PREFIX: &str = "explore-";

/// A kind of trouble that is brought on a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    Race,
    Kill,
    Errors,
}

/// One way in which NFS differs from a local disk. An id holds a bit for each, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NfsBehaviour {
    StaleHandles,
    CachedNames,
    DataAtClose,
    SillyRename,
    OtherDevice,
    LocalLocks,
    RefusedCalls,
    FolderLocks,
}

/// How a cache folder behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileSystem {
    Local,
    Nfs,
    /// A file lock excludes no other node.
    NfsWithoutLocks,
}

impl FileSystem {
    pub fn parse(words: &str) -> Result<FileSystem, String> {
        match &*words.to_lowercase().replace(' ', "") {
            "local" => Ok(FileSystem::Local),
            "nfs" => Ok(FileSystem::Nfs),
            "nfs,nolock" => Ok(FileSystem::NfsWithoutLocks),
            _ => Err("write `local`, `nfs` or `nfs,nolock`".to_owned()),
        }
    }

    pub fn behaviours(self) -> Vec<NfsBehaviour> {
        let has = |behaviour: &NfsBehaviour| match self {
            FileSystem::Local => false,
            FileSystem::Nfs => *behaviour != NfsBehaviour::LocalLocks,
            FileSystem::NfsWithoutLocks => true,
        };
        NfsBehaviour::iter().filter(has).collect()
    }
}

/// One operation on the cache, as a report shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShownOperation {
    /// The processes that check the cache after a run are numbered on from the last rank.
    pub rank: usize,
    pub process: String,
    pub call: String,
    /// Within the cache folder, with `KEY` for a hash and `*` for what differs from run to run.
    pub path: String,
    /// `ok`, an error's name, or `SIGKILL`.
    pub result: String,
    /// What forkcheck did to the call, or how many bytes it moved.
    pub note: Option<String>,
    pub source: Option<String>,
}

/// One run of an exploration: how to make it again, and its operations that matter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub id: String,
    pub fault: FaultKind,
    pub replay: String,
    pub preemptions: usize,
    /// The behaviours without which the run does not fail.
    pub needs: Vec<NfsBehaviour>,
    pub operations: Vec<ShownOperation>,
}

/// How much of its work a check that chooses its runs has done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// Everything that was asked for was tried.
    pub is_complete: bool,
    /// Nothing was left out for want of time, and it is neither a shard nor a replay.
    pub is_whole: bool,
    /// What was tried and what was left out, in a sentence.
    pub summary: String,
    /// What the method cannot see or check.
    pub limits: Vec<String>,
}
