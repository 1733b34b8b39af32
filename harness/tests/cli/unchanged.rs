//! A healthy command behaves under `forkcheck watch` as it does alone.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::project::{PROGRAM, Project, Ran, eventually, fixture};

crate::tests! {
    an_ignored_signal_cuts_no_wait_short: "cc", "resumed-calls";
    an_event_loop_outlives_its_children: "python3";
    a_command_may_signal_its_own_group;
    a_signal_arrives_once_however_it_is_sent: "python3";
    a_closed_file_is_closed_for_its_reader: "bash";
    a_report_can_go_to_an_inherited_file: "bash";
    signal_state_and_closed_streams_are_inherited: "python3";
    ctrl_c_leaves_a_shell_loop: "python3", "bash";
    a_stopped_command_gives_the_prompt_back: "python3", "bash";
    a_stopped_command_still_times_out;
    cpythons_own_tests_give_the_same_results: "time";
}

/// The words that go before a command: none, and then each way to watch it.
fn wrappers() -> [String; 3] {
    [String::new(), format!("{PROGRAM} watch --"), format!("{PROGRAM} watch --no-trace --")]
}

/// Runs `bash -c LINE` in a process group of its own, with `WATCH` standing for each wrapper in turn.
/// Checks that each gives what the command gives alone, and returns that.
#[track_caller]
fn same_in_all_ways(project: &Project, line: &str) -> Ran {
    let [alone, traced, untraced] = wrappers().map(|wrapper| {
        let mut shell = project.command_of("bash", "-c");
        let ran = project.start(shell.arg(line.replace("WATCH", &wrapper)).process_group(0)).wait();
        eventually("the clean-up", Duration::from_secs(20), || project.leftovers().is_empty());
        ran
    });
    for watched in [traced, untraced] {
        assert_eq!((watched.code, &watched.out), (alone.code, &alone.out), "{watched:?}");
    }
    alone
}

fn an_ignored_signal_cuts_no_wait_short() {
    let project = Project::new();
    project.finish(project.command_of("cc", "-w -o waits").arg(fixture("waits.c"))).exits(0);
    same_in_all_ways(&project, "WATCH ./waits")
        .says("epoll_wait: 0 \n")
        .says("recv: -1 Resource temporarily unavailable\n")
        .says("large write: 1048576 \n")
        .says("bytes in order: 1048576\n")
        .says("a handled signal: -1 Interrupted system call\n")
        .says("a signal behind a handler: -1 Interrupted system call\n")
        .says("a stop: -1 Interrupted system call\n");
}

fn an_event_loop_outlives_its_children() {
    const LOOP: &str = "
import os, select, subprocess
events = select.epoll()
events.register(os.pipe()[0])
children = [subprocess.Popen(['sleep', time]) for time in ('0.1', '0.2', '0.3')]
print(events.poll(0.6), [child.wait() for child in children])";
    let project = Project::new();
    project.write("loop.py", LOOP);
    same_in_all_ways(&project, "WATCH python3 loop.py").exits(0).says("[] [0, 0, 0]");
}

fn a_command_may_signal_its_own_group() {
    let project = Project::new();
    project.write("clean.sh", "sleep 60 & trap : TERM; kill 0; kill 0; sleep 1; echo done; exit 3");
    same_in_all_ways(&project, "exec WATCH sh clean.sh").exits(3).says("done");
    same_in_all_ways(&project, "trap : TERM; WATCH sh -c 'kill 0'; echo $?").says("143");
}

