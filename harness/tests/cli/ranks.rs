//! Hangs between the ranks of a job, and healthy jobs that look like them.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::attach::Job;
use crate::explore::python;
use crate::gpu_programs::with_torch;
use crate::plugin::with_fixture;
use crate::project::{PROGRAM, Project, Ran};

crate::tests! {
    each_launchers_variables_name_the_ranks: "python3";
    a_peer_outside_the_job_is_no_deadlock: "python3";
    the_reports_of_two_machines_give_one_table: "python3", "veth";
    gloo_ranks_are_proved_deadlocked: "network", "uv";
    a_rank_that_awaits_a_signal_is_left_alone: "network", "uv";
    a_loaders_stuck_worker_ends_the_job: "network", "uv";
    the_first_collective_that_differs_is_named: "network", "uv";
    each_hang_names_its_rank_and_line: "time";
    healthy_ranks_are_never_ended: "time";
    ranks_that_spin_in_mpi_are_explained: "time", "micromamba";
}

/// Each hang of `rank_hangs.py`, what is said of its odd rank, and whether it can be proved.
const HANGS: [(&str, &str, bool); 11] = [
    ("uneven_batches", "rank 2 is in backward", true),
    ("both_send_first", "rank 0 is in send", true),
    ("skips_invalid_loss", "rank 1 is in barrier", true),
    ("barrier_for_the_others", "rank 0 is in all_reduce", true),
    ("metric_on_one_rank", "rank 0 is in all_reduce", true),
    ("batch_norm_in_validation", "rank 1 is in forward", true),
    ("gather_for_checkpoint", "rank 0 is in all_gather", true),
    ("barrier_on_one_rank", "rank 0 is in barrier", true),
    ("lock_across_barrier", "rank 1 waits for a file lock", true),
    ("group_made_by_one", "rank 1 is in new_group", false),
    ("polls_for_marker", "rank 2 is in a timed wait", false),
];

/// The shell's words that start these ranks of `tcp_ranks.py`, as a launcher with these variables would.
fn launch((rank, size): (&str, &str), host: &str, ranks: &str, count: usize) -> String {
    let program = format!("{} -S tcp_ranks.py {host} {count}", python());
    format!("for n in {ranks}; do {rank}=$n {size}={count} sh -c '{program}; :' & done")
}

fn each_launchers_variables_name_the_ranks() {
    for variables in [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ] {
        let project = with_fixture("tcp_ranks.py");
        project.write("job.sh", launch(variables, "127.0.0.1", "0 1 2 3 4", 5) + "; wait");
        let ran = project.forkcheck("watch --json report.json --patience 500ms bash job.sh");
        ran.gives(1, "deadlock").says("rank 4 waits for a file lock").says("held by rank 0");
        ran.says("each of ranks 1 to 3 waits on a socket whose other end is held by rank 0");
        ran.omits("waits for the end of");
    }
}

fn a_peer_outside_the_job_is_no_deadlock() {
    let (project, listener) = (Project::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    project.write(
        "job.py",
        format!("import socket\nsocket.create_connection(('127.0.0.1', {port})).recv(1)"),
    );
    let line = "watch --json report.json --patience 500ms python3 job.py";
    let running = project.start(&mut project.command(line));
    running.await_stderr("waits on a socket");
    listener.accept().unwrap().0.write_all(b"x").unwrap();
    running.wait().gives(0, "pass").omits("deadlock");
}

/// Each machine is a network namespace, with a name of its own. A pair of virtual devices joins them.
fn the_reports_of_two_machines_give_one_table() {
    let project = with_fixture("tcp_ranks.py");
    let machine = |name: &str, ranks: &str, last: &str| {
        let ranks = launch(("RANK", "WORLD_SIZE"), "10.0.0.1", ranks, 6);
        project.write(&format!("{name}-job.sh"), ranks + "; wait");
        let attach = format!("{PROGRAM} attach $! --json {name}.json");
        format!(
            "hostname {name}; ip link set lo up; ip link set dev {name} up
bash {name}-job.sh &
until [ $({attach} | grep -cE '{last}') = 2 ]; do sleep 0.1; done"
        )
    };
    let second = machine("b", "3 4 5", "rank 5 waits for a lock.*flock|ranks 3 and 4 .*first.recv");
    let wait_for_device =
        "touch b-is-up; until ip address add 10.0.0.2/24 dev b; do sleep 0.05; done";
    project.write("b.sh", format!("{wait_for_device}\n{second}\ntouch b-is-done; sleep 100"));
    let first = machine(
        "a",
        "0 1 2",
        "rank 0 waits on a socket, at .*peer.recv|ranks 1 and 2 .*first.recv",
    );
    let join = "unshare --net --uts sh b.sh & until [ -e b-is-up ]; do sleep 0.05; done
ip link add name a type veth peer name b netns $! && ip address add 10.0.0.1/24 dev a || exit 9";
    project.write("a.sh", format!("{join}\n{first}\nuntil [ -e b-is-done ]; do sleep 0.1; done"));
    let alone = "--user --map-root-user --net --uts --pid --fork --kill-child --mount-proc sh a.sh";
    project.finish(&mut project.command_of("unshare", alone)).exits(0);

    project.forkcheck("report a.json").says("ranks 3 to 5 were not seen");
    let whole = project.forkcheck("report a.json b.json --html page.html");
    whole.says("rank 5 on b waits for a lock on").says("ranks 3 and 4 on b").omits("not seen");
    assert!(project.read("page.html").contains("rank 0 on a waits on a socket"));
}

fn with_bytecode(mut command: Command) -> Command {
    command.env_remove("PYTHONDONTWRITEBYTECODE").env_remove("CUDA_VISIBLE_DEVICES");
    command
}

fn watch(project: &Project, flags: &str, words: &str) -> Command {
    let python = with_torch();
    let line = format!("watch --json report.json {flags} -- {} {words}", python.display());
    with_bytecode(project.command(&line))
}

fn check_hang((name, odd, is_provable): (&str, &str, bool)) {
    let project = with_fixture("rank_hangs.py");
    let running =
        project.start(&mut watch(&project, "--patience 2s", &format!("rank_hangs.py {name}")));
    if !is_provable {
        running.await_stderr("the command goes on");
        running.signal(Signal::SIGTERM);
    }
    let ran = running.wait();
    ran.exits(if is_provable { 1 } else { 130 });
    assert_eq!(ran.first()["verdict"] == "deadlock", is_provable, "{ran:?}");
    let first_row = ran.err.split("where each rank is:\n").nth(1).and_then(|it| it.lines().next());
    let first_row = first_row.unwrap_or_default().trim();
    assert!(first_row.starts_with(odd) && first_row.ends_with(&format!("# {name}")), "{ran:?}");
}

fn gloo_ranks_are_proved_deadlocked() {
    check_hang(HANGS[0]);
}

fn a_rank_that_awaits_a_signal_is_left_alone() {
    let project = with_fixture("rank_hangs.py");
    let running =
        project.start(&mut watch(&project, "--patience 1s", "rank_hangs.py awaits_signal"));
    running.await_stderr("the command goes on");
    project.signal_noted("pid", Signal::SIGUSR1);
    running.wait().gives(0, "pass").says("told.wait()");
}

fn a_loaders_stuck_worker_ends_the_job() {
    let script = "import threading, torch
lock = threading.Lock()
lock.acquire()
list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=lambda _: lock.acquire()))";
    let project = Project::new();
    let ran =
        project.finish(&mut watch(project.write("job.py", script), "--patience 1s", "job.py"));
    ran.gives(1, "deadlock").says("_worker_loop").says("job.py:4");
}

