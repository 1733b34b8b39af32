//! `watch` and the plugin do a healthy job no harm, and the plugin hides no fault.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::explore::python;
use crate::plugin;
use crate::project::{Project, Ran};

crate::tests! {
    a_job_that_awaits_a_signal_runs_on: "python3";
    a_handler_beside_those_of_llvm_is_a_way_to_wake: "python3", "cc";
    a_library_may_be_rewritten_in_place: "python3", "cc";
    a_daemon_gets_time_to_save_its_work: "python3";
    no_skip_xfail_or_rerun_hides_a_deadlock: "pytest";
    a_test_case_of_unittest_gets_its_diagnosis: "pytest";
    the_faked_driver_has_both_of_its_names: "pytest";
    a_stuck_pytest_leaves_its_results: "pytest";
    breakpoints_do_not_end_a_pytest_that_has_lost_its_monitor: "pytest";
}

/// Runs a script that ends by waiting for `go`. Returns what became of it after SIGUSR1.
fn wake(project: &Project, setup: &str) -> Ran {
    let script = format!(
        "import ctypes, os, signal, threading\ngo = threading.Event()\n{setup}\n\
         open('pid.new', 'w').write(str(os.getpid())); os.rename('pid.new', 'pid')\ngo.wait()"
    );
    let mut command = project.command(&format!("watch --patience 1s -- {} -c", python()));
    let running = project.start(command.arg(script));
    project.await_file("pid");
    std::thread::sleep(Duration::from_secs(4));
    if !project.leftovers().is_empty() {
        project.signal_noted("pid", Signal::SIGUSR1);
    }
    running.wait()
}

fn a_job_that_awaits_a_signal_runs_on() {
    for others in ["[signal.SIGXCPU]", "set(range(1, 32)) - {9, 19}"] {
        let setup = format!(
            "for it in [*{others}, signal.SIGUSR1]: signal.signal(it, lambda *_: go.set())"
        );
        wake(&Project::new(), &setup).exits(0);
    }
}

fn a_handler_beside_those_of_llvm_is_a_way_to_wake() {
    let load = |project: &Project| format!("ctypes.CDLL({:?})", project.library("cleans_up", &[]));
    let project = Project::new();
    wake(&project, &load(&project)).exits(1).says("deadlock");
    let project = Project::new();
    wake(
        &project,
        &format!("{}; signal.signal(signal.SIGUSR1, lambda *_: go.set())", load(&project)),
    )
    .exits(0);
}

fn a_library_may_be_rewritten_in_place() {
    let script = r#"
echo 'const char pad[SIZE] = {1}; void go(void) { __builtin_abort(); }' >it.c
for size in 1000000 1; do
    cc -shared -fPIC -DSIZE=$size it.c -o new.so && cp new.so it.so
    python3 -c 'import ctypes; ctypes.CDLL("./it.so").go()'
done
echo finished"#;
    let ran = Project::new().write("job.sh", script).forkcheck("watch -- sh job.sh");
    ran.exits(0).says("finished").says("go");
}

fn a_daemon_gets_time_to_save_its_work() {
    let daemon = "import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), open('saved', 'w').close(), sys.exit()))
open('ready', 'w').close(); time.sleep(60)";
    for (flags, end) in [("", "true"), ("--timeout 5s", "sleep 60")] {
        let project = Project::new();
        let job =
            format!("setsid python3 daemon.py & until [ -e ready ]; do sleep 0.1; done; {end}");
        let ran = project
            .write("daemon.py", daemon)
            .forkcheck(&format!("watch {flags} -- sh -c '{job}'"));
        assert!(project.path("saved").exists(), "{ran:?}");
        ran.says(if flags.is_empty() { "daemon.py" } else { "timeout" });
    }
}

const PRELUDE: &str = "import ctypes, os, threading, time, unittest, pytest
def in_child(work): return os.waitpid(os.fork() or os._exit(work()), 0)[1]
def hang():
    lock = threading.Lock(); in_child(lambda: lock.acquire() and lock.acquire())
";

fn pytest(project: &Project, flags: &str, tests: &str) -> Ran {
    let mut command =
        plugin::command(project.write("test_it.py", format!("{PRELUDE}{tests}")), "pytest", flags);
    plugin::finish(project, command.env_remove("CUDA_VISIBLE_DEVICES"))
}

fn no_skip_xfail_or_rerun_hides_a_deadlock() {
    let tests = "@pytest.mark.xfail
def test_xfail(): hang()
class Case(unittest.TestCase):
    def test_skips(self):
        try: hang()
        except BaseException: self.skipTest('')
    @unittest.expectedFailure
    def test_expects(self): hang()
def test_skips():
    try: hang()
    except BaseException: pytest.skip('')";
    let ran = pytest(&Project::new(), "--forkcheck", tests);
    assert!(ran.exits(1).says("4 failed").out.matches("\ndeadlock: ").count() >= 4, "{ran:?}");
    let once = "runs = []\ndef test_once():\n    runs.append(1)\n    if len(runs) == 1: hang()";
    let ran = pytest(&Project::new(), "--forkcheck --reruns 1", once);
    ran.exits(1).says("test_once was blocked").says("deadlock: ");
}

fn a_test_case_of_unittest_gets_its_diagnosis() {
    let tests = "cuda = ctypes.CDLL('libcuda.so.1')
class Case(unittest.TestCase):
    def test_use(self):
        cuda.cuInit(0); self.assertEqual(in_child(lambda: cuda.cuInit(0)), 0)";
    pytest(&Project::new(), "--forkcheck-fake-gpu", tests)
        .exits(1)
        .says("1 failed")
        .says("remedy: ");
}

fn the_faked_driver_has_both_of_its_names() {
    let tests = "def test_probe():
    ctypes.CDLL('libnvidia-ml.so'); assert ctypes.CDLL('libcuda.so').cuInit(0) == 0";
    pytest(&Project::new(), "--forkcheck-fake-gpu", tests).exits(0);
    pytest(&Project::new(), "--forkcheck-fake-gpu --forkcheck-deny cuda-init", tests).exits(1);
}

fn a_stuck_pytest_leaves_its_results() {
    let tests = "def test_passes(): pass
def test_fails(): assert 1 == 2
def test_stuck():
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2): ctypes.CDLL(None).pthread_mutex_lock(mutex)";
    let project = Project::new();
    pytest(project.write("junit.xml", "old"), "--forkcheck --junitxml junit.xml", tests)
        .says("assert 1 == 2");
    let junit = project.read("junit.xml");
    for part in [
        r#"tests="3""#,
        r#"failures="2""#,
        r#"name="test_stuck" classname="test_it""#,
        "pthread_mutex_lock",
    ] {
        assert!(junit.contains(part), "{junit}");
    }
}

fn breakpoints_do_not_end_a_pytest_that_has_lost_its_monitor() {
    let tests = "def test_ends_monitor():
    monitor = int(open('/proc/self/status').read().split('TracerPid:')[1].split()[0])
    assert 'forkcheck' in open(f'/proc/{monitor}/comm').read()
    os.kill(monitor, 9); time.sleep(0.3)
def test_passes_breakpoints():
    import sqlite3; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0
def test_a_sent_signal_is_still_fatal():
    assert in_child(lambda: os.kill(os.getpid(), 5) or 0) & 127 == 5";
    pytest(&Project::new(), "--forkcheck-fake-gpu", tests)
        .exits(0)
        .says("3 passed")
        .says("monitor was lost");
}
