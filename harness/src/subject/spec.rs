//! Parses and checks `NAME[@VERSION][,key=value]...`.

use std::path::{Path, PathBuf};

use super::builtin::compiler::Builtin;
use super::interface::{DEVICE_OPTION, Options};
use super::registry::Registry;
use super::values::{check_value, check_version, interpreter};
use super::version::release_of;
use crate::gpu::fake::FakeDevices;
use crate::input::{self, InputError, Source};
use crate::model::{Identity, Kernel};
use crate::{gpu, text};

#[derive(Clone, Debug, PartialEq)]
pub enum SubjectKind {
    Builtin(&'static Builtin),
    Adapter(PathBuf),
    Registered,
}

#[derive(Clone, Debug)]
pub struct Spec {
    /// As the user wrote it, which is how reports name it.
    pub label: String,
    pub name: String,
    pub kind: SubjectKind,
    pub version: Option<String>,
    /// The interpreter that `python=` names.
    pub python: Option<PathBuf>,
    pub options: Options,
    /// The subject gets a stand-in for NVIDIA's driver.
    pub fake_gpu: Option<FakeDevices>,
}

/// An error, and the part of the text that holds it.
type LocatedError<'a> = (InputError, &'a str);

impl Spec {
    /// Parses a subject that stands alone, as on a command line.
    pub fn parse(text: &str, registry: &Registry) -> Result<Spec, InputError> {
        Spec::parse_within(text, registry, Path::new("")).map_err(|(error, part)| {
            error.at(&Source::new("subject", text), input::span_of(text, part))
        })
    }

