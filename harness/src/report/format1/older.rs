//! Gives `results` to the reports of `sweep`, `compare` and `bisect` that were written without them.

use serde_json::{Map, Value, json};

use super::stored::InReport;
use crate::model::unswept;

type Fields = Map<String, Value>;

/// The report with its own fields as they were. `None` if it is of none of these commands.
pub fn with_results(mut fields: Fields) -> Option<Fields> {
    let report = Value::Object(fields.clone());
    let (results, subjects) = if let Some(changes) = report["changes"].as_array() {
        let new = changes.iter().map(|change| change["new"].clone());
        (new.filter(|result| !result.is_null()).collect(), report["new"].clone())
    } else if let Some(tried) = report["tried"].as_array() {
        let sides = [&report["before"], &report["after"]];
        let sides = sides.map(|side| tried.iter().find(|release| release["version"] == *side));
        let results = sides.into_iter().flatten().filter_map(|side| side["results"].as_array());
        (results.flatten().cloned().collect(), json!([]))
    } else {
        let mut loaded = report["loaded"].as_object()?.clone();
        loaded.insert("subject".to_owned(), report["subject"].clone());
        fields.insert("interrupted".to_owned(), (report["unfinished"] == "interrupted").into());
        (vec![sweep(&report)?], json!([loaded]))
    };
    fields.insert("results".to_owned(), results.into());
    fields.insert("subjects".to_owned(), subjects);
    Some(fields)
}

/// A whole sweep as one result, with a failure for each lock.
fn sweep(report: &Value) -> Option<Value> {
    let case = if report["cold"] == true { "sweep-cold" } else { "sweep" };
    let result = |fields: &Value, more: Value| {
        let mut result = fields.as_object().cloned().unwrap_or_default();
        result.extend(more.as_object().cloned().unwrap_or_default());
        let names =
            [("subject", &report["subject"]), ("case", &case.into()), ("start", &"fork".into())];
        result.extend(names.map(|(name, value)| (name.to_owned(), value.clone())));
        Value::Object(result)
    };
    let (mut failures, mut known) = (Vec::new(), Vec::new());
    for lock in report["locks"].as_array()? {
        let swept = json!({
            "sites": lock["sites"], "about": lock["about"], "holder": lock["holder"],
            "is_drained": false, "replay": lock["replay"],
        });
        // The first release gave a lock no cause.
        let cause = lock.get("cause").unwrap_or(&lock["about"]);
        let more = json!({ "lock": swept, "cause": cause, "replay": lock["replay"], "runs": 1, "failures": 1 });
        failures.push(result(&lock["finding"], more));
        let verdict = &lock["finding"]["verdict"];
        let entry = json!({ "verdict": verdict, "cause": cause, "reason": "in forkcheck.toml" });
        known.extend((lock["known"] == true).then_some(entry));
    }
    if let unaimed @ Value::Object(_) = &report["unaimed"] {
        let more = json!({ "cause": "no site is to blame", "runs": 1, "failures": 1 });
        failures.push(result(unaimed, more));
    }

    let count = |name: &str| report[name].as_u64().unwrap_or(0) as usize;
    let gaps = unswept(count("unaimed_forks"), count("sleeping_threads"));
    let is_finished = report["unfinished"].is_null();
    let without_failure = match gaps.first() {
        _ if !is_finished => json!({ "verdict": "broken", "detail": report["unfinished"] }),
        Some(gap) => json!({ "verdict": "inconclusive", "detail": gap.detail }),
        None => json!({ "verdict": "pass" }),
    };
    let coverage = json!({
        "is_complete": is_finished && gaps.is_empty(),
        "is_whole": is_finished,
        "summary": format!("{} tried, {} skipped", crate::text::count(count("tried"), "site"), count("skipped")),
        "limits": report["unseen"].as_array().cloned().unwrap_or_default(),
    });
    let whole = json!({
        "runs": count("tried").max(failures.len()).max(is_finished.into()),
        "failures": failures.len(),
        "other_failures": failures.get(1..).unwrap_or_default(),
        "seconds": report["seconds"],
        "results_checked": report["results_checked"],
        "known": known,
        "coverage": coverage,
        "gaps": gaps.store(),
    });
    Some(result(failures.first().unwrap_or(&without_failure), whole))
}
