//! Makes one run of several reports, and notices the shards that are not among them.

use std::collections::{HashMap, HashSet};

use crate::input::InputError;
use crate::model::{ATTACH, Position, Record, Run, rows};
use crate::text;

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
    whole.records =
        side_by_side(as_one_job(placed.into_iter().map(|(_, record)| record).collect()));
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

/// Makes one record of those in which `attach` has seen ranks, as on each machine of a job. It keeps
/// the stacks of the odd rank.
fn as_one_job(mut records: Vec<Record>) -> Vec<Record> {
    let is_of_job = |record: &Record| record.case == ATTACH && record.has_ranks();
    if records.iter().filter(|record| is_of_job(record)).count() < 2 {
        return records;
    }
    let mut parts = Vec::from_iter(records.extract_if(.., |record| is_of_job(record)));
    let findings = parts.iter().filter_map(|record| record.outcome.finding.as_ref());
    let mut seen = HashSet::new();
    let positions = findings.clone().flat_map(|finding| &finding.positions);
    let positions = Vec::from_iter(positions.filter(|it| seen.insert((&it.host, it.pid))).cloned());
    let clues = text::grouped(findings.flat_map(|finding| &finding.clues), |clue| clue.kind as u8);
    let clues = Vec::from_iter(clues.into_iter().map(|alike| alike[0].clone()));
    let odd = Position::odd_rank(&positions).expect("there are ranks").clone();
    // A deadlock that was proved on one machine speaks for the job.
    parts.sort_by_cached_key(|record| {
        let has_odd = record.outcome.finding.iter().any(|it| it.positions.contains(&odd));
        (!record.verdict().is_finding(), !has_odd)
    });
    let mut whole = parts.swap_remove(0);
    let is_proved = whole.verdict().is_finding();
    if let Some(finding) = &mut whole.outcome.finding {
        finding.stacks.retain(|stack| is_proved || stack.pid == odd.pid && stack.tid == odd.pid);
        (finding.positions, finding.clues) = (positions, clues);
    }
    records.insert(0, whole);
    records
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
