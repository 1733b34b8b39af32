//! What a proof may take for granted.

use nix::unistd::Pid;

/// What a caller knows or assumes, beyond what `/proc` shows.
#[derive(Clone, Copy)]
pub struct Premises<'a> {
    /// Every process of the tree must be asleep, also one that holds nothing.
    pub whole_tree: bool,
    /// Threads that will not wake before the caller acts.
    pub idle_threads: &'a [Pid],
    /// Threads that may wake at any time, and are taken to wake no one.
    pub background_threads: &'a [Pid],
    /// Processes that send no signal to those that started them.
    pub bystanders: &'a [Pid],
    /// The helper threads of well-known libraries wake no one.
    pub ignores_passive: bool,
    /// Where a rank waits for others, the long time limit of PyTorch's backend is no way out.
    pub ignores_backend_limits: bool,
    /// A process that waits for a signal waits for SIGCHLD.
    pub signals_are_from_children: bool,
    /// Timers and alarms are not looked for, so the result is no proof.
    pub ignores_timers: bool,
    /// A fork that handles SIGALRM as its parent does has set no alarm. A fork inherits none.
    pub ignores_inherited_alarm_handlers: bool,
    /// A process whose alarm is only a deadline, and when that is.
    pub deadline: Option<(Pid, std::time::Instant)>,
}

impl Premises<'_> {
    /// Nothing is assumed.
    pub const NONE: Premises<'static> = Premises {
        whole_tree: false,
        idle_threads: &[],
        background_threads: &[],
        bystanders: &[],
        ignores_passive: false,
        ignores_backend_limits: false,
        signals_are_from_children: false,
        ignores_timers: false,
        ignores_inherited_alarm_handlers: false,
        deadline: None,
    };
}
