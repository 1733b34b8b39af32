//! `forkcheck init`.

use std::io::{ErrorKind, Write};

use super::{SUCCESS, say};
use crate::config;
use crate::input::InputError;

const FILES: [(&str, &str); 2] = [
    (config::FILE, include_str!("../../examples/starter.toml")),
    ("adapter.py", include_str!("../../examples/adapter.py")),
];

pub fn init() -> Result<u8, InputError> {
    for (name, text) in FILES {
        match std::fs::File::create_new(name).and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => say(&format!("wrote {name}\n")),
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(InputError::new(format!("cannot write {name}: {error}")));
            }
            Err(_) if name == config::FILE => {
                return Err(InputError::new(format!(
                    "{name} exists already, and nothing was changed"
                )));
            }
            Err(_) => say(&format!("kept the {name} that was there\n")),
        }
    }
    say("next: `forkcheck run`, and then put your own compiler into adapter.py\n");
    Ok(SUCCESS)
}
