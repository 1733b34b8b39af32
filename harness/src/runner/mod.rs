//! The runner: hands cases to keepers and sums their outcomes up. It never loads or forks a subject.

mod threads;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::config::Defaults;
use crate::model::{FileSystem, Kernel, Record};
use crate::protocol::{Job, Keeper, SetupError, UserFiles};

pub use threads::{next, on_threads};

#[derive(Clone, Debug)]
pub struct Settings {
    /// By default a racy case repeats by itself, and any other runs once.
    pub repeat: Option<usize>,
    /// Multiplies the runs and the time that a racy case gets.
    pub effort: u32,
    pub seed: u64,
    /// The bound on each step. By default it comes from the control.
    pub timeout: Option<Duration>,
    pub trace: bool,
    /// What `check` takes where it is given no `--budget` or no `--fs`.
    pub budget: Option<Duration>,
    pub file_system: Option<FileSystem>,
    pub own_kernel: Option<OwnKernel>,
    pub user_files: UserFiles,
}

/// A user's kernel that stands in for the built-in ones.
#[derive(Clone, Debug)]
pub struct OwnKernel {
    pub kernel: Kernel,
    /// The options that named it, for a replay.
    pub flags: String,
}

fn seed_from_variable() -> Option<u64> {
    std::env::var("FORKCHECK_SEED").ok()?.trim().parse().ok()
}

impl Default for Settings {
    fn default() -> Self {
        let off = std::env::var_os("FORKCHECK_NO_TRACE").is_some_and(|v| !v.is_empty() && v != "0");
        // Short, as people type it.
        let seed =
            seed_from_variable().unwrap_or_else(|| RandomState::new().hash_one(()) % 1_000_000);
        Settings {
            repeat: None,
            effort: 1,
            seed,
            timeout: None,
            trace: !off,
            budget: None,
            file_system: None,
            own_kernel: None,
            user_files: UserFiles::Unguarded,
        }
    }
}

impl From<&Defaults> for Settings {
    fn from(defaults: &Defaults) -> Settings {
        let own = Settings::default();
        Settings {
            repeat: defaults.repeat,
            seed: seed_from_variable().or(defaults.seed).unwrap_or(own.seed),
            timeout: defaults.timeout,
            ..own
        }
    }
}

impl Settings {
    /// For the commands of a project. Its other defaults are about cases.
    pub fn for_commands(defaults: &Defaults) -> Settings {
        Settings {
            budget: defaults.budget,
            file_system: defaults.fs,
            user_files: UserFiles::private(),
            ..Settings::default()
        }
    }

    /// For a second look at racy cases: three times the runs, at other moments.
    pub fn harder(&self) -> Settings {
        Settings { effort: 3, seed: self.seed.wrapping_add(1), ..self.clone() }
    }

    /// The options that a replay needs in order to judge alike.
    pub fn flags(&self) -> String {
        let timeout =
            self.timeout.map(|time| format!(" --timeout {}", crate::text::typed_time(time)));
        let kernel = self.own_kernel.as_ref().map_or("", |own| &own.flags);
        let in_place =
            if matches!(self.user_files, UserFiles::InPlace) { " --in-place" } else { "" };
        timeout.unwrap_or_default()
            + if self.trace { "" } else { " --no-trace" }
            + in_place
            + kernel
    }

    /// The options that name the user's kernel, if there is one.
    pub fn kernel_options(&self) -> &str {
        self.own_kernel.as_ref().map_or("", |own| own.flags.trim())
    }

    /// The user's kernel, or else these built-in ones.
    pub fn kernels(&self, builtin: &[&str]) -> Vec<Kernel> {
        match &self.own_kernel {
            Some(own) => vec![own.kernel.clone()],
            None => builtin.iter().copied().map(Kernel::named).collect(),
        }
    }
}

/// What the runner has to tell while it works. Any thread may call.
pub trait ProgressListener: Sync {
    /// The beginning or the end of an install.
    fn note(&self, message: &str);
    /// A finding in a few words, so long after the start of its search.
    fn found(&self, time: Duration, what: &str) {
        self.note(&format!("found after {}: {what}", crate::text::duration(time)));
    }
    /// A line from an installer.
    fn detail(&self, _line: &str) {}
    /// One more run is over, or was not needed; with its record, if it was the last for that.
    fn ran(&self, _record: Option<&Record>) {}
    /// What a check has done so far, and how much longer it should take if that can be told.
    fn status(&self, _done: &str, _rest: Option<Duration>) {}
}

/// Progress for a library's user, whose standard output is not ours.
pub struct Notes;

impl ProgressListener for Notes {
    fn note(&self, message: &str) {
        eprintln!("{message}");
    }
}

/// One place for a job to run. Its keeper is started on first use, and serves job after job.
pub struct Slot<'a> {
    keeper: Option<Keeper>,
    pub settings: &'a Settings,
}

impl<'a> Slot<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Slot { keeper: None, settings }
    }

    pub fn run<J: Job>(
        &mut self,
        job: &J,
        on_update: impl FnMut(J::Update),
    ) -> Result<J::Output, SetupError> {
        Keeper::run(&mut self.keeper, job, &self.settings.user_files, on_update)
    }
}
