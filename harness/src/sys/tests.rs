//! Each test has a process of its own, as it forks, traces or changes signal state.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::libc::{SIGKILL, SIGPIPE, SIGTRAP, SIGUSR1};

use super::breakpoints::Breakpoints;
use super::ptrace::{Stop, Stopped};
use super::signals::{Inherited, bit};
use super::*;

fn next_news() -> News {
    loop {
        match news(true) {
            News::Nothing => std::thread::sleep(Duration::from_millis(1)),
            other => return other,
        }
    }
}

fn next_stop() -> Stopped {
    let News::Stopped(thread) = next_news() else { panic!("the tracee did not stop") };
    thread
}

/// Lets every stop go on, and returns how the one child ends.
fn ending() -> Status {
    loop {
        if let News::Ended(_, status) = next_news() {
            return status;
        }
    }
}

fn shell(line: &str, inherited: Inherited) -> Gate {
    let mut command = Command::new("sh");
    command.args(["-c", line]);
    Gate::start(&command, Surroundings { inherited, ..Surroundings::default() }).unwrap()
}

/// A traced `sleep`, halted inside its system call.
fn sleeper() -> Stopped {
    let mut gate = shell("exec sleep 0.3", Inherited::default());
    ptrace::seize(gate.pid, ptrace::IfTracerDies::Kill).unwrap();
    gate.open();
    let call = format!("{} ", arch::Syscall::clock_nanosleep as i64);
    while !proc::read(gate.pid, "syscall").unwrap().starts_with(&call) {
        news(true);
    }
    ptrace::halt(gate.pid).unwrap()
}

rusty_fork::rusty_fork_test! {
    #![rusty_fork(timeout_ms = 60_000)]

    #[test]
    fn a_program_behind_an_unopened_gate_never_runs() {
        drop(shell("exit 7", Inherited::default()));
        assert_eq!(ending(), Status::Exited(126));
        shell("exit 7", Inherited::default()).open();
        assert_eq!(ending(), Status::Exited(7));
    }

    #[test]
    fn a_gate_says_why_its_program_did_not_start() {
        let mut gate = Gate::start(&Command::new("/nonexistent"), Surroundings::default()).unwrap();
        gate.open();
        ending();
        assert!(gate.failure().unwrap().starts_with("/nonexistent: No such file"));
    }

    #[test]
    fn a_script_with_no_interpreter_line_gets_its_words_folder_and_variables() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("script");
        std::fs::write(&script, r#"test -e script && test -z "$HOME" && exit $(($1 + $MORE))"#).unwrap();
        std::fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
        let mut command = Command::new(&script);
        command.arg("3").env("MORE", "4").env_remove("HOME").current_dir(&folder);
        Gate::start(&command, Surroundings::default()).unwrap().open();
        assert_eq!(ending(), Status::Exited(7));
    }

    #[test]
    fn a_program_starts_in_the_state_given_and_not_in_its_parents() {
        signals::set_ignored(SIGUSR1, true);
        shell("kill -USR1 $$", Inherited::default()).open();
        assert_eq!(ending(), Status::Killed(SIGUSR1));
        let inherited = Inherited { ignored: bit(SIGPIPE), blocked: 0, closed: [true, false, false] };
        shell("kill -PIPE $$; test -e /proc/$$/fd/0", inherited).open();
        assert_eq!(ending(), Status::Exited(1));
    }

    #[test]
    fn a_pidfd_outranks_the_id_beside_it() {
        let (target, mut other) = (shell("", Inherited::default()), shell("", Inherited::default()));
        signals::send(other.pid, pidfd(target.pid), SIGKILL);
        assert!(matches!(next_news(), News::Ended(pid, Status::Killed(SIGKILL)) if pid == target.pid));
        other.open();
        assert_eq!(ending(), Status::Exited(0));
    }

    #[test]
    fn a_borrowed_thread_goes_back_to_its_wait() {
        let (began, mut thread) = (Instant::now(), sleeper());
        let page = RemoteCall::new(&mut thread).unwrap().map(procfs::page_size(), libc::PROT_READ).unwrap();
        assert_eq!(proc::word(thread.tid(), page), Some(0));
        drop(thread);
        assert_eq!(ending(), Status::Exited(0));
        assert!(began.elapsed() >= Duration::from_millis(300));
    }

    #[test]
    fn a_borrowed_thread_keeps_the_signal_that_it_stopped_for() {
        signals::send(sleeper().tid(), None, SIGUSR1);
        let mut thread = next_stop();
        assert_eq!(thread.stop(), Stop::Signal(SIGUSR1));
        drop(RemoteCall::new(&mut thread).unwrap());
        drop(thread);
        assert_eq!(ending(), Status::Killed(SIGUSR1));
    }

    #[test]
    fn a_breakpoint_stops_a_thread_and_then_lets_it_pass() {
        let (mut thread, mut breakpoints) = (sleeper(), Breakpoints::default());
        let after_sleep = thread.registers().unwrap().ip();
        breakpoints.set(&thread, after_sleep);
        drop(thread);
        thread = next_stop();
        assert_eq!(thread.stop(), Stop::Signal(SIGTRAP));
        let registers = breakpoints.hit(&mut thread).unwrap();
        assert_eq!(registers.ip(), after_sleep);
        breakpoints.step_over(&mut thread, registers, false);
        drop(thread);
        assert_eq!(ending(), Status::Exited(0));
    }
}
