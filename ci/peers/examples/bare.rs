//! The floor: `bare N` spawns itself N times, and each copy forks once. All are waited for.
//!
//! It is an example because `cargo install --git` refuses a repository with two programs.

use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Some(count) = std::env::args().nth(1) else {
        peers::fork_and_wait();
        return Ok(());
    };
    let program = std::env::current_exe()?;
    for _ in 0..count.parse::<u32>()? {
        assert!(Command::new(&program).status()?.success());
    }
    Ok(())
}
