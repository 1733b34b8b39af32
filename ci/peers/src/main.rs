//! The floor: `peers N` spawns itself N times, and each copy forks once. All are waited for.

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
