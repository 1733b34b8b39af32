//! A rank that is a subject's agent: it compiles, runs and dumps each variant.

use std::collections::VecDeque;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{Answer, Cluster, Origin, RankEnd, Round};
use crate::keeper::JobAbort;
use crate::model::{Identity, Kernel, StepRef, result};
use crate::protocol::{Reply, Request};
use crate::subject::Launch;
use crate::sys::Status;
use crate::targets::agents::{AgentId, AgentTree};

/// The variant that warms a parent. No rank compiles it.
const WARMING_VARIANT: u32 = 2;
/// The round bounds a rank, as only the round knows for how long the rank was held.
const NO_LIMIT: Duration = Duration::from_secs(1 << 30);

pub struct AgentRank {
    pub agent: AgentId,
    /// Each request that is yet to be sent, with its step.
    requests: VecDeque<(&'static str, Request)>,
    answers: Vec<Answer>,
    /// A fork is killed when it has answered. Its exit would free what its parent has too.
    exits: bool,
    pub identity: Option<Identity>,
}

/// The requests for one variant. Its dump goes first, as a damaged binary may only crash.
fn requests(kernel: &Kernel, variant: u32, dumps: bool) -> Vec<(&'static str, Request)> {
    let (kernel, handle) = (kernel.clone().with_variant(variant), variant.into());
    let mut requests = vec![("compile", Request::Compile { kernel, handle })];
    requests.extend(dumps.then_some(("dump", Request::Dump { handle })));
    requests.push(("run", Request::Run { handle }));
    requests
}

impl Cluster<'_> {
    fn open_agent(
        &mut self,
        launch: &Launch,
        step: &StepRef,
        limit: Duration,
    ) -> Result<(AgentId, Request), JobAbort> {
        let (command, load) = self.launcher.agent(launch)?;
        Ok((self.tree.open(command, step, limit)?, load))
    }

    /// Starts the process that the round's ranks are forked from, unless that is there.
    pub(super) fn prepare_parent(
        &mut self,
        launch: &Launch,
        kernel: &Kernel,
        round: &Round,
    ) -> Result<(), JobAbort> {
        if round.origin == Origin::Fresh
            || self.parent.as_ref().is_some_and(|(origin, ..)| *origin == round.origin)
        {
            return Ok(());
        }
        self.dismiss_parent()?;
        // The parent gets an empty cache, and a round that goes on from another gets its own back.
        let kept = self.scratch.folder("kept-cache")?;
        std::fs::rename(&self.cache, &kept)?;
        self.empty_folders()?;
        let step = &StepRef::implicit("the parent of the ranks", "load");
        let (parent, load) = self.open_agent(launch, step, round.limit)?;
        self.tree.ask(parent, &load, step, round.limit)?;
        if round.origin == Origin::Warmed {
            for (_, request) in requests(kernel, WARMING_VARIANT, false) {
                self.tree.ask(parent, &request, step, round.limit)?;
            }
        }
        self.scratch.folder("cache")?;
        std::fs::rename(&kept, &self.cache)?;
        self.parent = Some((round.origin, parent, self.temporary_files()?));
        Ok(())
    }

    /// Starts a rank, which does nothing until it is [advanced](AgentRank::advance).
    pub(super) fn start_agent(
        &mut self,
        launch: &Launch,
        kernel: &Kernel,
        name: &str,
        round: &Round,
    ) -> Result<AgentRank, JobAbort> {
        let (step, mut all) = (&StepRef::implicit(name, "load"), VecDeque::new());
        let exits = round.origin == Origin::Fresh;
        let agent = match self.parent.as_ref().filter(|_| !exits) {
            Some(&(_, parent, _)) => self.tree.start(parent, name, true, step, round.limit)?,
            None => {
                let (agent, load) = self.open_agent(launch, step, round.limit)?;
                all.push_back(("load", load));
                agent
            }
        };
        all.extend(
            round.variants.iter().flat_map(|&variant| requests(kernel, variant, round.dumps)),
        );
        all.extend(exits.then_some(("exit", Request::Exit { now: false })));
        self.tree.agents[agent].expendable = true;
        Ok(AgentRank { agent, requests: all, answers: Vec::new(), exits, identity: None })
    }
}

impl AgentRank {
    /// Takes the rank's reply and sends its next request. Returns its end, once there is no more to do.
    pub fn advance(&mut self, tree: &mut AgentTree) -> Result<Option<RankEnd>, JobAbort> {
        let mut failure = tree.agents[self.agent].failure.take();
        match tree.take_reply(self.agent) {
            Some(Ok(reply)) => self.take(reply),
            Some(Err(finding)) => failure = Some(finding),
            None => {}
        }
        let process = &mut tree.agents[self.agent];
        let is_idle = process.task.is_none();
        let is_done =
            self.requests.is_empty() && if self.exits { process.ended.is_some() } else { is_idle };
        if failure.is_some() || is_done {
            let mut messages = process.output.tail();
            messages
                .extend(process.ignored.take().map(|fault| format!("\nignored error: {fault}")));
            let (failure, answers) =
                (failure.map(|finding| *finding), std::mem::take(&mut self.answers));
            return Ok(Some(RankEnd { failure, answers, messages, ..RankEnd::default() }));
        }
        let name = process.name.clone();
        match is_idle.then(|| self.requests.pop_front()) {
            Some(Some((step, request))) => {
                if matches!(request, Request::Compile { .. }) {
                    self.answers.push(Answer::default());
                }
                process.fate = matches!(request, Request::Exit { .. }).then_some(Status::Exited(0));
                tree.post(self.agent, &request, &StepRef::implicit(&name, step), NO_LIMIT)?;
            }
            // An agent that has agreed to exit may still deadlock.
            Some(None) => process.begin(&StepRef::implicit(&name, "exit"), NO_LIMIT),
            None => {}
        }
        Ok(None)
    }

    fn take(&mut self, reply: Reply) {
        match (reply, self.answers.last_mut()) {
            (Reply::Loaded(identity), _) => self.identity = Some(identity),
            (Reply::Ran { result }, Some(answer)) => answer.result = result.map(result::condense),
            (Reply::Dumped { binary }, Some(answer)) => {
                answer.binary = binary.map(|binary| format!("{:x}", Sha256::digest(binary)))
            }
            _ => {}
        }
    }
}
