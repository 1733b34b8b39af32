//! Every job comes back, whatever becomes of its worker.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::time::Duration;

use forkcheck::{Artifact, Error, ErrorKind, Kernel, Pool, Start, Verdict};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{FDTarget, Process};

use crate::gated::{Gates, eventually};

crate::tests! {
    a_worker_loads_once_and_outlives_errors_and_sigint,
    a_lost_worker_fails_only_its_own_job,
    a_hung_worker_is_ended_with_its_subprocess,
    workers_that_cannot_start_fail_their_jobs,
    a_worker_holds_no_other_workers_descriptors,
    the_loss_of_the_parent_fails_every_job,
    workers_die_with_their_owner_though_no_socket_closes,
    a_pool_that_cannot_open_says_why,
}

const STARTS: [Start; 3] = [Start::Fork, Start::Spawn, Start::Forkserver];
const OWNER: &str = "FORKCHECK_TEST_OWNER";

pub fn build(pool: &mut Pool, kernel: Kernel) -> Result<Artifact, Error> {
    let job = pool.submit(kernel);
    let (ended, result) = pool.next_result().unwrap();
    assert_eq!(ended, job);
    result
}

/// The worker's id, and how often it has loaded the subject.
fn who(pool: &mut Pool) -> (i32, i32) {
    let artifact = build(pool, Kernel::named("who")).unwrap();
    let (pid, loads) = str::from_utf8(artifact.binary().unwrap()).unwrap().split_once(' ').unwrap();
    (pid.parse().unwrap(), loads.parse().unwrap())
}

fn await_end(pids: &[i32]) {
    let alive = |&pid: &i32| Process::new(pid).is_ok_and(|process| process.is_alive());
    eventually("processes to end", || (!pids.iter().any(alive)).then_some(()));
}

fn a_worker_loads_once_and_outlives_errors_and_sigint() {
    for start in STARTS {
        let gates = Gates::new();
        let mut pool = gates.pool(1).start(start).open().unwrap();
        let (worker, _) = who(&mut pool);
        kill(Pid::from_raw(worker), Signal::SIGINT).unwrap();
        for (name, cause) in [("fail", "planted failure"), ("huge", "limit of 8 MiB")] {
            let error = build(&mut pool, Kernel::named(name)).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Compiler && error.to_string().contains(cause),
                "{error:?}"
            );
        }
        assert_eq!(who(&mut pool), (worker, 1));
        drop(pool);
        assert!(Process::new(worker).is_err());
    }
}

fn a_lost_worker_fails_only_its_own_job() {
    for start in STARTS {
        let gates = Gates::new();
        let mut pool = gates.pool(2).start(start).open().unwrap();
        let names = ["a", "crash", "b", "deadlock", "quit", "c", "crash", "d"];
        names.iter().for_each(|name| _ = pool.submit(Kernel::named(*name)));
        let results: BTreeMap<_, _> = std::iter::from_fn(|| pool.next_result()).collect();
        assert_eq!(results.len(), names.len());
        for (name, result) in names.into_iter().zip(results.into_values()) {
            let (verdict, cause) = match name {
                "crash" => (Verdict::Crash, "SIGABRT"),
                "deadlock" => (Verdict::Deadlock, "Gated::compile"),
                "quit" => (Verdict::Error, "status 0"),
                _ => {
                    assert_eq!(
                        result.unwrap().binary(),
                        Some(format!("{name} default").as_bytes())
                    );
                    continue;
                }
            };
            let error = result.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Process(verdict) && error.to_string().contains(cause),
                "{error:?}"
            );
        }
    }
}

fn a_hung_worker_is_ended_with_its_subprocess() {
    let gates = Gates::new();
    let mut pool = gates.pool(1).timeout(Duration::from_secs(2)).open().unwrap();
    let error = build(&mut pool, Kernel::named("busy")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Process(Verdict::Timeout));
    await_end(&gates.busy());
    assert_ne!(who(&mut pool).0, gates.busy()[0]);
}

