//! A Rust compiler under the whole suite: `cargo run --example subject`.
//!
//! The compiler is a toy that folds a kernel's constant. With `worker=true` it does so on a thread
//! of its own, which a forked child does not have.

use std::process::ExitCode;
use std::sync::{OnceLock, mpsc};

use forkcheck::{Failure, Kernel, Options, Start, Subject, Suite, Value, Verdict};

type Job = (u32, mpsc::Sender<f32>);

struct Toy {
    threaded: bool,
    worker: OnceLock<mpsc::Sender<Job>>,
}

fn fold(variant: u32) -> f32 {
    777.0 + variant as f32
}

fn start_worker() -> mpsc::Sender<Job> {
    let (jobs, queue) = mpsc::channel::<Job>();
    std::thread::spawn(move || queue.iter().try_for_each(|(variant, to)| to.send(fold(variant))));
    jobs
}

impl Subject for Toy {
    type Artifact = f32;
    const SAVES: bool = true;

    fn new(options: &Options) -> Result<Self, Failure> {
        Ok(Toy { threaded: options.get("worker") == Some("true"), worker: OnceLock::new() })
    }

    fn compile(&self, kernel: &Kernel) -> Result<f32, Failure> {
        if !self.threaded {
            return Ok(fold(kernel.variant()));
        }
        let (to, answer) = mpsc::channel();
        self.worker.get_or_init(start_worker).send((kernel.variant(), to))?;
        Ok(answer.recv()?)
    }

    fn run(&self, factor: &f32) -> Result<Option<Value>, Failure> {
        Ok(Some((0..32).map(|i| 1.0 - i as f32 * factor).collect()))
    }

    fn dump(&self, factor: &f32) -> Result<Option<Vec<u8>>, Failure> {
        Ok(Some(factor.to_le_bytes().into()))
    }

    fn load(&self, _: &Kernel, binary: &[u8]) -> Result<f32, Failure> {
        Ok(f32::from_le_bytes(binary.try_into()?))
    }
}

fn main() -> ExitCode {
    let suite = Suite::new().register::<Toy>("toy").subject("toy").subject("toy,worker=true");
    let lost_worker = [
        "compile-after-parent",
        "child-exits-normally",
        "grandchild",
        "many-compiles",
        "worker-pool",
        "worker-killed",
        "hot-swap",
        "fork-while-pending",
        "saved-artifact",
    ];
    let known =
        |suite: Suite, case| suite.expect("toy,worker=true", case, Start::Fork, Verdict::Deadlock);
    lost_worker.into_iter().fold(suite, known).main()
}
