//! What was seen of a watched command, as the records of a run.

use std::time::Instant;

use super::watched::Watched;
use crate::model::{
    Covered, Finding, GapKind, Identity, LoadedSubject, Outcome, Record, Run, WATCH,
};
use crate::sys::Status;

const UNTRACED: GapKind =
    GapKind { name: "untraced", remedy: "allow ptrace; `forkcheck doctor` says how" };

/// Makes the records of one command.
pub struct Recorder {
    pub command: String,
    pub began: Instant,
    pub has_fake_gpu: bool,
    pub denies_cuda_init: bool,
}

impl Recorder {
    fn record(&self, outcome: Outcome) -> Record {
        Record {
            time: self.began.elapsed(),
            ..Record::new(&self.command, WATCH, None).with(outcome)
        }
    }

    pub fn finding(&self, finding: &Finding) -> Record {
        self.record(Outcome::observed(finding.clone())).advised(&[])
    }

    /// The command's own record comes first.
    pub fn run(&self, watched: &Watched) -> Run {
        let untraced = watched.untraced.iter().map(|why| {
            UNTRACED
                .gap(format!("{why}, so the crashes of children and the use of CUDA were not seen"))
        });
        let gaps = Vec::from_iter(watched.gaps.iter().cloned().chain(untraced));
        let own = match (&watched.finding, watched.status) {
            _ if watched.is_excused => Outcome::of(Covered { runs: 1, gaps: gaps.clone() }, []),
            (Some(finding), _) => Outcome::observed(finding.clone()),
            (None, Some(Status::Exited(0))) => {
                Outcome::of(Covered { runs: 1, gaps: gaps.clone() }, [])
            }
            (None, Some(end)) => {
                Outcome::ended_badly(matches!(end, Status::Killed(_)), &format!("it {end}"))
            }
            (None, None) => Outcome::ended_badly(false, "it was interrupted"),
        };
        let mut records = vec![Record {
            untraced: watched.untraced.clone(),
            hazards: watched.hazards.clone(),
            fake_gpu: self.has_fake_gpu.then(|| watched.stand_in.clone()),
            ..self.record(own.with_gaps(gaps)).advised(&[])
        }];
        let denied = watched.cuda_inits.iter().filter(|_| self.denies_cuda_init);
        records.extend(denied.map(|init| self.finding(&init.denied())));
        for (finding, hazard) in &watched.cuda_uses {
            records.push(
                Record { hazards: vec![hazard.clone()], ..self.finding(finding) }.advised(&[]),
            );
        }
        records.extend(watched.others.iter().map(|finding| self.finding(finding)));
        let excused = watched.finding.iter().filter(|_| watched.is_excused);
        let warnings = watched.parked.iter().chain(&watched.unproved).chain(excused);
        let warnings = warnings.chain(&watched.at_interrupt);
        let identity = Identity { python: watched.python.clone(), ..Identity::default() };
        Run {
            subjects: vec![LoadedSubject { subject: records[0].subject.clone(), identity }],
            records,
            warnings: warnings.map(|finding| self.finding(finding)).collect(),
            cuda_inits: watched.cuda_inits.clone(),
            private_changes: watched.private_changes.clone(),
            machine: crate::sys::this_machine(),
            ..Run::default()
        }
    }
}
