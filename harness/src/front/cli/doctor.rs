//! `forkcheck doctor`. Each compiler that is found is really loaded, and compiles a kernel.
//! The Python frameworks are only loaded: with a cold cache, their compiles take up to minutes.

use super::console::{listen_for_interrupt, say};
use super::list::columns;
use super::progress::ProgressMeter;
use crate::case;
use crate::checks::cases::Controlled;
use crate::checks::cases::Unit;
use crate::input::InputError;
use crate::model::{Machine, Record, Start, Verdict};
use crate::report::Exit;
use crate::runner::{Settings, Slot};
use crate::subject::{self, Builtin, Interpreter, Registry, Spec};
use crate::sys::this_machine;
use crate::targets::Required;

pub fn doctor() -> Result<Exit, InputError> {
    listen_for_interrupt()?;
    let settings = Settings::default();
    let slot = &mut Slot::new(&settings);
    let (compiling, loading) = (&case::find(&["owner-killed"])?[0], &case::load_only());
    let (mut compilers, mut records) = (Vec::new(), Vec::new());
    for name in Builtin::names() {
        let subject =
            Controlled::new(Spec::parse(name, &Registry::default())?, &Required::default());
        subject.prepare(slot, &ProgressMeter::new(0));
        let case = if is_only_loaded(&subject) { loading } else { compiling };
        let Some(record) = Unit::new(&subject, case, Start::Spawn).run(slot, 0) else {
            return Ok(Exit::Interrupted);
        };
        compilers.push((name, compiler(&subject, &record)));
        records.push(record);
    }
    let (compilers, machine) =
        (columns(compilers.into_iter()), columns(machine(&records).into_iter()));
    say(&format!(
        "Compilers\n{compilers}\nInstalling NAME@VERSION\n{}\nMachine\n{machine}",
        installing()
    ));
    Ok(Exit::Success)
}

fn is_only_loaded(subject: &Controlled) -> bool {
    subject.spec.builtin().is_some_and(|builtin| builtin.is_slow)
}

fn compiler(subject: &Controlled, record: &Record) -> String {
    let identity = subject.identity.get().cloned().unwrap_or_default();
    match record.verdict() {
        Verdict::Skipped => format!("missing: {}", record.outcome.detail),
        Verdict::Broken => {
            format!("broken: {}", record.outcome.detail.lines().next().unwrap_or_default())
        }
        _ => format!(
            "found: {}, in {}{}",
            identity.version.unwrap_or_default(),
            identity.path.unwrap_or_default(),
            if is_only_loaded(subject) { " (loaded; no compile was tried)" } else { "" }
        ),
    }
}

fn installing() -> String {
    let python = Interpreter::find(None);
    let installer = match (which::which("uv"), &python) {
        (Ok(uv), _) => format!("found: {}", uv.display()),
        (_, Ok(python)) if !python.package("ensurepip").is_empty() => {
            "found: venv and pip (uv is faster, and is used if it is on PATH)".to_owned()
        }
        _ => "missing: install uv, or Python's venv module (python3-venv on Debian)".to_owned(),
    };
    let python = python.map_or_else(
        |why| format!("missing: {why}"),
        |Interpreter { executable, version: (major, minor, patch), .. }| {
            format!("found: Python {major}.{minor}.{patch}, in {}", executable.display())
        },
    );
    let home = subject::home()
        .map_or_else(|why| format!("missing: {why}"), |home| home.display().to_string());
    let installed = Some(subject::installed().join(", ")).filter(|names| !names.is_empty());
    let installed = installed.unwrap_or_else(|| "none yet".to_owned());
    columns(
        [("python", python), ("installer", installer), ("folder", home), ("installed", installed)]
            .into_iter(),
    )
}

fn machine(records: &[Record]) -> [(&'static str, String); 3] {
    let Machine { kernel, libc, driver, .. } = this_machine();
    let tracing = match records
        .iter()
        .find(|record| record.outcome.runs > 0)
        .map(|record| &record.untraced)
    {
        Some(None) => "works".to_owned(),
        Some(Some(why)) => format!(
            "missing: {why}, so there are no stacks; it needs kernel.yama.ptrace_scope 0 or 1, and no other tracer"
        ),
        None => "not tried, as no compiler runs".to_owned(),
    };
    let gpu = match crate::gpu::device() {
        Ok(found) => {
            let (name, driver) = (&found.name, driver.unwrap_or_default());
            format!(
                "found: {name}, sm_{}, {} multiprocessors, driver {driver}",
                found.capability, found.multiprocessors
            )
        }
        Err(why) => format!("missing: {why}, so CUDA kernels are compiled but not launched"),
    };
    let system = Vec::from_iter(kernel.into_iter().chain(libc)).join(", ");
    [("system", system), ("ptrace", tracing), ("gpu", gpu)]
}
