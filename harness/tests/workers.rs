//! The worker cases on the real compilers.

fn main() -> std::process::ExitCode {
    forkcheck::Suite::new()
        .tag("workers")
        .subject("wasmtime,parallel=false")
        .subject("nvrtc@12.9.86")
        .subject("triton@3.9.0")
        .subject("examples/adapter.py")
        .main()
}
