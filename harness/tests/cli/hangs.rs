//! Hangs between processes under `watch`: their circles, their causes, and their healthy twins.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::project::{PROGRAM, Project, Ran, fixture};

crate::tests! {
    each_circle_is_proved_and_drawn: "python3";
    each_healthy_twin_is_left_alone: "python3";
    a_circle_is_proved_without_tracing: "python3";
    a_circle_under_a_timer_is_only_warned_of: "python3";
    a_holder_outside_the_tree_leaves_it_unproved: "python3";
    a_stale_file_names_its_maker: "python3";
    a_loop_in_a_shell_has_a_cause_too;
    a_lost_job_names_its_worker: "python3";
    a_case_that_polls_a_stale_file_has_a_cause: "python3";
}

/// Each hang of the fixture, and what its circle says.
pub const CIRCLES: [(&str, &str); 10] = [
    ("file_lock", "held.lock, held by process"),
    ("record_lock", "held.lock, held by process"),
    ("full_queue", "a full pipe whose read end is held by"),
    ("open_pipe", "a pipe whose write end is held by"),
    ("unread_output", "a full pipe whose read end is held by"),
    ("silent_socket", "a socket whose other end is held by"),
    ("shared_lock", "semaphore that is shared by"),
    ("spawned_lock", "semaphore that is shared by"),
    ("forkserver_pool", "in wedge at"),
    ("dead_worker", "died with"),
];

fn watch(flags: &str, hang: &str) -> Ran {
    let script = fixture("hangs.py");
    Project::new()
        .forkcheck(&format!("watch --json report.json {flags} -- python3 {script} {hang}"))
}

/// The warning of a hang that cannot be proved, and the finding at a time limit.
fn warned_and_timed_out(hang: &str) -> [(Ran, Value); 2] {
    let (project, script) = (Project::new(), fixture("hangs.py"));
    let line = format!("watch --json report.json --patience 2s -- python3 {script} {hang}");
    let running = project.start(&mut project.command(&line));
    running.await_stderr("the command goes on");
    running.signal(Signal::SIGTERM);
    let (warned, timed_out) = (running.wait(), watch("--patience 1h --timeout 10s", hang));
    let warning = warned.exits(130).json["warnings"][0].clone();
    let finding = timed_out.gives(1, "timeout").first().clone();
    [(warned, warning), (timed_out, finding)]
}

fn each_circle_is_proved_and_drawn() {
    for (hang, words) in CIRCLES {
        let ran = watch("--patience 1h", hang);
        ran.gives(1, "deadlock").says("who waits for whom").says(words).says("hangs.py:");
        assert!(ran.first()["circle"].as_array().unwrap().len() > 1, "{ran:?}");
    }
}

fn each_healthy_twin_is_left_alone() {
    let hangs =
        CIRCLES.map(|(hang, _)| hang).into_iter().chain(["stale_file", "dead_worker_with_limit"]);
    std::thread::scope(|scope| {
        for hang in hangs {
            scope.spawn(move || {
                let ran = watch("--patience 500ms", &format!("{hang} slow"));
                // The builder of one twin ends itself by SIGKILL, which is no crash.
                assert_eq!(ran.gives(0, "pass").err, "", "{hang}");
            });
        }
    });
}

fn a_circle_is_proved_without_tracing() {
    watch("--no-trace", "file_lock").gives(1, "deadlock").says("held.lock, held by process");
}

fn a_circle_under_a_timer_is_only_warned_of() {
    let script = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: os.write(writer, b'x'))
reader, writer = os.pipe()
child = os.fork() or os._exit(len(os.read(reader, 1)))
open('pid', 'w').write(str(os.getpid()))
signal.alarm(3600)
os.wait()";
    let project = Project::new();
    project.write("timer.py", script);
    let line = "watch --json report.json --patience 1s python3 timer.py";
    let running = project.start(&mut project.command(line));
    running.await_stderr("seems to hang");
    project.signal_noted("pid", Signal::SIGALRM);
    let ran = running.wait();
    ran.gives(0, "pass").says("whose write end is held by");
    assert_eq!(ran.json["warnings"][0]["verdict"], "timeout");
}

fn a_holder_outside_the_tree_leaves_it_unproved() {
    let project = Project::new();
    let inner =
        format!("{PROGRAM} watch --json report.json --patience 500ms -- flock held.lock true");
    let outer =
        "flock held.lock sh -c 'touch taken; sleep 3' & until [ -e taken ]; do sleep 0.01; done";
    project.write("both.sh", format!("{outer}; {inner}; wait"));
    assert_eq!(project.finish(&mut project.command_of("sh", "both.sh")).gives(0, "pass").err, "");
}

fn a_stale_file_names_its_maker() {
    for (ran, result) in warned_and_timed_out("stale_file") {
        ran.says("remove that file");
        let detail = result["clues"][0]["detail"].as_str().unwrap_or_else(|| panic!("{ran:?}"));
        assert!(
            detail.contains("build.lock, which process") && detail.contains("SIGKILL"),
            "{ran:?}"
        );
    }
}

fn a_loop_in_a_shell_has_a_cause_too() {
    let script = "mkdir busy.lock; while [ -d busy.lock ]; do sleep 0.1; done";
    let ran = Project::new()
        .forkcheck(&format!("watch --json report.json --timeout 6s -- sh -c '{script}'"));
    ran.gives(1, "timeout").says("(mkdir busy.lock) made; that process exited with status 0");
}

fn a_lost_job_names_its_worker() {
    watch("", "dead_worker")
        .gives(1, "deadlock")
        .says("exited with status 3")
        .says("ProcessPoolExecutor");
    for (ran, result) in warned_and_timed_out("dead_worker_with_limit") {
        assert_eq!(result["clues"][0]["kind"], "lost-job", "{ran:?}");
    }
}

fn a_case_that_polls_a_stale_file_has_a_cause() {
    let adapter = "import os, signal, time
def compile(kernel):
    if kernel.name == 'dot' and os.getpid() != FIRST:
        lock = os.path.join(os.environ['TMPDIR'], 'build.lock')
        os.waitpid(os.fork() or os._exit(open(lock, 'w').write('died')), 0)
        while os.path.exists(lock):
            time.sleep(0.05)
FIRST = os.getpid()";
    let project = Project::new();
    let ran = project
        .write("polls.py", adapter)
        .run("compile-after-parent --start fork -s polls.py --timeout 6s");
    ran.gives(1, "timeout").says("polls ").says("build.lock");
}
