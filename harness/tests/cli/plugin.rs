//! `pytest --forkcheck` on suites that hang, crash, leak and pass.

use std::process::Command;
use std::time::Duration;

use crate::project::{PROGRAM, Project, Ran, eventually, fixture};
use crate::pythons;

crate::tests! {
    blocked_tests_fail_by_name: "pytest", "cc";
    every_start_and_pool_is_covered: "pytest";
    tests_may_be_run_again: "pytest", "cc";
    tests_may_run_in_forks: "time", "micromamba", "cc";
    the_oldest_and_newest_pythons_are_covered: "time", "micromamba", "cc";
    tests_that_can_go_on_are_left_alone: "pytest";
    harder_hangs_fail_after_the_patience: "pytest";
    other_deadlocks_fail_too: "pytest";
    a_worker_that_awaits_its_tests_is_left_alone: "pytest";
    a_manager_hides_no_deadlock: "pytest";
    a_handler_of_sigchld_fails_no_other_test: "pytest";
    each_of_many_subtests_may_be_blocked: "pytest";
    a_runner_that_cannot_be_interrupted_is_killed: "pytest";
    crashes_and_leftovers_are_put_down_to_their_tests: "pytest";
    a_leftover_cannot_block_the_exit: "pytest";
    a_second_session_gets_a_monitor_too: "pytest";
    pytest_outlives_its_monitor: "pytest";
    without_the_flag_nothing_is_traced: "pytest";
    bad_settings_are_usage_errors: "pytest";
    cases_are_collected_and_known_ones_are_strict_xfails: "pytest", "speed";
}

const PRELUDE: &str = "
import ctypes, multiprocessing, os, signal, socket, subprocess, threading, time, pytest
fork = multiprocessing.get_context('fork')
def wedge():
    lock = threading.Lock(); lock.acquire(); lock.acquire()
def start(target=wedge):
    child = fork.Process(target=target); child.start(); return child
def tracer():
    return int(open('/proc/self/status').read().split('TracerPid:')[1].split()[0])
";

pub fn command(project: &Project, program: &str, line: &str) -> Command {
    let mut command = project
        .command_of(program, &format!("{line} -p pytest_forkcheck -p no:cacheprovider -rfEx"));
    command
        .env("FORKCHECK", PROGRAM)
        .env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/pytest"));
    command.env("COLUMNS", "200");
    command
}

pub fn finish(project: &Project, command: &mut Command) -> Ran {
    let ran = project.start(command).wait();
    eventually(&format!("the end of all of {ran:?}"), Duration::from_secs(20), || {
        project.leftovers().is_empty()
    });
    ran
}

fn pytest(project: &Project, line: &str) -> Ran {
    finish(project, &mut command(project, "pytest", &format!("--forkcheck {line}")))
}

fn suite(flags: &str, tests: &str) -> Ran {
    pytest(Project::new().write("test_it.py", format!("{PRELUDE}{tests}")), flags)
}

pub fn with_fixture(name: &str) -> Project {
    let project = Project::new();
    project.write(name, std::fs::read(fixture(name)).unwrap());
    project
}

fn check_openmp(program: &str, line: &str) {
    let project = with_fixture("test_openmp.py");
    project.library("openmp", &["-fopenmp"]);
    let line = format!("{line} --forkcheck --forkcheck-patience 1h --junitxml junit.xml");
    let ran = finish(&project, &mut command(&project, program, &line));
    ran.exits(1)
        .says("3 failed, 2 passed")
        .says("FAILED test_openmp.py::test_pool")
        .says("deadlock: process");
    let junit = project.read("junit.xml");
    let failures = Vec::from_iter(junit.split("<failure").skip(1));
    assert!(
        failures.len() == 3 && failures.iter().all(|text| text.contains("started by libgomp")),
        "{junit}"
    );
}

