//! How much each form of the busy kernel slows a kernel that fills the GPU. It needs a GPU.
//!
//! The argument is the `forkcheck` program, which by default is the one that Cargo built.

use std::process::Command;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use forkcheck::{BusyKernel, Failure, Kernel, Pool, Setup};

const VICTIM: &str = r#"extern "C" __global__ void victim(float seed) {
  float x = seed + threadIdx.x;
  for (int i = 0; i < 20000; ++i) x = x * 0.999f + 0.5f;
  if (x == -1.0f) __trap();
}"#;

/// The median milliseconds of 15 launches.
fn time(stream: &CudaStream, victim: &CudaFunction) -> Result<f64, Failure> {
    let shape =
        LaunchConfig { grid_dim: (1 << 16, 1, 1), block_dim: (1024, 1, 1), shared_mem_bytes: 0 };
    let mut times = Vec::new();
    for _ in 0..15 {
        let began = Instant::now();
        #[allow(unsafe_code)]
        // SAFETY: the kernel takes one float, and touches no memory.
        unsafe { stream.launch_builder(victim).arg(&1f32).launch(shape) }?;
        stream.synchronize()?;
        times.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn main() -> Result<(), Failure> {
    Setup::new().init();
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("victim.cu"), VICTIM)?;
    let mut pool = Pool::builder("nvrtc").workers(1).open()?;
    pool.submit(Kernel::from_file(folder.path().join("victim.cu"))?);
    let cubin = pool.next_result().ok_or("no result")?.1?.binary().ok_or("no binary")?.to_vec();
    let context = CudaContext::new(0)?;
    let victim =
        context.load_module(cudarc::nvrtc::Ptx::from_binary(cubin))?.load_function("victim")?;
    let stream = context.default_stream();
    let alone = time(&stream, &victim)?;
    let argument = std::env::args().nth(1).filter(|word| word != "--bench");
    if argument.as_deref() == Some("--victim") {
        println!("{alone}");
        return Ok(());
    }
    let total = context.attribute(
        cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
    )? as u32;
    println!("{}, {total} multiprocessors: {alone:.1} ms alone", context.name()?);
    for count in [1, total / 2, total * 3 / 4] {
        let guard = BusyKernel::hold(count, Duration::from_secs(60))?;
        let (held, within) = (guard.multiprocessors().len(), time(&stream, &victim)? / alone);
        drop(guard);
        let mut cotenant =
            Command::new(argument.as_deref().unwrap_or(env!("CARGO_BIN_EXE_forkcheck")));
        cotenant
            .args(["cotenant", "--limit", "60s", "--sms", &count.to_string(), "--log"])
            .arg(folder.path().join("log"));
        let printed = cotenant.arg(std::env::current_exe()?).arg("--victim").output()?.stdout;
        let across = String::from_utf8(printed)?.trim().parse::<f64>()? / alone;
        println!(
            "  {held} distinct held: {within:.2}x in the same context, {across:.2}x from another process"
        );
    }
    Ok(())
}