fn workers_that_cannot_start_fail_their_jobs() {
    let gates = Gates::new();
    let mut pool = gates.pool(1).open().unwrap();
    who(&mut pool);
    std::fs::write(gates.0.path().join("refuse"), "").unwrap();
    build(&mut pool, Kernel::named("crash")).unwrap_err();
    for _ in 0..3 {
        let error = build(&mut pool, Kernel::named("a")).unwrap_err();
        assert!(error.to_string().contains("planted refusal"), "{error:?}");
    }
    std::fs::remove_file(gates.0.path().join("refuse")).unwrap();
    build(&mut pool, Kernel::named("a")).unwrap();
}

fn a_worker_holds_no_other_workers_descriptors() {
    let ends = |pid: i32| -> BTreeSet<u64> {
        let inode = |target| match target {
            FDTarget::Pipe(inode) | FDTarget::Socket(inode) => Some(inode),
            _ => None,
        };
        Process::new(pid)
            .unwrap()
            .fd()
            .unwrap()
            .flatten()
            .filter_map(|fd| inode(fd.target))
            .collect()
    };
    for start in STARTS {
        let gates = Gates::new();
        let mut pool = gates.pool(2).start(start).open().unwrap();
        pool.submit(Kernel::named("busy"));
        let (first, second) = (gates.busy()[0], who(&mut pool).0);
        // What the test runner left open reaches every process.
        let [first, second] =
            [first, second].map(|pid| &ends(pid) - &ends(std::process::id() as i32));
        assert!(
            first.len() == 2 && second.len() == 2 && first.is_disjoint(&second),
            "{first:?} {second:?}"
        );
    }
}

fn the_loss_of_the_parent_fails_every_job() {
    let gates = Gates::new();
    let mut pool = gates.pool(2).open().unwrap();
    let mut swap = pool.hot_swap(Kernel::named("k")).unwrap();
    gates.finish(1, "lethal");
    swap.wait().unwrap();
    let before = pool.submit(Kernel::named("busy"));
    assert_eq!(swap.call().unwrap_err().kind(), ErrorKind::Process(Verdict::Crash));
    let after = pool.submit(Kernel::named("a"));
    let failed: BTreeSet<u64> = std::iter::from_fn(|| pool.next_result())
        .filter_map(|(job, result)| result.err().map(|_| job))
        .collect();
    assert_eq!(failed, [before, after].into());
}

/// Owns a busy pool, beside a fork of itself that keeps every descriptor open until its input ends.
#[allow(unsafe_code)]
pub fn own_a_pool_if_asked() {
    let Ok(subject) = std::env::var(OWNER) else { return };
    let mut pool = Pool::builder(subject).workers(1).open().unwrap();
    // SAFETY: this process has one thread.
    let Ok(nix::unistd::ForkResult::Parent { child }) = (unsafe { nix::unistd::fork() }) else {
        let refusal = build(&mut pool, Kernel::named("a")).unwrap_err();
        drop(pool);
        std::process::exit(i32::from(refusal.kind() != ErrorKind::Setup));
    };
    // The child could neither use the pool nor, by dropping it, end it.
    assert_eq!(
        nix::sys::wait::waitpid(child, None),
        Ok(nix::sys::wait::WaitStatus::Exited(child, 0))
    );
    // SAFETY: as above.
    if unsafe { nix::unistd::fork() }.unwrap().is_parent() {
        pool.submit(Kernel::named("busy"));
    }
    let _ = std::io::stdin().read_line(&mut String::new());
    std::process::exit(0);
}

fn workers_die_with_their_owner_though_no_socket_closes() {
    let gates = Gates::new();
    let mut owner = Command::new(std::env::current_exe().unwrap());
    let mut owner = owner.env(OWNER, gates.subject()).stdin(Stdio::piped()).spawn().unwrap();
    let (_input, busy) = (owner.stdin.take(), gates.busy());
    owner.kill().unwrap();
    owner.wait().unwrap();
    await_end(&busy);
}

fn a_pool_that_cannot_open_says_why() {
    for (builder, kind, cause) in [
        (Pool::builder("gated"), ErrorKind::Setup, "no folder"),
        (Pool::builder("gatde"), ErrorKind::Input, "did you mean `gated`?"),
        (Pool::builder("wasmtime").workers(0), ErrorKind::Input, "1 to 256"),
    ] {
        let error = builder.open().unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    }
}
