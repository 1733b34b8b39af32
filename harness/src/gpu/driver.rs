//! Loading and launching through cudarc's bindings to the driver. `forkcheck_cuda.py` mirrors it.
//!
//! cudarc's safe types are not used: their `Drop` keeps or loses the driver's error, and what the
//! driver says when a forked child frees an inherited module is one of the things under test.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::Device;

thread_local! {
    static DROP_ERRORS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Calls the driver. An error has CUDA's own name for it, and the function's.
macro_rules! cuda {
    ($function:ident($($argument:expr),*)) => {
        match sys::$function($($argument),*) {
            sys::CUresult::CUDA_SUCCESS => Ok(()),
            error => Err(format!("{error:?} ({}) from {}", error as u32, stringify!($function))),
        }
    };
}
pub(super) use cuda;

/// What the driver refused while this thread dropped things, since it last asked.
pub fn take_drop_errors() -> Result<(), String> {
    let mut errors = DROP_ERRORS.take();
    errors.dedup();
    if errors.is_empty() { Ok(()) } else { Err(errors.join("; ")) }
}

pub(super) fn note_drop(result: Result<(), String>) {
    let _ = DROP_ERRORS.try_with(|errors| errors.borrow_mut().extend(result.err()));
}

fn initialise() -> Result<(), String> {
    // SAFETY: this loads NVIDIA's driver. cudarc would panic where it is missing.
    if !unsafe { sys::is_culib_present() } {
        return Err("NVIDIA's driver library, libcuda, is not installed".to_owned());
    }
    // SAFETY: it takes no pointer.
    unsafe { cuda!(cuInit(0)) }
}

pub(super) fn attribute(which: Attribute) -> Result<u32, String> {
    let mut value = 0;
    // SAFETY: `value` is a live integer.
    unsafe { cuda!(cuDeviceGetAttribute(&mut value, which, 0)) }.map(|()| value as u32)
}

/// Initialises the driver in this process, to ask it about the first device.
pub fn probe() -> Result<Device, String> {
    initialise()?;
    let mut name = [0u8; 256];
    // SAFETY: the buffer is one longer than the length given.
    unsafe { cuda!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, 0)) }?;
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Ok(Device {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        capability: 10 * major
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
    })
}

/// A kernel that is loaded into the first device's primary context.
pub struct Function {
    context: sys::CUcontext,
    module: sys::CUmodule,
    function: sys::CUfunction,
    /// With their lengths. They are kept for the next run, as freeing would wait for a busy kernel.
    buffers: Vec<(sys::CUdeviceptr, usize)>,
}

impl Function {
    /// `image` is a CUBIN, or PTX for the driver to compile.
    pub fn load(image: &[u8], name: &str) -> Result<Function, String> {
        let (image, name) =
            ([image, b"\0"].concat(), CString::new(name).map_err(|e| e.to_string())?);
        initialise()?;
        let mut context = null_mut();
        // SAFETY: `context` is a live pointer.
        unsafe { cuda!(cuDevicePrimaryCtxRetain(&mut context, 0)) }?;
        let mut loaded =
            Function { context, module: null_mut(), function: null_mut(), buffers: Vec::new() };
        loaded.enter()?;
        // SAFETY: the image is a compiler's, and both it and the name end in NUL.
        unsafe {
            cuda!(cuModuleLoadData(&mut loaded.module, image.as_ptr().cast()))?;
            cuda!(cuModuleGetFunction(&mut loaded.function, loaded.module, name.as_ptr()))?;
        }
        Ok(loaded)
    }

    pub(super) fn enter(&self) -> Result<(), String> {
        // SAFETY: the context is retained until `drop`.
        unsafe { cuda!(cuCtxSetCurrent(self.context)) }
    }

    /// Every parameter of the kernel is 64 bits wide, and `values` has one for each.
    pub(super) fn launch(
        &self,
        (grid, block, shared): (u32, u32, u32),
        stream: sys::CUstream,
        values: &mut [u64],
    ) -> Result<(), String> {
        let mut pointers: Vec<*mut c_void> =
            values.iter_mut().map(|value| std::ptr::from_mut(value).cast()).collect();
        // A user's kernel with one parameter too many is then refused, and not given a wild one.
        pointers.extend([null_mut(); 16]);
        let most_shared =
            sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded, and the driver copies the values before it returns.
        unsafe {
            cuda!(cuFuncSetAttribute(self.function, most_shared, shared as i32))?;
            cuda!(cuLaunchKernel(
                self.function,
                grid,
                1,
                1,
                block,
                1,
                1,
                shared,
                stream,
                pointers.as_mut_ptr(),
                null_mut()
            ))
        }
    }

    /// Launches one block on copies of the arrays, and returns what the last then holds.
    pub fn run(&mut self, mut arrays: Vec<Vec<f32>>, threads: u32) -> Result<Vec<f32>, String> {
        self.enter()?;
        for (index, array) in arrays.iter().enumerate() {
            let bytes = size_of_val(array.as_slice());
            if index == self.buffers.len() {
                let mut buffer = 0;
                // SAFETY: `buffer` is a live integer.
                unsafe { cuda!(cuMemAlloc_v2(&mut buffer, bytes)) }?;
                self.buffers.push((buffer, bytes));
            }
            let (buffer, size) = self.buffers[index];
            // SAFETY: both sides hold at least the bytes copied.
            unsafe { cuda!(cuMemcpyHtoD_v2(buffer, array.as_ptr().cast(), bytes.min(size))) }?;
        }
        self.launch(
            (1, threads, 0),
            null_mut(),
            &mut Vec::from_iter(self.buffers.iter().map(|(buffer, _)| *buffer)),
        )?;
        // SAFETY: a null stream is the default one.
        unsafe { cuda!(cuStreamSynchronize(null_mut())) }?;
        let Some((mut last, &(buffer, size))) = arrays.pop().zip(self.buffers.last()) else {
            return Ok(Vec::new());
        };
        // SAFETY: both sides hold at least the bytes copied.
        unsafe {
            cuda!(cuMemcpyDtoH_v2(
                last.as_mut_ptr().cast(),
                buffer,
                size.min(size_of_val(last.as_slice()))
            ))
        }?;
        Ok(last)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        note_drop(self.enter());
        // SAFETY: each was made by `load` or `run`, and is not used again.
        unsafe {
            self.buffers.iter().for_each(|&(buffer, _)| note_drop(cuda!(cuMemFree_v2(buffer))));
            if !self.module.is_null() {
                note_drop(cuda!(cuModuleUnload(self.module)));
            }
            note_drop(cuda!(cuDevicePrimaryCtxRelease_v2(0)));
        }
    }
}
