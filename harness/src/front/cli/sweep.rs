//! `forkcheck sweep`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, value_parser};

use super::console::{
    FINDINGS, INTERRUPTED, SUCCESS, destination, listen_for_interrupt, say_on_stderr, tell,
};
use super::progress::ProgressMeter;
use super::run::accept;
use crate::checks::cases::Controlled;
use crate::checks::sweep::options::Aim;
use crate::checks::sweep::{command, subject};
use crate::config::Config;
use crate::input::{InputError, parse_timeout};
use crate::model::{Standing, Verdict};
use crate::protocol::SetupError;
use crate::report::{Destination, Style, junit};
use crate::runner::{Settings, Slot};
use crate::subject::{Registry, Spec};
use crate::sys::interrupt;
use crate::targets::Required;
use crate::text;

#[derive(Args)]
#[command(group = ArgGroup::new("swept").required(true))]
pub struct Arguments {
    /// NAME[@VERSION][,key=value]... or an adapter's path
    #[arg(short, long, value_name = "SUBJECT", group = "swept")]
    subject: Option<String>,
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
    /// How many children compile at once [default: the number of cores], or how many runs of a command [default: 1]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    jobs: Option<u32>,
    /// Show every site, and every frame
    #[arg(short, long)]
    verbose: bool,
    /// A program that has a second thread and forks, in place of a subject. It runs once for each site
    #[arg(last = true, value_name = "COMMAND", group = "swept", conflicts_with_all = ["kernel", "cold"])]
    command: Vec<OsString>,
}

fn parse_id(text: &str) -> Result<String, String> {
    let id = Some(text.trim().to_lowercase());
    id.filter(|id| id.len() == 10 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .ok_or("an id is 10 hexadecimal digits, as a sweep prints it".to_owned())
}

pub fn sweep(arguments: &Arguments) -> Result<u8, InputError> {
    let parse = |text: &String| Spec::parse(text, &Registry::default());
    let spec = arguments.subject.as_ref().map(parse).transpose()?;
    let mut config = Config::load(arguments.config.as_deref())?;
    let inputs = arguments.kernel.inputs(spec.as_ref(), &arguments.command, &config);
    let (json, junit) =
        (destination(&arguments.json, &inputs)?, destination(&arguments.junit, &inputs)?);
    if json.as_ref().zip(junit.as_ref()).is_some_and(|(json, junit)| json.is_same(junit)) {
        return Err(InputError::new("--json and --junit name the same file"));
    }
    if arguments.accept {
        config.check_acceptable()?;
    }
    let own_kernel = arguments.kernel.read(&Vec::from_iter(&spec))?;
    let settings = Settings { timeout: arguments.timeout, own_kernel, ..Settings::default() };
    if !settings.trace {
        return Err(InputError::new("a sweep needs ptrace, and FORKCHECK_NO_TRACE is set"));
    }
    // Runs of a command may share a port or a file.
    let usual_jobs = if spec.is_some() { crate::sys::cores() } else { 1 };
    let jobs = arguments.jobs.map_or(usual_jobs, |jobs| jobs as usize);
    let aim = Aim { all: arguments.all, cold: arguments.cold, site: arguments.site.clone(), jobs };
    listen_for_interrupt()?;
    let (mut report, done) = {
        let (slot, meter) = (&mut Slot::new(&settings), &ProgressMeter::counting("sites"));
        match spec {
            Some(spec) => {
                subject::sweep(&Controlled::new(spec, &Required::default()), &aim, slot, meter)
            }
            None => command::sweep_command(&arguments.command, &aim, slot, meter),
        }
    };

    let setup_error = match (&done, &aim.site) {
        (Err(SetupError::Interrupted), _) => Some("interrupted".to_owned()),
        (Err(SetupError::Broken(why, _)), _) => Some(why.clone()),
        (Ok(()), Some(id)) if report.sites.is_empty() && report.unaimed.is_none() => Some(format!(
            "no thread reached the site {id}; an id holds for one build of one compiler, and a first compile's needs `--cold`"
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
