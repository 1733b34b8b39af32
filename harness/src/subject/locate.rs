//! Finds a subject on this machine without loading it.

use std::path::{Path, PathBuf};

use super::launch::{Host, Launch};
use super::packaged::Packaged;
use super::python::Interpreter;
use super::{Kind, Release, Spec};

#[derive(Debug)]
pub enum Presence {
    Found(Launch),
    NotInstalled(Release),
    /// Says what is missing and how to get it.
    Absent(String),
}

/// Cheap enough to call while tests are listed: it looks at files, and at most starts Python.
pub fn locate(spec: &Spec) -> Presence {
    let built_in = match spec.kind {
        Kind::Wasmtime if !cfg!(feature = "wasmtime") => Err("wasmtime"),
        Kind::Nvrtc if !cfg!(feature = "cuda") => Err("cuda"),
        _ => Ok(()),
    };
    if let Err(feature) = built_in {
        return Presence::Absent(format!("forkcheck was built without its `{feature}` feature"));
    }
    let release = match spec.version.as_deref().map(|version| Release::of(spec, version)) {
        Some(Ok(release)) if !release.is_installed() => return Presence::NotInstalled(release),
        Some(Ok(release)) => Some(release),
        Some(Err(why)) => return Presence::Absent(why),
        None => None,
    };
    let host = match &spec.kind {
        Kind::Wasmtime | Kind::Registered => Ok(Host::Rust),
        Kind::Nvrtc => nvrtc(spec, release.as_ref()),
        Kind::Triton => triton(spec, release.as_ref()),
        Kind::Packaged(Packaged { package, adapter: (file, source), .. }) => {
            with_package(spec, release.as_ref(), package).map(|(python, _)| Host::Packaged {
                python,
                package: (*package).to_owned(),
                adapter: ((*file).to_owned(), (*source).to_owned()),
                pinned: release.is_some(),
            })
        }
        Kind::Adapter(adapter) => Interpreter::find(spec.python.as_deref())
            .map(|found| Host::Adapter { python: found.executable, adapter: adapter.clone() }),
    };
    match host {
        Ok(host) => {
            Presence::Found(Launch { name: spec.name.clone(), options: spec.options_here(), host })
        }
        Err(why) => Presence::Absent(why),
    }
}

fn matching(folder: &Path, pattern: &str) -> impl DoubleEndedIterator<Item = PathBuf> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect::<Vec<_>>().into_iter()
}

/// The NVRTC library that a path names: the file, its folder, or the root of a toolkit.
pub fn nvrtc_at(path: &Path) -> Option<PathBuf> {
    if path.is_file() {
        return Some(path.to_owned());
    }
    let folders = [".", "lib64", "lib", "targets/x86_64-linux/lib"];
    (folders.iter())
        .find_map(|folder| matching(&path.join(folder), "libnvrtc.so*").rfind(|f| f.is_file()))
        .and_then(|library| std::path::absolute(library).ok())
}

fn nvrtc_in_wheels(nvidia: &[PathBuf]) -> Option<PathBuf> {
    // Release 13 moved from `nvidia/cuda_nvrtc` to `nvidia/cu13`.
    let folders = nvidia
        .iter()
        .flat_map(|nvidia| matching(nvidia, "cu[0-9]*").rev().chain([nvidia.join("cuda_nvrtc")]));
    folders.into_iter().find_map(|folder| nvrtc_at(&folder))
}

fn nvrtc(spec: &Spec, release: Option<&Release>) -> Result<Host, String> {
    let in_python = || {
        let python = Interpreter::find(spec.python.as_deref()).ok()?;
        nvrtc_in_wheels(python.package("nvidia"))
    };
    let in_variables = |names: &[&str]| {
        let values = names.iter().filter_map(std::env::var_os);
        let mut folders = values.flat_map(|v| std::env::split_paths(&v).collect::<Vec<_>>());
        folders.find_map(|folder| nvrtc_at(&folder).filter(|_| !folder.ends_with("stubs")))
    };
    let usual = ["/usr/local/cuda", "/opt/cuda", "/usr/lib/x86_64-linux-gnu", "/usr/lib64"];
    let library = match (spec.options.get("library"), release) {
        (Some(library), _) => Some(library.into()),
        (None, Some(release)) => nvrtc_in_wheels(&Vec::from_iter(matching(
            &release.folder,
            "lib/*/site-packages/nvidia",
        ))),
        (None, None) if spec.python.is_some() => in_python(),
        (None, None) => in_variables(&["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "LD_LIBRARY_PATH"])
            .or_else(in_python)
            .or_else(|| in_variables(&["CONDA_PREFIX"]))
            .or_else(|| usual.iter().find_map(|folder| nvrtc_at(Path::new(folder)))),
    };
    library.map(|library| Host::Nvrtc { library }).ok_or_else(|| match release {
        Some(release) => format!("{} holds no libnvrtc; delete it", release.folder.display()),
        None => "no NVRTC in a CUDA toolkit or a pip wheel; use `nvrtc@12.9.86` to install that \
                 release, or `nvrtc,library=PATH`"
            .to_owned(),
    })
}

/// The interpreter that has a package, and the package's folder.
fn with_package(
    spec: &Spec,
    release: Option<&Release>,
    package: &str,
) -> Result<(PathBuf, PathBuf), String> {
    let (python, folder) = match release {
        Some(release) => (
            release.python(),
            matching(&release.folder, &format!("lib/*/site-packages/{package}")).next(),
        ),
        None => {
            let python = Interpreter::find(spec.python.as_deref())?;
            (python.executable.clone(), python.package(package).first().cloned())
        }
    };
    let (name, shown) = (&spec.name, python.display().to_string());
    folder.map(|folder| (python, folder)).ok_or_else(|| {
        format!("no {package} in {shown}; use `{name}@VERSION` to install a release, or `{name},python=PATH`")
    })
}

fn triton(spec: &Spec, release: Option<&Release>) -> Result<Host, String> {
    let (python, package) = with_package(spec, release, "triton")?;
    let is_hip = spec.options.get("target").is_some_and(|target| target.starts_with("hip"));
    let lld = if is_hip { outside_linker(&package.join("backends/amd"))? } else { None };
    Ok(Host::Triton { python, lld, pinned: release.is_some() })
}

/// Up to 3.4, Triton's AMD backend calls an `ld.lld` that its wheel does not hold.
fn outside_linker(backend: &Path) -> Result<Option<PathBuf>, String> {
    let source = std::fs::read_to_string(backend.join("compiler.py")).unwrap_or_default();
    if !source.contains("path_to_rocm_lld") {
        return Ok(None);
    }
    let in_rust_toolchain = || {
        let rustc = std::process::Command::new("rustc").args(["--print", "sysroot"]).output();
        let root = String::from_utf8(rustc.ok()?.stdout).ok()?;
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
