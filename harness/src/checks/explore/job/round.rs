//! One round: starts the ranks, lets the scheduler order them, bounds them, and leaves none behind.

use std::time::{Duration, Instant};

use nix::libc::SIGKILL;
use nix::unistd::Pid;

use super::agent_rank::AgentRank;
use super::command_rank::CommandRank;
use super::{Cluster, Played, RankEnd, Round, Target, state};
use crate::cache::Scheduler;
use crate::inspect::{evidence, waits};
use crate::keeper::JobAbort;
use crate::model::{Finding, Verdict};
use crate::subject::CACHE_PLACEHOLDER;
use crate::text;

/// How long a rank polls a path on which another run has hung, before it is taken to hang too.
const KNOWN_HANG: Duration = Duration::from_millis(300);
/// How long the processes that a rank leaves get to finish their writes, and then to die.
const LEFTOVER_GRACE: Duration = Duration::from_secs(1);
const DYING: Duration = Duration::from_secs(5);

enum Program {
    Agent(AgentRank),
    Command(Box<CommandRank>),
}

struct Rank {
    pid: Pid,
    program: Program,
    has_ended: bool,
}

impl Cluster<'_> {
    fn scheduler(&mut self) -> &mut Scheduler {
        self.supervisor.tracer.observer().expect("each round has a scheduler")
    }

    fn replace_scheduler(&mut self, round: &Round) -> std::io::Result<()> {
        let mut scheduler = Scheduler::new(&self.cache, round.plan.clone(), round.names.clone())?;
        scheduler.notes_sources = round.notes_sources;
        self.supervisor.tracer.remove_observer::<Scheduler>();
        self.supervisor.tracer.observe(scheduler);
        Ok(())
    }

    pub(super) fn play(&mut self, round: &Round) -> Result<Played, JobAbort> {
        // A parent needs the scheduler's filter too, as its forks inherit that.
        std::fs::create_dir_all(&self.cache)?;
        self.replace_scheduler(round)?;
        if let Target::Subject(launch, kernel) = self.target {
            self.prepare_parent(launch, kernel, round)?;
        }
        if round.is_cold {
            self.empty_folders()?;
        }
        let began = Instant::now();
        let mut ranks = self.start_ranks(round)?;
        let ends = self.await_ranks(&mut ranks, round)?;
        let time = began.elapsed();
        let log = self.clean_up(&ranks)?;
        let with_times = log.has_helpers || matches!(self.target, Target::Command(_));
        let state = round.is_cold.then(|| state::digest(&self.cache, &round.names, with_times));
        let identity = match &mut ranks[0].program {
            Program::Agent(rank) => rank.identity.take(),
            Program::Command(_) => None,
        };
        Ok(Played { ends, log, state: state.flatten(), identity, time })
    }

    fn start_ranks(&mut self, round: &Round) -> Result<Vec<Rank>, JobAbort> {
        let mut ranks = Vec::new();
        for (number, name) in round.ranks.iter().enumerate() {
            let (pid, program) = match self.target {
                Target::Subject(launch, kernel) => {
                    let rank = self.start_agent(launch, kernel, name, round)?;
                    let pid = self.supervisor.agents[rank.agent].pid;
                    (pid.expect("the agent has started"), Program::Agent(rank))
                }
                Target::Command(words) => {
                    let rank = self.start_command(words, name, number, round.world_size)?;
                    (rank.gate.pid, Program::Command(Box::new(rank)))
                }
            };
            ranks.push(Rank { pid, program, has_ended: false });
        }
        if let Some(why) = self.supervisor.tracer.why_untraceable() {
            return Err(JobAbort::Failed(format!("the cache's operations cannot be seen: {why}")));
        }
        for rank in &mut ranks {
            self.scheduler().add_rank(rank.pid);
            if let Program::Command(command) = &mut rank.program {
                command.gate.open();
            }
        }
        Ok(ranks)
    }

    fn await_ranks(&mut self, ranks: &mut [Rank], round: &Round) -> Result<Vec<RankEnd>, JobAbort> {
        let mut ends = Vec::new();
        loop {
            for (number, rank) in ranks.iter_mut().enumerate().filter(|(_, rank)| !rank.has_ended) {
                let Some(end) = self.advance(number, rank, round)? else { continue };
                let is_hang =
                    |it: &Finding| matches!(it.verdict, Verdict::Deadlock | Verdict::Timeout);
                let hangs = end.failure.as_ref().is_some_and(is_hang);
                ends.push(self.without_scratch_paths(RankEnd { rank: number, ..end }));
                if hangs {
                    return Ok(ends);
                }
                rank.has_ended = true;
                if let Program::Agent(AgentRank { agent, .. }) = rank.program {
                    self.supervisor.dismiss(agent)?;
                }
                self.scheduler().end_rank(number);
            }
            if ends.len() == ranks.len() {
                return Ok(ends);
            }
            self.supervisor.turn()?;
        }
    }

    fn advance(
        &mut self,
        number: usize,
        rank: &mut Rank,
        round: &Round,
    ) -> Result<Option<RankEnd>, JobAbort> {
        if self.scheduler().stopped_rank() == Some(number) {
            self.kill(std::slice::from_ref(rank))?;
            self.scheduler().release();
            return Ok(Some(RankEnd { was_killed: true, ..RankEnd::default() }));
        }
        let end = match &mut rank.program {
            Program::Agent(agent) => agent.advance(&mut self.supervisor)?,
            Program::Command(command) => command.advance(self.supervisor.tracer)?,
        };
        Ok(end.or_else(|| self.judge_time(number, rank, round)))
    }

    fn judge_time(&mut self, number: usize, rank: &mut Rank, round: &Round) -> Option<RankEnd> {
        let is_endless = |(path, time): &(String, Duration)| {
            *time > round.poll_limit
                || *time > KNOWN_HANG && round.known_hangs.contains(&round.names.shape(path))
        };
        let (spent, poll) = (self.scheduler().time_of(number), self.scheduler().poll_of(number));
        if spent <= round.limit && !poll.as_ref().is_some_and(is_endless) {
            return None;
        }
        let (detail, essence) = match &poll {
            Some((path, time)) => {
                let (path, limit) = (round.names.shape(path), text::duration(round.poll_limit));
                let detail = match *time > round.poll_limit || spent > round.limit {
                    true => format!("it still polled `{path}` after {}", text::duration(*time)),
                    false => {
                        format!("it polled `{path}`, as an earlier run still did after {limit}")
                    }
                };
                (detail, format!("polls {}", path.rsplit('/').next().unwrap_or_default()))
            }
            None => {
                let wait = waits::Thread::sample(rank.pid).map(|thread| thread.describe());
                let (limit, wait) = (text::duration(round.limit), wait.unwrap_or_default());
                (format!("not done after {limit}: it {wait}"), String::new())
            }
        };
        let mut finding = match &mut rank.program {
            Program::Agent(rank) => self.supervisor.finding(rank.agent, Verdict::Timeout, detail),
            Program::Command(command) => Finding {
                output: command.messages(),
                ..Finding::new(Verdict::Timeout, &round.ranks[number], detail)
            },
        };
        finding.essence = essence;
        // A rank that polls is somewhere else each time, and its operations show its line.
        if poll.is_none() {
            evidence::examine(self.supervisor.tracer, rank.pid, &mut finding);
        }
        let polled = poll.map(|(path, _)| path);
        Some(RankEnd { failure: Some(finding), polled, ..RankEnd::default() })
    }

    /// Each keeper has its own folders, and runs on different keepers are compared.
    fn without_scratch_paths(&self, mut end: RankEnd) -> RankEnd {
        let of_failure = end.failure.iter_mut().flat_map(|it| [&mut it.detail, &mut it.output]);
        for text in of_failure.chain([&mut end.messages, &mut end.stdout]) {
            *text = text.replace(&*self.cache.to_string_lossy(), CACHE_PLACEHOLDER);
            *text = text.replace(&*self.tmp.to_string_lossy(), "$TMPDIR");
        }
        end
    }

    /// The living processes of these ranks.
    fn processes(&self, ranks: &[Rank]) -> Vec<Pid> {
        let table = &self.supervisor.tracer.table;
        let is_of =
            |pid: Pid, rank: &Rank| pid == rank.pid || table.lineage(pid).contains(&rank.pid);
        let mut living = table.living();
        living.retain(|&pid| ranks.iter().any(|rank| is_of(pid, rank)));
        living
    }

    /// Kills ranks with all that they started, and waits until their files and locks are free.
    fn kill(&mut self, ranks: &[Rank]) -> Result<(), JobAbort> {
        for rank in ranks {
            if let Program::Agent(AgentRank { agent, .. }) = rank.program {
                self.supervisor.retire(agent);
            }
        }
        let began = Instant::now();
        loop {
            let living = self.processes(ranks);
            if living.is_empty() {
                return Ok(());
            } else if began.elapsed() > DYING {
                return Err(JobAbort::Failed("a rank outlived SIGKILL by 5 s".to_owned()));
            }
            living.into_iter().for_each(|pid| self.supervisor.tracer.signal(pid, SIGKILL));
            self.supervisor.turn()?;
        }
    }

    fn clean_up(&mut self, ranks: &[Rank]) -> Result<crate::cache::Log, JobAbort> {
        let (began, has_hung) = (Instant::now(), ranks.iter().any(|rank| !rank.has_ended));
        while !has_hung && !self.processes(ranks).is_empty() && began.elapsed() < LEFTOVER_GRACE {
            self.supervisor.turn()?;
        }
        let log = self.scheduler().take_log();
        self.kill(ranks)?;
        for rank in ranks {
            match rank.program {
                Program::Agent(AgentRank { agent, .. }) => {
                    self.supervisor.dismiss(agent)?;
                    self.supervisor.agents[agent].failure = None;
                    if self.supervisor.agents[agent].parent.is_none() {
                        self.supervisor.tracer.forget(rank.pid);
                    }
                }
                Program::Command(_) => self.supervisor.tracer.forget(rank.pid),
            }
        }
        Ok(log)
    }
}
