//! The step that compiles and holds variant after variant, until threads and descriptors stop growing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::state::Interpreter;
use crate::inspect::births::Births;
use crate::inspect::evidence;
use crate::keeper::JobAbort;
use crate::model::{Finding, KernelId, StepRef, Verdict};
use crate::protocol::Request;
use crate::sys::{self, proc};
use crate::targets::agents::AgentId;
use crate::text;

/// Growth has stopped once this many compiles in a row have set no new high.
const CALM_COMPILES: usize = 8;
/// A pool may fill up for this many compiles, and for two more with each core.
const POOL_LIMIT: usize = 72;
/// How long the threads and descriptors that only linger get to go.
const LINGERING: Duration = Duration::from_secs(2);

/// What a process has at one moment.
struct Holdings {
    threads: BTreeSet<Pid>,
    descriptors: BTreeSet<i32>,
}

impl Holdings {
    fn of(pid: Pid) -> Holdings {
        let threads = BTreeSet::from_iter(proc::threads(pid));
        Holdings { threads, descriptors: proc::descriptors(pid).collect() }
    }

    fn counts(&self) -> [usize; 2] {
        [self.threads.len(), self.descriptors.len()]
    }
}

/// Whether the count of threads, and that of descriptors, set a new high in the last few compiles.
fn is_growing(counts: &[[usize; 2]]) -> [bool; 2] {
    let (earlier, last) = counts.split_at(counts.len().saturating_sub(CALM_COMPILES));
    let high = |part: &[[usize; 2]], kind: usize| part.iter().map(|counts| counts[kind]).max();
    [0, 1].map(|kind| high(last, kind) > high(earlier, kind))
}

impl Interpreter<'_> {
    pub(super) fn measure_growth(
        &mut self,
        agent: AgentId,
        first: &KernelId,
        step: &StepRef,
    ) -> Result<(), JobAbort> {
        let pid = self.client.tree.agents[agent].pid.expect("the agent has started");
        let (mut id, mut counts) = (first.clone(), Vec::<[usize; 2]>::new());
        let limit = POOL_LIMIT + 2 * sys::cores() + CALM_COMPILES;
        while counts.len() < limit {
            self.compile(agent, &id, step)?;
            id = id.next();
            // What only waits for Python's collector is no leak.
            if counts.last().is_some_and(|&last| last != Holdings::of(pid).counts()) {
                self.client.order(agent, &Request::CollectGarbage, step)?;
            }
            counts.push(Holdings::of(pid).counts());
            if is_growing(&counts) == [false; 2] {
                return Ok(());
            }
        }
        self.client.tree.pause_until(Instant::now() + LINGERING)?;
        let (before, halfway) = (Holdings::of(pid), counts[limit / 2]);
        let suspects =
            [0, 1].map(|kind| is_growing(&counts)[kind] && before.counts()[kind] > halfway[kind]);
        if suspects == [false; 2] {
            return Ok(());
        }

        self.client.tree.tracer.observe(Births::new(pid));
        self.client.tree.follow(agent);
        // A pool that grew with its load is idle after the pause, and now uses what it has.
        let mut leaks = [false; 2];
        for _ in 0..CALM_COMPILES {
            self.compile(agent, &id, step)?;
            id = id.next();
            let now = Holdings::of(pid).counts();
            leaks = [0, 1].map(|kind| suspects[kind] && now[kind] > before.counts()[kind]);
            if leaks == suspects {
                break;
            }
        }
        if leaks == [false; 2] {
            return Ok(());
        }
        self.client.order(agent, &Request::CollectGarbage, step)?;
        let kinds =
            || ["threads", "descriptors"].into_iter().enumerate().filter(|(kind, _)| leaks[*kind]);
        let growth = kinds().map(|(kind, name)| {
            format!("its {name} grew from {} to {}", counts[0][kind], before.counts()[kind])
        });
        let mut lines =
            vec![format!("{} in {limit} compiles, with no end", text::list(growth, "and"))];
        lines.extend(self.origins(pid, &before, leaks));
        let finding = self.client.tree.finding(agent, Verdict::Leak, lines.join("\n"));
        let essence = format!("{} grow", text::list(kinds().map(|(_, name)| name), "and"));
        self.observation = Some(crate::model::Observation::Grows);
        Err(Finding { essence, ..finding }.into())
    }

    /// A line for each kind of thread and of descriptor that the process has gained since `before`.
    fn origins(
        &mut self,
        pid: Pid,
        before: &Holdings,
        [threads, descriptors]: [bool; 2],
    ) -> BTreeSet<String> {
        let (now, tracer) = (Holdings::of(pid), &mut self.client.tree.tracer);
        let new_threads = Vec::from_iter(&now.threads - &before.threads);
        let starters = evidence::starters(&tracer.table, pid, &new_threads);
        let births = tracer.observer::<Births>().expect("it was added for the last compile");
        let at = |source: Option<&String>| {
            source.filter(|it| !it.is_empty()).map(|it| format!(" at {it}"))
        };
        let mut lines = BTreeSet::new();
        for (tid, starter) in new_threads.iter().zip(starters).filter(|_| threads) {
            let by = starter.map(|frame| {
                format!(
                    " by {} ({})",
                    frame.library.as_deref().unwrap_or_default(),
                    text::shorten(&frame.brief(), 100)
                )
            });
            let origin = String::from_iter(by.into_iter().chain(at(births.threads.get(tid))));
            lines.insert(format!(
                "a thread `{}` was started{origin}",
                proc::living_name(*tid).unwrap_or_default()
            ));
        }
        for number in (&now.descriptors - &before.descriptors).into_iter().filter(|_| descriptors) {
            let target = proc::target(pid, number).unwrap_or_default();
            // A pipe or a socket goes by the number of its inode, which says nothing.
            let target =
                target.split(":[").next().filter(|kind| *kind != "anon_inode").unwrap_or(&target);
            let origin = at(births.descriptors.get(&number)).unwrap_or_default();
            lines.insert(format!("a descriptor of `{target}` was opened{origin}"));
        }
        lines
    }
}

#[test]
fn a_pool_that_has_filled_up_does_not_grow() {
    let series =
        |count: fn(usize) -> usize| Vec::from_iter((0..30).map(|compile| [count(compile), 5]));
    assert_eq!(is_growing(&series(|compile| compile.min(16))), [false, false]);
    assert_eq!(is_growing(&series(|compile| 3 + compile % 4)), [false, false]);
    assert_eq!(is_growing(&series(|compile| compile / 7)), [true, false]);
    assert_eq!(is_growing(&[[1, 5]; CALM_COMPILES]), [true, true]);
}
