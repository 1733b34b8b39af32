//! A planted subject whose compiles end when a test says so, and whose kernels name its faults.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use forkcheck::{Failure, Kernel, Options, Pool, PoolBuilder, Subject, Value};

static LOADS: AtomicU32 = AtomicU32::new(0);

pub struct Gated {
    folder: PathBuf,
    version: String,
}

impl Subject for Gated {
    type Artifact = String;
    const SAVES: bool = true;

    fn new(options: &Options) -> Result<Self, Failure> {
        LOADS.fetch_add(1, Ordering::Relaxed);
        let folder = PathBuf::from(options.get("folder").ok_or("no folder")?);
        if folder.join("refuse").exists() {
            return Err("planted refusal".into());
        }
        Ok(Gated { folder, version: options.get("version").unwrap_or("1").to_owned() })
    }

    fn compile(&self, kernel: &Kernel) -> Result<String, Failure> {
        if let Some(tier @ 1..) = kernel.tier() {
            return match fs::read_to_string(self.folder.join(tier.to_string()))?.as_str() {
                "fail" => Err("planted failure".into()),
                "crash" => std::process::abort(),
                made => Ok(made.to_owned()),
            };
        }
        match kernel.name() {
            "fail" => Err("planted failure".into()),
            "crash" => std::process::abort(),
            "quit" => std::process::exit(0),
            "huge" => Ok("x".repeat(9 << 20)),
            "deadlock" => loop {
                std::thread::park();
            },
            "busy" => {
                let helper = std::process::Command::new("sleep").arg("120").spawn()?.id();
                fs::write(self.folder.join("draft"), format!("{} {helper}", std::process::id()))?;
                fs::rename(self.folder.join("draft"), self.folder.join("busy"))?;
                std::thread::sleep(Duration::from_secs(120));
                Ok(String::new())
            }
            "who" => Ok(format!("{} {}", std::process::id(), LOADS.load(Ordering::Relaxed))),
            name => Ok(format!("{name} {}", kernel.option("level").unwrap_or("default"))),
        }
    }

    fn run(&self, made: &String) -> Result<Option<Value>, Failure> {
        if made == "lethal" {
            std::process::abort();
        }
        Ok(Some(made.as_str().into()))
    }

    fn dump(&self, made: &String) -> Result<Option<Vec<u8>>, Failure> {
        Ok(Some(made.clone().into_bytes()))
    }

    fn load(&self, _: &Kernel, binary: &[u8]) -> Result<String, Failure> {
        match binary {
            b"unloadable" => Err("planted bad binary".into()),
            _ => Ok(String::from_utf8(binary.to_vec())?),
        }
    }

    fn tiers(&self) -> Vec<String> {
        ["first", "second", "third", "best"].map(String::from).into()
    }

    fn version(&self) -> Option<String> {
        Some(self.version.clone())
    }
}

pub fn eventually<T>(what: &str, mut get: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        assert!(began.elapsed() < Duration::from_secs(30), "waited too long for {what}");
        match get() {
            Some(value) => return value,
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// A named pipe for each background tier. Its compile ends with what is written there.
pub struct Gates(pub tempfile::TempDir);

impl Gates {
    pub fn new() -> Gates {
        let gates = Gates(tempfile::tempdir().unwrap());
        for tier in ["1", "2", "3"] {
            nix::unistd::mkfifo(&gates.0.path().join(tier), nix::sys::stat::Mode::S_IRWXU).unwrap();
        }
        gates
    }

    pub fn subject(&self) -> String {
        format!("gated,folder={}", self.0.path().display())
    }

    pub fn pool(&self, workers: usize) -> PoolBuilder {
        Pool::builder(self.subject()).workers(workers).timeout(Duration::from_secs(30))
    }

    /// Opens a tier's gate once its compile waits there. It goes on when the file is dropped.
    pub fn reach(&self, tier: usize) -> fs::File {
        let (mut options, path) = (fs::File::options(), self.0.path().join(tier.to_string()));
        eventually("a compile at its gate", || {
            options.write(true).custom_flags(nix::libc::O_NONBLOCK).open(&path).ok()
        })
    }

    pub fn finish(&self, tier: usize, with: &str) {
        self.reach(tier).write_all(with.as_bytes()).unwrap();
    }

    /// The worker that compiles `busy`, and its subprocess.
    pub fn busy(&self) -> Vec<i32> {
        let pids =
            eventually("a busy worker", || fs::read_to_string(self.0.path().join("busy")).ok());
        pids.split(' ').map(|pid| pid.parse().unwrap()).collect()
    }
}
