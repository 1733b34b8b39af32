//! What a sweep found, with its sites grouped by the lock that the child blocks on.

mod by_lock;
mod json;
mod records;
mod sites;
mod text;

use super::site::{Site, SiteProgress, SweepReport, SweepScope};
use crate::checks::check::Presentation;
use crate::model::Finding;
use crate::model::Gap;
use crate::model::GapKind;
use crate::model::Run;
use crate::model::SweptLock;
use crate::report::Style;
use crate::text::grouped;
pub use by_lock::symptom;
use serde_json::{Map, Value};
pub use sites::describe;
use sites::{describe_with, holder, remedy, why_skipped};

/// What no sweep sees, and what only one of a subject or of a command does not.
const UNSEEN: [&str; 3] = [
    "locks that are taken by an exchange or an addition, such as TBB's spin locks and ticket locks",
    "locks in code that is generated at run time",
    "a lock that one busy instruction takes only after very many others",
];
const UNSEEN_IN_SUBJECT: [&str; 2] = [
    "locks that Python's C code takes for itself, as for a buffered file",
    "locks on paths that the swept kernels do not take",
];
const UNSEEN_IN_COMMAND: [&str; 2] = [
    "all but one of the Python locks that another thread makes, or the main one past 16 at one line",
    "locks that no other thread comes to while the fork is held",
];

/// The sites at which a child fails in the same way. The first is where the lock is taken.
struct Lock<'a> {
    sites: Vec<&'a Site>,
    /// With its [`SweptLock`].
    finding: Finding,
    /// What a known finding calls the lock.
    cause: String,
}

const UNTRIED_SITE: GapKind = GapKind {
    name: "untried-site",
    remedy: "`sweep -v` lists the sites; try such a one alone with `--site`, on a machine that is less busy",
};

impl Presentation for SweepReport {
    fn text(&self, run: &Run, style: Style) -> String {
        self.as_text(run, style)
    }

    fn fields(&self, run: &Run) -> Map<String, Value> {
        self.as_json(&run.records[0])
    }

    fn tests(&self, run: &Run) -> Run {
        self.site_by_site(run)
    }
}

impl SweepReport {
    /// The gap of the sites at which a fork could have been made, and was not judged.
    fn untried_sites(&self) -> Option<Gap> {
        let reasons = self.sites.iter().filter(|it| it.is_untried()).filter_map(why_skipped);
        let counted = grouped(reasons, |why| *why).into_iter();
        let counted = counted
            .map(|twins| format!("{}: {}", crate::text::count(twins.len(), "site"), twins[0]));
        let detail = Vec::from_iter(counted).join("; ");
        (!detail.is_empty()).then(|| UNTRIED_SITE.gap(detail))
    }

    fn tried(&self) -> usize {
        self.count(|site| why_skipped(site).is_none())
    }

    /// Why a sweep that got to its end has no verdict, if that is so.
    fn want_of_verdict(&self, site: Option<&str>) -> Option<String> {
        let sites = crate::text::count(self.sites.len(), "site");
        let why = match (self.sites.is_empty(), site) {
            (true, Some(id)) => Some(format!(
                "no thread reached the site {id}; an id holds for one build of one compiler, and a first compile's needs `--cold`"
            )),
            (false, Some(id)) => Some(format!("the site {id} was skipped")),
            // The gap of those sites says why.
            (false, None) if self.count(|it| it.progress == SiteProgress::OutOfTime) > 0 => None,
            (false, None) => Some(format!("{sites} found, and none could be judged")),
            // Children have passed beside threads that took no lock, and that is a verdict.
            (true, None) => None,
        };
        why.filter(|_| self.tried() == 0 && self.unaimed.is_none())
    }

    fn unseen(&self) -> Vec<&'static str> {
        match self.scope {
            SweepScope::Command => [&UNSEEN[..], &UNSEEN_IN_COMMAND].concat(),
            SweepScope::WarmCompiles | SweepScope::FirstCompiles => {
                [&UNSEEN[..], &UNSEEN_IN_SUBJECT].concat()
            }
        }
    }

    /// Whether the children that passed had a result to check; `None` if none passed, or for a command.
    fn results_checked(&self) -> Option<bool> {
        let passed = self
            .sites
            .iter()
            .filter(|site| site.progress == SiteProgress::Tried && site.finding.is_none());
        passed.map(|site| site.is_checked).min().filter(|_| self.scope != SweepScope::Command)
    }

    fn count(&self, test: impl Fn(&Site) -> bool) -> usize {
        self.sites.iter().filter(|site| test(site)).count()
    }

    fn replay(&self, site: &Site) -> String {
        self.replay.clone().unwrap_or_else(|| self.command_with(&format!(" --site {}", site.id)))
    }

    /// What repeats the sweep, with further options.
    fn command_with(&self, options: &str) -> String {
        match self.scope {
            SweepScope::Command => format!("{}{options} {}", self.command, self.target_words),
            SweepScope::WarmCompiles | SweepScope::FirstCompiles => self.command.clone() + options,
        }
    }

    /// The holder's stack says more than the list of the threads that the fork lost.
    fn with_lock(&self, finding: &Finding, sites: &[&Site]) -> Finding {
        let lock = SweptLock {
            sites: sites.iter().map(|site| site.id.clone()).collect(),
            about: describe(sites[0]),
            holder: holder(sites[0]),
            is_drained: sites[0].is_drained,
            remedy: Some(format!(
                "{}; or start children with spawn or forkserver",
                remedy(sites[0])
            )),
            replay: self.replay(sites[0]),
        };
        Finding { lock: Some(lock), lost_threads: Vec::new(), lock_owner: None, ..finding.clone() }
    }

    fn locks(&self) -> Vec<Lock<'_>> {
        let mut namesakes = std::collections::HashMap::<String, usize>::new();
        let locks = self.failures_by_lock().into_iter().map(|group| {
            // One function may take several locks, which only their order tells apart.
            let name = crate::text::printable(&describe_with(group[0].site, true));
            let number = namesakes.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            let cause = if *number == 1 { name } else { format!("{name}, number {number}") };
            let sites = Vec::from_iter(group.iter().map(|failure| failure.site));
            Lock { cause, finding: self.with_lock(group[0].finding, &sites), sites }
        });
        locks.collect()
    }
}
