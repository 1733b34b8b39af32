//! What the reports say of real faults, and the ways to reach real compilers.

use crate::needs::releases;
use crate::project::{Project, fixture};

crate::tests! {
    wasmtimes_deadlock_names_rayon;
    libgomps_deadlock_names_libgomp: "python3", "cc";
    tritons_deadlock_names_its_pool: "triton@3.1.0";
    triton_compiles_for_amd: "triton@3.1.0", "triton@3.9.0";
    triton_compiles_a_users_kernel: "triton@3.9.0";
    nvrtcs_child_breaks_its_parent: "nvrtc@13.5.79", "speed";
    nvrtc_is_the_library_that_was_asked_for: "nvrtc@12.9.86", "nvrtc@13.5.79", "speed";
    nvrtc_compiles_a_users_kernel_with_its_header: "nvrtc@12.9.86";
    watch_ends_a_hung_pytest: "pytest", "triton@3.1.0", "triton@3.2.0";

}

/// The packages of a release, which is installed first if need be.
pub fn packages(release: &str) -> String {
    let project = Project::new();
    project
        .case("load", "parent: release")
        .run(&format!("load.toml --start fork -s {release}"))
        .gives(0, "pass");
    let pattern = releases().join(release).join("lib/*/site-packages");
    glob::glob(pattern.to_str().unwrap()).unwrap().next().unwrap().unwrap().display().to_string()
}

fn wasmtimes_deadlock_names_rayon() {
    let ran = Project::new().run("compile-after-parent -s wasmtime -s wasmtime,parallel=false");
    ran.gives(1, "deadlock pass pass pass pass pass")
        .at("child", "compile dot")
        .says("rayon_core::latch");
    assert!(ran.first()["lost_threads"].to_string().contains("rayon"));
}

fn libgomps_deadlock_names_libgomp() {
    let project = Project::new();
    let subject =
        format!("{},library={}", fixture("openmp.py"), project.library("openmp", &["-fopenmp"]));
    let ran = project.run(&format!("compile-after-parent -s {subject}"));
    ran.gives(1, "deadlock pass pass").says("started by libgomp").says("parallel_sum");
}

fn tritons_deadlock_names_its_pool() {
    let ran =
        Project::new().run("release-inherited compile-after-parent --start fork -s triton@3.1.0");
    ran.gives(1, "deadlock pass").at("child", "release");
    ran.says("MLIRContext")
        .says("StdThreadPool")
        .says("llvm-worker")
        .says("started by libtriton.so");
    assert!(ran.json["results"][1]["hazards"].to_string().contains("llvm-worker"));
}

fn triton_compiles_for_amd() {
    let subjects = "-s triton@3.1.0,target=hip:gfx942 -s triton@3.9.0,target=hip:gfx942";
    Project::new().run(&format!("compile-in-child --start fork {subjects}")).gives(0, "pass pass");
}

fn triton_compiles_a_users_kernel() {
    let project = Project::new();
    let kernel = "import triton, triton.language as tl\n@triton.jit\ndef fill(out, n, BLOCK: tl.constexpr):\n    tl.store(out + tl.arange(0, BLOCK), n)\n";
    let case = "steps = ['parent: start child', 'child: compile mine']\n[kernels.mine]\nfile = 'k.py'\nsignature = { out = '*i32', n = 'i32' }\n";
    project.write("k.py", kernel).write("own.toml", case);
    let line = "own.toml --start fork -s triton@3.9.0";
    project.run(line).gives(2, "broken").says("-D BLOCK=VALUE");
    project
        .write("own.toml", format!("{case}constants = {{ BLOCK = 64 }}"))
        .run(line)
        .gives(0, "pass");
}

fn nvrtcs_child_breaks_its_parent() {
    let ran = Project::new().run("child-exits-normally -s nvrtc@13.5.79,flag=--pch");
    ran.gives(1, "error pass pass")
        .at("parent", "compile sub variant 1")
        .says("invalid PCH directory")
        .says("`_exit`");
}

fn nvrtc_is_the_library_that_was_asked_for() {
    let (old, new) = (packages("nvrtc@12.9.86"), packages("nvrtc@13.5.79"));
    let (toolkit, project) = (format!("{new}/nvidia/cu13"), Project::new());
    let version = |subject: &str, variable: &str, value: &str| {
        let mut command = project
            .command(&format!("run owner-killed --start fork -s {subject} --json report.json"));
        for name in ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "LD_LIBRARY_PATH"] {
            command.env_remove(name);
        }
        project.finish(command.env(variable, value)).gives(0, "pass").json["subjects"][0]["version"]
            .clone()
    };
    assert_eq!(version("nvrtc", "CUDA_HOME", &toolkit), "NVRTC 13.5");
    assert_eq!(version("nvrtc", "PYTHONPATH", &old), "NVRTC 12.9");
    let chosen = format!("nvrtc,library={old}/nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
    assert_eq!(version(&chosen, "LD_LIBRARY_PATH", &format!("{toolkit}/lib")), "NVRTC 12.9");
    // cudarc would quietly go on to the one on the search path.
    project.write("libnvrtc.so", "not a library");
    let mut command =
        project.command("run run-inherited -s nvrtc,library=libnvrtc.so --json report.json");
    project
        .finish(command.env("LD_LIBRARY_PATH", format!("{toolkit}/lib")))
        .gives(2, "broken")
        .says("cannot be loaded");
}

fn nvrtc_compiles_a_users_kernel_with_its_header() {
    let project = Project::new();
    project.write("k é/scale.cu", "#include \"factor.h\"\n#include <more.h>\n__global__ void scale(float* x) { *x *= FACTOR; }");
    project
        .write("k é/factor.h", "#define FACTOR (2 + FORKCHECK_VARIANT)")
        .write("include/more.h", "");
    project.case(
        "own",
        "parent: compile k é/scale.cu; parent: start child; child: compile scale variant 1",
    );
    project.run("own.toml -s nvrtc@12.9.86,flag=-Iinclude").gives(0, "pass pass pass");
    project.run("own.toml --start fork -s nvrtc@12.9.86").gives(2, "broken").says("more.h");
}

fn watch_ends_a_hung_pytest() {
    let pytest = |release: &str| {
        let (project, test) = (Project::new(), fixture("test_triton_fork.py"));
        let line = format!(
            "watch --json report.json -- pytest -p no:cacheprovider -p no:rerunfailures {test}"
        );
        project.finish(project.command(&line).env("PYTHONPATH", packages(release)))
    };
    let hung = pytest("triton@3.1.0");
    hung.gives(1, "deadlock")
        .says("StdThreadPool")
        .says("llvm-worker")
        .says("collect_and_compile")
        .says("test_child_compiles");
    pytest("triton@3.2.0").gives(0, "pass").says("1 passed");
}
