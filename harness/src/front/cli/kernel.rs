//! A user's kernel on the command line: its file, and the options `-D`, `-T` and `--entry`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;

use super::console::say_on_stderr;
use crate::checks::cases::kernel_trial::{KernelTrial, KernelTrialJob};
use crate::config::Config;
use crate::input::InputError;
use crate::model::Kernel;
use crate::protocol::UserFiles;
use crate::report::Style;
use crate::runner::{Notes, OwnKernel, Settings, Slot};
use crate::subject::Spec;
use crate::targets::Prepared;
use crate::text;

const COMBINATION_LIMIT: usize = 100_000;
/// The combinations of `--kernel` travel with each compile.
const VARIANT_COMBINATION_LIMIT: usize = 1000;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Compile this file in place of the built-in kernels: Triton, CUDA C++, WAT, or any text for an adapter
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
    /// A constant of that kernel, as in BLOCK=64,128; the variants take the values in turn
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUES", requires = "kernel")]
    defines: Vec<String>,
    /// The type of a Triton parameter, as in x=*fp16 [default: *fp32 for pointers, else i32]
    #[arg(short = 'T', long = "type", value_name = "NAME=TYPE", requires = "kernel")]
    types: Vec<String>,
    /// The function to compile, in a Triton file that has several
    #[arg(long, value_name = "NAME", requires = "kernel")]
    entry: Option<String>,
}

impl Options {
    /// The files that `sweep` or `explore` reads, and that no report may overwrite.
    pub fn inputs(
        &self,
        spec: Option<&Spec>,
        command: &[OsString],
        config: &Config,
    ) -> Vec<PathBuf> {
        let mut inputs =
            Vec::from_iter(command.iter().map(PathBuf::from).filter(|it| it.is_file()));
        inputs.extend(spec.into_iter().flat_map(Spec::files).chain([config.path.clone()]));
        inputs.extend(self.kernel.clone());
        inputs
    }

    pub fn read(&self, subjects: &[&Prepared]) -> Result<Option<OwnKernel>, InputError> {
        let Some(file) = &self.kernel else { return Ok(None) };
        let specs = &Vec::from_iter(subjects.iter().map(|subject| &subject.spec));
        let (kernel, grid) =
            (read(file, &self.entry, &self.types, specs)?, Grid::parse(&self.defines)?);
        if grid.size() > VARIANT_COMBINATION_LIMIT {
            return Err(InputError::new(format!(
                "the combinations are over the limit of {VARIANT_COMBINATION_LIMIT}"
            )));
        }
        let constants = |index| grid.apply(index, Kernel::default()).constants;
        let kernel =
            Kernel { constants_in_turn: (0..grid.size()).map(constants).collect(), ..kernel };
        let kernel = with_launches(kernel, subjects)?;
        let mut flags = format!(" --kernel {}", text::operand(&file.to_string_lossy()));
        for (flag, values) in
            [("-D", &self.defines[..]), ("-T", &self.types), ("--entry", self.entry.as_slice())]
        {
            flags.extend(values.iter().map(|value| format!(" {flag} {}", text::shell_word(value))));
        }
        Ok(Some(OwnKernel { kernel, flags }))
    }
}

/// For a Triton file: the kernel as the file launches it. Says what is taken, or guessed.
fn with_launches(kernel: Kernel, subjects: &[&Prepared]) -> Result<Kernel, InputError> {
    let settings = Settings { user_files: UserFiles::private(), ..Settings::default() };
    let slot = &mut Slot::new(&settings);
    let of_triton = subjects.iter().filter(|it| it.spec.name == "triton" && it.spec.reads(&kernel));
    let mut trials = Vec::new();
    for subject in of_triton {
        let Ok(launch) = subject.launch(slot, &Notes).cloned() else { continue };
        let trial = slot.run(&KernelTrialJob { launch, kernel: kernel.clone() }, drop);
        trials.push(trial.unwrap_or_else(|error| KernelTrial {
            last_words: error.why().to_owned(),
            ..KernelTrial::default()
        }));
        if trials.last().is_some_and(KernelTrial::has_answer) {
            break;
        }
    }
    let Some(trial) = trials.pop() else { return Ok(kernel) };
    if !trial.has_answer() {
        if !trial.last_words.is_empty() {
            note(&format!("on a faked GPU the file launched no kernel: {}", trial.last_words));
        }
        return Ok(kernel);
    }
    if !trial.choices.is_empty() {
        return Err(InputError::new(format!(
            "the file launches {}",
            text::list(&trial.choices, "and")
        ))
        .help("name one with `--entry`"));
    }
    let types =
        text::list(trial.types.iter().map(|(name, kind)| format!("`{name}={kind}`")), "and");
    note(&match (&trial.entry, trial.was_launched) {
        (Some(entry), true) => {
            format!("the types and constants of `{entry}` are those of its launch on a faked GPU")
        }
        _ => format!(
            "the file launched no such kernel, so these types are guessed, and `-T` changes them: {types}"
        ),
    });
    Ok(trial.applied_to(kernel))
}

