//! `forkcheck cotenant`. Standard output is the command's, so all that we say goes to standard error.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::command::{Interrupts, Proxy, user_command};
use super::console::say_on_stderr;
use crate::cotenant::CotenantJob;
use crate::gpu::{self, Share};
use crate::input::{InputError, parse_pause, parse_timeout};
use crate::protocol::COTENANT_FLAG;
use crate::protocol::UserFiles;
use crate::report::Exit;
use crate::text::printable;

#[derive(Args)]
pub struct Arguments {
    /// How many multiprocessors to hold; 0 runs the command alone
    #[arg(long, visible_alias = "cus", value_name = "N", allow_negative_numbers = true, value_parser = parse_count)]
    sms: u32,
    /// The device that both see; sets CUDA_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES
    #[arg(long, value_name = "ID")]
    device: Option<String>,
    /// What to compile the busy kernel for, such as sm_90 [default: the device's]
    #[arg(long)]
    arch: Option<String>,
    /// A cotenant of your own: a program that takes N, and prints READY once it is resident
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The file for the cotenant's output [default: cotenant.PID.log]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// How long to wait for READY
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_timeout)]
    wait: Duration,
    /// A pause between READY and the command's start
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_pause)]
    grace: Duration,
    /// The busy kernel ends by itself after this long
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_timeout)]
    limit: Duration,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn parse_count(text: &str) -> Result<u32, &'static str> {
    let negative = text.trim().parse::<f64>().is_ok_and(|number| number < 0.0);
    text.trim()
        .parse()
        .map_err(|_| if negative { "a count cannot be negative" } else { "write a whole number" })
}

pub fn cotenant(arguments: &Arguments) -> Result<Exit, InputError> {
    let command = user_command(arguments.command.clone(), None)?;
    for (name, device) in
        ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"].iter().zip(arguments.device.iter().cycle())
    {
        crate::sys::set_variable_while_alone(name, device);
    }
    if arguments.sms == 0 {
        let words = &command.program.words;
        let mut alone = std::process::Command::new(&words[0]);
        let error = command.inherited.exec(alone.args(&words[1..]));
        return Err(InputError::new(format!("cannot run {}: {error}", words[0].display())));
    }
    let mut cotenant = arguments.binary.as_deref().map_or_else(|| built_in(arguments), own)?;
    cotenant.push(arguments.sms.to_string().into());
    let log = open_log(arguments.log.as_deref())?;
    let shown = printable(&log.display().to_string());
    say_on_stderr(&format!(
        "forkcheck: starting a cotenant on {} multiprocessors; its log is {shown}\n\
         forkcheck: without MPS, NVIDIA GPUs share between processes by time slice, so the count makes no difference there\n",
        arguments.sms
    ));
    let job = CotenantJob { command, cotenant, log, wait: arguments.wait, grace: arguments.grace };
    let mut proxy =
        Proxy { ends_with_group: true, report: None, interrupts: Interrupts::default() };
    let answer = proxy.supervise(&job, &UserFiles::Unguarded, drop);
    if let Ok(Ok(status)) = answer {
        proxy.interrupts.die_like(status);
    }
    match answer {
        _ if proxy.interrupts.is_direct || !proxy.interrupts.from_outside.is_empty() => {
            Ok(Exit::Interrupted)
        }
        Ok(Ok(status)) => Ok(status.map_or(Exit::Interrupted, Exit::of_command)),
        Ok(Err(why)) => {
            say_on_stderr(&format!("forkcheck: error: {why}; see {shown}\n"));
            Ok(Exit::Findings)
        }

        Err(error) => Err(InputError::new(error.to_string())),
    }
}

fn own(binary: &Path) -> Result<Vec<OsString>, InputError> {
    let found = which::which(Path::new(".").join(binary)).or_else(|_| which::which(binary));
    let missing = |_| {
        InputError::new(format!(
            "the cotenant {} is not found, or not executable",
            binary.display()
        ))
    };
    Ok(vec![found.map_err(missing)?.into()])
}

fn built_in(arguments: &Arguments) -> Result<Vec<OsString>, InputError> {
    let device = gpu::device().map_err(|why| {
        InputError::new(why).help("`--binary` names a cotenant for another kind of GPU")
    })?;
    Share::Count(arguments.sms).of(device.multiprocessors).map_err(InputError::new)?;
    let arch = arguments.arch.clone().unwrap_or_else(|| format!("sm_{}", device.capability));
    let (_, file) = crate::pool::busy_kernel::artifact(&arch)
        .map_err(|error| InputError::new(error.to_string()))?;
    let limit = arguments.limit.as_secs_f64().to_string();
    Ok(vec![crate::sys::THIS_PROGRAM.into(), COTENANT_FLAG.into(), file.into(), limit.into()])
}

/// Makes the log. The default one goes to the temporary folder if this one cannot be written to.
fn open_log(chosen: Option<&Path>) -> Result<PathBuf, InputError> {
    let pid = std::process::id();
    let path = chosen.map_or_else(|| format!("cotenant.{pid}.log").into(), Path::to_owned);
    let made = match File::create(&path) {
        Err(_) if chosen.is_none() => {
            let file = tempfile::Builder::new()
                .prefix(&format!("cotenant.{pid}."))
                .suffix(".log")
                .tempfile();
            file.and_then(|file| Ok(file.keep()?.1))
        }
        made => made.map(|_| path.clone()),
    };
    made.map_err(|error| InputError::new(format!("cannot write {}: {error}", path.display())))
}
