//! `explore` on whole jobs: their own ranks and threads, their noise, and the number of their runs.

use crate::explore::{explore, python};
use crate::project::{Project, Ran, fixture};

crate::tests! {
    the_threads_of_one_rank_race: "python3", "speed";
    the_ranks_of_a_launcher_race: "python3", "speed";
    ranks_that_meet_are_never_left_alone: "python3", "speed";
    times_and_losses_raise_no_alarm: "python3";
    more_entries_take_no_more_runs: "python3", "speed";
    work_between_repeats_is_no_poll: "python3", "speed";
    random_orders_add_ranks: "python3", "time";
}

fn job(flags: &str, program: &str, argument: &str) -> Ran {
    let command = format!("{} -S {} {program} {{cache}} {argument}", python(), fixture("jobs.py"));
    explore(&Project::new(), &format!("{flags} -- {command}"))
}

fn first_pass(flags: &str, program: &str, argument: &str) -> Ran {
    job(&format!("--depth first-pass {flags}"), program, argument)
}

#[track_caller]
fn replays(ran: &Ran) {
    let command = ran.json["findings"][0]["replay"].as_str().unwrap();
    explore(&Project::new(), command.strip_prefix("forkcheck explore ").unwrap()).exits(1);
}

fn the_threads_of_one_rank_race() {
    let ran = first_pass("--faults race --ranks 1", "threads", "in-place");
    replays(ran.exits(1).says("jobs.py:").says("(thread "));
}

fn the_ranks_of_a_launcher_race() {
    let ran = first_pass("--faults race", "launcher", "in-place");
    replays(ran.gives(1, "error").says("rank 0").says("rank 1").says("AssertionError"));
    first_pass("", "launcher", "").gives(0, "pass pass pass");
    first_pass("--faults race --fs nfs", "launcher", "").gives(1, "error").says("ESTALE");
}

fn ranks_that_meet_are_never_left_alone() {
    first_pass("", "meeting", "").gives(0, "pass pass pass");
    replays(first_pass("--faults kill", "meeting", "in-place").gives(1, "error"));
}

fn times_and_losses_raise_no_alarm() {
    first_pass("--deny hazards --faults race,kill", "noisy", "").gives(0, "pass pass");
}

fn more_entries_take_no_more_runs() {
    let [few, many] = ["10", "100"].map(|entries| {
        let ran = first_pass("", "entries", entries);
        ran.gives(0, "pass pass pass").says("the first pass has tried").json["runs"]
            .as_u64()
            .unwrap()
    });
    assert!(few > 0 && many * 2 <= few * 3, "{few} runs for 10 entries, and {many} for 100");
}

fn work_between_repeats_is_no_poll() {
    // A rank that polled would pass its turn on, and the other would store the entry before the kill.
    let ran = first_pass("--faults kill", "diligent", "in-place");
    assert!(
        crate::explore::calls(ran.gives(1, "error")).iter().any(|it| it == "0 open ok"),
        "{ran:?}"
    );
}

fn random_orders_add_ranks() {
    job("--faults race", "three_arrivals", "").gives(0, "pass");
    let ran = job("--faults race --depth random --budget 5m", "three_arrivals", "");
    replays(ran.gives(1, "error").says("no slot is left").says("rank 2"));
}