fn each_hang_names_its_rank_and_line() {
    for hang in HANGS {
        check_hang(hang);
        healthy(hang.0, 0).omits("where each rank is");
    }
    let project = with_fixture("rank_hangs.py");
    let mut command =
        with_bytecode(project.command_of(with_torch(), "rank_hangs.py metric_on_one_rank"));
    Job::start(&project, &mut command)
        .attach_until("deadlock  ")
        .exits(1)
        .says("rank 0 is in all_reduce");
}

fn the_first_collective_that_differs_is_named() {
    let project = with_fixture("rank_hangs.py");
    let job = "-m torch.distributed.run --standalone --nproc-per-node 2 rank_hangs.py other_collective_on_gpu";
    let ran = project.finish(&mut watch(&project, "--patience 2s --fake-gpu --gpus 2", job));
    ran.gives(1, "deadlock").says("the first collective that differs is number 2");
    ran.says("broadcast of 16 bytes from rank 0 on rank 1");
}

/// A healthy job in which one rank keeps the others waiting for `pause` seconds.
fn healthy(name: &str, pause: u64) -> Ran {
    let (project, listener) =
        (with_fixture("rank_hangs.py"), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = watch(&project, "--patience 2s", &format!("rank_hangs.py {name} healthy"));
    let port = listener.local_addr().unwrap().port();
    command.env("PAUSE", pause.to_string()).env("PEER_PORT", port.to_string());
    if name == "outside_peer" {
        std::thread::spawn(move || {
            let (mut rank, _) = listener.accept().unwrap();
            std::thread::sleep(Duration::from_secs(pause));
            rank.write_all(b"x").unwrap();
        });
    }
    let ran = project.start(&mut command).wait_for(Duration::from_secs(600));
    ran.gives(0, "pass").omits("deadlock");
    ran
}

/// The runs are each other's load.
fn healthy_ranks_are_never_ended() {
    let kinds = [
        ("slow_rank", 8),
        ("slow_loader", 60),
        ("checkpoint_on_rank_0", 8),
        ("outside_peer", 8),
        ("short_time_limit", 8),
    ];
    let begun = AtomicUsize::new(0);
    let work = || {
        while let number @ ..200 = begun.fetch_add(1, Ordering::SeqCst) {
            let (name, pause) = kinds[number % kinds.len()];
            healthy(name, pause);
        }
    };
    std::thread::scope(|scope| (0..14).for_each(|_| _ = scope.spawn(work)));
}

fn ranks_that_spin_in_mpi_are_explained() {
    let (project, python) = (Project::new(), crate::pythons::install("python=3.12 mpi4py openmpi"));
    let script = "from mpi4py.MPI import COMM_WORLD as world
if world.rank == 1:
    world.recv(source=0)
world.barrier()";
    let launcher = python.with_file_name("mpirun");
    let job = format!(
        "{} --allow-run-as-root --oversubscribe -n 3 {}",
        launcher.display(),
        python.display()
    );
    let line = format!("watch --patience 2s -- {job} job.py");
    let running = project.write("job.py", script).start(&mut project.command(&line));
    running.await_stderr("the command goes on");
    running.signal(Signal::SIGTERM);
    running.wait().says("rank 1 is running, at").says("job.py:3").says("each of ranks 0 and 2");
}
