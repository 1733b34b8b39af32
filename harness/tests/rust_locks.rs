//! A sweep of Rust's own locks, each planted in a subject and held for about a microsecond.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::{Mutex, MutexGuard, Once, RwLock};

use forkcheck::{Failure, Kernel, Options, Start, Subject, Suite, Verdict};

static COUNT: Mutex<u32> = Mutex::new(0);
static TABLE: RwLock<u32> = RwLock::new(0);
static READY: Once = Once::new();

thread_local! {
    static HELD: RefCell<Option<MutexGuard<'static, u32>>> = const { RefCell::new(None) };
}

extern "C" fn take_before_fork() {
    HELD.set(COUNT.lock().ok());
}

extern "C" fn release_after_fork() {
    HELD.set(None);
}

struct Planted {
    lock: String,
    on_heap: Box<Mutex<u32>>,
}

impl Subject for Planted {
    type Artifact = u32;

    #[allow(unsafe_code)]
    fn new(options: &Options) -> Result<Self, Failure> {
        let lock = options.get("lock").unwrap_or_default().to_owned();
        if lock == "guarded" {
            let release = Some(release_after_fork as unsafe extern "C" fn());
            // SAFETY: the handlers are plain functions that live as long as the program.
            unsafe { nix::libc::pthread_atfork(Some(take_before_fork), release, release) };
        }
        Ok(Planted { lock, on_heap: Box::default() })
    }

    fn compile(&self, kernel: &Kernel) -> Result<u32, Failure> {
        match &*self.lock {
            "mutex" | "guarded" => *COUNT.lock().unwrap() += 1,
            "heap" => *self.on_heap.lock().unwrap() += 1,
            "write" => *TABLE.write().unwrap() += 1,
            "once" => READY.call_once(|| black_box(())),
            _ => _ = black_box(*TABLE.read().unwrap()),
        }
        Ok(kernel.variant())
    }
}

fn main() -> std::process::ExitCode {
    let mut suite = Suite::new().register::<Planted>("planted").case("compile-in-child").sweep();
    for (lock, failing) in [
        ("mutex", &["sweep", "sweep-cold"][..]),
        ("heap", &["sweep", "sweep-cold"]),
        ("write", &["sweep", "sweep-cold"]),
        ("once", &["sweep-cold"]),
        ("guarded", &[]),
        ("read", &[]),
    ] {
        let subject = format!("planted,lock={lock}");
        suite = suite.subject(&subject);
        for case in failing {
            suite = suite.expect(&subject, case, Start::Fork, Verdict::Deadlock);
        }
    }
    suite.main()
}
