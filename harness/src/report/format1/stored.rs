//! The form in which format 1 holds each type of the model.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{
    Clue, ClueKind, Collective, Coverage, CudaInit, Damage, FakeGpu, FaultKind, Frame, Gap, Hazard,
    Identity, KnownFinding, Lane, LoadedSubject, LostThread, Machine, NfsBehaviour, Position,
    PythonFrame, Schedule, Shard, ShownOperation, Span, Stack, StepRef, SweptLock, ThreadState,
    Timeline, Verdict, WaitLink,
};

/// A type of the model that reports hold. Its stored form is declared in this file, so that a
/// change to the model cannot change the format.
pub trait InReport {
    type Stored: Serialize + DeserializeOwned;
    fn store(self) -> Self::Stored;
    fn open(stored: Self::Stored) -> Self;
}

type Stored<T> = <T as InReport>::Stored;

/// Implements [`InReport`] from the stored type and the two conversions.
macro_rules! convert {
    ($model:ty as $stored:ty, $store:expr, $open:expr $(, for $inner:ident)?) => {
        impl$(<$inner: InReport>)? InReport for $model {
            type Stored = $stored;
            fn store(self) -> $stored {
                $store(self)
            }
            fn open(stored: $stored) -> Self {
                $open(stored)
            }
        }
    };
}

