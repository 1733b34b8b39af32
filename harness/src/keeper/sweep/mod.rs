//! One pass of a sweep: a second thread compiles, and at each lock site the first one forks a child
//! that compiles too. `docs/sweep.md` gives the method.

mod atlas;
mod children;
mod hooks;
mod snare;
mod standoff;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::company::{Company, Limits};
use super::lifeline::Lifeline;
use super::scratch::Scratch;
use super::stage::{Stage, Who};
use super::tree::Tree;
use super::{Answer, JobAbort};
use crate::case::PARENT;
use crate::diagnosis::Libraries;
use crate::model::{Finding, Kernel, Site, SiteProgress, Start, StepRef};
use crate::protocol::Request;
use crate::subject::Launch;
use crate::sys::proc;
use crate::sys::ptrace::{self, Stop};
use children::Child;
use snare::State;
use standoff::{Stall, Standoff};

pub use snare::Snare;

/// The kernels that are swept, one after the other.
pub const KERNELS: [&str; 2] = ["sub", "dot"];
/// The warm-up compiles variant 0. Each child has a later one, so that no cache answers for it.
const PARENTS_VARIANT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub launch: Launch,
    pub limits: Limits,
    /// The control's slowest compile.
    pub usual_compile: Duration,
    pub cold: bool,
    pub choice: Choice,
    /// Only in the first pass does the child of the unaimed fork compile.
    pub is_first: bool,
    /// A first compile runs hundreds of one-time initialisers. Only so many of each kind are tried.
    pub initialisers: usize,
    /// How many children compile at once.
    pub jobs: usize,
}

/// The sites to try.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Choice {
    Only(String),
    AllBut(HashSet<String>),
}

impl Choice {
    pub fn covers(&self, id: &str) -> bool {
        match self {
            Choice::Only(only) => only == id,
            Choice::AllBut(done) => !done.contains(id),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Swept {
    /// A fault that belongs to no site: a fork with no compile under way fails, or the compile does.
    pub unaimed: Option<Finding>,
    /// The pass ended early, as the parent failed at a site.
    pub is_cut_short: bool,
    /// The id of every site that was reached, in order.
    pub reached: Vec<String>,
}

struct Sweeper<'a> {
    job: &'a Sweep,
    company: Company<'a>,
    parent: Who,
    children: Vec<Child>,
    /// Those that have passed so far, and wait for the parent's compile to end.
    resting: Vec<Child>,
    /// How long the unaimed fork took.
    usual_fork: Duration,
    /// The site at which the parent is forking.
    forking_at: Option<usize>,
    /// The ids of the sites that the runner has been sent.
    sent: HashSet<String>,
}

pub(super) fn sweep(
    job: &Sweep,
    lifeline: &mut Lifeline,
    scratch: &mut Scratch,
    libraries: &mut Libraries,
) -> Result<Answer, JobAbort> {
    let stage = Stage::new(Tree::new(true, libraries), lifeline, false);
    let (mut company, command) =
        Company::new(stage, scratch, &job.launch, Start::Fork, job.limits)?;
    let parent = company.open(command, false)?;
    if let Some(why) = &company.stage.tree.untraced {
        return Err(JobAbort::Failed(format!("a sweep needs ptrace, and {why}")));
    }
    let mut sweeper = Sweeper {
        job,
        company,
        parent,
        children: Vec::new(),
        resting: Vec::new(),
        usual_fork: Duration::ZERO,
        forking_at: None,
        sent: HashSet::new(),
    };
    let mut swept = Swept::default();
    match (sweeper.perform(), sweeper.forking_at) {
        (Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)), Some(site)) => {
            sweeper.site(site).finding = Some(*finding);
            sweeper.send(site)?;
            swept.is_cut_short = true;
        }
        (Err(JobAbort::Finding(finding) | JobAbort::Refused(finding)), None) => {
            swept.unaimed = Some(*finding)
        }
        (other, _) => other?,
    }
    let Sweeper { company: Company { mut stage, scratch, .. }, sent, .. } = sweeper;
    let sites = stage.tree.snare.take().map_or_else(Vec::new, |snare| snare.atlas.sites);
    for mut site in sites.into_iter().filter(|site| site.is_reached && job.choice.covers(&site.id))
    {
        swept.reached.push(site.id.clone());
        if !sent.contains(&site.id) {
            // Its child was not judged.
            if matches!(
                site.progress,
                SiteProgress::Tried | SiteProgress::Unsure | SiteProgress::Drained
            ) {
                site.progress = SiteProgress::Missed;
            }
            stage.lifeline().send(&Answer::Site(Box::new(site)))?;
        }
    }
    drop(stage);
    scratch.clear()?;
    Ok(Answer::Swept(Box::new(swept)))
}

fn in_parent(text: &str) -> StepRef {
    StepRef::implicit(PARENT, text)
}

