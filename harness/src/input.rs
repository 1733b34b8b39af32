//! Reading what users wrote, and pointing at the place where it is wrong.

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;

use crate::model::{Error, ErrorKind, Kernel};
use crate::text;

/// The most bytes in a case file, a kernel file or `forkcheck.toml`.
pub const FILE_LIMIT: u64 = 1 << 20;

/// Bad input or bad usage, found before anything runs.
#[derive(Debug)]
pub struct InputError {
    title: String,
    place: Option<Box<(Source, Range<usize>)>>,
    help: Option<String>,
}

impl InputError {
    pub fn new(title: impl Into<String>) -> Self {
        let title = title.into();
        InputError { title, place: None, help: None }
    }

    /// The error on one line, without its place.
    pub fn summary(&self) -> String {
        self.help.iter().fold(self.title.clone(), |title, help| format!("{title}; {help}"))
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Puts other help before the help that the error has.
    pub fn help_first(self, first: &str) -> Self {
        let all = Vec::from_iter([first].into_iter().chain(self.help.as_deref())).join("; ");
        self.help(all)
    }

    /// Points at a part of a source, unless the error already has a place of its own.
    pub fn at(mut self, source: &Source, span: Range<usize>) -> Self {
        self.place.get_or_insert_with(|| Box::new((source.clone(), span)));
        self
    }

    pub fn render(&self, renderer: &Renderer) -> String {
        let clean = |line: &str| text::printable(&text::shorten(line, 500));
        let snippet = self.place.as_deref().map(|(source, span)| {
            let start = source.text.floor_char_boundary(span.start);
            let end = source.text.ceil_char_boundary(span.end).max(start);
            Snippet::source(&source.text)
                .path(clean(&source.name))
                .annotation(AnnotationKind::Primary.span(start..end))
        });
        let help = self.help.as_deref().map(|help| Level::HELP.message(clean(help)));
        let title = Level::ERROR.primary_title(clean(&self.title));
        renderer.render(&[title.elements(snippet).elements(help)])
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(&Renderer::plain()))
    }
}

/// Text that a user wrote, and what to call it in a message.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Source { name: name.into(), text: text.into() }
    }

    /// Reads a text file of up to 1 MiB.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Source::read_up_to(path, FILE_LIMIT)
    }

    pub fn read_up_to(path: &Path, limit: u64) -> Result<Self, InputError> {
        let name = path.display().to_string();
        let unreadable = |error| InputError::new(format!("cannot read {name}: {error}"));
        if path.is_dir() {
            return Err(InputError::new(format!("{name} is a folder, not a file")));
        }
        // Opening a named pipe would wait for a writer for ever.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(InputError::new(format!("{name} is not a regular file")));
        }
        let mut bytes = Vec::new();
        let file = std::fs::File::open(path).map_err(unreadable)?;
        file.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() as u64 > limit {
            return Err(InputError::new(format!(
                "{name} is larger than the limit of {} MiB",
                limit >> 20
            )));
        }
        match text::from_file(&bytes) {
            Some(text) => Ok(Source::new(name, text)),
            None => {
                Err(InputError::new(format!("{name} is not Unicode text")).help("save it as UTF-8"))
            }
        }
    }

    /// Parses the text as TOML.
    pub fn toml<T: DeserializeOwned>(&self) -> Result<T, InputError> {
        // Text from a web page has no-break spaces. Two plain ones keep every offset as it is.
        let retry = |_| toml::from_str(&self.text.replace('\u{a0}', "  "));
        toml::from_str(&self.text).or_else(retry).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            self.explain(error.message(), span.start).at(self, span)
        })
    }

    fn explain(&self, message: &str, offset: usize) -> InputError {
        // Serde's form is "unknown field `x`, expected one of `a`, `b`".
        if let Some(rest) = message.strip_prefix("unknown field ") {
            let mut names = rest.split('`').skip(1).step_by(2);
            let key = names.next().unwrap_or_default();
            return InputError::new(format!("unknown key `{key}`")).help(text::suggest(key, names));
        }
        let error = InputError::new(message.trim());
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = self.text[before.rfind('\n').map_or(0, |at| at + 1)..].lines().next();
        match line.unwrap_or_default() {
            line if line.contains(['“', '”', '‘', '’']) => {
                error.help("TOML needs straight quotes, and this line has curly ones")
            }
            _ => error,
        }
    }

    /// Where `part` of a TOML string stands, or the whole string where escapes hide that.
    pub fn narrow(&self, string: Range<usize>, value: &str, part: Range<usize>) -> Range<usize> {
        let written = self.text.get(string.clone()).unwrap_or_default();
        match written.find(value) {
            Some(at) => string.start + at + part.start..string.start + at + part.end,
            None => string,
        }
    }
}

impl Kernel {
    /// A kernel from a text file of up to 1 MiB, named after the file's stem.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Kernel, Error> {
        Ok(Kernel::read(path.as_ref())?)
    }

    pub(crate) fn read(typed: &Path) -> Result<Kernel, InputError> {
        let path = std::path::absolute(typed).unwrap_or_else(|_| typed.to_owned());
        if !path.exists() {
            return Err(missing_file("kernel file", &typed.to_string_lossy(), &path));
        }
        let kernel = Kernel::named(path.file_stem().unwrap_or_default().to_string_lossy());
        Ok(Kernel { source: Some(Source::read(&path)?.text), path: Some(path), ..kernel })
    }
}

#[doc(hidden)]
impl From<InputError> for Error {
    fn from(error: InputError) -> Error {
        Error::new(ErrorKind::Input, error.summary())
    }
}

/// Where `part`, a slice of `whole`, stands in it.
pub fn span_of(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr() as usize - whole.as_ptr() as usize;
    start..start + part.len()
}

/// A typed path made absolute against `base`. Links stay, as a virtual environment needs them to.
pub fn resolve(base: &Path, typed: &str) -> PathBuf {
    let path = match (typed.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => base.join(typed),
    };
    std::path::absolute(&path).unwrap_or(path)
}

/// The error for a file that is not there, with the name of a similar one beside it.
pub fn missing_file(what: &str, typed: &str, path: &Path) -> InputError {
    let error = InputError::new(format!("there is no {what} `{typed}`"));
    let entries = path.parent().and_then(|folder| folder.read_dir().ok());
    let names: Vec<String> = (entries.into_iter().flatten().flatten().take(10_000))
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match text::nearest(&name, &names).filter(|near| *near != name) {
        Some(near) => error.help(format!("did you mean `{near}`?")),
        None => error.help(format!("looked for {}", path.display())),
    }
}

/// `20s`, `500ms`, `2m`, or a number of seconds.
pub fn parse_pause(text: &str) -> Result<Duration, String> {
    const LIMIT: Duration = Duration::from_secs(30 * 24 * 3600);
    let seconds = text.trim().parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
    // To humantime, `M` is months.
    match seconds.or_else(|| humantime::parse_duration(&text.trim().to_lowercase()).ok()) {
        Some(time) if time <= LIMIT => Ok(time),
        Some(_) => Err("the limit is 30 days".to_owned()),
        None => Err("write a time such as 20s, 500ms or 2m".to_owned()),
    }
}

pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    Some(parse_pause(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("it must be more than 0".to_owned())
}
