//! `forkcheck cache`.

use std::fs;
use std::path::Path;

use clap::{Args, Subcommand};
use indicatif::HumanBytes;

use super::console::say;
use super::list::columns;
use crate::input::InputError;
use crate::report::Exit;
use crate::subject::{home, installed, lock_file};
use crate::sys::files;
use crate::text::{self, printable};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// List the installed releases and their sizes; the default
    List,
    /// Remove installed releases
    #[command(visible_alias = "rm")]
    Remove {
        /// A release as it is listed, or a subject's name for all of its releases
        #[arg(
            value_name = "NAME[@VERSION]",
            required_unless_present = "all",
            conflicts_with = "all"
        )]
        names: Vec<String>,
        /// Remove every release
        #[arg(long)]
        all: bool,
    },
}

pub fn cache(arguments: &Arguments) -> Result<Exit, InputError> {
    let (folder, releases) = (home().map_err(InputError::new)?.join("releases"), installed());
    let Some(Command::Remove { names, all }) = &arguments.command else {
        let rows = releases
            .iter()
            .map(|name| (name.as_str(), HumanBytes(size(&folder.join(name))).to_string()));
        let shown = printable(&folder.to_string_lossy());
        say(&format!("{} in {shown}\n{}", text::count(releases.len(), "release"), columns(rows)));
        return Ok(Exit::Success);
    };
    // A release that was made from another interpreter has a suffix.
    let covers = |name: &String, release: &str| {
        let rest = release.strip_prefix(&name.trim().to_lowercase());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['@', '-']))
    };
    if let Some(name) =
        names.iter().find(|name| !releases.iter().any(|release| covers(name, release)))
    {
        let help =
            if releases.is_empty() { "none is".to_owned() } else { text::suggest(name, &releases) };
        return Err(InputError::new(format!("`{name}` is not installed")).help(help));
    }
    for release in
        releases.iter().filter(|release| *all || names.iter().any(|name| covers(name, release)))
    {
        remove(&folder, release)
            .map_err(|why| InputError::new(format!("cannot remove {release}: {why}")))?;
        say(&format!("removed {}\n", printable(release)));
    }
    Ok(Exit::Success)
}

fn size(folder: &Path) -> u64 {
    files::list(folder)
        .iter()
        .filter_map(|file| folder.join(file).metadata().ok())
        .map(|file| file.len())
        .sum()
}

fn remove(folder: &Path, release: &str) -> std::io::Result<()> {
    let lock = lock_file(&folder.join(release))?;
    lock.try_lock().map_err(|_| std::io::Error::other("another run is installing it"))?;
    // Under this name, half a release is never taken for a whole, and an install clears it away.
    let doomed = folder.join(format!(".{release}.staging-removed"));
    files::remove(&doomed)?;
    fs::rename(folder.join(release), &doomed)?;
    files::remove(&doomed)
}
