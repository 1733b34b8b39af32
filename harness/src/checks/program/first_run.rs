//! One run of a command in private, which is watched as by `watch`, and shows what the command does.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::file_trail::{FileTrail, Surroundings};
use super::packages::{ImportRecorder, Packages};
use super::workers::Workers;
use crate::checks::cuda::CudaWatch;
use crate::checks::explore::CacheCandidates;
use crate::checks::watch::Watched;
use crate::keeper::helper::Helper;
use crate::keeper::{Context, JobAbort, Perform, process_limit};
use crate::model::Verdict;
use crate::proof::Prover;
use crate::proof::clues::History;
use crate::protocol::Job;
use crate::supervise::{
    Clock, DueEnd, ForkRecorder, Judgement, Ruling, SupervisedCommand, Supervisor, policy,
};
use crate::sys::{files, proc};
use crate::targets::{Launcher, Program};

const TICK: Duration = Duration::from_millis(50);
/// That of `watch`. A shorter bound on the run shortens it, so that a hang shows before the end.
const PATIENCE: Duration = Duration::from_secs(15);
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct FirstRunJob {
    pub program: Program,
    pub timeout: Option<Duration>,
}

/// What a command did in one run.
#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    pub watched: Watched,
    /// `--stop-after` has ended it.
    pub was_stopped: bool,
    pub time: Duration,
    /// The end of what it wrote.
    pub output: String,
    /// Its forks after it had started a thread, but for those that became another program.
    pub forks: usize,
    pub workers: usize,
    pub cached: Cached,
    pub candidates: CacheCandidates,
    pub packages: Packages,
}

/// What a run has left in forkcheck's cache folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Cached {
    pub files: usize,
    pub kernels: usize,
    /// The names of the outermost folders, also of empty ones: ranks can race to make those.
    pub folders: Vec<String>,
}

impl Cached {
    fn in_folder(cache: &Path) -> Cached {
        let all = files::list(cache);
        let is_kernel =
            |file: &Path| file.extension().is_some_and(|it| it == "cubin" || it == "hsaco");
        let tops = cache.read_dir().into_iter().flatten().flatten();
        let folders = tops.map(|top| top.file_name().to_string_lossy().into_owned()).collect();
        Cached { files: all.len(), kernels: all.iter().filter(|it| is_kernel(it)).count(), folders }
    }
}

impl Job for FirstRunJob {
    const NAME: &str = "first-run";
    type Update = ();
    type Output = Seen;
}

impl Perform for FirstRunJob {
    fn perform(&self, context: &mut Context) -> Result<Seen, JobAbort> {
        let tracer = &mut context.tracer;
        tracer.reset(true);
        let bound = self.program.stop_after.into_iter().chain(self.timeout).min();
        let patience = bound.map_or(PATIENCE, |it| (it / 3).clamp(LEAST_PATIENCE, PATIENCE));
        let mut supervisor = Supervisor::new(&policy::CHECK, tracer)
            .with_patience(patience, Prover::remembering_own_files());
        tracer.observe(History::with_files());
        tracer.observe(ForkRecorder::default());
        tracer.observe(Workers::default());
        tracer.observe(FileTrail::default());
        tracer.observe(ImportRecorder::default());
        CudaWatch::add_to(tracer);
        let launcher = Launcher::in_scratch(&mut context.scratch)?;
        let mut helper = Helper::start(tracer, &launcher.command(&self.program)?, true)?;
        if let Some(why) = tracer.why_untraceable() {
            return Err(JobAbort::Failed(format!("it needs tracing, but {why}")));
        }
        tracer.table.entry(helper.gate.pid).is_judged = true;

        let mut seen = self.follow(context, &mut helper, &mut supervisor)?;
        if let Some(why) = helper.gate.failure() {
            return Err(JobAbort::Failed(format!("cannot start {why}")));
        }
        seen.watched.finding.iter().try_for_each(process_limit::rule_out)?;
        let tracer = &mut context.tracer;
        seen.watched.note_cuda(tracer, seen.was_stopped);
        seen.watched.gaps.extend(tracer.take_gaps());
        tracer.end_all();
        seen.output = helper.output.tail();
        seen.forks = tracer.observer::<ForkRecorder>().map_or(0, |it| it.forks().len());
        seen.workers = tracer.observer::<Workers>().map_or(0, |workers| workers.count());
        seen.cached = Cached::in_folder(&launcher.compiler_caches());
        seen.packages =
            tracer.observer::<ImportRecorder>().map(|it| it.packages()).unwrap_or_default();
        let (scratch, tmp) = (&context.scratch.path("")?, &context.scratch.path("tmp")?);
        let working = self.program.folder.as_deref().unwrap_or(Path::new("."));
        let trail = tracer.observer::<FileTrail>().expect("the job has added it");
        seen.candidates = trail.candidates(&Surroundings { scratch, tmp, working });
        Ok(seen)
    }
}

impl FirstRunJob {
    /// Runs the command to its end, its failure, or the time of `--stop-after`.
    fn follow(
        &self,
        context: &mut Context,
        helper: &mut Helper,
        supervisor: &mut Supervisor,
    ) -> Result<Seen, JobAbort> {
        let (began, mut seen) = (Instant::now(), Seen::default());
        let (pid, clock) = (helper.gate.pid, self.timeout.map(Clock::new));
        let mut command = SupervisedCommand { pid, due: DueEnd::AnyStatus, clock, ended: None };
        loop {
            context.turn(helper.output.poll_fd(), TICK)?;
            helper.output.read();
            let (tracer, watched) = (&mut context.tracer, &mut seen.watched);
            let ended = tracer.take_ended();
            let Judgement { rulings, is_over } =
                supervisor.judge_command(tracer, &mut command, &ended);
            for ruling in rulings.into_iter().filter(|ruling| !is_daemon(ruling)) {
                watched.note(ruling, tracer);
            }
            watched.status = command.ended.map(|(status, _)| status);
            seen.time = command.ended.map_or(began.elapsed(), |(_, at)| at - began);
            if is_over || watched.finding.is_some() {
                return Ok(seen);
            }
            if command.ended.is_none() && self.program.stop_after.is_some_and(|it| seen.time >= it)
            {
                watched.finding = supervisor.take_stall();
                seen.was_stopped = watched.finding.is_none();
                return Ok(seen);
            }
        }
    }
}

/// Whether a ruling is about a process that has left the command's session in order to outlive it.
fn is_daemon(ruling: &Ruling) -> bool {
    let session = |pid| proc::stat(pid).map(|stat| stat.session);
    ruling.finding.verdict == Verdict::Leak
        && session(ruling.process) != session(nix::unistd::getpid())
}
