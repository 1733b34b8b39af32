//! The real program, run in throw-away projects. A test whose needs are absent is ignored.

mod accept;
#[path = "../../src/front/suite/arguments.rs"]
mod arguments;
mod attach;
mod bounds;
mod calls;
mod check;
mod cleanup;
mod compare;
mod config;
mod cotenant;
mod cuda;
mod cuda_cases;
mod diagnosis;
mod evidence;
mod explore;
mod explore_jobs;
mod fake_gpu;
mod files;
mod gaps;
mod gpu_programs;
mod habits;
mod hangs;
mod harm;
mod heavy;
mod input;
mod install;
mod manual;
mod needs;
mod own_kernel;
mod plugin;
mod policies;
mod project;
mod pythons;
mod races;
mod random;
mod ranks;
mod real;
mod reports;
mod repro;
mod snapshots;
mod stacks;
mod stalls;
mod stored;
mod sweep;
mod sweep_command;
mod unchanged;
mod verdicts;
mod view;
mod watch;
mod workers;

use std::time::{Duration, Instant};

use libtest_mimic::Trial;

/// A test that takes longer is named, as `ci/test` has a limit on its time.
const SLOW: Duration = Duration::from_secs(10);

/// Lists a module's tests, each with what it needs.
#[macro_export]
macro_rules! tests {
    ($($name:ident $(: $($need:literal),+)?;)*) => {
        pub const TESTS: &[$crate::Test] = &[$((stringify!($name), &[$($($need),+)?], $name)),*];
    };
}

type Test = (&'static str, &'static [&'static str], fn());

fn main() -> std::process::ExitCode {
    forkcheck::Setup::new().init();
    let modules = [
        ("verdicts", verdicts::TESTS),
        ("policies", policies::TESTS),
        ("gaps", gaps::TESTS),
        ("stored", stored::TESTS),
        ("diagnosis", diagnosis::TESTS),
        ("stacks", stacks::TESTS),
        ("evidence", evidence::TESTS),
        ("random", random::TESTS),
        ("files", files::TESTS),
        ("cleanup", cleanup::TESTS),
        ("input", input::TESTS),
        ("watch", watch::TESTS),
        ("hangs", hangs::TESTS),
        ("stalls", stalls::TESTS),
        ("ranks", ranks::TESTS),
        ("attach", attach::TESTS),
        ("plugin", plugin::TESTS),
        ("unchanged", unchanged::TESTS),
        ("bounds", bounds::TESTS),
        ("workers", workers::TESTS),
        ("cotenant", cotenant::TESTS),
        ("cuda", cuda::TESTS),
        ("cuda_cases", cuda_cases::TESTS),
        ("real", real::TESTS),
        ("compare", compare::TESTS),
        ("config", config::TESTS),
        ("reports", reports::TESTS),
        ("manual", manual::TESTS),
        ("snapshots", snapshots::TESTS),
        ("heavy", heavy::TESTS),
        ("fake_gpu", fake_gpu::TESTS),
        ("gpu_programs", gpu_programs::TESTS),
        ("sweep", sweep::TESTS),
        ("sweep_command", sweep_command::TESTS),
        ("check", check::TESTS),
        ("repro", repro::TESTS),
        ("races", races::TESTS),
        ("explore", explore::TESTS),
        ("explore_jobs", explore_jobs::TESTS),
        ("calls", calls::TESTS),
        ("view", view::TESTS),
        ("harm", harm::TESTS),
        ("accept", accept::TESTS),
        ("own_kernel", own_kernel::TESTS),
        ("habits", habits::TESTS),
        ("install", install::TESTS),
    ];
    let trials = modules.into_iter().flat_map(|(module, tests)| {
        tests.iter().map(move |&(name, needs, test)| {
            let run = move || {
                let began = Instant::now();
                test();
                if began.elapsed() > SLOW {
                    eprintln!("{module}::{name} took {} s", began.elapsed().as_secs());
                }
                Ok(())
            };
            Trial::test(format!("{module}::{name}"), run)
                .with_ignored_flag(!needs.iter().all(|need| needs::is_met(need)))
        })
    });
    arguments::TestArguments::read().run(trials.collect())
}
