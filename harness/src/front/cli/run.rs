//! `forkcheck run`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use sha2::{Digest, Sha256};

use super::console::say_on_stderr;
use super::outputs::{self, Outputs};
use super::plan::{self, RunPlan};
use super::repro::{self, Reproducers};
use super::ways_in;
use crate::checks::cases::Unit;
use crate::checks::options::{Denied, parse_shard};
use crate::checks::repro::Origin;
use crate::config::Config;
use crate::input::InputError;
use crate::model::{Record, Run, Shard, Start};
use crate::report::Exit;
use crate::subject::Registry;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// A case's name, a .toml file or a folder of them [default: the built-in and the project's cases]
    #[arg(value_name = "CASE")]
    cases: Vec<PathBuf>,
    /// NAME[@VERSION][,key=value]... or an adapter's path; may repeat
    /// [default: those of ./forkcheck.toml, else wasmtime]
    #[arg(short, long = "subject", value_name = "SUBJECT")]
    subjects: Vec<String>,
    #[command(flatten)]
    plan: plan::Options,
    #[command(flatten)]
    kernel: super::kernel::Options,
    /// Run only the Kth of N parts; `forkcheck report` merges their JSON reports
    #[arg(long, value_name = "K/N", value_parser = parse_shard)]
    shard: Option<(usize, usize)>,
    /// Let warnings of this kind fail the run
    #[arg(long, value_name = "KIND")]
    deny: Vec<Denied>,
    /// Record this run's findings and gaps in forkcheck.toml as known, and remove those that are gone
    #[arg(long)]
    accept: bool,
    #[command(flatten)]
    outputs: outputs::Options,
    #[command(flatten)]
    repro: repro::Options,
}

pub fn run(arguments: &Arguments) -> Result<Exit, InputError> {
    let began = Instant::now();
    let words = Vec::from_iter(arguments.cases.iter().map(|case| case.clone().into_os_string()));
    let mut plan = RunPlan::new(&arguments.plan, &arguments.cases)
        .map_err(|error| ways_in::with_way_to_check(error, &words))?;
    let subjects =
        plan.prepared(plan.config.subjects(&arguments.subjects, &Registry::default())?)?;
    if subjects.is_empty() {
        let title = format!("{} lists commands, and no subject", plan.config.path.display());
        return Err(InputError::new(title).help("`forkcheck check` checks those commands"));
    }
    plan.use_kernel(arguments.kernel.read(&Vec::from_iter(subjects.iter().map(|it| &**it)))?);
    let mut units = plan.units(&subjects)?;
    let shard = arguments.shard.map(|(index, count)| keep_shard(&mut units, index, count));
    let outputs = Outputs::new(
        &arguments.outputs,
        &plan.inputs(subjects.iter().map(|subject| &subject.spec)),
    )?;
    let mut reproducers = Reproducers::new(&arguments.repro)?;
    if arguments.accept {
        plan.config.check_acceptable()?;
    }

    let records = plan.observe(&subjects, &units, &plan.settings);
    let denies_hazards =
        arguments.deny.contains(&Denied::Hazards) || plan.config.defaults().denies_hazards;
    let mut run = Run { shard, denies_hazards, ..plan.run_of(&subjects, records) };
    // A shard may have nothing to do, but not for want of every compiler.
    if run.shard.is_some() && !subjects.iter().any(|subject| subject.is_wanted()) {
        run.unfinished = Some("nothing ran".to_owned());
    }
    let accepted =
        (arguments.accept && !run.interrupted).then(|| accept(&plan.config, &run)).transpose();
    let config = accepted.as_ref().ok().and_then(Option::as_ref).unwrap_or(&plan.config);
    config.mark_known(&mut run);
    reproducers.make(&mut run, &plan.settings, |record| {
        let is_its =
            |it: &&Unit| it.subject.spec.label == record.subject && it.case.name == record.case;
        let unit = units.iter().find(is_its)?;
        Some(Origin::Subject(unit.subject.found()?, Some(unit.case)))
    });

    outputs.tell(&run, None, plan.style(), &format!(" in {}", text::duration(began.elapsed())))?;
    for record in
        run.records.iter().filter(|record| record.verdict().is_finding() && record.known.is_empty())
    {
        if let Some(entry) = config.near_miss(record) {
            let note = format!(
                "{} knows `{entry}`, but not `{} {}`",
                config.path.display(),
                record.subject,
                record.case
            );
            say_on_stderr(&format!(
                "{}: {}\n",
                plan.style().warning("note"),
                text::printable(&note)
            ));
        }
    }
    reproducers.tell();
    plan.note_left_out(!arguments.cases.is_empty());
    accepted?;
    Ok(Exit::of_own_run(&run))
}

/// A case's starts stay together, as each finding is told with the others' verdicts.
fn keep_shard(units: &mut Vec<Unit>, index: usize, count: usize) -> Shard {
    let rows = Vec::from_iter(units.iter().map(|unit| (&unit.subject.spec.label, &unit.case.name)));
    // Shards from different releases must agree on the plan, so these names never change.
    let name_in_plans = |unit: &Unit| match unit.start {
        Start::Fork => "Fork",
        Start::Spawn => "Spawn",
        Start::Forkserver => "Forkserver",
    };
    let starts = Vec::from_iter(units.iter().map(name_in_plans)).join(", ");
    let plan = format!("{:x}", Sha256::digest(format!("{rows:?} [{starts}]")))[..12].to_owned();
    let numbers = rows.chunk_by(PartialEq::eq).enumerate();
    let mut numbers = numbers.flat_map(|(number, row)| std::iter::repeat_n(number, row.len()));
    units.retain(|_| numbers.next().is_some_and(|number| number % count + 1 == index));
    Shard { index, count, plan }
}

/// Returns the file as it now stands.
pub fn accept(config: &Config, run: &Run) -> Result<Config, InputError> {
    let (added, removed) = config.accept(run, Record::gist)?;
    let (file, added) = (config.path.display(), text::count(added, "known finding"));
    say_on_stderr(&format!(
        "{}: {added} added, {removed} removed\n\n",
        text::printable(&file.to_string())
    ));
    Config::load(config.path.exists().then_some(&config.path))
}
