//! The modules of `harness/src` import only downwards, as `docs/architecture.md` lists them.

use std::path::Path;

/// A module imports only those before it, so there is no import circle.
const ORDER: &str = "text model input output sys trace diagnosis faults protocol gpu case subject \
                     artifact agent keeper setup config runner pool busy report suite monitor cli";

/// The first word of each path that begins with `crate::`.
fn imports(source: &str) -> impl Iterator<Item = &str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths.map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
}

#[test]
fn modules_import_only_from_earlier_ones() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let rank = |module: &str| ORDER.split_whitespace().position(|name| name == module);
    let (mut checked, mut wrong) = (0, Vec::new());
    for file in glob::glob(&format!("{}/**/*.rs", root.display())).unwrap().flatten() {
        let first = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        let module = first.trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = rank(module).unwrap_or_else(|| panic!("`{module}` has no place in the order"));
        let source = std::fs::read_to_string(&file).unwrap();
        // `seeded` is the tests' configuration.
        for import in imports(&source).filter(|import| *import != "seeded") {
            checked += 1;
            if rank(import).is_none_or(|imported| imported > own) {
                wrong.push(format!("{} imports crate::{import}", file.display()));
            }
        }
    }
    assert!(checked > 300, "only {checked} imports were found");
    assert_eq!(wrong, [""; 0]);
}
