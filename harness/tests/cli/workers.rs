//! The worker cases on planted faults, and `forkcheck precompile`.

use std::collections::BTreeSet;

use forkcheck::Artifact;
use nix::sys::signal::Signal;

use crate::project::{Project, fixture};

crate::tests! {
    a_load_that_returns_another_kernel_is_a_wrong_result: "python3";
    without_run_the_binaries_are_compared: "python3", "speed";
    without_dump_only_the_pool_runs: "python3";
    a_workers_fault_is_the_cases: "python3", "speed";
    a_lock_that_a_killed_worker_leaves_is_found: "python3";
    precompile_saves_each_cuda_combination: "nvrtc@12.9.86";
    precompile_infers_a_triton_signature: "triton@3.9.0";
    a_cuda_recipe_holds_its_headers: "nvrtc@12.9.86";
    precompile_goes_on_after_a_crash: "python3";
    an_interrupted_precompile_leaves_nothing: "python3";
    precompile_refuses_bad_input;
}

const DUMP: &str = "def compile(k): return k.variant\ndef dump(a): return str(a).encode()\n";
const RUN: &str = "def run(a): return a\n";
const LOAD: &str = "def load(data): return int(data)\n";
const WRONG_LOAD: &str = "def load(data): return int(data) + 1\n";
const CASES: &str = "hot-swap saved-artifact worker-pool --start spawn -s a.py";

fn a_load_that_returns_another_kernel_is_a_wrong_result() {
    let project = Project::new();
    project.write("a.py", [DUMP, RUN, LOAD].concat()).run(CASES).gives(0, "pass pass pass");
    let ran = project.write("a.py", [DUMP, RUN, WRONG_LOAD].concat()).run(CASES);
    ran.gives(1, "wrong-result wrong-result wrong-result")
        .says("on tier 1, the result is 2, and should be 1");
}

fn without_run_the_binaries_are_compared() {
    let project = Project::new();
    let ran = project.write("a.py", [DUMP, LOAD].concat()).run(CASES);
    ran.gives(0, "pass pass pass").says("results were not checked").says("binaries were compared");
    let ran = project.write("a.py", [DUMP, WRONG_LOAD].concat()).run(CASES);
    ran.gives(1, "wrong-result wrong-result wrong-result").says("binary differs");
    // A binary that depends on what was compiled before is no reference.
    let counting =
        "import itertools\nn = itertools.count()\ndef compile(k): return next(n) * 7 + id(n)\n";
    let ran = project.write("a.py", [DUMP, counting, LOAD].concat()).run(CASES);
    ran.gives(0, "pass pass pass").omits("binaries were compared");
}

fn without_dump_only_the_pool_runs() {
    let project = Project::new();
    let ran = project.write("a.py", "def compile(k): pass").run(CASES);
    ran.gives(0, "skipped skipped pass")
        .says("no `dump` and `load`")
        .says("results were not checked");
}

fn a_workers_fault_is_the_cases() {
    for (fault, verdict) in
        [("exit_zero", "error"), ("raises", "error"), ("terminate", "crash"), ("park", "deadlock")]
    {
        for mode in ["", "--no-trace"] {
            let line = format!(
                "worker-pool worker-killed --start fork -s {},fault={fault} {mode}",
                fixture("planted.py")
            );
            Project::new().run(&line).gives(1, &format!("{verdict} {verdict}")).says("worker ");
        }
    }
}

fn a_lock_that_a_killed_worker_leaves_is_found() {
    let adapter = "
import os, time
def compile(kernel):
    lock = os.path.join(os.environ['FORKCHECK_CACHE_DIR'], str(kernel.variant))
    os.mkdir(lock)
    time.sleep(0.6)
    os.rmdir(lock)
";
    let project = Project::new();
    let ran = project.write("a.py", adapter).run("worker-pool worker-killed --start spawn -s a.py");
    ran.gives(1, "pass error").says("FileExistsError");
}

/// The files in `out`, whose binaries must all differ.
fn saved(project: &Project) -> Vec<String> {
    let files = BTreeSet::from_iter(
        project.path("out").read_dir().unwrap().map(|entry| entry.unwrap().path()),
    );
    let binaries = BTreeSet::from_iter(
        files.iter().map(|file| Artifact::open(file).unwrap().binary().unwrap().to_vec()),
    );
    assert_eq!(binaries.len(), files.len());
    let home = project.path("").display().to_string();
    assert!(
        files
            .iter()
            .all(|file| !String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(&home))
    );
    files.iter().map(|file| file.file_name().unwrap().display().to_string()).collect()
}

fn precompile_saves_each_cuda_combination() {
    let project = Project::new();
    project.write("k.cu", "static_assert(BLOCK < 256, \"too big\");\nextern \"C\" __global__ void k(T* x) { *x = BLOCK; }");
    let ran = project.forkcheck(
        "precompile -s nvrtc@12.9.86 k.cu -D BLOCK=64,128,256 -D T=int,float -j 2 --out out",
    );
    ran.gives(1, "").says("4 saved in out, 2 failed");
    assert_eq!(
        ran.out
            .lines()
            .filter(|line| line.contains("BLOCK=256") && line.contains("too big"))
            .count(),
        2
    );
    let names = ["128-T=float", "128-T=int", "64-T=float", "64-T=int"];
    assert_eq!(saved(&project), names.map(|name| format!("k-BLOCK={name}.fka")));
}

