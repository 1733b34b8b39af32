//! Links the program at a fixed address.
//!
//! Each run of a case starts it anew as an agent, and relocating Wasmtime's tables is about a
//! tenth of the cost of a short case. Libraries, the heap and stacks are still randomised.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
