//! Files as people save them work, and mistakes are refused before anything runs.

use crate::project::Project;

crate::tests! {
    a_mistake_is_shown_in_its_line;
    mistakes_are_refused_before_anything_runs;
    files_as_editors_save_them_work;
    the_projects_file_names_the_subjects;
    a_kernel_file_runs_where_its_language_is_read;
    an_inherited_run_is_skipped_without_fork;
    an_adapter_may_be_named_like_a_module_that_it_imports: "python3";
    a_cramped_machine_works_or_says_why: "python3";
    list_and_doctor_say_what_there_is;
    doctor_loads_a_framework_without_compiling: "python3";
}

fn a_mistake_is_shown_in_its_line() {
    let project = Project::new();
    project.write(
        "typo.toml",
        "steps = [\n  \"parent: start child\",\n  \"child: compiel sub\",\n]\n",
    );
    let expected = r#"error: unknown verb `compiel`
 --> typo.toml:3:11
  |
3 |   "child: compiel sub",
  |           ^^^^^^^
  |
  = help: did you mean `compile`?
"#;
    assert_eq!(project.run("compile-in-child typo.toml").gives(2, "").err, expected);
}

fn mistakes_are_refused_before_anything_runs() {
    let project = Project::new();
    project.write("key.toml", "step = []").write("huge.toml", vec![b'#'; 2 << 20]);
    project.write("start.toml", "start = ['frok']\nsteps = ['parent: release']");
    project.write("binary.toml", [0, 1, 2]).write("empty/notes.txt", "").write("blank.toml", "");
    project.write("curly.toml", "steps = [“parent: release”]");
    project.case("a/same", "parent: release").case("b/same", "parent: exit");
    for (line, cause) in [
        ("release-inherted", "did you mean `release-inherited`?"),
        ("kye.toml", "did you mean `key.toml`?"),
        ("key.toml", "did you mean `steps`?"),
        ("start.toml", "did you mean `fork`?"),
        ("huge.toml", "limit of 1 MiB"),
        ("binary.toml", "not Unicode text"),
        ("blank.toml", "steps"),
        ("curly.toml", "straight quotes"),
        ("/dev/zero", "not a regular file"),
        ("empty", "no .toml case file"),
        ("a b", "two different cases"),
        ("-s wasmtime -s tritn", "did you mean `triton`?"),
        ("--start frok", "did you mean `fork`?"),
        ("run-inherited --start spawn", "nothing to run"),
        ("--repeat 0", "--repeat"),
        ("--timeout soon", "such as 20s"),
        ("--require nvrtc", "not a subject of this run"),
        ("--json empty", "cannot write"),
    ] {
        project.forkcheck(&format!("run {line}")).gives(2, "").says(cause).omits("[pass]");
    }
}

fn files_as_editors_save_them_work() {
    let text = "about = 'café'\r\nstart\u{a0}= ' Spawn '\r\nsteps = [\r\n ' Parent :  START child',\r\n'child: Compile sub ', 'child: RUN sub']\r\n";
    let project = Project::new();
    project.write("mes cas/é bom.toml", format!("\u{feff}{text}"));
    project.write(
        "mes cas/wide.TOML",
        Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes)),
    );
    project.write("mes cas/._wide.toml", [0, 5, 22]);
    project.run("'mes cas'").gives(0, "pass pass").says("é bom");
    assert_eq!(project.forkcheck("list 'mes cas'").out.matches("café").count(), 2);
    project.write("latin.toml", Vec::from_iter(text.chars().map(|c| c as u8)));
    project.run("latin.toml").gives(2, "").says("latin.toml is not Unicode text");
}

fn the_projects_file_names_the_subjects() {
    let project = Project::new();
    project.write("forkcheck.toml", "subjects = ['wasmtime,parallel=false']");
    project.run("compile-after-parent --start fork").gives(0, "pass");
    project.run("compile-after-parent --start fork -s wasmtime").gives(1, "deadlock");
    project.write("forkcheck.toml", "\nsubjects = ['wasmtime,paralel=false']");
    project.run("").gives(2, "").says("forkcheck.toml:2:23").says("did you mean `parallel`?");
}

fn a_kernel_file_runs_where_its_language_is_read() {
    let project = Project::new();
    project.write(
        "cases/my kernel.wat",
        "(module (func (export \"go\") (result i32) i32.const FORKCHECK_VARIANT))",
    );
    project.case(
        "cases/own",
        "parent: start child; child: compile my kernel.wat variant 3; child: run my kernel.wat",
    );
    let ran = project.run("cases --start fork");
    assert_eq!(ran.gives(0, "pass").first()["results_checked"], true);
    project
        .write("cases/my kernel.wat", "(module (oops")
        .run("cases --start fork")
        .gives(2, "broken");
    project.write("k.cu", "").case("cuda", "parent: compile k.cu");
    project.run("cuda.toml --start fork").gives(2, "skipped").says("not in wasmtime's language");
}

fn an_inherited_run_is_skipped_without_fork() {
    let project = Project::new();
    project.case("inherit", "parent: compile sub; parent: start child; child: run sub");
    project.run("inherit.toml").gives(0, "pass skipped skipped").says("only a fork can inherit");
}

fn an_adapter_may_be_named_like_a_module_that_it_imports() {
    let project = Project::new();
    project.write("a,b/sched.py", "ONE = 1");
    project.write(
        "a,b/fractions.py",
        "\u{feff}import fractions, sched\r\ndef compile(k): fractions.Fraction(sched.ONE)\r\n",
    );
    project.run("compile-in-child -s a,b/fractions.py,x=y").gives(0, "pass pass pass");
}

fn a_cramped_machine_works_or_says_why() {
    let project = Project::new();
    project.write(
        "my-adapter.py",
        "import pickle\ndef compile(k): __import__(__name__); pickle.dumps(compile)",
    );
    let line = "run run-inherited -s my-adapter.py -s wasmtime --json report.json";
    let limited = format!("-c 'ulimit -n 64; {} {line}'", crate::project::PROGRAM);
    project.finish(&mut project.command_of("sh", &limited)).gives(0, "pass pass");
    let ran = project.finish(project.command(line).env("TMPDIR", "/nonexistent"));
    ran.gives(2, "broken broken").says("cannot make the scratch folder /nonexistent");
}

fn list_and_doctor_say_what_there_is() {
    let project = Project::new();
    project.forkcheck("list").gives(0, "").says("release-inherited").says("nvrtc");
    let ran = project.finish(project.command("doctor").env("PATH", "/nonexistent"));
    ran.gives(0, "").says("found: Wasmtime 48").says("missing: there is no python3 on PATH");
}

fn doctor_loads_a_framework_without_compiling() {
    let project = Project::new();
    project.write("planted/torch/__init__.py", "__version__ = 'that cannot compile'");
    project.write("planted/jax/__init__.py", "raise OSError('half installed')");
    let ran = project.finish(project.command("doctor").env("PYTHONPATH", project.path("planted")));
    ran.exits(0).says("found: PyTorch that cannot compile").says("no compile was tried");
    ran.says("broken: ").says("half installed");
}
