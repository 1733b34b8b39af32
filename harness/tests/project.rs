//! Every case on the subjects of this repository's `forkcheck.toml`, with its known faults.

fn main() -> std::process::ExitCode {
    forkcheck::Suite::new().main()
}
