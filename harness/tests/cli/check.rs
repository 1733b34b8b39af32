//! `forkcheck check`, on programs that are given no option.

use std::process::Command;

use crate::explore::python;
use crate::plugin::{self, with_fixture};
use crate::project::{Project, Ran, fixture};

crate::tests! {
    a_lock_is_one_finding_whichever_run_meets_it: "python3";
    a_check_that_does_not_apply_is_skipped: "python3";
    a_program_that_never_ends_well_gets_no_pass: "python3", "speed";
    a_gpu_is_faked_only_for_a_program_that_asks: "python3", "no-gpu";
    a_cache_is_found_wherever_the_program_keeps_it: "python3", "speed";
    a_filled_cache_is_tried_cold_and_left_as_it_was: "python3", "speed";
    results_are_not_taken_for_a_cache: "python3", "speed";
    two_races_with_one_error_are_both_named: "python3", "speed";
    a_whole_entry_may_be_shorter_than_the_clean_one: "python3";
    a_long_job_is_stopped_and_still_checked: "python3", "speed";
    a_budget_that_cuts_a_check_is_a_gap: "python3";
    every_way_in_leads_to_check;
    the_commands_of_a_project_are_its_tests: "python3", "pytest";
}

pub fn project() -> Project {
    let project = with_fixture("programs.py");
    project.write("caching.py", std::fs::read(fixture("caching.py")).unwrap());
    project
}

/// The home folder is within the project.
pub fn command(project: &Project, line: &str) -> Command {
    let mut command = project.command(line);
    command.env("HOME", project.write("home/.profile", "").path("home"));
    command.env_remove("XDG_CACHE_HOME").env_remove("CUDA_VISIBLE_DEVICES");
    command
}

pub fn check(project: &Project, flags: &str, program: &str) -> Ran {
    let script = if program.starts_with("caches") { "-S caching.py" } else { "programs.py" };
    let line = format!("check --json report.json {flags} -- {} {script} {program}", python());
    project.finish(&mut command(project, &line))
}

const NO_CACHE: &str = "skipped skipped skipped";

fn a_lock_is_one_finding_whichever_run_meets_it() {
    let project = project();
    let ran = check(&project, "--html page.html --junit junit.xml", "sometimes_hangs");
    ran.gives(1, &format!("pass deadlock {NO_CACHE}")).says("taken in count (programs.py:");
    ran.says("1 fork beside threads")
        .says("locks at a fork    deadlock")
        .says("1 pass, 1 deadlock in");
    assert!(ran.err.contains("found after"), "{ran:?}");
    let page = project.read("page.html");
    assert_eq!(page.matches("<section").count(), 1);
    assert!(
        page.contains(r##"locks at a fork</th><td class="fault"><a href="#result-1">deadlock"##)
    );
    assert!(project.read("junit.xml").contains("<failure"));
    let saved = project.write("saved.json", ran.json.to_string()).forkcheck("report saved.json");
    saved.exits(1).says("locks at a fork    deadlock").says("Python 3.");

    // What `check` has accepted is known to `sweep`.
    check(&project, "--accept", "sometimes_hangs").exits(0).says("1 known finding added");
    project.forkcheck(&format!("sweep -- {} programs.py sometimes_hangs", python())).exits(0);
    check(&project, "", "guarded").gives(0, &format!("pass pass {NO_CACHE}"));
}

fn a_check_that_does_not_apply_is_skipped() {
    let ran = check(&project(), "", "starts_a_daemon");
    ran.gives(0, &format!("pass skipped {NO_CACHE}")).says("it made no fork beside a thread");
    ran.says("it filled no cache").omits("faked");
    check(&project(), "", "child_crashes").gives(1, &format!("crash skipped {NO_CACHE}"));
}

fn a_program_that_never_ends_well_gets_no_pass() {
    let project = project();
    check(&project, "", "always_hangs").exits(1).says("with LOCK:").says("3 of 3 runs");
    check(&project, "--accept", "always_hangs").exits(0);
    check(&project, "", "always_hangs").exits(0).says("deadlock (known)");
    assert!(project.read("forkcheck.toml").contains("no-clean-run"));
    check(&project, "", "no_such_program").exits(2).says("it fails by itself").says("KeyError");
    let in_worker = check(&project, "", "fails_in_a_worker");
    in_worker.exits(1).says("after it had started 1 worker");
    in_worker.says("its traceback leads to:\n    parse_count  ");
    let polls = check(&project, "--timeout 1s", "polls_for_a_lock_file");
    polls.exits(1).says("timeout").says("build.lock");
    assert!(!project.path("build.lock").exists());
}

fn a_gpu_is_faked_only_for_a_program_that_asks() {
    let ran = check(&project(), "", "uses_cuda_in_a_fork");
    ran.exits(1).says("on a faked GPU").says("driver.cuInit(0)").says("cuCtxSynchronize");
    check(&project(), "", "needs_two_gpus").exits(0).says("on 8 faked GPUs");
}

fn a_cache_is_found_wherever_the_program_keeps_it() {
    for (folder, shown) in [
        ("'$XDG_CACHE_HOME/tables'", "`xdg/tables` stands for your `~/.cache/tables`"),
        ("'$HOME/.tables'", "a cache in ~/.tables"),
        ("'$TMPDIR/tables'", "a cache in $TMPDIR/tables"),
        (".", "a cache in ./table.txt"),
    ] {
        let project = project();
        let ran = check(&project, "", &format!("caches_in_place {folder}"));
        ran.exits(1).says(shown).says("ValueError").says("table.txt: ok (now empty)");
        assert_eq!(ran.out.matches("\n  replay: ").count(), 1, "{ran:?}");
        assert!(!project.path("home/.tables").exists() && !project.path("table.txt").exists());

        let replay = ran.json["findings"][0]["replay"].as_str().unwrap();
        let again = &mut command(&project, replay.strip_prefix("forkcheck ").unwrap());
        project.finish(again).exits(1).says("ValueError");
    }
}

fn a_filled_cache_is_tried_cold_and_left_as_it_was() {
    let (project, elsewhere) = (project(), tempfile::tempdir().unwrap());
    for folder in [project.path("home/.cache/tables"), elsewhere.path().join("tables")] {
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("table.txt"), "123 ").unwrap();
        let program = format!("caches_in_place {}", folder.display());
        check(&project, "--fs nfs", &program).exits(1).says("shared cache, NFS");
        assert_eq!(std::fs::read_to_string(folder.join("table.txt")).unwrap(), "123 ");
        assert_eq!(folder.read_dir().unwrap().count(), 1);
    }
    project.forkcheck("explore --cache . -- true").exits(2).says("holds the working directory");
}

