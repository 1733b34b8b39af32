//! Cases, comparisons and the pytest plugin on a faked GPU.

use crate::cuda::PRELUDE;
use crate::project::{Project, Ran};

crate::tests! {
    nvrtcs_cache_spoils_a_forked_child: "nvrtc@12.9.86", "nvrtc@12.4.127", "speed";
    cases_that_launch_are_skipped_and_every_report_says_why: "nvrtc@12.9.86", "speed";
    an_upgrade_across_package_names_is_found: "nvrtc@12.4.127", "nvrtc@13.0.88", "network";
    an_adapters_line_is_named: "python3";
    only_a_launch_is_excused: "python3";
    the_plugin_fails_the_test_that_is_at_fault: "pytest", "speed";
    the_plugin_denies_imports_and_other_programs: "pytest", "speed";
    a_skip_or_a_rerun_hides_no_fault: "pytest", "speed";
    the_plugin_leaves_no_breakpoint_behind: "pytest";
}

fn nvrtcs_cache_spoils_a_forked_child() {
    let subjects = "-s nvrtc@12.9.86 -s nvrtc@12.9.86,flag=--no-cache -s nvrtc@12.4.127";
    let project = Project::new();
    let ran = project.run(&format!("device-after-compile --fake-gpu --start fork {subjects}"));
    ran.gives(1, "error pass pass").at("child", "run sub").says("give NVRTC `--no-cache`");
    ran.says("in step 1, `compile sub`, in nvrtcCompileProgram").says("forked in step 2");
    assert_eq!(ran.json["results"][1]["results_checked"], false);
    let replay = ran.first()["replay"].as_str().unwrap().strip_prefix("forkcheck run").unwrap();
    project.run(replay).gives(1, "error");
}

fn cases_that_launch_are_skipped_and_every_report_says_why() {
    let project = Project::new();
    project.write("forkcheck.toml", "subjects = ['nvrtc@12.9.86']\n[defaults]\nfake-gpu = true");
    let cases = "device-after-compile device-after-launch hot-swap --start spawn";
    let ran = project.run(&format!("{cases} --junit r.xml --html r.html --markdown r.md"));
    ran.gives(0, "pass skipped pass").says("a faked GPU cannot launch").says("not checked");
    for file in ["r.xml", "r.html", "r.md"] {
        assert!(project.read(file).contains("the GPU was faked"), "{file}");
    }
    project.run(&format!("{cases} --require gpu")).gives(2, "pass broken pass");
}

fn an_upgrade_across_package_names_is_found() {
    let (project, case) = (Project::new(), "device-after-compile --start fork --fake-gpu");
    let compared = project.forkcheck(&format!("compare nvrtc@12.4.127 nvrtc@13.0.88 {case}"));
    compared.exits(1).says("pass -> error").says("NVRTC 12.4, ").says("  (the GPU was faked)\nnew");
    let bisected =
        project.forkcheck(&format!("bisect {case} -s nvrtc --from 12.8.93 --to 13.0.88"));
    bisected.exits(0).says("the verdict changes at nvrtc@12.9.41 (");
}

fn adapter(line: &str, functions: &str) -> Ran {
    Project::new()
        .write("a.py", format!("{PRELUDE}{functions}"))
        .run(&format!("{line} --fake-gpu -s a.py"))
}

fn an_adapters_line_is_named() {
    let quiet = "def compile(kernel): cuda.cuInit(0)";
    let ran = adapter("compile-after-parent --start fork,spawn", quiet);
    ran.gives(1, "error pass").says("a.py:5").says("start the child with spawn");
    let at_import = "cuda.cuInit(0)\ndef compile(kernel): pass";
    let ran = adapter("compile-in-child --deny hazards", at_import);
    ran.gives(1, "pass pass pass").says("compile-in-child (fork), compile-in-child (forkserver)");
    let with_nvml = "def compile(kernel): ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2()";
    adapter("compile-after-parent --start fork --deny hazards", with_nvml).gives(0, "pass");
}

