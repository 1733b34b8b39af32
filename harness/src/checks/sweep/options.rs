//! What a sweep is asked to try.

/// How many one-time initialisers of each kind are tried. If none of them fails, all are.
pub const INITIALISERS: usize = 12;

pub struct Aim {
    pub all: bool,
    pub cold: bool,
    pub site: Option<String>,
    pub jobs: usize,
}
