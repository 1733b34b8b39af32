//! `--keep-cache`: copies the kernels that Triton has compiled out of a private cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::keeper::view::is_timing;
use crate::output;

/// Triton's list of the files of one entry. It takes the entry for missing until that is there.
#[derive(Serialize, Deserialize)]
struct Group {
    /// The absolute path of each.
    child_paths: BTreeMap<String, PathBuf>,
}

fn is_group(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"__grp__"))
}

/// Copies each entry of `cache/triton` to `kept/triton`. Returns how many of them are kernels.
pub fn keep(cache: &Path, kept: &Path) -> io::Result<usize> {
    let mut kernels = 0;
    for entry in cache.join("triton").read_dir().into_iter().flatten() {
        let entry = entry?;
        let folder = kept.join("triton").join(entry.file_name());
        let mut files = Vec::from_iter(
            entry.path().read_dir().into_iter().flatten().flatten().map(|it| it.path()),
        );
        files.retain(|file| file.is_file() && !is_timing(file));
        files.sort_by_key(|file| is_group(file));
        for file in files {
            let mut bytes = fs::read(&file)?;
            if is_group(&file) {
                let mut group: Group = serde_json::from_slice(&bytes)?;
                group.child_paths.iter_mut().for_each(|(name, path)| *path = folder.join(name));
                bytes = serde_json::to_vec(&group)?;
                kernels += 1;
            }
            fs::create_dir_all(&folder)?;
            output::replace(&folder.join(file.file_name().unwrap_or_default()), &bytes)?;
        }
    }
    Ok(kernels)
}
