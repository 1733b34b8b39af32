//! `explore`, on planted flaws in plain scripts, and on the real compilers.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::project::{Project, Ran, fixture};

crate::tests! {
    a_sound_cache_passes_everything: "python3", "speed";
    a_sound_cache_passes_on_three_ranks: "python3", "time";
    a_flaw_of_each_kind_is_found_and_replays: "python3", "speed";
    a_lock_file_names_its_killed_owner: "python3", "speed";
    a_cache_that_stops_working_is_a_miss: "python3", "speed";
    an_honest_error_and_a_warning_are_hazards: "python3", "speed";
    a_finding_says_what_it_needs_of_nfs: "python3", "time";
    the_model_agrees_with_a_real_nfs: "python3", "speed";
    the_helpers_of_a_shell_script_are_ordered_too: "speed";
    a_command_that_writes_elsewhere_gets_no_verdict;
    a_budget_says_what_it_left_out: "python3";
    findings_can_be_known_and_shards_merge: "speed";
    an_interrupt_leaves_nothing_and_claims_nothing: "speed";
    bad_input_is_refused;
    an_adapter_is_explored_in_forks: "python3", "speed";
    a_key_may_hold_the_path_of_the_cache: "python3";
    tritons_read_goes_stale_on_nfs: "triton@3.9.0";
    nvrtc_loses_its_header_to_another_rank: "nvrtc@12.9.86", "speed";
    tritons_stale_read_replays_100_times: "time";
}

/// Writes its entry in place, and trusts any entry that is there.
const IN_PLACE: &str =
    r#"-- sh -c 'e=$0/entry; [ -e "$e" ] || { echo one; echo two; } >"$e"; cat "$e"' {cache}"#;

/// Random orders would take all the time that is left, so a test has to ask for them.
pub fn explore(project: &Project, line: &str) -> Ran {
    let depth = if line.contains("--depth") { "" } else { "--depth bounded" };
    project.forkcheck(&format!("explore --json report.json {depth} {line}"))
}

/// The interpreter itself, as `python3` may be a script that takes longer than the job.
pub fn python() -> String {
    let ran = Project::new();
    let ran = ran.finish(&mut ran.command_of("python3", "-c 'import sys; print(sys.executable)'"));
    ran.out.trim().to_owned()
}

fn job(flaw: &str, flags: &str) -> Ran {
    let line = format!("{flags} -- {} -S {} {{cache}} {flaw}", python(), fixture("job.py"));
    explore(&Project::new(), &format!("--budget 5m {line}"))
}

/// The calls of the first finding, such as `1 read ESTALE`.
pub fn calls(ran: &Ran) -> Vec<String> {
    let operations = ran.json["findings"][0]["operations"].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    Vec::from_iter(
        operations
            .map(|it| format!("{} {} {}", it["rank"], text(&it["call"]), text(&it["result"]))),
    )
}

fn replay(project: &Project, ran: &Ran) -> Ran {
    let command = ran.json["findings"][0]["replay"].as_str().unwrap();
    explore(project, command.strip_prefix("forkcheck explore ").unwrap())
}

#[track_caller]
fn sound_cache_passes(flags: &str) {
    let ran = job("sound", &format!("{flags} --deny hazards"));
    ran.gives(0, "pass pass pass").says("up to 2 preemptions").omits("not checked");
    assert_eq!((&ran.json["complete"], &ran.json["format"]), (&true.into(), &1.into()));
}

fn a_sound_cache_passes_everything() {
    sound_cache_passes("");
    sound_cache_passes("--fs nfs,nolock");
    job("one-draft", "--faults race").gives(0, "pass");
}

fn a_sound_cache_passes_on_three_ranks() {
    sound_cache_passes("--fs nfs,nolock --ranks 3");
}

fn a_flaw_of_each_kind_is_found_and_replays() {
    for (flaw, fault, verdict, call) in [
        ("check-then-act", "race", "error", "0 mkdir EEXIST"),
        ("in-place", "race", "wrong-result", "1 read ok"),
        ("in-place", "kill", "wrong-result", "1 read ok"),
        ("ignores-errors", "errors", "wrong-result", "0 rename ok"),
    ] {
        let ran = job(flaw, &format!("--faults {fault}"));
        ran.gives(1, verdict).says("job.py:");
        assert_eq!(ran.json["findings"][0]["fault"], fault);
        assert!(calls(&ran).iter().any(|it| it == call), "{ran:?}");
        assert_eq!(calls(replay(&Project::new(), &ran).gives(1, verdict)), calls(&ran));
    }
}

