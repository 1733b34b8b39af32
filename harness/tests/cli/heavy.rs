//! The compilers that `ci/compilers` asks for by name.

use std::time::Duration;

use crate::project::Project;

/// For large installs, and for a whole sweep.
const BOUND: Duration = Duration::from_secs(3600);

crate::tests! {
    numbas_forked_child_ends_itself_on_openmp: "time";
    numba_deadlocks_when_forked_mid_compile: "time";
    jax_times_out_in_timed_waits: "time";
    inductor_compiles_in_a_child: "time";
    a_data_loaders_stuck_worker_fails_its_test: "time";

    torchs_refusal_names_both_places: "time";
    triton_was_fixed_in_3_2: "time";
    triton_3_2_passes_the_life_cycle_cases: "time";
    every_finding_in_tilelang_fails_again_alone: "time";
}

fn numbas_forked_child_ends_itself_on_openmp() {
    let subjects = "-s numba@0.68.1,layer=omp -s numba@0.68.1,layer=workqueue";
    let ran = Project::new().run(&format!("compile-after-parent --start fork,spawn {subjects}"));
    ran.gives(1, "crash pass pass pass").says("SIGTERM, which it raised itself");
}

fn numba_deadlocks_when_forked_mid_compile() {
    let ran =
        Project::new().run("fork-mid-compile --start fork,spawn -s numba@0.68.1,layer=workqueue");
    ran.gives(1, "deadlock pass").says("PyThread_acquire_lock");
}

fn jax_times_out_in_timed_waits() {
    let ran = Project::new().run("compile-after-parent compile-in-child -s jax@0.10.2");
    ran.gives(1, "timeout pass pass pass pass pass").says("timed waits").says("the fork lost");
}

fn inductor_compiles_in_a_child() {
    let ran = Project::new().run("compile-in-child --start spawn -s inductor@2.16.0");
    assert_eq!(ran.gives(0, "pass").first()["results_checked"], true);
}

fn a_data_loaders_stuck_worker_fails_its_test() {
    let project = crate::plugin::with_fixture("test_loader.py");
    project.library("openmp", &["-fopenmp"]);
    let mut pytest =
        crate::plugin::command(&project, "pytest", "--forkcheck --forkcheck-patience 1h");
    let plugin = concat!(env!("CARGO_MANIFEST_DIR"), "/pytest");
    pytest.env("PYTHONPATH", format!("{plugin}:{}", crate::real::packages("inductor@2.16.0")));
    let ran = project.start(&mut pytest).wait();
    ran.exits(1).says("1 failed, 1 passed").says("test_stuck - Failed: deadlock").says("libgomp");
}

fn torchs_refusal_names_both_places() {
    let script = "import os, sys, torch
torch.cuda.is_available()
os.waitpid(os.fork() or (eval(sys.argv[1]), os._exit(0)), 0)";
    let project = Project::new();
    project.write("app.py", script);
    let watch = |work: &str| {
        let mut command = project.command("watch --fake-gpu --json report.json python3 app.py");
        command.env("PYTHONPATH", crate::real::packages("inductor@2.16.0"));
        project.finish(command.arg(work).env_remove("CUDA_VISIBLE_DEVICES"))
    };
    let refused = watch("torch.ones(1).cuda()");
    refused.gives(1, "pass error").says("Cannot re-initialize").says("asked PyTorch for CUDA");
    refused.says("app.py:2  torch.cuda.is_available()").says("PYTORCH_NVML_BASED_CUDA_CHECK=1");
    watch("torch.manual_seed(0)").gives(0, "pass").says("then forked at");
}

fn triton_3_2_passes_the_life_cycle_cases() {
    // Triton has no helper process, so `helper-killed` is skipped.
    Project::new().run("--tag lifecycle -s triton@3.2.0").exits(0).says(" pass, 1 skipped in");
}

fn triton_was_fixed_in_3_2() {
    let line = "bisect release-inherited -s triton --from 3.0.0 --to 3.9.0 --json report.json";
    let ran = Project::new().forkcheck(line);
    ran.exits(0).says("the verdict changes at triton@3.2.0 (");
    assert!(ran.json["tried"].as_array().unwrap().len() <= 6, "{ran:?}");
}

fn every_finding_in_tilelang_fails_again_alone() {
    let project = Project::new();
    // Installed first, as the sweep has a home folder of its own.
    project.run("owner-killed --start spawn -s tilelang@0.1.16").gives(0, "pass");
    let python = crate::needs::releases().join("tilelang@0.1.16");
    let line = format!("sweep -s tilelang,python={} --json report.json", python.display());
    let ran =
        project.start(project.command(&line).env("HOME", project.path("tmp"))).wait_for(BOUND);
    assert!(!project.path("tmp/.tilelang").exists());
    let sites = ran.exits(1).json["sites"].as_array().unwrap().iter();
    for site in sites.filter(|site| site["verdict"] != "pass" && site["verdict"] != "skipped") {
        let again = project.forkcheck(&format!("{line} --site {}", site["id"]));
        assert_eq!(again.exits(1).json["sites"][0]["verdict"], site["verdict"]);
    }
}
