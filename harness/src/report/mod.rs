//! Renders what a run found: as text, JSON, JUnit, HTML, Markdown and annotations.

mod advice;
mod checked;
mod circle;
#[cfg(feature = "cli")]
pub mod compare;
mod confidence;
pub mod cuda;
#[cfg(feature = "cli")]
mod destination;
mod error;
#[cfg(feature = "cli")]
mod exit;
mod finding;
pub mod format1;
mod frames;
#[cfg(feature = "cli")]
pub mod github;
mod hazard;
#[cfg(feature = "cli")]
pub mod html;
#[cfg(feature = "cli")]
pub mod junit;
#[cfg(feature = "cli")]
pub mod markdown;
#[cfg(feature = "cli")]
pub mod merge;
mod parts;
mod positions;
pub mod record;
mod schedule;
pub mod style;
pub mod summary;
mod threads;
mod traceback;

#[cfg(feature = "cli")]
pub use destination::Destination;
#[cfg(feature = "cli")]
pub use exit::Exit;
pub use style::Style;
