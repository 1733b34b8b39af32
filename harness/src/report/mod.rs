//! Renders what a run found: as text, JSON, JUnit, HTML, Markdown and annotations.

mod advice;
mod circle;
mod confidence;
pub mod cuda;
mod error;
mod finding;
mod frames;
mod hazard;
mod record;
mod schedule;

#[cfg(feature = "cli")]
pub mod compare;
#[cfg(feature = "cli")]
mod destination;
#[cfg(feature = "cli")]
pub mod format1;
#[cfg(feature = "cli")]
pub mod github;
#[cfg(feature = "cli")]
pub mod html;
#[cfg(feature = "cli")]
mod inspection;
#[cfg(feature = "cli")]
pub mod junit;
#[cfg(feature = "cli")]
pub mod markdown;
#[cfg(feature = "cli")]
pub mod merge;
pub mod summary;
pub mod sweep;

#[cfg(feature = "cli")]
pub use destination::Destination;
pub use finding::Style;
