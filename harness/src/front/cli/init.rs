//! `forkcheck init`.

use std::io::ErrorKind;
use std::path::Path;

use super::console::say;
use crate::input::InputError;
use crate::report::Exit;
use crate::{config, output};

const ADAPTER: &str = "adapter.py";

pub fn init() -> Result<Exit, InputError> {
    let unwritable = |name, error| InputError::new(format!("cannot write {name}: {error}"));
    if Path::new(config::FILE).symlink_metadata().is_ok() {
        let title = format!("{} exists already, and nothing was changed", config::FILE);
        return Err(InputError::new(title));
    }
    // The project's file comes last, so that an `init` that failed can be run again.
    let adapter =
        match output::create(ADAPTER.as_ref(), include_bytes!("../../../examples/adapter.py")) {
            Ok(()) => format!("wrote {ADAPTER}"),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                format!("kept the {ADAPTER} that was there")
            }
            Err(error) => return Err(unwritable(ADAPTER, error)),
        };
    output::create(config::FILE.as_ref(), include_bytes!("../../../examples/starter.toml"))
        .map_err(|error| unwritable(config::FILE, error))?;
    say(&format!("wrote {}\n{adapter}\n", config::FILE));
    say("next: `forkcheck run`, and then put your own compiler into adapter.py\n");
    Ok(Exit::Success)
}