    /// Parses a subject, and leaves it to the caller to place an error in its file.
    /// Its paths are relative to `base`.
    pub fn parse_within<'a>(
        text: &'a str,
        registry: &Registry,
        base: &Path,
    ) -> Result<Spec, LocatedError<'a>> {
        let (head, pairs) = split(text.trim(), base);
        let mut spec = Spec::named(head, registry, base)?;
        spec.label = text.trim().to_owned();
        for pair in pairs {
            spec.add_option(pair, base)?;
        }
        if spec.version.is_some() && spec.options.get("library").is_some() {
            let error = InputError::new("a version and `library=` each choose the library");
            return Err((error.help("give only one of them"), text));
        }
        Ok(spec)
    }

    pub fn builtin(&self) -> Option<&'static Builtin> {
        if let SubjectKind::Builtin(builtin) = self.kind { Some(builtin) } else { None }
    }

    /// What two spellings of one subject have in common.
    pub fn key(&self) -> impl Eq + std::hash::Hash + use<> {
        let compiler = match &self.kind {
            SubjectKind::Adapter(path) => path.canonicalize().ok(),
            SubjectKind::Builtin(_) | SubjectKind::Registered => Some(PathBuf::from(&self.name)),
        };
        // A virtual environment's interpreter is a link to another, and has packages of its own.
        let python = self.python.as_ref().map(|python| {
            let environment =
                python.ancestors().nth(2).filter(|root| root.join("pyvenv.cfg").exists());
            (environment.and_then(|root| root.canonicalize().ok()), python.canonicalize().ok())
        });
        (compiler, self.version.clone(), python, self.options.0.clone())
    }

    /// The files that the subject is loaded from, as far as its text names them.
    pub fn files(&self) -> Vec<PathBuf> {
        let adapter = if let SubjectKind::Adapter(path) = &self.kind { Some(path) } else { None };
        let library = self.options.get("library").map(PathBuf::from);
        adapter.into_iter().chain(&self.python).cloned().chain(library).collect()
    }

    /// The Python package that holds a built-in compiler.
    pub(super) fn package(&self) -> &str {
        self.builtin().and_then(|builtin| builtin.package).unwrap_or(&self.name)
    }

    /// Whether a user's kernel file is in this subject's language.
    pub fn reads(&self, kernel: &Kernel) -> bool {
        self.builtin().zip(kernel.path()).is_none_or(|(builtin, path)| {
            let ending = path.extension().unwrap_or_default();
            builtin.endings.iter().any(|known| ending.eq_ignore_ascii_case(known))
        })
    }

    /// The compute capability and the name of the device that the subject has, or why it has none.
    fn device(&self) -> Result<(u32, &'static str), &'static str> {
        match self.fake_gpu {
            Some(faked) => Ok((faked.capability, "faked GPU")),
            None => gpu::device().map(|real| (real.capability, &*real.name)),
        }
    }

    /// Why a built-in subject cannot launch on the GPU, if it cannot. A user's own is taken to.
    pub fn off_device(&self) -> Option<String> {
        let (capability, name) = match self.device() {
            Ok(device) => device,
            Err(why) => return Some(why.to_owned()),
        };
        let builtin = self.builtin()?;
        let Some((key, _)) = builtin.target_option else {
            return Some(format!("{} does not use the GPU here", self.name));
        };
        let chosen = builtin.compiler.named_target(&self.options).or(self.options.get(key))?;
        let number =
            chosen.rsplit(['_', ':']).next().unwrap_or(chosen).trim_end_matches(['a', 'f']);
        (number != capability.to_string())
            .then(|| format!("`{chosen}` is not for the {name} that is here"))
    }

    /// The subject's options, with the target of the GPU that is here unless they name another.
    pub(super) fn options_here(&self) -> Options {
        let Some((key, prefix)) = self.builtin().and_then(|builtin| builtin.target_option) else {
            return self.options.clone();
        };
        let device = self.device().ok().filter(|_| self.off_device().is_none());
        let here = device.iter().flat_map(|(capability, _)| {
            [(key, format!("{prefix}{capability}")), (DEVICE_OPTION, "0".to_owned())]
        });
        Options(
            here.map(|(key, value)| (key.to_owned(), value))
                .chain(self.options.0.clone())
                .collect(),
        )
    }

    /// Whether the subject has `dump` and `load`. `None` for an adapter, which has to be asked.
    pub fn saves(&self, registry: &Registry) -> Option<bool> {
        match &self.kind {
            SubjectKind::Builtin(builtin) => Some(builtin.saves),
            SubjectKind::Registered => Some(registry.saves(&self.name)),
            SubjectKind::Adapter(_) => None,
        }
    }

    pub fn is_in_python(&self) -> bool {
        match &self.kind {
            SubjectKind::Builtin(builtin) => !builtin.python_files.is_empty(),
            SubjectKind::Registered => false,
            SubjectKind::Adapter(_) => true,
        }
    }

    /// Whether the subject writes a cache. `None` for an adapter, which has to be asked.
    pub fn caches(&self, registry: &Registry) -> Option<bool> {
        match &self.kind {
            SubjectKind::Builtin(builtin) => Some(builtin.compiler.may_cache(&self.options)),
            SubjectKind::Registered => Some(registry.caches(&self.name)),
            SubjectKind::Adapter(_) => None,
        }
    }

    /// Checks a release against the version string of the compiler that was loaded for it. Only two
    /// numbers are compared, as NVRTC gives no more.
    pub fn check_loaded(&self, loaded: &Identity) -> Result<(), String> {
        let Some((wanted, loaded)) = self.version.as_ref().zip(loaded.version.as_ref()) else {
            return Ok(());
        };
        let first_two = |words: &str| {
            let version = words.split(' ').find_map(release_of)?;
            Some([0, 1].map(|index| version.release().get(index).copied().unwrap_or(0)))
        };
        match first_two(wanted) == first_two(loaded) {
            true => Ok(()),
            false => Err(format!(
                "{loaded} was loaded in place of {name}@{wanted}; `forkcheck cache remove {name}@{wanted}` has the release installed anew",
                name = self.name
            )),
        }
    }

    /// This subject at another release.
    pub fn at(&self, version: &str) -> Result<Spec, InputError> {
        let options = self.label.find(',').map_or("", |comma| &self.label[comma..]);
        Spec::parse(&format!("{}@{version}{options}", self.name), &Registry::default())
    }

    fn named<'a>(
        head: &'a str,
        registry: &Registry,
        base: &Path,
    ) -> Result<Spec, LocatedError<'a>> {
        let spec = |name: &str, kind, version: Option<&str>| Spec {
            label: String::new(),
            name: name.to_owned(),
            kind,
            version: version.map(str::to_owned),
            python: None,
            options: Options::default(),
            fake_gpu: None,
        };
        if registry.names().any(|name| name == head) {
            return Ok(spec(head, SubjectKind::Registered, None));
        }
        if is_adapter(head) || head.contains('/') {
            let path = input::resolve(base, head);
            if !path.is_file() {
                return Err((input::missing_file("adapter file", head, &path), head));
            }
            return Ok(spec(head, SubjectKind::Adapter(path), None));
        }
        let (name, version) = match head.split_once('@') {
            Some((name, version)) => (name.trim(), Some(version.trim())),
            None => (head, None),
        };
        let Some(builtin) = Builtin::find(name) else {
            let names = Builtin::names().chain(registry.names());
            let help = match name.split_once("==") {
                Some((name, version)) => format!("did you mean `{name}@{version}`?"),
                None => text::suggest(name, names),
            };
            return Err((InputError::new(format!("unknown subject `{name}`")).help(help), head));
        };
        if let Some(version) = version {
            check_version(builtin, version).map_err(|error| (error, version))?;
        }
        Ok(spec(builtin.name, SubjectKind::Builtin(builtin), version))
    }

    fn add_option<'a>(&mut self, pair: &'a str, base: &Path) -> Result<(), LocatedError<'a>> {
        let halves = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
        let Some((key, written)) = halves.filter(|(key, _)| !key.is_empty()) else {
            let error = InputError::new(format!("the option `{pair}` is not `key=value`"));
            return Err((error.help("for a comma inside a value, write `\\,`"), pair));
        };
        let name = match self.builtin().map(|builtin| &builtin.keys) {
            None => key,
            Some(keys) => keys.iter().find(|k| k.eq_ignore_ascii_case(key)).ok_or_else(|| {
                let error = InputError::new(format!("{} has no option `{key}`", self.name));
                (error.help(text::suggest(key, keys)), key)
            })?,
        };
        let repeats = self.kind == SubjectKind::Registered
            || self.builtin().is_some_and(|builtin| builtin.compiler.may_repeat(name));
        let given = self.options.get(name).is_some() || name == "python" && self.python.is_some();
        if given && !repeats {
            return Err((InputError::new(format!("the option `{name}` is given twice")), key));
        }
        let value = written.replace("\\,", ",");
        if name == "python" && self.kind != SubjectKind::Registered {
            self.python = Some(interpreter(&value, base).map_err(|error| (error, written))?);
        } else {
            let value = check_value(self.builtin(), name, value, base).map_err(|m| (m, written))?;
            self.options.0.push((name.to_owned(), value));
        }
        Ok(())
    }
}