fn blocked_tests_fail_by_name() {
    for flags in
        ["", "-n 2", "--timeout 300", "--timeout 300 --timeout-method thread", "-n 2 --timeout 300"]
    {
        check_openmp("pytest", flags);
    }
}

fn tests_may_be_run_again() {
    check_openmp("pytest", "--reruns 2 --timeout 60");
}

/// pytest-forked cannot send the reports of the pinned pytest.
fn tests_may_run_in_forks() {
    let python = pythons::install("python=3.9 pytest=8 pytest-forked");
    check_openmp(python.to_str().unwrap(), "-m pytest --forked");
}

fn check_starts(program: &str, line: &str) {
    let project = with_fixture("test_starts.py");
    let line = format!("{line} --forkcheck --forkcheck-patience 1h");
    let ran = finish(&project, &mut command(&project, program, &line));
    ran.exits(1).says("9 failed, 9 passed").omits("[slow-").omits("left a process");
    assert_eq!(ran.out.matches("] - Failed: deadlock").count(), 9, "{ran:?}");
}

fn every_start_and_pool_is_covered() {
    check_starts("pytest", "");
}

fn the_oldest_and_newest_pythons_are_covered() {
    for version in ["3.9", "3.14"] {
        let python =
            pythons::install(&format!("python={version} pytest pytest-xdist pytest-timeout"));
        check_openmp(python.to_str().unwrap(), "-m pytest -n 2 --timeout 300");
        check_starts(python.to_str().unwrap(), "-m pytest");
    }
}

fn tests_that_can_go_on_are_left_alone() {
    let tests = "
def test_timer():
    child = start(); threading.Timer(3, child.kill).start(); child.join()
def test_alarm():
    child = start(); signal.signal(signal.SIGALRM, lambda *_: child.kill()); signal.alarm(3); child.join()
def test_parked_helper():
    child = start(threading.Event().wait); child.join(3); child.kill(); child.join()
def test_other_child():
    child = start(); subprocess.run(['sleep', '3'], timeout=99); child.kill(); child.join()
def test_thread():
    child = start(); thread = threading.Thread(target=time.sleep, args=(3,))
    thread.start(); thread.join(); child.kill(); child.join()
def test_no_child_is_ours():
    pytest.raises(ChildProcessError, os.wait)
";
    suite("--forkcheck-patience 1s --timeout 300", tests)
        .exits(0)
        .says("6 passed")
        .omits("= forkcheck =");
}

fn harder_hangs_fail_after_the_patience() {
    let tests = "
@pytest.fixture(scope='module')
def server():
    with subprocess.Popen(['sleep', '600']) as server:
        yield
        server.kill()
def test_long_limit():
    start().join(600)
def test_server_starts(server): pass
def test_beside_a_server(server):
    start().join()
def test_beside_a_thread_on_the_network():
    threading.Thread(target=socket.create_server(('127.0.0.1', 0)).accept, daemon=True).start()
    start().join()
def test_beside_a_ticking_thread():
    threading.Thread(target=lambda: [time.sleep(0.5) for _ in range(999)], daemon=True).start()
    fork.Pool(1).apply(wedge)
";
    let ran = suite("--forkcheck-patience 2s", tests);
    assert_eq!(
        ran.exits(1).says("4 failed, 1 passed").out.matches(" - Failed: deadlock").count(),
        4,
        "{ran:?}"
    );
}

