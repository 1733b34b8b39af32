//! `forkcheck.toml`, `--accept`, `init`, `cache` and the completions.

use crate::project::{Project, fixture};

crate::tests! {
    only_the_known_verdict_is_excused: "python3", "speed";
    a_racy_finding_may_stay_away_but_not_change: "python3";
    accept_keeps_every_comment: "python3", "speed";
    accept_records_nothing_from_a_broken_run: "python3";
    defaults_and_cases_are_relative_to_the_file: "python3", "speed";
    mistakes_are_pointed_at;
    init_gives_a_project_that_passes: "python3";
    cache_lists_and_removes_releases;
    completions_know_the_commands;
}

const RUN: &str = "compile-after-parent --start fork";

fn known(case: &str, verdict: &str) -> String {
    format!(
        "[[known]]\nsubject = './a.py'\ncase = '{case}'\nstart = 'fork'\nverdict = '{verdict}'\nreason = 'ticket 7'\n"
    )
}

fn project(rest: &str) -> Project {
    let project = Project::new();
    project.write("a.py", std::fs::read(fixture("faulty.py")).unwrap());
    project.write("forkcheck.toml", format!("subjects = ['a.py']\n{rest}"));
    project
}

fn only_the_known_verdict_is_excused() {
    let project = project(&known("compile-after-parent", "error"));
    let with = |fault: &str, line: &str| project.write("fault", fault).run(line);
    with("error", RUN).gives(0, "error").says("error (known)").says("ticket 7").omits("planted");
    with("error", &format!("{RUN} -v")).gives(0, "error").says("planted");
    with("error", "grandchild --start fork").gives(1, "error");
    with("error", &format!("{RUN} -s a.py,x=1")).gives(1, "error");
    with("crash", RUN).gives(1, "crash").says("known as error: ticket 7");
    with("none", RUN).gives(1, "pass").says("unexpected pass");
    with("broken", RUN).gives(2, "broken");
    let slip = self::project(&known("compile-after-parnet", "error"));
    slip.write("fault", "error")
        .run(RUN)
        .gives(1, "error")
        .says("knows `a.py compile-after-parnet`, but not");
    let elsewhere = known("compile-after-parent", "error") + "version = 'another'";
    self::project(&elsewhere).write("fault", "error").run(RUN).gives(1, "error");
}

fn a_racy_finding_may_stay_away_but_not_change() {
    let project = project(&known("racy", "error"));
    project
        .write("racy.toml", "racy = true\nsteps = ['parent: start child', 'child: compile sub']");
    let line = "racy.toml --start fork --repeat 2 -j 1";
    project.write("fault", "none").run(line).gives(0, "pass");
    project.run(&format!("{line} --accept")).says("0 removed");
    // The first run's failure is the known one, and must not hide the second's.
    let ran = project.write("fault", "error-then-crash").run(line);
    ran.gives(1, "error").says("1 run gave crash with another cause");
}

fn accept_keeps_every_comment() {
    let stale = known("run-inherited", "deadlock")
        .replace("start", "# within\nstart")
        .replace("7'", "7' # beside");
    let text = format!(
        "# above\n{stale}\n# of another run\n{}\n[defaults] # after\njobs = 1\n# last\n",
        known("grandchild", "leak")
    );
    let project = project(&text);
    project.write(
        "forkcheck.toml",
        format!("\u{feff}# é\n{}", project.read("forkcheck.toml")).replace('\n', "\r\n"),
    );
    project.write("fault", "error").write("message", "it's \"odd\"\x1b\\");
    let line = "compile-after-parent run-inherited --start fork";
    project.run(line).gives(1, "error pass");
    project
        .run(&format!("{line} --accept"))
        .gives(0, "error pass")
        .says("1 known finding added, 1 removed");
    let after = project.read("forkcheck.toml");
    for kept in [
        "\u{feff}# é\r\n",
        "# above",
        "# within",
        "# beside",
        "# of another run",
        "# after",
        "# last",
        "'leak'",
    ] {
        assert!(after.contains(kept), "no {kept} in {after}");
    }
    project.run(line).gives(0, "error pass");
    project.run(&format!("{line} --accept")).says("0 known findings added, 0 removed");
    assert_eq!(project.read("forkcheck.toml"), after);

    std::fs::remove_file(project.path("forkcheck.toml")).unwrap();
    project.run(&format!("{line} -s a.py --accept")).gives(0, "error pass");
    project.run(line).gives(0, "error pass");
}

fn accept_records_nothing_from_a_broken_run() {
    let project = project(&known("compile-after-parent", "error"));
    let before = project.read("forkcheck.toml");
    project.write("fault", "broken").run(&format!("{RUN} --accept")).gives(2, "broken");
    assert_eq!(project.read("forkcheck.toml"), before);
}