fn results_are_not_taken_for_a_cache() {
    let project = project();
    let ran = check(&project, "--budget 3s", "caches_and_resumes build");
    assert!(matches!(ran.code, Some(0 | 3)), "{ran:?}");
    ran.says(": no fork beside threads, a cache in ./build\n").says("it changed").omits("replay");
    check(&project, "", "caches_code").exits(1).says("a cache in ./generated.c");
    check(&project, "", "caches_nothing").exits(1).says("an empty cache").says("FileExistsError");
    check(&project, "", "caches_nothing_safely").exits(0).says("an empty cache");
    assert!(!project.path("state.txt").exists() && !project.path("build").exists());
}

fn two_races_with_one_error_are_both_named() {
    let line = format!("explore --faults race --depth bounded -- {} -S caching.py", python());
    let ran = project().forkcheck(&format!("{line} caches_and_cleans_up {{cache}}"));
    ran.exits(1).says("another process removes the file by").says("os.rename(").says("os.unlink(");
}

fn a_whole_entry_may_be_shorter_than_the_clean_one() {
    let line =
        format!("explore --faults race,kill --depth first-pass -- {} -S caching.py", python());
    project().forkcheck(&format!("{line} caches_less_after_another {{cache}}")).exits(0);
}

fn a_long_job_is_stopped_and_still_checked() {
    let ran = check(&project(), "--stop-after 3s", "serves_for_ever");
    ran.exits(1).says("was stopped after").says("taken in count").says("sweep --stop-after 3s");
    let line = format!("--stop-after 1s --faults kill --depth first-pass -- {}", python());
    let line = format!("explore {line} -S caching.py caches_for_ever {{cache}}");
    project().forkcheck(&line).exits(1).says("ValueError");
}

fn a_budget_that_cuts_a_check_is_a_gap() {
    check(&project(), "--budget 1ms", "guarded").exits(3).says("the budget had run out");
    check(&project(), "--budget 1ms", "caches_whole {cache}").exits(3).says("the budget left out");
    check(&project(), "--in-place", "caches_whole build")
        .exits(3)
        .says("may keep a cache in `build`");
}

fn every_way_in_leads_to_check() {
    let project = Project::new();
    for line in ["x.py -n 2", "run -- x.py -n 2", "check x.py -n 2"] {
        project.forkcheck(line).exits(2).says("forkcheck check -- python x.py -n 2");
    }
    for line in ["sh -c true", "run -- sh -c true"] {
        project.forkcheck(line).exits(2).says("forkcheck check -- sh -c true");
    }
    project.forkcheck("").exits(2).says("Start with: forkcheck check -- ");
    project.forkcheck("check").exits(2).says("no command was given");
    project.forkcheck("check true").exits(0);
    project.forkcheck("check -s wasmtime").exits(2).says("`forkcheck run` checks");
}

fn the_commands_of_a_project_are_its_tests() {
    let project = project();
    let table = |name| format!("[[command]]\nrun = '{} programs.py {name}'\n", python());
    project.write("forkcheck.toml", table("count") + &table("child_crashes"));
    let ran = project.forkcheck("check --json report.json");
    ran.gives(1, &format!("pass skipped {NO_CACHE} crash skipped {NO_CACHE}"));
    project.forkcheck("run").exits(2).says("`forkcheck check` checks those commands");
    let pytest = plugin::finish(
        &project,
        &mut plugin::command(&project, "pytest", "--forkcheck forkcheck.toml"),
    );
    pytest.exits(1).says("1 failed, 1 passed").says("SIGSEGV");

    // The commands run in the folder of their file.
    let elsewhere = project.write("part/empty", "").path("part");
    let ran =
        project.finish(project.command("check --config ../forkcheck.toml").current_dir(elsewhere));
    ran.exits(1).says("SIGSEGV").says("replay: cd ");
    for (command, why) in
        [("a && b", "sh -c"), ("A=1 a", "put `env`"), ("", "is empty"), ("a \"b", "not closed")]
    {
        project.write("forkcheck.toml", format!("[[command]]\nrun = '{command}'"));
        project.forkcheck("check").exits(2).says(why).says("forkcheck.toml:2");
    }
}