fn a_lock_file_names_its_killed_owner() {
    let ran = job("lock-file", "--faults race,kill --timeout 3s");
    ran.gives(1, "pass timeout").says("rank 0 made `lock`, was killed by SIGKILL");
}

fn a_cache_that_stops_working_is_a_miss() {
    job("never-replaced", "--faults kill").gives(1, "cache-miss").says("does not recover");
    let tired = job("tires", "--faults kill --deny hazards --in-place");
    tired.exits(1).says("seems to miss even with no fault").says("hits could not be checked");
    assert_eq!(tired.json["complete"], false);
}

fn an_honest_error_and_a_warning_are_hazards() {
    let raised = job("check-then-act", "--faults errors");
    raised.gives(0, "pass").says("ENOSPC").says("the compile fails with that error");
    assert_eq!(raised.json["hazards"].as_array().unwrap().len(), 1, "{raised:?}");
    job("warns", "--faults errors --deny hazards").exits(1).says("warned, as no clean run does");
}

fn a_finding_says_what_it_needs_of_nfs() {
    let stale = job("trusts-reads", "--faults race --fs nfs --ranks 3");
    stale.gives(1, "error").says("ESTALE").says("it needs stale handles").says("NFS 3");
    job("other-device", "--faults race --fs nfs").gives(1, "error").says("EXDEV");
    job("one-draft", "--faults race --fs nfs,nolock").gives(1, "error").says("needs local locks");
}

fn the_model_agrees_with_a_real_nfs() {
    // Measured on Linux 6.1's server and client, with version 3 and `nolock`.
    const SEEN: &str = "\
read of a replaced file: ESTALE
fstat of it: ESTALE
a new open: new
its mapping: SIGBUS
stat of a new name: False
open of it: ENOENT
O_EXCL of it: EEXIST
mkdir of it: EEXIST
stat after that: True
stat after a write beside it: True
stat of a removed file: ok
open of it: ENOENT
read before the close: nothing
read after it: all
rmdir around an open file: ENOTEMPTY
a second O_EXCL: EEXIST
a second flock: ok
size after two appends: 4
rename into the cache: EXDEV";
    // Each id is the plain run of two ranks: under `nfs,nolock`, and under `nfs`.
    for (id, seen) in [("223f45", SEEN), ("221f63", &SEEN.replace("flock: ok", "flock: EAGAIN"))] {
        let project = Project::new();
        let line = format!(
            "--replay {id} --in-place -- {} -S {} {{cache}}",
            python(),
            fixture("nodes.py")
        );
        explore(&project, &line).gives(0, "pass");
        assert_eq!(project.read("seen.txt"), seen);
    }
}

