//! The fields that a sweep adds to a JSON report of format 1. None is removed or changes its meaning.

use crate::model::Record;
use serde_json::{Map, Value, json};

use super::Lock;
use super::sites::{describe, holder, is_guarded, verdict, why_skipped};
use crate::checks::sweep::site::{Site, SweepReport, SweepScope};
use crate::model::Finding;
use crate::report::format1::{self, InReport};

impl SweepReport {
    pub(super) fn as_json(&self, whole: &Record) -> Map<String, Value> {
        let locks = self.locks();
        let site = |site: &Site| {
            let lock = locks.iter().find(|lock| lock.sites.iter().any(|other| other.id == site.id));
            json!({
                "id": site.id,
                "verdict": verdict(site),
                "kind": site.kind,
                "about": describe(site),
                "guarded": is_guarded(site),
                "failed_beside_others": site.failed_beside_others,
                "detail": site.finding.as_ref().map(|f| f.detail.as_str()).or(why_skipped(site)),
                "lock": lock.map(|lock| &lock.sites[0].id),
                "replay": self.replay(site),
            })
        };
        let lock = |Lock { sites, finding, cause }: &Lock| {
            json!({
                "id": sites[0].id,
                "kind": sites[0].kind,
                "about": describe(sites[0]),
                "sites": Vec::from_iter(sites.iter().map(|site| &site.id)),
                "holder": holder(sites[0]).store(),
                "seconds": self.judged.get(&sites[0].id).map(|time| time.as_secs_f64()),
                "finding": fault(finding),
                "cause": cause,
                "known": whole.known_as(finding.verdict, cause).is_some(),
                "replay": self.replay(sites[0]),
            })
        };

        format1::fields(json!({
            "subject": self.subject,
            "loaded": self.identity.clone().store(),
            "cold": self.scope == SweepScope::FirstCompiles,
                        "seconds": self.time.as_secs_f64(),
            "tried": self.tried(),
            "skipped": self.sites.len() - self.tried(),
            "results_checked": self.results_checked(),
            "unseen": self.unseen(),
            "unaimed_forks": self.unaimed_forks,
            "sleeping_threads": self.sleeping_threads,
            "unaimed": self.unaimed.as_ref().map(fault),
            "sites": Vec::from_iter(self.sites.iter().map(site)),
            "locks": Vec::from_iter(locks.iter().map(lock)),
        }))
    }
}

fn fault(finding: &Finding) -> Value {
    json!({
        "verdict": finding.verdict,
        "process": finding.process,
        "step": finding.step.as_ref().map(|place| &place.text),
        "detail": finding.detail,
        "output": finding.output,
        "stacks": finding.stacks.clone().store(),
    })
}
