//! The faked GPU, through the driver's and NCCL's own calls, and what it must not let happen.

use nix::libc::SYS_unshare;

use crate::project::{PROGRAM, Project, Ran, fixture};

crate::tests! {
    each_architecture_has_every_attribute: "python3";
    the_visible_devices_are_a_choice_of_all: "python3";
    a_collective_waits_for_its_peers: "python3";
    large_copies_take_little_memory: "python3";
    a_failure_after_a_made_up_value_is_a_gap: "python3";
    a_refusal_is_a_gap_even_if_it_is_hidden: "python3";
    nothing_written_after_a_launch_reaches_the_user: "python3";
    with_no_namespaces_the_first_such_write_ends_the_run: "python3", "cc";
    a_case_keeps_what_follows_a_launch_private: "python3";
    no_timing_reaches_a_cache: "python3";
    the_plugin_skips_only_what_it_cannot_judge: "pytest";
    a_kernel_takes_its_types_from_its_launch: "triton@3.9.0";
}

/// A script's first line is the second of its file.
pub fn project_with(script: &str) -> Project {
    let project = Project::new();
    // Reports name no line of an installed package.
    project.write("site-packages/calls.py", std::fs::read(fixture("driver_calls.py")).unwrap());
    let folder = project.path("site-packages");
    project
        .write("gpu.py", format!("import sys; sys.path.append({folder:?}); from calls import *"));
    project.write("app.py", format!("from gpu import *\n{script}"));
    project
}

pub fn faked(project: &Project, line: &str) -> Ran {
    project.finish(project.command(line).env_remove("CUDA_VISIBLE_DEVICES"))
}

fn watch(flags: &str, script: &str) -> Ran {
    faked(&project_with(script), &format!("watch --json report.json {flags} python3 app.py"))
}

fn each_architecture_has_every_attribute() {
    let script = "start()
answers = [ask('cuDeviceGetAttribute', c_int, number, 0) for number in range(1, 148)]
print(name_of(0), answers[74], answers[75], answers[15], answers[12])";
    watch("--fake-gpu", script).gives(0, "pass").says("NVIDIA H200 9 0 132 1980000");
    watch("--fake-gpu=sm_80", script).gives(0, "pass").says("NVIDIA A100-SXM4-80GB 8 0 108");
    watch("--fake-gpu=sm_100", script).gives(0, "pass").says("NVIDIA B200 10 0 148");
    watch("--fake-gpu", "start(); print('got', cuda.cuDeviceGetAttribute(byref(c_int()), 999, 0))")
        .gives(0, "inconclusive")
        .says("got 1")
        .says("refused cuDeviceGetAttribute of 999");
    watch("--fake-gpu=sm_75", "").exits(2).says("sm_80, sm_90 or sm_100");
    watch("--fake-gpu --gpus 17", "").exits(2).says("16");
    watch("--gpus 2", "").exits(2).says("--fake-gpu");
}

fn the_visible_devices_are_a_choice_of_all() {
    for (list, buses) in [("2,0", "[2, 0]"), ("1,7,2", "[1]"), ("5", "[0]")] {
        let script = format!(
            "os.environ['CUDA_VISIBLE_DEVICES'] = '{list}'; start(); cuda.nvmlInit_v2()
ordinals = range(ask('cuDeviceGetCount', c_int))
print([ask('cuDeviceGetAttribute', c_int, 33, it) for it in ordinals], ask('nvmlDeviceGetCount', c_int))"
        );
        watch("--fake-gpu --gpus 3", &script).gives(0, "pass").says(&format!("{buses} 3"));
    }
}

