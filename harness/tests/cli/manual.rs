//! The examples and the links of the README and of docs/.

use std::path::{Path, PathBuf};

use crate::project::Project;

crate::tests! {
    the_main_command_shows_a_known_fault_and_passes: "speed";
    every_command_is_accepted;
    every_case_and_project_file_is_accepted;
    every_link_leads_somewhere;
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path| (PathBuf::clone(&path), std::fs::read_to_string(path).unwrap());
    docs.chain([root().join("README.md")]).map(read).collect()
}

fn blocks(languages: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for (_, text) in pages() {
        let fenced =
            text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        found.extend(
            fenced
                .filter(|(language, _)| languages.contains(language))
                .map(|(_, body)| body.to_owned()),
        );
    }
    found
}

fn the_main_command_shows_a_known_fault_and_passes() {
    let project = Project::new();
    let ran = project.finish(project.command("run").current_dir(root()));
    ran.exits(0).says("deadlock (known)").says("rayon");
}

fn every_command_is_accepted() {
    let (project, text) = (Project::new(), blocks(&["sh", "console", "yaml"]).concat());
    let text = text.replace("${{ matrix.shard }}", "1").replace("\\\n", "");
    let bare = text
        .lines()
        .map(|line| line.trim_start_matches([' ', '$', '-']).trim_start_matches("run: "));
    let commands = Vec::from_iter(bare.filter_map(|line| line.strip_prefix("forkcheck ")));
    assert!(commands.len() > 15, "{commands:?}");
    for command in commands {
        // Every argument before `--help` is checked.
        let own =
            [" #", " -- ", " >"].iter().fold(command, |line, end| line.split(end).next().unwrap());
        project.forkcheck(&format!("{own} --help")).exits(0);
    }
}

fn every_case_and_project_file_is_accepted() {
    let project = Project::new();
    project.write("kernels/fill.py", "").case("fork-cases/own", "parent: release");
    let files = blocks(&["toml"]);
    let cases = Vec::from_iter(files.iter().filter(|file| file.contains("steps =")));
    let projects = Vec::from_iter(files.iter().filter(|file| file.contains("subjects =")));
    assert!(cases.len() > 1 && !projects.is_empty());
    for case in cases {
        project.write("case.toml", case).forkcheck("list case.toml").exits(0);
    }
    for file in projects {
        project.write("forkcheck.toml", file).run("owner-killed -s wasmtime").exits(0);
    }
}

fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -".contains(*c));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text =
                std::fs::read_to_string(target).unwrap_or_else(|_| panic!("{page:?}: {link}"));
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            assert!(
                part.is_empty() || headings.any(|line| anchor(line) == part),
                "{page:?}: {link}"
            );
        }
    }
}
