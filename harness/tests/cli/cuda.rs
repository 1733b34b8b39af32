//! Who initialised CUDA before a fork, under `watch`.

use serde_json::json;

use crate::project::{PROGRAM, Project, Ran, fixture};

crate::tests! {
    the_first_lines_give_each_import: "python3";
    a_dependencys_call_is_put_down_to_the_users_import: "python3";
    every_way_to_cuinit_is_seen: "cc";
    a_fork_after_it_is_a_hazard_with_both_places: "python3";
    harmless_programs_have_no_hazard: "python3";
    a_child_that_uses_cuda_is_a_finding: "python3";
    a_failure_that_the_caller_expects_is_no_finding: "cc", "nvrtc@12.9.86";
    another_driver_is_watched_and_named: "python3", "cc";

    threads_at_a_fork_count_only_when_hazards_are_denied: "python3";
    a_denial_that_could_not_see_is_refused;
    the_truth_holds_for_the_driver_and_nvrtc: "nvrtc@12.4.127", "nvrtc@12.9.86", "nvrtc@13.0.88";
}

pub const PRELUDE: &str = "import ctypes, os, subprocess, sys, threading
cuda = ctypes.CDLL('libcuda.so.1')
def in_child(work):
    os.waitpid(os.fork() or (work(), os._exit(0)), 0)
";

/// `watch`, with no variable that hides the device.
fn watch(project: &Project, line: &str) -> Ran {
    let mut command = project.command(&format!("watch --json report.json {line}"));
    project.finish(command.env_remove("CUDA_VISIBLE_DEVICES"))
}

/// The script's first line is the fifth of its file.
fn faked(flags: &str, script: &str) -> Ran {
    let project = Project::new();
    project.write("app.py", format!("{PRELUDE}{script}"));
    watch(&project, &format!("--fake-gpu {flags} python3 app.py"))
}

fn with_library(folder: &str) -> Project {
    let project = Project::new();
    project
        .write(&format!("{folder}mylib/__init__.py"), "from . import ops")
        .write(&format!("{folder}mylib/ops.py"), "def load():\n    from . import gpu\nload()")
        .write(&format!("{folder}mylib/gpu.py"), format!("{PRELUDE}READY = cuda.cuInit(0) == 0"));
    project
}

fn the_first_lines_give_each_import() {
    let ran = watch(&with_library(""), "--fake-gpu --deny cuda-init python3 -c 'import mylib'");
    ran.gives(1, "pass error").says("the GPU was faked").says("move that call out of the import");
    let first = Vec::from_iter(ran.err.trim().lines().take(10)).join("\n");
    let places = ["gpu.py:5  READY", "<string>:1", "__init__.py:1", "ops.py:3", "ops.py:2"];
    let order = places.map(|place| first.find(place));
    assert!(order[0].is_some() && order.is_sorted(), "{ran:?}");
    assert_eq!(ran.json["cuda_inits"][0]["stack"]["native"][0]["function"], "cuInit");
    assert_eq!(ran.json["fake_gpu"], true);
}

fn a_dependencys_call_is_put_down_to_the_users_import() {
    let project = with_library("site-packages/");
    project.write(
        "app.py",
        "import sys\nsys.path.append(sys.path[0] + '/site-packages')\nimport mylib",
    );
    let ran = watch(&project, "--fake-gpu python3 app.py");
    let line = ran.err.lines().find(|line| line.contains("CUDA was initialised at"));
    assert!(line.is_some_and(|line| line.ends_with("app.py:3  import mylib")), "{ran:?}");
    ran.gives(0, "pass").says("  mylib/gpu.py:5");
}

fn with_linked_program() -> Project {
    let project = Project::new();
    project.forkcheck("pytest fake-gpu linked --fake-gpu").exits(0);
    let line = format!("-o reach {} -L linked/fake-gpu -lcuda -ldl", fixture("reach.c"));
    project.finish(&mut project.command_of("cc", &line)).exits(0);
    project
}

fn every_way_to_cuinit_is_seen() {
    let project = with_linked_program();
    let denied = |command: &str| watch(&project, &format!("--fake-gpu --deny cuda-init {command}"));
    for command in
        ["./reach linked", "./reach dlsym", "./reach address", "sh -c './reach linked; true'"]
    {
        denied(command).gives(1, "pass error").says("CUDA was initialised in main (reach)");
    }
    denied("env EARLY=1 ./reach none").gives(1, "pass error").says("in before_main (reach)");
    denied("./reach none").gives(0, "pass");
}

fn a_fork_after_it_is_a_hazard_with_both_places() {
    let script = "cuda.cuInit(0)\nfor _ in range(3): in_child(int)";
    let ran = faked("", script);
    ran.gives(0, "pass").says("app.py:5  cuda.cuInit(0)").says("then forked at").says("app.py:4");
    assert_eq!(ran.first()["hazards"].as_array().unwrap().len(), 1, "{ran:?}");
    faked("--deny hazards", script).gives(1, "pass");
    let project = Project::new();
    project.write("old.json", ran.json.to_string());
    project.forkcheck("report old.json").says("app.py:5").says("the GPU was faked");
}

