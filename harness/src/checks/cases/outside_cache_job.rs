//! Looks for a cache outside the scratch folder, which would answer for a child and hide its faults.
//!
//! Fresh processes compile variants that no earlier run has, so a cache that is warm shows too. The
//! first writes what is written only once, such as a default configuration. If it writes anything,
//! a second compiles another variant, and a third compiles that one again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::case::PARENT;
use crate::checks::cuda::CudaWatch;
use crate::inspect::file_use::{FileRecorder, FileUse};
use crate::keeper::Perform;
use crate::keeper::{Context, JobAbort};
use crate::model::{Kernel, Start, StepRef};
use crate::protocol::Job;
use crate::subject::Launch;
use crate::targets::agents::{AgentClient, Limits};

/// A file of this size may be a database, which takes an entry without growing.
const DATABASE_SIZE: u64 = 4096;

const SMALLEST_ENTRY: i64 = 5;

#[derive(Serialize, Deserialize)]
pub struct OutsideCacheJob {
    pub launch: Launch,
    pub limits: Limits,
    pub kernels: Vec<Kernel>,
    /// This variant and the next are compiled.
    pub variant: u32,
    /// The files and folders that the user has declared to be no cache.
    pub exempt: Vec<PathBuf>,
    /// Some subjects compile only when the kernel is first run.
    pub runs: bool,
}

impl Job for OutsideCacheJob {
    const NAME: &str = "outside-cache";
    type Update = ();
    type Output = Option<OutsideCache>;
}

#[derive(Serialize, Deserialize)]
pub struct OutsideCache {
    pub folder: String,
    /// A file in the folder that one process wrote, and the next took for its compile.
    pub entry: String,
}

impl Perform for OutsideCacheJob {
    fn perform(&self, context: &mut Context) -> Result<Option<OutsideCache>, JobAbort> {
        let mut first = compile(self, self.variant, context)?;
        first.retain(|_, file| file.growth.is_some());
        if first.is_empty() {
            return Ok(None);
        }
        let writer = compile(self, self.variant + 1, context)?;
        let reader = compile(self, self.variant + 1, context)?;
        let is_entry = |(path, written): &(PathBuf, FileUse)| {
            reader.get(path).is_some_and(|later| is_cache(first.get(path), written, later))
        };
        let Some(entry) = writer.into_iter().filter(is_entry).map(|(path, _)| path).min() else {
            return Ok(None);
        };
        // An entry may have a folder of its own, so the cache is the one that both variants went to.
        let holds_both = |folder: &&Path| first.keys().any(|file| file.starts_with(folder));
        let folder =
            entry.ancestors().skip(1).find(holds_both).or(entry.parent()).unwrap_or(&entry);
        let within = entry.strip_prefix(folder).unwrap_or(&entry);
        Ok(Some(OutsideCache {
            folder: folder.display().to_string(),
            entry: within.display().to_string(),
        }))
    }
}

/// Whether a file is a cache's, by what was done to it on what would be two misses and then a hit.
fn is_cache(earlier_miss: Option<&FileUse>, miss: &FileUse, hit: &FileUse) -> bool {
    let took_entry = |file: &FileUse| file.growth.is_some_and(|bytes| bytes >= SMALLEST_ENTRY);
    match (miss.growth, hit.growth) {
        (None, _) => false,
        // An empty entry is a mark that only has to exist.
        (Some(_), None) => {
            hit.was_read || miss.size == 0 && miss.was_looked_for && hit.was_looked_for
        }
        // A hit may note its time in the variant's own file.
        (Some(_), Some(_)) if miss.is_new => hit.was_read && miss.size > 0,
        // A cache in one file grows on each miss and not on a hit, where a log grows on all three.
        (Some(_), Some(on_hit)) => {
            let grows = earlier_miss.is_some_and(took_entry) && took_entry(miss);
            hit.was_read && on_hit == 0 && (grows || miss.size >= DATABASE_SIZE)
        }
    }
}

/// Has a fresh process compile. Returns the files outside the scratch folder that it used. Changes
/// made while it loaded are no compile's, and do not count.
fn compile(
    job: &OutsideCacheJob,
    variant: u32,
    context: &mut Context,
) -> Result<HashMap<PathBuf, FileUse>, JobAbort> {
    context.tracer.reset(true);
    let (mut client, command) = AgentClient::new(context, &job.launch, Start::Spawn, job.limits)?;
    if job.launch.fake_gpu.is_some() {
        // The watch opens the private view at a launch.
        CudaWatch::add_to(client.tree.tracer);
    }
    let step = &StepRef::implicit(PARENT, "compile");
    let compile_and_exit = || {
        let agent = client.open(command, false)?;
        client.tree.tracer.observe(FileRecorder::default());
        client.tree.follow(agent);
        client.load(agent, step)?;
        client.tree.tracer.observer().map(FileRecorder::forget_changes);
        for kernel in &job.kernels {
            let handle = client.compile(agent, kernel.clone().with_variant(variant), step)?;
            if job.runs {
                client.run(agent, handle, step)?;
            }
        }
        client.tree.exit(agent, false, step, job.limits.exit)
    };
    match compile_and_exit() {
        // The subject's faults are for the cases to find. What it did until then still counts.
        Ok(()) | Err(JobAbort::Finding(_) | JobAbort::Refused(_)) => {}
        Err(other) => return Err(other),
    }
    if let Some(gap) = context.tracer.take_gaps().first() {
        return Err(JobAbort::Failed(format!(
            "cannot look for an outside cache: {}; {}",
            gap.detail, gap.remedy
        )));
    }
    context.tracer.end_all();
    context.scratch.clear()?;
    let scratch = context.scratch.path("")?.canonicalize()?;
    let mut uses = context
        .tracer
        .observer::<FileRecorder>()
        .map(|recorder| recorder.uses())
        .unwrap_or_default();
    let is_bytecode = |path: &PathBuf| {
        path.extension().is_some_and(|ending| ending == "pyc")
            && path.parent().is_some_and(|folder| folder.ends_with("__pycache__"))
    };
    uses.retain(|path, _| {
        !job.exempt.iter().chain([&scratch]).any(|folder| path.starts_with(folder))
            && !is_bytecode(path)
    });
    Ok(uses)
}
