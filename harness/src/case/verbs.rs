//! The one table of verbs: how each is written, what it needs, what it changes, and its control.
//!
//! A new verb is a variant of [`Action`], a row of [`Action::row`], and an arm of the interpreter.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use crate::gpu::Share;
use crate::model::KernelId;

/// A verb and its operand. The verb is the variant's name, and help lists the verbs in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    /// Runs an artifact, and compares its binary too.
    Check(KernelId),
    KeepCompiling(KernelId),
    Race(KernelId),
    KillWhileWriting(KernelId),
    DeleteWhileWriting(KernelId),
    DamageCache(KernelId),
    CompileFromCache(KernelId),
    MeasureGrowth(KernelId),
    KillHelpers(KernelId),
    Compile(KernelId),
    Run(KernelId),
    Submit(KernelId),
    HotSwap(KernelId),
    Call(KernelId),
    AwaitSwap(KernelId),
    Save(KernelId),
    Load(KernelId),
    Rebuild(KernelId),
    Start(String),
    /// Starts a child by fork, whatever the case's start.
    Fork(String),
    /// Starts a child through Python's `multiprocessing`: a `Process`, or the worker of a `Pool`.
    StartProcess(String),
    StartDaemon(String),
    StartPool(usize),
    Cotenant(Share),
    Hold(Share),
    StopCompiling,
    LetGo,
    Release,
    CollectorOn,
    DeleteCache,
    KillWorker,
    Collect,
    Exit,
    ExitNow,
    Kill,
    /// Only in a control: compiles, runs and dumps a kernel, and with `true` each tier of it.
    Probe(KernelId, bool),
    /// Only in a control: a probe that also notes its operations on the cache.
    NoteOperations(KernelId),
    /// Only in a control: compiles on a second thread, which not every subject can.
    CompileInBackground(KernelId),
    /// Only in a control: notes whether the subject has started a process that lasts.
    NoteHelpers,
    /// Only in a comparison: starts the old release, on the same cache.
    StartOldRelease(String),
}

/// What follows a verb: this action's operand, and the function that makes the action for another.
pub enum Syntax<'a> {
    Bare,
    Kernel(&'a KernelId, fn(KernelId) -> Action),
    Process(&'a str, fn(String) -> Action),
    Workers(usize, fn(usize) -> Action),
    Multiprocessors(Share, fn(Share) -> Action),
    /// No case file can hold the action, and reports show it as this text.
    Internal(String),
}

/// One thing that is true of a verb.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    // What the process must have. A verb that needs an artifact or a swap takes its latest variant.
    NeedsArtifact,
    NeedsSwap,
    NeedsSavedFile,
    NeedsPool(bool),
    NeedsJobs,
    NeedsSecondThread(bool),
    NeedsMultiprocessors(bool),
    // What changes.
    GivesArtifact,
    GivesSwap,
    GivesSavedFile,
    SetsJobs(bool),
    SetsSecondThread(bool),
    SetsMultiprocessors(bool),
    DropsArtifacts,
    EndsProcess,
    // What follows for the whole case.
    IsRacy,
    AlwaysForks,
    UsesCache,
    /// The step runs under the scheduler of operations on the cache.
    IsScheduled,
    ExpectsHit,
    UsesBinaries,
    UsesBusyKernel,
    UsesMultiprocessing,
    UsesHelpers,
    /// `try` may go before the verb.
    MayBeTried,
    // What the control does with the kernel. With none of these, it does nothing.
    ControlCompiles,
    ControlRuns,
    ControlProbes,
    ControlProbesTiers,
    ControlNotesOperations,
    ControlUsesSecondThread,
}

