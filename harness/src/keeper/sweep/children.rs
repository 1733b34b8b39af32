//! The children of a sweep, which compile while the parent goes on to the next site.

use std::time::{Duration, Instant};

use super::{KERNELS, Sweeper, in_parent};
use crate::diagnosis::{Finding, Place};
use crate::keeper::Halt;
use crate::keeper::stage::Who;
use crate::kernel::{Kernel, KernelId};
use crate::protocol::{Reply, Request};
use crate::result;
use crate::verdict::Start;

/// The parent compiles variants 0 and 1. Each child has its own, so that no cache answers for it.
const UNAIMED_VARIANT: u32 = 2;
const CHILD_LIMIT: usize = 64;
const CHILD: &str = "child";

pub struct Child {
    who: Who,
    site: usize,
    id: KernelId,
    born: Instant,
}

impl Sweeper<'_> {
    /// Forks with no compile under way. If that fails, every site would, and none is to blame.
    pub(super) fn fork_unaimed(&mut self) -> Result<(), Halt> {
        let who = self.company.beget(self.parent, CHILD, Start::Fork, &in_parent("fork"))?;
        for name in KERNELS {
            let place = &Place::unasked(CHILD, &format!("compile {name}"));
            self.company.compile(who, Kernel::named(name).with_variant(UNAIMED_VARIANT), place)?;
        }
        self.company.stage.retire(who);
        // A first compile also finds the cache empty.
        if self.job.cold {
            self.company.scratch.folder("cache")?;
        }
        Ok(())
    }

    pub(super) fn adopt(&mut self, who: Who, site: usize, kernel: &str) {
        self.company.stage.members[who].expendable = true;
        let id = KernelId {
            name: kernel.to_owned(),
            variant: UNAIMED_VARIANT + 1 + site as u32,
            tier: None,
        };
        self.children.push(Child { who, site, id, born: Instant::now() });
    }

    /// Whether a core is free. A child that is long overdue may be waiting for the parent.
    pub(super) fn has_room(&self) -> bool {
        let overdue = self.job.usual_compile * 2 + Duration::from_millis(50);
        let busy = self.children.iter().filter(|child| child.born.elapsed() < overdue);
        busy.count() < self.job.jobs && self.children.len() < CHILD_LIMIT
    }

    /// Starts their deadlines anew, unless they are so many that the parent cannot go on.
    pub(super) fn excuse_children(&mut self) {
        for child in self.children.iter().filter(|_| self.children.len() < CHILD_LIMIT) {
            if let Some(task) = &mut self.company.stage.members[child.who].task {
                task.began = Instant::now();
            }
        }
    }

    /// Gives each child its next request, and reports the sites of those that are done.
    pub(super) fn tend(&mut self) -> Result<(), Halt> {
        for child in std::mem::take(&mut self.children) {
            let finding = match self.advance(&child) {
                Ok(false) => {
                    self.children.push(child);
                    continue;
                }
                Ok(true) => None,
                Err(Halt::Refused(finding)) => Some(as_child(*finding)),
                Err(other) => return Err(other),
            };
            self.company.stage.retire(child.who);
            self.site(child.site).finding = finding;
            self.send(child.site)?;
        }
        Ok(())
    }

    /// Returns whether it has passed.
    fn advance(&mut self, child: &Child) -> Result<bool, Halt> {
        let (stage, Child { who, id, .. }) = (&mut self.company.stage, child);
        if let Some(finding) = stage.members[*who].failure.take() {
            return Err(Halt::Refused(finding));
        }
        let (handle, limits) = (u64::MAX, self.job.limits);
        let (verb, request, limit) =
            match stage.take_reply(*who).transpose().map_err(Halt::Refused)? {
                None => return Ok(false),
                Some(Reply::Ready) => {
                    let kernel = Kernel::named(&id.name).with_variant(id.variant);
                    ("compile", Request::Compile { kernel, handle }, limits.compile)
                }
                // A forked child cannot launch on the GPU, at any site.
                Some(Reply::Done) if !self.job.launch.launches() => {
                    ("run", Request::Run { handle }, limits.run)
                }
                Some(Reply::Ran { result: Some(result) }) => {
                    self.site(child.site).result = Some((id.clone(), result::condense(result)));
                    return Ok(true);
                }
                Some(_) => return Ok(true),
            };
        stage.post(
            *who,
            &request,
            &Place::unasked(CHILD, &format!("{verb} {}", id.name)),
            limit,
        )?;
        Ok(false)
    }
}

fn as_child(finding: Finding) -> Finding {
    Finding { process: CHILD.to_owned(), ..finding }
}
