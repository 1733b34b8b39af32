//! `forkcheck bisect`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::console::{destination, say_on_stderr, tell};
use super::plan::{self, RunPlan};
use crate::input::InputError;
use crate::model::{Record, Run, Verdict};
use crate::report::Exit;
use crate::report::compare::{self, Change};
use crate::report::format1;
use crate::subject::index::published;
use crate::subject::{Registry, Spec, release_of};
use crate::sys::interrupt;
use crate::text::{self, printable};

#[derive(Args)]
pub struct Arguments {
    /// A case's name, or a .toml file
    case: PathBuf,
    /// A subject that has releases, with options but no version
    #[arg(short, long, value_name = "SUBJECT")]
    subject: String,
    /// One end of the range
    #[arg(long, value_name = "VERSION")]
    from: String,
    /// The other end [default: the newest release]
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,
    #[command(flatten)]
    plan: plan::Options,
    /// Write the answer as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

struct Search<'a> {
    plan: &'a RunPlan<'a>,
    spec: Spec,
    /// The releases that may yet be tried, and those between which the change lies. Oldest first.
    open: Vec<String>,
    /// Each release that was tried, with its verdicts or with why it gave none.
    tried: Vec<(String, Result<Run, String>)>,
}

pub fn bisect(arguments: &Arguments) -> Result<Exit, InputError> {
    let plan = RunPlan::new(&arguments.plan, std::slice::from_ref(&arguments.case))?;
    if plan.cases.len() > 1 {
        return Err(InputError::new(format!(
            "bisect takes one case, and {} holds {}",
            arguments.case.display(),
            plan.cases.len()
        )));
    }
    let spec = Spec::parse(&arguments.subject, &Registry::default())?;
    let json = destination(&arguments.json, &plan.inputs([&spec]))?;
    let all = range(&spec, arguments)?;
    let mut search = Search { plan: &plan, spec, open: all.clone(), tried: Vec::new() };
    let narrowed = search.narrow();
    if interrupt::is_raised() {
        return Ok(Exit::Interrupted);
    }
    narrowed?;
    let (before, after) = (&search.open[0], &search.open[1]);
    let (old, new) = (search.run_of(before), search.run_of(after));
    let between =
        Vec::from_iter(all.iter().skip_while(|v| *v != before).skip(1).take_while(|v| *v != after));

    let tried = search.tried.iter().map(|(version, run)| match run {
        Ok(run) => json!({
            "version": version,
            "results": Vec::from_iter(run.records.iter().map(format1::result)),
        }),
        Err(why) => json!({ "version": version, "stepped_over": why }),
    });
    let own_fields = format1::fields(json!({
    "before": before,
        "after": after,
        "untested": between,
        "tried": Vec::from_iter(tried),
    }));
    let answer = Run {
        records: [&old.records[..], &new.records].concat(),
        subjects: [&old.subjects[..], &new.subjects].concat(),
        own_fields,
        ..new.clone()
    };
    let mut text = compare::render(old, new, &compare::pairs(old, new)?, plan.style());
    let (name, tried) = (&search.spec.name, text::count(search.tried.len(), "release"));
    let doubt = match between.is_empty() {
        true => String::new(),
        false => format!(", or at {}, which could not be tested", text::list(&between, "or")),
    };
    text += &format!(
        "\nthe verdict changes at {name}@{after}{doubt} ({tried} tried, of {})\n",
        all.len()
    );
    tell(json.as_ref(), || format1::render(&answer), &text).map(|()| Exit::Success)
}