/// Declares the stored form of structs, field by field.
macro_rules! structs {
    ($($(#[$all:meta])* $model:ident as $stored:ident {
        $($(#[$one:meta])* $field:ident: $type:ty),*
    })*) => {$(
        #[derive(Serialize, Deserialize)]
        $(#[$all])*
        pub struct $stored { $($(#[$one])* pub $field: Stored<$type>),* }
        convert!(
            $model as $stored,
            |model: Self| $stored { $($field: model.$field.store()),* },
            |stored: $stored| $model { $($field: InReport::open(stored.$field)),* }
        );
    )*};
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(convert!($type as $type, std::convert::identity, std::convert::identity);)*};
}

unchanged!(bool, String, i32, u32, u64, usize, f64, Verdict, ClueKind, FaultKind, NfsBehaviour);
convert!(
    Option<T> as Option<Stored<T>>,
    |item: Self| item.map(T::store),
    |item: Option<_>| item.map(T::open),
    for T
);
convert!(
    Vec<T> as Vec<Stored<T>>,
    |all: Self| all.into_iter().map(T::store).collect(),
    |all: Vec<_>| all.into_iter().map(T::open).collect(),
    for T
);
convert!(
    Box<T> as Box<Stored<T>>,
    |item: Self| Box::new(T::store(*item)),
    |item: Box<_>| Box::new(T::open(*item)),
    for T
);
convert!(ThreadState as String, |state: Self| state.to_string(), |state: String| match &*state {
    "is running" => ThreadState::Running,
    _ => ThreadState::Blocked(state),
});

structs! {
    Frame as StoredFrame { function: Option<String>, library: Option<String>, address: u64 }
    PythonFrame as StoredPythonFrame {
        function: String, file: String, line: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")] source: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] native_index: Option<usize>
    }
    Stack as StoredStack {
        pid: i32, tid: i32, thread: String, state: ThreadState,
        native: Vec<Frame>, python: Vec<PythonFrame>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] holds_gil: bool
    }
    WaitLink as StoredLink { pid: i32, tid: i32, waits: String, held_by: Vec<i32> }
    Clue as StoredClue { kind: ClueKind, detail: String }
    LostThread as StoredThread {
        tid: i32, name: String, started_by: Option<Frame>, started_in: Option<StepRef>,
        #[serde(skip_serializing_if = "Option::is_none")] started_at: Option<PythonFrame>,
        #[serde(skip_serializing_if = "Option::is_none")] forked_at: Option<PythonFrame>
    }
    Position as StoredPosition {
        pid: i32, parent: i32, host: String, command: String,
        rank: Option<usize>, world_size: Option<usize>, waits: String, held_by: Vec<i32>,
        backend_call: Option<String>, lines: Vec<PythonFrame>,
        #[serde(skip_serializing_if = "Option::is_none")] collective: Option<Collective>
    }
    Collective as StoredCollective {
        name: String, communicator: String, number: Option<u64>, bytes: u64, peer: Option<u64>
    }
    CudaInit as StoredCudaInit { process: String, step: Option<StepRef>, stack: Stack, is_fake: bool }
    FakeGpu as StoredFakeGpu { real_driver: Option<String>, refused: Option<String>, was_fatal: bool, was_hidden: bool }
    Damage as StoredDamage { file: String, damage: String, verdict: Verdict, detail: String }
    Span as StoredSpan { name: String, began: f64, ended: Option<f64> }
    Lane as StoredLane { #[serde(flatten)] life: Span, steps: Vec<Span>, threads: Vec<Span> }
    Timeline as StoredTimeline { seconds: f64, processes: Vec<Lane> }
    KnownFinding as StoredKnown {
        verdict: Verdict, reason: String,
        #[serde(skip_serializing_if = "Option::is_none")] cause: Option<String>
    }
    ShownOperation as StoredOperation {
        rank: usize, process: String, call: String, path: String, result: String,
        note: Option<String>, source: Option<String>
    }
    Schedule as StoredSchedule {
        id: String, fault: FaultKind, replay: String, preemptions: usize,
        needs: Vec<NfsBehaviour>, operations: Vec<ShownOperation>
    }
    SweptLock as StoredLock {
        sites: Vec<String>, about: String, holder: Option<Stack>, is_drained: bool,
        remedy: Option<String>, replay: String
    }
    Gap as StoredGap { kind: String, detail: String, remedy: String }
    Coverage as StoredCoverage { is_complete: bool, is_whole: bool, summary: String, limits: Vec<String> }
    Shard as StoredShard { index: usize, count: usize, plan: String }
    Identity as StoredIdentity {
        version: Option<String>, path: Option<String>, python: Option<String>
    }
    LoadedSubject as StoredSubject { subject: String, #[serde(flatten)] identity: Identity }
    #[derive(Default)] #[serde(default)]
    Machine as StoredMachine {
        kernel: Option<String>, libc: Option<String>, gpus: Vec<String>, driver: Option<String>
    }
}

#[derive(Serialize, Deserialize)]
pub struct StoredStep {
    pub number: Option<usize>,
    pub process: String,
    pub text: String,
}

convert!(
    StepRef as StoredStep,
    |StepRef { number, process, text, .. }| StoredStep { number, process, text },
    // Format 1 holds a step as it is written in a case: its verb, and then its operands.
    |StoredStep { number, process, text }| {
        let verb = text.split(' ').next().unwrap_or_default().to_owned();
        StepRef { number, process, text, verb, kernel: None }
    }
);

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum StoredHazard {
    Threads {
        process: String,
        threads: Vec<StoredThread>,
    },
    GpuDriver {
        process: String,
        device: String,
        initialised_in: Option<StoredStep>,
        #[serde(skip_serializing_if = "Option::is_none")]
        initialised_at: Option<Box<StoredStack>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        forked_in: Option<StoredStep>,
        #[serde(skip_serializing_if = "Option::is_none")]
        forked_at: Option<Box<StoredStack>>,
    },
    IgnoredFault {
        process: String,
        detail: String,
    },
    Cache {
        detail: String,
        examples: Vec<StoredSchedule>,
    },
}

macro_rules! hazards {
    ($($kind:ident { $($field:ident),* }),*) => {
        convert!(
            Hazard as StoredHazard,
            |hazard| match hazard {
                $(Hazard::$kind { $($field),* } => StoredHazard::$kind { $($field: $field.store()),* }),*
            },
            |stored| match stored {
                $(StoredHazard::$kind { $($field),* } => Hazard::$kind { $($field: InReport::open($field)),* }),*
            }
        );
    };
}

hazards! {
    Threads { process, threads },
    GpuDriver { process, device, initialised_in, initialised_at, forked_in, forked_at },
    IgnoredFault { process, detail },
    Cache { detail, examples }
}
