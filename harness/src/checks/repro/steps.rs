//! The steps of a case as Python, with a function for each process.

use indexmap::IndexMap;

use super::python::string;
use crate::cache::Names;
use crate::case::{Action, Case, PARENT, Step};
use crate::model::{Finding, KernelId, Start};

/// The program that a rank of an exploration runs.
pub const OF_RANK: &str = r#"if __name__ == "__main__":
    compile_kernel("sub", 0)
    print(outcome_of("sub", 0))"#;

/// The program of a sweep. A warm one compiles first.
pub fn of_sweep(is_cold: bool) -> String {
    let warming = if is_cold { "" } else { "    compile_kernel(\"sub\", 0)\n" };
    format!(
        r#"def child():
    compile_kernel("sub", 2)
    compile_kernel("sub", 1)
    os._exit(0)


if __name__ == "__main__":
{warming}    on_thread("sub", 1)
    in_fork(child)
    os._exit(0)"#
    )
}

/// The pattern of `glob` for the shape of a path.
pub fn glob_of(shape: &str) -> String {
    shape.replace('[', "[[]").replace('?', "[?]").replace("KEY", "*")
}

fn function_of(process: &str) -> String {
    format!("{}_steps", process.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// A call for each of some steps that differ only in their variants.
fn for_variants(function: &str, id: &KernelId, count: usize) -> Vec<String> {
    let (name, first) = (string(&id.name), id.variant as usize);
    match count {
        1 => vec![format!("{function}({name}, {first})")],
        _ => vec![
            format!("for variant in range({first}, {}):", first + count),
            format!("    {function}({name}, variant)"),
        ],
    }
}

/// The lines of some steps that have one number.
fn lines_of(steps: &[Step], start: Start, finding: &Finding) -> Result<Vec<String>, String> {
    let in_process =
        |name: &str, more: &str| format!("in_process({}, \"{start}\"{more})", function_of(name));
    Ok(vec![match &steps[0].action {
        Action::Compile(id) => return Ok(for_variants("compile_kernel", id, steps.len())),
        Action::Run(id) | Action::Check(id) => {
            return Ok(for_variants("run_kernel", id, steps.len()));
        }
        Action::Release => "release()".to_owned(),
        Action::CollectorOn => "gc.enable()".to_owned(),
        Action::DeleteCache => "delete_cache()".to_owned(),
        Action::Exit => return Ok(Vec::new()),
        Action::ExitNow => "os._exit(0)".to_owned(),
        Action::Start(name) if start != Start::Fork => in_process(name, ""),
        Action::Start(name) | Action::Fork(name) => format!("in_fork({})", function_of(name)),
        Action::StartProcess(name) => in_process(name, ""),
        Action::StartDaemon(name) => in_process(name, ", daemon=True"),
        Action::DamageCache(_) => {
            let damage = finding.damage.first().ok_or("it failed before the cache was damaged")?;
            let name = damage.file.rsplit('/').next().unwrap_or_default();
            let pattern = glob_of(&Names::default().shape(name));
            let share = if damage.is_emptied() { 0.0 } else { 0.5 };
            let damage = format!("shorten({}, {share})", string(&pattern));
            return Ok(vec![in_process("reader", ""), damage, in_process("reader", "")]);
        }
        other => return Err(format!("a script has no form of the step `{other}`")),
    }])
}

/// The error says why the case cannot be a script.
pub fn of_case(case: &Case, start: Start, finding: &Finding) -> Result<String, String> {
    if case.is_racy {
        return Err(
            "the case is left to chance; `sweep` or `explore` forces such a fault".to_owned()
        );
    } else if case.script.kernels.values().any(|kernel| kernel.source.is_some()) {
        return Err("it compiles a kernel of your own; put that in a script for `check`".to_owned());
    }
    let mut functions = IndexMap::from([(function_of(PARENT), Vec::new())]);
    // A script runs each child to its end where it starts it. These processes have not ended.
    let mut running = vec![PARENT];
    for steps in case.script.steps.chunk_by(|one, next| one.number == next.number) {
        let Step { process, action, .. } = &steps[0];
        let depth = running.iter().position(|name| name == process);
        running.truncate(depth.ok_or("its processes take turns, which a script does not")? + 1);
        let lines = lines_of(steps, start, finding)?;
        functions.entry(function_of(process)).or_default().extend(lines);
        if let Action::Start(name)
        | Action::Fork(name)
        | Action::StartProcess(name)
        | Action::StartDaemon(name) = action
        {
            running.push(name);
            functions.entry(function_of(name)).or_default();
        } else if let Action::DamageCache(id) = action {
            let calls = ["compile_kernel", "compare_with_first"].map(|it| for_variants(it, id, 1));
            functions.insert(function_of("reader"), calls.concat());
        }
    }
    let define = |(name, lines): (&String, &Vec<String>)| {
        let body = if lines.is_empty() { "pass".to_owned() } else { lines.join("\n    ") };
        format!("def {name}():\n    {body}\n\n\n")
    };
    let definitions = String::from_iter(functions.iter().rev().map(define));
    // The agents of a case run with the collector off.
    Ok(format!(
        "{definitions}gc.disable()\nif __name__ == \"__main__\":\n    {}()",
        function_of(PARENT)
    ))
}
