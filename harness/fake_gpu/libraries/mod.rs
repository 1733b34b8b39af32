//! cuBLAS and cuDNN. What computes is a launch, and `calls.txt` lists those functions. What needs no
//! device, such as a version or the text of an error, is left to the real library.

mod cublas;
mod cudnn;
pub mod object;
mod recurrent;
