//! Writes Python: literals, and a script from its template with only the parts that it uses.

use std::collections::BTreeSet;

use regex_lite::Regex;

/// Top-level definitions stand two blank lines apart.
const BREAK: &str = "\n\n\n";

/// JSON's escapes are Python's too, and `serde_json` leaves the rest of Unicode as it is.
pub fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A file's text, which stays readable.
pub fn long_string(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace("'''", "\\'\\'\\'");
    format!("'''\\\n{}\n'''", escaped.trim_end_matches('\n'))
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

/// The keys are text, and the values literals.
pub fn dictionary<K: AsRef<str>>(entries: impl IntoIterator<Item = (K, String)>) -> String {
    let line = |(key, value): (K, String)| format!("    {}: {value},\n", string(key.as_ref()));
    match String::from_iter(entries.into_iter().map(line)) {
        lines if lines.is_empty() => "{}".to_owned(),
        lines => format!("{{\n{lines}}}"),
    }
}

fn mentions(code: &str, name: &str) -> bool {
    Regex::new(&format!(r"\b{name}\b")).is_ok_and(|word| word.is_match(code))
}

/// A module's imports and the code below them, without its docstring.
fn split(module: &str) -> (Vec<&str>, &str) {
    let is_import = |line: &&str| line.starts_with("import ") || line.starts_with("from ");
    let imports = Vec::from_iter(module.lines().filter(is_import));
    let body = imports.last().and_then(|last| module.split_once(&format!("{last}\n")));
    (imports, body.map_or(module, |(_, body)| body).trim_matches('\n'))
}

/// Joins modules into one script. Of the `library`, it has the functions that the rest uses.
///
/// Each of `values` becomes that of the module-level constant of its name.
pub fn script(about: &str, library: &str, main: &str, values: &[(&str, String)]) -> String {
    let ((mut imports, library), (main_imports, main)) = (split(library), split(main));
    let mut parts = Vec::from_iter(library.split(BREAK).chain([main]));
    loop {
        let is_unused = |at: &usize| {
            let name = parts[*at].strip_prefix("def ").and_then(|rest| rest.split('(').next());
            let mut others = parts.iter().enumerate().filter(|(other, _)| other != at);
            name.is_some_and(|name| !others.any(|(_, part)| mentions(part, name)))
        };
        let Some(unused) = (0..parts.len() - 1).find(is_unused) else { break };
        parts.remove(unused);
    }
    let code = parts.join(BREAK);

    imports.extend(main_imports);
    let is_used = |import: &&str| {
        let mut names = import.rsplit("import ").next().unwrap_or_default().split(", ");
        !import.starts_with("from common ")
            && (import.contains("__future__") || names.any(|name| mentions(&code, name)))
    };
    let order = |line: &&str| (!line.contains("__future__"), line.starts_with("from "));
    let mut imports = Vec::from_iter(BTreeSet::from_iter(imports.into_iter().filter(is_used)));
    imports.sort_by_key(order);

    // The values go in last, as they hold the user's text.
    let fill = |line: &str| {
        let name = line.split([':', ' ']).next().unwrap_or_default();
        let value = values.iter().find(|(own, _)| *own == name);
        value.map_or(line.to_owned(), |(_, value)| format!("{name} = {value}")) + "\n"
    };
    let code = String::from_iter(code.lines().map(fill));
    let about = about.replace('\\', "\\\\").replace('"', "'");
    format!("\"\"\"{about}\"\"\"\n\n{}\n\n{code}", imports.join("\n"))
}

/// The first line of a module's docstring.
pub fn about(module: &str) -> &str {
    module.lines().next().unwrap_or_default().trim_matches('"')
}
