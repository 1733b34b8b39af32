//! The steps that aim at a seeded moment: within a compile, or at one of its writes to the cache.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Player, place_of};
use crate::case::{Action, Step};
use crate::keeper::JobAbort;
use crate::keeper::lockstep::Lockstep;
use crate::keeper::stage::Who;
use crate::keeper::tripwire::Tripwire;
use crate::model::{KernelId, StepRef};
use crate::protocol::{Handle, Request};

/// One compile of a control.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub id: KernelId,
    pub time: Duration,
    /// How often it changed the cache, where that was counted.
    pub writes: usize,
}

/// One process of a race, and the steps that it has not finished.
struct Racer<'a> {
    who: Who,
    steps: VecDeque<(&'a Step, &'a KernelId)>,
    under_way: Option<Handle>,
    finished: usize,
    /// Added to its deadline, for the time that it may be held or stand in line.
    grace: Duration,
}

impl<'a> Player<'a> {
    fn usual_time(&self, id: &KernelId) -> Duration {
        self.play.timings.iter().find(|timing| timing.id == *id).map_or(Duration::ZERO, |t| t.time)
    }

    fn usual_writes(&self, id: &KernelId) -> usize {
        self.play.timings.iter().filter(|t| t.id == *id).map(|t| t.writes).max().unwrap_or(0)
    }

    /// Starts a second thread, and returns at a moment within its first two compiles.
    pub(super) fn keep_compiling(
        &mut self,
        who: Who,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        let window = self.usual_time(id) + self.usual_time(&id.next());
        self.asides.push(self.company.aside(who, self.play.script.kernel(id), true, place)?);
        let end = Instant::now() + window.mul_f64(self.play.moment);
        self.company.direct_aside(who, &Request::ResumeBackground, place)?;
        self.company.stage.pause_until(end)
    }

    pub(super) fn compile_aside(
        &mut self,
        who: Who,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        self.company.aside(who, self.play.script.kernel(id), false, place)?;
        let began = Instant::now();
        self.company.direct_aside(who, &Request::ResumeBackground, place)?;
        self.company.direct_aside(who, &Request::JoinBackground, place)?;
        self.note_time(id, began.elapsed());
        Ok(())
    }

    pub(super) fn rehearse(
        &mut self,
        who: Who,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        self.arm(who, None)?;
        let handle = self.compile(who, id, place)?;
        let mut tripwire = self.company.stage.tree.tripwire.take().expect("it was just armed");
        tripwire.look(None);
        self.outcome.timings.last_mut().expect("it was just timed").writes = tripwire.writes;
        self.check(who, id, handle, true, place)
    }

    fn arm(&mut self, who: Who, target: Option<usize>) -> Result<(), JobAbort> {
        let tripwire = Tripwire::new(&self.company.scratch.path("cache")?, target)?;
        self.company.stage.tree.tripwire = Some(tripwire);
        self.follow(who);
        Ok(())
    }

    fn follow(&mut self, who: Who) {
        let stage = &mut self.company.stage;
        stage.tree.follow(stage.members[who].pid.expect("it has started"));
    }

    fn put_in_lockstep(&mut self, racers: &[Racer], patience: Duration) -> Result<(), JobAbort> {
        let lockstep = Lockstep::new(&self.company.scratch.path("cache")?, racers.len(), patience);
        self.company.stage.tree.lockstep = Some(lockstep);
        racers.iter().for_each(|racer| self.follow(racer.who));
        Ok(())
    }

    /// Arms a tripwire for the write of a kernel's compile that lies at this fraction of them all.
    fn aim(&mut self, who: Who, id: &KernelId, moment: f64) -> Result<(), JobAbort> {
        self.arm(who, Some(1 + (moment * self.usual_writes(id) as f64) as usize))
    }

    fn is_tripped(&self) -> bool {
        self.company.stage.tree.tripwire.as_ref().is_some_and(|tripwire| !tripwire.is_armed())
    }

    /// Notes what is done at the write where the tripwire stands, for a finding to say.
    fn note_write(&mut self, deed: &str) {
        let tripwire = self.company.stage.tree.tripwire.as_ref().filter(|wire| wire.writes > 0);
        self.circumstance = tripwire.map(|Tripwire { writes, last, .. }| {
            format!("{deed} at write {writes} to the cache, after {last}")
        });
    }

    fn post_compile(
        &mut self,
        who: Who,
        id: &KernelId,
        place: &StepRef,
        grace: Duration,
    ) -> Result<Handle, JobAbort> {
        let (kernel, handle) = (self.play.script.kernel(id), self.company.number());
        self.company.stage.post(
            who,
            &Request::Compile { kernel, handle },
            place,
            self.play.limits.compile + grace,
        )?;
        Ok(handle)
    }

