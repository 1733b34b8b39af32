//! Writes the part of the faked GPU that its `calls.txt` and `errors.txt` describe.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

const WORDS: &str = "a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize";

#[derive(Clone, Copy, PartialEq)]
enum Library {
    Driver,
    Runtime,
    Nvml,
    Cublas,
    Cudnn,
    Nccl,
    /// The calls with which a program's own code registers its kernels.
    Other,
}
use Library::*;

fn library_of(function: &str) -> Library {
    let starts = [
        ("cublas", Cublas),
        ("cudnn", Cudnn),
        ("cuda", Runtime),
        ("cu", Driver),
        ("nvml", Nvml),
        ("nccl", Nccl),
    ];
    starts.into_iter().find(|(start, _)| function.starts_with(start)).map_or(Other, |(_, it)| it)
}

/// The functions that the Rust files below a folder export.
fn written(folder: &Path, found: &mut BTreeSet<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            written(&path, found)?;
        } else if path.extension().is_some_and(|it| it == "rs") {
            let source = fs::read_to_string(path)?;
            let starts = source.split("extern \"C\" fn ").skip(1);
            found.extend(starts.filter_map(|rest| Some(rest.split_once('(')?.0.to_owned())));
        }
    }
    Ok(())
}

/// The parameters and the body of a function. `target` is the function that it passes its call to.
fn definition(section: &str, name: &str, target: &str) -> (&'static str, String) {
    let library = library_of(name);
    let of_library = if library == Cublas { "Library::Cublas" } else { "Library::Cudnn" };
    let frees = ["Destroy", "Free", "Unregister", "Unload"].iter().any(|word| name.contains(word));
    let way = match section {
        "questions" => "ASK",
        _ if frees => "RELEASE",
        _ => "CALL",
    };
    let passed = format!("declared::{target}, [a, b, c, d, e, f, g, h, i, j]");
    match (section, library) {
        ("same" | "questions", Runtime) => (WORDS, format!("runtime_pass_on({way}, {passed})")),
        ("same" | "per-thread", _) => (WORDS, format!("pass_on({passed})")),
        ("launches", _) => ("", format!("{of_library}.launch()")),
        ("creates", _) => ("out: Out<Box<Object>>", format!("{of_library}.create(out)")),
        ("destroys", _) => ("_: Option<Box<Object>>", "Ok(())".to_owned()),
        ("ignored", Driver) => ("", "init::check()".to_owned()),
        ("ignored", Runtime) => ("", "CALL(&|| Ok(()))".to_owned()),
        ("ignored", _) => ("", "Ok(())".to_owned()),
        ("refused", Cublas | Cudnn) => ("", format!("{of_library}.refuse(c{name:?})")),
        ("refused", Nvml) => ("", format!("crate::nvml::refuse(c{name:?})")),
        ("refused", Nccl) => ("", format!("crate::nccl::errors::refuse(c{name:?})")),
        ("refused", Runtime) => ("", format!("runtime_refuse({way}, c{name:?})")),
        ("refused", _) => ("", format!("init::refuse(c{name:?})")),
        _ => panic!("calls.txt has no section `{section}` for {name}"),
    }
}

pub fn source(folder: &Path) -> io::Result<String> {
    let (mut all, mut code) = (BTreeSet::new(), String::new());
    written(folder, &mut all)?;
    // A line that is indented goes on with the row above it.
    let calls = fs::read_to_string(folder.join("calls.txt"))?.replace("\n  ", " ");
    let mut section = "";
    for line in calls.lines().filter(|line| !line.starts_with('#')) {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = name;
            continue;
        }
        let mut names = line.split_whitespace();
        let first = matches!(section, "same" | "questions").then(|| names.next()).flatten();
        for name in names {
            let target = first.unwrap_or(name.trim_end_matches("_ptsz").trim_end_matches("_ptds"));
            let (parameters, body) = definition(section, name, target);
            code += &format!(
                "#[unsafe(no_mangle)] extern \"C\" fn {name}({parameters}) -> Status {{ {body} }}\n"
            );
            all.insert(name.to_owned());
        }
    }
    all.retain(|name| library_of(name) != Other || name.starts_with("__cuda"));
    code += "#[allow(dead_code)] mod declared { unsafe extern \"C\" {\n";
    code.extend(all.iter().map(|name| format!("pub fn {name}({WORDS}) -> super::Status;\n")));
    code += "} }\npub const DRIVER_FUNCTIONS: &[(&str, AnyFunction)] = &[\n";
    let of_driver = all.iter().filter(|name| library_of(name) == Driver);
    code.extend(of_driver.map(|name| format!("({name:?}, declared::{name}),\n")));
    code += "];\n";
    code += "pub const ERRORS: &[(c_int, &CStr, &CStr)] = &[\n";
    for line in fs::read_to_string(folder.join("errors.txt"))?.lines() {
        let [number, name, text] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
        code += &format!("({number}, c{name:?}, c{text:?}),\n");
    }
    Ok(code + "];\n")
}
