//! The life-cycle cases on the real compilers. `forkcheck.toml` has their known faults.

fn main() -> std::process::ExitCode {
    forkcheck::Suite::new()
        .tag("lifecycle")
        .subject("wasmtime,parallel=false")
        .subject("nvrtc@12.9.86,flag=--pch")
        .subject("nvrtc@13.5.79,flag=--pch")
        .subject("triton@3.1.0")
        .subject("examples/adapter.py")
        .main()
}
