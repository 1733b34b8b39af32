//! The grammar of one step: `PROCESS: [try] VERB [OPERAND] [variant N | variants A..B]`.

use std::ops::RangeInclusive;

use super::Action;
use crate::gpu::Share;
use crate::input::InputError;
use crate::model::KernelId;
use crate::text;

/// Past this, a built-in kernel's result would no longer be exact in a float.
const VARIANT_LIMIT: u32 = 99_999;

/// An error, and the part of the line that holds it.
pub type LocatedError<'a> = (InputError, &'a str);

pub struct Line<'a> {
    pub process: &'a str,
    pub verb: Verb<'a>,
    pub may_fail: bool,
}

pub enum Verb<'a> {
    OnKernel(OnKernel, &'a str, Option<RangeInclusive<u32>>),
    /// An action, and the part of the line to blame if it cannot be done.
    Whole(Action, &'a str),
}

/// Makes a kernel's action, and says whether it takes the latest variant by default, or 0.
pub type OnKernel = (fn(KernelId) -> Action, bool);

const ON_KERNELS: [(&str, OnKernel); 15] = [
    ("check", (Action::Check, true)),
    ("keep-compiling", (Action::KeepCompiling, false)),
    ("race", (Action::Race, false)),
    ("kill-while-writing", (Action::KillWhileWriting, false)),
    ("delete-while-writing", (Action::DeleteWhileWriting, false)),
    ("damage-cache", (Action::DamageCache, false)),
    ("compile", (Action::Compile, false)),
    ("run", (Action::Run, true)),
    ("submit", (Action::Submit, false)),
    ("hot-swap", (Action::HotSwap, false)),
    ("call", (Action::Call, true)),
    ("await-swap", (Action::AwaitSwap, true)),
    ("save", (Action::Save, true)),
    ("load", (Action::Load, false)),
    ("rebuild", (Action::Rebuild, false)),
];

const BARE: [Action; 10] = [
    Action::StopCompiling,
    Action::LetGo,
    Action::Release,
    Action::CollectorOn,
    Action::DeleteCache,
    Action::KillWorker,
    Action::Collect,
    Action::Exit,
    Action::ExitNow,
    Action::Kill,
];

pub fn parse(line: &str) -> Result<Line<'_>, LocatedError<'_>> {
    let Some((process, rest)) = line.split_once(':') else {
        let error = InputError::new("a step begins with a process and a colon");
        return Err((error.help("for example `parent: compile sub`"), line));
    };
    let process = process_name(process)?;
    let (first, after) = first_word(rest);
    let may_fail = first.eq_ignore_ascii_case("try");
    let (word, operand) = if may_fail { first_word(after) } else { (first, after) };
    let needs = |what: &str| match operand {
        "" => Err((InputError::new(format!("`{word}` needs {what}")), word)),
        _ => Ok(operand),
    };
    let child = || process_name(needs("a name for the new process")?).map(str::to_lowercase);
    let share = || {
        let error = InputError::new("write a number of multiprocessors, such as `64` or `50%`");
        Share::parse(needs("a number of multiprocessors")?).ok_or((error, operand))
    };
    let verb = match word.to_lowercase().replace('_', "-").as_str() {
        "start" => Verb::Whole(Action::Start(child()?), operand),
        "fork" => Verb::Whole(Action::Fork(child()?), operand),
        "cotenant" => Verb::Whole(Action::Cotenant(share()?), operand),
        "hold" => Verb::Whole(Action::Hold(share()?), operand),
        "start-pool" => match needs("a number of workers")?.parse() {
            Ok(size @ 1..) => Verb::Whole(Action::StartPool(size), operand),
            _ => return Err((InputError::new("a pool has 1 worker or more"), operand)),
        },
        other => match ON_KERNELS.iter().find(|(name, _)| *name == other) {
            Some(&(_, verb)) => {
                let (name, variants) = kernel(needs("a kernel")?)?;
                Verb::OnKernel(verb, name, variants)
            }
            None => Verb::Whole(bare(other, word, operand)?, line),
        },
    };
    if may_fail && !["run", "release"].contains(&word.to_lowercase().as_str()) {
        return Err((InputError::new("`try` goes only before `run` and `release`"), first));
    }
    Ok(Line { process, verb, may_fail })
}

fn bare<'a>(verb: &str, word: &'a str, operand: &'a str) -> Result<Action, LocatedError<'a>> {
    let names = BARE.map(|action| action.to_string());
    let joined = format!("{verb}-{}", operand.to_lowercase());
    let error = match names.iter().position(|name| name == verb) {
        Some(index) if operand.is_empty() => return Ok(BARE[index].clone()),
        _ if names.contains(&joined) => {
            let error = InputError::new(format!("unknown verb `{word} {operand}`"));
            error.help(format!("did you mean `{joined}`?"))
        }
        Some(_) => {
            return Err((InputError::new(format!("`{verb}` takes nothing after it")), operand));
        }
        None => {
            let all = ON_KERNELS.iter().map(|(name, _)| *name).chain([
                "start",
                "fork",
                "start-pool",
                "cotenant",
                "hold",
            ]);
            let all = all.map(String::from).chain(names);
            let title = match word {
                "" => "this step has no verb".to_owned(),
                _ => format!("unknown verb `{word}`"),
            };
            InputError::new(title).help(text::suggest(verb, all))
        }
    };
    Err((error, word))
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
    (word, rest.trim())
}

fn process_name(text: &str) -> Result<&str, LocatedError<'_>> {
    let name = text.trim();
    let allowed = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    if name.is_empty() || name.len() > 64 || !name.chars().all(allowed) {
        let error = InputError::new("a process's name is one short word");
        return Err((error.help("use up to 64 letters, digits, `-` and `_`"), name));
    }
    Ok(name)
}

/// Splits the variants off the end, as a file's name may hold spaces.
fn kernel(operand: &str) -> Result<(&str, Option<RangeInclusive<u32>>), LocatedError<'_>> {
    let is_keyword = |word: &&str| matches!(word.to_lowercase().as_str(), "variant" | "variants");
    let keyword = operand.split_whitespace().skip(1).filter(is_keyword).last();
    let Some(span) = keyword.map(|word| crate::input::span_of(operand, word)) else {
        return Ok((operand, None));
    };
    let numbers = operand[span.end..].trim();
    let (first, last) = numbers.split_once("..").unwrap_or((numbers, numbers));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last && last <= VARIANT_LIMIT => {
            Ok((operand[..span.start].trim(), Some(first..=last)))
        }
        _ => {
            let title = format!("a variant is a whole number from 0 to {VARIANT_LIMIT}");
            let help = "write `variant 3`, or `variants 1..30` for 30 of them";
            Err((InputError::new(title).help(help), &operand[span.start..]))
        }
    }
}
