//! The life-cycle cases on the real compilers, with each known fault asserted as its exact verdict.

use std::process::ExitCode;

use forkcheck::{Start, Suite, Verdict};

const OLD_TRITON: &str = "triton@3.1.0";
const NEW_NVRTC: &str = "nvrtc@13.5.79,flag=--pch";

const CASES: [&str; 8] = [
    "compile-in-child",
    "release-inherited",
    "compile-after-parent",
    "child-exits-normally",
    "run-inherited",
    "grandchild",
    "many-compiles",
    "owner-killed",
];

fn main() -> ExitCode {
    let suite = CASES
        .into_iter()
        .fold(Suite::new(), Suite::case)
        .subject("wasmtime")
        .subject("wasmtime,parallel=false")
        .subject("nvrtc@12.9.86,flag=--pch")
        .subject(NEW_NVRTC)
        .subject(OLD_TRITON)
        .subject("triton@3.2.0")
        .subject("examples/adapter.py")
        // The child's exit handler removes the parent's folder of precompiled headers.
        .expect(NEW_NVRTC, "child-exits-normally", Start::Fork, Verdict::Error);
    let deadlocks = [
        // The child waits for rayon's pool, which the fork lost.
        ("wasmtime", "release-inherited"),
        ("wasmtime", "compile-after-parent"),
        ("wasmtime", "child-exits-normally"),
        ("wasmtime", "grandchild"),
        ("wasmtime", "many-compiles"),
        // Freeing the inherited MLIR context waits for its threads, which the fork lost.
        (OLD_TRITON, "release-inherited"),
        (OLD_TRITON, "child-exits-normally"),
        (OLD_TRITON, "many-compiles"),
    ];
    let known =
        |suite: Suite, (subject, case)| suite.expect(subject, case, Start::Fork, Verdict::Deadlock);
    deadlocks.into_iter().fold(suite, known).main()
}