fn a_collective_waits_for_its_peers() {
    let script = "token, (late, go) = ask('ncclGetUniqueId', Id), os.pipe()
rank = int(os.fork() == 0)
start(rank % int(sys.argv[1]))
team, number = ask('ncclCommInitRank', c_void_p, 2, token, rank), on_device(rank + 20)
if rank:
    os.read(late, 1)
assert cuda.ncclAllReduce(number, number, c_size_t(1), 2, 0, team, None) == 0
if not rank:
    time.sleep(0.3)
    print('before its peer:', cuda.cuStreamQuery(None))
    os.write(go, b'x')
print('sum', read(number), flush=True)
rank or os.wait()";
    let project = project_with(script);
    let ran = faked(&project, "watch --fake-gpu --gpus 2 --timeout 1m python3 app.py 2");
    ran.exits(0).says("before its peer: 600");
    assert_eq!(ran.out.matches("sum 41").count(), 2, "{ran:?}");
    // NCCL refuses two ranks on one device.
    faked(&project, "watch --fake-gpu --timeout 1m python3 app.py 1")
        .exits(1)
        .says("ncclCommInitRank gave 5");
}

fn large_copies_take_little_memory() {
    let script = "start(); layer = b'x' * (64 << 20); size = c_size_t(len(layer))
for _ in range(64):
    weights, copy = (ask('cuMemAlloc_v2', c_void_p, size) for _ in range(2))
    assert cuda.cuMemcpyHtoD_v2(weights, layer, size) == cuda.cuMemcpyDtoD_v2(copy, weights, size) == 0
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20
print('read', read(on_device(7)))
open('checkpoint', 'w').close()";
    let project = project_with(script);
    faked(&project, "watch --fake-gpu python3 app.py").exits(0).says("read 7");
    assert!(!project.path("checkpoint").exists());
}

const USES_CACHE_AND_FORKS: &str =
    "threading.Thread(target=time.sleep, args=(9,), daemon=True).start()
os.waitpid(os.fork() or os._exit(0), 0)
open(os.environ.get('FORKCHECK_CACHE_DIR', 'tmp') + '/entry', 'w').close()";

fn a_failure_after_a_made_up_value_is_a_gap() {
    let project = project_with(&format!(
        "start(); x = on_device(1); launch()\nassert read(x) == 2\n{USES_CACHE_AND_FORKS}"
    ));
    for (check, status, verdicts) in [
        ("watch", 1, "inconclusive"),
        ("sweep", 3, "inconclusive"),
        ("explore --faults kill", 3, "inconclusive"),
    ] {
        let ran =
            faked(&project, &format!("{check} --fake-gpu --json report.json -- python3 app.py"));
        ran.gives(status, verdicts).says("made up at").says("app.py:3  assert read(x) == 2");
        assert_eq!(ran.json["gaps"][0]["kind"], "made-up-value");
    }
    let after_read = |then: &str| {
        watch("--fake-gpu --timeout 5s", &format!("start(); launch(); read(on_device(1))\n{then}"))
    };
    after_read("").gives(0, "pass");
    let awaits_flag = "flag = on_device(0)\nwhile not ask('cuMemcpyDtoH_v2', ctypes.c_bool, flag, c_size_t(1)): pass";
    watch("--fake-gpu --timeout 2m", &format!("start(); launch(); {awaits_flag}")).gives(0, "pass");
    after_read("os.abort()").gives(134, "inconclusive").says("this may come from the faked GPU");
    after_read("threading.Event().wait()").gives(1, "deadlock");
    after_read("sys.exit(os.wait()[1] >> 8 if os.fork() else cuda.cuCtxSynchronize())")
        .gives(3, "error error");
    let checks = "from gpu import *\nflag = ctypes.c_bool(); start(); x = on_device(0); launch()
assert cuda.cuMemcpyDtoH_v2(byref(flag), x, c_size_t(1)) == 0 and flag";
    for (module, status) in
        [("site-packages/checks", 0), ("site-packages/test_checks", 1), ("checks", 1)]
    {
        let project = project_with(&format!("import {}", module.rsplit('/').next().unwrap()));
        faked(project.write(&format!("{module}.py"), checks), "watch --fake-gpu python3 app.py")
            .exits(status);
    }
    // With no launch, a copy gives the true bytes.
    watch("--fake-gpu", "start(); assert read(on_device(1)) == 2").gives(1, "error");
    watch("--fake-gpu", "start(); launch(); sys.exit(4)").gives(4, "error");
}