fn other_deadlocks_fail_too() {
    let tests = "
@pytest.fixture
def hangs_at_teardown():
    yield
    start().join()
def test_teardown(hangs_at_teardown): pass
def test_own_lock():
    wedge()
def test_lost_job():
    with fork.Pool(2) as pool: pool.apply(os._exit, (3,))
def test_sender_died():
    queue = fork.Queue(); start(lambda: os._exit(4)); queue.get()
def test_full_queue():
    queue = fork.Queue(); start(lambda: queue.put(bytes(1 << 20))).join()
def test_system():
    os.system('python3 -c \"import threading; threading.Event().wait()\"')
def test_gives_up():
    child = start(); child.join(8); child.kill(); child.join(); assert child.exitcode == 0
";
    let ran = suite("--forkcheck-patience 1h", tests);
    ran.exits(1)
        .says("6 failed, 1 passed, 1 error")
        .says("exited with status 4")
        .says("exited with status 3")
        .says("a full pipe");
    assert_eq!(
        ran.says("Captured forkcheck call").out.matches(" - Failed: deadlock").count(),
        6,
        "{ran:?}"
    );
    suite("", "start().join()")
        .exits(2)
        .says("ERROR collecting")
        .says("in wedge at")
        .omits("was blocked");
}

fn a_worker_that_awaits_its_tests_is_left_alone() {
    let tests = "
if os.environ['PYTEST_XDIST_WORKER'] == 'gw1': time.sleep(4)
def test_it(): pass
";
    suite("-n 2 --forkcheck-patience 1s", tests).exits(0).says("1 passed").omits("forkcheck:");
}

fn a_manager_hides_no_deadlock() {
    let tests = "
@pytest.fixture
def items():
    with fork.Manager() as manager: yield manager.Queue()
def test_joins(items):
    start().join()
def test_asks(items):
    start(); items.get()
def test_slow_sender(items):
    child = start(lambda: (time.sleep(3), items.put(1))); items.get(); child.join()
def test_limit_in_the_manager(items):
    pytest.raises(Exception, items.get, timeout=3)
";
    let ran = suite("--forkcheck-patience 1h --timeout 40", tests);
    ran.exits(1).says("2 failed, 2 passed").says("waits for a connection from");
    ran.says("test_joins - Failed: deadlock").says("test_asks - Failed: deadlock");
}

fn a_handler_of_sigchld_fails_no_other_test() {
    let tests = "
def complain(*_): raise RuntimeError('a worker died')
signal.signal(signal.SIGCHLD, complain)
def hold_memory():
    held = b'x' * 300_000_000; wedge()
def test_blocked():
    start(hold_memory); threading.Event().wait()
def test_next():
    time.sleep(1); assert signal.getsignal(signal.SIGCHLD) is complain
";
    suite("", tests).exits(1).says("1 failed, 1 passed").says("test_blocked - Failed: deadlock");
}

fn each_of_many_subtests_may_be_blocked() {
    let tests = "
def test_many(subtests):
    for _ in range(10):
        with subtests.test(): start().join()
def test_next(): pass
";
    suite("", tests).exits(1).says("11 failed, 1 passed").omits("cannot be interrupted");
}

fn a_runner_that_cannot_be_interrupted_is_killed() {
    let tests = "
def test_in_c():
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2): ctypes.CDLL(None).pthread_mutex_lock(mutex)
def test_next(): pass
";
    let ran = suite("-n 1", tests);
    ran.exits(1)
        .says("test_in_c cannot be interrupted")
        .says("pthread_mutex_lock")
        .says("1 failed, 1 passed");
}

fn crashes_and_leftovers_are_put_down_to_their_tests() {
    let tests = "
def test_crash():
    start(os.abort).join()
def test_leaves():
    subprocess.Popen('until [ -e over ]; do sleep 0.1; done', shell=True)
def test_leaves_stuck():
    start()
def test_tidy():
    subprocess.run('true'); time.sleep(0.5)
";
    for flags in ["", "-n 2"] {
        let project = Project::new();
        project.write("test_it.py", format!("{PRELUDE}{tests}"));
        let line = format!("--forkcheck -p no:faulthandler --junitxml junit.xml {flags}");
        let ran = project.start(&mut command(&project, "pytest", &line)).wait();
        project.write("over", "");
        ran.exits(0)
            .says("4 passed")
            .says("test_crash started a process that crashed")
            .says("SIGABRT");
        ran.says("test_leaves left a process behind")
            .says("test_leaves_stuck left")
            .omits("test_tidy");
        assert!(project.read("junit.xml").contains("forkcheck-crashed"));
        eventually("the leftover to go", Duration::from_secs(20), || {
            project.leftovers().is_empty()
        });
    }
}

