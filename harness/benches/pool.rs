//! What the pool itself costs, with a compiler that does nothing. `ci/bench` reads the JSON.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use forkcheck::{Failure, Kernel, Options, Pool, Setup, Subject};
use procfs::process::Process;
use serde_json::json;

const JOBS: u32 = 10_000;

struct Nothing;

impl Subject for Nothing {
    type Artifact = ();

    fn new(_: &Options) -> Result<Self, Failure> {
        Ok(Nothing)
    }

    fn compile(&self, kernel: &Kernel) -> Result<(), Failure> {
        if let Some(file) = kernel.option("announce") {
            let mut helper = Command::new("sleep").arg("60").spawn()?;
            writeln!(UnixStream::connect(file)?, "{} {}", std::process::id(), helper.id())?;
            helper.wait()?;
        }
        Ok(())
    }

    fn dump(&self, (): &()) -> Result<Option<Vec<u8>>, Failure> {
        Ok(Some(vec![0; 64]))
    }
}

/// Milliseconds for each job, with this many in the pool at once.
fn drive(pool: &mut Pool, jobs: u32, at_once: u32) -> Result<f64, Failure> {
    let began = Instant::now();
    for job in 0..jobs + at_once {
        if job >= at_once {
            pool.next_result().ok_or("a job was lost")?.1?;
        }
        if job < jobs {
            pool.submit(Kernel::named("empty").with_variant(job));
        }
    }
    Ok(began.elapsed().as_secs_f64() * 1000.0 / f64::from(jobs))
}

/// The floor: milliseconds for one byte to go to another process and back.
fn echo() -> Result<f64, Failure> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let theirs = OwnedFd::from(theirs);
    let mut cat = Command::new("cat").stdin(theirs.try_clone()?).stdout(theirs).spawn()?;
    let began = Instant::now();
    (0..JOBS / 10)
        .try_for_each(|_| ours.write_all(&[0]).and_then(|()| ours.read_exact(&mut [0])))?;
    let each = began.elapsed().as_secs_f64() * 1000.0 / f64::from(JOBS / 10);
    drop(ours);
    cat.wait()?;
    Ok(each)
}

/// The private kilobytes and the descriptors of a process and its descendants.
fn footprint(pid: i32) -> Result<(u64, usize), Failure> {
    let process = Process::new(pid)?;
    let mut sum = (process.status()?.rssanon.unwrap_or(0), process.fd_count()?);
    for child in process.task_main_thread()?.children()? {
        let (memory, descriptors) = footprint(child as i32)?;
        sum = (sum.0 + memory, sum.1 + descriptors);
    }
    Ok(sum)
}

/// Milliseconds from SIGKILL of a pool's owner to the end of its busy worker and that one's helper.
fn dying() -> Result<f64, Failure> {
    let folder = tempfile::tempdir()?;
    let listener = std::os::unix::net::UnixListener::bind(folder.path().join("announce"))?;
    let mut owner = Command::new(std::env::current_exe()?);
    let mut owner =
        owner.arg("--own").arg(folder.path().join("announce")).stdout(Stdio::null()).spawn()?;
    let mut line = String::new();
    BufReader::new(listener.accept()?.0).read_line(&mut line)?;
    let doomed: Vec<Process> =
        line.split_whitespace().flat_map(str::parse).flat_map(Process::new).collect();
    let began = Instant::now();
    owner.kill()?;
    while doomed.iter().any(Process::is_alive) && began.elapsed() < Duration::from_secs(10) {
        std::thread::sleep(Duration::from_micros(200));
    }
    owner.wait()?;
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}

fn main() -> Result<(), Failure> {
    Setup::new().register::<Nothing>("nothing").init();
    let mut pool = Pool::builder("nothing").workers(1).open()?;
    if let Some(file) = std::env::args().skip_while(|word| word != "--own").nth(1) {
        pool.submit(Kernel::named("empty").with_option("announce", file));
        return Ok(pool.next_result().ok_or("a job was lost")?.1.map(drop)?);
    }
    let mut round =
        || Ok([echo()?, drive(&mut pool, JOBS / 10, 1)?, drive(&mut pool, JOBS / 10, 8)?]);
    let rounds = (0..9).map(|_| round()).collect::<Result<Vec<_>, Failure>>()?;
    let before = footprint(std::process::id() as i32)?;
    drive(&mut pool, JOBS, 8)?;
    let after = footprint(std::process::id() as i32)?;
    let dying = (0..9).map(|_| dying()).collect::<Result<Vec<_>, _>>()?;
    println!("{}", json!({ "rounds": rounds, "before": before, "after": after, "dying": dying }));
    Ok(())
}
