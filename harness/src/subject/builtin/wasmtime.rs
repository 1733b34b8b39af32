//! Wasmtime, which is embedded.

use super::compiler::Wanted;
use super::compiler::{Builtin, Compiler, Installation};

pub fn builtin() -> Builtin {
    Builtin {
        name: "wasmtime",
        about: "Wasmtime, embedded, with its disk cache",
        keys: vec!["parallel"],
        choices: [("parallel", vec!["true", "false"])].into(),
        endings: vec!["wat"],
        saves: true,
        has_references: true,
        #[cfg(feature = "wasmtime")]
        loader: Some(Ok(crate::subject::interface::load::<subject::Wasmtime>)),
        #[cfg(not(feature = "wasmtime"))]
        loader: Some(Err("wasmtime")),
        compiler: &Embedded,
        ..Builtin::default()
    }
}

#[derive(Debug)]
struct Embedded;

impl Compiler for Embedded {
    fn locate(&self, _: &Wanted) -> Result<Installation, String> {
        Ok(Installation::default())
    }
}

#[cfg(feature = "wasmtime")]
mod subject {
    use std::hash::{Hash, Hasher};
    use std::path::PathBuf;
    use std::sync::OnceLock;

    use forkcheck_kernels::Builtin;
    use serde_json::{Value, json};
    use wasmtime::{Cache, CacheConfig, Config, Engine, Instance, Module, Store, Strategy, Val};

    use crate::model::Kernel;
    use crate::subject::{Failure, Options, Subject};

    const TIERS: [&str; 3] = ["pulley", "winch", "cranelift"];

    pub struct Wasmtime {
        parallel: bool,
        folder: PathBuf,
        /// Made by the first compile, as it starts a thread that loading alone must not.
        cache: OnceLock<Cache>,
        engines: [OnceLock<Engine>; TIERS.len()],
    }

    impl Wasmtime {
        fn engine(&self, kernel: &Kernel) -> Result<&Engine, Failure> {
            let tier = kernel.tier.unwrap_or(TIERS.len() - 1);
            let slot = self.engines.get(tier).ok_or("no such tier")?;
            if let Some(engine) = slot.get() {
                return Ok(engine);
            }
            if self.cache.get().is_none() {
                let mut settings = CacheConfig::new();
                settings.with_directory(&self.folder);
                let cache = Cache::new(settings)?;
                self.cache.get_or_init(|| cache);
            }
            let mut config = Config::new();
            config.parallel_compilation(self.parallel).cache(self.cache.get().cloned());
            match TIERS[tier] {
                "pulley" => config.target("pulley64")?,
                "winch" => config.strategy(Strategy::Winch),
                _ => config.strategy(Strategy::Cranelift),
            };
            let engine = Engine::new(&config)?;
            Ok(slot.get_or_init(|| engine))
        }
    }

    impl Subject for Wasmtime {
        type Artifact = (Module, Kernel);

        fn new(options: &Options) -> Result<Self, Failure> {
            Ok(Wasmtime {
                parallel: options.get("parallel") != Some("false"),
                folder: options.cache_dir().join("wasmtime"),
                cache: OnceLock::new(),
                engines: Default::default(),
            })
        }

