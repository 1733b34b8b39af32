//! One round: starts the ranks, lets the scheduler order them, bounds them, and leaves none behind.

use crate::checks::cuda::CudaWatch;
use crate::keeper::view::PrivateView;
use crate::model::Gap;
use crate::model::GapKind;
use crate::supervise::{Leftovers, Poll, Top, TopState, TurnTime};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::libc::SIGKILL;
use nix::unistd::Pid;

use super::agent_rank::AgentRank;
use super::command_rank::{CommandRank, RankVariables};
use super::{Cluster, Played, RankEnd, RankProgram, Round, Team, state};
use crate::cache::{Log, Scheduler};
use crate::keeper::JobAbort;
use crate::model::{Finding, Verdict};
use crate::subject::CACHE_PLACEHOLDER;
use crate::sys::missed;
use crate::sys::{Status, proc};
use crate::text;

/// How long killed processes get to die.
const DYING: Duration = Duration::from_secs(5);

const UNFINISHED_HELPER: GapKind = GapKind {
    name: "unfinished-helper",
    remedy: "have the rank wait for its helpers before it exits",
};

enum RankKind {
    Agent(AgentRank),
    Command(Box<CommandRank>),
}

struct Rank {
    pid: Pid,
    program: RankKind,
    has_ended: bool,
}

impl Rank {
    fn let_begin(&mut self) {
        if let RankKind::Command(command) = &mut self.program {
            command.gate.open();
        }
    }
}

