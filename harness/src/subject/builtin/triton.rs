//! Triton. Its adapter is `python/forkcheck_triton.py`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::compiler::Wanted;
use super::compiler::{
    AgentSetup, Builtin, Compiler, Installation, follows, python_package, wrong_value,
};
use crate::input::InputError;
use crate::protocol::probe;
use crate::sys::files::matching;

pub fn builtin() -> Builtin {
    macro_rules! python_file {
        ($name:literal) => {
            ($name, include_str!(concat!("../../../python/", $name)))
        };
    }
    Builtin {
        name: "triton",
        about: "Triton 3.0.0 or later, for the cuda and hip targets",
        keys: vec!["python", "target"],
        endings: vec!["py"],
        package: Some("triton"),
        // Old releases import setuptools without asking for it.
        companions: vec!["setuptools"],
        saves: true,
        target_option: Some(("target", "cuda:")),
        python_files: vec![
            python_file!("forkcheck_triton.py"),
            python_file!("forkcheck_triton_extract.py"),
            python_file!("forkcheck_triton_import.py"),
            python_file!("forkcheck_triton_trial.py"),
            python_file!("forkcheck_triton_types.py"),
            forkcheck_kernels::TRITON_MODULE,
        ],
        plain_adapter: Some(include_str!("../../../python/repro/triton_subject.py")),
        compiler: &Triton,
        ..Builtin::default()
    }
}

#[derive(Debug)]
struct Triton;

impl Compiler for Triton {
    fn refuses_release(&self, major: u32) -> Option<&'static str> {
        (major < 3).then_some("forkcheck needs Triton 3.0.0 or later")
    }

    fn check_value(&self, key: &str, target: String, _: &Path) -> Result<String, InputError> {
        match follows(&target, "cuda:", u8::is_ascii_digit)
            || follows(&target, "hip:gfx", u8::is_ascii_hexdigit)
        {
            true => Ok(target.to_lowercase()),
            false => {
                Err(wrong_value(key, &target)
                    .help("write a target such as `cuda:90` or `hip:gfx942`"))
            }
        }
    }

    fn locate(&self, wanted: &Wanted) -> Result<Installation, String> {
        let (installation, package) = python_package(wanted)?;
        let is_hip = wanted.options.get("target").is_some_and(|target| target.starts_with("hip"));
        let file = if is_hip { outside_linker(&package.join("backends/amd"))? } else { None };
        Ok(Installation { file, ..installation })
    }

    fn point_at(&self, lld: &Path, agent: AgentSetup) -> io::Result<()> {
        agent.command.env("TRITON_HIP_LLD_PATH", as_ld_lld(lld, agent.support)?);
        Ok(())
    }
}

/// Up to 3.4, Triton's AMD backend calls an `ld.lld` that its wheel does not hold.
fn outside_linker(backend: &Path) -> Result<Option<PathBuf>, String> {
    let source = std::fs::read_to_string(backend.join("compiler.py")).unwrap_or_default();
    if !source.contains("path_to_rocm_lld") {
        return Ok(None);
    }
    let in_rust_toolchain = || {
        let root = probe::output_of(Command::new("rustc").args(["--print", "sysroot"])).ok()?;
        matching(Path::new(root.trim()), "lib/rustlib/*/bin/rust-lld").next()
    };
    let chosen = std::env::var_os("TRITON_HIP_LLD_PATH").map(PathBuf::from);
    let usual = [backend.join("llvm/bin/ld.lld"), "/opt/rocm/llvm/bin/ld.lld".into()];
    (chosen.into_iter().chain(usual).find(|path| path.is_file()))
        .or_else(|| which::which("ld.lld").ok())
        .or_else(in_rust_toolchain)
        .map(Some)
        .ok_or("this Triton needs `ld.lld` for the hip target; install LLVM's lld".to_owned())
}

/// lld takes its flavour from the name that it is run by, and Rust's copy has another.
fn as_ld_lld(lld: &Path, support: &Path) -> io::Result<PathBuf> {
    if !lld.ends_with("rust-lld") {
        return Ok(lld.to_owned());
    }
    std::os::unix::fs::symlink(lld, support.join("ld.lld"))?;
    Ok(support.join("ld.lld"))
}
