//! Tells the ranks of a distributed job from its other processes.

use nix::unistd::Pid;

use super::python::Python;
use super::stack::AddressSpace;
use crate::model::PythonFrame;
use crate::sys::proc;

/// The variables in which torchrun, Open MPI, MPICH and Slurm give a process its rank.
pub const RANK_VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
/// Those in which they give the number of ranks, in the same order.
const SIZE_VARIABLES: [&str; 4] =
    ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
/// The programs that may stand between a launcher and a rank's own program.
const WRAPPERS: [&str; 10] =
    ["sh", "bash", "dash", "zsh", "timeout", "time", "uv", "conda", "nsys", "forkcheck"];

#[derive(Clone, Copy)]
pub struct Rank {
    pub number: usize,
    pub world_size: Option<usize>,
}

/// What each launcher's variables said when a process began its program.
#[derive(Clone, Copy, Default)]
pub struct RankVariables {
    ranks: [Option<usize>; 4],
    sizes: [Option<usize>; 4],
}

impl RankVariables {
    pub fn of(pid: Pid) -> RankVariables {
        let environment = proc::read(pid, "environ").unwrap_or_default();
        let value = |name: &str| {
            let mut pairs = environment.split('\0').filter_map(|pair| pair.split_once('='));
            pairs.find(|(variable, _)| *variable == name)?.1.parse().ok()
        };
        RankVariables { ranks: RANK_VARIABLES.map(value), sizes: SIZE_VARIABLES.map(value) }
    }

    /// The rank that a launcher has given, if the process did not only inherit it from `top`.
    pub fn rank_below(self, top: RankVariables) -> Option<usize> {
        self.ranks.into_iter().zip(top.ranks).find(|(own, inherited)| own != inherited)?.0
    }

    /// A job of one task, or a batch script, has a rank of 0 and is no rank.
    fn rank(self) -> Option<Rank> {
        (0..RANK_VARIABLES.len()).find_map(|launcher| {
            let (number, world_size) = (self.ranks[launcher]?, self.sizes[launcher]);
            let needs_size = RANK_VARIABLES[launcher] != "RANK";
            world_size.map_or(!needs_size, |size| size > 1).then_some(Rank { number, world_size })
        })
    }
}

/// The rank whose main program a living process runs. Its launcher, its wrappers and its workers have none.
pub fn rank_of(pid: Pid) -> Option<Rank> {
    let is_worker = || proc::parent(pid).and_then(spawned_rank).is_some();
    match spawned_rank(pid) {
        Some(number) => (!is_worker()).then_some(Rank { number, world_size: None }),
        None => launched_rank(pid),
    }
}

fn launched_rank(pid: Pid) -> Option<Rank> {
    let own = RankVariables::of(pid);
    let rank = own.rank().filter(|_| !is_wrapper(pid))?;
    let has_same = |other: &Pid| RankVariables::of(*other).ranks == own.ranks;
    let above = std::iter::successors(proc::parent(pid), |&pid| proc::parent(pid));
    let is_first = above.take_while(has_same).all(is_wrapper);
    // Slurm gives each node's `torchrun` a rank of its own.
    let is_given_rank = |child: Pid| RankVariables::of(child).rank_below(own).is_some();
    let is_launcher = || proc::children(pid).into_iter().any(is_given_rank);
    (is_first && !is_launcher()).then_some(rank)
}

/// A script has its own name, so the file of its program decides.
fn is_wrapper(pid: Pid) -> bool {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    WRAPPERS.iter().any(|name| program.ends_with(name))
}

/// `torch.multiprocessing.spawn` sets no variable, and passes the rank as an argument.
fn spawned_rank(pid: Pid) -> Option<usize> {
    let is_spawned = || proc::read(pid, "cmdline").is_some_and(|it| it.contains("spawn_main"));
    let space = (proc::is_fork(pid) || is_spawned()).then(|| AddressSpace::of(pid))?;
    let mut python = space.has("libtorch").then(|| Python::find(&space))??;
    let is_start = |frame: &PythonFrame| frame.is("/torch/multiprocessing/spawn.py", "_wrap");
    let number = python.find_argument(pid, 1, is_start)?;
    python.objects.small_number(number)
}

/// Whether a thread is starting the next rank of `torch.multiprocessing.spawn`.
pub fn spawns_rank(tid: Pid) -> bool {
    let is_telling = |frame: &PythonFrame| {
        let files = ["torch/multiprocessing/spawn.py", "multiprocessing/resource_tracker.py"];
        files.iter().any(|file| frame.file.ends_with(file))
    };
    let python = Python::find(&AddressSpace::of(tid));
    let frame = python.and_then(|mut python| python.find_frame(tid, is_telling));
    frame.is_some_and(|frame| frame.file.ends_with("spawn.py"))
}
