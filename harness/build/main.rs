//! Builds the faked GPU, which the program holds as data, and sets how the program is linked.

mod functions;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

const LIBRARY: &str = "libcuda.so.1";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=fake_gpu");
    // Each run of a case starts the program anew as an agent, and relocating Wasmtime's tables is
    // about a tenth of the cost of a short case. Libraries, the heap and stacks are still randomised.
    if variable("TARGET").ends_with("-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    build_fake_gpu()
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn build_fake_gpu() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    fs::write(out.join("fake_gpu.rs"), functions::source("fake_gpu".as_ref())?)?;
    // Under `cargo clippy` the wrapper is Clippy, which then checks these sources too.
    let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|path| path.contains("clippy"));
    let mut words = wrapper.into_iter().chain([variable("RUSTC")]);
    let mut rustc = Command::new(words.next().expect("there is a compiler"));
    rustc.args(words).arg("fake_gpu/lib.rs").arg("-o").arg(out.join(LIBRARY));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--target", &variable("TARGET")]);
    rustc.args(["-Cpanic=abort", "-Clto", "-Cstrip=symbols", "-Cforce-unwind-tables"]);
    // Were equal functions merged, as at a higher level, a report would name the wrong one.
    rustc.arg("-Copt-level=1");
    // With `nodelete`, a `dlclose` does not make the library forget that it was initialised.
    rustc.arg(format!("-Clink-arg=-Wl,-soname,{LIBRARY},-z,nodelete,-Bsymbolic"));
    // For `forkcheck_load_beside`. Unlike a RUNPATH, an RPATH goes before LD_LIBRARY_PATH.
    rustc.arg("-Clink-arg=-Wl,--disable-new-dtags,-rpath,$ORIGIN");
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    match rustc.status()?.success() {
        true => Ok(()),
        false => Err(io::Error::other("the faked GPU could not be built")),
    }
}
