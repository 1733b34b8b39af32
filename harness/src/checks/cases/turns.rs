//! Bounds how many cases use the GPU at once, as each context takes its memory and its time.

use std::sync::{Condvar, Mutex, PoisonError};

const DEFAULT: usize = 4;

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

pub struct Turn(());

impl Turn {
    pub fn take() -> Turn {
        let chosen =
            std::env::var("FORKCHECK_GPU_JOBS").ok().and_then(|text| text.trim().parse().ok());
        let limit = chosen.unwrap_or(DEFAULT).max(1);
        let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        *FREED
            .wait_while(taken, |taken| *taken >= limit)
            .unwrap_or_else(PoisonError::into_inner) += 1;
        Turn(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        FREED.notify_one();
    }
}
