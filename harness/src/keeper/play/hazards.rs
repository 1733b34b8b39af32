//! What a fork leaves unsafe even when the case passes: live threads, and a GPU's driver.

use std::path::Path;
use std::sync::LazyLock;

use super::Player;
use crate::keeper::stage::Who;
use crate::model::{Hazard, StepRef};
use crate::sys::proc;

/// A process that holds one of these open has initialised NVIDIA's or AMD's driver.
const GPU_DEVICES: [&str; 2] = ["/dev/nvidiactl", "/dev/kfd"];

impl Player<'_> {
    pub(super) fn note_hazards(&mut self, parent: Who, child: Who) {
        let members = &mut self.company.stage.members;
        members[child].driver = members[parent].driver.clone();
        let (Some(parent_pid), Some(child_pid)) = (members[parent].pid, members[child].pid) else {
            return;
        };
        let process = members[parent].name.clone();
        let inherited =
            self.company.stage.tree.processes.get(&parent_pid).map_or(0, |p| p.lost.len());
        let mut threads = self.company.stage.tree.lost_threads(child_pid, parent_pid);
        threads.drain(..inherited.min(threads.len()));
        threads.retain(|thread| !self.asides.iter().any(|own| own.as_raw() == thread.tid));
        let driver = members[parent].driver.clone().map(|(initialised_in, device)| {
            Hazard::GpuDriver { process: process.clone(), device, initialised_in }
        });
        let threads = (!threads.is_empty()).then_some(Hazard::Threads { process, threads });
        for hazard in threads.into_iter().chain(driver) {
            if !self.outcome.hazards.contains(&hazard) {
                self.outcome.hazards.push(hazard);
            }
        }
    }

    pub(super) fn note_driver(&mut self, who: Who, place: &StepRef) {
        static HAS_GPU: LazyLock<bool> =
            LazyLock::new(|| GPU_DEVICES.iter().any(|device| Path::new(device).exists()));
        let member = &mut self.company.stage.members[who];
        if let Some(pid) = member.living().filter(|_| *HAS_GPU && member.driver.is_none()) {
            let device = proc::targets(pid).find(|target| GPU_DEVICES.contains(&target.as_str()));
            member.driver = device.map(|device| (Some(place.clone()), device));
        }
    }
}
