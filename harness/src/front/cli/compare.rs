//! `forkcheck compare`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::console::{destination, say_on_stderr, tell};
use super::outputs::add_to_summary;
use super::plan::{self, RunPlan};
use super::progress::ProgressMeter;
use crate::case;
use crate::checks::cases::Controlled;
use crate::checks::cases::Unit;
use crate::checks::program::check_listed;
use crate::input::InputError;
use crate::model::{Record, Run};
use crate::report::Exit;
use crate::report::compare::{self, Change, Pair};
use crate::report::{Style, format1, github, markdown, merge};
use crate::runner::Settings;
use crate::subject::{Launch, Registry, Spec, SubjectKind};
use crate::sys::interrupt;
use crate::targets::Program;

#[derive(Args)]
pub struct Arguments {
    /// What you have: a subject, or a JSON report
    old: String,
    /// What you would upgrade to: a subject, or a JSON report
    new: String,
    /// A case's name, a .toml file or a folder of them [default: all, or those of the report]
    #[arg(value_name = "CASE")]
    cases: Vec<PathBuf>,
    #[command(flatten)]
    plan: plan::Options,
    /// Write the changes as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// What an argument names. The run of a subject is empty at first.
struct Side {
    run: Run,
    subject: Option<Spec>,
}

fn side(text: &str) -> Result<Side, InputError> {
    let (path, spec) = (Path::new(text), Spec::parse(text, &Registry::default()));
    let ends_in = |ending| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
    let is_named = spec.as_ref().is_ok_and(|spec| !matches!(spec.kind, SubjectKind::Adapter(_)));
    let is_report = path.is_file() && !ends_in("py") || ends_in("json") && !text.contains('=');
    if is_named || !is_report {
        return Ok(Side { run: Run::default(), subject: Some(spec?) });
    }
    // Merging puts it in order. One shard can be compared with the same shard.
    let run = merge::merge(vec![(text.to_owned(), Run { shard: None, ..format1::read(path)? })])?;
    Ok(Side { run, subject: None })
}

pub fn compare(arguments: &Arguments) -> Result<Exit, InputError> {
    let mut plan = RunPlan::new(&arguments.plan, &arguments.cases)?;
    let mut sides = [side(&arguments.old)?, side(&arguments.new)?];
    let mut inputs = plan.inputs(sides.iter().filter_map(|side| side.subject.as_ref()));
    inputs.extend([&arguments.old, &arguments.new].map(PathBuf::from));
    let json = destination(&arguments.json, &inputs)?;
    for Side { run, .. } in &mut sides {
        run.records.retain(|record| plan.covers(record, !arguments.cases.is_empty()));
    }
    let specs = Vec::from_iter(sides.iter().filter_map(|side| side.subject.clone()));
    // Against a report, a subject runs what the report has.
    let model =
        sides.iter().find(|side| side.subject.is_none() && !specs.is_empty()).map(|side| &side.run);
    model.map(|run| plan.follow(run, &arguments.cases)).transpose()?;
    let (subjects, upgrade_cases) = (plan.prepared(specs)?, case::upgrade_cases());
    let mut units = plan.units(&subjects)?;
    units.retain(|unit| {
        model.is_none_or(|run| run.records.iter().any(|record| is_of(record, unit)))
    });
    if let [old, new] = &subjects[..]
        && are_same_compiler(&old.spec, &new.spec)
    {
        // The old release meets its own leavings too, so that an old fault is no regression.
        for (subject, case) in
            subjects.iter().flat_map(|s| upgrade_cases.iter().map(move |case| (s, case)))
        {
            units.push(Unit::new(subject, case, case.starts[0]).after(old));
        }
    }
    let mut runs = observe(&plan, &subjects, units, sides)?;
    if subjects.len() == runs.len() && arguments.cases.is_empty() {
        for (run, subject) in runs.iter_mut().zip(&subjects) {
            run.records.extend(check_commands(&plan, subject)?);
        }
    }
    let [old, new] = &runs;
    let pairs = compare::pairs(old, new)?;

    let mut text = compare::render(old, new, &pairs, plan.style());
    if github::is_here() {
        for pair in pairs.iter().filter(|pair| pair.change == Change::Regression) {
            let title = format!("regression: {}", pair.line());
            text += &github::annotation("error", &title, &pair.evidence(Style::default()));
        }
        add_to_summary(&markdown::block(&compare::render(old, new, &pairs, Style::default())));
    }
    tell(json.as_ref(), || compare::json(old, new, &pairs), &text)?;
    if interrupt::is_raised() {
        return Ok(Exit::Interrupted);
    }
    Exit::of_comparison(&runs, &pairs).map_err(InputError::new)
}

/// Checks the project's commands on a subject's release. Each result is then a case of that subject.
fn check_commands(plan: &RunPlan, subject: &Controlled) -> Result<Vec<Record>, InputError> {
    let Some(packages) = subject.found().and_then(Launch::packages_folder) else {
        return Ok(Vec::new());
    };
    let mut records = Vec::new();
    for program in plan.programs() {
        let program = Program { packages: Some(packages.clone()), ..program };
        let run = check_listed(&program, &plan.config, &ProgressMeter::of_check());
        if let Some(why) = run.unfinished.filter(|_| !run.interrupted) {
            let command = crate::text::command_line(&program.words);
            return Err(InputError::new(format!("cannot check {command}: {why}")));
        }
        records.extend(run.records.into_iter().map(|record| Record {
            case: format!("{} of `{}`", record.case, record.subject),
            subject: subject.spec.label.clone(),
            ..record
        }));
    }
    Ok(records)
}

fn is_of(record: &Record, unit: &Unit) -> bool {
    record.case == unit.case.name && record.start == Some(unit.start)
}

/// Whether one could be expected to read what the other wrote.
fn are_same_compiler(old: &Spec, new: &Spec) -> bool {
    old.kind == new.kind
        || matches!((&old.kind, &new.kind), (SubjectKind::Adapter(_), SubjectKind::Adapter(_)))
}

/// Runs the sides that are subjects, and then again the racy cases that differ.
fn observe(
    plan: &RunPlan,
    subjects: &[Controlled],
    units: Vec<Unit>,
    sides: [Side; 2],
) -> Result<[Run; 2], InputError> {
    let mut to_run = subjects.chunks(1);
    let own = sides.each_ref().map(|side| side.subject.as_ref().and_then(|_| to_run.next()));
    let mut runs = sides.map(|side| side.run);
    let run_units = |runs: &mut [Run; 2], units: &[Unit], settings: &Settings| {
        let records = plan.observe(subjects, units, settings);
        // After an interrupt some are missing, and the rest cannot be told apart by their places.
        let records = if interrupt::is_raised() { Vec::new() } else { records };
        for (run, subject) in runs.iter_mut().zip(own).filter_map(|(run, own)| Some((run, own?))) {
            let mut all = std::mem::take(&mut run.records);
            for (unit, record) in units
                .iter()
                .zip(&records)
                .filter(|(unit, _)| std::ptr::eq(unit.subject, &subject[0]))
            {
                match all.iter_mut().find(|earlier| is_of(earlier, unit)) {
                    Some(earlier) => *earlier = earlier.clone().plus(record.clone()),
                    None => all.push(record.clone()),
                }
            }
            *run = plan.run_of(subject, all);
        }
    };
    run_units(&mut runs, &units, &plan.settings);
    let pairs = compare::pairs(&runs[0], &runs[1])?;
    let in_doubt =
        |pair: &Pair| pair.change <= Change::Unconfirmed && pair.record().racing.is_some();
    let again = Vec::from_iter(
        units
            .into_iter()
            .filter(|unit| pairs.iter().any(|pair| in_doubt(pair) && is_of(pair.record(), unit))),
    );
    if !again.is_empty() {
        say_on_stderr("running the racy cases that differ again\n");
        run_units(&mut runs, &again, &plan.settings.harder());
    }
    Ok(runs)
}
