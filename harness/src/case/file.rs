//! Turns the TOML of a case file into a checked case.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;

use super::line::{self, LocatedError, Verb};
use super::validator::CaseValidator;
use super::verbs::Rule;
use super::{Case, Script};
use crate::input::{self, InputError, Source};
use crate::model::{Kernel, KernelId, Start};
use crate::text;

/// The kernels of one case travel to the keeper in one message, with room to spare for escapes.
const SOURCES_LIMIT: usize = 2 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    #[serde(default)]
    about: String,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    racy: bool,
    start: Option<Spanned<Starts>>,
    #[serde(default)]
    needs: Vec<Spanned<String>>,
    steps: Spanned<Vec<Spanned<String>>>,
    #[serde(default)]
    kernels: BTreeMap<String, KernelTable>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`start` is a list such as [\"fork\", \"spawn\"]")]
enum Starts {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KernelTable {
    file: Spanned<String>,
    entry: Option<String>,
    like: Option<Spanned<String>>,
    #[serde(default)]
    signature: BTreeMap<String, String>,
    #[serde(default)]
    constants: BTreeMap<String, serde_json::Value>,
}

/// Parses a case. Kernel files are looked for from `folder`.
pub fn parse(name: &str, source: &Source, folder: &Path) -> Result<Case, InputError> {
    let file: CaseFile = source.toml()?;
    let starts = starts(file.start.as_ref(), source)?;
    let mut kernels = Kernels { folder, declared: BTreeMap::new(), used: BTreeMap::new() };
    for (name, table) in file.kernels {
        let read = kernels.read(&name, table.file.get_ref().trim());
        let models = forkcheck_kernels::ALL.iter().map(|kernel| kernel.name);
        let kernel = Kernel {
            like: table.like.map(|like| one_of("kernel", &like, models, source)).transpose()?,
            entry: table.entry,
            signature: table.signature,
            constants: table.constants,
            ..read.map_err(|error| error.at(source, table.file.span()))?
        };
        kernels.declared.insert(name, kernel);
    }
    if file.steps.get_ref().is_empty() {
        return Err(InputError::new("a case needs at least one step").at(source, file.steps.span()));
    }
    let mut validator = CaseValidator::new();
    for (index, step) in file.steps.get_ref().iter().enumerate() {
        let line = step.get_ref();
        add_step(&mut validator, &mut kernels, index + 1, line).map_err(|(error, part)| {
            error.at(source, source.narrow(step.span(), line, input::span_of(line, part)))
        })?;
    }
    validator.finish().map_err(|error| error.at(source, file.steps.span()))?;
    let needs = file
        .needs
        .iter()
        .map(|need| one_of("need", need, ["gpu", "driver", "ptx", "cache"].into_iter(), source));
    let needs = needs.collect::<Result<Vec<_>, _>>()?;
    let needs_ptx = needs.iter().any(|need| need == "ptx");
    let mut script = Script { steps: validator.steps, kernels: kernels.used, needs_cache: false };
    script.needs_cache = needs.iter().any(|need| need == "cache") || script.has(Rule::UsesCache);
    for kernel in script.kernels.values_mut().filter(|_| needs_ptx) {
        kernel.options.push(("output".to_owned(), "ptx".to_owned()));
    }
    Ok(Case {
        name: name.to_owned(),
        about: file.about.trim().to_owned(),
        tags: file.tags.iter().map(|tag| tag.trim().to_lowercase()).collect(),
        is_racy: file.racy || script.has(Rule::IsRacy),
        is_left_to_chance: file.racy || script.has(Rule::ControlUsesSecondThread),
        races_only_with_start: !file.racy && script.races_only_with_start(),
        argument: source.name.clone(),
        starts,
        needs_fork: validator.needs_fork,
        needs_gpu: needs.iter().any(|need| need != "cache") || script.has(Rule::UsesBusyKernel),
        needs_launch: needs_ptx
            || needs.iter().any(|need| need == "gpu")
            || script.has(Rule::UsesBusyKernel),
        needs_ptx,
        script,
    })
}

fn one_of<'a>(
    what: &str,
    written: &Spanned<String>,
    choices: impl Iterator<Item = &'a str> + Clone,
    source: &Source,
) -> Result<String, InputError> {
    let word = written.get_ref().trim().to_lowercase();
    if choices.clone().any(|choice| choice == word) {
        return Ok(word);
    }
    let error =
        InputError::new(format!("unknown {what} `{word}`")).help(text::suggest(&word, choices));
    Err(error.at(source, written.span()))
}

