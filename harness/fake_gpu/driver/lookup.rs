//! Finds a function of the driver by its name and by the caller's version of CUDA.

use std::ffi::c_int;

use crate::generated::DRIVER_FUNCTIONS;
use crate::status::*;

/// The forms that only a caller of this version, or a later one, means by the plain name.
const LATER_FORMS: [(&str, c_int); 7] = [
    ("cuGetProcAddress_v2", 12_000),
    ("cuCtxCreate_v3", 11_040),
    ("cuCtxCreate_v4", 12_050),
    ("cuCtxGetDevice_v2", 13_000),
    ("cuCtxSynchronize_v2", 13_000),
    ("cuStreamGetCaptureInfo_v3", 12_030),
    ("cuStreamGetCtx_v2", 12_050),
];

/// The address of the newest form that the version has.
pub fn find(name: Text, version: c_int) -> Result<Option<usize>, Error> {
    let name = String::from_utf8_lossy(name.bytes()?).into_owned();
    let is_meant =
        |form: &String| LATER_FORMS.iter().all(|&(later, since)| later != form || since <= version);
    let forms = ["_v4", "_v3", "_v2", ""].map(|suffix| format!("{name}{suffix}"));
    let row_of = |form: String| DRIVER_FUNCTIONS.iter().find(|(known, _)| *known == form);
    Ok(forms.into_iter().filter(is_meant).find_map(row_of).map(|&(_, function)| function as usize))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetProcAddress_v2(
    name: Text,
    function: Out<usize>,
    version: c_int,
    _flags: u64,
    is_missing: Out<c_int>,
) -> Status {
    let found = find(name, version)?;
    offer(is_missing, found.is_none().into());
    give(function, found.unwrap_or_default())
}

#[unsafe(no_mangle)]
extern "C" fn cuGetProcAddress(name: Text, function: Out<usize>, version: c_int) -> Status {
    let found = find(name, version)?;
    give(function, found.unwrap_or_default())?;
    require(found.is_some(), NOT_FOUND)
}
