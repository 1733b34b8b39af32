//! What a Python interpreter has said of itself.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub version: (u32, u32, u32),
    pub packages: BTreeMap<String, Vec<PathBuf>>,
}
