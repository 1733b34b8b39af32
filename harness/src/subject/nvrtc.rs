//! NVRTC as a subject, through cudarc. It compiles with no GPU, and launches where there is one.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::{Path, PathBuf};

use cudarc::nvrtc::{result, sys};
use forkcheck_kernels::{CUDA_HEADER, VARIANT};
use procfs::process::MMapPath;

use super::launch::{DEVICE_OPTION, is_local_flag, names_arch};
use super::{Failure, Options, Subject};
use crate::gpu::driver::Function;
use crate::model::Kernel;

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
            flags.push(format!("--gpu-architecture={}", options.get("arch").unwrap_or("sm_90")));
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
                flags.push(format!("--include-path={}", path.parent().unwrap_or(path).display()));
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
                Program::new(&path.file_name().unwrap_or_default().to_string_lossy(), source, &[])?
            }
            (None, None) => return Err(format!("NVRTC has no kernel `{}`", kernel.name).into()),
        };
        program.compile(&flags)?;
        let image =
            if kernel.option("output") == Some("ptx") { program.ptx() } else { program.cubin() };
        Subject::load(self, kernel, &image?)
    }

    fn run(&self, compiled: &Compiled) -> Result<Option<serde_json::Value>, Failure> {
        Ok(match compiled {
            Compiled::Reference(floats) => floats.as_ref().map(|floats| serde_json::json!(floats)),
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
            self.flags.iter().rfind(|flag| names_arch(flag))?.rsplit(['=', ' ']).next()?.to_owned(),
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
    let handle = std::panic::catch_unwind(|| unsafe { sys::culib() }).map_err(|_| unusable())?;
    // SAFETY: the symbol is used only as an address.
    let symbol = unsafe { handle.get::<*const u8>(b"nvrtcGetCUBIN") }.map_err(|_| unusable())?;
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
        let log: Vec<u8> = log.iter().map(|&c| c as u8).take_while(|&c| c != 0).collect();
        Err(format!("{:?}: {}", error.0, crate::text::from_bytes(&log).trim()).into())
    }

    fn ptx(&self) -> Result<Vec<u8>, Failure> {
        // SAFETY: the program lives until `drop`.
        Ok(unsafe { result::get_ptx(self.0) }?.iter().map(|&c| c as u8).collect())
    }

    fn cubin(&self) -> Result<Vec<u8>, Failure> {
        let mut size = 0;
        // SAFETY: the program lives until `drop`, and `size` is a live integer.
        unsafe { sys::nvrtcGetCUBINSize(self.0, &mut size) }.result()?;
        if size == 0 {
            return Err("NVRTC made no CUBIN; it needs a real architecture, such as sm_90".into());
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
