//! Real GPU programs on the faked GPU, against what a real one gave.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use crate::project::{PROGRAM, Project, Ran};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/gpu");
/// For large installs, and for all programs in turn.
const BOUND: Duration = Duration::from_secs(3600);

crate::tests! {
    torch_runs_as_on_a_real_gpu: "network", "uv";
    every_program_ends_as_on_a_real_gpu: "time";
    every_program_ends_alike_with_cuda_12: "time";
    the_first_cuinit_agrees_with_a_real_gpu: "time";
    a_launch_shows_the_stale_read_of_tritons_helper: "time";

}

/// The Python of an environment that is kept between runs. `packages` are words for pip.
fn environment(name: &str, base: &Path, packages: &str) -> PathBuf {
    let (project, folder) = (Project::new(), Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
    let python = folder.join("bin/python");
    let create = format!("venv --allow-existing --python {} {}", base.display(), folder.display());
    for line in [create, format!("pip install --python {} {packages}", python.display())] {
        project.start(&mut project.command_of("uv", &line)).wait_for(BOUND).exits(0);
    }
    python
}

/// The Python and the packages with which the real GPU's answers were recorded.
fn as_recorded() -> PathBuf {
    let packages = format!("--compile-bytecode -r {FOLDER}/requirements.txt");
    environment("gpu-programs", &crate::pythons::install("python=3.12"), &packages)
}

/// A Python with torch alone.
pub fn with_torch() -> PathBuf {
    static PYTHON: OnceLock<PathBuf> = OnceLock::new();
    PYTHON.get_or_init(|| environment("torch", "python3".as_ref(), "torch==2.11.0")).clone()
}

fn compare(python: &Path, flags: &str) -> Ran {
    let project = Project::new();
    let mut command =
        project.command_of(python, &format!("{FOLDER}/programs.py check {PROGRAM} {flags}"));
    // Each program would otherwise compile all of torch's Python again.
    command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("PYTHONDONTWRITEBYTECODE");
    project.start(&mut command).wait_for(BOUND)
}

fn torch_runs_as_on_a_real_gpu() {
    let python = with_torch();
    let programs = "fault_runtime_answers triton_tuned fault_dataset_on_device";
    compare(&python, &format!("--other-packages --only {programs}"))
        .exits(0)
        .says("3 alike, 0 gaps");
}

fn every_program_ends_as_on_a_real_gpu() {
    println!("{}", compare(&as_recorded(), "").exits(0).out);
}

fn every_program_ends_alike_with_cuda_12() {
    let packages = format!("--compile-bytecode -r {FOLDER}/requirements-cuda-12.txt");
    let python = environment("gpu-programs-12", &crate::pythons::install("python=3.12"), &packages);
    println!("{}", compare(&python, "--other-packages").exits(0).out);
}

fn the_first_cuinit_agrees_with_a_real_gpu() {
    crate::cuda::install_nvrtc();
    let ran = crate::cuda::check_truth(as_recorded().to_str().unwrap(), "");
    println!("{}", ran.exits(0).omits("skipped").out);
}

fn a_launch_shows_the_stale_read_of_tritons_helper() {
    let command = format!("{} {FOLDER}/programs/triton_tuned.py", as_recorded().display());
    let project = Project::new();
    let mut explore = project.command(&format!("explore --fake-gpu --fs nfs -- {command}"));
    let ran = project.start(explore.env_remove("CUDA_VISIBLE_DEVICES")).wait_for(BOUND);
    ran.exits(1).says("cuda_utils").says("ESTALE");
}
