//! No file of the user's is lost, and no failure to write one goes unsaid.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::project::{PROGRAM, Project, eventually, fixture};

crate::tests! {
    accepts_at_once_keep_every_entry: "python3", "speed";
    accept_keeps_the_owner_and_stays_within_the_limit;
    a_report_never_replaces_an_input;
    an_init_that_fails_can_be_run_again;
    a_killed_precompile_leaves_only_whole_artifacts: "python3", "speed";
    a_failed_write_to_standard_output_is_an_error;
}

const FAILING: &str = "run compile-after-parent --start fork -s wasmtime --accept";

fn accepts_at_once_keep_every_entry() {
    let project = Project::new();
    // A long file takes long to rewrite.
    project.write("forkcheck.toml", "# a comment\n".repeat(20_000));
    let start = |number| {
        let subject = format!("{},fault=error,number={number}", fixture("faulty.py"));
        project.start(
            &mut project
                .command(&format!("run compile-in-child --start fork --accept -s {subject}")),
        )
    };
    for running in Vec::from_iter((0..8).map(start)) {
        running.wait().exits(0);
    }
    assert_eq!(project.read("forkcheck.toml").matches("[[known]]").count(), 8);
    assert!(!project.path(".forkcheck-lock").exists());
}

fn accept_keeps_the_owner_and_stays_within_the_limit() {
    let project = Project::new();
    let (file, nearly_full) =
        (project.path("forkcheck.toml"), format!("#{}\n", "x".repeat((1 << 20) - 50)));
    project
        .write("forkcheck.toml", &nearly_full)
        .forkcheck(FAILING)
        .exits(2)
        .says("over the limit of 1 MiB");
    assert!(project.read("forkcheck.toml") == nearly_full);

    project.write("forkcheck.toml", "");
    fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    // Only root can give a file away.
    let _ = std::os::unix::fs::chown(&file, Some(61_234), Some(61_235));
    let facts = || file.metadata().map(|file| (file.uid(), file.gid(), file.mode())).unwrap();
    let before = facts();
    project.forkcheck(FAILING).exits(0).says("1 known finding added");
    assert_eq!(facts(), before);
}

fn a_report_never_replaces_an_input() {
    let project = Project::new();
    project.case("one", "parent: compile k.wat").write("k.wat", "(module)").write("a.py", "# mine");
    project.write("forkcheck.toml", "# mine");
    std::os::unix::fs::symlink("one.toml", project.path("link.json")).unwrap();
    let inputs = || ["one.toml", "k.wat", "a.py", "forkcheck.toml"].map(|name| project.read(name));
    let before = inputs();
    for line in [
        "run one.toml --json one.toml",
        "run one.toml --json link.json",
        "run one.toml --junit ./forkcheck.toml",
        "run one.toml --html k.wat",
        "run -s a.py --markdown a.py",
        "sweep -s a.py --junit a.py",
        "run one.toml --json a.py",
        "watch --json one.toml -- cat one.toml",
        "compare wasmtime a.py one.toml --json one.toml",
        "bisect one.toml -s triton --from 3.0.0 --json forkcheck.toml",
    ] {
        project.forkcheck(line).exits(2).says("would be overwritten");
    }
    assert_eq!(inputs(), before);
}

fn an_init_that_fails_can_be_run_again() {
    let project = Project::new();
    // With no room for any file, each write fails as on a full disk.
    let full = format!("-c 'trap \"\" XFSZ; ulimit -f 0; exec {PROGRAM} init'");
    project.finish(&mut project.command_of("bash", &full)).exits(2);
    assert!(!project.path("forkcheck.toml").exists() && !project.path("adapter.py").exists());
    project.forkcheck("init").exits(0);
}

fn a_killed_precompile_leaves_only_whole_artifacts() {
    let project = Project::new();
    project
        .write("k.txt", "x")
        .write("a.py", "compile = load = repr\ndef dump(artifact): return bytes(2 << 20)\n");
    let values = Vec::from_iter((0..200).map(|value| value.to_string())).join(",");
    for round in 0..5 {
        let out = project.path(&format!("out{round}"));
        let names = || {
            Vec::from_iter(out.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()))
        };
        let line = format!("precompile k.txt -s a.py -D N={values} --out out{round}");
        let running = project.start(&mut project.command(&line));
        eventually("a few files", Duration::from_secs(60), || names().len() > round + 1);
        running.signal(Signal::SIGKILL);
        running.wait();
        for path in names() {
            forkcheck::Artifact::open(&path).unwrap();
            assert_eq!(path.extension().unwrap(), "fka");
        }
    }
}

fn a_failed_write_to_standard_output_is_an_error() {
    let project = Project::new();
    for line in ["run owner-killed --start fork", "list", "--help", "completions bash"] {
        let ran =
            project.command(line).stdout(File::create("/dev/full").unwrap()).output().unwrap();
        let said = String::from_utf8(ran.stderr).unwrap();
        assert!(ran.status.code() == Some(2) && said.contains("standard output"), "{line}: {said}");
    }
}