impl Sweeper<'_> {
    fn snare(&mut self) -> &mut Snare {
        self.company.stage.tree.snare.as_mut().expect("the snare is set before any site is reached")
    }

    fn site(&mut self, index: usize) -> &mut Site {
        &mut self.snare().atlas.sites[index]
    }

    fn pid(&self) -> Pid {
        self.company.stage.members[self.parent].pid.expect("the parent has started")
    }

    fn send(&mut self, site: usize) -> Result<(), JobAbort> {
        let site = Box::new(self.site(site).clone());
        self.sent.insert(site.id.clone());
        Ok(self.company.stage.lifeline().send(&Answer::Site(site))?)
    }

    fn perform(&mut self) -> Result<(), JobAbort> {
        self.company.direct_aside(self.parent, &Request::ExposeLocks, &in_parent("load"))?;
        self.company.load(self.parent, &in_parent("load"))?;
        for name in KERNELS.into_iter().filter(|_| !self.job.cold) {
            self.company.compile(
                self.parent,
                Kernel::named(name),
                &in_parent(&format!("compile {name}")),
            )?;
        }
        self.fork_unaimed()?;
        self.set_snare()?;
        KERNELS.into_iter().try_for_each(|name| self.hunt(name))?;
        while !(self.children.is_empty() && self.resting.is_empty()) {
            self.wake_resting()?;
            self.company.stage.turn()?;
            self.tend()?;
        }
        Ok(())
    }

    fn set_snare(&mut self) -> Result<(), JobAbort> {
        let (pid, tree) = (self.pid(), &mut self.company.stage.tree);
        while let Some(stop) = ptrace::halt(pid) {
            if stop == Stop::Paused {
                tree.snare = Snare::new(pid, self.job, tree.libraries);
            }
            tree.resume(pid, stop);
            if stop == Stop::Paused {
                break;
            }
        }
        let why = "cannot set a breakpoint on `pthread_mutex_lock` in the subject's process";
        tree.snare.as_ref().map(drop).ok_or_else(|| JobAbort::Failed(why.to_owned()))
    }

    /// Has the second thread compile a kernel, and forks at each new site on its way.
    fn hunt(&mut self, name: &str) -> Result<(), JobAbort> {
        // A compile is far slower under breakpoints, so it is silence that is bounded first.
        const SLOWDOWN: u32 = 100;
        let (place, limit) =
            (&in_parent(&format!("compile {name} on a second thread")), self.job.limits.compile);
        let tid = self.company.aside(
            self.parent,
            Kernel::named(name).with_variant(PARENTS_VARIANT),
            false,
            place,
        )?;
        self.snare().release();
        self.company.stage.post(self.parent, &Request::ResumeBackground, place, limit)?;
        self.await_parent(None)?;
        self.company.stage.reply(self.parent)?;
        let mut resumed = Instant::now();
        let is_done = loop {
            self.tend()?;
            let Snare { state, stirred, .. } = *self.snare();
            let silence = if matches!(state, State::Parked(..)) {
                Duration::ZERO
            } else {
                resumed.max(stirred).elapsed()
            };
            // A child may wait for a file that the parent has locked, and be healthy. A parent that is
            // silent may be waiting for one that a child has inherited.
            if silence < limit / 2 {
                self.excuse_children();
            } else {
                self.wake_resting()?;
            }
            match state {
                State::Parked(holder, site) if self.has_room() => {
                    self.fork_at(holder, site, name)?;
                    resumed = Instant::now();
                }
                // The children may all be waiting for this thread, so the site is left for another pass.
                State::Parked(..) if self.is_crowded() => self.snare().abandon(),
                State::Parked(..) => {}
                _ if proc::living_name(tid).is_none() => break true,
                _ if silence > limit * 3 || resumed.elapsed() > limit * SLOWDOWN => {
                    break false;
                }
                _ => {}
            }
            self.company.stage.turn()?;
        };
        self.snare().state = State::Off;
        self.company.direct_aside(self.parent, &Request::JoinBackground, place)?;
        let why = "its compile is too slow under breakpoints; raise `--timeout`";
        if is_done { Ok(()) } else { Err(JobAbort::Failed(why.to_owned())) }
    }

    fn fork_at(&mut self, holder: Pid, site: usize, kernel: &str) -> Result<(), JobAbort> {
        let (pid, place, limit) = (
            self.pid(),
            &in_parent("fork"),
            self.job.limits.load + standoff::patience(self.usual_fork) * 2,
        );
        let stack = self.company.stage.tree.stack_of_paused(pid, holder, "holds the lock");
        (self.site(site).holder, self.forking_at) = (stack, Some(site));
        let who = self.company.stage.post_start(
            self.parent,
            &format!("child {site}"),
            true,
            place,
            limit,
        )?;
        if let Some(stall) = self.await_parent(Some(site))? {
            let at_fork = self.snare().probe.take().and_then(|(_, words)| words);
            standoff::judge(self.site(site), stall, pid, at_fork);
        }
        self.company.stage.admit(self.parent, who, true, place, limit)?;
        self.adopt(who, site, kernel);
        self.forking_at = None;
        self.snare().release();
        Ok(())
    }

    /// Waits for the main thread's answer. Returns why the parked thread first made way for it, if it did.
    fn await_parent(&mut self, site: Option<usize>) -> Result<Option<Stall>, JobAbort> {
        let lock = site.and_then(|site| self.site(site).address);
        let (mut standoff, mut first) = (Standoff::new(self.pid(), lock, self.usual_fork), None);
        while self.company.stage.members[self.parent].reply.is_none() {
            if matches!(self.snare().state, State::Parked(..))
                && let Some(stall) = standoff.stall()
            {
                if first.is_none() {
                    let futex = if let Stall::Blocked(futex) = stall { Some(futex) } else { None };
                    (first, self.snare().probe) =
                        (Some(stall), lock.or(futex).map(|address| (address, None)));
                }
                self.snare().let_yield();
            }
            self.company.stage.turn()?;
        }
        if first.is_some() && site.is_none() {
            self.snare().abandon();
        }
        Ok(first)
    }
}
