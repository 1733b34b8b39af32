//! The built-in subjects that are a Python package behind an adapter of the public kind.

#[derive(Debug, PartialEq)]
pub struct Packaged {
    /// Its name for `import`, and on the index.
    pub package: &'static str,
    /// What it needs beside it, and does not ask for.
    pub companions: &'static [&'static str],
    pub keys: &'static [&'static str],
    /// The adapter's file and text.
    pub adapter: (&'static str, &'static str),
}

pub const LAYERS: [&str; 4] = ["default", "omp", "tbb", "workqueue"];

pub const NUMBA: Packaged = Packaged {
    package: "numba",
    companions: &["tbb"],
    keys: &["python", "layer"],
    adapter: ("forkcheck_numba.py", include_str!("../../python/forkcheck_numba.py")),
};

pub const JAX: Packaged = Packaged {
    package: "jax",
    companions: &[],
    keys: &["python"],
    adapter: ("forkcheck_jax.py", include_str!("../../python/forkcheck_jax.py")),
};

pub const INDUCTOR: Packaged = Packaged {
    package: "torch",
    companions: &["numpy", "setuptools"],
    keys: &["python"],
    adapter: ("forkcheck_inductor.py", include_str!("../../python/forkcheck_inductor.py")),
};
