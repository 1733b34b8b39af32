//! The step that damages each file of the cache in turn, for a fresh process to meet.

use crate::model::GapKind;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::state::{Interpreter, ProcessState};
use crate::checks::cases::conclusion::Sighting;
use crate::keeper::JobAbort;
use crate::model::{Damage, Finding, KernelId, StepRef};
use crate::sys::files;
use crate::targets::agents::AgentId;
use crate::text;

const FILE_LIMIT: usize = 100;
const TOO_MANY_FILES: GapKind =
    GapKind { name: "too-many-files", remedy: "use a kernel that leaves fewer files in the cache" };
const READER: &str = "(reader)";

impl Interpreter<'_> {
    /// Tries every damage, and fails with the gravest outcome.
    pub(super) fn damage_cache(
        &mut self,
        state: &mut ProcessState,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<Sighting, JobAbort> {
        if self.has_second_threads(state) {
            return Ok(Sighting::Impossible(
                "a cache cannot be damaged while a second thread writes to it".to_owned(),
            ));
        }
        self.await_workers(state)?;
        let (cache, whole) =
            (self.client.scratch.path("cache")?, self.client.scratch.folder("whole-cache")?);
        files::copy(&cache, &whole)?;
        let size = |file: &Path| whole.join(file).metadata().map_or(0, |facts| facts.len());
        let mut files = files::list(&whole);
        files.retain(|file| size(file) > 0);
        if files.len() > FILE_LIMIT {
            self.measured.gaps.push(TOO_MANY_FILES.gap(format!(
                "the cache has {} files, and only the first {FILE_LIMIT} were damaged",
                files.len()
            )));
        }
        let mut faults: Vec<(Damage, Box<Finding>)> = Vec::new();
        for file in files.iter().take(FILE_LIMIT) {
            for (damage, length) in [("cut in half", size(file) / 2), (Damage::EMPTIED, 0)] {
                files::copy(&whole, &self.client.scratch.folder("cache")?)?;
                truncate(&cache.join(file), length)?;
                if let Some(finding) = self.read_cache(state.agent, id, step)? {
                    let (file, damage) = (file.to_string_lossy().into_owned(), damage.to_owned());
                    let detail = text::shorten(&finding.detail, 300);
                    faults
                        .push((Damage { file, damage, verdict: finding.verdict, detail }, finding));
                }
            }
        }
        files::copy(&whole, &self.client.scratch.folder("cache")?)?;
        faults.sort_by_key(|(damage, _)| std::cmp::Reverse(damage.verdict.gravity()));
        let (all, findings): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
        if let Some(mut gravest) = findings.into_iter().next() {
            gravest.detail = format!(
                "with the cache file `{}` {}: {}",
                all[0].file, all[0].damage, gravest.detail
            );
            gravest.damage = all;
            return Err(JobAbort::Finding(gravest));
        }
        Ok(match files.is_empty() {
            true => Sighting::Impossible("the cache holds nothing to damage".to_owned()),
            false => Sighting::Happened,
        })
    }

    /// Has a new process compile, and returns its fault.
    fn read_cache(
        &mut self,
        parent: AgentId,
        id: &KernelId,
        step: &StepRef,
    ) -> Result<Option<Box<Finding>>, JobAbort> {
        let agent = self.client.start_child(parent, READER, self.job.start, step)?;
        let mut read = || {
            if self.client.origin_of_child(parent, self.job.start).is_none() {
                self.client.load(agent, step)?;
            }
            let handle = self.compile(agent, id, step)?;
            self.check(agent, id, handle, true, step)
        };
        let fault = match read() {
            Err(JobAbort::Finding(mut finding) | JobAbort::Refused(mut finding))
                if finding.process == READER =>
            {
                finding.timeline = self.client.tree.timeline();
                Some(finding)
            }
            other => other.map(|()| None)?,
        };
        self.client.tree.dismiss(agent)?;
        Ok(fault)
    }
}

/// A cache may make its files read-only.
fn truncate(path: &Path, length: u64) -> std::io::Result<()> {
    let permissions = path.metadata()?.permissions();
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    fs::File::options().write(true).open(path)?.set_len(length)?;
    fs::set_permissions(path, permissions)
}
