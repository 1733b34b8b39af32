//! A throw-away folder to run the program in, and checks on what a run left.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_forkcheck");
/// Far more than any test needs. It only keeps a fault of ours from hanging the suite.
const BOUND: Duration = Duration::from_secs(400);
/// Every process of a run inherits this variable, set to the project's folder.
const MARK: &str = "FORKCHECK_TEST_PROJECT";

pub struct Project(tempfile::TempDir);

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn eventually(what: &str, bound: Duration, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < bound, "waited {bound:?} for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Project {
    pub fn new() -> Project {
        let project = Project(tempfile::tempdir().unwrap());
        fs::create_dir(project.path("tmp")).unwrap();
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes `NAME.toml`, with steps that are parted by semicolons.
    pub fn case(&self, name: &str, steps: &str) -> &Self {
        self.write(
            &format!("{name}.toml"),
            format!("steps = {:?}", Vec::from_iter(steps.split("; "))),
        )
    }

    /// Builds a fixture as a library, and returns its path.
    pub fn library(&self, name: &str, flags: &[&str]) -> String {
        let library = self.path(&format!("lib{name}.so"));
        let mut cc = c_compiler();
        cc.args(["-shared", "-fPIC", "-pthread", "-s", "-o"]).arg(&library).args(flags);
        assert!(cc.arg(fixture(&format!("{name}.c"))).status().unwrap().success());
        library.to_str().unwrap().to_owned()
    }

    /// Builds a fixture as a program of the project.
    pub fn program(&self, name: &str) -> PathBuf {
        let mut cc = c_compiler();
        cc.arg(fixture(&format!("{name}.c"))).arg("-o").arg(self.path(name));
        assert!(cc.status().unwrap().success());
        self.path(name)
    }

    pub fn command_of(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(shlex::split(line).unwrap()).current_dir(self.0.path());
        command
            .env("TMPDIR", self.path("tmp"))
            .env(MARK, self.0.path())
            .env("PYTHONDONTWRITEBYTECODE", "1");
        for variable in [
            "FORKCHECK_REQUIRE",
            "FORKCHECK_NO_TRACE",
            "FORKCHECK_SEED",
            "CLICOLOR_FORCE",
            "GITHUB_ACTIONS",
        ] {
            command.env_remove(variable);
        }
        // These tests give the same verdicts on a machine that has a GPU.
        command.env("CUDA_VISIBLE_DEVICES", "").stdin(Stdio::null());
        command
    }

    pub fn command(&self, line: &str) -> Command {
        self.command_of(PROGRAM, line)
    }

    pub fn start(&self, command: &mut Command) -> Running<'_> {
        let [out, err] = [(); 2].map(|()| tempfile::NamedTempFile::new_in(self.0.path()).unwrap());
        let file = |file: &tempfile::NamedTempFile| File::create(file.path()).unwrap();
        let child = command.stdout(file(&out)).stderr(file(&err)).spawn().unwrap();
        Running { project: self, child, out, err }
    }

    /// Runs the program, and checks that it leaves no process and no scratch folder.
    pub fn finish(&self, command: &mut Command) -> Ran {
        let ran = self.start(command).wait();
        assert_eq!(self.leftovers(), [""; 0], "{ran:?}");
        ran
    }

    pub fn forkcheck(&self, line: &str) -> Ran {
        self.finish(&mut self.command(line))
    }

    /// `forkcheck run`, with a JSON report.
    pub fn run(&self, line: &str) -> Ran {
        self.forkcheck(&format!("run --json report.json {line}"))
    }

    /// Runs `compile-after-parent` under fork, with the planted adapter.
    pub fn planted(&self, options: &str) -> Ran {
        self.run(&format!(
            "compile-after-parent --start fork -s {},{options}",
            fixture("planted.py")
        ))
    }

    pub fn await_file(&self, name: &str) -> String {
        eventually(name, BOUND, || self.path(name).exists());
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Signals the process whose id a run has written to a file.
    pub fn signal_noted(&self, file: &str, signal: Signal) {
        kill(Pid::from_raw(self.read(file).parse().unwrap()), signal).unwrap();
    }

    /// The processes and scratch folders of this project's runs that are still there.
    pub fn leftovers(&self) -> Vec<String> {
        let mark = format!("{MARK}={}\0", self.0.path().display());
        let read = |path: PathBuf| {
            String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
        };
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let processes = all.filter(|path| read(path.join("environ")).contains(&mark));
        let folders = fs::read_dir(self.path("tmp")).unwrap().flatten();
        let folders = folders.map(|entry| entry.file_name().into_string().unwrap());
        let folders = folders.filter(|name| name.starts_with("forkcheck"));
        processes.map(|path| read(path.join("cmdline"))).chain(folders).collect()
    }
}

pub struct Running<'a> {
    project: &'a Project,
    pub child: Child,
    out: tempfile::NamedTempFile,
    err: tempfile::NamedTempFile,
}

impl Running<'_> {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn await_stderr(&self, text: &str) {
        eventually(text, BOUND, || fs::read_to_string(self.err.path()).unwrap().contains(text));
    }

    pub fn wait(self) -> Ran {
        self.wait_for(BOUND)
    }

    pub fn wait_for(mut self, bound: Duration) -> Ran {
        let began = std::time::Instant::now();
        eventually("forkcheck to end", 2 * bound, || {
            let said = || fs::read_to_string(self.err.path()).unwrap();
            assert!(began.elapsed() < bound, "forkcheck has not ended, and said:\n{}", said());
            self.child.try_wait().unwrap().is_some()
        });
        let [out, err] =
            [&self.out, &self.err].map(|file| fs::read_to_string(file.path()).unwrap());
        let report = fs::read(self.project.path("report.json"));
        let json = report.map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap());
        let _ = fs::remove_file(self.project.path("report.json"));
        Ran { code: self.child.wait().unwrap().code(), out, err, json }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
    pub json: Value,
}

impl std::fmt::Debug for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "status {:?}\n{}\n{}", self.code, self.out, self.err)
    }
}

impl Ran {
    /// Checks the exit status, and the verdicts in the report's order.
    #[track_caller]
    pub fn gives(&self, code: i32, verdicts: &str) -> &Self {
        let results = self.json["results"].as_array().into_iter().flatten();
        let found: Vec<&str> = results.map(|result| result["verdict"].as_str().unwrap()).collect();
        assert_eq!((self.code, found.join(" ").as_str()), (Some(code), verdicts), "{self:?}");
        self
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    /// Checks the process and the step of the first result.
    #[track_caller]
    pub fn at(&self, process: &str, step: &str) -> &Self {
        let found = (self.first()["process"].as_str(), self.first()["step"].as_str());
        assert_eq!(found, (Some(process), Some(step)), "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no `{text}` in {self:?}");
        self
    }

    #[track_caller]
    pub fn omits(&self, text: &str) -> &Self {
        assert!(!self.out.contains(text) && !self.err.contains(text), "`{text}` in {self:?}");
        self
    }

    pub fn first(&self) -> &Value {
        &self.json["results"][0]
    }
}

/// On arm64 its code signs each return address, as that of newer distributions does.
fn c_compiler() -> Command {
    let mut cc = Command::new("cc");
    cc.args(cfg!(target_arch = "aarch64").then_some("-mbranch-protection=standard"));
    cc
}
