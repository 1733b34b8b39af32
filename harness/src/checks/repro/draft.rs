//! The scripts that may show one finding: a program, and a way to force the fault on it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use regex_lite::Regex;

use super::python::{self, dictionary, list, long_string, string};
use super::sources::{self, Sources};
use super::steps::{self, glob_of};
use crate::cache::roots::TMP_PLACEHOLDER;
use crate::case::Case;
use crate::gpu::fake::FakeDevices;
use crate::model::{Finding, Pause, Record, SWEEP, SweptLock, Turns, Verdict, WATCH, is_python};
use crate::subject::{AdapterSource, CACHE_VARIABLE, Launch};
use crate::targets::{Program, likely_caches};

const COMMON: &str = include_str!("../../../python/repro/common.py");
const PLAIN: &str = include_str!("../../../python/repro/plain.py");
const HELD_LOCK: &str = include_str!("../../../python/repro/held_lock.py");
const TURNS: &str = include_str!("../../../python/repro/turns.py");
const STEPS: &str = include_str!("../../../python/repro/steps.py");

/// How many of the calls that lead to a lock tell it from the others.
const SITE_DEPTH: usize = 3;

/// What a finding was made on.
pub enum Origin<'a> {
    Command(&'a Program),
    /// With the case, unless the finding is a sweep's or an exploration's.
    Subject(&'a Launch, Option<&'a Case>),
}

pub struct Drafts {
    /// The Python that has the subject, as a program with no arguments.
    pub python: Program,
    /// The likeliest comes first.
    pub scripts: Vec<String>,
    /// The names of the files that each holds.
    pub files: Vec<String>,
    /// No run of a script takes longer.
    pub limit: Duration,
}

/// The program that a script runs.
struct Material {
    python: Program,
    files: Sources,
    command: Vec<String>,
}

