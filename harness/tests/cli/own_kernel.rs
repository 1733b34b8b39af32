//! `--kernel`: the built-in cases, a sweep and an exploration on a user's file.

use crate::explore::explore;
use crate::project::{Project, fixture};

crate::tests! {
    an_autotuned_kernel_shows_tritons_deadlock: "triton@3.1.0";
    each_variant_of_an_autotuned_kernel_is_compiled_anew: "triton@3.9.0";
    an_import_that_the_release_lacks_suggests_python: "triton@3.1.0";
    the_cache_answers_for_no_variant_of_a_wat_file;
    the_variants_take_the_constants_in_turn: "python3", "speed";
    a_kernel_in_the_place_of_a_case_is_explained;
}

/// Notes each compile, and keeps a cache that it writes in place.
const ADAPTER: &str = "import os, threading
lock = threading.Lock()
def compile(kernel):
    line = f'{kernel.name} {kernel.variant} {kernel.constants} {kernel.signature} {kernel.source}'
    with lock:
        print(line, file=open('compiled', 'a'))
    path = f\"{os.environ['FORKCHECK_CACHE_DIR']}/{kernel.variant}\"
    if not os.path.exists(path):
        open(path, 'w').write(line)
    return open(path).read()
run = str";

fn an_autotuned_kernel_shows_tritons_deadlock() {
    let line =
        format!("release-inherited --start fork -s triton@3.1.0 --kernel {}", fixture("matmul.py"));
    let ran = Project::new().run(&line);
    ran.gives(1, "deadlock").says("`compile matmul").says("--start fork --kernel");
}

fn each_variant_of_an_autotuned_kernel_is_compiled_anew() {
    let project = Project::new();
    // Variants 0 and 2 have one config. If the cache answered for 2, there would be nothing to kill.
    project.case("anew", "parent: compile sub; parent: kill-while-writing sub variant 2");
    let flags =
        format!("--start spawn --repeat 1 -s triton@3.9.0 --kernel {}", fixture("matmul.py"));
    project
        .run(&format!("anew.toml cache-hit -T a=*fp16 -T b=*fp16 {flags}"))
        .gives(0, "pass pass");
}

fn an_import_that_the_release_lacks_suggests_python() {
    let project = Project::new();
    project.write("mine.py", "import torch");
    let ran = project.run("owner-killed --start fork -s triton@3.1.0 --kernel mine.py");
    ran.gives(2, "broken").says("No module named 'torch'").says("python=PATH");
}

fn the_cache_answers_for_no_variant_of_a_wat_file() {
    let project = Project::new();
    project.write("one.wat", r#"(module (func (export "one") (result i32) i32.const 1) (func))"#);
    project
        .run("compile-after-parent --start fork,spawn --kernel one.wat")
        .gives(1, "deadlock pass");
}

fn the_variants_take_the_constants_in_turn() {
    let project = Project::new();
    project.write("adapter.py", ADAPTER).write("my kernel.txt", "text");
    let flags = "-s adapter.py --kernel 'my kernel.txt' -D N=1,2 -T x=i8";
    project.run(&format!("many-compiles --start fork {flags}")).gives(0, "pass");
    for line in ["my kernel 2 {'N': 1} {'x': 'i8'} text", "my kernel 3 {'N': 2}"] {
        assert!(project.read("compiled").contains(line), "{}", project.read("compiled"));
    }
    project.forkcheck(&format!("sweep {flags}")).exits(1).says("--kernel 'my kernel.txt' -D");
    explore(&project, &format!("--faults kill {flags}")).gives(1, "wrong-result").says("-T");
    assert!(project.read("compiled").lines().all(|line| line.starts_with("my kernel ")));
}

fn a_kernel_in_the_place_of_a_case_is_explained() {
    let project = Project::new();
    project.write("matmul.py", "import triton");
    project.run("matmul.py").exits(2).says("write `--kernel matmul.py`");
    project.run("--kernel matmul.py").exits(2).says("not in wasmtime's language");
    project.run("-D N=1").exits(2).says("--kernel");
    project.forkcheck("run --kernel matmul.py -s triton --json matmul.py").exits(2);
    assert_eq!(project.read("matmul.py"), "import triton");
}