fn the_helpers_of_a_shell_script_are_ordered_too() {
    let project = Project::new();
    let ran = explore(
        &project,
        &format!("--faults race --ranks 8 --budget 3s --html page.html {IN_PLACE}"),
    );
    ran.gives(1, "wrong-result").says("it needs 1 preemption").says("cat").omits("rank 2");
    assert!(project.read("page.html").contains(r#"<th scope="col">rank 1</th>"#));
    let sound =
        r#"-- sh -c 'e=$0/entry; [ -e $e ] || { echo one >$e.$$; mv $e.$$ $e; }; cat $e' {cache}"#;
    explore(&project, &format!("--faults race,kill {sound}")).gives(0, "pass pass");
}

fn a_command_that_writes_elsewhere_gets_no_verdict() {
    let project = Project::new();
    project.write("own/keep", "");
    let ran = explore(&project, "--faults kill -- sh -c 'echo entry >own/entry'");
    ran.gives(2, "broken").says("wrote nothing in the cache folder").says("/own instead");
    explore(&project, "--faults kill -- no-such-program").gives(2, "broken").says("cannot start");
}

fn a_budget_says_what_it_left_out() {
    let project = Project::new();
    // Each line is a class of its own, and each run takes a fifth of the budget.
    let makes =
        (0..40).map(|name| format!("open(path, 'a').close() if new(path := '{name}') else 0\n"));
    let head = "import os, sys, time
time.sleep(0.2)
os.chdir(sys.argv[1])
new = lambda path: not os.path.exists(path)\n";
    project.write("many.py", head.to_owned() + &String::from_iter(makes));
    let line = format!("--faults kill --budget 1s -- {} -S many.py {{cache}}", python());
    let ran = explore(&project, &line);
    ran.gives(3, "inconclusive").says("did not cover a kill at each change: the budget left out");
    assert_eq!(ran.json["gaps"][0]["kind"], "first-pass-cut");
    assert_eq!(ran.json["complete"], false);
}

fn findings_can_be_known_and_shards_merge() {
    let project = Project::new();
    for shard in 1..=2 {
        project.forkcheck(&format!(
            "explore --faults race,kill --shard {shard}/2 --json {shard}.json {IN_PLACE}"
        ));
    }
    project.forkcheck("report 1.json").exits(2).says("shard");
    project.forkcheck("report 1.json 2.json").exits(1).says("wrong-result").says("--replay");
    explore(&project, &format!("--faults race,kill --accept {IN_PLACE}")).exits(0);
    explore(&project, &format!("--faults race,kill {IN_PLACE}")).exits(0).says("(known)");
}

fn an_interrupt_leaves_nothing_and_claims_nothing() {
    let project = Project::new();
    let script = "for n in $(seq 400); do echo $n >>$0/log.$$; done; echo >>runs; [ $(wc -l <runs) -lt 30 ] || echo >many";
    let mut command = project
        .command("explore --json report.json --faults kill,race --budget 5m --in-place -- sh -c");
    let running = project.start(command.args([script, "{cache}"]));
    project.await_file("many");
    running.signal(Signal::SIGINT);
    assert_eq!(running.wait().exits(130).json["complete"], false);
    assert_eq!(project.leftovers(), [""; 0]);
}

fn bad_input_is_refused() {
    for (line, words) in [
        ("", "required"),
        ("-s wasmtime -- true", "cannot be used with"),
        ("--faults rcae -- true", "did you mean `race`?"),
        ("--fs ext4 -- true", "`nfs,nolock`"),
        ("--ranks 9 -- true", "1..=8"),
        ("--replay 223f46 -- true", "that is no id"),
    ] {
        explore(&Project::new(), line).exits(2).says(words);
    }
}

fn an_adapter_is_explored_in_forks() {
    let subject = |kind| format!("-s {},cache={kind} --budget 5m", fixture("cached.py"));
    explore(&Project::new(), &subject("sound")).gives(0, "pass pass pass");
    let ran = explore(&Project::new(), &subject("in-place"));
    ran.gives(1, "wrong-result wrong-result wrong-result").says("cached.py:");
}

fn a_key_may_hold_the_path_of_the_cache() {
    let adapter = "import hashlib, os
def compile(kernel):
    folder = os.environ['FORKCHECK_CACHE_DIR']
    path = folder + '/' + hashlib.sha256(f'{folder}{kernel.variant}'.encode()).hexdigest()
    if not os.path.exists(path):
        with open(path, 'w', buffering=1) as file:
            file.write('one\\n'), file.write('two\\n')
    assert open(path).read() == 'one\\ntwo\\n'";
    let project = Project::new();
    let ran =
        explore(project.write("keyed.py", adapter), "-s keyed.py --faults kill --depth first-pass");
    assert_eq!(ran.gives(1, "error").json["gaps"], serde_json::json!([]));
}

/// The search for this id depends on a budget, and so is left to the test of 100 replays.
fn tritons_read_goes_stale_on_nfs() {
    let ran = explore(&Project::new(), "-s triton@3.9.0 --replay 220101a7ff0008886c00cd");
    ran.gives(1, "error").says("it needs stale handles").says("triton/");
    assert!(calls(&ran).iter().any(|call| call.ends_with("ESTALE")), "{ran:?}");
}

fn nvrtc_loses_its_header_to_another_rank() {
    let line = "--faults race --budget 5s -s nvrtc@12.9.86,flag=--pch,flag=--pch-dir={cache}";
    explore(&Project::new(), line).exits(1).says("sub.pch: ENOENT").says("in nvrtcCompileProgram");
}

fn tritons_stale_read_replays_100_times() {
    let project = Project::new();
    let ran = explore(&project, "-s triton@3.9.0 --fs nfs --faults race --budget 60s");
    for _ in 0..100 {
        assert_eq!(calls(replay(&project, &ran).gives(1, "error")), calls(&ran));
    }
}
