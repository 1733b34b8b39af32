//! `--fake-gpu` and `--gpus`, for every command that starts a process.

use clap::{Args, value_parser};

use crate::gpu::fake::FakeDevices;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Give the processes a faked GPU, which computes nothing: sm_80, sm_90 or sm_100 [default: sm_90]
    #[arg(long, value_name = "ARCH", num_args = 0..=1, require_equals = true,
          default_missing_value = "sm_90", value_parser = FakeDevices::parse)]
    fake_gpu: Option<FakeDevices>,
    /// How many devices the faked GPU shows [default: 1]
    #[arg(long, value_name = "N", requires = "fake_gpu",
          value_parser = value_parser!(u32).range(1..=i64::from(FakeDevices::MOST)))]
    gpus: Option<u32>,
}

impl Options {
    pub fn devices(&self) -> Option<FakeDevices> {
        self.fake_gpu.map(|one| FakeDevices { count: self.gpus.unwrap_or(one.count), ..one })
    }
}
