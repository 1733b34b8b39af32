//! The forms in which a run is told.

use crate::checks::check::Presentation;
use std::path::PathBuf;

use clap::Args;

use super::console::{say, say_on_stderr};
use crate::input::InputError;
use crate::model::Run;
use crate::report::{Destination, Style, format1, github, html, junit, markdown, summary};

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Write the results as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write them as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write them as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write them as Markdown, as for a job summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

type Render = fn(&Run, Option<&dyn Presentation>) -> String;

pub struct Outputs(Vec<(Destination, Render)>);

impl Outputs {
    pub fn new(options: &Options, inputs: &[PathBuf]) -> Result<Outputs, InputError> {
        let all: [(_, Render); 4] = [
            (&options.json, |run, _| format1::render(run)),
            (&options.junit, |run, own| {
                junit::render(own.map(|it| it.tests(run)).as_ref().unwrap_or(run))
            }),
            (&options.html, |run, _| html::render(run)),
            (&options.markdown, |run, _| markdown::render(run)),
        ];
        let mut outputs: Vec<(Destination, Render)> = Vec::new();
        for (path, render) in
            all.into_iter().filter_map(|(path, render)| Some((path.as_ref()?, render)))
        {
            let destination = Destination::new(path, inputs)?;
            if outputs.iter().any(|(other, _)| other.is_same(&destination)) {
                return Err(InputError::new(format!("two reports would go to {}", path.display())));
            }
            outputs.push((destination, render));
        }
        Ok(Outputs(outputs))
    }

    /// Prints the run and writes every file, even if one fails. `time` follows the counts.
    pub fn tell(
        &self,
        run: &Run,
        own: Option<&dyn Presentation>,
        style: Style,
        time: &str,
    ) -> Result<(), InputError> {
        let written = Vec::from_iter(self.0.iter().map(|(to, render)| to.write(&render(run, own))));
        let print = if self.0.iter().any(|(to, _)| to.is_stdout()) { say_on_stderr } else { say };
        print(&match own {
            Some(own) => own.text(run, style),
            None => summary::with_counts(run, style, time),
        });
        if github::is_here() {
            print(&github::annotations(run));
            add_to_summary(&markdown::render(run));
        }
        written.into_iter().collect()
    }
}

/// The verdicts matter more than their summary, so a failure here is only said.
pub fn add_to_summary(markdown: &str) {
    if let Err(error) = github::add_to_summary(markdown) {
        say_on_stderr(&format!("cannot write the job summary: {error}\n"));
    }
}
