//! `forkcheck.toml`: the subjects of a project.

use std::path::Path;

use serde::Deserialize;
use toml::Spanned;

use crate::input::{self, Mistake, Source};
use crate::subject::{Registry, Spec};

const FILE: &str = "forkcheck.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    subjects: Vec<Spanned<String>>,
}

/// The subjects that were named, each once; else those of `./forkcheck.toml`; else `wasmtime`.
pub fn subjects(named: &[String], registry: &Registry) -> Result<Vec<Spec>, Mistake> {
    let parse = |text: &String| Spec::parse(text, registry);
    let mut specs = named.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    if specs.is_empty() && Path::new(FILE).symlink_metadata().is_ok() {
        specs = listed(&Source::read(Path::new(FILE))?, registry)?;
    }
    if specs.is_empty() {
        specs.push(Spec::parse("wasmtime", registry)?);
    }
    let mut seen = std::collections::HashSet::new();
    specs.retain(|spec| seen.insert(spec.label.clone()));
    Ok(specs)
}

fn listed(source: &Source, registry: &Registry) -> Result<Vec<Spec>, Mistake> {
    let parse = |written: &Spanned<String>| {
        let text = written.get_ref();
        Spec::parse_within(text, registry).map_err(|(mistake, part)| {
            mistake.at(source, source.narrow(written.span(), text, input::span_of(text, part)))
        })
    };
    source.toml::<File>()?.subjects.iter().map(parse).collect()
}
