//! An agent's second thread, which compiles while the first one goes on answering.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{Builder, JoinHandle};

use nix::unistd::{Pid, gettid};

use crate::model::Kernel;
use crate::subject::{DynSubject, Failure};

/// Compilers recurse deeply, and are used to a main thread's stack.
const STACK_SIZE: usize = 16 << 20;

pub struct BackgroundCompile {
    pub tid: Pid,
    gate: mpsc::Sender<()>,
    goes_on: Arc<AtomicBool>,
    /// Gets a word once the first compile has succeeded.
    first_compile: mpsc::Receiver<()>,
    thread: JoinHandle<Result<(), Failure>>,
}

impl BackgroundCompile {
    /// The thread waits for [`Self::go`], so that its own start is not taken for the compile.
    pub fn start(
        subject: Arc<dyn DynSubject>,
        mut kernel: Kernel,
        endless: bool,
    ) -> Result<BackgroundCompile, Failure> {
        let ((gate, opened), (tell, told)) = (mpsc::channel(), mpsc::channel());
        let goes_on = Arc::new(AtomicBool::new(endless));
        let (again, (compiled, first_compile)) = (goes_on.clone(), mpsc::channel());
        let mut compiled = Some(compiled).filter(|_| endless);
        let thread = Builder::new().stack_size(STACK_SIZE).spawn(move || {
            tell.send(gettid())?;
            opened.recv()?;
            loop {
                subject.compile(&kernel)?;
                compiled.take().map(|compiled| compiled.send(()));
                if !again.load(Ordering::Relaxed) {
                    return Ok(());
                }
                kernel.variant = kernel.variant.wrapping_add(1);
            }
        })?;
        Ok(BackgroundCompile { tid: told.recv()?, gate, goes_on, first_compile, thread })
    }

    pub fn go(&self) {
        // If the thread is gone, `join` says why.
        let _ = self.gate.send(());
    }

    /// Waits for the first compile. Returns whether the thread is still compiling after it.
    pub fn is_healthy(&self) -> bool {
        self.first_compile.recv().is_ok() && !self.thread.is_finished()
    }

    pub fn join(self) -> Result<(), Failure> {
        self.goes_on.store(false, Ordering::Relaxed);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
