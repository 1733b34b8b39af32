//! The grammar of one step: `PROCESS: [try] VERB [OPERAND] [variant N | variants A..B]`.

use std::ops::RangeInclusive;

use super::verbs::{Action, Rule, Syntax};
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
    /// `takes_latest` says that the default variant is the process's latest, and not 0.
    OnKernel {
        make: fn(KernelId) -> Action,
        takes_latest: bool,
        kernel: &'a str,
        variants: Option<RangeInclusive<u32>>,
    },
    /// An action, and the part of the line to blame if it cannot be done.
    Whole(Action, &'a str),
}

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
    let action = find_verb(word, operand).map_err(|error| (error, word))?;
    let verb = match action.syntax() {
        Syntax::Kernel(_, make) => {
            let (kernel, variants) = kernel(needs("a kernel")?)?;
            let takes_latest = action
                .rules()
                .iter()
                .any(|rule| matches!(rule, Rule::NeedsArtifact | Rule::NeedsSwap));
            Verb::OnKernel { make, takes_latest, kernel, variants }
        }
        Syntax::Process(_, make) => {
            let name = process_name(needs("a name for the new process")?)?;
            Verb::Whole(make(name.to_lowercase()), operand)
        }
        Syntax::Multiprocessors(_, make) => {
            let error = InputError::new("write a number of multiprocessors, such as `64` or `50%`");
            let share = Share::parse(needs("a number of multiprocessors")?);
            Verb::Whole(make(share.ok_or((error, operand))?), operand)
        }
        Syntax::Workers(_, make) => match needs("a number of workers")?.parse() {
            Ok(size @ 1..) => Verb::Whole(make(size), operand),
            _ => return Err((InputError::new("a pool has 1 worker or more"), operand)),
        },
        Syntax::Bare | Syntax::Internal(_) if operand.is_empty() => {
            Verb::Whole(action.clone(), line)
        }
        Syntax::Bare | Syntax::Internal(_) => {
            return Err((
                InputError::new(format!("`{}` takes nothing after it", action.verb())),
                operand,
            ));
        }
    };
    let may_be_tried = |action: &Action| action.rules().contains(&Rule::MayBeTried);
    if may_fail && !may_be_tried(&action) {
        let verbs =
            Action::written().filter(may_be_tried).map(|action| format!("`{}`", action.verb()));
        return Err((
            InputError::new(format!("`try` goes only before {}", text::list(verbs, "and"))),
            first,
        ));
    }
    Ok(Line { process, verb, may_fail })
}

fn find_verb(word: &str, operand: &str) -> Result<Action, InputError> {
    let verb = word.to_lowercase().replace('_', "-");
    let find = |verb: &str| Action::written().find(|action| action.verb() == verb);
    let is_bare = |action: &Action| matches!(action.syntax(), Syntax::Bare);
    // As in `exit now`, where a space was typed for the hyphen.
    let joined = format!("{verb}-{}", operand.to_lowercase());
    if find(&joined).as_ref().is_some_and(is_bare) && find(&verb).as_ref().is_none_or(is_bare) {
        let error = InputError::new(format!("unknown verb `{word} {operand}`"));
        return Err(error.help(format!("did you mean `{joined}`?")));
    }
    find(&verb).ok_or_else(|| {
        let title = match word {
            "" => "this step has no verb".to_owned(),
            _ => format!("unknown verb `{word}`"),
        };
        InputError::new(title)
            .help(text::suggest(&verb, Action::written().map(|action| action.verb())))
    })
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
