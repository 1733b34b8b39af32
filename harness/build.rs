//! Builds the stand-ins of `--fake-gpu`, which the program holds as data, and sets how it is linked.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=fake_gpu");
    // Each run of a case starts the program anew as an agent, and relocating Wasmtime's tables is
    // about a tenth of the cost of a short case. Libraries, the heap and stacks are still randomised.
    if variable("TARGET") == "x86_64-unknown-linux-gnu" {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    build_stand_in("cuda", "libcuda.so.1")?;
    build_stand_in("nvml", "libnvidia-ml.so.1")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

/// Writes a refusal for each listed function that the source lacks, and a table of all of them.
fn write_generated(name: &str, source: &Path, out: &Path) -> io::Result<()> {
    let listed = fs::read_to_string(source.with_extension("txt"))?;
    let written = fs::read_to_string(source)?;
    let (mut refusals, mut rows) = (String::new(), String::new());
    for function in listed.split_whitespace() {
        if !written.contains(&format!("fn {function}(")) {
            refusals += &format!(
                "#[unsafe(no_mangle)] extern \"C\" fn {function}() -> c_int {{ refuse(c\"{function}\") }}\n"
            );
        }
        rows += &format!("(c\"{function}\", {function} as _),\n");
    }
    let table = format!("const FUNCTIONS: &[(&CStr, *const c_void)] = &[\n{rows}];\n");
    fs::write(out.join(format!("{name}_refusals.rs")), refusals)?;
    fs::write(out.join(format!("{name}_functions.rs")), table)
}

fn build_stand_in(name: &str, library: &str) -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    let source = PathBuf::from(format!("fake_gpu/{name}.rs"));
    write_generated(name, &source, &out)?;
    // Under `cargo clippy` the wrapper is Clippy, which then checks these sources too.
    let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|path| path.contains("clippy"));
    let mut words = wrapper.into_iter().chain([variable("RUSTC")]);
    let mut rustc = Command::new(words.next().expect("there is a compiler"));
    rustc.args(words).arg(source).arg("-o").arg(out.join(library));
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--target", &variable("TARGET")]);
    rustc.args(["-Cpanic=abort", "-Clto", "-Cstrip=symbols", "-Cforce-unwind-tables"]);
    // A higher level merges equal functions, and a report would then name the wrong one.
    rustc.arg("-Copt-level=1");
    // With `nodelete`, a `dlclose` does not make the library forget that it was initialised.
    rustc.arg(format!("-Clink-arg=-Wl,-soname,{library},-z,nodelete"));
    // For `forkcheck_load_beside`. Unlike a RUNPATH, an RPATH goes before LD_LIBRARY_PATH.
    rustc.arg("-Clink-arg=-Wl,--disable-new-dtags,-rpath,$ORIGIN");
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    match rustc.status()?.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("the stand-in {library} could not be built"))),
    }
}
