//! The built-in compilers. One file holds all that is known of each.

pub mod compiler;
mod nvrtc;
mod triton;
mod wasmtime;

use std::sync::LazyLock;

use compiler::{Builtin, Compiler, Name, PythonPackage};

/// A compiler that is only a Python package: an adapter of the public kind, which ends in its facts.
macro_rules! python_package {
    ($file:literal) => {
        Builtin::python_package($file, include_str!(concat!("../../../python/", $file)))
    };
}

/// The compilers that the Rust agent loads. It has no use for the others, whose facts take parsing.
pub(super) fn embedded() -> Vec<Builtin> {
    vec![wasmtime::builtin(), nvrtc::builtin()]
}

pub static BUILTINS: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    let in_python = [
        triton::builtin(),
        python_package!("forkcheck_numba.py"),
        python_package!("forkcheck_jax.py"),
        python_package!("forkcheck_inductor.py"),
        python_package!("forkcheck_cpp_extension.py"),
        python_package!("forkcheck_tvm_ffi.py"),
        python_package!("forkcheck_tilelang.py"),
        python_package!("forkcheck_warp.py"),
        python_package!("forkcheck_cute.py"),
    ];
    embedded().into_iter().chain(in_python).collect()
});

impl Default for &'static dyn Compiler {
    fn default() -> Self {
        &PythonPackage
    }
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Builtin) -> bool {
        self.name == other.name
    }
}

impl Builtin {
    pub fn find(name: &str) -> Option<&'static Builtin> {
        BUILTINS.iter().find(|builtin| builtin.name.eq_ignore_ascii_case(name))
    }

    pub fn names<'a>() -> impl Iterator<Item = &'a str> + Clone {
        BUILTINS.iter().map(|builtin| builtin.name)
    }

    /// The facts are the TOML in the adapter's last string, `BUILTIN`.
    fn python_package(file: Name, text: Name) -> Builtin {
        let facts = text.rsplit("\"\"\"").nth(1).and_then(|facts| toml::from_str(facts).ok());
        let facts = facts.unwrap_or_else(|| panic!("{file} does not end in its facts"));
        Builtin { python_files: vec![(file, text)], ..facts }
    }
}
