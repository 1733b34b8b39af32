//! `forkcheck sweep`, on planted locks and on the real compilers.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::project::{Project, Ran, fixture};

crate::tests! {
    glibcs_lock_on_exit_handlers_is_found: "python3";
    a_microsecond_window_is_found_every_time: "python3", "cc", "speed";
    at_fork_handlers_are_told_right_from_wrong: "python3", "cc", "speed";
    each_kind_of_lock_is_grouped_by_what_blocks: "python3", "cc";
    pythons_locks_are_seen: "python3";
    a_lock_that_outlasts_the_gil_is_tried: "python3", "cc";
    a_free_threaded_python_is_swept: "time", "micromamba", "cc";
    a_site_is_blamed_only_if_it_fails_alone: "python3";
    known_findings_and_junit_apply: "python3", "speed";
    what_cannot_be_swept_is_refused: "python3";
    a_fork_that_fails_unaimed_blames_no_site;
    nvrtcs_locks_are_found_and_replay: "nvrtc@12.9.86", "time";
    tritons_locks_are_found: "triton@3.9.0";
    tritons_sites_are_stable_and_replay: "time";
    tritons_first_compile_holds_an_import_lock: "time";
}

fn sweep(project: &Project, line: &str) -> Ran {
    project.forkcheck(&format!("sweep --json report.json -s {line}"))
}

fn planted(project: &Project) -> impl Fn(&str) -> Ran {
    let library = project.library("locks", &[]);
    move |options| sweep(project, &format!("{},library={library},{options}", fixture("locks.py")))
}

fn list<'a>(ran: &'a Ran, key: &str) -> &'a [Value] {
    ran.json[key].as_array().unwrap()
}

/// The status, and the verdict of each site that was tried. A guarded one is marked.
#[track_caller]
pub fn gives(ran: &Ran, code: i32, verdicts: &str, locks: usize) {
    let tried = list(ran, "sites").iter().filter(|site| site["verdict"] != "skipped");
    let word = |site: &Value| match site["guarded"] == true {
        true => format!("guarded-{}", site["verdict"].as_str().unwrap()),
        false => site["verdict"].as_str().unwrap().to_owned(),
    };
    let found = (ran.code, Vec::from_iter(tried.map(word)).join(" "), list(ran, "locks").len());
    assert_eq!(found, (Some(code), verdicts.to_owned(), locks), "{ran:?}");
    assert_eq!(ran.json["format"], 1);
    ran.omits("fork-safe").says("cannot see");
}

fn a_microsecond_window_is_found_every_time() {
    let project = Project::new();
    let sweep = planted(&project);
    let first = sweep("native=mutex");
    first
        .says("another of its threads held the lock")
        .says("pthread_mutex_lock")
        .says("1 site tried");
    for _ in 0..20 {
        let again = sweep("native=mutex");
        gives(&again, 1, "deadlock", 1);
        assert_eq!(again.json["sites"], first.json["sites"]);
    }
}

fn at_fork_handlers_are_told_right_from_wrong() {
    let project = Project::new();
    let sweep = planted(&project);
    gives(sweep("native=mutex,setup=guard_table").says("safe  an at-fork"), 0, "guarded-pass", 0);
    gives(&sweep("native=nested,setup=guard_inner+guard_table"), 0, "guarded-pass guarded-pass", 0);
    // Each of the two kernels forks at one site, and passes the rest inside the guarded lock.
    let deep = sweep("native=two_inside,setup=guard_table");
    gives(
        deep.says("skipped 1 site: it was reached only inside"),
        0,
        "guarded-pass guarded-pass",
        0,
    );
    // The thread must stop before the next lock, or the guarded one is blamed for it.
    gives(&sweep("native=one_then_another,setup=guard_table"), 1, "guarded-pass deadlock", 1);
    gives(&sweep("native=mutex,setup=spin_for_table"), 0, "guarded-pass", 0);
    gives(
        sweep("native=mutex,setup=drain_table").says("frees it before the fork").omits("safe"),
        1,
        "deadlock",
        1,
    );
    gives(&sweep("native=rwlock,setup=drain_registry"), 1, "deadlock deadlock", 1);
    gives(sweep("native=mutex,setup=drain_table+renew_in_child").omits("safe"), 0, "pass", 0);
    // A handler that is only slow guards nothing.
    gives(&sweep("native=mutex,setup=dawdle_in_fork"), 1, "deadlock", 1);
    gives(&sweep("native=mutex,setup=sleep_in_fork"), 1, "deadlock", 1);
    // Handlers that take the locks in the other order stop the parent itself.
    let crossed = sweep("native=nested,setup=guard_table+guard_inner");
    gives(crossed.says("parent stopped for good in `fork`"), 1, "deadlock guarded-pass", 1);
    gives(&sweep("native=nested,setup=renew_in_child"), 1, "pass wrong-result", 1);
}

