//! The worker cases on the real compilers, with each known fault asserted as its exact verdict.

use std::process::ExitCode;

use forkcheck::{Start, Suite, Verdict};

const CASES: [&str; 5] =
    ["worker-pool", "worker-killed", "hot-swap", "fork-while-pending", "saved-artifact"];
const SUBJECTS: [&str; 5] =
    ["wasmtime", "wasmtime,parallel=false", "nvrtc@12.9.86", "triton@3.9.0", "examples/adapter.py"];

fn main() -> ExitCode {
    // A forked worker waits for rayon's pool, which the fork lost.
    let add = |suite: Suite, case| {
        suite.case(case).expect("wasmtime", case, Start::Fork, Verdict::Deadlock)
    };
    CASES.into_iter().fold(SUBJECTS.into_iter().fold(Suite::new(), Suite::subject), add).main()
}
