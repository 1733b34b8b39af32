//! `forkcheck sweep`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use super::destination;
use super::progress::ProgressMeter;
use super::run::accept;
use super::say_on_stderr;
use super::{FINDINGS, INTERRUPTED, SUCCESS, listen_for_interrupt, parse_timeout, tell};
use crate::config::Config;
use crate::input::InputError;
use crate::model::{Standing, Verdict};
use crate::report::{Destination, Style, junit};
use crate::runner::sweep::{self, Aim};
use crate::runner::{Prepared, Required, Settings, SetupError, Slot};
use crate::subject::{Registry, Spec};
use crate::sys::interrupt;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// NAME[@VERSION][,key=value]... or an adapter's path
    #[arg(short, long, value_name = "SUBJECT")]
    subject: String,
    #[command(flatten)]
    kernel: super::kernel::Options,
    /// Try only this site, by the id that a sweep gave it
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    site: Option<String>,
    /// Sweep the first compile of a process, with its imports and one-time initialisers
    #[arg(long)]
    cold: bool,
    /// Try every one-time initialiser, even after the first few have failed
    #[arg(long)]
    all: bool,
    /// Write the sites and the locks as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the sites as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Record this sweep's findings in forkcheck.toml as known, and remove those that are gone
    #[arg(long)]
    accept: bool,
    /// The project's file, for its known findings [default: ./forkcheck.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The bound on each step [default: 20 times the control's time, and at least 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// How many children compile at once [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    jobs: Option<u32>,
    /// Show every site, and every frame
    #[arg(short, long)]
    verbose: bool,
}

fn parse_id(text: &str) -> Result<String, String> {
    let id = Some(text.trim().to_lowercase());
    id.filter(|id| id.len() == 10 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .ok_or("an id is 10 hexadecimal digits, as a sweep prints it".to_owned())
}

pub fn sweep(arguments: &Arguments) -> Result<u8, InputError> {
    let spec = Spec::parse(&arguments.subject, &Registry::default())?;
    let mut config = Config::load(arguments.config.as_deref())?;
    let inputs =
        [spec.files(), vec![config.path.clone()], Vec::from_iter(arguments.kernel.kernel.clone())]
            .concat();
    let (json, junit) =
        (destination(&arguments.json, &inputs)?, destination(&arguments.junit, &inputs)?);
    if json.as_ref().zip(junit.as_ref()).is_some_and(|(json, junit)| json.is_same(junit)) {
        return Err(InputError::new("--json and --junit name the same file"));
    }
    if arguments.accept {
        config.check_acceptable()?;
    }
    let own_kernel = arguments.kernel.read(&[&spec])?;
    let settings = Settings { timeout: arguments.timeout, own_kernel, ..Settings::default() };
    if !settings.trace {
        return Err(InputError::new("a sweep needs ptrace, and FORKCHECK_NO_TRACE is set"));
    }
    let jobs = arguments.jobs.map_or_else(crate::sys::cores, |jobs| jobs as usize);
    let aim = Aim { all: arguments.all, cold: arguments.cold, site: arguments.site.clone(), jobs };
    listen_for_interrupt()?;
    let (subject, slot) = (Prepared::new(spec, &Required::default()), &mut Slot::new(&settings));
    let (mut report, done) = sweep::sweep(&subject, &aim, slot, &ProgressMeter::counting("sites"));

    let setup_error = match (&done, &aim.site) {
        (Err(SetupError::Interrupted), _) => Some("interrupted".to_owned()),
        (Err(SetupError::Broken(why, _)), _) => Some(why.clone()),
        (Ok(()), Some(id)) if report.sites.is_empty() && report.unaimed.is_none() => Some(format!(
            "no compile reached the site {id}; an id holds for one build of one compiler, and a first compile's needs `--cold`"
        )),
        (Ok(()), Some(id)) if report.tried() == 0 && report.unaimed.is_none() => {
            Some(format!("the site {id} was skipped"))
        }
        (Ok(()), None) => report.want_of_verdict(),
        (Ok(()), _) => None,
    };
    let is_whole = aim.site.is_none() && setup_error.is_none();
    let accepted = match arguments.accept && setup_error.is_none() {
        true => accept(&config, &report.as_one_record(is_whole)).map(|now| config = now),
        false => Ok(()),
    };
    report.known = config.known(&report.as_one_record(is_whole).records[0], Some(&report.identity));
    let whole = &report.as_one_record(is_whole).records[0];

    let style = Style { colour: true, verbose: arguments.verbose };
    let has_text = setup_error.is_none() || !report.sites.is_empty();
    let mut text = if has_text { report.text(style) } else { String::new() };
    if whole.standing() == Standing::UnexpectedPass {
        let word = style.verdict(Verdict::Error, "unexpected pass");
        text += &format!(
            "\n{word}  {} knows a finding that this sweep lacks; if the fault is fixed, `--accept` removes its entry\n",
            text::printable(&config.path.to_string_lossy())
        );
    }
    let written = junit.iter().try_for_each(|to| {
        to.write(&junit::render(&report.site_by_site(whole, setup_error.as_deref())))
    });
    if junit.as_ref().is_some_and(Destination::is_stdout) {
        say_on_stderr(&std::mem::take(&mut text));
    }
    tell(json.as_ref(), || report.json(setup_error.as_deref()), &text)?;
    written.and(accepted)?;
    match setup_error {
        _ if interrupt::is_raised() => Ok(INTERRUPTED),
        Some(why) => Err(InputError::new(format!("cannot sweep {}: {why}", report.subject))),
        None => Ok(if whole.is_news() { FINDINGS } else { SUCCESS }),
    }
}
