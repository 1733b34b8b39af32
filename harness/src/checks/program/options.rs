//! What `check` is asked to try.

use std::time::Duration;

use crate::model::FileSystem;

#[derive(Default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct ProgramCheck {
    /// Begin no run of a sweep or an exploration after this time, counted from the end of the first run [default: as long as they need]
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME", value_parser = crate::input::parse_timeout))]
    pub budget: Option<Duration>,
    /// How a shared cache behaves: local, nfs or nfs,nolock [default: as your own cache does]
    #[cfg_attr(feature = "cli", arg(long, value_name = "KIND", value_parser = FileSystem::parse))]
    pub fs: Option<FileSystem>,
}

#[cfg(feature = "cli")]
pub fn describe(command: clap::Command) -> clap::Command {
    let of_subjects = ["subject", "kernel", "entry", "defines", "types"];
    let hide = |it: clap::Arg| {
        let is_hidden = of_subjects.contains(&it.get_id().as_str());
        it.hide(is_hidden)
    };
    <ProgramCheck as clap::Args>::augment_args(command)
        .about("Run your program once, and then every check that applies to it")
        .override_usage("forkcheck check [OPTIONS] [-- COMMAND...]")
        .mut_group("target", |it| it.required(false))
        .mut_args(hide)
        .mut_arg("timeout", |it| it.help("The bound on each run [default: none on the first, and then 20 times its time]"))
        .mut_arg("jobs", |it| it.help("How many runs are made at once [default: 1 in a sweep, and the number of cores in an exploration]"))
        .mut_arg("fake_gpu", |it| it.help("Fake a GPU of sm_80, sm_90 or sm_100 [default: sm_90, if the program asks for CUDA and there is none]"))
        .mut_arg("command", |it| it.help("Your program, as you would type it [default: the commands of forkcheck.toml]").last(false).trailing_var_arg(true))
}
