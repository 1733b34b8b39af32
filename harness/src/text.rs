//! Bytes as text, and the small pieces of wording that messages and reports share.

use std::time::Duration;

/// What a process wrote, or `/proc` or a library holds. A character that is cut or damaged is marked.
pub fn from_bytes(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A user's file as editors save it: UTF-8, or UTF-16 with a byte-order mark, with any line ends.
/// `None` if the bytes are not such text.
pub fn from_file(bytes: &[u8]) -> Option<String> {
    // A byte-order mark overrides the encoding, and is dropped.
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let is_text = !is_damaged && !text.contains('\0');
    is_text.then(|| text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Spells out what a terminal or a CI runner would obey, what reorders a line, and what XML forbids.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c {
            '\t' => shown.push_str("    "),
            c if c.is_control() || reorders || matches!(c, '\u{fffe}' | '\u{ffff}') => {
                shown.extend(c.escape_default())
            }
            c => shown.push(c),
        }
    }
    // GitHub's runner takes these for commands: the first after any indentation, the second anywhere.
    if shown.trim_start().starts_with("::") {
        shown = shown.replacen(':', "\\u{3a}", 1);
    }
    shown.replace("##[", "##\\u{5b}")
}

/// Cuts text to at most `limit` characters and marks the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A message without the numbers and paths that differ from run to run.
pub fn gist(message: &str) -> String {
    let stable = |word: &&str| !word.contains(|c: char| c == '/' || c.is_ascii_digit());
    message.split_whitespace().filter(stable).collect()
}

/// The choice that `word` is most likely a slip for.
pub fn nearest<S: AsRef<str>>(word: &str, choices: &[S]) -> Option<String> {
    let word = shorten(word, 100).to_lowercase();
    let distance = |choice: &S| strsim::damerau_levenshtein(&word, &choice.as_ref().to_lowercase());
    let best = choices.iter().min_by_key(|choice| distance(choice))?;
    let close = distance(best) <= (word.len() / 3).max(1);
    let begun = || (choices.iter()).find(|c| word.len() > 2 && c.as_ref().starts_with(&word));
    let found = close.then_some(best).or_else(begun)?;
    Some(found.as_ref().to_owned())
}

/// A "did you mean" where one choice is close, else the list of choices.
pub fn suggest<S: AsRef<str>>(word: &str, choices: impl IntoIterator<Item = S>) -> String {
    let choices: Vec<S> = choices.into_iter().collect();
    match nearest(word, &choices) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None => {
            let quoted = choices.iter().map(|choice| format!("`{}`", choice.as_ref()));
            format!("expected {}", list(quoted, "or"))
        }
    }
}

/// `a, b and c`.
pub fn list<S: ToString>(items: impl IntoIterator<Item = S>, last_joint: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => {
            format!("{} {last_joint} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}

/// Groups items for a listing, in the order of each group's first member.
pub fn grouped<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups = indexmap::IndexMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups.into_values().collect()
}

/// `1 thread`, `2 threads`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// The start of a command line. The folder of its program would crowd out the arguments, and is left out.
pub fn short_command(command: &str) -> String {
    let program = command.split(' ').next().unwrap_or_default();
    shorten(&command[program.rfind('/').map_or(0, |at| at + 1)..], 80)
}

/// `35 ms`, `1.3 s`.
pub fn duration(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.1} s", time.as_secs_f64()),
    }
}

/// A time as the value of an option.
pub fn typed_time(time: Duration) -> String {
    humantime::format_duration(time).to_string().replace(' ', "")
}

/// The last line of what a process wrote.
pub fn last_words(messages: &str) -> Option<String> {
    Some(shorten(messages.lines().rfind(|line| !line.trim().is_empty())?.trim(), 300))
}

/// The words of a command, as a shell would take them.
pub fn command_line(words: &[std::ffi::OsString]) -> String {
    Vec::from_iter(words.iter().map(|word| shell_word(&word.to_string_lossy()))).join(" ")
}

/// The same for a replay, in which a word that is not Unicode keeps its bytes.
pub fn exact_command_line(words: &[std::ffi::OsString]) -> String {
    let exact = |word: &std::ffi::OsString| match word.to_str() {
        Some(text) => shell_word(text),
        None => printed_by_shell(word.as_encoded_bytes()),
    };
    Vec::from_iter(words.iter().map(exact)).join(" ")
}

/// A shell command as one line that is [`printable`] as it stands, and that does the same.
pub fn runnable(command: &str) -> String {
    match printable(command) == command {
        true => command.to_owned(),
        false => format!("eval {}", printed_by_shell(command.as_bytes())),
    }
}

/// A word for which any POSIX shell puts these bytes.
fn printed_by_shell(bytes: &[u8]) -> String {
    let spell = |&byte: &u8| match byte {
        b'\n' => "\\n".to_owned(),
        b'\'' | b'\\' | b'%' | b'#' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
        plain => char::from(plain).to_string(),
    };
    let format = String::from_iter(bytes.iter().map(spell));
    format!("\"$(printf -- '{format}')\"")
}

/// One word of a shell command, quoted only where the shell needs it.
pub fn shell_word(word: &str) -> String {
    let safe = |c: char| c.is_alphanumeric() || "_-./@,=:+%".contains(c);
    if !word.is_empty() && word.chars().all(safe) {
        return word.to_owned();
    }
    shlex::try_quote(word).map_or_else(|_| printable(word), Into::into)
}

/// A name or a path as a word of a shell command, which must not be taken for an option.
pub fn operand(word: &str) -> String {
    shell_word(&if word.starts_with('-') { format!("./{word}") } else { word.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_become_text() {
        assert_eq!(printable("é\x1b[2J\r\u{202e}"), "é\\u{1b}[2J\\r\\u{202e}");
    }

    #[test]
    fn workflow_commands_become_text() {
        assert_eq!(printable(" ::error::a::b ##[group]"), " \\u{3a}:error::a::b ##\\u{5b}group]");
    }

    #[test]
    fn a_slip_gets_a_guess_and_nonsense_gets_the_list() {
        assert_eq!(suggest("frok", ["fork", "spawn"]), "did you mean `fork`?");
        assert_eq!(suggest("xyz", ["fork", "spawn"]), "expected `fork` or `spawn`");
    }

    #[test]
    fn a_line_that_cannot_be_shown_as_it_is_still_runs() {
        use std::os::unix::ffi::OsStringExt;
        let words: [&[u8]; 6] =
            [b"a\nb\n", b"\t'\\n%s", b"##[x]", b"-\xff", "\u{202e}é".as_bytes(), b"$(x)\r"];
        let command = words.map(|word| std::ffi::OsString::from_vec(word.to_vec()));
        let line = runnable(&format!("printf %s {}", exact_command_line(&command)));
        assert_eq!(printable(&line), line);
        let printed = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(printed.stdout, words.concat());
    }

    #[test]
    fn shell_words_survive_a_shell() {
        for word in ["a b", "it's", "$(x)", "triton@3.1.0,target=hip:gfx942", ""] {
            assert_eq!(shlex::split(&shell_word(word)).unwrap(), [word]);
        }
    }
}
