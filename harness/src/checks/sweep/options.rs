//! What a sweep is asked to try.

/// How many one-time initialisers of each kind are tried. If none of them fails, all are.
pub const INITIALISERS: usize = 12;

#[derive(Default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct Sweep {
    /// Try only this site, by the id that a sweep gave it
    #[cfg_attr(feature = "cli", arg(long, value_name = "ID", value_parser = parse_id))]
    pub site: Option<String>,
    /// Sweep the first compile of a process, with its imports and one-time initialisers
    #[cfg_attr(feature = "cli", arg(long, conflicts_with = "command"))]
    pub cold: bool,
    /// Try every one-time initialiser, even after the first few have failed
    #[cfg_attr(feature = "cli", arg(long))]
    pub all: bool,
    /// No site of a command is begun after this time.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub budget: Option<std::time::Duration>,
    /// The sweep of a command ends early once it has a finding.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub is_brief: bool,
}

#[cfg(feature = "cli")]
pub fn describe(command: clap::Command) -> clap::Command {
    <Sweep as clap::Args>::augment_args(command)
        .about("Fork at each place where a compiling thread holds a lock, and let the child compile")
        .mut_arg("timeout", |it| it.help("The bound on each step [default: 20 times the control's time, and at least 10s]"))
        .mut_arg("jobs", |it| it.help("How many children compile at once [default: the number of cores], or how many runs of a command [default: 1]"))
        .mut_arg("verbose", |it| it.help("Show every site, and every frame"))
        .mut_arg("command", |it| it.help("A program that has a second thread and forks, in place of a subject. It runs once for each site"))
}

fn parse_id(text: &str) -> Result<String, String> {
    let id = Some(text.trim().to_lowercase());
    id.filter(|id| id.len() == 10 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .ok_or("an id is 10 hexadecimal digits, as a sweep prints it".to_owned())
}
