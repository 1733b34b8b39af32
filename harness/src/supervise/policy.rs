//! Every way in which the commands differ in how they judge a tree of processes.
//!
//! A *top* is a process that forkcheck has started or was pointed at. Every other process is a child.

use std::time::Duration;

use crate::proof::Premises;

pub struct Policy {
    pub killed_top: KilledTop,
    pub blocked_top: BlockedTop,
    pub stuck_child: StuckChild,
    /// What the crash of a child counts as, if its top goes on.
    pub crashed_child: Weight,
    pub leftover_child: LeftoverChild,
    pub stalled_job: StalledJob,
    pub naming: Naming,
}

/// What a ruling means for the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    /// The top fails.
    Fails,
    /// A finding that is reported beside the top's own result.
    Reported,
    /// Something unsafe, which fails the run only where hazards are denied.
    Hazard,
    /// It is told, and the process is left to go on or is not held against the top.
    Warning,
}

/// A top that a signal has ended, against forkcheck's will.
#[derive(Clone, Copy, PartialEq)]
pub enum KilledTop {
    /// No one else has a reason to signal it.
    Crash,
    /// Its user or its own watchdog may end it, so a crash needs a fault in its code.
    CrashIfFaulty,
}

/// A top that waits for something that cannot happen.
#[derive(Clone, Copy)]
pub enum BlockedTop {
    /// On the first proof, which is looked for at this interval. No outsider signals these processes.
    FailsAtOnce(Duration),
    /// A user's own job is ended only once it has stood still, and is looked at with about 1% of a core.
    FailsPatiently { at_once: Premises<'static>, after_patience: Premises<'static> },
}

/// A child that can never wake, and is not proved to block its top.
#[derive(Clone, Copy, PartialEq)]
pub enum StuckChild {
    /// A helper may be parked on purpose. It shows if it keeps the top from its end, or outlives it.
    Ignored,
    /// After the patience. It still fails a top that waits for it in a DataLoader, or whose other threads only poll.
    Warned,
    /// Like `Warned`, but it fails a test that waits for it with a time limit of its own.
    FailsIfAwaited,
    /// Like `Warned`, but a fork that is stuck on a lock of its own fails the run at once.
    FailsIfFork,
    /// Forks are what is tested, so a fork fails the run if it hangs or ends as in no clean run.
    Fails,
}

/// A child that outlives its top.
#[derive(Clone, Copy, PartialEq)]
pub enum LeftoverChild {
    /// The run is not about leaks.
    Ignored,
    /// The top fails with a leak.
    Fails,
    /// It gets the patience to leave by itself. A leak is then reported, and the top keeps its own result.
    Reported,
    /// A fork is given the run's time limit to end, unless clean runs leave one at the same place.
    Awaited,
    /// It gets a moment to finish its writes, and is then the caller's to end.
    Ended,
    /// Tests share their fixtures' processes, so a leak is reported only when the session ends.
    ReportedAtSessionEnd,
}

/// A job that does no work, and is not proved to hang. Only a patient policy looks for that.
#[derive(Clone, Copy, PartialEq)]
pub enum StalledJob {
    /// It goes on, after a warning.
    Warned,
    /// Its work is not the user's, so it is ended as a timeout: sooner if a cause shows.
    Fails,
}

/// What a finding calls the process that is at fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    /// By the name of its top, such as `child` in a case or `rank 1`.
    Top,
    /// By its id and its command line.
    Process,
    /// As the command or as a child, which is the same in every run.
    Role,
}

/// The agents of a case, in `run`, `compare`, `bisect` and `Suite`.
pub const CASE: Policy = Policy {
    killed_top: KilledTop::Crash,
    blocked_top: BlockedTop::FailsAtOnce(Duration::from_millis(40)),
    stuck_child: StuckChild::Ignored,
    crashed_child: Weight::Hazard,
    leftover_child: LeftoverChild::Fails,
    stalled_job: StalledJob::Warned,
    naming: Naming::Top,
};

/// The agents of a control, of a pool and of a swept subject. A leak is for the cases to find.
pub const AGENTS: Policy = Policy { leftover_child: LeftoverChild::Ignored, ..CASE };

/// The ranks of an exploration.
pub const EXPLORE: Policy = Policy { leftover_child: LeftoverChild::Ended, ..CASE };

/// A swept command.
pub const SWEEP: Policy = Policy {
    killed_top: KilledTop::CrashIfFaulty,
    blocked_top: BlockedTop::FailsAtOnce(Duration::from_millis(20)),
    stuck_child: StuckChild::Fails,
    crashed_child: Weight::Fails,
    leftover_child: LeftoverChild::Awaited,
    stalled_job: StalledJob::Warned,
    naming: Naming::Role,
};

/// A watched command. Any of its processes may yet signal another, so all of them must sleep.
pub const WATCH: Policy = Policy {
    killed_top: KilledTop::CrashIfFaulty,
    blocked_top: BlockedTop::FailsPatiently {
        at_once: Premises { whole_tree: true, ..Premises::NONE },
        after_patience: Premises {
            whole_tree: true,
            ignores_passive: true,
            ignores_backend_limits: true,
            signals_are_from_children: true,
            ..Premises::NONE
        },
    },
    stuck_child: StuckChild::Warned,
    crashed_child: Weight::Reported,
    leftover_child: LeftoverChild::Reported,
    stalled_job: StalledJob::Warned,
    naming: Naming::Process,
};

/// The first run of `check`.
pub const CHECK: Policy =
    Policy { stuck_child: StuckChild::FailsIfFork, stalled_job: StalledJob::Fails, ..WATCH };

/// The process that runs pytest's tests. A blocked test fails, and the session goes on.
pub const PLUGIN: Policy = Policy {
    blocked_top: BlockedTop::FailsPatiently {
        at_once: Premises { ignores_passive: true, ..Premises::NONE },
        after_patience: Premises {
            ignores_passive: true,
            ignores_backend_limits: true,
            signals_are_from_children: true,
            ..Premises::NONE
        },
    },
    stuck_child: StuckChild::FailsIfAwaited,
    leftover_child: LeftoverChild::ReportedAtSessionEnd,
    ..WATCH
};

/// What `attach` assumes. It looks once, ends nothing, and may not stop a thread to ask for its timers.
pub const ATTACH: Premises<'static> = Premises {
    ignores_passive: true,
    ignores_backend_limits: true,
    ignores_inherited_alarm_handlers: true,
    ..Premises::NONE
};