impl Action {
    #[rustfmt::skip] // One row for each verb.
    fn row(&self) -> (Syntax<'_>, &'static [Rule]) {
        use {Action::*, Rule::*, Syntax::*};
        match self {
            Compile(id) => (Kernel(id, Compile), &[GivesArtifact, ControlCompiles]),
            Run(id) => (Kernel(id, Run), &[NeedsArtifact, MayBeTried, ControlCompiles, ControlRuns]),
            Check(id) => (Kernel(id, Check), &[NeedsArtifact, UsesCache, ControlProbes]),
            Release => (Bare, &[NeedsSecondThread(false), DropsArtifacts, MayBeTried]),
            CollectorOn | DeleteCache => (Bare, &[]),
            Start(name) => (Process(name, Start), &[]),
            Fork(name) => (Process(name, Fork), &[AlwaysForks]),
            StartProcess(name) => (Process(name, StartProcess), &[UsesMultiprocessing]),
            StartDaemon(name) => (Process(name, StartDaemon), &[UsesMultiprocessing]),
            MeasureGrowth(id) => (Kernel(id, MeasureGrowth), &[NeedsSecondThread(false), ControlCompiles]),
            KillHelpers(id) => (Kernel(id, KillHelpers), &[UsesHelpers]),
            Exit => (Bare, &[NeedsSecondThread(false), EndsProcess]),
            ExitNow | Kill => (Bare, &[EndsProcess]),

            KeepCompiling(id) => (Kernel(id, KeepCompiling),
                &[NeedsSecondThread(false), SetsSecondThread(true), IsRacy, ControlUsesSecondThread]),
            StopCompiling => (Bare, &[NeedsSecondThread(true), SetsSecondThread(false)]),
            Race(id) => (Kernel(id, Race),
                &[GivesArtifact, IsRacy, UsesCache, IsScheduled, ControlNotesOperations]),
            KillWhileWriting(id) => (Kernel(id, KillWhileWriting),
                &[EndsProcess, IsRacy, UsesCache, IsScheduled, ControlNotesOperations]),
            DeleteWhileWriting(id) => (Kernel(id, DeleteWhileWriting),
                &[GivesArtifact, IsRacy, UsesCache, IsScheduled, ControlNotesOperations]),
            DamageCache(id) => (Kernel(id, DamageCache), &[UsesCache, ControlProbes]),
            CompileFromCache(id) => (Kernel(id, CompileFromCache),
                &[GivesArtifact, UsesCache, IsScheduled, ExpectsHit, ControlCompiles]),

            StartPool(size) => (Workers(*size, StartPool), &[NeedsPool(false)]),
            Submit(id) => (Kernel(id, Submit), &[NeedsPool(true), SetsJobs(true), ControlProbes]),
            KillWorker => (Bare, &[NeedsJobs]),
            Collect => (Bare, &[NeedsJobs, SetsJobs(false)]),
            HotSwap(id) => (Kernel(id, HotSwap),
                &[NeedsPool(true), GivesSwap, UsesBinaries, ControlProbesTiers]),
            Call(id) => (Kernel(id, Call), &[NeedsSwap]),
            AwaitSwap(id) => (Kernel(id, AwaitSwap), &[NeedsPool(true), NeedsSwap]),
            Save(id) => (Kernel(id, Save), &[NeedsArtifact, GivesSavedFile, UsesBinaries, ControlProbes]),
            Load(id) => (Kernel(id, Load), &[NeedsSavedFile, GivesArtifact]),
            Rebuild(id) => (Kernel(id, Rebuild), &[NeedsSavedFile, GivesArtifact]),

            Cotenant(share) => (Multiprocessors(*share, Cotenant), &[UsesBusyKernel]),
            Hold(share) => (Multiprocessors(*share, Hold),
                &[NeedsMultiprocessors(false), SetsMultiprocessors(true), UsesBusyKernel]),
            LetGo => (Bare, &[NeedsMultiprocessors(true), SetsMultiprocessors(false)]),

            Probe(id, _) => (Internal(format!("compile, run and dump {id}")), &[]),
            NoteOperations(id) => (Internal(format!("compile, run and dump {id}")), &[IsScheduled]),
            CompileInBackground(id) => (Internal(format!("compile {id} on a second thread")), &[]),
            NoteHelpers => (Internal("look for helpers".to_owned()), &[]),
            StartOldRelease(name) => (Internal(format!("start {name}")), &[]),
        }
    }

    /// One action of each verb that a case file can hold.
    pub fn written() -> impl Iterator<Item = Action> {
        Action::iter().filter(|action| !matches!(action.syntax(), Syntax::Internal(_)))
    }

    pub fn verb(&self) -> &'static str {
        self.into()
    }

    pub fn syntax(&self) -> Syntax<'_> {
        self.row().0
    }

    /// The kernel that is the step's operand.
    pub fn kernel(&self) -> Option<&KernelId> {
        if let Syntax::Kernel(id, _) = self.syntax() { Some(id) } else { None }
    }

    pub fn rules(&self) -> &'static [Rule] {
        self.row().1
    }

    /// What a control does in this action's place.
    pub fn in_control(&self) -> Vec<Action> {
        let Syntax::Kernel(id, _) = self.syntax() else { return Vec::new() };
        let forms = self.rules().iter().map(|rule| match rule {
            Rule::ControlCompiles => vec![Action::Compile(id.clone())],
            Rule::ControlRuns => vec![Action::Run(id.clone())],
            Rule::ControlProbes => vec![Action::Probe(id.clone(), false)],
            Rule::ControlProbesTiers => vec![Action::Probe(id.clone(), true)],
            Rule::ControlNotesOperations => vec![Action::NoteOperations(id.clone())],
            Rule::UsesHelpers => {
                let checked = |id: KernelId| [Action::Compile(id.clone()), Action::Run(id)];
                [&checked(id.clone())[..], &[Action::NoteHelpers], &checked(id.next())].concat()
            }
            Rule::ControlUsesSecondThread => {
                [id.clone(), id.next()].map(Action::CompileInBackground).into()
            }
            _ => Vec::new(),
        });
        forms.flatten().collect()
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.verb();
        match self.syntax() {
            Syntax::Bare => f.write_str(verb),
            Syntax::Kernel(id, _) => write!(f, "{verb} {id}"),
            Syntax::Process(name, _) => write!(f, "{verb} {name}"),
            Syntax::Workers(size, _) => write!(f, "{verb} {size}"),
            Syntax::Multiprocessors(share, _) => write!(f, "{verb} {share}"),
            Syntax::Internal(text) => f.write_str(&text),
        }
    }
}
