//! Finds, in the output of a Python program that has failed, where its error began.

use crate::model::PythonFrame;

const START: &str = "Traceback (most recent call last):";
/// What stands between an error's traceback and that of its cause, such as the error of a pool's worker.
const CHAIN: &str = "The above exception was the direct cause of the following exception:";

/// A line such as `  File "a.py", line 3, in main`.
fn frame_of(line: &str) -> Option<PythonFrame> {
    let (file, rest) = line.trim().strip_prefix("File \"")?.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(", in ")?;
    let (file, function, line) = (file.to_owned(), function.to_owned(), number.parse().ok());
    Some(PythonFrame { function, file, line, source: None, native_index: None })
}

/// The frames outside the standard library of the last error, or of its cause, the innermost first.
/// With each comes its line of the output.
pub fn origin(output: &str) -> Vec<(PythonFrame, &str)> {
    let chain = output.rsplit_once(CHAIN).filter(|(_, rest)| rest.matches(START).count() == 1);
    let text = chain.map_or(output, |(cause, _)| cause);
    let lines = text.rsplit(START).take(1).flat_map(|last| last.lines().rev());
    let frames = lines.filter_map(|line| Some((frame_of(line)?, line)));
    frames.filter(|(frame, _)| !frame.is_standard()).collect()
}

#[test]
fn the_origin_is_in_the_cause_of_the_last_error() {
    let traceback = |files: &[&str]| {
        let frames = files.iter().map(|file| format!("  File \"{file}\", line 7, in f\n    f()\n"));
        format!("{START}\n{}ValueError\n", String::from_iter(frames))
    };
    let file = |output: String| origin(&output).first().map(|(frame, _)| frame.file.clone());
    let (standard, package) = ("/usr/lib/python3.11/a.py", "/v/lib/python3.11/site-packages/b.py");
    let (cause, last) = (traceback(&["w.py", package, standard]), traceback(&["m.py", standard]));
    assert_eq!(file(format!("{cause}{CHAIN}\n{last}")).unwrap(), package);
    assert_eq!(file(format!("{cause}{CHAIN}\n{cause}{last}")).unwrap(), "m.py");
    assert_eq!(file(cause + &traceback(&[standard])), None);
}