fn a_signal_arrives_once_however_it_is_sent() {
    // Real-time signals queue, so none that comes twice is lost. Each is acknowledged by a file.
    const COUNTER: &str = "
import signal
kinds = {signal.SIGRTMIN, signal.SIGUSR1, signal.SIGHUP}
signal.pthread_sigmask(signal.SIG_BLOCK, kinds)
open('0', 'w').close()
got = []
while info := signal.sigtimedwait(kinds, 60 if len(got) < 6 else 0.5):
    got.append(info.si_signo)
    open(str(len(got)), 'w').close()
print(got)";
    for wrapper in wrappers() {
        let project = Project::new();
        project.write("count.py", COUNTER);
        let line = format!(
            "-c 'exec {wrapper} \"$(python3 -c \"import sys; print(sys.executable)\")\" count.py'"
        );
        let running = project.start(project.command_of("sh", &line).process_group(0));
        let pid = running.child.id() as i32;
        let sent =
            ["RTMIN", "USR1", "HUP"].into_iter().flat_map(|name| [(name, pid), (name, -pid)]);
        for (count, (name, target)) in sent.enumerate() {
            project.await_file(&count.to_string());
            let kill = format!("-c 'kill -s {name} -- {target}'");
            project.start(&mut project.command_of("bash", &kill)).wait().exits(0);
        }
        running.wait().exits(0).says("[34, 34, 10, 10, 1, 1]");
    }
    // An interrupt from outside that kills the command is an interrupt of the run.
    let project = Project::new();
    let mut command =
        project.command("watch --json report.json sh -c 'touch ready; exec sleep 60'");
    let running = project.start(command.process_group(0));
    project.await_file("ready");
    killpg(Pid::from_raw(running.child.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(running.wait().exits(130).json["interrupted"], true);
}

fn a_closed_file_is_closed_for_its_reader() {
    let project = Project::new();
    // Each command waits for the other end of a pipe to notice that it has closed that pipe.
    let await_answer = "until [ -e answer ]; do sleep 0.05; done; rm answer";
    for line in [
        format!("WATCH sh -c 'exec >&-; {await_answer}' | (cat; touch answer)"),
        format!("WATCH sh -c 'exec 7>&-; {await_answer}' 7>&1 >/dev/null | (cat; touch answer)"),
        format!("(yes; touch answer) | WATCH sh -c 'exec <&-; {await_answer}'"),
    ] {
        same_in_all_ways(&project, &format!("{line}; echo ended")).says("ended");
    }
}

fn a_report_can_go_to_an_inherited_file() {
    let project = Project::new();
    for to in ["/dev/stdout", "/dev/fd/7 7>&1 >/dev/null"] {
        let line = format!("-c '{PROGRAM} watch --json {to} true | cat'");
        project.finish(&mut project.command_of("bash", &line)).says("\"verdict\": \"pass\"");
    }
}

fn signal_state_and_closed_streams_are_inherited() {
    const STARTER: &str = "
import os, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
exec(sys.argv[1])
os.execvp(sys.argv[2], sys.argv[2:])";
    let project = Project::new();
    project.write("start.py", STARTER);
    let mut seen = std::collections::HashSet::new();
    for state in [
        "pass",
        "[signal.signal(n, signal.SIG_IGN) for n in (2, 13, 15, 17, 40)]",
        "signal.pthread_sigmask(signal.SIG_BLOCK, (2, 10, 15, 17, 41))",
    ] {
        let line =
            format!("python3 start.py '{state}' WATCH grep -E '^Sig(Blk|Ign)' /proc/self/status");
        assert!(seen.insert(same_in_all_ways(&project, &line).out));
    }
    let open = "WATCH sh -c 'for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && s=$s$n; done; echo \"<$s>\" >&3' 3>&1";
    for (closed, left) in [("", "<012>"), ("<&-", "<12>"), (">&- 2>&-", "<0>")] {
        same_in_all_ways(&project, &format!("{open} {closed}")).says(left);
    }
}

/// Waits for a text and types the next, in turn, on a terminal with an interactive shell.
fn converse(dialogue: &[&str]) -> Ran {
    let project = Project::new();
    let mut command = project.command_of("python3", &fixture("terminal.py"));
    let ran = project.start(command.arg("prompt> ").args(dialogue)).wait();
    ran.exits(0);
    ran
}

fn ctrl_c_leaves_a_shell_loop() {
    for wrapper in wrappers() {
        let each = format!("{wrapper} sh -c 'echo round-$((0+$0)); exec sleep 60' $n");
        let line = format!("bash -c \"$(cat <<'E'\nfor n in 1 2; do {each}; done\nE\n)\"\n");
        converse(&[&line, "round-1", "\x03", "prompt> ", "echo status-$?\n", "status-130"])
            .omits("round-2");
    }
}

fn a_stopped_command_gives_the_prompt_back() {
    // Ctrl-Z follows `fg` at once, and the two signals reach forkcheck in many orders.
    for wrapper in (0..10).flat_map(|_| wrappers()) {
        let line = format!(
            "{wrapper} sh -c 'kill -STOP $$; echo on-$((1+1)); read word; echo \"<$word>\"'\n"
        );
        converse(&[
            &line,
            "Stopped",
            "",
            "prompt> ",
            "fg\n",
            "on-2",
            "\x1a",
            "Stopped",
            "",
            "prompt> ",
            "fg\n",
            "read word",
            "typed\n",
            "<typed>",
            "",
            "prompt> ",
            "echo status-$?\n",
            "status-0",
        ]);
    }
}

fn a_stopped_command_still_times_out() {
    let ran =
        Project::new().forkcheck("watch --json report.json --timeout 1s sh -c 'kill -STOP $$'");
    ran.gives(1, "timeout").says("is stopped by a signal");
}

/// `FORKCHECK_CPYTHON` names an interpreter that has its `test` package, as `ci/soak` finds one.
fn cpythons_own_tests_give_the_same_results() {
    let python = std::env::var("FORKCHECK_CPYTHON").unwrap_or("python3".to_owned());
    for module in ["test_signal", "test_subprocess", "test_threading", "test_multiprocessing_fork"]
    {
        let [alone, watched] =
            [String::new(), format!("{PROGRAM} watch --timeout 6m --")].map(|wrapper| {
                let project = Project::new();
                let line = format!("{wrapper} {python} -m test --junit-xml results.xml {module}");
                let ran = project.start(project.command_of("env", &line).process_group(0)).wait();
                ran.omits("ran out of time");
                (ran.code, outcomes(&project.read("results.xml")))
            });
        assert!(alone.1.len() > 40, "{module} ran only {:?}", alone.1);
        let differing = Vec::from_iter(alone.1.symmetric_difference(&watched.1));
        assert_eq!((alone.0, differing), (watched.0, Vec::new()), "{module}");
        eprintln!("{module}: {} results are the same", alone.1.len());
    }
}

/// Each test of a JUnit report, and how it ended.
fn outcomes(report: &str) -> std::collections::BTreeSet<String> {
    let outcome = |case: &str| {
        let ending = ["<failure", "<error", "<skipped"].into_iter().find(|tag| case.contains(tag));
        format!("{} {}", case.split('"').nth(1).unwrap_or_default(), ending.unwrap_or("passed"))
    };
    report.split("<testcase ").skip(1).map(outcome).collect()
}
