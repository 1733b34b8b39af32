//! The imports of `harness/src`: modules import only downwards, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// A module imports only those before it. `docs/architecture.md` has the same list.
const ORDER: &str = "text model input output sys trace inspect proof protocol gpu case subject \
                     artifact agent keeper config runner cache supervise targets pool busy cotenant \
                     report checks setup front";

/// A path from the crate's root, such as `["sys", "proc"]`.
type ModulePath = Vec<String>;

/// What one file says of other files.
#[derive(Default)]
struct File {
    /// The paths that it imports or writes out, as they are spelt.
    paths: Vec<ModulePath>,
    /// What each name that it imports stands for.
    names: BTreeMap<String, ModulePath>,
}

impl File {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_reexport: bool) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (path, name) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&with(&path.ident), &path.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.add_use(prefix, item, is_reexport));
            }
            UseTree::Name(name) if name.ident == "self" => {
                (prefix.to_vec(), prefix.last().cloned())
            }
            UseTree::Name(name) => (with(&name.ident), Some(name.ident.to_string())),
            UseTree::Rename(rename) => (with(&rename.ident), Some(rename.rename.to_string())),
            UseTree::Glob(_) => (prefix.to_vec(), None),
        };
        self.names.extend(name.map(|name| (name, path.clone())));
        // A re-export only names another file's item. Whoever imports it depends on that file.
        if !is_reexport {
            self.paths.push(path);
        }
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<ModulePath, File>);

impl Crate {
    /// Each source comes with its path within `src`.
    fn parse(sources: impl IntoIterator<Item = (String, String)>) -> Crate {
        let parse = |(name, source): (String, String)| {
            let parts = name.trim_end_matches(".rs").split('/');
            let module = parts.filter(|part| !["mod", "lib"].contains(part)).map(str::to_owned);
            let mut file = File::default();
            file.visit_file(&syn::parse_file(&source).unwrap());
            (module.collect(), file)
        };
        Crate(sources.into_iter().map(parse).collect())
    }

    fn forkcheck() -> Crate {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let files = glob::glob(&format!("{}/**/*.rs", root.display())).unwrap().flatten();
        let sources = files.map(|file| {
            let name = file.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
            (name, std::fs::read_to_string(file).unwrap())
        });
        Crate::parse(sources.filter(|(name, _)| name != "main.rs" && !name.ends_with("/tests.rs")))
    }

    /// The file that defines what `path` names in the file `from`. `None` for another crate's item.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ModulePath> {
        let mut module = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            let imported = self.0[&module].names.get(name).filter(|target| target[0] != *name);
            match (name.as_str(), imported) {
                ("crate", _) => module.clear(),
                ("super", _) => drop(module.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&child) => module = child,
                (_, Some(target)) => {
                    return self.resolve(&module, &[target, &path[index + 1..]].concat());
                }
                (_, None) => return (index > 0).then_some(module),
            }
        }
        Some(module)
    }

    /// The files that each file depends on.
    fn imports(&self) -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
        let imports = self.0.iter().map(|(module, file)| {
            let resolved = file.paths.iter().filter_map(|path| self.resolve(module, path));
            (module.clone(), resolved.filter(|other| other != module).collect())
        });
        // The root has the tests' configuration and the program's `main`.
        imports.filter(|(module, _)| !module.is_empty()).collect()
    }

    /// The files that lie on a circle of imports, or between two circles.
    fn files_in_circles(&self) -> Vec<String> {
        let mut left = self.imports();
        loop {
            let before = left.clone();
            left.retain(|module, imports| {
                imports.iter().any(|other| before.contains_key(other))
                    && before.values().any(|others| others.contains(module))
            });
            if left.len() == before.len() {
                break;
            }
        }
        let describe = |(module, imports): (&ModulePath, &BTreeSet<ModulePath>)| {
            let others = imports.iter().filter(|other| left.contains_key(*other));
            let others = Vec::from_iter(others.map(|other| other.join("::")));
            format!("{} imports {}", module.join("::"), others.join(", "))
        };
        left.iter().map(describe).collect()
    }
}

#[test]
fn modules_import_only_from_earlier_ones() {
    let rank = |module: &ModulePath| {
        let place = ORDER.split_whitespace().position(|name| name == module[0]);
        place.unwrap_or_else(|| panic!("`{}` has no place in the order", module[0]))
    };
    let (mut checked, mut wrong) = (0, Vec::new());
    for (module, imports) in Crate::forkcheck().imports() {
        for import in imports.iter().filter(|import| !import.is_empty()) {
            checked += 1;
            if rank(import) > rank(&module) {
                wrong.push(format!("{} imports {}", module.join("::"), import.join("::")));
            }
        }
    }
    assert!(checked > 1000, "only {checked} imports were found");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn no_files_import_each_other() {
    let circles = Crate::forkcheck().files_in_circles();
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_through_a_reexport_and_a_written_out_path() {
    let sources = [
        ("lib.rs", "mod a;"),
        ("a/mod.rs", "mod one; mod two; mod three; pub use one::One;"),
        ("a/one.rs", "pub struct One(super::two::Two);"),
        ("a/two.rs", "use crate::a::One; pub struct Two(Box<One>);"),
        ("a/three.rs", "use super::{One, two::Two};"),
    ];
    let planted = Crate::parse(sources.map(|(name, source)| (name.to_owned(), source.to_owned())));
    assert_eq!(planted.files_in_circles(), ["a::one imports a::two", "a::two imports a::one"]);
}

#[test]
fn only_sys_names_an_architecture() {
    const WORDS: &str =
        "x86 amd64 aarch64 arm64 target_arch sbsa framehop iced_x86 gimli user_regs asm!";
    let root = env!("CARGO_MANIFEST_DIR");
    let folders = ["src", "build", "fake_gpu", "python", "pytest"];
    let files =
        folders.iter().flat_map(|it| glob::glob(&format!("{root}/{it}/**/*.[rp][sy]")).unwrap());
    let names_one = |file: &std::path::PathBuf| {
        let source = std::fs::read_to_string(file).unwrap().to_lowercase();
        WORDS.split(' ').any(|word| source.contains(word))
    };
    let (inside, outside): (Vec<_>, Vec<_>) =
        files.flatten().filter(names_one).partition(|it| it.starts_with(format!("{root}/src/sys")));
    assert!(!inside.is_empty() && outside.is_empty(), "{outside:?}");
}