fn harmless_programs_have_no_hazard() {
    for script in [
        "in_child(lambda: cuda.cuInit(0)); cuda.cuInit(0)",
        "cuda.cuInit(0); subprocess.run('true'); subprocess.run('true', preexec_fn=int)",
        "cuda.cuInit(0); os.execvp('python3', ['python3', '-c', 'import os; os.fork() and os.wait()'])",
        "cuda.cuInit(0); in_child(lambda: os.execvp('true', ['true']))",
        "cuda.cuInit(0)\ntry: subprocess.run('missing', preexec_fn=int)\nexcept OSError: pass",
        "cuda.cuInit(1); in_child(lambda: cuda.cuInit(0))",
        "ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2(); in_child(lambda: cuda.cuInit(0))",
    ] {
        let ran = faked("--deny hazards", script);
        assert_eq!(ran.gives(0, "pass").first()["hazards"], json!([]), "{script}");
    }
    let hidden = "os.environ['CUDA_VISIBLE_DEVICES'] = ''; cuda.cuInit(0)";
    faked("--deny cuda-init", hidden).gives(0, "pass").says("CUDA_VISIBLE_DEVICES hid");
}

fn a_child_that_uses_cuda_is_a_finding() {
    for (work, function) in [
        ("cuda.cuInit(0)", "cuInit"),
        ("cuda.cuMemAlloc_v2(None, 4)", "cuMemAlloc_v2"),
        ("in_child(lambda: cuda.cuCtxSynchronize())", "cuCtxSynchronize"),
    ] {
        let ran = faked("", &format!("cuda.cuInit(0)\nin_child(lambda: {work})"));
        ran.gives(1, "pass error").says("app.py:5").says("app.py:4").says("app.py:6");
        ran.says(&format!("{function} gave CUDA_ERROR_NOT_INITIALIZED")).omits("may come from");
    }
    let at_exit =
        "import atexit; cuda.cuInit(0); atexit.register(in_child, lambda: cuda.cuInit(0))";
    faked("", at_exit).gives(1, "pass error");
    let in_threads = "threads = [threading.Thread(target=cuda.cuInit, args=(0,)) for _ in range(8)]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
in_child(lambda: cuda.cuInit(0)); sys.exit(7)";
    faked("", in_threads).gives(7, "error error");
}

fn a_failure_that_the_caller_expects_is_no_finding() {
    let ran = watch(&with_linked_program(), "--fake-gpu ./reach exit-handler");
    ran.gives(0, "pass").says("then forked in main (reach)");
    faked("", "cuda.cuInit(0); in_child(lambda: cuda.cuMemFree_v2(0))").gives(0, "pass");
    Project::new()
        .run("compile-after-parent --start fork --fake-gpu -s nvrtc@12.9.86")
        .gives(0, "pass")
        .says("--no-cache");
}

fn another_driver_is_watched_and_named() {
    let project = Project::new();
    std::fs::rename(project.library("driver", &[]), project.path("libcuda.so.580.1")).unwrap();
    let prelude = PRELUDE.replace("libcuda.so.1", "./libcuda.so.580.1");
    project.write(
        "app.py",
        format!("{prelude}cuda.cuInit(0)\nif sys.argv[1:]: in_child(lambda: cuda.cuInit(0))"),
    );
    watch(&project, "python3 app.py fork").gives(1, "pass error").says("app.py:5").omits("faked");
    let quiet = watch(&project, "python3 app.py");
    assert_eq!((&*quiet.err, &quiet.json["cuda_inits"][0]["is_fake"]), ("", &json!(false)));
    watch(&project, "--fake-gpu python3 app.py")
        .says("a real driver was loaded")
        .says("libcuda.so.580.1");
}

fn threads_at_a_fork_count_only_when_hazards_are_denied() {
    let project = Project::new();
    let start = "import os, subprocess, threading
threading.Thread(target=threading.Event().wait, daemon=True).start()";
    project.write("forks.py", format!("{start}\nos.waitpid(os.fork() or os._exit(0), 0)"));
    project.write("execs.py", format!("{start}\nsubprocess.run('true', preexec_fn=int)"));
    watch(&project, "--deny hazards python3 forks.py")
        .gives(1, "pass")
        .says("forked with 1 thread");
    watch(&project, "--deny hazards python3 execs.py").gives(0, "pass");
    watch(&project, "python3 forks.py").gives(0, "pass").omits("hazard");
}

fn a_denial_that_could_not_see_is_refused() {
    let project = Project::new();
    project.forkcheck("watch --no-trace --deny cuda-init true").exits(2).says("--no-trace");
    project.forkcheck("watch --deny cuda true").exits(2).says("cuda-init");
    project.forkcheck("run --no-trace --fake-gpu").exits(2).says("ptrace");
    let mut driverless = project.command("watch --deny cuda-init true");
    let ran = project.finish(driverless.env_remove("LD_LIBRARY_PATH"));
    let has_gpu = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|file| std::fs::exists(file).unwrap());
    assert_eq!(
        (ran.code == Some(2), ran.err.contains("--fake-gpu")),
        (!has_gpu, !has_gpu),
        "{ran:?}"
    );
    // A process has one tracer at most.
    let nested = format!("watch {PROGRAM} watch --deny cuda-init touch ran");
    project.forkcheck(&nested).exits(2).says("need tracing");
    assert!(!project.path("ran").exists());
}

/// Runs `ci/gpu/cuda_init.py` on a faked GPU.
pub fn check_truth(python: &str, flags: &str) -> Ran {
    let (project, folder) = (Project::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/gpu"));
    let line = format!("{folder}/cuda_init.py {PROGRAM} --fake-gpu {flags}");
    project.finish(project.command_of(python, &line).env_remove("CUDA_VISIBLE_DEVICES"))
}

pub fn install_nvrtc() {
    for release in ["nvrtc@12.4.127", "nvrtc@12.9.86", "nvrtc@13.0.88"] {
        crate::real::packages(release);
    }
}

fn the_truth_holds_for_the_driver_and_nvrtc() {
    install_nvrtc();
    check_truth("python3", "--only - nvrtc --least 16").exits(0).says(" 0 missed");
}