fn each_kind_of_lock_is_grouped_by_what_blocks() {
    let project = Project::new();
    let sweep = planted(&project);
    gives(&sweep("native=nested"), 1, "deadlock deadlock", 1);
    gives(&sweep("native=rwlock"), 1, "deadlock deadlock", 1);
    gives(&sweep("native=on_heap"), 1, "deadlock deadlock", 2);
    gives(&sweep("native=private_lock"), 0, "pass", 0);
    gives(
        sweep("native=mutex,gil=held").says("held the GIL").says("none could be judged"),
        2,
        "",
        0,
    );
    gives(&sweep("native=kept_past_gil,gil=held"), 1, "deadlock", 1);
    assert_eq!(list(&sweep("native=on_a_worker"), "locks").len(), 1);
    // glibc runs an interrupted initialiser again in the child.
    let cold = sweep("native=on_heap --cold");
    let once = list(&cold, "sites").iter().find(|s| s["kind"] == "once" && s["verdict"] == "pass");
    assert!(once.is_some() && cold.code == Some(1), "{cold:?}");
}

fn pythons_locks_are_seen() {
    let project = Project::new();
    let sweep = |options: &str| sweep(&project, &format!("{},own={options}", fixture("locks.py")));
    gives(sweep("lock").says("a Python Lock, taken in lock"), 1, "deadlock", 1);
    gives(&sweep("guarded_lock"), 0, "guarded-pass", 0);
    gives(sweep("drained_lock").says("frees it before the fork"), 1, "deadlock", 1);
    gives(&sweep("striped"), 1, "deadlock", 1);
    gives(&sweep("second_of_two"), 1, "pass deadlock", 1);
    // A child that waits for the parked thread's file lock is healthy.
    gives(&sweep("file_lock -j 1"), 0, "pass pass", 0);
    gives(&sweep("lazy_import"), 0, "", 0);
    let cold = sweep("lazy_import --cold");
    assert_eq!(list(cold.says("the import lock of `colorsys`"), "locks").len(), 1, "{cold:?}");
}

/// `python` is empty, or a further option of the subject.
fn sweep_around_the_gil(project: &Project, python: &str) {
    let sweep = planted(project);
    gives(&sweep(&format!("native=mutex{python}")), 1, "deadlock", 1);
    gives(&sweep(&format!("native=mutex,gil=held{python}")), 2, "", 0);
    gives(&sweep(&format!("native=mutex,subinterpreter=1{python}")), 1, "deadlock", 1);
    gives(&sweep(&format!("own=drained_lock{python}")), 1, "deadlock", 1);
    for lock in ["table", "registry", "slots"] {
        for across in ["sleep", "loop"] {
            gives(
                &sweep(&format!("hold={lock},across={across},gil=held{python}")),
                1,
                "deadlock",
                1,
            );
        }
    }
}

fn a_lock_that_outlasts_the_gil_is_tried() {
    sweep_around_the_gil(&Project::new(), "");
}

fn a_free_threaded_python_is_swept() {
    let python = crate::pythons::install("python-freethreading=3.14");
    sweep_around_the_gil(&Project::new(), &format!(",python={}", python.display()));
}

fn a_site_is_blamed_only_if_it_fails_alone() {
    let project = Project::new();
    let ran = sweep(
        &project,
        &format!("{},own=wedges_with_shared_semaphore --timeout 2s", fixture("locks.py")),
    );
    gives(ran.says("not blamed: 1 site"), 1, "deadlock pass", 1);
}