impl Cluster<'_> {
    fn scheduler(&mut self) -> &mut Scheduler {
        self.tree.tracer.observer().expect("each round has a scheduler")
    }

    fn add_scheduler(&mut self, round: &Round) {
        let mut scheduler =
            Scheduler::new(self.roots.clone(), round.plan.clone(), round.names.clone());
        scheduler.sources = round.sources;
        scheduler.has_latecomers = round.is_staggered;
        if let Some(guide) = &round.guide {
            scheduler.follow(guide.clone());
        }
        if round.seeks_own_ranks || round.team == Team::OwnRanks {
            scheduler.seek_own_ranks();
        }
        self.tree.tracer.observe(scheduler);
    }

    pub(super) fn play(&mut self, round: &Round) -> Result<Played, JobAbort> {
        // The last round's model of NFS holds files of the view that is about to go.
        self.tree.tracer.remove_observer::<Scheduler>();
        self.undo_private_changes(round)?;
        // A parent needs the scheduler's filter too, as its forks inherit that.
        std::fs::create_dir_all(&self.cache)?;
        self.add_scheduler(round);
        if let RankProgram::Subject(launch, kernel) = self.target {
            self.prepare_parent(launch, kernel, round)?;
        }
        if round.is_cold {
            self.empty_folders()?;
        }
        let began = Instant::now();
        let mut ranks = self.start_ranks(round)?;
        let mut ends = self.await_ranks(&mut ranks, round)?;
        let (time, has_waited) = (began.elapsed(), self.scheduler().has_waited());
        let (mut log, mut gaps) = self.clean_up(&ranks)?;
        if let Some(gap) = missed::FILTER.take() {
            return Err(JobAbort::Failed(format!("{}; {}", gap.detail, gap.remedy)));
        }
        gaps.extend(self.tree.tracer.take_gaps());
        gaps.extend(log.gaps());
        let doubts = CudaWatch::take_doubts(self.tree.tracer);
        gaps.extend(doubts.gap(false));
        // Made-up values are what the memory happened to hold, so two right runs may give different ones.
        // How much a job has printed when it is stopped is left to chance too.
        let is_unsteady = doubts.has_made_up || self.target.stop_after().is_some();
        for end in ends.iter_mut().filter(|_| is_unsteady) {
            end.stdout.clear();
            end.answers.iter_mut().for_each(|answer| answer.result = None);
        }
        gaps.extend(ranks.iter().filter_map(|rank| match &rank.program {
            RankKind::Command(command) => command.gap(),
            RankKind::Agent(_) => None,
        }));
        let scratch = self.scratch.path("")?;
        let writes_outside =
            log.written_elsewhere.iter().any(|folder| !Path::new(folder).starts_with(&scratch));
        let shown = |folder: &String| folder.replace(&*self.tmp.to_string_lossy(), "$TMPDIR");
        log.written_elsewhere = log.written_elsewhere.iter().map(shown).collect();
        let with_times = log.has_helpers || matches!(self.target, RankProgram::Command(_));
        let state = round.is_cold.then(|| state::digest(&self.roots, &round.names, with_times));
        let identity = match &mut ranks[0].program {
            RankKind::Agent(rank) => rank.identity.take(),
            RankKind::Command(_) => None,
        };
        let (state, private_changes) = (state.flatten(), PrivateView::changes(self.tree.tracer)?);
        Ok(Played {
            ends,
            log,
            state,
            identity,
            time,
            has_waited,
            gaps,
            excuse: doubts.gap(true),
            writes_outside,
            private_changes,
        })
    }

    fn start_ranks(&mut self, round: &Round) -> Result<Vec<Rank>, JobAbort> {
        let (mut ranks, meeting_port) = (Vec::new(), RankVariables::free_port());
        let is_launcher = round.team == Team::OwnRanks;
        let started = if is_launcher { 1 } else { round.ranks.len() };
        for (number, name) in round.ranks.iter().enumerate().take(started) {
            let (pid, program) = match self.target {
                RankProgram::Subject(launch, kernel) => {
                    let rank = self.start_agent(launch, kernel, name, round)?;
                    let pid = self.tree.agents[rank.agent].pid;
                    (pid.expect("the agent has started"), RankKind::Agent(rank))
                }
                RankProgram::Command(program) => {
                    let given =
                        RankVariables { rank: number, world_size: round.world_size, meeting_port };
                    let rank =
                        self.start_command(program, name, (!is_launcher).then_some(given))?;
                    (rank.gate.pid, RankKind::Command(Box::new(rank)))
                }
            };
            ranks.push(Rank { pid, program, has_ended: false });
        }
        if let Some(why) = self.tree.tracer.why_untraceable() {
            return Err(JobAbort::Failed(format!("the cache's operations cannot be seen: {why}")));
        }
        for (number, rank) in ranks.iter_mut().enumerate() {
            match is_launcher {
                true => self.scheduler().add_launcher(rank.pid, round.ranks.len()),
                false => self.scheduler().add_rank(rank.pid),
            }
            if !round.is_staggered || number == round.plan.first {
                rank.let_begin();
            }
        }
        Ok(ranks)
    }

    fn await_ranks(&mut self, ranks: &mut [Rank], round: &Round) -> Result<Vec<RankEnd>, JobAbort> {
        let (mut ends, started) = (Vec::new(), ranks.len());
        loop {
            for (number, rank) in ranks.iter_mut().enumerate().filter(|(_, rank)| !rank.has_ended) {
                let Some(end) = self.advance(number, rank, round)? else { continue };
                let is_hang =
                    |it: &Finding| matches!(it.verdict, Verdict::Deadlock | Verdict::Timeout);
                let ends_job = round.team != Team::Apart && end.status != Some(Status::Exited(0));
                if end.was_stopped && round.team != Team::Apart {
                    let has_ended = |rank: &usize| ends.iter().any(|it: &RankEnd| it.rank == *rank);
                    let running = Vec::from_iter((0..started).filter(|rank| !has_ended(rank)));
                    ends.extend(running.into_iter().map(|rank| RankEnd { rank, ..end.clone() }));
                    return Ok(ends);
                }
                let is_last = end.failure.as_ref().is_some_and(is_hang) || ends_job;
                ends.push(self.without_scratch_paths(end));
                if is_last {
                    return Ok(ends);
                }
                rank.has_ended = true;
                if let RankKind::Agent(AgentRank { agent, .. }) = rank.program {
                    self.tree.dismiss(agent)?;
                }
                self.scheduler().end_rank(number);
            }
            let scheduler = self.scheduler();
            if ends.len() == ranks.len() || round.seeks_own_ranks && scheduler.own_ranks() > 1 {
                return Ok(ends);
            }
            if scheduler.has_latecomers && (scheduler.has_waited() || !ends.is_empty()) {
                scheduler.has_latecomers = false;
                let others = ranks.iter_mut().enumerate().filter(|(it, _)| *it != round.plan.first);
                others.for_each(|(_, rank)| rank.let_begin());
            }
            self.tree.turn()?;
        }
    }

    fn advance(
        &mut self,
        number: usize,
        rank: &mut Rank,
        round: &Round,
    ) -> Result<Option<RankEnd>, JobAbort> {
        // A launcher stands for all the ranks that it starts.
        let numbers = match round.team {
            Team::OwnRanks => 0..round.ranks.len(),
            Team::Apart | Team::OneJob => number..number + 1,
        };
        if let Some(stopped) = self.scheduler().stopped_rank().filter(|it| numbers.contains(it)) {
            self.kill(std::slice::from_ref(rank))?;
            self.scheduler().release();
            return Ok(Some(RankEnd { rank: stopped, was_killed: true, ..RankEnd::default() }));
        }
        let failed = self.scheduler().failed_rank();
        let end = match (&mut rank.program, failed) {
            (RankKind::Agent(agent), _) => agent.advance(&mut self.tree)?,
            (RankKind::Command(command), None) => command.advance(&mut self.tree)?,
            (RankKind::Command(command), Some(failed)) => {
                let name = &round.ranks[failed.rank.min(round.ranks.len() - 1)];
                return Ok(Some(command.end_of_own_rank(&mut self.tree, failed, name)));
            }
        };
        let end = end.map(|end| RankEnd { rank: number, ..end });
        if end.is_none() && self.is_due_to_stop(numbers.clone()) {
            self.kill(std::slice::from_ref(rank))?;
            let status = Some(Status::Exited(0));
            return Ok(Some(RankEnd {
                rank: number,
                was_stopped: true,
                status,
                ..RankEnd::default()
            }));
        }
        Ok(end.or_else(|| numbers.into_iter().find_map(|it| self.judge_time(it, rank, round))))
    }

    /// Whether ranks have had the time of `--stop-after`. One that polls the cache may be hung, and is left to its limit.
    fn is_due_to_stop(&mut self, ranks: Range<usize>) -> bool {
        let Some(stop_after) = self.target.stop_after() else { return false };
        let scheduler = self.scheduler();
        ranks.clone().map(|rank| scheduler.time_of(rank)).sum::<Duration>() >= stop_after
            && ranks.into_iter().all(|rank| scheduler.poll_of(rank).is_none())
    }

    fn judge_time(&mut self, number: usize, rank: &mut Rank, round: &Round) -> Option<RankEnd> {
        let polled = self.scheduler().poll_of(number);
        let poll = polled.as_ref().map(|(path, spent)| {
            let path = round.names.shape(path);
            Poll {
                is_known_hang: round.known_hangs.contains(&path),
                path,
                spent: *spent,
                limit: round.poll_limit,
            }
        });
        let time = TurnTime { spent: self.scheduler().time_of(number), limit: round.limit, poll };
        let top = Top::busy(rank.pid, &round.ranks[number]);
        let finding = self.tree.supervisor.judge_turn_time(self.tree.tracer, &top, &time)?;
        let finding = match &mut rank.program {
            RankKind::Agent(rank) => self.tree.in_step(rank.agent, finding),
            RankKind::Command(command) => Finding { output: command.messages(), ..finding },
        };
        Some(RankEnd {
            rank: number,
            failure: Some(finding),
            polled: polled.map(|(path, _)| path),
            ..RankEnd::default()
        })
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
        let table = &self.tree.tracer.table;
        let is_of =
            |pid: Pid, rank: &Rank| pid == rank.pid || table.lineage(pid).contains(&rank.pid);
        let mut living = table.living();
        living.retain(|&pid| ranks.iter().any(|rank| is_of(pid, rank)));
        living
    }

    /// Kills ranks with all that they started, and waits until their files and locks are free.
    fn kill(&mut self, ranks: &[Rank]) -> Result<(), JobAbort> {
        for rank in ranks {
            if let RankKind::Agent(AgentRank { agent, .. }) = rank.program {
                self.tree.retire(agent);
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
            living.into_iter().for_each(|pid| self.tree.tracer.signal(pid, SIGKILL));
            self.tree.turn()?;
        }
    }

    /// Returns the processes that have outlived their ranks, and are not ending by themselves.
    fn await_leftovers(&mut self, ranks: &[Rank]) -> Result<Vec<Pid>, JobAbort> {
        let state = TopState::Ended(Instant::now());
        let tops =
            Vec::from_iter(ranks.iter().map(|rank| Top { state, ..Top::busy(rank.pid, "") }));
        loop {
            match self.tree.supervisor.judge_leftovers(self.tree.tracer, &tops) {
                Leftovers::Judged(left) => {
                    return Ok(left.iter().map(|ruling| ruling.process).collect());
                }
                Leftovers::Pending | Leftovers::Awaited => self.tree.turn()?,
            }
        }
    }

    fn clean_up(&mut self, ranks: &[Rank]) -> Result<(Log, Vec<Gap>), JobAbort> {
        let has_hung = ranks.iter().any(|rank| !rank.has_ended);
        let left = if has_hung { Vec::new() } else { self.await_leftovers(ranks)? };
        let writer = left.into_iter().find(|&pid| self.scheduler().has_changed_cache(pid));
        let gap = writer.map(|pid| {
            UNFINISHED_HELPER.gap(format!(
                "`{}` wrote to the cache and outlived its rank, so it was ended before it was done",
                text::shorten(&proc::command_line(pid), 100)
            ))
        });
        let log = self.scheduler().take_log();
        self.kill(ranks)?;
        for rank in ranks {
            match rank.program {
                RankKind::Agent(AgentRank { agent, .. }) => {
                    self.tree.dismiss(agent)?;
                    self.tree.agents[agent].failure = None;
                    if self.tree.agents[agent].parent.is_none() {
                        self.tree.tracer.forget(rank.pid);
                    }
                }
                RankKind::Command(_) => self.tree.tracer.forget(rank.pid),
            }
        }
        self.tree.commands.clear();
        Ok((log, Vec::from_iter(gap)))
    }
}
