//! The folder of `--repro`: a folder within it for each finding, with its script and the text of a bug report.

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::input::InputError;
use crate::model::{Record, Run};
use crate::output;
use crate::report::Style;
use crate::report::markdown::block;
use crate::text;

pub struct ReproFolder(PathBuf);

impl ReproFolder {
    /// Makes the folder first, so that no run is lost to a slip in its name.
    pub fn new(path: &Path) -> Result<ReproFolder, InputError> {
        output::check_writable(&path.join("repro.py")).map_err(|error| {
            InputError::new(format!(
                "cannot write reproducers in {}: {}",
                path.display(),
                error.kind()
            ))
        })?;
        Ok(ReproFolder(path.to_owned()))
    }

    /// Returns the script's path. A script that is there and differs may have been edited, and is kept.
    pub(super) fn write(
        &self,
        run: &Run,
        record: &Record,
        script: &str,
        files: &[String],
    ) -> io::Result<PathBuf> {
        let identity = format!("{} {} {:?}", record.subject, record.title(), record.outcome.cause);
        let case = record.case.replace(|c: char| !c.is_alphanumeric(), "-");
        let name =
            format!("{case}-{}-{:.6}", record.verdict(), format!("{:x}", Sha256::digest(identity)));
        for number in 1.. {
            let folder =
                self.0.join(if number == 1 { name.clone() } else { format!("{name}-{number}") });
            let path = folder.join("repro.py");
            if std::fs::read(&path).is_ok_and(|old| old == script.as_bytes()) {
                return Ok(path);
            } else if folder.symlink_metadata().is_err() {
                output::create(
                    &folder.join("README.md"),
                    bug_report(run, record, files).as_bytes(),
                )?;
                return output::create(&path, script.as_bytes()).map(|()| path);
            }
        }
        unreachable!("some name is free")
    }
}

fn bug_report(run: &Run, record: &Record, files: &[String]) -> String {
    let evidence = Record { replay: None, known: Vec::new(), ..record.clone() };
    let lines =
        |lines: &[String]| Vec::from_iter(lines.iter().map(|it| text::printable(it))).join("\n");
    let gpu = match record.fake_gpu {
        Some(_) => " It needs a GPU: it was found, and tried, on a faked one.",
        None => "",
    };
    format!(
        "## What happens: {}\n\n{}\n## How to reproduce it\n\n```sh\npython repro.py\n```\n\n\
         The script ends by itself, with status 1 if the fault shows and 0 if not. It needs only the \
         packages that its program imports.{gpu} It holds these files:\n\n{}\n## Versions\n\n{}\n\
         Found with forkcheck {}.\n",
        record.verdict(),
        block(&lines(&Style::default().finding_lines(&evidence, &[], &[]))),
        block(&lines(files)),
        block(&lines(&run.versions(&record.subject))),
        env!("CARGO_PKG_VERSION"),
    )
}
