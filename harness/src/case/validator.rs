//! Follows the processes through a case, to refuse a step that could not be carried out.

use super::verbs::{Action, Rule, Syntax};
use super::{PARENT, Step};
use crate::input::InputError;
use crate::model::KernelId;
use crate::text;

const PROCESS_LIMIT: usize = 32;
/// Counted after ranges of variants are spread out.
const STEP_LIMIT: usize = 1000;

#[derive(Default)]
struct Process {
    name: String,
    ended_in: Option<usize>,
    /// What the process would hold under fork, oldest first.
    holds: Vec<Held>,
    /// The size of its pool, and whether that has jobs to collect.
    workers: usize,
    has_jobs: bool,
    is_holding: bool,
    is_compiling: bool,
}

#[derive(Clone)]
struct Held {
    id: KernelId,
    is_swap: bool,
    /// The artifact came through a `start`, so only the start `fork` gives it.
    needs_fork: bool,
}

#[derive(Default)]
pub struct CaseValidator {
    processes: Vec<Process>,
    saved: Vec<KernelId>,
    pub steps: Vec<Step>,
    pub needs_fork: Option<String>,
}

impl CaseValidator {
    pub fn new() -> Self {
        let parent = Process { name: PARENT.to_owned(), ..Process::default() };
        CaseValidator { processes: vec![parent], ..CaseValidator::default() }
    }

