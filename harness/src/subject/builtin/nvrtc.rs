//! NVRTC, through cudarc. It compiles with no GPU, and launches where there is one.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::compiler::Wanted;
use super::compiler::{AgentSetup, Builtin, Compiler, Installation, follows, wrong_value};
use crate::input::{self, InputError};
use crate::subject::interface::{CACHE_PLACEHOLDER, Options};
use crate::sys::arch;
use crate::sys::files::matching;

pub fn builtin() -> Builtin {
    Builtin {
        name: "nvrtc",
        about: "NVIDIA's run-time CUDA C++ compiler",
        keys: vec!["library", "flag", "arch", "python"],
        endings: vec!["cu", "cuh", "cpp", "cc", "cxx"],
        package: Some("nvidia"),
        saves: true,
        target_option: Some(("arch", "sm_")),
        #[cfg(feature = "cuda")]
        loader: Some(Ok(crate::subject::interface::load::<subject::Nvrtc>)),
        #[cfg(not(feature = "cuda"))]
        loader: Some(Err("cuda")),
        compiler: &Library,
        ..Builtin::default()
    }
}

#[derive(Debug)]
struct Library;

impl Compiler for Library {
    fn refuses_release(&self, major: u32) -> Option<&'static str> {
        (major < 11).then_some("NVRTC's wheels begin with release 11")
    }

    fn distribution(&self, version: &str) -> Option<String> {
        Some(match version.split('.').next() {
            Some(major @ ("11" | "12")) => format!("nvidia-cuda-nvrtc-cu{major}"),
            _ => "nvidia-cuda-nvrtc".to_owned(),
        })
    }

    fn check_value(&self, key: &str, value: String, base: &Path) -> Result<String, InputError> {
        match key {
            "arch" if follows(&value, "sm_", u8::is_ascii_alphanumeric) => Ok(value.to_lowercase()),
            "arch" => Err(wrong_value(key, &value).help("write one such as `sm_90`")),
            "library" => {
                let path = input::resolve(base, &value);
                let library = nvrtc_at(&path).map(|library| library.to_string_lossy().into_owned());
                library.ok_or_else(|| input::missing_file("NVRTC library at", &value, &path))
            }
            _ => Ok(value),
        }
    }

    fn may_repeat(&self, key: &str) -> bool {
        key == "flag"
    }

    fn is_portable(&self, key: &str, value: &str) -> bool {
        key == "flag" && !is_local_flag(value)
    }

    fn named_target<'a>(&self, options: &'a Options) -> Option<&'a str> {
        options
            .iter()
            .filter(|(key, flag)| *key == "flag" && names_arch(flag))
            .map(|(_, flag)| flag)
            .last()
    }

    fn may_cache(&self, options: &Options) -> bool {
        options.iter().any(|(_, value)| value.contains(CACHE_PLACEHOLDER))
    }

    fn locate(&self, wanted: &Wanted) -> Result<Installation, String> {
        let in_python = || {
            let python = (wanted.find_python)().ok()?;
            nvrtc_in_wheels(python.package("nvidia"))
        };
        let in_variables = |names: &[&str]| {
            let values = names.iter().filter_map(std::env::var_os);
            let mut folders = values.flat_map(|v| std::env::split_paths(&v).collect::<Vec<_>>());
            folders.find_map(|folder| nvrtc_at(&folder).filter(|_| !folder.ends_with("stubs")))
        };
        let usual = ["/usr/local/cuda", "/opt/cuda", arch::SYSTEM_LIBRARIES, "/usr/lib64"];
        let library = match (wanted.options.get("library"), wanted.release) {
            (Some(library), _) => Some(library.into()),
            (None, Some(release)) => {
                nvrtc_in_wheels(&Vec::from_iter(matching(release, "lib/*/site-packages/nvidia")))
            }
            (None, None) if wanted.names_python => in_python(),
            (None, None) => {
                in_variables(&["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "LD_LIBRARY_PATH"])
                    .or_else(in_python)
                    .or_else(|| in_variables(&["CONDA_PREFIX"]))
                    .or_else(|| usual.iter().find_map(|folder| nvrtc_at(Path::new(folder))))
            }
        };
        library
            .map(|library| Installation { file: Some(library), ..Installation::default() })
            .ok_or_else(|| {
                match wanted.release {
        Some(release) => format!("{} holds no libnvrtc; delete it", release.display()),
        None => "no NVRTC in a CUDA toolkit or a pip wheel; use `nvrtc@12.9.86` to install that \
                 release, or `nvrtc,library=PATH`"
            .to_owned(),
    }
            })
    }

    /// cudarc loads `libnvrtc.so` by name, so a link in a folder that is searched first selects it.
    fn point_at(&self, library: &Path, agent: AgentSetup) -> io::Result<()> {
        let AgentSetup { command, options, support, tmp } = agent;
        options.iter_mut().for_each(|(_, value)| anchor_flag(value));
        options.push(("library".to_owned(), library.to_string_lossy().into_owned()));
        let library = library.canonicalize()?;
        if !support.exists() {
            link_libraries(&library, support)?;
        }
        let inherited = std::env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let inherited = inherited.iter().flat_map(std::env::split_paths);
        let search = std::env::join_paths([support.to_owned()].into_iter().chain(inherited));
        command.env("LD_LIBRARY_PATH", search.map_err(io::Error::other)?);
        // With `--pch`, release 12.9 writes into the working folder.
        command.current_dir(tmp);
        Ok(())
    }
}

/// Makes a folder in which the loader finds this library, and its builtins, and nothing else.
fn link_libraries(library: &Path, folder: &Path) -> io::Result<()> {
    std::fs::create_dir(folder)?;
    symlink(library, folder.join("libnvrtc.so"))?;
    for sibling in library.parent().unwrap_or(library).read_dir()?.flatten() {
        if sibling.file_name().to_string_lossy().starts_with("libnvrtc-builtins") {
            symlink(sibling.path(), folder.join(sibling.file_name()))?;
        }
    }
    Ok(())
}

/// The NVRTC library that a path names: the file, its folder, or the root of a toolkit.
fn nvrtc_at(path: &Path) -> Option<PathBuf> {
    if path.is_file() {
        return Some(path.to_owned());
    }
    let folders = [".", "lib64", "lib", arch::CUDA_LIBRARIES];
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

const PATH_FLAGS: [&str; 6] =
    ["-I=", "-I", "--include-path=", "--pre-include=", "-include=", "--pch-dir="];

fn names_arch(flag: &str) -> bool {
    flag.starts_with("-arch") || flag.starts_with("--gpu-arch")
}

/// Whether an NVRTC flag belongs to this machine, as a path or a target does.
fn is_local_flag(flag: &str) -> bool {
    names_arch(flag)
        || flag.contains("=/")
        || PATH_FLAGS.iter().any(|prefix| flag.starts_with(prefix))
}

/// NVRTC runs in a folder of its own, so the relative paths in its flags are made absolute.
fn anchor_flag(flag: &mut String) {
    let Some(prefix) = PATH_FLAGS.iter().find(|prefix| flag.starts_with(**prefix)) else {
        return;
    };
    let path = crate::input::resolve(Path::new(""), &flag[prefix.len()..]);
    if path.exists() {
        *flag = format!("{prefix}{}", path.display());
    }
}

#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod subject {
    use std::cell::RefCell;
    use std::collections::BTreeMap;
    use std::ffi::CString;
    use std::path::{Path, PathBuf};

    use cudarc::nvrtc::{result, sys};
    use forkcheck_kernels::{CUDA_HEADER, VARIANT};
    use procfs::process::MMapPath;

    use super::{is_local_flag, names_arch};
    use crate::gpu::driver::Function;
    use crate::model::Kernel;
    use crate::subject::interface::DEVICE_OPTION;
    use crate::subject::{Failure, Options, Subject};

    const TIERS: [&str; 3] = ["reference", "fast", "full"];

    pub struct Nvrtc {
        library: PathBuf,
        flags: Vec<String>,
        version: (i32, i32),
        has_device: bool,
    }

    pub enum Compiled {
        /// The first tier of a hot swap: the plain Rust reference, where the kernel has one.
        Reference(Option<Vec<f32>>),
        /// A CUBIN or PTX, which its first run loads onto the device.
        Image(Vec<u8>, Box<Kernel>, RefCell<Option<Function>>),
    }

    impl Nvrtc {
        fn flags_for(&self, kernel: &Kernel) -> Vec<String> {
            let own = kernel.options.iter().filter(|(key, _)| key == "flag");
            let own: Vec<&String> = own.map(|(_, flag)| flag).collect();
            let kept = self.flags.iter().filter(|flag| own.is_empty() || is_local_flag(flag));
            let mut flags: Vec<String> = kept.chain(own.iter().copied()).cloned().collect();
            if kernel.tier == Some(1) && self.version >= (12, 9) {
                flags.push("--Ofast-compile=max".to_owned());
            } else if kernel.tier == Some(1) && self.version >= (12, 4) {
                flags.push("--ptxas-options=-O0".to_owned());
            }
            flags
        }
    }

    impl Subject for Nvrtc {
        type Artifact = Compiled;

        fn new(options: &Options) -> Result<Self, Failure> {
            let library = Path::new(options.get("library").ok_or("no library")?).canonicalize()?;
            load(&library)?;
            let flags = options.iter().filter(|(key, _)| *key == "flag");
            let mut flags: Vec<String> = flags.map(|(_, flag)| flag.to_owned()).collect();
            if !flags.iter().any(|flag| names_arch(flag)) {
                flags
                    .push(format!("--gpu-architecture={}", options.get("arch").unwrap_or("sm_90")));
            }
            let mut version = (0, 0);
            // SAFETY: both pointers are to live integers.
            unsafe { sys::nvrtcVersion(&mut version.0, &mut version.1) }.result()?;
            Ok(Nvrtc { library, flags, version, has_device: options.get(DEVICE_OPTION).is_some() })
        }

        fn compile(&self, kernel: &Kernel) -> Result<Compiled, Failure> {
            if kernel.tier == Some(0) {
                let reference = kernel.model().map(|builtin| builtin.reference(kernel.variant));
                return Ok(Compiled::Reference(reference));
            }
            let mut flags = self.flags_for(kernel);
            let program = match (kernel.builtin(), kernel.path().zip(kernel.source())) {
                (Some(builtin), _) => {
                    // In the text, not in a flag: variants must be able to share a precompiled header.
                    let source = builtin.cuda.replace(VARIANT, &kernel.variant.to_string());
                    Program::new(&format!("{}.cu", builtin.name), &source, &[CUDA_HEADER])?
                }
                (None, Some((path, source))) => {
                    flags.push(format!(
                        "--include-path={}",
                        path.parent().unwrap_or(path).display()
                    ));
                    let variant = [(VARIANT.to_owned(), kernel.variant.into())];
                    let macros =
                        BTreeMap::from_iter(variant.into_iter().chain(kernel.constants.clone()));
                    // In the text: as flags, `T` or `N` would break the header that NVRTC reads first.
                    let defines = macros.iter().map(|(name, value)| match value.as_str() {
                        Some(text) => format!("#define {name} {text}\n"),
                        None => format!("#define {name} {value}\n"),
                    });
                    let source = &format!("{}#line 1\n{source}", String::from_iter(defines));
                    // The bare name: NVRTC may put a precompiled header beside the path that it is given.
                    Program::new(
                        &path.file_name().unwrap_or_default().to_string_lossy(),
                        source,
                        &[],
                    )?
                }
                (None, None) => return Err(format!("NVRTC has no kernel `{}`", kernel.name).into()),
            };
            program.compile(&flags)?;
            let image = if kernel.option("output") == Some("ptx") {
                program.ptx()
            } else {
                program.cubin()
            };
            Subject::load(self, kernel, &image?)
        }

        fn run(&self, compiled: &Compiled) -> Result<Option<serde_json::Value>, Failure> {
            Ok(match compiled {
                Compiled::Reference(floats) => {
                    floats.as_ref().map(|floats| serde_json::json!(floats))
                }
                Compiled::Image(image, kernel, loaded) => {
                    let Some(model) = kernel.model().filter(|_| self.has_device) else {
                        return Ok(None);
                    };
                    let mut loaded = loaded.borrow_mut();
                    let function = match &mut *loaded {
                        Some(function) => function,
                        none => none.insert(Function::load(image, kernel.function())?),
                    };
                    // One thread for each float of the output.
                    let output =
                        function.run(model.buffers(kernel.variant), model.output.max(1) as u32)?;
                    Some(serde_json::json!(output))
                }
            })
        }

        fn dump(&self, compiled: &Compiled) -> Result<Option<Vec<u8>>, Failure> {
            Ok(match compiled {
                Compiled::Reference(_) => None,
                Compiled::Image(image, ..) => Some(image.clone()),
            })
        }

        fn load(&self, kernel: &Kernel, binary: &[u8]) -> Result<Compiled, Failure> {
            Ok(Compiled::Image(binary.to_vec(), Box::new(kernel.clone()), RefCell::default()))
        }

        fn tiers(&self) -> Vec<String> {
            TIERS.map(String::from).into()
        }

        fn target(&self) -> Option<String> {
            Some(
                self.flags
                    .iter()
                    .rfind(|flag| names_arch(flag))?
                    .rsplit(['=', ' '])
                    .next()?
                    .to_owned(),
            )
        }

        fn version(&self) -> Option<String> {
            Some(format!("NVRTC {}.{}", self.version.0, self.version.1))
        }

        fn library(&self) -> Option<PathBuf> {
            Some(self.library.clone())
        }
    }

    /// Loads the library, and checks that cudarc did not quietly take another in its place.
    fn load(library: &Path) -> Result<(), Failure> {
        let unusable = || format!("{} cannot be loaded as NVRTC", library.display());
        // SAFETY: this runs the initialisers of the library that the user asked us to test.
        let handle =
            std::panic::catch_unwind(|| unsafe { sys::culib() }).map_err(|_| unusable())?;
        // SAFETY: the symbol is used only as an address.
        let symbol =
            unsafe { handle.get::<*const u8>(b"nvrtcGetCUBIN") }.map_err(|_| unusable())?;
        let maps = crate::sys::proc::maps(nix::unistd::getpid());
        match crate::sys::proc::mapping_at(&maps, *symbol as u64).map(|map| &map.pathname) {
            Some(MMapPath::Path(loaded)) if loaded != library => {
                Err(format!("{}; {} was loaded in its place", unusable(), loaded.display()).into())
            }
            _ => Ok(()),
        }
    }

    struct Program(sys::nvrtcProgram);

    impl Program {
        fn new(name: &str, source: &str, headers: &[(&str, &str)]) -> Result<Program, Failure> {
            let (name, source) = (CString::new(name)?, CString::new(source)?);
            let owned =
                headers.iter().map(|&(name, text)| Ok((CString::new(name)?, CString::new(text)?)));
            let owned = owned.collect::<Result<Vec<_>, Failure>>()?;
            let (names, texts): (Vec<_>, Vec<_>) =
                owned.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr())).unzip();
            let mut program = std::ptr::null_mut();
            // SAFETY: every string ends in NUL and outlives the call, which copies them, and both
            // lists have the length given.
            let status = unsafe {
                let count = names.len() as i32;
                let (source, name) = (source.as_ptr(), name.as_ptr());
                sys::nvrtcCreateProgram(
                    &mut program,
                    source,
                    name,
                    count,
                    texts.as_ptr(),
                    names.as_ptr(),
                )
            };
            status.result()?;
            Ok(Program(program))
        }

        fn compile(&self, flags: &[String]) -> Result<(), Failure> {
            // SAFETY: the program lives until `drop`.
            let Err(error) = (unsafe { result::compile_program(self.0, flags) }) else {
                return Ok(());
            };
            // SAFETY: as above.
            let log = unsafe { result::get_program_log(self.0) }.unwrap_or_default();
            let log: Vec<u8> =
                log.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&c| c != 0).collect();
            Err(format!("{:?}: {}", error.0, crate::text::from_bytes(&log).trim()).into())
        }

        fn ptx(&self) -> Result<Vec<u8>, Failure> {
            // SAFETY: the program lives until `drop`.
            Ok(unsafe { result::get_ptx(self.0) }?.iter().map(|c| c.to_ne_bytes()[0]).collect())
        }

        fn cubin(&self) -> Result<Vec<u8>, Failure> {
            let mut size = 0;
            // SAFETY: the program lives until `drop`, and `size` is a live integer.
            unsafe { sys::nvrtcGetCUBINSize(self.0, &mut size) }.result()?;
            if size == 0 {
                return Err(
                    "NVRTC made no CUBIN; it needs a real architecture, such as sm_90".into()
                );
            }
            let mut cubin = vec![0u8; size];
            // SAFETY: the buffer has the size that NVRTC asked for.
            unsafe { sys::nvrtcGetCUBIN(self.0, cubin.as_mut_ptr().cast()) }.result()?;
            Ok(cubin)
        }
    }

    impl Drop for Program {
        fn drop(&mut self) {
            // SAFETY: the program was made by `new`, and is not used again.
            let _ = unsafe { result::destroy_program(self.0) };
        }
    }
}
