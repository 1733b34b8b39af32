//! Makes one run of several reports, and notices the shards that are not among them.

use std::collections::HashMap;

use crate::input::InputError;
use crate::model::{Record, Run, rows};

/// Each run comes with the name of its file.
pub fn merge(runs: Vec<(String, Run)>) -> Result<Run, InputError> {
    refuse_overlap(&runs)?;
    let mut whole = Run::default();
    // The shards of one run go together and in order, wherever their files stood.
    let plans = Vec::from_iter(
        runs.iter().map(|(_, run)| run.shard.as_ref().map(|shard| shard.plan.clone())),
    );
    let mut placed = Vec::new();
    for (file, (name, run)) in runs.into_iter().enumerate() {
        let first =
            plans.iter().position(|plan| plan.is_some() && *plan == plans[file]).unwrap_or(file);
        let (index, count) = run.shard.as_ref().map_or((1, 1), |shard| (shard.index, shard.count));
        for (number, row) in rows(&run.records).enumerate() {
            placed
                .extend(row.iter().map(|record| ((first, number * count + index), record.clone())));
        }
        absorb(&mut whole, &name, run, file == 0)?;
    }
    placed.sort_by_key(|(place, _)| *place);
    whole.records = side_by_side(placed.into_iter().map(|(_, record)| record).collect());
    Ok(whole)
}

fn absorb(whole: &mut Run, name: &str, run: Run, is_first: bool) -> Result<(), InputError> {
    for loaded in run.subjects {
        let Some(known) = whole.subjects.iter_mut().find(|known| known.subject == loaded.subject)
        else {
            whole.subjects.push(loaded);
            continue;
        };
        match (&known.identity.version, &loaded.identity.version) {
            (Some(one), Some(other)) if one != other => {
                let title = format!(
                    "`{}` is {other} in {name}, but {one} in an earlier report",
                    loaded.subject
                );
                return Err(InputError::new(title)
                    .help("`forkcheck compare` sets two releases side by side"));
            }
            _ if known.identity.path.is_none() => *known = loaded,
            _ => {}
        }
    }
    if is_first {
        (whole.machine, whole.own_fields) = (run.machine, run.own_fields);
    } else {
        // A check's own fields speak of all the results of their report.
        whole.own_fields.clear();
    }
    whole.unfinished = whole.unfinished.take().or(run.unfinished);
    whole.private_changes.extend(run.private_changes);
    whole.private_changes.sort();
    whole.private_changes.dedup();
    whole.warnings.extend(run.warnings);
    whole.cuda_inits.extend(run.cuda_inits);
    whole.merged_shards.extend(run.shard.into_iter().chain(run.merged_shards));
    whole.is_exploration |= run.is_exploration;
    whole.interrupted |= run.interrupted;
    whole.denies_hazards |= run.denies_hazards;
    Ok(())
}

fn refuse_overlap(runs: &[(String, Run)]) -> Result<(), InputError> {
    let mut seen = HashMap::new();
    for (name, run) in runs {
        let shard = run
            .shard
            .iter()
            .chain(&run.merged_shards)
            .map(|shard| (format!("the shard {}/{}", shard.index, shard.count), &*shard.plan));
        // A watched command has a result for each process.
        let results = run.records.iter().filter(|record| !record.is_of_users_process());
        let results = results.map(|record| (format!("{} {}", record.subject, record.title()), ""));
        for key in shard.chain(results) {
            if let Some(earlier) = seen.insert(key.clone(), name) {
                return Err(InputError::new(format!("{earlier} and {name} both hold {}", key.0))
                    .help(
                        "merge each report once; `forkcheck compare` sets two runs side by side",
                    ));
            }
        }
    }
    Ok(())
}

/// Brings each subject's records together, and each case's, in the order of first appearance.
fn side_by_side(mut records: Vec<Record>) -> Vec<Record> {
    let mut first = HashMap::new();
    for (index, record) in records.iter().enumerate() {
        first.entry((record.subject.clone(), None)).or_insert(index);
        first.entry((record.subject.clone(), Some(record.case.clone()))).or_insert(index);
    }
    records.sort_by_cached_key(|record| {
        let place = |case| first[&(record.subject.clone(), case)];
        (place(None), place(Some(record.case.clone())), record.start)
    });
    records
}
