//! Leads a new user to `check`: from the help page, and from what they may type in its place.

use std::ffi::OsString;
use std::path::Path;

use crate::input::InputError;
use crate::text;

pub const EXAMPLE: &str = "forkcheck check -- python train.py";

/// The subcommands by the user's job. A test holds that each is in one group.
const GROUPS: [(&str, &[&str]); 5] = [
    ("Check your own program", &["check", "watch", "attach"]),
    ("Try one kind of fault, on a program or a compiler", &["sweep", "explore", "cotenant"]),
    ("Test a compiler, or its upgrade", &["run", "compare", "bisect", "precompile"]),
    ("Reports", &["report"]),
    ("Set up", &["init", "list", "doctor", "cache", "completions"]),
];

pub fn with_grouped_help(command: clap::Command) -> clap::Command {
    let (header, literal) =
        (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let row = |name: &&str| {
        let about = command.find_subcommand(name).and_then(clap::Command::get_about);
        format!(
            "  {literal}{name:11}{literal:#}  {}\n",
            about.expect("each subcommand has a description")
        )
    };
    let groups = GROUPS.map(|(title, names)| {
        format!("{header}{title}:{header:#}\n{}\n", String::from_iter(names.iter().map(row)))
    });
    let template = format!(
        "{{about}}\n\nStart with: {literal}{EXAMPLE}{literal:#}\n\n{{usage-heading}} {{usage}}\n\n\
         {}{header}Options:{header:#}\n{{options}}{{after-help}}",
        groups.concat()
    );
    command.help_template(template)
}

fn is_bare_script(word: &OsString) -> bool {
    Path::new(word).extension().is_some_and(|it| it == "py") && which::which(word).is_err()
}

fn is_program(word: &OsString) -> bool {
    is_bare_script(word) || which::which(word).is_ok()
}

fn way_to_check(words: &[OsString]) -> String {
    let python = if is_bare_script(&words[0]) { "python " } else { "" };
    let command = text::command_line(words);
    format!("to check that program: forkcheck check -- {python}{command}")
}

fn point_to_check(title: String, words: &[OsString]) -> InputError {
    InputError::new(title).help(way_to_check(words))
}

/// Adds the way to `check` to an error about cases, if the words name a program.
pub fn with_way_to_check(error: InputError, words: &[OsString]) -> InputError {
    match words.first().is_some_and(is_program) {
        true => error.help_first(&way_to_check(words)),
        false => error,
    }
}

/// The error for words that name a program, where `what` was expected. `None` if they name none.
pub fn mistaken_for(what: &str, words: &[OsString]) -> Option<InputError> {
    let first = words.first().filter(|word| is_program(word))?;
    Some(point_to_check(format!("`{}` is not {what}", first.display()), words))
}

pub fn refuse_bare_script(words: &[OsString]) -> Result<(), InputError> {
    match words.first().filter(|word| is_bare_script(word) && !Path::new(word).is_absolute()) {
        Some(script) => {
            Err(point_to_check(format!("`{}` cannot be run by itself", script.display()), words))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_subcommand_is_in_one_group() {
        let command = crate::front::cli::command();
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
        let mut all = Vec::from_iter(shown.map(clap::Command::get_name));
        let mut grouped = super::GROUPS.map(|(_, names)| names).concat();
        all.sort();
        grouped.sort();
        assert_eq!(all, grouped);
    }
}