fn precompile_infers_a_triton_signature() {
    let kernel = "
import triton, triton.language as tl
@triton.jit
def twice(x):
    return x + x
@triton.jit
def add(X, Y, n, scale: tl.float32, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = X + at
    tl.store(Y + at, twice(tl.load(source, mask=at < n)) * scale, mask=at < n)
";
    let project = Project::new();
    let line = "precompile -s triton@3.9.0 k.py -D BLOCK=512,100 -D num_warps=2,4 -T Y=*fp16 -j 1 --out out";
    project.write("k.py", kernel).forkcheck(line).gives(1, "").says("power of 2");
    assert_eq!(saved(&project), ["k-BLOCK=512-num_warps=2.fka", "k-BLOCK=512-num_warps=4.fka"]);
    let artifact = Artifact::open(project.path("out/k-BLOCK=512-num_warps=2.fka")).unwrap();
    let types = r#"[["X", "*fp32"], ["Y", "*fp16"], ["n", "i32"], ["scale", "fp32"]]"#;
    assert!(String::from_utf8_lossy(artifact.binary().unwrap()).contains(types));

    let mut pool = forkcheck::Pool::builder("triton@3.9.0").workers(1).open().unwrap();
    assert_eq!(pool.load(&artifact).unwrap().rebuilt(), None);
    pool.submit(forkcheck::Kernel::importable("no_such_package.kernels", "add"));
    let error = pool.next_result().unwrap().1.unwrap_err().to_string();
    assert!(error.contains("cannot import no_such_package.kernels.add"), "{error}");
    std::fs::remove_file(project.path("k.py")).unwrap();
    let other = forkcheck::Pool::builder("triton@3.9.0,target=cuda:80").workers(1).open().unwrap();
    assert!(other.load(&artifact).unwrap().rebuilt().unwrap().contains("cuda:80"));
}

fn a_cuda_recipe_holds_its_headers() {
    let project = Project::new();
    project
        .write("src/k/k.cu", "#include \"../c.h\"\n__global__ void k(int* x) { *x = C + FLAG; }")
        .write("src/c.h", "#define C B");
    project
        .forkcheck("precompile -s nvrtc@12.9.86,flag=-DFLAG=1 src/k/k.cu -D B=3 --out out")
        .gives(0, "");
    std::fs::remove_dir_all(project.path("src")).unwrap();
    let artifact = Artifact::open(project.path("out").join(&saved(&project)[0])).unwrap();
    let other = forkcheck::Pool::builder("nvrtc@12.9.86,arch=sm_80").workers(1).open().unwrap();
    assert!(other.load(&artifact).unwrap().rebuilt().unwrap().contains("sm_80"));
}

fn precompile_goes_on_after_a_crash() {
    let adapter = "import os\ndef compile(k): return os.abort() if k.constants['N'] == 2 else k.constants['N']\n";
    let project = Project::new();
    project.write("a.py", [DUMP, adapter, LOAD].concat()).write("k.txt", "");
    let ran = project.forkcheck("precompile -s a.py k.txt -D N=1,2,../3 -j 1 --out out");
    ran.gives(1, "").says("failed  k-N=2  crash").says("SIGABRT");
    assert_eq!(saved(&project).len(), 2);
}

fn an_interrupted_precompile_leaves_nothing() {
    let project = Project::new();
    project
        .write("a.py", "import time\ndef compile(k): open('ready', 'w'); time.sleep(120)")
        .write("k.txt", "");
    let running = project.start(&mut project.command("precompile -s a.py k.txt --out out"));
    project.await_file("ready");
    running.signal(Signal::SIGINT);
    running.wait().gives(130, "").says("0 saved");
    assert_eq!(project.leftovers(), [""; 0]);
}

fn precompile_refuses_bad_input() {
    let project = Project::new();
    project.write("k.wat", "(module)").write("k.cu", "");
    let many = "=0,1,2,3,4,5,6,7,8,9";
    for (line, cause) in [
        ("k.wta --out out".to_owned(), "did you mean `k.wat`?"),
        ("k.cu --out out".to_owned(), "not in wasmtime's language"),
        ("k.wat --out k.cu".to_owned(), "cannot write"),
        ("k.wat --out out -D BLOCK".to_owned(), "is not `NAME=VALUE`"),
        ("k.wat --out out -D A=1 -D A=2".to_owned(), "defined twice"),
        (
            format!("k.wat --out out -DA{many} -DB{many} -DC{many} -DD{many} -DE{many} -DF{many}"),
            "over the limit",
        ),
    ] {
        project.forkcheck(&format!("precompile -s wasmtime {line}")).gives(2, "").says(cause);
    }
}
