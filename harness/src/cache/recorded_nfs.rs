//! The model of NFS against the answers of a real one, which `ci/nfs` has recorded.

use std::io::{PipeWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use strum::IntoEnumIterator;

use super::{FaultPlan, Names, Scheduler};
use crate::keeper::helper::Output;
use crate::model::NfsBehaviour::{self, LocalLocks, StaleHandles};
use crate::sys::Surroundings;
use crate::trace::Tracer;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Two processes of `nfs_node.py`, under the model.
struct Cluster {
    tracer: Tracer,
    nodes: Vec<(PipeWriter, Output)>,
    /// Readable when the main thread of the test has taken a SIGCHLD that the tracer waits for.
    stray_signals: Output,
}

impl Cluster {
    fn start(root: &Path, nfs: Vec<NfsBehaviour>) -> Cluster {
        let (mut tracer, is_version_3) = (Tracer::new().unwrap(), nfs.contains(&LocalLocks));
        let mut scheduler = Scheduler::new(
            super::roots::Roots::of(root).unwrap(),
            FaultPlan { nfs, ..FaultPlan::default() },
            Names::none(),
        );
        scheduler.nfs.is_version_3 = is_version_3;
        tracer.observe(scheduler);
        let mut command = Command::new("python3");
        command.arg(format!("{FIXTURES}/nfs_node.py")).arg(root);
        let nodes = [0, 1].map(|rank| {
            let ((input, steps), (answers, output)) =
                (std::io::pipe().unwrap(), Output::new().unwrap());
            let streams = [Some(input.into()), Some(output), None];
            let mut gate = tracer
                .launch(&command, Surroundings { streams, ..Surroundings::default() })
                .unwrap();
            // The calls of a rank that has ended are made as they come.
            let scheduler = tracer.observer::<Scheduler>().unwrap();
            scheduler.add_rank(gate.pid);
            scheduler.end_rank(rank);
            gate.open();
            (steps, answers)
        });
        let (stray_signals, writer) = Output::new().unwrap();
        signal_hook::low_level::pipe::register(nix::libc::SIGCHLD, writer).unwrap();
        Cluster { tracer, nodes: nodes.into(), stray_signals }
    }

    fn ask(&mut self, step: &str) -> String {
        let (steps, answers) = &mut self.nodes[usize::from(step.starts_with('B'))];
        writeln!(steps, "{}", &step[2..]).unwrap();
        loop {
            let pipes =
                [answers.poll_fd().expect("the node lives"), self.stray_signals.poll_fd().unwrap()];
            self.tracer.sleep(&pipes, Duration::from_millis(10)).unwrap();
            self.stray_signals.read();
            self.tracer.take_news();
            if let Some(answer) = answers.read().strip_suffix(b"\n") {
                return crate::text::from_bytes(answer);
            }
        }
    }
}

/// Each step of a sequence, with the answer of one version.
fn steps(sequence: &str, version: usize) -> Vec<(&str, String)> {
    let parse = |step| {
        let (step, answers) = str::split_once(step, " = ").unwrap();
        // The model does not list the hidden name of a removed file.
        let answer =
            answers.split(' ').nth(version).unwrap().replace(".nfs,", "").replace(".nfs", "empty");
        (step, answer)
    };
    sequence.split("; ").map(parse).collect()
}

/// Plays each sequence up to its first answer that is not NFS's. Returns the sequences that have one.
fn differences(sequences: &[&str], version: usize, nfs: Vec<NfsBehaviour>) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    (0..sequences.len())
        .for_each(|number| std::fs::create_dir(root.join(number.to_string())).unwrap());
    let (mut cluster, mut found) = (Cluster::start(&root, nfs), Vec::new());
    for (number, sequence) in sequences.iter().enumerate() {
        for node in ["A", "B"] {
            cluster.ask(&format!("{node} begin {number}"));
        }
        let mut played = String::new();
        for (step, real) in steps(sequence, version) {
            played += &format!("{step} = {real}; ");
            let answer = cluster.ask(step);
            if answer != real {
                found.push(format!("{played}the model gave {answer}"));
                break;
            }
        }
    }
    found
}

fn compare(version: usize, nfs: Vec<NfsBehaviour>) {
    let file =
        std::env::var("FORKCHECK_NFS_ANSWERS").unwrap_or(format!("{FIXTURES}/nfs-answers.txt"));
    let answers = std::fs::read_to_string(file).unwrap();
    let sequences = Vec::from_iter(answers.lines());
    let found = differences(&sequences, version, nfs);
    println!("{} of {} sequences differ", found.len(), sequences.len());
    assert!(found.is_empty(), "{}", found.join("\n"));
}

rusty_fork::rusty_fork_test! {
    #![rusty_fork(timeout_ms = 300_000)]

    #[test]
    fn the_model_answers_as_version_3_with_nolock_does() {
        compare(0, NfsBehaviour::iter().collect());
    }

    #[test]
    fn the_model_answers_as_version_4_2_does() {
        compare(1, NfsBehaviour::iter().filter(|it| ![StaleHandles, LocalLocks].contains(it)).collect());
    }
}