fn only_a_launch_is_excused() {
    let launch = "assert cuda.cuInit(0) == cuda.cuArrayCreate_v2() == 0";
    let launches = format!("def compile(kernel): pass\ndef run(artifact): {launch}");
    let ran = adapter("device-after-compile --start fork", &launches);
    assert_eq!(ran.gives(0, "pass").first()["results_checked"], false);
    adapter("compile-after-parent --start fork", &launches).gives(1, "error");
    adapter("compile-in-child --start fork", &format!("def compile(kernel): {launch}"))
        .gives(3, "inconclusive")
        .says("the faked GPU refused cuArrayCreate_v2");
    let on_cpu = "FIRST = os.getpid()
def compile(kernel): cuda.cuGetExportTable(None, None)
def run(artifact): return 1 / (os.getpid() == FIRST)";
    adapter("compile-in-child --start fork", on_cpu).gives(1, "error").says("ZeroDivisionError");
}

fn pytest(project: &Project, flags: &str) -> Ran {
    let line = format!("--forkcheck-fake-gpu {flags}");
    let mut command = crate::plugin::command(project, "pytest", &line);
    crate::plugin::finish(project, command.env_remove("CUDA_VISIBLE_DEVICES"))
}

fn the_plugin_fails_the_test_that_is_at_fault() {
    let tests = "def test_init(): assert cuda.cuInit(0) == 0
def test_fork(): in_child(int)
def test_use(): in_child(lambda: cuda.cuInit(0))
def test_subprocess(): subprocess.run('true', preexec_fn=int)";
    let project = Project::new();
    project.write("test_it.py", format!("{PRELUDE}{tests}"));
    for flags in ["", "-n 1"] {
        let ran = pytest(&project, flags);
        ran.exits(1)
            .says("1 failed, 3 passed")
            .says("FAILED test_it.py::test_use")
            .says("test_it.py:5");
        ran.says("test_fork forked after CUDA was initialised").says("the GPU was faked");
    }
    pytest(&project, "--forkcheck-deny hazards").exits(1).says("2 failed, 2 passed");
    pytest(&project, "--forkcheck-deny cuda-init -k 'not use'")
        .says("FAILED test_it.py::test_init");
    pytest(&project, "--forkcheck-deny nothing").exits(4).says("cuda-init");
}

fn the_plugin_denies_imports_and_other_programs() {
    let denied = |file: &str, text: &str, flags: &str| {
        let project = Project::new();
        project.write("mylib.py", format!("{PRELUDE}cuda.cuInit(0)"));
        project.write("test_other.py", "def test_other(): pass").write(file, text);
        pytest(&project, &format!("--forkcheck-deny cuda-init {flags}"))
    };
    for (file, flags) in
        [("conftest.py", ""), ("conftest.py", "-n 1"), ("test_it.py", "--collect-only")]
    {
        let ran = denied(file, "import mylib", flags);
        ran.exits(1).says("mylib.py:5").says(&format!("{file}:1  import mylib")).omits("1 failed");
    }
    let runs =
        "import subprocess, sys\ndef test_it(): subprocess.run([sys.executable, 'mylib.py'])";
    denied("test_it.py", runs, "").exits(1).says("1 failed, 1 passed").says("mylib.py:5");
    denied("test_it.py", "import ctypes; ctypes.CDLL('libcuda.so.1')", "").exits(0);
}

fn a_skip_or_a_rerun_hides_no_fault() {
    for (test, flags) in [
        ("class T(unittest.TestCase):\n def test(self): cuda.cuInit(0); self.skipTest('no')", ""),
        (
            "class T(unittest.TestCase):\n @unittest.expectedFailure\n def test(self): cuda.cuInit(0); 1 / 0",
            "",
        ),
        ("def test(): cuda.cuInit(0); pytest.skip()", ""),
        ("@pytest.mark.xfail\ndef test(): cuda.cuInit(0)", "-n 1"),
        ("def test(): cuda.cuInit(0)", "--reruns 1"),
    ] {
        let project = Project::new();
        project.write("test_it.py", format!("{PRELUDE}import pytest, unittest\n{test}"));
        let ran = pytest(&project, &format!("--forkcheck-deny cuda-init {flags}"));
        ran.exits(1).says("CUDA was initialised");
    }
}

fn the_plugin_leaves_no_breakpoint_behind() {
    let tests = "import atexit, pytest
def load(): import _decimal; assert cuda.cuInit(0) == 0; open('loaded', 'a').write('x')
atexit.register(load)
@pytest.mark.no_forkcheck
def test_untraced(): in_child(load)";
    let project = Project::new();
    pytest(project.write("test_it.py", format!("{PRELUDE}{tests}")), "").exits(0);
    assert_eq!(project.read("loaded"), "xx");
}