fn is_adapter(text: &str) -> bool {
    text.to_lowercase().ends_with(".py")
}

/// Splits at commas, but not at `\,` nor inside the path of an adapter that exists.
fn split<'a>(text: &'a str, base: &Path) -> (&'a str, Vec<&'a str>) {
    let commas = text.match_indices(',').map(|(at, _)| at);
    let mut ends: Vec<usize> = commas.filter(|&at| !text[..at].ends_with('\\')).collect();
    ends.push(text.len());
    let is_file = |&end: &usize| is_adapter(&text[..end]) && base.join(&text[..end]).is_file();
    let ends = &ends[ends.iter().position(is_file).unwrap_or(0)..];
    let pairs = ends.windows(2).map(|pair| text[pair[0] + 1..pair[1]].trim());
    (text[..ends[0]].trim(), pairs.filter(|pair| !pair.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Spec, InputError> {
        Spec::parse(text, &Registry::default())
    }

    #[test]
    fn flags_repeat_and_may_hold_commas_and_equals_signs() {
        let spec = parse(" NVRTC @ 12.9.86 , flag=--pch, flag=-DA=1\\,2,").unwrap();
        assert_eq!((spec.name.as_str(), spec.version.as_deref()), ("nvrtc", Some("12.9.86")));
        let options: Vec<_> = spec.options.iter().collect();
        assert_eq!(options, [("flag", "--pch"), ("flag", "-DA=1,2")]);
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (text, cause) in [
            ("tritno", "did you mean `triton`?"),
            ("triton==3.1.0", "did you mean `triton@3.1.0`?"),
            ("wasmtime,paralel=false", "did you mean `parallel`?"),
            ("wasmtime,parallel=flase", "did you mean `false`?"),
            ("wasmtime,parallel", "is not `key=value`"),
            ("wasmtime@48", "embedded"),
            ("triton@../../x", "adapter"),
            ("triton@--index-url", "not a version"),
            ("triton@2.3.1", "3.0.0 or later"),
            ("triton,target=metal", "such as `cuda:90`"),
            ("triton,target=cuda:80,target=cuda:90", "given twice"),
            ("triton,python=/nonexistent", "no Python interpreter"),
            ("nvrtc,library=/nonexistent", "no NVRTC library"),
            ("nonexistent.py", "no adapter file"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains('^'), "{text} gave {message}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_parses_or_renders_a_mistake(text in "(nvrtc|flag|[@,=\\\\ é.1]|\\PC){0,12}") {
            match parse(&text) {
                Ok(spec) => prop_assert_eq!(spec.label, text.trim()),
                Err(error) => prop_assert!(error.to_string().starts_with("error")),
            }
        }
    }
}
