//! The results of `run` steps, which are canonical JSON text, and how two of them differ.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::text;

/// A longer result is kept and compared as a digest.
const VERBATIM_LIMIT: usize = 6 << 10;

pub fn condense(result: String) -> String {
    match result.len() {
        ..=VERBATIM_LIMIT => result,
        length => format!("{length} bytes of JSON with SHA-256 {:x}", Sha256::digest(&result)),
    }
}

/// Says where a result first differs from the right one.
pub fn difference(got: Option<&str>, expected: Option<&str>) -> String {
    let [got, expected] = [got, expected].map(|result| result.unwrap_or("nothing"));
    let parsed = serde_json::from_str(got).ok().zip(serde_json::from_str(expected).ok());
    let (path, got, expected) = match parsed.filter(|(got, expected)| got != expected) {
        Some((got, expected)) => descend(String::new(), &got, &expected),
        None => (String::new(), got.to_owned(), expected.to_owned()),
    };
    let [path, got, expected] = [path, got, expected].map(|part| text::shorten(&part, 120));
    format!("the result{path} is {got}, and should be {expected}")
}

fn descend(path: String, got: &Value, expected: &Value) -> (String, String, String) {
    let inner = match (got, expected) {
        (Value::Array(got), Value::Array(expected)) if got.len() == expected.len() => {
            let pairs = got.iter().zip(expected).enumerate();
            pairs.map(|(index, pair)| (index.to_string(), pair)).find(|(_, (a, b))| a != b)
        }
        (Value::Object(got), Value::Object(expected)) if got.keys().eq(expected.keys()) => {
            let pairs = got.iter().zip(expected.values());
            pairs.map(|((key, a), b)| (format!("{key:?}"), (a, b))).find(|(_, (a, b))| a != b)
        }
        _ => None,
    };
    match inner {
        Some((key, (got, expected))) => descend(format!("{path}[{key}]"), got, expected),
        None => (path, got.to_string(), expected.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_difference_is_named() {
        let said = difference(Some(r#"{"o":[1,5,6]}"#), Some(r#"{"o":[1,2,3]}"#));
        assert_eq!(said, r#"the result["o"][1] is 5, and should be 2"#);
        assert_eq!(difference(Some("[NaN]"), None), "the result is [NaN], and should be nothing");
    }

    #[test]
    fn long_results_still_differ_in_their_last_byte() {
        let long = |last: char| condense(format!("{}{last}", "1".repeat(100_000)));
        assert!(long('1').len() < 200);
        assert_ne!(long('1'), long('2'));
    }
}