fn known_findings_and_junit_apply() {
    let project = Project::new();
    project.write("a.py", std::fs::read(fixture("locks.py")).unwrap());
    let sweep = |flags| sweep(&project, &format!("a.py,own=second_of_two --junit out.xml {flags}"));
    sweep("").exits(1);
    assert!(
        project.read("out.xml").contains(r#"tests="2" failures="1""#),
        "{}",
        project.read("out.xml")
    );
    sweep("--accept").exits(0).says("1 known finding added");
    sweep("").exits(0).says("known deadlock: a Python Lock, taken in second_of_two (a.py)");
    assert!(project.read("out.xml").contains(r#"failures="0""#));
    sweep("--cold").omits("known").omits("unexpected");
    // An edit moves the lock's line, and leaves its cause.
    project.write("a.py", format!("\n\n{}", project.read("a.py")));
    sweep("").exits(0);
    let two_locks =
        "OTHER = threading.Lock()\ndef second_of_two():\n with LOCK: pass\n with OTHER: pass\n";
    project.write("a.py", project.read("a.py") + two_locks);
    sweep("").exits(1).says("known deadlock");
    project.write("a.py", project.read("a.py") + "second_of_two = lock\n");
    sweep("").exits(1);
    project.write("a.py", project.read("a.py") + "second_of_two = guarded_lock\n");
    sweep("").exits(1).says("unexpected pass");
    sweep("--accept").exits(0).says("1 removed");
}

fn what_cannot_be_swept_is_refused() {
    let (project, adapter) = (Project::new(), fixture("locks.py"));
    for (line, cause) in [
        (format!("{adapter},own=main_thread_only"), "only on the main thread"),
        (format!("{adapter},own=lock --site 0123456789"), "no thread reached"),
        (format!("{adapter},own=lock --site 12"), "10 hexadecimal digits"),
        (format!("{adapter},own=absent"), "the control failed"),
        ("triton,python=/bin/false".to_owned(), "cannot sweep"),
    ] {
        assert_eq!(sweep(&project, &line).says(cause).code, Some(2));
    }
}

fn a_fork_that_fails_unaimed_blames_no_site() {
    let ran = sweep(&Project::new(), "wasmtime");
    gives(ran.says("no lock aimed at").says("rayon"), 1, "", 0);
    assert_eq!(ran.json["unaimed"]["verdict"], "deadlock");
}

/// Sweeps twice, replays each finding as it was printed, and returns the first sweep.
fn twice_and_replayed(subject: &str) -> Ran {
    let project = Project::new();
    let (first, second) = (sweep(&project, subject), sweep(&project, subject));
    let verdicts = |ran: &Ran| -> BTreeMap<String, Value> {
        list(ran, "sites")
            .iter()
            .map(|site| (site["id"].to_string(), site["verdict"].clone()))
            .collect()
    };
    assert_eq!(verdicts(&first), verdicts(&second));
    let locks = |ran: &Ran| Vec::from_iter(list(ran, "locks").iter().map(|l| l["id"].clone()));
    assert_eq!(locks(&first), locks(&second));
    let replays = Vec::from_iter(
        first.out.lines().filter_map(|line| line.trim().strip_prefix("replay: forkcheck ")),
    );
    assert_eq!(replays.len(), list(&first, "locks").len());
    for replay in replays {
        gives(&project.forkcheck(&format!("{replay} --json report.json")), 1, "deadlock", 1);
    }
    first
}

fn native_locks(ran: &Ran) -> usize {
    list(ran, "locks").iter().filter(|lock| lock["kind"] == "mutex").count()
}

fn nvrtcs_locks_are_found_and_replay() {
    let ran = twice_and_replayed("nvrtc@12.9.86");
    assert!(native_locks(ran.says("nvrtcCompileProgram")) >= 5, "{ran:?}");
    // No site is a lock that forkcheck's own thread takes.
    for site in list(&ran, "sites") {
        let about = site["about"].as_str().unwrap();
        assert!(about.contains("libnvrtc") || about.contains("localtime_r"), "{site}");
    }
}

fn tritons_sites_are_stable_and_replay() {
    twice_and_replayed("triton@3.9.0").exits(1);
}

fn tritons_locks_are_found() {
    let ran = sweep(&Project::new(), "triton@3.9.0");
    assert!(native_locks(ran.says("a Python RLock, taken in cache_key")) >= 5, "{ran:?}");
}

fn tritons_first_compile_holds_an_import_lock() {
    let ran = sweep(&Project::new(), "triton@3.9.0 --cold");
    ran.says("the import lock of `triton.compiler.")
        .says("taken in cache_key")
        .says("the guard of a static");
    assert!(native_locks(&ran) >= 5, "{ran:?}");
}

fn glibcs_lock_on_exit_handlers_is_found() {
    let ran = Project::new().forkcheck(&format!("sweep -s {}", fixture("exit_handlers.py")));
    ran.exits(1).says("an atomic lock").says("__cxa_atexit").says("1 failed on 1 lock");
}
