//! Holds what a kernel gives against the control, and in a control records it.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Player;
use crate::diagnosis::Place;
use crate::keeper::Halt;
use crate::keeper::stage::Who;
use crate::kernel::KernelId;
use crate::protocol::Handle;
use crate::result;
use crate::verdict::Verdict;

/// What one kernel gives in a clean process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Known {
    pub id: KernelId,
    /// `None` from a subject that does not run it.
    pub result: Option<String>,
    /// The digest of its binary, where that is worth comparing.
    pub binary: Option<String>,
}

impl Player<'_> {
    /// Runs an artifact and checks its result. With `or_binary`, one that has none is checked by its dump.
    pub(super) fn check(
        &mut self,
        who: Who,
        id: &KernelId,
        handle: Handle,
        or_binary: bool,
        place: &Place,
    ) -> Result<(), Halt> {
        let began = Instant::now();
        let result = self.run(who, id, handle, place)?.map(result::condense);
        self.outcome.times.run = self.outcome.times.run.max(began.elapsed());
        *self.outcome.checked.get_or_insert(true) &= result.is_some();
        // A reference is the same for every tier.
        let known = |id: &KernelId| self.play.expected.iter().rfind(|known| known.id == *id);
        let expected = known(id).or_else(|| known(&KernelId { tier: None, ..id.clone() }));
        if let Some(expected) = expected.filter(|expected| expected.result != result) {
            return self.wrong(
                who,
                id,
                result::difference(result.as_deref(), expected.result.as_deref()),
            );
        }
        if self.play.is_control {
            let binary = if or_binary { self.digest(who, handle, place)? } else { None };
            self.outcome.saves |= binary.is_some();
            self.outcome.results.push(Known { id: id.clone(), result, binary });
            return Ok(());
        }
        let mut digests =
            self.play.expected.iter().filter(|known| known.id == *id && known.result.is_none());
        if let Some(expected) =
            digests.find_map(|known| known.binary.as_ref()).filter(|_| or_binary)
        {
            self.outcome.compared = true;
            if self.digest(who, handle, place)?.as_ref() != Some(expected) {
                let detail = "its binary differs from the one that two clean processes agree on";
                return self.wrong(who, id, detail.to_owned());
            }
        }
        Ok(())
    }

    fn digest(&mut self, who: Who, handle: Handle, place: &Place) -> Result<Option<String>, Halt> {
        Ok(self
            .company
            .dump(who, handle, place)?
            .map(|binary| format!("{:x}", Sha256::digest(binary))))
    }

    fn wrong(&mut self, who: Who, id: &KernelId, detail: String) -> Result<(), Halt> {
        let detail = match id.tier {
            Some(tier) => format!("on tier {tier}, {detail}"),
            None => detail,
        };
        Err(self.company.stage.finding(who, Verdict::WrongResult, detail).into())
    }

    pub(super) fn probe(
        &mut self,
        who: Who,
        id: &KernelId,
        each_tier: bool,
        place: &Place,
    ) -> Result<(), Halt> {
        let tiers = match each_tier {
            true => (0..self.company.describe(who, place)?.tiers.len().max(1)).map(Some).collect(),
            false => vec![None],
        };
        tiers.into_iter().try_for_each(|tier| {
            let id = KernelId { tier, ..id.clone() };
            let handle = self.compile(who, &id, place)?;
            self.check(who, &id, handle, true, place)
        })
    }
}