    /// The index of a process that is alive at this point.
    pub fn living(&self, name: &str) -> Result<usize, InputError> {
        let name = name.to_lowercase();
        let Some(index) = self.processes.iter().position(|process| process.name == name) else {
            let names: Vec<_> = self.processes.iter().map(|process| &process.name).collect();
            let help = match text::nearest(&name, &names) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("add the step `{PARENT}: start {name}` before this one"),
            };
            return Err(
                InputError::new(format!("the process `{name}` was never started")).help(help)
            );
        };
        match self.processes[index].ended_in {
            Some(step) => {
                Err(InputError::new(format!("the process `{name}` ended in step {step}")))
            }
            None => Ok(index),
        }
    }

    /// The variant of a kernel that a process compiled or inherited last.
    pub fn latest(&self, process: usize, kernel: &str) -> u32 {
        let mut held = self.processes[process].holds.iter().rev();
        held.find(|held| held.id.name == kernel).map_or(0, |held| held.id.variant)
    }

    pub fn add(&mut self, number: usize, index: usize, action: Action) -> Result<(), InputError> {
        if self.steps.len() == STEP_LIMIT {
            let title = format!("this case is over the limit of {STEP_LIMIT} steps");
            return Err(InputError::new(title).help("each variant of a range counts as a step"));
        }
        for &rule in action.rules() {
            self.apply(rule, number, index, &action)?;
        }
        match action.syntax() {
            Syntax::Process(child, _) => {
                self.start(index, child, !action.rules().contains(&Rule::AlwaysForks))?
            }
            Syntax::Workers(size, _) => self.processes[index].workers = size,
            _ => {}
        }
        let crowd = self.processes.iter().map(|process| 1 + process.workers.min(PROCESS_LIMIT));
        if crowd.sum::<usize>() > PROCESS_LIMIT {
            return Err(InputError::new(format!(
                "this case is over the limit of {PROCESS_LIMIT} processes"
            )));
        }
        let process = self.processes[index].name.clone();
        self.steps.push(Step { number, process, action, may_fail: false });
        Ok(())
    }

    /// Checks a rule that is a need, and records one that is a change.
    fn apply(
        &mut self,
        rule: Rule,
        number: usize,
        index: usize,
        action: &Action,
    ) -> Result<(), InputError> {
        let process = &mut self.processes[index];
        let name = process.name.clone();
        let id = if let Syntax::Kernel(id, _) = action.syntax() {
            id.clone()
        } else {
            KernelId::default()
        };
        let is_swap = matches!(rule, Rule::NeedsSwap | Rule::GivesSwap);
        let held = process.holds.iter().rfind(|held| held.id == id && held.is_swap == is_swap);
        let lacks = |what: String, step: &str| {
            Err(InputError::new(what)
                .help(format!("add the step `{name}: {step}` before this one")))
        };
        match rule {
            Rule::NeedsArtifact if held.is_none() => {
                lacks(format!("`{name}` holds no compiled `{id}`"), &format!("compile {id}"))?
            }
            Rule::NeedsSwap if held.is_none() => {
                lacks(format!("`{name}` has no hot swap of `{id}`"), &format!("hot-swap {id}"))?
            }
            Rule::NeedsArtifact | Rule::NeedsSwap if held.is_some_and(|held| held.needs_fork) => {
                self.needs_fork
                    .get_or_insert(format!("`{name}` uses `{id}`, which only a fork can inherit"));
            }
            Rule::NeedsSavedFile if !self.saved.contains(&id) => {
                lacks(format!("`{id}` was not saved"), &format!("save {id}"))?
            }
            Rule::NeedsPool(true) if process.workers == 0 => {
                lacks(format!("`{name}` has no pool"), "start-pool 2")?
            }
            Rule::NeedsPool(false) if process.workers > 0 => {
                return Err(InputError::new(format!("`{name}` has a pool already")));
            }
            Rule::NeedsJobs if !process.has_jobs => {
                lacks(format!("`{name}` has no job under way"), "submit sub")?
            }
            Rule::NeedsSecondThread(true) if !process.is_compiling => {
                lacks(format!("`{name}` has no second thread"), "keep-compiling sub")?
            }
            Rule::NeedsSecondThread(false) if process.is_compiling => {
                lacks(format!("a second thread of `{name}` is compiling"), "stop-compiling")?
            }
            Rule::NeedsMultiprocessors(true) if !process.is_holding => {
                lacks(format!("`{name}` holds no multiprocessors"), "hold 50%")?
            }
            Rule::NeedsMultiprocessors(false) if process.is_holding => {
                lacks(format!("`{name}` holds multiprocessors already"), "let-go")?
            }
            Rule::GivesArtifact | Rule::GivesSwap => {
                process.holds.push(Held { id, is_swap, needs_fork: false })
            }
            Rule::GivesSavedFile => self.saved.push(id),
            Rule::SetsJobs(has_jobs) => process.has_jobs = has_jobs,
            Rule::SetsSecondThread(is_compiling) => process.is_compiling = is_compiling,
            Rule::SetsMultiprocessors(is_holding) => process.is_holding = is_holding,
            Rule::DropsArtifacts => process.holds.clear(),
            Rule::EndsProcess => {
                (process.ended_in, process.has_jobs, process.is_compiling) =
                    (Some(number), false, false)
            }
            // A need that is met, or a rule about the whole case.
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, parent: usize, name: &str, by_start: bool) -> Result<(), InputError> {
        if self.processes.iter().any(|process| process.name == name) {
            let error = InputError::new(format!("there is already a process `{name}`"));
            return Err(error.help("give each process a name of its own"));
        }
        let mut holds = self.processes[parent].holds.clone();
        holds.iter_mut().for_each(|held| held.needs_fork |= by_start);
        self.processes.push(Process { name: name.to_owned(), holds, ..Process::default() });
        Ok(())
    }

    /// Refuses a case whose jobs or second thread could fail unseen.
    pub fn finish(&self) -> Result<(), InputError> {
        let Some(process) = self.processes.iter().find(|p| p.has_jobs || p.is_compiling) else {
            return Ok(());
        };
        let name = &process.name;
        let (title, step) = match process.has_jobs {
            true => (format!("the jobs of `{name}` are never collected"), "collect"),
            false => (format!("the second thread of `{name}` is never stopped"), "stop-compiling"),
        };
        Err(InputError::new(title).help(format!("add the step `{name}: {step}`")))
    }
}
