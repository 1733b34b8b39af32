//! One run that an exploration tries, and the id from which it can be made again.

use sha2::{Digest, Sha256};
use strum::IntoEnumIterator;

use crate::cache::{Action, ERRORS, Fault, FaultPlan, MOST_RANKS, Point, Switch};
use crate::model::{FaultKind, NfsBehaviour};

/// In an id, the two top bits of the byte that begins a switch or a fault.
const SWITCH: u8 = 0;
const KILL: u8 = 1;
const ERROR_ONCE: u8 = 2;
const ERROR_LASTING: u8 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    /// The exploration's `--ranks`, and how many ranks this run has. With `--ranks 1` they are the command's own.
    pub world_size: usize,
    pub ranks: usize,
    pub plan: FaultPlan,
}

impl Trial {
    pub fn kind(&self) -> FaultKind {
        match self.plan.fault.map(|fault| fault.action) {
            None => FaultKind::Race,
            Some(Action::Stop) => FaultKind::Kill,
            Some(Action::Fail { .. }) => FaultKind::Errors,
        }
    }

    /// Hexadecimal: a byte for the ranks, one for the file system, a record for each switch and
    /// for the fault, and a byte that catches a slip in copying. Users keep ids, so this never changes.
    pub fn id(&self) -> String {
        let has = |(_, behaviour): &(usize, NfsBehaviour)| self.plan.nfs.contains(behaviour);
        let nfs = NfsBehaviour::iter().enumerate().filter(has).map(|(place, _)| 1 << place).sum();
        let mut bytes = vec![(self.world_size << 4 | self.ranks) as u8, nfs];
        let mut push = |tag: u8, rank: usize, operand: usize, point: Point| {
            bytes.push(tag << 6 | (rank << 3 | operand) as u8);
            bytes.extend(point.kind.to_be_bytes());
            match u8::try_from(point.nth) {
                Ok(small) if small < u8::MAX => bytes.push(small),
                _ => bytes.extend([u8::MAX].into_iter().chain(point.nth.to_be_bytes())),
            }
        };
        self.plan.switches.iter().for_each(|it| push(SWITCH, it.rank, it.to, it.before));
        if let Some(Fault { rank, at, action }) = self.plan.fault {
            match action {
                Action::Stop => push(KILL, rank, 0, at),
                Action::Fail { error, is_lasting: false } => push(ERROR_ONCE, rank, error, at),
                Action::Fail { error, is_lasting: true } => push(ERROR_LASTING, rank, error, at),
            }
        }
        bytes.push(Sha256::digest(&bytes)[0]);
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn parse(id: &str) -> Result<Trial, String> {
        let id = id.trim().to_lowercase();
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let bytes = id.as_bytes().chunks(2).map(byte).collect::<Option<Vec<u8>>>();
        let trial = bytes.and_then(|bytes| Trial::from_bytes(&bytes));
        trial
            .filter(|trial| trial.id() == id)
            .ok_or("that is no id; copy it whole from a finding".into())
    }

    fn from_bytes(bytes: &[u8]) -> Option<Trial> {
        let [counts, nfs, records @ .., _] = bytes else { return None };
        let (world_size, ranks) = (usize::from(counts >> 4), usize::from(counts & 15));
        let behaviours =
            NfsBehaviour::iter().enumerate().filter(|(place, _)| nfs >> place & 1 == 1);
        let mut plan =
            FaultPlan { nfs: behaviours.map(|(_, it)| it).collect(), ..FaultPlan::default() };
        let mut rest = records;
        while let [head, high, low, small, after @ ..] = rest {
            let nth;
            (nth, rest) = match *small {
                u8::MAX => {
                    after.split_first_chunk().map(|(nth, rest)| (u32::from_be_bytes(*nth), rest))?
                }
                small => (small.into(), after),
            };
            let at = Point { kind: u16::from_be_bytes([*high, *low]), nth };
            let (rank, operand) = (usize::from(head >> 3 & 7), usize::from(head & 7));
            let fault = |action| Some(Fault { rank, at, action });
            match head >> 6 {
                _ if rank >= ranks => return None,
                SWITCH if operand < ranks => {
                    plan.switches.push(Switch { rank, before: at, to: operand })
                }
                KILL => plan.fault = fault(Action::Stop),
                tag @ (ERROR_ONCE | ERROR_LASTING) if operand < ERRORS.len() => {
                    plan.fault =
                        fault(Action::Fail { error: operand, is_lasting: tag == ERROR_LASTING })
                }
                _ => return None,
            }
        }
        let most = if world_size == 1 { MOST_RANKS } else { world_size };
        let has_counts = (1..=MOST_RANKS).contains(&world_size) && (1..=most).contains(&ranks);
        has_counts.then_some(Trial { world_size, ranks, plan })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_id_keeps_its_meaning() {
        let switches = vec![Switch { rank: 0, before: Point { kind: 0xabcd, nth: 300 }, to: 1 }];
        let action = Action::Fail { error: 4, is_lasting: true };
        let fault = Some(Fault { rank: 1, at: Point { kind: 7, nth: 2 }, action });
        let nfs = vec![NfsBehaviour::StaleHandles, NfsBehaviour::LocalLocks];
        let trial = Trial {
            world_size: 3,
            ranks: 2,
            plan: FaultPlan { switches, fault, nfs, ..FaultPlan::default() },
        };
        let id = trial.id();
        assert_eq!(id[..id.len() - 2], *"322101abcdff0000012ccc000702");
        assert_eq!(Trial::parse(&format!(" {} ", id.to_uppercase())), Ok(trial));
        assert!(Trial::parse(&id[..id.len() - 1]).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_refused_or_is_the_id_of_its_trial(text in "[0-9a-f+é]{0,24}") {
            prop_assert!(Trial::parse(&text).ok().is_none_or(|trial| trial.id() == text));
        }
    }
}
