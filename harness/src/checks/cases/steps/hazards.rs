//! What a fork leaves unsafe even when the case passes: live threads, and a GPU's driver.

use std::path::Path;
use std::sync::LazyLock;

use super::state::Interpreter;
use crate::inspect::evidence;
use crate::model::{Hazard, StepRef};
use crate::sys::proc;
use crate::targets::agents::AgentId;

/// A process that holds this open has initialised AMD's driver.
const AMD_DEVICE: &str = "/dev/kfd";
/// Without tracing, this is the only sign of CUDA. NVML opens it too.
const NVIDIA_DEVICE: &str = "/dev/nvidiactl";

impl Interpreter<'_> {
    pub(super) fn note_hazards(&mut self, parent: AgentId, child: AgentId) {
        let agents = &mut self.client.tree.agents;
        agents[child].driver = agents[parent].driver.clone();
        let (Some(parent_pid), Some(child_pid)) = (agents[parent].pid, agents[child].pid) else {
            return;
        };
        let process = agents[parent].name.clone();
        let inherited = self.client.tree.tracer.table.lost(parent_pid).len();
        let mut threads =
            evidence::lost_threads(&self.client.tree.tracer.table, child_pid, parent_pid);
        threads.drain(..inherited.min(threads.len()));
        threads
            .retain(|thread| !self.background_threads.iter().any(|own| own.as_raw() == thread.tid));
        threads.retain(|thread| !thread.is_drivers());
        let driver =
            agents[parent].driver.clone().map(|(initialised_in, device)| Hazard::GpuDriver {
                process: process.clone(),
                device,
                initialised_in,
                initialised_at: None,
                forked_in: None,
                forked_at: None,
            });
        let threads = (!threads.is_empty()).then_some(Hazard::Threads { process, threads });
        for hazard in threads.into_iter().chain(driver) {
            if !self.measured.hazards.contains(&hazard) {
                self.measured.hazards.push(hazard);
            }
        }
    }

    pub(super) fn note_driver(&mut self, agent: AgentId, step: &StepRef) {
        static HAS_GPU: LazyLock<bool> = LazyLock::new(|| {
            [AMD_DEVICE, NVIDIA_DEVICE].iter().any(|device| Path::new(device).exists())
        });
        let is_untraced = !self.client.tree.tracer.table.is_traced();
        let is_sign = |file: &String| file == AMD_DEVICE || is_untraced && file == NVIDIA_DEVICE;
        let process = &mut self.client.tree.agents[agent];
        if let Some(pid) = process.living().filter(|_| *HAS_GPU && process.driver.is_none()) {
            let device = proc::targets(pid).find(is_sign);
            process.driver = device.map(|device| (Some(step.clone()), device));
        }
    }
}
