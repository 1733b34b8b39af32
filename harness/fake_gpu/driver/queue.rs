//! The work of one stream, in order. Most is done at once, by the thread that asks for it. Only a
//! collective, and what comes after one, needs a thread of its own.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use crate::status::*;

#[derive(Clone)]
pub struct Work {
    run: Arc<dyn Fn() + Send + Sync>,
    may_block: bool,
}

impl Work {
    pub fn quick(run: impl Fn() + Send + Sync + 'static) -> Work {
        Work { run: Arc::new(run), may_block: false }
    }

    pub fn blocking(run: impl Fn() + Send + Sync + 'static) -> Work {
        Work { run: Arc::new(run), may_block: true }
    }
}

/// The work that is being recorded for a graph, from one stream and from those that have joined it.
#[derive(Default)]
pub struct Capture {
    /// The handle that the graph will have.
    pub graph: usize,
    pub work: Vec<Work>,
    pub is_invalid: bool,
    pub has_ended: bool,
}

pub type SharedCapture = Arc<Mutex<Capture>>;

#[derive(Default)]
struct State {
    /// The first of these is under way.
    waiting: VecDeque<Work>,
    finished: usize,
    capture: Option<SharedCapture>,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    progress: Condvar,
}

/// All the work that a queue had been given at some moment.
#[derive(Clone)]
pub struct Mark(Arc<Queue>, usize);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts")
}

impl Queue {
    pub fn capture(&self) -> Option<SharedCapture> {
        lock(&self.state).capture.clone().filter(|capture| !lock(capture).has_ended)
    }

    pub fn join(&self, capture: SharedCapture) {
        lock(&self.state).capture = Some(capture);
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.state).waiting.is_empty() && self.capture().is_none()
    }

    pub fn submit(self: &Arc<Self>, work: Work) {
        if let Some(capture) = self.capture() {
            return lock(&capture).work.push(work);
        }
        let mut state = lock(&self.state);
        if state.waiting.is_empty() && !work.may_block {
            drop(state);
            return (work.run)();
        }
        state.waiting.push_back(work);
        if state.waiting.len() == 1 {
            let queue = self.clone();
            start_thread(move || queue.drain());
        }
    }

    fn drain(&self) {
        let mut next = lock(&self.state).waiting.front().cloned();
        while let Some(work) = next {
            (work.run)();
            let mut state = lock(&self.state);
            state.waiting.pop_front();
            state.finished += 1;
            next = state.waiting.front().cloned();
            self.progress.notify_all();
        }
    }

    pub fn mark(self: &Arc<Self>) -> Mark {
        let state = lock(&self.state);
        Mark(self.clone(), state.finished + state.waiting.len())
    }

    /// The host cannot wait for work that is only recorded, and the attempt spoils the recording.
    pub fn mark_for_host(self: &Arc<Self>) -> Result<Mark, Error> {
        let Some(capture) = self.capture() else { return Ok(self.mark()) };
        lock(&capture).is_invalid = true;
        Err(CAPTURE_UNSUPPORTED)
    }
}

impl Mark {
    pub fn is_reached(&self) -> bool {
        lock(&self.0.state).finished >= self.1
    }

    pub fn wait(&self) {
        drop(self.0.progress.wait_while(lock(&self.0.state), |state| state.finished < self.1));
    }
}

/// The name is like those of the real driver's threads, so that a report leaves it out too.
pub fn start_thread(run: impl FnOnce() + Send + 'static) {
    let builder = std::thread::Builder::new().name("cuda-faked".to_owned());
    builder.spawn(run).expect("the faked GPU can start a thread");
}
