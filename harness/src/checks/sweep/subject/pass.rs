//! One pass of a sweep in one parent, and the check of what its children computed.

use std::collections::HashMap;

use super::job::SweepJob;
use crate::case::{Action, Script};
use crate::checks::cases::control::Control;
use crate::checks::sweep::site::{Site, SweepReport};
use crate::model::{Finding, Verdict, result};
use crate::protocol::SetupError;
use crate::runner::Slot;
use crate::subject::Launch;

/// The kernels that are swept, one after the other.
pub const KERNELS: [&str; 2] = ["sub", "dot"];

/// Runs one pass. Returns whether the parent got to the end of its compiles.
pub fn pass(
    job: &SweepJob,
    slot: &mut Slot,
    on_site: impl Fn(&SweepReport),
    report: &mut SweepReport,
) -> Result<bool, SetupError> {
    let swept = slot.run(job, |site| {
        report.sites.retain(|old| old.id != site.id);
        report.judged.insert(site.id.clone(), report.began.elapsed());
        report.sites.push(site);
        on_site(report);
    })?;
    // Children end in any order. Sites of earlier passes stay in front.
    let order: HashMap<&String, usize> = swept.reached.iter().zip(0..).collect();
    report.sites.sort_by_key(|site| order.get(&site.id));
    report.unaimed = swept.unaimed;
    report.gaps.extend(swept.gaps);
    Ok(!swept.is_cut_short)
}

/// A child that finds a lock free may still find half-changed data behind it.
pub fn check_results(
    launch: &Launch,
    slot: &mut Slot,
    sites: &mut [Site],
) -> Result<(), SetupError> {
    let mut unchecked =
        Vec::from_iter(sites.iter_mut().filter_map(|site| Some((site.result.take()?, site))));
    if unchecked.is_empty() {
        return Ok(());
    }
    let ids = unchecked.iter().map(|((id, _), _)| id);
    let actions = ids.flat_map(|id| [Action::Compile(id.clone()), Action::Run(id.clone())]);
    let control = Control::new(Script::on(&slot.settings.kernels(&KERNELS), actions), false);
    let right = &control.baseline(launch, slot)?.measured;
    for (((_, got), site), known) in unchecked.iter_mut().zip(&right.results) {
        site.is_checked = true;
        if Some(&*got) != known.result.as_ref() && site.finding.is_none() {
            control.confirm(launch, slot)?;
            let detail = result::difference(Some(got), known.result.as_deref());
            site.finding = Some(Finding::new(Verdict::WrongResult, "child", detail));
        }
    }
    Ok(())
}
