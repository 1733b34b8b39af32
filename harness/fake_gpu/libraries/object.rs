//! A handle or a descriptor of cuBLAS or cuDNN, and how their calls reach the device.

use std::ffi::c_int;

use crate::notes;
use crate::runtime::calls::call;
use crate::status::*;

/// The few settings that a program reads back. All others are dropped.
#[derive(Default)]
pub struct Object {
    pub stream: usize,
    pub math_mode: c_int,
    pub pointer_mode: c_int,
    /// Of a tensor: the type of its elements, and its sizes.
    pub element: c_int,
    pub sizes: Vec<c_int>,
    pub network: Network,
}

/// The shape of a recurrent network's weights.
#[derive(Clone, Copy, Default)]
pub struct Network {
    pub gates: usize,
    pub directions: usize,
    pub layers: usize,
    pub input: usize,
    pub hidden: usize,
    /// Less than `hidden` if the output is projected.
    pub output: usize,
}

#[derive(Clone, Copy)]
pub enum Library {
    Cublas,
    Cudnn,
}

impl Library {
    fn error(self, of_cublas: c_int, of_cudnn: c_int) -> Error {
        error(if matches!(self, Library::Cublas) { of_cublas } else { of_cudnn })
    }

    #[inline(never)]
    pub fn create(self, object: Out<Box<Object>>) -> Status {
        give(object, Box::default()).or(Err(self.error(7, 2000)))
    }

    /// Unlike a descriptor, a handle needs the device.
    pub fn create_handle(self, handle: Out<Box<Object>>) -> Status {
        call(|| Ok(())).or(Err(self.error(1, 1001)))?;
        self.create(handle)
    }

    #[inline(never)]
    pub fn launch(self) -> Status {
        call(|| Ok(())).or(Err(self.error(13, 5000)))?;
        notes::launch();
        Ok(())
    }

    #[inline(never)]
    pub fn refuse(self, function: &std::ffi::CStr) -> Status {
        notes::refusal(function);
        Err(self.error(15, 3000))
    }
}