fn a_refusal_is_a_gap_even_if_it_is_hidden() {
    let project = project_with(&format!(
        "start(); cuda.cuArrayCreate_v2(None, None)\n{USES_CACHE_AND_FORKS}"
    ));
    for (check, status) in [("watch", 0), ("sweep", 3), ("explore --faults kill", 3)] {
        let ran =
            faked(&project, &format!("{check} --fake-gpu --json report.json -- python3 app.py"));
        ran.gives(status, "inconclusive").says("refused cuArrayCreate_v2 at").says("app.py:2");
    }
    let asks_nvml = "cuda.nvmlInit_v2(); status = cuda.nvmlDeviceGetFanSpeed(1, None)";
    watch("--fake-gpu", asks_nvml).gives(0, "pass");
    watch("--fake-gpu", &format!("{asks_nvml}; sys.exit(status)")).gives(3, "inconclusive");
}

fn nothing_written_after_a_launch_reaches_the_user() {
    let script = "log = open('log', 'w', buffering=1); log.write('before\\n')
with open('table', 'r+b') as file: table = mmap.mmap(file.fileno(), 0)
child = subprocess.Popen('read go; cat model; echo later >> log; echo new > other', shell=True, stdin=subprocess.PIPE)
start(); launch()
log.write('after\\n'); table[:4] = b'lost'
with open('model', 'w') as file: file.write('made up, ')
os.remove('old'); child.communicate(b'')
print(open('log').read().split(), open('table').read())";
    let project = project_with(script);
    let prepare = || project.write("table", "kept").write("model", "kept").write("old", "kept");
    prepare();
    let ran = faked(&project, "watch --fake-gpu python3 app.py");
    ran.exits(0).says("made up, ['before', 'after', 'later'] lost").says("`model`");
    let files = ["log", "table", "model", "old"].map(|name| project.read(name));
    assert_eq!(files, ["before\n", "kept", "kept", "kept"]);
    assert!(!project.path("other").exists());
    faked(prepare(), "watch --fake-gpu --in-place python3 app.py").exits(0);
    assert_eq!(project.read("model"), "made up, ");
}

fn with_no_namespaces_the_first_such_write_ends_the_run() {
    let refused = |script: &str| {
        let project = project_with(script);
        let line = format!("{SYS_unshare} {PROGRAM} watch --fake-gpu python3 app.py");
        let mut command =
            project.command_of(project.write("model", "kept").program("refuse"), &line);
        (project.finish(command.env_remove("CUDA_VISIBLE_DEVICES")), project.read("model"))
    };
    for script in [
        "start(); launch(); open('model', 'w')",
        "file = open('model', 'a'); start(); launch(); file.write('lost'); file.close()",
    ] {
        let (ran, model) = refused(script);
        ran.exits(2).says("/model").says("--in-place");
        assert_eq!(model, "kept");
    }
    let (ran, model) =
        refused("with open('model', 'w') as file: file.write('true')\nstart(); launch()");
    assert_eq!((ran.code, &*model), (Some(0), "true"));
}

