//! The library's pool, hot swap and saved artifacts, through their public API.

#[path = "../../src/front/suite/arguments.rs"]
mod arguments;
mod artifacts;
mod gated;
mod swaps;
mod workers;

use libtest_mimic::Trial;

/// Lists a module's tests.
#[macro_export]
macro_rules! tests {
    ($($name:ident,)*) => {
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

fn main() -> std::process::ExitCode {
    forkcheck::Setup::new().register::<gated::Gated>("gated").init();
    workers::own_a_pool_if_asked();
    let tests = [workers::TESTS, swaps::TESTS, artifacts::TESTS].concat();
    let trials = tests.into_iter().map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    arguments::TestArguments::read().run(trials.collect())
}
