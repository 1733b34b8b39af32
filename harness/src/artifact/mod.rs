//! Saved artifacts: a kernel's recipe, and its binary where there is one.

mod companions;
mod file;

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::model::{Error, ErrorKind, Identity, Kernel, Traits};
use crate::subject::Launch;

/// A compiled kernel that can be saved, and loaded elsewhere with [`Pool::load`](crate::Pool::load).
///
/// **An artifact is code.** Its checksum detects damage, not malice: load one only from a source
/// that you would run a program from.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    recipe: Recipe,
    binary: Option<Vec<u8>>,
}

/// All that is needed to compile the kernel again. This is the JSON of format 1: add only fields
/// that have a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Recipe {
    compiler: Compiler,
    name: String,
    #[serde(default)]
    variant: u32,
    /// The importable module, or the one of `files`, that holds the kernel.
    module: Option<String>,
    file: Option<String>,
    #[serde(default)]
    files: BTreeMap<String, String>,
    entry: Option<String>,
    like: Option<String>,
    #[serde(default)]
    signature: BTreeMap<String, String>,
    #[serde(default)]
    constants: BTreeMap<String, serde_json::Value>,
    options: Option<Vec<(String, String)>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Compiler {
    subject: String,
    version: Option<String>,
    target: Option<String>,
}

/// A loaded subject, as far as artifacts are concerned.
pub struct Producer {
    compiler: Compiler,
    options: Vec<(String, String)>,
}

impl Producer {
    pub fn new(launch: &Launch, identity: Identity, traits: Traits) -> Producer {
        // An adapter with no version is told apart by its target.
        let version = identity.version.or(identity.python.map(|python| format!("Python {python}")));
        let compiler = Compiler { subject: launch.portable_name(), version, target: traits.target };
        Producer { compiler, options: launch.portable_options() }
    }
}

impl Artifact {
    /// `binary` is in Base64, as agents send it.
    pub(crate) fn new(
        producer: &Producer,
        kernel: &Kernel,
        binary: Option<String>,
    ) -> Result<Artifact, Error> {
        let binary = binary.map(|binary| BASE64_STANDARD.decode(binary)).transpose();
        let binary = binary.map_err(|error| Error::new(ErrorKind::Artifact, error.to_string()))?;
        let (file, files) = kernel.path().zip(kernel.source()).map(companions::gather).unzip();
        let inherited = producer.options.iter().filter(|(key, _)| kernel.option(key).is_none());
        let recipe = Recipe {
            compiler: producer.compiler.clone(),
            name: kernel.name.clone(),
            variant: kernel.variant,
            module: kernel.import.clone(),
            file,
            files: files.unwrap_or_default(),
            entry: kernel.entry.clone(),
            like: kernel.like.clone(),
            signature: kernel.signature.clone(),
            constants: kernel.constants.clone(),
            options: Some(inherited.chain(&kernel.options).cloned().collect()),
        };
        Ok(Artifact { recipe, binary })
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.recipe.name
    }

    /// What the subject's `dump` gave: a CUBIN for NVRTC, a serialised module for Wasmtime.
    pub fn binary(&self) -> Option<&[u8]> {
        self.binary.as_deref()
    }

    pub(crate) fn encoded_binary(&self) -> Option<String> {
        self.binary.as_ref().map(|binary| BASE64_STANDARD.encode(binary))
    }

    /// Why `loader` must rebuild it, if it must.
    pub(crate) fn mismatch(&self, loader: &Producer) -> Option<String> {
        let (made, here) = (&self.recipe.compiler, &loader.compiler);
        let describe = |compiler: &Compiler| {
            let version = compiler.version.as_deref().unwrap_or("no version");
            format!(
                "{} ({version}, {})",
                compiler.subject,
                compiler.target.as_deref().unwrap_or("no target")
            )
        };
        match self.binary {
            None => Some("it has no binary".to_owned()),
            Some(_) if made == here && made.version.is_some() => None,
            Some(_) => Some(format!(
                "its binary is from {}, and this is {}",
                describe(made),
                describe(here)
            )),
        }
    }

    /// A warning for the options that a rebuild takes from `loader`, as the recipe has none.
    pub(crate) fn missing_options(&self, loader: &Producer) -> Option<String> {
        let Some(options) = &self.recipe.options else {
            return Some(
                "the recipe has no options, so the subject's own and its defaults apply".to_owned(),
            );
        };
        let missing =
            loader.options.iter().filter(|(key, _)| !options.iter().any(|(known, _)| known == key));
        let missing: Vec<String> = missing.map(|(key, value)| format!("`{key}={value}`")).collect();
        let list = crate::text::list(&missing, "and");
        (!missing.is_empty())
            .then(|| format!("the recipe lacks an option that the subject has, so {list} applies"))
    }

    /// The kernel to compile or to load, with its files written under `folder`.
    pub(crate) fn unpack(&self, folder: &Path) -> io::Result<Kernel> {
        let recipe = self.recipe.clone();
        for (name, text) in &recipe.files {
            let path = folder.join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
            std::fs::write(path, text)?;
        }
        Ok(Kernel {
            extracted: None,
            constants_in_turn: Vec::new(),
            path: recipe.file.as_ref().map(|file| folder.join(file)),
            source: recipe.file.and_then(|file| recipe.files.get(&file).cloned()),
            name: recipe.name,
            variant: recipe.variant,
            entry: recipe.entry,
            like: recipe.like,
            signature: recipe.signature,
            constants: recipe.constants,
            import: recipe.module,
            options: recipe.options.unwrap_or_default(),
            tier: None,
        })
    }
}

impl Recipe {
    /// A recipe's files are written to disk, so none may lie outside its folder or in another's way.
    fn check(&self) -> Result<(), String> {
        for name in self.files.keys() {
            let path = Path::new(name);
            let plain = path.components().all(|part| matches!(part, Component::Normal(_)));
            let mut folders = path.ancestors().skip(1).filter_map(Path::to_str);
            if name.is_empty()
                || name.contains('\0')
                || !plain
                || folders.any(|f| self.files.contains_key(f))
            {
                return Err(format!(
                    "its recipe holds a file with the bad name {:?}",
                    crate::text::shorten(name, 100)
                ));
            }
        }
        match &self.file {
            Some(file) if !self.files.contains_key(file) => {
                Err("its recipe lacks the kernel's source".to_owned())
            }
            _ => Ok(()),
        }
    }
}

/// An artifact on its way to the keeper.
#[derive(Debug, Serialize, Deserialize)]
pub struct EncodedArtifact(Recipe, Option<String>);

impl From<&Artifact> for EncodedArtifact {
    fn from(artifact: &Artifact) -> EncodedArtifact {
        EncodedArtifact(artifact.recipe.clone(), artifact.encoded_binary())
    }
}

impl EncodedArtifact {
    pub fn open(self) -> Artifact {
        Artifact {
            recipe: self.0,
            binary: self.1.and_then(|binary| BASE64_STANDARD.decode(binary).ok()),
        }
    }
}