fn a_leftover_cannot_block_the_exit() {
    let tests = "
def test_stuck_later():
    start(lambda: (time.sleep(2), wedge()))
def test_never_told():
    global ours
    ours, theirs = fork.Pipe(); start(theirs.recv)
def test_beside_many_forks():
    start()
    for _ in range(3): subprocess.Popen(['timeout', '2', 'sh', '-c', 'while :; do /bin/true; done'])
";
    let ran = suite("--forkcheck-patience 1s", tests);
    ran.exits(0).says("3 passed").says("forkcheck: test_it.py::test_stuck_later left a process");
    let ended = |text: &String| text.matches("could not wake, and was ended").count();
    assert_eq!(ended(&ran.out) + ended(&ran.err), 3, "{ran:?}");
}

fn a_second_session_gets_a_monitor_too() {
    let tests = "
def test_leaves():
    subprocess.Popen('until [ -e over ]; do sleep 0.1; done', shell=True)
def test_crash():
    start(os.abort).join(); open('over', 'w')
";
    let program = "import pytest, sys
for name in 'leaves', 'crash': assert pytest.main([*sys.argv[1:], '-k', name]) == 0";
    let project = Project::new();
    project.write("test_it.py", format!("{PRELUDE}{tests}")).write("twice.py", program);
    finish(&project, &mut command(&project, "python3", "twice.py --forkcheck"))
        .exits(0)
        .says("test_leaves left a process behind")
        .says("test_crash started a process that crashed")
        .omits("there were no stacks");
}

fn pytest_outlives_its_monitor() {
    let tests = "def test_kills():\n    assert tracer() > 0; os.kill(tracer(), signal.SIGKILL)\ndef test_next(): start(int).join()";
    suite("", tests).exits(0).says("2 passed").says("the monitor was lost");
}

fn without_the_flag_nothing_is_traced() {
    let project = Project::new();
    project
        .write("forkcheck.toml", "")
        .write("test_it.py", format!("{PRELUDE}def test_it(): assert tracer() == 0"));
    finish(&project, command(&project, "pytest", "").env("FORKCHECK", "absent"))
        .exits(0)
        .says("1 passed in");
}

fn bad_settings_are_usage_errors() {
    suite("--forkcheck-patience soon", "").exits(4).says("soon");
    let project = Project::new();
    finish(&project, command(&project, "pytest", "--forkcheck").env("FORKCHECK", "absent"))
        .exits(4)
        .says("`absent`");
}

fn cases_are_collected_and_known_ones_are_strict_xfails() {
    let project = Project::new();
    let known = |case: &str| {
        format!(
            "[[known]]\nsubject = 'wasmtime'\ncase = '{case}'\nstart = 'fork'\nverdict = 'deadlock'\nreason = 'the pool'\n"
        )
    };
    let chosen = "-k 'compile-after-parent or owner-killed'";
    project.write("forkcheck.toml", "subjects = ['wasmtime']\n");
    pytest(&project, chosen)
        .exits(1)
        .says("FAILED forkcheck.toml::compile-after-parent[wasmtime-fork]")
        .says("rayon");
    project.write(
        "forkcheck.toml",
        format!("subjects = ['wasmtime']\n{}", known("compile-after-parent")),
    );
    pytest(&project, chosen).exits(0).says("1 xfailed").says("deadlock: the pool");
    project.write("forkcheck.toml", format!("subjects = ['wasmtime']\n{}", known("owner-killed")));
    pytest(&project, "-k owner-killed").exits(1).says("[XPASS(strict)]");
    pytest(project.write("forkcheck.toml", "subjects = 3"), "").exits(2).says("forkcheck.toml");
}
