//! The functions of cuDNN that have an answer. Every graph has one engine, which needs no workspace.

use std::ffi::{CString, c_int};

use super::object::{Library, Object};
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cudnnCreate(handle: Out<Box<Object>>) -> Status {
    Library::Cudnn.create_handle(handle)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendCreateDescriptor(_kind: c_int, descriptor: Out<Box<Object>>) -> Status {
    Library::Cudnn.create(descriptor)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnBackendGetAttribute(
    _descriptor: usize,
    attribute: c_int,
    _type: c_int,
    wanted: i64,
    count: Out<i64>,
    values: Answer,
) -> Status {
    const HEURISTIC_RESULTS: c_int = 202;
    const ENGINE: c_int = 300;
    const KNOB_CHOICES: c_int = 302;
    const ENGINE_WORKSPACE: c_int = 303;
    const ENGINE_SHARED_MEMORY: c_int = 304;
    const PLAN_WORKSPACE: c_int = 402;
    const ENGINE_COUNT: c_int = 802;
    const ENGINE_INDEX: c_int = 1301;
    const KNOBS: c_int = 1302;
    const NUMERICAL_NOTES: c_int = 1303;
    const BEHAVIOUR_NOTES: c_int = 1305;
    let is_empty = matches!(attribute, KNOB_CHOICES | KNOBS | NUMERICAL_NOTES | BEHAVIOUR_NOTES);
    offer(count, i64::from(!is_empty));
    match attribute {
        _ if is_empty => Ok(()),
        // The caller has made the descriptors that these fill.
        HEURISTIC_RESULTS | ENGINE => Ok(()),
        ENGINE_WORKSPACE | PLAN_WORKSPACE | ENGINE_INDEX | ENGINE_COUNT | ENGINE_SHARED_MEMORY
            if wanted == 0 =>
        {
            Ok(())
        }
        ENGINE_WORKSPACE | PLAN_WORKSPACE | ENGINE_INDEX => values.give(0_i64),
        ENGINE_COUNT => values.give(1_i64),
        ENGINE_SHARED_MEMORY => values.give(0_i32),
        _ => Library::Cudnn.refuse(
            &CString::new(format!("cudnnBackendGetAttribute of {attribute}")).unwrap_or_default(),
        ),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    _handle: usize,
    _mode: c_int,
    _operations: c_int,
    _x: usize,
    _z: usize,
    _y: usize,
    _scale: usize,
    _activation: usize,
    size: Out<usize>,
) -> Status {
    give(size, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    _handle: usize,
    _mode: c_int,
    _operations: c_int,
    _x: usize,
    _y: usize,
    _dy: usize,
    _dz: usize,
    _dx: usize,
    _scale: usize,
    _activation: usize,
    size: Out<usize>,
) -> Status {
    give(size, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    _handle: usize,
    _mode: c_int,
    _operations: c_int,
    _activation: usize,
    _x: usize,
    size: Out<usize>,
) -> Status {
    give(size, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnDropoutGetStatesSize(_handle: usize, size: Out<usize>) -> Status {
    give(size, 1024)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetCTCLossWorkspaceSize(
    _handle: usize,
    _scores: usize,
    _gradients: usize,
    _labels: usize,
    _label_lengths: usize,
    _input_lengths: usize,
    _algorithm: c_int,
    _descriptor: usize,
    size: Out<usize>,
) -> Status {
    give(size, 0)
}