    /// Begins a compile, and returns while it is held at a write, or once it is done.
    fn compile_to_write(
        &mut self,
        who: Who,
        id: &KernelId,
        deed: &str,
        place: &StepRef,
    ) -> Result<Handle, JobAbort> {
        if self.usual_writes(id) == 0 {
            self.outcome.skipped =
                Some("the subject does not write its cache while it compiles".to_owned());
        }
        self.aim(who, id, self.play.moment)?;
        let handle = self.post_compile(who, id, place, Duration::ZERO)?;
        while !self.is_tripped() && self.company.stage.members[who].reply.is_none() {
            self.company.stage.turn()?;
        }
        self.note_write(deed);
        Ok(handle)
    }

    pub(super) fn kill_while_writing(
        &mut self,
        who: Who,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<(), JobAbort> {
        self.compile_to_write(who, id, &format!("{} was killed", place.process), place)?;
        self.company.stage.take_reply(who).transpose().map_err(JobAbort::Refused)?;
        self.company.stage.dismiss(who)?;
        self.company.stage.tree.tripwire = None;
        Ok(())
    }

    pub(super) fn delete_while_writing(
        &mut self,
        who: Who,
        id: &KernelId,
        place: &StepRef,
    ) -> Result<Handle, JobAbort> {
        let handle = self.compile_to_write(who, id, "the cache was deleted", place)?;
        self.company.scratch.folder("cache")?;
        self.company.stage.tree.tripwire = None;
        self.company.stage.reply(who).map(|_| handle)
    }

    /// Plays `race` steps side by side, and then checks what each gave.
    ///
    /// Processes that begin together all miss the cache, and only their writes collide. So in half
    /// of the runs the first goes ahead, and the rest are released while it is held at a write.
    /// In all but a quarter of the runs, those released together stay in lockstep.
    pub(super) fn race(&mut self, steps: &'a [Step]) -> Result<(), JobAbort> {
        let mut racers = self.racers(steps);
        let (leader, (first, id)) = (racers[0].who, racers[0].steps[0]);
        let (mut done, patience) = (Vec::new(), self.usual_time(id) * racers.len() as u32);
        racers.iter_mut().for_each(|racer| racer.grace = patience * 4);
        if racers.len() > 1 && self.play.moment >= 0.5 {
            self.aim(leader, id, 2.0 * self.play.moment - 1.0)?;
            while self.advance_race(&mut racers[..1], &mut done)?
                && done.is_empty()
                && !self.is_tripped()
            {
                self.company.stage.turn()?;
            }
            self.note_write(&format!("the others were released while {} was held", first.process));
            if self.is_tripped() {
                self.put_in_lockstep(&racers[1..], patience)?;
            }
            // They may be waiting for a lock that the first one has.
            let end = Instant::now() + patience;
            while self.advance_race(&mut racers[1..], &mut done)?
                && racers[1..].iter().any(|racer| racer.finished == 0)
                && Instant::now() < end
            {
                self.company.stage.turn()?;
            }
            let tree = &mut self.company.stage.tree;
            (tree.tripwire, tree.lockstep) = (None, None);
        } else if self.play.moment >= 0.25 {
            self.put_in_lockstep(&racers, patience)?;
        }
        while self.advance_race(&mut racers, &mut done)? {
            self.company.stage.turn()?;
        }
        self.company.stage.tree.lockstep = None;
        done.into_iter().try_for_each(|(step, id, handle)| {
            let role = self.cast.get_mut(&*step.process).expect("cases are checked beforehand");
            role.held.insert(id.clone(), handle);
            let who = role.who;
            self.check(who, id, handle, true, &place_of(step))
        })
    }

    fn racers(&self, steps: &'a [Step]) -> Vec<Racer<'a>> {
        let mut racers: Vec<Racer> = Vec::new();
        for step in steps {
            let (Action::Race(id), who) = (&step.action, self.cast[&*step.process].who) else {
                continue;
            };
            match racers.iter_mut().find(|racer| racer.who == who) {
                Some(racer) => racer.steps.push_back((step, id)),
                None => racers.push(Racer {
                    who,
                    steps: [(step, id)].into(),
                    under_way: None,
                    finished: 0,
                    grace: Duration::ZERO,
                }),
            }
        }
        racers
    }

    /// Takes their replies, and posts their next compiles. Returns whether any is still at work.
    fn advance_race(
        &mut self,
        racers: &mut [Racer<'a>],
        done: &mut Vec<(&'a Step, &'a KernelId, Handle)>,
    ) -> Result<bool, JobAbort> {
        for racer in racers.iter_mut() {
            if let Some(reply) = self.company.stage.take_reply(racer.who) {
                reply.map_err(JobAbort::Refused)?;
                let finished = racer.steps.pop_front().zip(racer.under_way.take());
                done.extend(finished.map(|((step, id), handle)| (step, id, handle)));
                racer.finished += 1;
            }
            if let Some(&(step, id)) = racer.steps.front().filter(|_| racer.under_way.is_none()) {
                racer.under_way =
                    Some(self.post_compile(racer.who, id, &place_of(step), racer.grace)?);
            }
        }
        let at_work = racers.iter().filter(|racer| racer.under_way.is_some()).count();
        if let Some(lockstep) = &mut self.company.stage.tree.lockstep {
            lockstep.party = at_work;
            lockstep.release_if_due();
        }
        Ok(at_work > 0)
    }
}
