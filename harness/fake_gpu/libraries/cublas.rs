//! The functions of cuBLAS and cuBLASLt that have an answer.

use std::ffi::c_int;

use super::object::{Library, Object};
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(handle: Out<Box<Object>>) -> Status {
    Library::Cublas.create_handle(handle)
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: &mut Object, stream: usize) -> Status {
    handle.stream = stream;
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStream_v2(handle: &Object, stream: Out<usize>) -> Status {
    give(stream, handle.stream)
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetMathMode(handle: &mut Object, mode: c_int) -> Status {
    handle.math_mode = mode;
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetMathMode(handle: &Object, mode: Out<c_int>) -> Status {
    give(mode, handle.math_mode)
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetPointerMode_v2(handle: &mut Object, mode: c_int) -> Status {
    handle.pointer_mode = mode;
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetPointerMode_v2(handle: &Object, mode: Out<c_int>) -> Status {
    give(mode, handle.pointer_mode)
}

/// For a function whose result is one number, such as a dot product. That may go straight to the host.
#[unsafe(no_mangle)]
extern "C" fn cublasDotEx(handle: &Object) -> Status {
    const TO_HOST: c_int = 0;
    Library::Cublas.launch()?;
    if handle.pointer_mode == TO_HOST {
        crate::notes::read();
    }
    Ok(())
}

/// A `cublasLtMatmulHeuristicResult_t`. All zeros say that an algorithm works, and needs no workspace.
type Algorithm = [u64; 12];

#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    _handle: usize,
    _operation: usize,
    _a: usize,
    _b: usize,
    _c: usize,
    _d: usize,
    _preference: usize,
    _wanted: c_int,
    first: Out<Algorithm>,
    count: Out<c_int>,
) -> Status {
    give(first, Algorithm::default())?;
    give(count, 1)
}