fn starts(written: Option<&Spanned<Starts>>, source: &Source) -> Result<Vec<Start>, InputError> {
    let Some(written) = written else {
        return Ok(Start::ALL.to_vec());
    };
    let names = match written.get_ref() {
        Starts::One(name) => std::slice::from_ref(name),
        Starts::Many(names) => names.as_slice(),
    };
    if names.is_empty() {
        let error = InputError::new("with no start, this case would never run");
        return Err(error.help("leave `start` out for all three").at(source, written.span()));
    }
    let parse = |name: &String| {
        Start::parse(name).map_err(|help| {
            let span = source.narrow(written.span(), name, 0..name.len());
            InputError::new(format!("unknown start `{name}`")).help(help).at(source, span)
        })
    };
    let mut starts = names.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    starts.sort();
    starts.dedup();
    Ok(starts)
}

fn add_step<'a>(
    validator: &mut CaseValidator,
    kernels: &mut Kernels,
    number: usize,
    line: &'a str,
) -> Result<(), LocatedError<'a>> {
    let line::Line { process, verb, may_fail } = line::parse(line)?;
    let before = validator.steps.len();
    add_actions(validator, kernels, number, process, verb)?;
    validator.steps[before..].iter_mut().for_each(|step| step.may_fail = may_fail);
    Ok(())
}

fn add_actions<'a>(
    validator: &mut CaseValidator,
    kernels: &mut Kernels,
    number: usize,
    process: &'a str,
    verb: Verb<'a>,
) -> Result<(), LocatedError<'a>> {
    let index = validator.living(process).map_err(|error| (error, process))?;
    let (action, takes_latest, operand, variants) = match verb {
        Verb::Whole(action, part) => {
            return validator.add(number, index, action).map_err(|m| (m, part));
        }
        Verb::OnKernel { make, takes_latest, kernel, variants } => {
            (make, takes_latest, kernel, variants)
        }
    };
    let name = kernels.find(operand).map_err(|m| (m, operand))?;
    let default = if takes_latest { validator.latest(index, &name) } else { 0 };
    for variant in variants.unwrap_or(default..=default) {
        let id = KernelId { name: name.clone(), variant, tier: None };
        validator.add(number, index, action(id)).map_err(|m| (m, operand))?;
    }
    Ok(())
}

/// The kernels that a case declares, and those that its steps have named so far.
struct Kernels<'a> {
    folder: &'a Path,
    declared: BTreeMap<String, Kernel>,
    used: BTreeMap<String, Kernel>,
}