fn defaults_and_cases_are_relative_to_the_file() {
    let project = Project::new();
    let text = "subjects = ['a.py']\ncases = ['own', 'owner-killed']\n[defaults]\nstart = 'spawn'\nrepeat = 2\ntimeout = 30\nbuiltin-cases = false";
    project.write("in/forkcheck.toml", text).write("in/a.py", "def compile(kernel): pass");
    project.case("in/own/mine", "parent: compile sub");
    let ran = project.run("--config in/forkcheck.toml");
    ran.gives(0, "pass pass").says("mine");
    assert_eq!((&ran.first()["runs"], &ran.first()["start"]), (&2.into(), &"spawn".into()));
    let named = project.run("mine --config in/forkcheck.toml --repeat 1 --start fork");
    assert_eq!(named.gives(0, "pass").first()["runs"], 1);

    project.write("in/a.py", std::fs::read(fixture("faulty.py")).unwrap()).write("fault", "error");
    let line = format!("{RUN} --config in/forkcheck.toml");
    project.run(&line).gives(1, "error").says("-s in/a.py");
    project.run(&format!("{line} --accept")).gives(0, "error");
    assert!(project.read("in/forkcheck.toml").contains("subject = \"a.py\""));
    project.run(&format!("{line} -s ./in/a.py")).gives(0, "error");
    project
        .write("a.py", project.read("in/a.py"))
        .run(&format!("{line} -s a.py"))
        .gives(1, "error");
}

fn mistakes_are_pointed_at() {
    for (text, cause) in [
        (known("x", "pass"), "`pass` is not a finding"),
        (known("x", "dedlock"), "did you mean `deadlock`?"),
        (known("x", "error").replace("fork", "frok"), "did you mean `fork`?"),
        (known("x", "error").replace("reason", "#"), "missing field `reason`"),
        ("[defaults]\ntimout = '1s'".to_owned(), "did you mean `timeout`?"),
        ("[defaults]\nrepeat = 0".to_owned(), "from 1 to"),
        ("[defaults]\ndeny = ['hazard']".to_owned(), "did you mean `hazards`?"),
        ("cases = ['absent/']".to_owned(), "no case file"),
    ] {
        project(&text).run("").exits(2).says(cause).says("forkcheck.toml:");
    }
}

fn init_gives_a_project_that_passes() {
    let project = Project::new();
    project.forkcheck("init").exits(0);
    project.run("grandchild").gives(0, "pass pass pass").says("adapter.py");
    // Its commented examples are right too.
    let starter = project.read("forkcheck.toml");
    let shown = starter.lines().map(|line| {
        line.strip_prefix("# ").filter(|l| l.contains(" = ") || l.starts_with('[')).unwrap_or(line)
    });
    project
        .write("forkcheck.toml", Vec::from_iter(shown).join("\n"))
        .case("cases/own", "parent: release");
    project.run("release-inherited").gives(1, "pass pass").says("unexpected pass");
    project.write("adapter.py", "mine").forkcheck("init").exits(2).says("exists already");
    std::fs::remove_file(project.path("forkcheck.toml")).unwrap();
    project.forkcheck("init").exits(0).says("kept");
    assert_eq!(project.read("adapter.py"), "mine");
}

fn cache_lists_and_removes_releases() {
    let project = Project::new();
    let cache = |line: &str| {
        project.finish(
            project.command(&format!("cache {line}")).env("FORKCHECK_HOME", project.path("home")),
        )
    };
    cache("").exits(0).says("0 releases");
    for release in ["triton@3.1.0", "triton@3.1.0-0a1b2c3d", "triton@3.1.01", "nvrtc@12.9.86"] {
        project.write(&format!("home/releases/{release}/lib/file"), [0; 2048]);
    }
    cache("list").exits(0).says("4 releases").says("2.00 KiB");
    cache("remove triton@3.1.0 ../..").exits(2).says("is not installed").omits("removed");
    cache("remove triton@3.1.0").exits(0);
    cache("").says("2 releases").says("triton@3.1.01");
    cache("remove --all").exits(0);
    cache("").says("0 releases");
}

fn completions_know_the_commands() {
    let project = Project::new();
    project.write("script", &project.forkcheck("completions bash").exits(0).out);
    let ask = "-c 'source ./script; COMP_WORDS=(forkcheck bi); COMP_CWORD=1; _forkcheck forkcheck bi forkcheck; echo $COMPREPLY'";
    assert_eq!(project.finish(&mut project.command_of("bash", ask)).out, "bisect\n");
}
