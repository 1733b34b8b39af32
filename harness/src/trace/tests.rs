//! Each test has a process of its own, as a tracer reaps every child of its process.

use std::process::Command;
use std::time::Duration;

use nix::libc::{SIGKILL, SIGUSR1};
use nix::unistd::getpid;

use super::*;
use crate::sys::{Status, proc};

fn run(line: &str, trace: bool) -> (Tracer, Pid) {
    let (mut tracer, mut command) = (Tracer::new().unwrap(), Command::new("sh"));
    tracer.reset(trace);
    command.args(["-c", line]);
    let mut gate = tracer.launch(&command, Default::default()).unwrap();
    gate.open();
    (tracer, gate.pid)
}

fn turn_until(tracer: &mut Tracer, mut is_done: impl FnMut(&mut Tracer) -> bool) {
    while !is_done(tracer) {
        tracer.turn(&[], Duration::from_millis(10)).unwrap();
    }
}

struct Holder(Option<Stopped>);

impl Observer for Holder {
    fn on_signal(&mut self, _: &ProcessTable, _: Pid, thread: Stopped) -> Option<Stopped> {
        self.0.replace(thread)
    }
}

rusty_fork::rusty_fork_test! {
    #![rusty_fork(timeout_ms = 60_000)]

    #[test]
    fn an_orphan_keeps_its_lineage() {
        let (mut tracer, root) = run("(sleep 60 &)", true);
        turn_until(&mut tracer, |tracer| tracer.table.status(root).is_some());
        let [orphan] = tracer.table.living()[..] else { panic!("one process should be left") };
        assert!(matches!(tracer.table.lineage(orphan), [_, first] if *first == root));
    }

    #[test]
    fn an_observer_holds_a_thread_until_it_is_removed() {
        let (mut tracer, root) = run("kill -USR1 $$", true);
        tracer.observe(Holder(None));
        turn_until(&mut tracer, |tracer| tracer.observer::<Holder>().unwrap().0.is_some());
        assert_eq!(proc::stat(root).unwrap().state, 't');
        tracer.remove_observer::<Holder>();
        turn_until(&mut tracer, |tracer| tracer.is_empty());
        assert_eq!(tracer.table.status(root), Some(Status::Killed(SIGUSR1)));
    }

    #[test]
    fn a_daemon_is_ended_without_tracing_too() {
        let (mut tracer, root) = run("setsid sleep 600 &", false);
        turn_until(&mut tracer, |tracer| tracer.table.status(root).is_some());
        assert_eq!(proc::descendants(getpid()).len(), 1);
        assert_eq!(tracer.end_all(), []);
        assert_eq!(proc::children(getpid()), []);
    }

    #[test]
    fn only_a_descendant_is_signalled() {
        let (mut tracer, root) = run("exec sleep 600", false);
        // This process is no descendant of itself, and would die here.
        tracer.signal(getpid(), SIGKILL);
        tracer.signal(root, SIGUSR1);
        turn_until(&mut tracer, |tracer| tracer.is_empty());
        assert_eq!(tracer.table.status(root), Some(Status::Killed(SIGUSR1)));
    }
}
