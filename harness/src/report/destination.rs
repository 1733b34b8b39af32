//! The file or the stream that a report goes to.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::input::InputError;
use crate::output;

/// Where a report is to go. It is tried first, so that no run is lost to a slip in its name.
pub struct Destination(PathBuf);

impl Destination {
    /// `inputs` are the files that the command reads, or would if they were there.
    pub fn new(path: &Path, inputs: &[PathBuf]) -> Result<Destination, InputError> {
        let destination = Destination(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        // An adapter may import any module.
        let is_module = path.is_file() && path.extension().is_some_and(|ending| ending == "py");
        if is_module
            || !destination.is_stream() && inputs.iter().any(|input| is_same_file(input, path))
        {
            let title = format!("{} is read, and would be overwritten", destination.0.display());
            return Err(InputError::new(title));
        }
        let tried = match () {
            () if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            () if destination.is_stream() => Ok(()),
            () => output::check_writable(&destination.0),
        };
        tried.map_err(|error| destination.unwritable(&error))?;
        Ok(destination)
    }

    pub fn is_stdout(&self) -> bool {
        self.0 == Path::new("-")
            || Path::new("/dev/stdout").canonicalize().is_ok_and(|out| out == self.0)
            || self.0 == Path::new("/dev/stdout")
    }

    pub fn is_same(&self, other: &Destination) -> bool {
        self.is_stdout() && other.is_stdout()
            || !self.is_stream() && is_same_file(&self.0, &other.0)
    }

    /// Whether one of this process's descriptors is open on the destination.
    pub fn is_open_as(&self, descriptor: i32) -> bool {
        let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let open = inode(Path::new(&format!("/proc/self/fd/{descriptor}")));
        descriptor == 1 && self.is_stdout() || open.is_some() && open == inode(&self.0)
    }

    fn is_stream(&self) -> bool {
        self.is_stdout() || self.0.exists() && !self.0.is_file()
    }

    fn unwritable(&self, error: &io::Error) -> InputError {
        InputError::new(format!("cannot write {}: {}", self.0.display(), error.kind()))
    }

    /// A file is replaced whole or not at all.
    pub fn write(&self, text: &str) -> Result<(), InputError> {
        let print = |to: &mut dyn Write| to.write_all(text.as_bytes()).and_then(|()| to.flush());
        let written = match () {
            () if self.is_stdout() => print(&mut io::stdout()),
            () if self.is_stream() => {
                std::fs::File::create(&self.0).and_then(|mut to| print(&mut to))
            }
            () => output::replace(&self.0, text.as_bytes()),
        };
        written.map_err(|error| self.unwritable(&error))
    }
}

/// Whether two paths lead to one file, which need not exist yet.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let resolved = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(in_folder).or(Some(path))
    };
    resolved(one).is_some_and(|one| Some(one) == resolved(other))
}
