//! Follows the processes through a case, to refuse a step that could not be carried out.

use super::{Action, PARENT, Step};
use crate::input::Mistake;
use crate::kernel::KernelId;
use crate::text;

const PROCESS_LIMIT: usize = 32;
/// Counted after ranges of variants are spread out.
const STEP_LIMIT: usize = 1000;

struct Process {
    name: String,
    ended_in: Option<usize>,
    /// The artifacts that it would hold under fork, oldest first, and whether each is inherited.
    holds: Vec<(KernelId, bool)>,
}

pub struct Cast {
    processes: Vec<Process>,
    pub steps: Vec<Step>,
    pub needs_fork: Option<String>,
}

impl Cast {
    pub fn new() -> Self {
        let parent = Process { name: PARENT.to_owned(), ended_in: None, holds: Vec::new() };
        Cast { processes: vec![parent], steps: Vec::new(), needs_fork: None }
    }

    /// The index of a process that is alive at this point.
    pub fn living(&self, name: &str) -> Result<usize, Mistake> {
        let name = name.to_lowercase();
        let Some(index) = self.processes.iter().position(|process| process.name == name) else {
            let names: Vec<_> = self.processes.iter().map(|process| &process.name).collect();
            let help = match text::nearest(&name, &names) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("add the step `{PARENT}: start {name}` before this one"),
            };
            return Err(Mistake::new(format!("the process `{name}` was never started")).help(help));
        };
        match self.processes[index].ended_in {
            Some(step) => Err(Mistake::new(format!("the process `{name}` ended in step {step}"))),
            None => Ok(index),
        }
    }

    /// The variant of a kernel that a process compiled or inherited last.
    pub fn latest(&self, process: usize, kernel: &str) -> u32 {
        let mut held = self.processes[process].holds.iter().rev();
        held.find(|(id, _)| id.name == kernel).map_or(0, |(id, _)| id.variant)
    }

    pub fn add(&mut self, number: usize, index: usize, action: Action) -> Result<(), Mistake> {
        if self.steps.len() == STEP_LIMIT {
            let title = format!("this case is over the limit of {STEP_LIMIT} steps");
            return Err(Mistake::new(title).help("each variant of a range counts as a step"));
        }
        let process = &mut self.processes[index];
        let name = process.name.clone();
        match &action {
            Action::Compile(id) => process.holds.push((id.clone(), false)),
            Action::Run(id) => match process.holds.iter().rfind(|(held, _)| held == id) {
                Some((_, false)) => {}
                Some((_, true)) => {
                    let why = format!("`{name}` runs `{id}`, which only a fork can inherit");
                    self.needs_fork.get_or_insert(why);
                }
                None => {
                    let mistake = Mistake::new(format!("`{name}` holds no compiled `{id}` to run"));
                    let help = format!("add the step `{name}: compile {id}` before this one");
                    return Err(mistake.help(help));
                }
            },
            Action::Release => process.holds.clear(),
            Action::Exit | Action::ExitNow | Action::Kill => process.ended_in = Some(number),
            Action::Start(child) => self.start(index, child)?,
            Action::CollectorOn | Action::DeleteCache => {}
        }
        self.steps.push(Step { number, process: name, action });
        Ok(())
    }

    fn start(&mut self, parent: usize, name: &str) -> Result<(), Mistake> {
        if self.processes.iter().any(|process| process.name == name) {
            let mistake = Mistake::new(format!("there is already a process `{name}`"));
            return Err(mistake.help("give each process a name of its own"));
        }
        if self.processes.len() == PROCESS_LIMIT {
            let title = format!("this case is over the limit of {PROCESS_LIMIT} processes");
            return Err(Mistake::new(title));
        }
        let inherited = self.processes[parent].holds.iter();
        let holds = inherited.map(|(id, _)| (id.clone(), true)).collect();
        self.processes.push(Process { name: name.to_owned(), ended_in: None, holds });
        Ok(())
    }
}
