//! The life-cycle cases on the real compilers. `forkcheck.toml` has their known faults.

fn main() -> std::process::ExitCode {
    let suite = forkcheck::Suite::new()
        .tag("lifecycle")
        .subject("wasmtime,parallel=false")
        .subject("nvrtc@12.9.86,flag=--pch")
        .subject("nvrtc@13.5.79,flag=--pch")
        .subject("examples/adapter.py");
    // Triton has wheels for arm64 from 3.5.0 on.
    if cfg!(target_arch = "aarch64") { suite } else { suite.subject("triton@3.1.0") }.main()
}
