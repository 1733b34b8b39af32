//! Deadlocks are proved, healthy waits are not, and each finding shows its cause.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::project::{PROGRAM, Project, Ran, fixture};

crate::tests! {
    a_deadlock_shows_python_frames: "python3";
    a_lost_lock_names_its_owner: "python3", "cc";
    a_parent_can_deadlock_inside_fork: "python3", "cc";
    a_grandchild_can_deadlock: "python3";
    a_helper_that_blocks_its_owner_is_a_deadlock: "python3";
    an_alarm_handler_with_no_alarm_hides_nothing: "python3";
    a_pipe_that_no_one_can_write_to_is_a_deadlock: "python3";
    a_timeout_says_how_it_waits: "python3", "speed";
    a_crash_shows_the_frame_at_fault: "python3", "cc";
    hazards_warn_unless_denied: "python3";
    a_fault_that_no_step_reports_is_a_hazard: "python3";
    a_pool_that_stops_for_the_fork_is_no_hazard: "python3";
    a_child_that_its_parent_will_signal_is_no_deadlock: "python3", "cc";
    without_tracing_the_verdict_stands: "python3";
    where_tracing_is_refused_the_verdict_stands: "python3";
    healthy_waits_are_no_deadlock: "python3", "cc", "speed";
    twenty_thousand_healthy_waits_are_no_deadlock: "time";
}

/// So long that only a proof can end the run within the tests' bound.
const PATIENT: &str = "--timeout 1h";

fn with_native(options: &str) -> Ran {
    let project = Project::new();
    project.planted(&format!("native={},{options} {PATIENT}", project.library("native", &[])))
}

fn a_deadlock_shows_python_frames() {
    let ran = Project::new().planted(&format!("fault=parked_thread+park {PATIENT}"));
    ran.gives(1, "deadlock").at("child", "compile dot").says("planted.py:").omits("_PyEval");
    let stacks = ran.first()["stacks"].as_array().unwrap();
    assert_eq!(stacks.len(), 2);
    for stack in stacks {
        assert!(
            stack["python"].as_array().unwrap().iter().any(|frame| frame["function"] == "park")
        );
    }
    Project::new().planted("fault=park -v").gives(1, "deadlock").says("_PyEval");
}

fn a_lost_lock_names_its_owner() {
    for take in ["take_mutex", "take_robust", "take_rwlock"] {
        let ran = with_native(&format!("first=start_holder,fault={take}"));
        ran.gives(1, "deadlock").says(take).says("the lock is held by lock-holder");
        ran.says("started by libnative.so (start_holder) in step 1, `compile sub`");
    }
    with_native("first=start_holder,fault=park").gives(1, "deadlock").omits("is held by");
}

fn a_parent_can_deadlock_inside_fork() {
    let ran = with_native("first=take_mutex+hang_in_fork");
    ran.gives(1, "deadlock").at("parent", "start child").says("pthread_mutex_lock");
}

fn a_grandchild_can_deadlock() {
    let project = Project::new();
    project.case("deep", "parent: compile sub; parent: start a; a: start b; b: compile dot");
    let subject = fixture("planted.py") + ",first=parked_thread,fault=park";
    let ran = project.run(&format!("deep.toml -s {subject} {PATIENT}"));
    ran.gives(1, "deadlock pass deadlock").at("b", "compile dot").says("the fork lost 1 thread");
}

fn a_helper_that_blocks_its_owner_is_a_deadlock() {
    let ran = Project::new().planted(&format!("fault=parked_helper {PATIENT}"));
    ran.gives(1, "deadlock").says("waits for a child process").says("parked_helper");
}

fn an_alarm_handler_with_no_alarm_hides_nothing() {
    Project::new()
        .planted(&format!("first=handle_alarm,fault=park {PATIENT}"))
        .gives(1, "deadlock");
}

fn a_pipe_that_no_one_can_write_to_is_a_deadlock() {
    let ran = Project::new().planted(&format!("fault=read_pipe {PATIENT}"));
    ran.gives(1, "deadlock").at("child", "compile dot").says("whose write end is held by");
}

fn a_timeout_says_how_it_waits() {
    for (fault, how) in [
        ("spin", "spinning"),
        ("poll", "timed waits"),
        ("sleep", "sleeping"),
        ("slow_child", "waits for a child process to end; `sleep 120`"),
    ] {
        let ran = Project::new().planted(&format!("fault={fault} --timeout 2s"));
        ran.gives(1, "timeout").at("child", "compile dot").says(how);
        assert!(ran.first()["stacks"][0]["python"].to_string().contains(fault), "{ran:?}");
    }
}