impl Kernels<'_> {
    /// Resolves a step's operand to the name of a kernel: declared, built in, or a file's stem.
    fn find(&mut self, operand: &str) -> Result<String, InputError> {
        let operand = operand.trim_matches(['"', '\'']);
        let known = self.declared.get(operand).or_else(|| self.used.get(operand));
        let kernel = if let Some(kernel) = known {
            kernel.clone()
        } else if let Some(builtin) = forkcheck_kernels::find(&operand.to_lowercase()) {
            Kernel::named(builtin.name)
        } else if operand.contains(['.', '/']) {
            let stem = Path::new(operand).file_stem().unwrap_or_default();
            self.read(&stem.to_string_lossy(), operand)?
        } else {
            let builtin = forkcheck_kernels::ALL.iter().map(|kernel| kernel.name);
            let names = builtin.chain(self.declared.keys().map(String::as_str));
            let error = InputError::new(format!("unknown kernel `{operand}`"));
            return Err(error.help(text::suggest(operand, names)));
        };
        let name = kernel.name.clone();
        if *self.used.entry(name.clone()).or_insert_with(|| kernel.clone()) != kernel {
            let error = InputError::new(format!("two kernels of this case are named `{name}`"));
            return Err(error.help("give one another name under `[kernels.NAME]`"));
        }
        Ok(name)
    }

    fn read(&self, name: &str, typed: &str) -> Result<Kernel, InputError> {
        let kernel = Kernel::read(&input::resolve(self.folder, typed))?;
        let held = self.declared.values().chain(self.used.values());
        let others: BTreeMap<_, _> = (held.filter(|kernel| kernel.name != name))
            .map(|kernel| (&kernel.name, kernel.source().map_or(0, str::len)))
            .collect();
        if others.values().sum::<usize>() + kernel.source().map_or(0, str::len) > SOURCES_LIMIT {
            return Err(InputError::new(
                "this case's kernel files are over the limit of 2 MiB in all",
            ));
        }
        Ok(Kernel { name: name.to_owned(), ..kernel })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn case(text: &str) -> Result<Case, InputError> {
        parse("test", &Source::new("test.toml", text), Path::new("/nonexistent"))
    }

    fn steps(lines: &[&str]) -> Result<Case, InputError> {
        case(&format!("steps = {lines:?}"))
    }

    fn actions(case: &Case) -> Vec<String> {
        let steps = case.script.steps.iter();
        steps.map(|step| format!("{}: {}", step.process, step.action)).collect()
    }

    #[test]
    fn spacing_and_letter_case_do_not_matter() {
        let loose = steps(&["  Parent :COMPILE   Sub  Variant 2 ", "parent:\tExit_Now"]).unwrap();
        assert_eq!(actions(&loose), ["parent: compile sub variant 2", "parent: exit-now"]);
    }

    #[test]
    fn a_range_spreads_out_and_run_takes_the_latest_variant() {
        let case = steps(&["parent: compile sub variants 4..5", "parent: run sub"]).unwrap();
        let expected = ["compile sub variant 4", "compile sub variant 5", "run sub variant 5"];
        assert_eq!(actions(&case), expected.map(|action| format!("parent: {action}")));
    }

    #[test]
    fn running_an_inherited_artifact_needs_fork() {
        let inherited = ["parent: compile sub", "parent: start c", "c: run sub"];
        assert!(steps(&inherited).unwrap().needs_fork.is_some());
        let own = ["parent: compile sub", "parent: start c", "c: compile sub", "c: run sub"];
        assert!(steps(&own).unwrap().needs_fork.is_none());
    }

    #[test]
    fn impossible_steps_are_refused_with_their_cause() {
        let crowd: Vec<String> = (0..40).map(|n| format!("parent: start c{n}")).collect();
        let crowd: Vec<&str> = crowd.iter().map(String::as_str).collect();
        for (lines, cause) in [
            (&["child: release"][..], "never started"),
            (&["parnet: release"], "did you mean `parent`?"),
            (&["parent: exit", "parent: release"], "ended in step 1"),
            (&["parent: start parent"], "already a process"),
            (&["parent: run sub"], "holds no compiled `sub`"),
            (&["parent: compile sub", "parent: release", "parent: run sub"], "holds no"),
            (&["parent: compile dto"], "did you mean `dot`?"),
            (&["parent: compile"], "needs a kernel"),
            (&["parent: exit now"], "did you mean `exit-now`?"),
            (&["parent: release sub"], "takes nothing"),
            (&["parent: compile sub variant -1"], "whole number"),
            (&["parent: compile sub variants 0..99999"], "limit of 1000 steps"),
            (&["parent: compile lost.cu"], "no kernel file"),
            (&["compile sub"], "a process and a colon"),
            (&["parent: submit sub"], "has no pool"),
            (&["parent: start-pool 1", "parent: kill-worker"], "no job"),
            (&["parent: start-pool 1", "parent: submit sub"], "never collected"),
            (&["parent: start-pool 1", "parent: call sub"], "no hot swap"),
            (&["parent: load sub"], "was not saved"),
            (&["parent: start-pool 40"], "limit of 32 processes"),
            (&["parent: try exit"], "goes only before"),
            (&["parent: hold 100%"], "such as `64`"),
            (&["parent: let-go"], "holds no multiprocessors"),
            (&["parent: stop-compiling"], "has no second thread"),
            (&["parent: keep-compiling sub"], "never stopped"),
            (&["parent: keep-compiling sub", "parent: exit"], "is compiling"),
            (&["parent: kill-while-writing sub", "parent: release"], "ended in step 1"),
            (&[], "at least one step"),
            (&crowd, "limit of 32 processes"),
        ] {
            let message = steps(lines).unwrap_err().to_string();
            assert!(message.contains(cause), "{lines:?} gave {message}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_parses_or_renders_a_mistake(text in "(steps|start|[\\[\\]=\",\n é#.]|\\PC){0,40}") {
            if let Err(error) = case(&text) {
                prop_assert!(error.to_string().contains("test.toml"));
            }
        }

        #[test]
        fn an_accepted_step_reads_back_as_itself(
            line in "(parent|é)? ?: ?(compile|RUN|start|exit|\\PC{0,3}) ?(sub|dot|\\PC{0,3})( variants? [0-9.]{1,4})?"
        ) {
            match steps(&[&line]) {
                Ok(first) => {
                    let lines = actions(&first);
                    let again = steps(&lines.iter().map(String::as_str).collect::<Vec<_>>());
                    prop_assert_eq!(actions(&again.unwrap()), lines);
                }
                Err(error) => prop_assert!(error.to_string().contains("test.toml:1:")),
            }
        }
    }
}
