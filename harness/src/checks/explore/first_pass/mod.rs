//! The first pass tries each class of fault once, and as many classes in one run as cannot disturb each other.

mod attempt;
mod batch;
mod classes;
mod faults;
mod races;
mod track;

pub use batch::Batch;
pub use classes::FirstPass;
pub use track::Tracks;
