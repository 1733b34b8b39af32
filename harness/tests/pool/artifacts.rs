//! Saved artifacts load from their binary where it suits, and from their recipe where it does not.

use forkcheck::{Artifact, ErrorKind, Kernel, Pool};

use crate::gated::Gates;
use crate::workers::build;

crate::tests! {
    the_binary_is_used_only_by_the_same_compiler,
    a_missing_option_falls_back_with_a_warning,
    a_users_file_is_saved_without_its_path,
    a_failed_save_keeps_the_old_file,
    an_oversized_file_is_refused,
    the_format_1_fixture_loads,
}

fn the_binary_is_used_only_by_the_same_compiler() {
    let gates = Gates::new();
    let open = |options: &str| Pool::builder(gates.subject() + options).workers(1).open().unwrap();
    let path = gates.0.path().join("saved é.fka");
    let made = build(&mut open(",level=3"), Kernel::named("k")).unwrap();
    made.save(&path).unwrap();
    assert!(!std::fs::read_to_string(&path).unwrap().contains(gates.0.path().to_str().unwrap()));
    let artifact = Artifact::open(&path).unwrap();
    assert_eq!(artifact, made);
    let same = open("").load(&artifact).unwrap();
    assert_eq!((same.rebuilt(), same.call().unwrap()), (None, Some("k default".into())));
    // The planted compiler reads its level only from the kernel, so this shows the recipe's options.
    let newer = open(",version=2").load(&artifact).unwrap();
    assert!(newer.rebuilt().unwrap().contains("gated (2,"));
    assert_eq!(newer.call().unwrap(), Some("k 3".into()));
}

fn a_missing_option_falls_back_with_a_warning() {
    let gates = Gates::new();
    let artifact = build(&mut gates.pool(1).open().unwrap(), Kernel::named("k")).unwrap();
    let newer = Pool::builder(gates.subject() + ",version=2").workers(1).open().unwrap();
    let loaded = newer.load(&artifact).unwrap();
    assert!(loaded.warnings()[0].contains("`version=2`"), "{loaded:?}");
    assert_eq!(loaded.call().unwrap(), Some("k default".into()));
}

fn a_users_file_is_saved_without_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let (source, saved) = (folder.path().join("seven.wat"), folder.path().join("seven.fka"));
    std::fs::write(&source, "(module (func (export \"f\") (result i32) i32.const 7))").unwrap();
    let mut pool = Pool::builder("wasmtime").workers(1).open().unwrap();
    build(&mut pool, Kernel::from_file(&source).unwrap()).unwrap().save(&saved).unwrap();
    std::fs::remove_file(&source).unwrap();
    let bytes = String::from_utf8_lossy(&std::fs::read(&saved).unwrap()).into_owned();
    assert!(!bytes.contains(folder.path().to_str().unwrap()));
    let loaded = pool.load(&Artifact::open(&saved).unwrap()).unwrap();
    assert!(
        loaded.rebuilt().is_none() && loaded.call().unwrap().unwrap().to_string().contains('7')
    );
}

fn a_failed_save_keeps_the_old_file() {
    let gates = Gates::new();
    let (mut pool, path) = (gates.pool(1).open().unwrap(), gates.0.path().join("k.fka"));
    let old = build(&mut pool, Kernel::named("old")).unwrap();
    old.save(&path).unwrap();
    let bloated =
        build(&mut pool, Kernel::named("new").with_constant("C", "x".repeat(5 << 20))).unwrap();
    assert_eq!(bloated.save(&path).unwrap_err().kind(), ErrorKind::Artifact);
    assert_eq!(Artifact::open(&path).unwrap(), old);
}

fn fixture() -> String {
    format!("{}/tests/fixtures/format-1.fka", env!("CARGO_MANIFEST_DIR"))
}

fn an_oversized_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(fixture(), file.path()).unwrap();
    file.as_file().set_len(1 << 36).unwrap();
    assert!(Artifact::open(file.path()).unwrap_err().to_string().contains("over the limits"));
}

/// The fixture is what a user saved with format 1. It must never be written again.
fn the_format_1_fixture_loads() {
    let artifact = Artifact::open(fixture()).unwrap();
    assert!(artifact.name() == "answer" && artifact.binary().unwrap().starts_with(b"\x7fELF"));
    let loaded = Pool::builder("wasmtime").workers(1).open().unwrap().load(&artifact).unwrap();
    // Its machine code is for x86-64, so elsewhere its recipe is compiled.
    assert!(cfg!(target_arch = "x86_64") || loaded.rebuilt().is_some());
    assert!(loaded.call().unwrap().unwrap()["returned"].as_str().unwrap().contains("42"));
}
