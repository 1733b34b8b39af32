//! The `forkcheck` program.

fn main() -> std::process::ExitCode {
    forkcheck::main()
}
