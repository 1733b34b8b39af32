//! The Rust subjects that a program has registered.

use super::builtin;
use super::interface::{DynSubject, Failure, Loader, Options, Subject, load};
use crate::model::{Error, ErrorKind};
use std::sync::OnceLock;

/// The Rust subjects that a program adds to the built-in ones.
#[derive(Clone, Debug, Default)]
pub struct Registry(Vec<Registered>);

#[derive(Clone, Debug)]
struct Registered {
    name: String,
    load: Loader,
    saves: bool,
    caches: bool,
}

static INSTALLED: OnceLock<Registry> = OnceLock::new();

impl Registry {
    /// Notes that this program can serve as a keeper or an agent, with these subjects.
    pub fn install(&self) {
        INSTALLED.get_or_init(|| self.clone());
    }

    /// The program's own subjects. An error if it cannot serve as a keeper or an agent.
    pub fn installed() -> Result<&'static Registry, Error> {
        let why = "call `forkcheck::Setup::new().init()` first in `main`";
        INSTALLED.get().ok_or_else(|| Error::new(ErrorKind::Setup, why))
    }

    pub fn add<S: Subject>(&mut self, name: &str) {
        self.0.push(Registered {
            name: name.to_owned(),
            load: load::<S>,
            saves: S::SAVES,
            caches: S::CACHES,
        });
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|known| known.name.as_str())
    }

    fn find(&self, name: &str) -> Option<&Registered> {
        self.0.iter().find(|known| known.name == name)
    }

    pub fn saves(&self, name: &str) -> bool {
        self.find(name).is_some_and(|known| known.saves)
    }

    pub fn caches(&self, name: &str) -> bool {
        self.find(name).is_some_and(|known| known.caches)
    }

    pub fn load(&self, name: &str, options: &Options) -> Result<Box<dyn DynSubject>, Failure> {
        let built_in =
            || builtin::embedded().into_iter().find(|builtin| builtin.name == name)?.loader?.ok();
        let load = self.find(name).map(|known| known.load).or_else(built_in);
        load.ok_or_else(|| format!("this process did not register `{name}`"))?(options)
    }
}