        fn compile(&self, kernel: &Kernel) -> Result<Self::Artifact, Failure> {
            let source = kernel.source().or(kernel.builtin().map(|builtin| builtin.wat));
            let source =
                source.ok_or_else(|| format!("Wasmtime has no kernel `{}`", kernel.name))?;
            let uses_variant = source.contains(forkcheck_kernels::VARIANT);
            let mut source = substitute(source, kernel);
            // The cache must not answer for a new variant of a kernel that makes no use of it.
            if let Some(end) = source
                .trim_end()
                .strip_suffix(')')
                .map(str::len)
                .filter(|_| !uses_variant && kernel.variant > 0)
            {
                source.insert_str(end, &format!(r#"(@custom "variant" "{}")"#, kernel.variant));
            }
            Ok((Module::new(self.engine(kernel)?, source)?, kernel.clone()))
        }

        fn run(&self, (module, kernel): &Self::Artifact) -> Result<Option<Value>, Failure> {
            let mut store = Store::new(module.engine(), ());
            let instance = Instance::new(&mut store, module, &[])?;
            Ok(Some(match kernel.model() {
                Some(builtin) => run_builtin(&mut store, instance, builtin, kernel)?,
                None => run_file(&mut store, instance, kernel)?,
            }))
        }

        fn dump(&self, (module, _): &Self::Artifact) -> Result<Option<Vec<u8>>, Failure> {
            Ok(Some(module.serialize()?))
        }

        #[allow(unsafe_code)]
        fn load(&self, kernel: &Kernel, binary: &[u8]) -> Result<Self::Artifact, Failure> {
            // SAFETY: the bytes are a worker's `serialize`, or come from a saved artifact whose checksum
            // held and which its user vouches for. Wasmtime itself refuses another version or CPU.
            Ok((unsafe { Module::deserialize(self.engine(kernel)?, binary) }?, kernel.clone()))
        }

        fn tiers(&self) -> Vec<String> {
            TIERS.map(String::from).into()
        }

        fn target(&self) -> Option<String> {
            let mut settings = std::hash::DefaultHasher::new();
            Engine::new(&Config::new()).ok()?.precompile_compatibility_hash().hash(&mut settings);
            Some(format!("{}-{:016x}", std::env::consts::ARCH, settings.finish()))
        }

        fn version(&self) -> Option<String> {
            // Wasmtime gives its version only to a hasher, as the key of the modules that it saves.
            let mut version = Transcript(String::new());
            wasmtime::ModuleVersionStrategy::WasmtimeVersion.hash(&mut version);
            Some(format!("Wasmtime {}", version.0))
        }
    }

    /// The text format has no macros, so each word that names a constant is replaced.
    fn substitute(source: &str, kernel: &Kernel) -> String {
        let is_part = |c: char| c.is_alphanumeric() || "_$.".contains(c);
        let replace = |piece: &str| {
            let (word, rest) = piece.split_at(piece.trim_end_matches(|c| !is_part(c)).len());
            match kernel.constant(word) {
                Some(Value::String(text)) => format!("{text}{rest}"),
                Some(value) => format!("{value}{rest}"),
                None if word == forkcheck_kernels::VARIANT => format!("{}{rest}", kernel.variant),
                None => piece.to_owned(),
            }
        };
        source.split_inclusive(|c| !is_part(c)).map(replace).collect()
    }

    /// A hasher that keeps the text that it is given.
    struct Transcript(String);

    impl Hasher for Transcript {
        fn write(&mut self, bytes: &[u8]) {
            self.0.extend(
                bytes.iter().filter(|byte| byte.is_ascii_graphic()).map(|&b| char::from(b)),
            );
        }

        fn finish(&self) -> u64 {
            0
        }
    }

    fn run_builtin(
        store: &mut Store<()>,
        instance: Instance,
        builtin: &Builtin,
        kernel: &Kernel,
    ) -> Result<Value, Failure> {
        let memory = instance.get_memory(&mut *store, "memory").ok_or("no exported memory")?;
        let (mut pointers, mut end) = (Vec::new(), 0);
        for buffer in builtin.buffers(kernel.variant) {
            let bytes: Vec<u8> = buffer.iter().flat_map(|float| float.to_le_bytes()).collect();
            memory.write(&mut *store, end, &bytes)?;
            pointers.push(Val::I32(end as i32));
            end += bytes.len();
        }
        let function =
            instance.get_func(&mut *store, kernel.function()).ok_or("no exported kernel")?;
        function.call(&mut *store, &pointers, &mut [])?;
        let (output, _) = memory.data(&*store)[end - 4 * builtin.output..end].as_chunks();
        Ok(json!(Vec::from_iter(output.iter().copied().map(f32::from_le_bytes))))
    }

    /// Calls a user's kernel with zeros. Its result is what it returns and what it leaves in memory.
    fn run_file(
        store: &mut Store<()>,
        instance: Instance,
        kernel: &Kernel,
    ) -> Result<Value, Failure> {
        use sha2::{Digest, Sha256};
        let name = kernel.entry.as_deref().unwrap_or(&kernel.name);
        let all: Vec<_> = instance.exports(&mut *store).filter_map(|e| e.into_func()).collect();
        let only = all.first().copied().filter(|_| all.len() == 1 && kernel.entry.is_none());
        let function = (instance.get_func(&mut *store, name).or(only))
            .ok_or_else(|| format!("the module exports no function `{name}`; set `entry`"))?;
        let signature = function.ty(&*store);
        let zeros: Option<Vec<Val>> = signature.params().map(|ty| ty.default_value()).collect();
        let mut results = vec![Val::I32(0); signature.results().len()];
        function.call(&mut *store, &zeros.ok_or("a parameter has no zero value")?, &mut results)?;
        let memory = instance.get_memory(&mut *store, "memory");
        let memory = memory.map(|memory| format!("{:x}", Sha256::digest(memory.data(&*store))));
        Ok(json!({ "returned": format!("{results:?}"), "memory": memory }))
    }
}
