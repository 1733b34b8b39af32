//! An agent's second thread, which compiles while the first one goes on answering.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{Builder, JoinHandle};

use nix::unistd::{Pid, gettid};

use crate::model::Kernel;
use crate::subject::{DynSubject, Failure};

/// Compilers recurse deeply, and are used to a main thread's stack.
const STACK_SIZE: usize = 16 << 20;

pub struct BackgroundCompile {
    pub tid: Pid,
    /// The thread waits for this. A channel would not do: the first wait on one takes the loader's
    /// lock, which a sweep would report as a site of the subject.
    gate: Arc<OnceLock<()>>,
    goes_on: Arc<AtomicBool>,
    /// Gets a word for each compile that has succeeded.
    compiles: mpsc::Receiver<()>,
    thread: JoinHandle<Result<(), Failure>>,
}

/// All that the thread does. A sweep knows the agent's own locks by this frame, so it is never inlined.
#[inline(never)]
fn compile_in_turn(
    subject: Arc<dyn DynSubject>,
    mut kernel: Kernel,
    tell_id: mpsc::Sender<Pid>,
    gate: Arc<OnceLock<()>>,
    goes_on: Arc<AtomicBool>,
    compiled: mpsc::Sender<()>,
) -> Result<(), Failure> {
    tell_id.send(gettid())?;
    gate.wait();
    loop {
        subject.compile(&kernel)?;
        if !goes_on.load(Ordering::Relaxed) {
            return Ok(());
        }
        compiled.send(())?;
        kernel.variant = kernel.variant.wrapping_add(1);
    }
}

impl BackgroundCompile {
    /// The thread waits for [`Self::go`], so that its own start is not taken for the compile.
    pub fn start(
        subject: Arc<dyn DynSubject>,
        kernel: Kernel,
        endless: bool,
    ) -> Result<BackgroundCompile, Failure> {
        let gate = Arc::new(OnceLock::new());
        let (opened, (tell, told)) = (gate.clone(), mpsc::channel());
        let goes_on = Arc::new(AtomicBool::new(endless));
        let (again, (compiled, compiles)) = (goes_on.clone(), mpsc::channel());

        let thread = Builder::new()
            .stack_size(STACK_SIZE)
            .spawn(move || compile_in_turn(subject, kernel, tell, opened, again, compiled))?;
        Ok(BackgroundCompile { tid: told.recv()?, gate, goes_on, compiles, thread })
    }

    pub fn go(&self) {
        self.gate.get_or_init(|| ());
    }

    /// Whether the thread is still compiling. With `waits`, the compile under way ends first.
    pub fn is_healthy(&self, waits: bool) -> bool {
        self.compiles.try_iter().for_each(drop);
        (!waits || self.compiles.recv().is_ok()) && !self.thread.is_finished()
    }

    pub fn join(self) -> Result<(), Failure> {
        self.goes_on.store(false, Ordering::Relaxed);

        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