fn a_crash_shows_the_frame_at_fault() {
    with_native("fault=write_to_null").says("on a bad access to 0x0");
    for (function, signal) in [
        ("write_to_null", "SIGSEGV"),
        ("call_null", "SIGSEGV"),
        ("overflow", "SIGSEGV"),
        ("give_up", "SIGABRT"),
    ] {
        // A handler that raises the signal again, as LLVM's does, must not hide the fault.
        for handler in ["", "handle_faults+"] {
            let ran = with_native(&format!("fault={handler}{function}"));
            ran.gives(1, "crash").says(signal);
            let is_frame = |line: &str| line.split_whitespace().eq([function, "libnative.so"]);
            assert!(ran.out.lines().any(is_frame), "{ran:?}");
            assert_eq!(ran.first()["stacks"][0]["python"][0]["function"], "call", "{ran:?}");
        }
    }
}

fn hazards_warn_unless_denied() {
    let project = Project::new();
    let ran = project.planted("first=parked_thread");
    ran.gives(0, "pass").says("parent forked with 1 thread");
    assert_eq!(ran.first()["hazards"][0]["threads"][0]["started_in"]["text"], "compile sub");
    project
        .planted("first=parked_thread --deny hazards")
        .gives(1, "pass")
        .says("hazards are denied");
    project.planted("first= --deny hazards").gives(0, "pass").omits("hazard");
}

fn a_fault_that_no_step_reports_is_a_hazard() {
    let run = |options: &str| {
        Project::new().run(&format!(
            "child-exits-normally --start fork -s {},{options}",
            fixture("planted.py")
        ))
    };
    for (fault, cause) in [
        ("raises_at_exit", "ValueError"),
        ("raises_in_thread", "ValueError"),
        ("crashing_helper", "SIGSEGV"),
    ] {
        run(&format!("fault={fault}")).gives(0, "pass").says("child had a fault").says(cause);
        run(&format!("first={fault},fault={fault}")).gives(0, "pass").omits("hazard");
    }
}

fn a_pool_that_stops_for_the_fork_is_no_hazard() {
    for mode in ["", "--no-trace"] {
        Project::new()
            .planted(&format!("first=restarting_pool --deny hazards {mode}"))
            .gives(0, "pass");
    }
}

fn a_child_that_its_parent_will_signal_is_no_deadlock() {
    with_native("first=signal_server,fault=await_server").gives(0, "pass");
}

fn without_tracing_the_verdict_stands() {
    let ran =
        Project::new().planted(&format!("first=parked_thread,fault=park --no-trace {PATIENT}"));
    ran.gives(1, "deadlock").says("no stacks").says("the fork lost 1 thread").says("in step 1");
}

fn where_tracing_is_refused_the_verdict_stands() {
    // A process has one tracer at most, and here the outer forkcheck is it.
    let inner = format!(
        "run compile-after-parent -s {},fault=park --json report.json",
        fixture("planted.py")
    );
    let ran = Project::new().forkcheck(&format!("watch -- {PROGRAM} {inner} {PATIENT}"));
    ran.gives(1, "deadlock pass deadlock").says("ptrace was refused");
}

/// The fixture has this many ways. Only a tracer can see the alarm of the last.
const WAYS: usize = 23;

fn wait_beside_busy_loops(ways: usize, rounds: usize, flags: &str) {
    let project = Project::new();
    let compile = format!("child: compile empty variants 1..{}", ways * rounds);
    project.case("waits", &format!("parent: start child; {compile}"));
    let (adapter, native) = (fixture("healthy.py"), project.library("native", &[]));
    let line = format!(
        "run waits.toml --start fork -s {adapter},seed=7,ways={ways},native={native},outsider={} {flags} --json report.json",
        project.path("outsider").display()
    );
    let _outsider = project
        .start(&mut project.command_of("python3", &format!("{} outsider", fixture("outsider.py"))));
    project.await_file("listening");
    let done = AtomicBool::new(false);
    let ran = std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let ran = scope
            .spawn(|| {
                project.start(&mut project.command(&line)).wait_for(Duration::from_secs(3600))
            })
            .join();
        done.store(true, Ordering::Relaxed);
        ran.unwrap()
    });
    ran.gives(0, "pass");
}

fn healthy_waits_are_no_deadlock() {
    wait_beside_busy_loops(WAYS, 2, "");
    wait_beside_busy_loops(WAYS - 1, 1, "--no-trace");
}

/// 20,240 waits in forked children, and 506 more in the control.
fn twenty_thousand_healthy_waits_are_no_deadlock() {
    wait_beside_busy_loops(WAYS, 22, "--repeat 40 -j 8 --timeout 10m");
}