/// The published releases from one end to the other.
fn range(spec: &Spec, arguments: &Arguments) -> Result<Vec<String>, InputError> {
    if spec.version.is_some() || spec.builtin().is_none_or(|builtin| builtin.package.is_none()) {
        let released = crate::subject::BUILTINS.iter().filter(|builtin| builtin.package.is_some());
        let names = text::list(released.map(|builtin| builtin.name), "or");
        return Err(InputError::new(format!("`{}` has no releases to choose from", spec.label))
            .help(format!("name {names}, without a version")));
    }
    let mut ends =
        Vec::from_iter([&arguments.from].into_iter().chain(&arguments.to).map(|end| end.trim()));
    ends.iter().try_for_each(|end| spec.at(end).map(drop))?;
    ends.sort_by_key(|end| release_of(end));
    let mut all = published(spec, ends[0]).map_err(InputError::new)?;
    all.retain(|version| {
        ends.get(1).is_none_or(|newest| release_of(version) <= release_of(newest))
    });
    match all.len() {
        0 | 1 => Err(InputError::new(format!(
            "that range holds {} of {}, and a change needs two",
            text::count(all.len(), "release"),
            spec.name
        ))),
        _ => Ok(all),
    }
}

fn verdicts(run: &Run) -> String {
    Vec::from_iter(
        run.records.iter().map(|record| format!("{} {}", record.title(), record.verdict())),
    )
    .join(", ")
}

impl Search<'_> {
    fn run_of(&self, version: &str) -> &Run {
        let mut runs = self.tried.iter().filter(|(tried, _)| tried == version);
        runs.find_map(|(_, run)| run.as_ref().ok()).expect("it was tried")
    }

    fn differs(&self, index: usize) -> bool {
        let (first, other) = (self.run_of(&self.open[0]), self.run_of(&self.open[index]));
        first.records.iter().zip(&other.records).any(|(old, new)| {
            match compare::classify(Some(old), Some(new)) {
                // For a bisection, a fault that moves to another step is no change.
                Change::Changed => old.verdict() != new.verdict(),
                // Once the ends are known to differ, one failure shows which side a release is on.
                Change::Unconfirmed => index + 1 < self.open.len(),
                change => matches!(change, Change::Regression | Change::Fix),
            }
        })
    }

    /// Leaves two releases in `open`, whose verdicts differ.
    fn narrow(&mut self) -> Result<(), InputError> {
        while !self.test(0)? {}
        while !self.test(self.open.len() - 1)? {}
        if !self.differs(self.open.len() - 1) {
            let (first, last) = (&self.open[0], &self.open[self.open.len() - 1]);
            return Err(InputError::new(format!(
                "{first} and {last} give the same verdicts, so there is no change to find"
            ))
            .help(verdicts(self.run_of(first))));
        }
        while self.open.len() > 2 {
            let middle = self.open.len() / 2;
            match self.test(middle)? {
                true if self.differs(middle) => self.open.truncate(middle + 1),
                true => drop(self.open.drain(..middle)),
                false => {}
            }
        }
        Ok(())
    }

    /// Tries a release. Returns false, and takes it out of `open`, if it gives no verdict.
    fn test(&mut self, index: usize) -> Result<bool, InputError> {
        let (plan, version) = (self.plan, self.open[index].clone());
        let subjects = plan.prepared(vec![self.spec.at(&version)?])?;
        // One lucky pass would send the search the wrong way for good.
        let records = plan.observe(&subjects, &plan.units(&subjects)?, &plan.settings.harder());
        if interrupt::is_raised() {
            return Err(InputError::new("interrupted"));
        }
        let lacks_answer =
            |record: &&Record| matches!(record.verdict(), Verdict::Broken | Verdict::Inconclusive);
        let are_skipped = records.iter().all(|record| record.verdict() == Verdict::Skipped);
        let run =
            match records.iter().find(lacks_answer).or(records.first().filter(|_| are_skipped)) {
                Some(record) => Err(record.gist()),
                None => Ok(plan.run_of(&subjects, records)),
            };
        let said = run.as_ref().map_or_else(|why| format!("stepped over: {why}"), verdicts);
        say_on_stderr(&format!(
            "{}\n\n",
            printable(&format!("{}@{version}: {said}", self.spec.name))
        ));
        let gave_verdict = run.is_ok();
        self.tried.push((version, run));
        if !gave_verdict {
            self.open.remove(index);
        }
        match self.open.len() {
            0 | 1 => Err(InputError::new("fewer than two releases of that range can be tested")),
            _ => Ok(gave_verdict),
        }
    }
}
