//! The cases about the GPU under `cargo test`, with a faked one.

use forkcheck::{Start, Suite, Verdict};

fn main() -> std::process::ExitCode {
    Suite::new()
        .fake_gpu()
        .tag("gpu")
        .subject("nvrtc@12.9.86")
        .subject("triton@3.9.0")
        .expect("nvrtc@12.9.86", "device-after-compile", Start::Fork, Verdict::Error)
        .main()
}
