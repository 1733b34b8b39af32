//! `forkcheck.toml`: a project's subjects, cases, defaults and known findings.

#[cfg(feature = "cli")]
mod accept;
mod command;
mod defaults;
mod entry;
mod known;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use crate::case::{self, Case};
use crate::input::{self, InputError, Source};
use crate::model::Start;
use crate::subject::{Registry, Spec, SubjectKind};
use command::ListedCommand;
use entry::Entry;

pub use defaults::Defaults;

pub const FILE: &str = "forkcheck.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    subjects: Vec<Spanned<String>>,
    cases: Vec<Spanned<String>>,
    command: Vec<ListedCommand>,
    defaults: Defaults,
    known: Vec<Entry>,
}

pub struct Config {
    /// Where the file is, or would be.
    pub path: PathBuf,
    source: Source,
    file: File,
}

impl Config {
    /// Reads the file that was named; else `./forkcheck.toml`, if there is one.
    pub fn load(named: Option<&Path>) -> Result<Config, InputError> {
        let path = named.unwrap_or(Path::new(FILE)).to_owned();
        let source = match named.is_some() || path.symlink_metadata().is_ok() {
            true => Source::read(&path)?,
            false => Source::new(FILE, ""),
        };
        Ok(Config { file: source.toml()?, source, path })
    }

    /// Cargo runs a test in its package's folder, and the file may be at the workspace's root.
    pub fn for_tests() -> Result<Config, InputError> {
        let here = std::env::current_dir().unwrap_or_default();
        let depth = here.ancestors().position(|folder| folder.join("Cargo.lock").exists());
        let mut files = (0..=depth.unwrap_or(0)).map(|up| Path::new(&"../".repeat(up)).join(FILE));
        Config::load(files.find(|file| file.symlink_metadata().is_ok()).as_deref())
    }

    pub fn defaults(&self) -> &Defaults {
        &self.file.defaults
    }

    pub fn commands(&self) -> &[ListedCommand] {
        &self.file.command
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The subjects that were named, each once; else the file's; else `wasmtime`, unless the file lists commands.
    pub fn subjects(&self, named: &[String], registry: &Registry) -> Result<Vec<Spec>, InputError> {
        let listed = |written: &Spanned<String>| {
            let text = written.get_ref();
            let mut spec =
                Spec::parse_within(text, registry, self.folder()).map_err(|(error, part)| {
                    let span = self.source.narrow(written.span(), text, input::span_of(text, part));
                    error.at(&self.source, span)
                })?;
            // As it would be typed here, for a replay.
            if matches!(spec.kind, SubjectKind::Adapter(_)) && !spec.label.starts_with('~') {
                spec.label = self.folder().join(&spec.label).to_string_lossy().into_owned();
            }
            Ok(spec)
        };
        let mut specs: Vec<Spec> = match (named, &self.file.subjects[..]) {
            ([], []) if self.commands().is_empty() => vec![Spec::parse("wasmtime", registry)?],
            ([], own) => own.iter().map(listed).collect::<Result<_, InputError>>()?,
            _ => named.iter().map(|text| Spec::parse(text, registry)).collect::<Result<_, _>>()?,
        };
        let mut seen = std::collections::HashSet::new();
        specs.retain(|spec| seen.insert(spec.key()));
        Ok(specs)
    }

    /// A case's starts among those that were named; else among the file's, if it has one of those.
    pub fn starts(&self, named: &[Start], case: &Case) -> Vec<Start> {
        let among = |starts: &[Start]| {
            Vec::from_iter(case.starts.iter().copied().filter(|start| starts.contains(start)))
        };
        match (named, among(&self.defaults().start)) {
            ([], own) if own.is_empty() => case.starts.clone(),
            ([], own) => own,
            (named, _) => among(named),
        }
    }

    /// What `cases` lists: folders, files and built-in names.
    pub fn own_cases(&self) -> Result<Vec<Case>, InputError> {
        let read = |written: &Spanned<String>| {
            let typed = written.get_ref().trim();
            let path = match self.folder().join(typed) {
                _ if typed.starts_with("~/") => input::resolve(self.folder(), typed),
                path if path.exists() || typed.contains(['/', '.']) => path,
                _ => typed.into(),
            };
            case::find(&[path]).map_err(|error| error.at(&self.source, written.span()))
        };
        Ok(self.file.cases.iter().map(read).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The cases that were named, where a project's case goes by its name; else all.
    pub fn all_cases(&self, named: &[PathBuf]) -> Result<Vec<Case>, InputError> {
        let (own, defaults) = (self.own_cases()?, self.defaults());
        let mut paths = Vec::from_iter(named.iter().map(|name| {
            let found = own.iter().find(|case| Path::new(&case.name) == name);
            found.map_or_else(|| name.clone(), |case| case.argument.clone().into())
        }));
        if named.is_empty() {
            let builtin =
                forkcheck_cases::ALL.iter().filter(|_| defaults.builtin_cases || own.is_empty());
            paths.extend(builtin.map(|(name, _)| name.into()));
            paths.extend(own.iter().map(|case| case.argument.clone().into()));
        }
        case::find(&paths)
    }

    /// The cases that have one of the tags. The file's tags apply where nothing was chosen.
    pub fn tagged(
        &self,
        cases: Vec<Case>,
        are_named: bool,
        tags: &[String],
    ) -> Result<Vec<Case>, InputError> {
        let tags = if tags.is_empty() && !are_named { &self.defaults().tags } else { tags };
        case::tagged(cases, tags)
    }
}