type Values = Vec<(&'static str, String)>;

fn of_command(program: &Program) -> Result<Material, String> {
    let words = program.words.iter().map(|word| word.to_str()).collect::<Option<Vec<&str>>>();
    let words = words.ok_or("its command is not Unicode")?;
    let name_of = |word: &str| word.rsplit('/').next().unwrap_or(word).to_owned();
    let script = words.iter().skip(1).position(|word| !word.starts_with('-')).map(|at| at + 1);
    let script = script.filter(|&at| words[at].ends_with(".py") && is_python(&name_of(words[0])));
    let script = script.ok_or("the command is not of the form `python SCRIPT.py`")?;
    if program.stop_after.is_some() {
        return Err("the program does not end by itself".to_owned());
    }
    let (name, folder) = (name_of(words[script]), program.folder.clone().unwrap_or_default());
    let arguments = words[script + 1..].iter().map(|word| (*word).to_owned());
    Ok(Material {
        files: sources::collect(&folder.join(words[script]), &name)?,
        command: [name].into_iter().chain(arguments).collect(),
        python: Program { words: vec![words[0].into()], ..program.clone() },
    })
}

fn of_subject(launch: &Launch, main: &str) -> Result<Material, String> {
    let adapter = launch.plain_adapter().ok_or("the subject is not written in Python")?;
    let mut files = match adapter.source {
        AdapterSource::File(path) => sources::collect(&path, "subject.py")?,
        AdapterSource::Text(text) => Sources::from([("subject.py".to_owned(), text.to_owned())]),
    };
    let option = |(key, value): &(String, String)| match value.contains("{cache}") {
        true => (
            key.clone(),
            format!("{}.replace(\"{{cache}}\", os.path.abspath(\"../cache\"))", string(value)),
        ),
        false => (key.clone(), string(value)),
    };
    let values = [("OPTIONS", dictionary(adapter.options.iter().map(option)))];
    let main = format!("import os\n{main}");
    files.insert("program.py".to_owned(), python::script("The steps.", STEPS, &main, &values));
    let python = Program::new(vec![PathBuf::into_os_string(adapter.python)], launch.fake_gpu);
    Ok(Material { python, files, command: vec!["program.py".to_owned()] })
}

/// What a script must find in a failure, in order to take it for this finding.
fn symptoms(finding: &Finding) -> Result<Vec<String>, String> {
    let first = |pattern: &str| {
        let found = Regex::new(pattern).expect("the pattern is valid").find(&finding.detail)?;
        Some(found.as_str().to_owned())
    };
    let failed = "it failed with status".to_owned();
    Ok(match finding.verdict {
        Verdict::Deadlock | Verdict::Timeout => vec!["it hung".to_owned()],
        Verdict::Crash => {
            vec![format!("was killed by {}", first(r"SIG[A-Z]+").unwrap_or_default())]
        }
        Verdict::Error if finding.cuda_clue().is_some() => vec![failed, "CUDA".to_owned()],
        Verdict::Error => [failed].into_iter().chain(first(r"\w+(Error|Exception)\b")).collect(),
        Verdict::WrongResult if finding.turns.is_some() => vec!["it printed".to_owned()],
        Verdict::WrongResult if !finding.damage.is_empty() => vec!["the result differs".to_owned()],
        other => return Err(format!("a script cannot tell this `{other}`")),
    })
}

fn held_lock(lock: &SweptLock) -> Result<Values, String> {
    let frames = lock.holder.iter().filter(|it| it.native.is_empty()).flat_map(|it| &it.python);
    let calls = frames.filter(|frame| !frame.file.ends_with("/threading.py")).take(SITE_DEPTH);
    let calls = Vec::from_iter(calls.map(|frame| {
        let file = frame.file.rsplit('/').next().unwrap_or_default();
        format!("({}, {})", string(file), string(&frame.function))
    }));
    match calls.is_empty() {
        true => Err("its lock is taken in native code, where a script cannot pause".to_owned()),
        false => Ok(vec![("TAKEN_IN", list(calls))]),
    }
}

/// The path of an operation, within the folder that a script makes.
fn path_in_script(path: &str) -> String {
    let places = [("~", "home"), (".", "work"), (TMP_PLACEHOLDER, "tmp")];
    let own = places.iter().find_map(|(start, folder)| {
        Some(Path::new(folder).join(path.strip_prefix(start)?.strip_prefix('/')?))
    });
    let whole = own.unwrap_or_else(|| Path::new("cache").join(path).components().collect());
    glob_of(&whole.to_string_lossy())
}

fn taking_turns(turns: &Turns, pauses: &[Pause]) -> Values {
    let pause = |Pause { rank, is_after, call, path, nth }: &Pause| {
        let when = if *is_after { "after" } else { "before" };
        format!("({rank}, \"{when}\", \"{call}\", {}, {nth})", string(&path_in_script(path)))
    };
    vec![
        ("TURNS", list(turns.order.iter().map(usize::to_string))),
        ("PAUSES", list(pauses.iter().map(pause))),
        ("KILLED_RANK", turns.killed.map_or("None".to_owned(), |rank| rank.to_string())),
        ("LATER_PROCESSES", turns.later.to_string()),
        ("WORLD_SIZE", turns.world_size.to_string()),
    ]
}

/// The template that forces a finding, and each set of values to try in it.
fn forcing(record: &Record, finding: &Finding) -> Result<(&'static str, Vec<Values>), String> {
    let is_steady = record.outcome.failures == record.outcome.runs;
    match (&finding.turns, &finding.lock) {
        (Some(turns), _) => {
            let turns = turns.as_ref()?;
            Ok((TURNS, turns.ways.iter().map(|pauses| taking_turns(turns, pauses)).collect()))
        }
        (None, Some(lock)) => Ok((HELD_LOCK, vec![held_lock(lock)?])),
        (None, None) if record.case == WATCH && !is_steady => Err("it came by chance".to_owned()),
        (None, None) => Ok((PLAIN, vec![Vec::new()])),
    }
}

impl Drafts {
    /// `usual` is the time of one healthy run of the program. The error says why there can be no script.
    pub fn of(
        record: &Record,
        finding: &Finding,
        origin: &Origin,
        usual: Duration,
    ) -> Result<Drafts, String> {
        let mut symptoms = symptoms(finding)?;
        let (template, ways) = forcing(record, finding)?;
        symptoms.extend((template == HELD_LOCK).then(|| "while the lock was held".to_owned()));
        let Material { mut python, files, command } = match (origin, record.start) {
            (Origin::Command(program), _) => of_command(program)?,
            (Origin::Subject(launch, Some(case)), Some(start)) => {
                of_subject(launch, &steps::of_case(case, start, finding)?)?
            }
            (Origin::Subject(launch, _), None) => of_subject(launch, steps::OF_RANK)?,
            (Origin::Subject(launch, None), Some(_)) => {
                of_subject(launch, &steps::of_sweep(record.case != SWEEP))?
            }
        };
        // `check` may have chosen a faked GPU by itself.
        python.fake_gpu =
            python.fake_gpu.or(record.fake_gpu.as_ref().map(|_| FakeDevices::default()));

        let operations = finding.schedule.iter().flat_map(|schedule| &schedule.operations);
        let text = String::from_iter(files.values().chain(operations.map(|it| &it.path)).cloned());
        let mut caches = likely_caches(&text);
        caches.push(("XDG_CACHE_HOME", "xdg"));
        caches.extend(text.contains(CACHE_VARIABLE).then_some((CACHE_VARIABLE, "")));
        let patience = 3 + 2 * usual.as_secs();
        let limit = if template == HELD_LOCK { 2 * patience } else { 0 } + 10 + 4 * usual.as_secs();
        let shared = [
            ("FILES", dictionary(files.iter().map(|(name, text)| (name, long_string(text))))),
            ("COMMAND", list(command.iter().map(|word| string(word)))),
            ("CACHES", dictionary(caches.into_iter().map(|(name, place)| (name, string(place))))),
            ("SYMPTOMS", list(symptoms.iter().map(|symptom| string(symptom)))),
            ("LIMIT_SECONDS", limit.to_string()),
            ("PATIENCE_SECONDS", patience.to_string()),
        ];
        let about = format!(
            "{}\n\nIt exits with 1 if the fault shows, and with 0 if not. It works in a temporary folder.\n",
            python::about(template)
        );
        let script =
            |own: Values| python::script(&about, COMMON, template, &[&shared[..], &own].concat());
        Ok(Drafts {
            python,
            scripts: ways.into_iter().map(script).collect(),
            files: files.into_keys().collect(),
            // A script of turns runs the program many times.
            limit: Duration::from_secs(20 * limit),
        })
    }
}
