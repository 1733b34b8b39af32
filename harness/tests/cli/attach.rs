//! `forkcheck attach` on jobs that the tests start.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::project::{Project, Ran, Running, eventually, fixture};

crate::tests! {
    each_circle_is_proved: "python3";
    a_job_that_polls_gets_its_cause: "python3";
    like_stacks_are_grouped: "python3";
    a_parked_helper_is_no_deadlock: "python3";
    a_busy_job_is_not_changed: "python3";
    bad_ids_are_refused;
    a_refusal_says_how_to_allow_it: "setpriv";
    a_hung_pytest_is_explained: "pytest", "triton@3.1.0";
}

/// A job in a process group of its own, which ends with this value.
pub struct Job<'a> {
    project: &'a Project,
    running: Option<Running<'a>>,
    pid: u32,
}

impl<'a> Job<'a> {
    pub fn start(project: &'a Project, command: &mut Command) -> Job<'a> {
        let running = project.start(command.process_group(0));
        Job { project, pid: running.child.id(), running: Some(running) }
    }

    pub fn python(project: &'a Project, line: &str) -> Job<'a> {
        Job::start(project, &mut project.command_of("python3", line))
    }

    fn command(&self) -> Command {
        self.project.command(&format!("attach {} --json report.json", self.pid))
    }

    fn attach(&self) -> Ran {
        self.project.start(&mut self.command()).wait()
    }

    /// Attaches again and again, until the job has got far enough for a report to say `text`.
    pub fn attach_until(&self, text: &str) -> Ran {
        let mut last = None;
        eventually(text, Duration::from_secs(90), || last.insert(self.attach()).out.contains(text));
        last.unwrap()
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.running.is_some() {
            let _ = killpg(Pid::from_raw(self.pid as i32), Signal::SIGKILL);
        }
    }
}

fn each_circle_is_proved() {
    for (hang, words) in crate::hangs::CIRCLES {
        let project = Project::new();
        let job = Job::python(&project, &format!("{} {hang}", fixture("hangs.py")));
        // One process may be proved stuck before the rest of its circle has begun to wait.
        job.attach_until(words);
        job.attach_until("stopped for good");
        job.attach().gives(1, "deadlock").says(words);
    }
}

fn a_job_that_polls_gets_its_cause() {
    let project = Project::new();
    let job = Job::python(&project, &format!("{} stale_file", fixture("hangs.py")));
    job.attach_until("time.sleep(0.05)");
    let ran = job.attach_until("build.lock, last changed");
    ran.gives(0, "skipped").says("no deadlock was proved");
    assert_eq!(ran.first()["clues"][0]["kind"], "unclaimed-file");
}

fn like_stacks_are_grouped() {
    let project = Project::new();
    project.write(
        "many.py",
        "import os, time\nany(os.fork() == 0 for _ in range(11))\ntime.sleep(600)",
    );
    let ran = Job::python(&project, "many.py").attach_until("each of 12 threads");
    assert_eq!(ran.gives(0, "skipped").out.matches("time.sleep(600)").count(), 1, "{ran:?}");
    assert_eq!(ran.first()["stacks"].as_array().unwrap().len(), 12);
}

fn a_parked_helper_is_no_deadlock() {
    let project = Project::new();
    project.write(
        "parks.py",
        "import os, threading, time\nos.fork() or threading.Event().wait()\ntime.sleep(600)",
    );
    let ran = Job::python(&project, "parks.py").attach_until("seems to hang");
    assert_eq!(ran.gives(0, "skipped").json["warnings"][0]["verdict"], "timeout");
}

fn a_busy_job_is_not_changed() {
    let project = Project::new();
    let mut job = Job::python(&project, &fixture("busy_job.py"));
    project.await_file("ready");
    for round in 0..100 {
        job.attach().gives(0, "skipped");
        // This one is killed at some point of its work.
        let killed = project.start(&mut job.command());
        std::thread::sleep(Duration::from_micros(700 * round));
        drop(killed);
        let _ = std::fs::remove_file(project.path("report.json"));
    }
    project.write("stop", "");
    let ran = job.running.take().unwrap().wait();
    assert_eq!(ran.exits(0).out, "0 faults\n", "{ran:?}");
}

fn bad_ids_are_refused() {
    let project = Project::new();
    project.forkcheck("attach 2147483647").exits(2).says("there is no process 2147483647");
    project.forkcheck("attach 0").exits(2).says("PID");
    project.forkcheck("attach python").exits(2).says("PID");
}

fn a_refusal_says_how_to_allow_it() {
    let project = Project::new();
    let script =
        "import ctypes, time\nctypes.CDLL(None).prctl(4, 0)\nopen('ready', 'w')\ntime.sleep(600)";
    let job = Job::python(project.write("undumpable.py", script), "undumpable.py");
    project.await_file("ready");
    // Root may trace any process, until it gives that capability up.
    let weaker = if rustix::process::geteuid().is_root() { "--bounding-set -all" } else { "" };
    let line = format!("{weaker} {} attach {}", crate::project::PROGRAM, job.pid);
    let ran = project.start(&mut project.command_of("setpriv", &line)).wait();
    ran.exits(2).says("may not look").says("ptrace");
}

fn a_hung_pytest_is_explained() {
    let project = Project::new();
    let line = format!("-p no:cacheprovider --timeout 600 {}", fixture("test_triton_fork.py"));
    let mut pytest = project.command_of("pytest", &line);
    let job = Job::start(&project, pytest.env("PYTHONPATH", crate::real::packages("triton@3.1.0")));
    let ran = job.attach_until("stopped for good");
    ran.gives(1, "deadlock").says("test_child_compiles").says("MLIRContext").says("llvm-worker");
    assert_ne!(ran.first()["stacks"][0]["pid"], job.pid);
}
