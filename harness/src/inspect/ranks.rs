//! Tells the ranks of a distributed job from its other processes.

use nix::unistd::Pid;

use super::evidence;
use crate::model::PythonFrame;
use crate::sys::proc;

/// The variables in which torchrun, Open MPI, MPICH and Slurm give a process its rank.
pub const RANK_VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

/// The value of each of [`RANK_VARIABLES`] with which a process began its program.
#[derive(Clone, Copy, Default)]
pub struct RankVariables([Option<usize>; 4]);

impl RankVariables {
    pub fn of(pid: Pid) -> RankVariables {
        let environment = proc::read(pid, "environ").unwrap_or_default();
        let value = |name: &str| {
            let mut pairs = environment.split('\0').filter_map(|pair| pair.split_once('='));
            pairs.find(|(variable, _)| *variable == name)?.1.parse().ok()
        };
        RankVariables(RANK_VARIABLES.map(value))
    }

    /// The rank that a launcher has given, if the process did not only inherit it from `top`.
    pub fn rank_below(self, top: RankVariables) -> Option<usize> {
        self.0.into_iter().zip(top.0).find(|(own, inherited)| own != inherited)?.0
    }
}

/// Whether a thread is starting the next rank of `torch.multiprocessing.spawn`, which sets no variable.
pub fn spawns_rank(tid: Pid) -> bool {
    let frames = evidence::python_frames(&[tid]).pop().map(|(_, it)| it).unwrap_or_default();
    let is_in = |file: &str| frames.iter().any(|it: &PythonFrame| it.file.ends_with(file));
    is_in("torch/multiprocessing/spawn.py") && !is_in("multiprocessing/resource_tracker.py")
}
