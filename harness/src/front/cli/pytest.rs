//! `forkcheck pytest`: what the pytest plugin asks of the program. It is hidden, and may change with the plugin.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use nix::unistd::Pid;
use serde_json::json;

use super::console::say;
use super::deny::{self, Denied};
use super::plan::{self, RunPlan};
use crate::checks::cases::Unit;
use crate::checks::program::check_listed;
use crate::front::pytest;
use crate::input::{InputError, parse_timeout};
use crate::model::KnownFinding;
use crate::report::{Exit, Style, summary};
use crate::runner::Notes;
use crate::subject::Registry;
use crate::sys;
use crate::targets::{Launcher, Program};
use crate::text;

#[derive(Subcommand)]
pub enum Request {
    /// Watch the process that runs the tests; standard input is its socket, and standard output its shared memory
    Monitor(MonitorArguments),
    /// Write the faked GPU into a folder, and print the changes to the environment that it needs
    FakeGpu {
        folder: PathBuf,
        #[command(flatten)]
        fake_gpu: super::fake_gpu::Options,
    },
    /// Print the names of the project's cases, or run the one that is named
    Cases {
        #[command(flatten)]
        plan: plan::Options,
        #[arg(long)]
        run: Option<String>,
    },
}

#[derive(Args)]
pub struct MonitorArguments {
    #[arg(long)]
    runner: i32,
    #[arg(long, value_parser = parse_timeout)]
    patience: Duration,
    #[arg(long)]
    verbose: bool,
    #[arg(long)]
    fake_gpu: bool,
    #[arg(long, value_delimiter = ',')]
    deny: Vec<Denied>,
    #[arg(long)]
    cuda_was_initialised: bool,
}

pub fn answer(request: Request) -> Result<Exit, InputError> {
    match request {
        Request::Monitor(arguments)
            if !(arguments.deny.is_empty()
                || arguments.fake_gpu
                || crate::gpu::may_have_driver()) =>
        {
            return Err(deny::without_driver("--forkcheck-fake-gpu"));
        }
        Request::Monitor(arguments) => monitor(&arguments)
            .map_err(|error| InputError::new(format!("the monitor failed: {error}")))?,
        Request::FakeGpu { folder, fake_gpu } => {
            let program = Program::new(vec!["pytest".into()], fake_gpu.devices());
            let command = Launcher { private: None, support: folder }.command(&program);
            let command = command.map_err(|error| InputError::new(error.to_string()))?;
            let changes = command.get_envs().map(|(name, value)| {
                (name.to_string_lossy(), value.map(|it| it.to_string_lossy()))
            });
            say(&json!(Vec::from_iter(changes)).to_string())
        }
        Request::Cases { plan, run } => say(&cases(&plan, run.as_deref())?.to_string()),
    }
    Ok(Exit::Success)
}

fn monitor(arguments: &MonitorArguments) -> std::io::Result<()> {
    // The monitor is no child of pytest, where a test that waits for its children would find it.
    if sys::fork()?.is_some() {
        return Ok(());
    }
    let socket = std::io::stdin().as_fd().try_clone_to_owned()?.into();
    let board = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let style = Style { colour: false, verbose: arguments.verbose };
    let cuda = pytest::CudaRules {
        has_fake_gpu: arguments.fake_gpu,
        denies_init: arguments.deny.contains(&Denied::CudaInit),
        denies_hazards: arguments.deny.contains(&Denied::Hazards),
        was_initialised: arguments.cuda_was_initialised,
    };
    let (runner, patience) = (Pid::from_raw(arguments.runner), arguments.patience);
    pytest::serve(socket, board, pytest::Settings { runner, patience, style, cuda })
}

fn name(unit: &Unit) -> String {
    format!("{}[{}-{}]", unit.case.name, unit.subject.spec.label, unit.start)
}

fn name_of_command(program: &Program) -> String {
    format!("check[{}]", text::command_line(&program.words))
}

fn reason(known: &KnownFinding) -> String {
    format!("{}: {}", known.verdict, known.reason)
}

fn check(program: &Program, plan: &RunPlan) -> serde_json::Value {
    let run = check_listed(program, &plan.config, &Notes);
    let known = run.records.iter().flat_map(|record| &record.known);
    json!({
        "standing": run.standing_as_test(),
        "known": Vec::from_iter(known.map(reason)),
        "text": summary::with_counts(&run, Style { colour: false, ..plan.style() }, ""),
        "denied": "",
    })
}

fn cases(options: &plan::Options, wanted: Option<&str>) -> Result<serde_json::Value, InputError> {
    let plan = RunPlan::new(options, &[])?;
    let subjects = plan.prepared(plan.config.subjects(&[], &Registry::default())?)?;
    let mut units = plan.units(&subjects)?;
    let programs = plan.programs();
    let Some(wanted) = wanted else {
        let of_commands = programs.iter().map(name_of_command);
        return Ok(json!(Vec::from_iter(units.iter().map(name).chain(of_commands))));
    };
    if let Some(program) = programs.iter().find(|program| name_of_command(program) == wanted) {
        return Ok(check(program, &plan));
    }
    units.retain(|unit| name(unit) == wanted);
    let [unit] = &units[..] else {
        return Err(InputError::new(format!("the project has no single case `{wanted}`")));
    };
    let subject = std::slice::from_ref(unit.subject);
    let run = plan.run_of(subject, plan.observe(subject, &units, &plan.settings));
    let Some(mut record) = run.records.first().filter(|_| !run.interrupted).cloned() else {
        return Err(InputError::new("the run was interrupted"));
    };
    record.known = plan.config.known(&record, run.identity(&record.subject));
    let style = Style { colour: false, ..plan.style() };
    let denied = record.hazards.iter().filter(|_| plan.config.defaults().denies_hazards);
    Ok(json!({
        "standing": record.standing(),
        "detail": record.outcome.detail,
        "known": Vec::from_iter(record.known.iter().map(reason)),
        "text": style.every_part(&record, &[]),
        "denied": String::from_iter(denied.map(|hazard| style.hazard(hazard, &[&record]))),
    }))
}
