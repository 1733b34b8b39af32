//! The racy cases and the cache cases, on planted faults and on the real compilers.

use crate::project::{Project, fixture};

crate::tests! {
    a_racy_case_gives_its_rate_and_replays: "python3", "speed";
    a_subject_bound_to_its_main_thread_is_skipped: "python3";
    each_fault_of_a_cache_is_found_by_its_own_case: "python3", "speed";
    a_cache_is_found_without_ptrace_and_through_an_option: "python3", "speed";
    no_cache_is_no_pass: "python3";
    tags_choose_cases;
    nvrtc_deadlocks_when_forked_mid_compile: "nvrtc@12.9.86", "speed";
    nvrtc_cannot_share_its_precompiled_headers: "nvrtc@12.9.86", "speed";
    triton_hands_back_half_a_cubin: "time";
}

fn a_racy_case_gives_its_rate_and_replays() {
    let project = Project::new();
    let line = |own| format!("fork-mid-compile --start fork -s {},own={own}", fixture("locks.py"));
    let ran = project.run(&line("long_lock"));
    ran.gives(1, "deadlock").says("runs failed, so the rate is");
    let replay = ran.first()["replay"].as_str().unwrap().strip_prefix("forkcheck run ").unwrap();
    let again = project.run(replay);
    again.gives(1, "deadlock");
    assert_eq!(again.first()["moments"][3].as_f64().unwrap(), ran.first()["moments"][3]);
    // The case's own second thread is no hazard.
    let clean =
        project.run(&format!("{} --repeat 10 --seed 1 --deny hazards", line("guarded_lock")));
    clean.gives(0, "pass").says("no failure in 10 runs, which could have missed a rate below 26%");
    let other = project.run(&format!("{} --repeat 1 --seed 2", line("guarded_lock")));
    assert_ne!(other.first()["moments"][0], clean.first()["moments"][0]);
}

fn a_subject_bound_to_its_main_thread_is_skipped() {
    let line = |own| format!("fork-mid-compile --start fork -s {},own={own}", fixture("locks.py"));
    Project::new()
        .run(&line("main_thread_only"))
        .gives(2, "skipped")
        .says("only on the main thread");
    Project::new().run(&line("bound_to_first_thread")).gives(2, "skipped");
    Project::new().run(&line("absent")).gives(2, "broken");
}

fn each_fault_of_a_cache_is_found_by_its_own_case() {
    let run = |kind: &str, cases: &str| {
        Project::new().run(&format!(
            "{cases} --start spawn --seed 1 -s {},cache={kind}",
            fixture("cached.py")
        ))
    };
    run("sound", "--tag cache --repeat 8")
        .gives(0, "pass pass pass pass pass")
        .says("no failure in 8 runs, which tried each place in the compile")
        .says("binaries were compared");
    run("in-place", "shared-cache-race writer-killed --repeat 8")
        .gives(1, "wrong-result wrong-result")
        .says("writer was killed at write");
    run("brittle", "cache-deleted-mid-compile --repeat 8")
        .gives(1, "error")
        .says("the cache was deleted at write");
    run("stale-lock", "writer-killed --repeat 4").gives(1, "deadlock").at("reader", "compile sub");
    let damaged = run("unchecked", "cache-truncated");
    damaged.gives(1, "wrong-result").says("`sub-0.bin` cut in half").says("`sub-0.bin` emptied");
    assert_eq!(damaged.first()["damage"][1]["verdict"], "error");
    run("random", "cache-truncated").gives(0, "pass").omits("binaries were compared");
}

fn a_cache_is_found_without_ptrace_and_through_an_option() {
    let subject = format!("{},cache=unchecked,folder={{cache}}", fixture("cached.py"));
    let line = format!(
        "cache-truncated writer-killed shared-cache-race --start spawn --repeat 2 --no-trace -s {subject}"
    );
    Project::new().run(&line).gives(1, "wrong-result pass pass");
}

fn no_cache_is_no_pass() {
    let ran = Project::new()
        .run(&format!("--tag cache --start spawn -s {},own=lock", fixture("locks.py")));
    ran.gives(2, "skipped skipped skipped skipped skipped").says("writes no cache");
}

fn tags_choose_cases() {
    let project = Project::new();
    project.write("own.toml", "tags = ['Mine']\nracy = true\nsteps = ['parent: release']");
    let ran = project.run("own.toml grandchild --tag mine --start fork");
    assert_eq!(ran.gives(0, "pass").first()["runs"], 20);
    project
        .run("owner-killed cache-truncated --start fork")
        .gives(0, "pass")
        .says("that start: cache-truncated");
    project.run("--tag cahce").gives(2, "").says("did you mean `cache`?");
}

fn nvrtc_deadlocks_when_forked_mid_compile() {
    let ran =
        Project::new().run("fork-mid-compile -s nvrtc@12.9.86 --start fork,spawn --repeat 30");
    // A rare fork leaves the child spinning. That run is a timeout, and may be the first to fail.
    ran.exits(1).says("it can never wake").says("libnvrtc").says("no failure in 30 runs");
    assert_eq!(ran.json["results"][1]["verdict"], "pass", "{ran:?}");
}

fn nvrtc_cannot_share_its_precompiled_headers() {
    let line = "shared-cache-race --start spawn --repeat 16 -s nvrtc@12.9.86,flag=--pch,flag=--pch-dir={cache}";
    let ran = Project::new().run(line);
    // A header that is replaced while it is mapped crashes the reader instead.
    assert!(["error", "crash"].contains(&ran.first()["verdict"].as_str().unwrap()), "{ran:?}");
}

fn triton_hands_back_half_a_cubin() {
    let ran = Project::new().run("cache-truncated -s triton@3.9.0");
    ran.gives(1, "wrong-result")
        .says("sub.cubin` cut in half: its binary")
        .says("`sub.json` cut in half: json.");
}
