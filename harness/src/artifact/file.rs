//! The file of a saved artifact, as `docs/workers.md` specifies it.

use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::{Artifact, Recipe};
use crate::model::{Error, ErrorKind};
use crate::protocol::BINARY_LIMIT;

const MAGIC: &str = "forkcheck-artifact";
const FORMAT: u64 = 1;
const RECIPE_LIMIT: usize = 4 << 20;
const HEADER_LIMIT: usize = 200;
const FILE_LIMIT: usize = HEADER_LIMIT + RECIPE_LIMIT + BINARY_LIMIT;

impl Artifact {
    /// Reads a saved artifact. One that is cut short, altered, too large or too new is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Artifact, Error> {
        let path = path.as_ref();
        read(path).map_err(|why| {
            Error::new(ErrorKind::Artifact, format!("cannot load {}: {why}", path.display()))
        })
    }

    /// Writes it. The file is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        write(self, path).map_err(|why| {
            Error::new(ErrorKind::Artifact, format!("cannot save {}: {why}", path.display()))
        })
    }
}

fn write(artifact: &Artifact, path: &Path) -> Result<(), String> {
    let bytes = encode(
        &serde_json::to_vec_pretty(&artifact.recipe).map_err(|e| e.to_string())?,
        artifact.binary(),
    )?;
    crate::output::replace(path, &bytes).map_err(|error| error.kind().to_string())
}

fn encode(recipe: &[u8], binary: Option<&[u8]>) -> Result<Vec<u8>, String> {
    if recipe.len() > RECIPE_LIMIT {
        return Err("its recipe is over the limit of 4 MiB".to_owned());
    }
    let length = binary.map_or("none".to_owned(), |binary| binary.len().to_string());
    let rest =
        [format!("{} {length}\n", recipe.len()).as_bytes(), recipe, binary.unwrap_or_default()]
            .concat();
    Ok([format!("{MAGIC} {FORMAT} {:x} ", Sha256::digest(&rest)).as_bytes(), &rest].concat())
}

fn read(path: &Path) -> Result<Artifact, String> {
    if !path.metadata().map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(FILE_LIMIT as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| error.to_string())?;
    decode(&bytes)
}

/// Lengths are only ever compared with what is there, so the file's own claims allocate nothing.
fn decode(bytes: &[u8]) -> Result<Artifact, String> {
    const DAMAGED: &str = "its header is cut short or damaged";
    if !bytes.starts_with(MAGIC.as_bytes()) {
        return Err("it is not a forkcheck artifact".to_owned());
    }
    let end = bytes.iter().take(HEADER_LIMIT).position(|&byte| byte == b'\n').ok_or(DAMAGED)?;
    let header = std::str::from_utf8(&bytes[..end]).map_err(|_| DAMAGED)?;
    let (words, body): (Vec<&str>, _) = (header.split(' ').collect(), &bytes[end + 1..]);
    if let Some(newer) =
        words.get(1).and_then(|word| word.parse::<u64>().ok()).filter(|&n| n > FORMAT)
    {
        return Err(format!(
            "it is in format {newer}, and this forkcheck reads up to {FORMAT}; upgrade forkcheck"
        ));
    }
    let [MAGIC, "1", checksum, recipe_word, binary_word] = words[..] else {
        return Err(DAMAGED.to_owned());
    };
    let length = |word: &str| word.parse::<usize>().map_err(|_| DAMAGED);
    let recipe_length = length(recipe_word)?;
    let binary_length = (binary_word != "none").then(|| length(binary_word)).transpose()?;
    if recipe_length > RECIPE_LIMIT
        || binary_length > Some(BINARY_LIMIT)
        || bytes.len() > FILE_LIMIT
    {
        return Err(
            "it is over the limits of 4 MiB for the recipe and 8 MiB for the binary".to_owned()
        );
    }
    let claimed = recipe_length + binary_length.unwrap_or(0);
    if body.len() < claimed {
        return Err(format!(
            "it is truncated: {} of {claimed} bytes follow its header",
            body.len()
        ));
    }
    let covered = &bytes[crate::input::span_of(header, recipe_word).start..];
    if body.len() > claimed || format!("{:x}", Sha256::digest(covered)) != checksum {
        return Err("it was altered: its checksum does not match".to_owned());
    }
    let (recipe, binary) = body.split_at(recipe_length);
    let recipe: Recipe =
        serde_json::from_slice(recipe).map_err(|error| format!("its recipe is wrong: {error}"))?;
    recipe.check()?;
    Ok(Artifact { recipe, binary: binary_length.map(|_| binary.to_vec()) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RECIPE: &str = r#"{"compiler": {"subject": "s", "later": 1}, "name": "k", "later": []}"#;

    fn sample() -> Vec<u8> {
        encode(RECIPE.as_bytes(), Some(b"binary")).unwrap()
    }

    #[test]
    fn unknown_fields_are_ignored_and_missing_ones_have_defaults() {
        let artifact = decode(&sample()).unwrap();
        assert_eq!((artifact.name(), artifact.binary()), ("k", Some(&b"binary"[..])));
        assert_eq!(decode(&encode(RECIPE.as_bytes(), None).unwrap()).unwrap().binary(), None);
    }

    #[test]
    fn each_kind_of_damage_is_named() {
        let text = String::from_utf8(sample()).unwrap();
        let escape = RECIPE.replace(r#""later": []"#, r#""files": {"../x": ""}"#);
        for (bytes, cause) in [
            (text[..text.len() - 1].into(), "truncated"),
            (text.replace("binary", "bInary").into_bytes(), "altered"),
            (format!("{text}x").into_bytes(), "altered"),
            (text.replace("artifact 1", "artifact 2").into_bytes(), "format 2"),
            (text.replace(" 6\n", " 18446744073709551615\n").into_bytes(), "over the limits"),
            (b"\x7fELF".to_vec(), "not a forkcheck artifact"),
            (encode(escape.as_bytes(), None).unwrap(), "bad name"),
        ] {
            let why = decode(&bytes).unwrap_err();
            assert!(why.contains(cause), "{why}");
        }
    }

    #[test]
    fn no_prefix_and_no_flipped_bit_is_accepted() {
        let whole = sample();
        for at in 0..whole.len() {
            assert!(decode(&whole[..at]).is_err(), "{at}");
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[at] ^= 1 << bit;
                assert!(decode(&flipped).is_err(), "{at} {bit}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_claimed_lengths_are_refused(recipe: u64, binary: u64, shift in 0..64u32, body: Vec<u8>) {
            let header = format!("{MAGIC} 1 {} {} {}\n", "0".repeat(64), recipe >> shift, binary >> shift);
            prop_assert!(decode(&[header.as_bytes(), &body].concat()).is_err());
        }

        #[test]
        fn any_binary_comes_back_and_any_recipe_is_judged(binary: Vec<u8>, junk in "[{}\\[\\]\":,a-z0-9 ]{0,30}") {
            let artifact = decode(&encode(RECIPE.as_bytes(), Some(&binary)).unwrap()).unwrap();
            prop_assert_eq!(artifact.binary(), Some(&binary[..]));
            prop_assert!(decode(&encode(junk.as_bytes(), None).unwrap()).is_err());
        }
    }
}