fn note(words: &str) {
    let style = Style { colour: true, verbose: false };
    say_on_stderr(&format!("{}: {}\n", style.warning("note"), text::printable(words)));
}

/// Reads a kernel file, which at least one of the subjects must be able to compile.
pub fn read(
    file: &Path,
    entry: &Option<String>,
    types: &[String],
    specs: &[&Spec],
) -> Result<Kernel, InputError> {
    let mut kernel = Kernel { entry: entry.clone(), ..Kernel::read(file)? };
    if !specs.iter().any(|spec| spec.reads(&kernel)) {
        let names = text::list(specs.iter().map(|spec| format!("{}'s", spec.name)), "or");
        return Err(InputError::new(format!("{} is not in {names} language", file.display()))
            .help(
                "`-s triton` reads .py files, `-s nvrtc` .cu files, and `-s wasmtime` .wat files",
            ));
    }
    for text in types {
        kernel = pair("-T", text).map(|(name, notation)| kernel.with_type(name, notation))?;
    }
    Ok(kernel)
}

/// Each constant, with its values.
pub struct Grid(Vec<(String, Vec<String>)>);

fn pair<'a>(flag: &str, text: &'a str) -> Result<(&'a str, &'a str), InputError> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let halves = text.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
    halves.filter(|(name, value)| is_name(name) && !value.is_empty()).ok_or_else(|| {
        InputError::new(format!("`{flag} {text}` is not `NAME=VALUE`"))
            .help("as in `-D BLOCK=64,128` or `-T x=*fp16`")
    })
}

impl Grid {
    pub fn parse(defines: &[String]) -> Result<Grid, InputError> {
        let mut grid = Grid(Vec::new());
        for define in defines {
            let (name, list) = pair("-D", define)?;
            if grid.0.iter().any(|(known, _)| known == name) {
                return Err(InputError::new(format!("`{name}` is defined twice"))
                    .help("list its values with commas"));
            }
            let mut seen = std::collections::HashSet::new();
            let values = list
                .split(',')
                .map(str::trim)
                .filter(|value| !value.is_empty() && seen.insert(*value));
            grid.0.push((name.to_owned(), values.map(str::to_owned).collect()));
        }
        match grid.size() {
            0 => Err(InputError::new("a `-D` has no value")),
            1..=COMBINATION_LIMIT => Ok(grid),
            _ => Err(InputError::new(format!(
                "the combinations are over the limit of {COMBINATION_LIMIT}"
            ))),
        }
    }

    pub fn size(&self) -> usize {
        self.0.iter().fold(1, |size, (_, values)| size.saturating_mul(values.len()))
    }

    fn combination(&self, mut index: usize) -> Vec<(&str, &str)> {
        let mut chosen = Vec::new();
        for (name, values) in self.0.iter().rev() {
            chosen.insert(0, (name.as_str(), values[index % values.len()].as_str()));
            index /= values.len();
        }
        chosen
    }

    /// The kernel with the constants of one combination.
    pub fn apply(&self, index: usize, kernel: Kernel) -> Kernel {
        let constants = self.combination(index).into_iter();
        constants.fold(kernel, |kernel, (name, value)| kernel.with_constant(name, constant(value)))
    }

    /// `kernel-BLOCK=64-STAGES=2`.
    pub fn label(&self, kernel: &Kernel, index: usize) -> String {
        let parts =
            self.combination(index).into_iter().map(|(name, value)| format!("-{name}={value}"));
        std::iter::once(kernel.name.clone()).chain(parts).collect()
    }
}

/// A number or a truth value if the text is exactly one, so that a macro keeps its spelling.
fn constant(text: &str) -> Value {
    let parsed = serde_json::from_str::<Value>(text).ok();
    parsed
        .filter(|value| !value.is_string() && *value.to_string() == *text)
        .unwrap_or_else(|| text.into())
}
