//! Follows the processes through a case, to refuse a step that could not be carried out.

use super::{Action, PARENT, Step};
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
    /// What it would hold under fork, oldest first.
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
    /// It came through a `start`, so only the start `fork` gives it.
    needs_fork: bool,
}

#[derive(Default)]
pub struct Cast {
    processes: Vec<Process>,
    saved: Vec<KernelId>,
    pub steps: Vec<Step>,
    pub needs_fork: Option<String>,
}

impl Cast {
    pub fn new() -> Self {
        let parent = Process { name: PARENT.to_owned(), ..Process::default() };
        Cast { processes: vec![parent], ..Cast::default() }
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
        let process = &mut self.processes[index];
        let name = process.name.clone();
        let lacks = |what: String, step: String| {
            Err(InputError::new(what)
                .help(format!("add the step `{name}: {step}` before this one")))
        };
        let held = |id: &KernelId, is_swap| Held { id: id.clone(), is_swap, needs_fork: false };
        match &action {
            Action::Submit(_) | Action::HotSwap(_) | Action::AwaitSwap(_)
                if process.workers == 0 =>
            {
                return lacks(format!("`{name}` has no pool"), "start-pool 2".to_owned());
            }
            Action::KillWorker | Action::Collect if !process.has_jobs => {
                return lacks(format!("`{name}` has no job under way"), "submit sub".to_owned());
            }
            Action::Load(id) | Action::Rebuild(id) if !self.saved.contains(id) => {
                return lacks(format!("`{id}` was not saved"), format!("save {id}"));
            }
            Action::StopCompiling if !process.is_compiling => {
                return lacks(
                    format!("`{name}` has no second thread"),
                    "keep-compiling sub".to_owned(),
                );
            }
            Action::KeepCompiling(_) | Action::Exit | Action::Release if process.is_compiling => {
                return lacks(
                    format!("a second thread of `{name}` is compiling"),
                    "stop-compiling".to_owned(),
                );
            }
            Action::KeepCompiling(_) | Action::StopCompiling => process.is_compiling ^= true,
            Action::Compile(id)
            | Action::Load(id)
            | Action::Rebuild(id)
            | Action::Race(id)
            | Action::DeleteWhileWriting(id) => process.holds.push(held(id, false)),
            Action::HotSwap(id) => process.holds.push(held(id, true)),
            Action::Run(id)
            | Action::Check(id)
            | Action::Save(id)
            | Action::Call(id)
            | Action::AwaitSwap(id) => {
                let is_swap = matches!(action, Action::Call(_) | Action::AwaitSwap(_));
                match process.holds.iter().rfind(|held| held.id == *id && held.is_swap == is_swap) {
                    Some(held) if held.needs_fork => {
                        let why = format!("`{name}` uses `{id}`, which only a fork can inherit");
                        self.needs_fork.get_or_insert(why);
                    }
                    Some(_) => {}
                    None if is_swap => {
                        return lacks(
                            format!("`{name}` has no hot swap of `{id}`"),
                            format!("hot-swap {id}"),
                        );
                    }
                    None => {
                        return lacks(
                            format!("`{name}` holds no compiled `{id}`"),
                            format!("compile {id}"),
                        );
                    }
                }
                self.saved.extend(matches!(action, Action::Save(_)).then(|| id.clone()));
            }
            Action::LetGo if !process.is_holding => {
                return lacks(format!("`{name}` holds no multiprocessors"), "hold 50%".to_owned());
            }
            Action::Hold(_) if process.is_holding => {
                return lacks(
                    format!("`{name}` holds multiprocessors already"),
                    "let-go".to_owned(),
                );
            }
            Action::Hold(_) | Action::LetGo => process.is_holding ^= true,
            Action::Cotenant(_) => {}
            Action::StartPool(_) if process.workers > 0 => {
                return Err(InputError::new(format!("`{name}` has a pool already")));
            }
            Action::StartPool(size) => process.workers = *size,
            Action::Submit(_) => process.has_jobs = true,
            Action::Collect => process.has_jobs = false,
            Action::Release => process.holds.clear(),
            Action::Exit | Action::ExitNow | Action::Kill | Action::KillWhileWriting(_) => {
                (process.ended_in, process.has_jobs, process.is_compiling) =
                    (Some(number), false, false);
            }
            Action::Start(child) => self.start(index, child, true)?,
            Action::Fork(child) => self.start(index, child, false)?,
            Action::CollectorOn
            | Action::DeleteCache
            | Action::KillWorker
            | Action::DamageCache(_)
            | Action::Probe(..)
            | Action::CountWrites(_)
            | Action::CompileInBackground(_)
            | Action::StartOldRelease(_) => {}
        }
        let crowd = self.processes.iter().map(|process| 1 + process.workers.min(PROCESS_LIMIT));
        if crowd.sum::<usize>() > PROCESS_LIMIT {
            return Err(InputError::new(format!(
                "this case is over the limit of {PROCESS_LIMIT} processes"
            )));
        }
        self.steps.push(Step { number, process: name, action, may_fail: false });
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