fn a_case_keeps_what_follows_a_launch_private() {
    let project = project_with("def compile(kernel): open('compiled', 'w').close()
def run(artifact): start(); x = on_device(os.getpid()); launch(); open('result', 'w').close(); return read(x)");
    let case = "compile-in-child --start spawn --fake-gpu -s app.py";
    let ran = project.run(case);
    ran.gives(0, "pass").says("not checked").says("`result` in a private view");
    assert!(project.path("compiled").exists() && !project.path("result").exists());
    project.run(&format!("{case} --in-place")).gives(0, "pass");
    assert!(project.path("result").exists());
}

fn no_timing_reaches_a_cache() {
    let script = "start(); launch()
entry = os.environ['TRITON_CACHE_DIR'] + '/KEY'; os.makedirs(entry)
for name in ('add.cubin', 'add.autotune.json'): open(f'{entry}/{name}', 'w').close()
with open(entry + '/__grp__add.json', 'w') as file: json.dump({'child_paths': {'add.cubin': entry + '/add.cubin'}}, file)
for folder in sys.argv[1:]: open(folder + '/add.best_config', 'w').close()";
    let (project, elsewhere) = (project_with(script), tempfile::tempdir().unwrap());
    let elsewhere = elsewhere.path();
    for words in
        [format!("python3 app.py {}", elsewhere.display()), "--in-place python3 app.py".to_owned()]
    {
        let mut command = project.command(&format!("watch --fake-gpu --keep-cache kept {words}"));
        command.env("TRITON_CACHE_DIR", elsewhere).env_remove("CUDA_VISIBLE_DEVICES");
        project.finish(&mut command).exits(0).says("kept 1 kernel in");
        assert_eq!(elsewhere.read_dir().unwrap().count(), 0);
    }
    assert_eq!(project.path("kept/triton/KEY").read_dir().unwrap().count(), 2);
    let binary = project.path("kept/triton/KEY/add.cubin").canonicalize().unwrap();
    assert!(project.read("kept/triton/KEY/__grp__add.json").contains(binary.to_str().unwrap()));
    faked(&project, "watch --fake-gpu --keep-cache app.py true")
        .exits(2)
        .says("cannot keep a cache in app.py");
}

fn the_plugin_skips_only_what_it_cannot_judge() {
    let tests = "from gpu import *; import pytest
def result(): start(); x = on_device(1); launch(); return read(x)
@pytest.fixture(scope='module')
def shared(): return result()
def test_value(): assert result() == 2
def test_plain_failure(): assert 1 == 2
def test_passes(): result(); assert 'forkcheck-' in os.environ['TRITON_CACHE_DIR']
def test_devices(): start(); assert (ask('cuDeviceGetCount', c_int), name_of(1)) == (2, 'NVIDIA B200')
def test_first_user(shared): pass
def test_second_user(shared): assert shared == 2
def test_refused(): start(); assert cuda.cuArrayCreate_v2(None, None) == 0
def test_fault(): value = result(); os.waitpid(os.fork() or os._exit(cuda.cuInit(0)), 0); assert value == 2";
    let project = project_with("");
    project
        .write("test_it.py", tests)
        .write("test_module.py", "from test_it import result\nassert result() == 2");
    for flags in ["", "-n 1"] {
        let line =
            format!("--forkcheck-fake-gpu --forkcheck-gpu-arch sm_100 --forkcheck-gpus 2 {flags}");
        let mut command = crate::plugin::command(&project, "pytest", &line);
        let ran =
            crate::plugin::finish(&project, command.arg("-rsf").env_remove("CUDA_VISIBLE_DEVICES"));
        ran.exits(1)
            .says("2 failed, 3 passed, 4 skipped")
            .says("FAILED test_it.py::test_plain_failure");
        ran.says("FAILED test_it.py::test_fault").says("the faked GPU made up at");
    }
}

fn a_kernel_takes_its_types_from_its_launch() {
    let project = project_with("");
    project.write("scale.py", std::fs::read(fixture("launched_kernel.py")).unwrap());
    let run = |flags: &str| {
        project.run(&format!(
            "compile-in-child --start fork -s triton@3.9.0 --kernel scale.py {flags}"
        ))
    };
    run("").gives(0, "pass").says("of `scale` are those of its launch");
    assert!(!project.path("result").exists());
    run("-D BLOCK=3").gives(2, "broken").says("power of 2");
    run("--entry unused").gives(0, "pass").says("these types are guessed").says("`target=*fp32`");
}
