//! A whole run as text: a table for each subject, each distinct finding once, and the count.

use anstyle::Effects;
use indexmap::{IndexMap, IndexSet};

use super::checked::urgency;
use super::parts::Part;
use super::style::{Style, abridged, indented};
use super::{cuda, frames};
use crate::model::{Finding, Hazard, Record, Run, Standing, Start, Verdict, rows};
use crate::text::{self, grouped, printable};

pub fn render(run: &Run, style: Style) -> String {
    let (checked, others): (Vec<_>, Vec<_>) = run.by_subject().partition(|it| it[0].opens_check());
    let mut parts = Vec::from_iter(others.iter().map(|records| table(records, run, style)));
    // The summary of a checked command comes last, and has a line for each gap and hazard.
    let is_in_summary = |record: &Record| run.is_checked(&record.subject) && !style.verbose;
    let mut findings = findings(run, style);
    findings.retain(|(it, _)| !is_in_summary(it) || it.verdict() != Verdict::Inconclusive);
    parts.extend(findings.into_iter().map(|(_, text)| text));
    parts.extend(unjudged_ranks(run, style));
    let mut hazards = hazards(run, style);
    hazards.retain(|(record, _)| !is_in_summary(record) || run.denies_hazards);
    parts.extend(hazards.into_iter().map(|(_, text)| text));
    parts.extend(checked.iter().map(|records| style.check_summary(records, run)));
    parts.extend(style.untraced(&run.records));
    parts.join("\n")
}

/// The whole report as text. `time` follows the counts.
pub fn with_counts(run: &Run, style: Style, time: &str) -> String {
    format!("{}\n{}{time}{}\n", render(run, style), counts(run, style), caveat_suffix(run))
}

/// The parts of a run, in groups that are one fault or one gap. Only a checked command's can be in one group.
pub fn distinct_parts(run: &Run) -> Vec<Vec<Part<'_>>> {
    let key = |(number, Part { record, .. }): &(usize, Part)| {
        let is_shared = run.is_checked(&record.subject) && record.is_news();
        (record.subject.clone(), is_shared.then(|| signature_across_checks(record)).ok_or(*number))
    };
    let groups = grouped(run.parts().enumerate(), key).into_iter();
    let mut groups =
        Vec::from_iter(groups.map(|it| Vec::from_iter(it.into_iter().map(|(_, part)| part))));
    groups.sort_by_key(|it| run.is_checked(&it[0].record.subject).then(|| urgency(&it[0].record)));
    groups
}

/// The same for one fault, whichever of a command's checks has met it.
fn signature_across_checks(record: &Record) -> String {
    let finding = record.outcome.finding.as_ref();
    let lock = finding.and_then(|finding| Some(&finding.lock.as_ref()?.about));
    let gaps = Vec::from_iter(record.outcome.gaps().iter().map(|gap| &gap.kind));
    format!("{} {:?} {lock:?} {gaps:?}", record.cell(), finding.map(fault))
}

/// Each distinct finding and gap once, with the first part that has it. Known ones are left to `-v`.
pub fn findings(run: &Run, style: Style) -> Vec<(Record, String)> {
    let is_told = |parts: &Vec<Part>| {
        parts[0].record.is_news() || style.verbose && parts[0].record.standing() == Standing::Known
    };
    let parts = Vec::from_iter(distinct_parts(run).into_iter().filter(is_told));
    let groups = grouped(parts.iter(), |parts| signature(&parts[0].record));
    let tell = |twins: Vec<&Vec<Part>>| {
        let (first, all) = (&twins[0][0], twins.iter().copied().flatten());
        let also = all.map(|part| &part.record).filter(|it| it.title() != first.record.title());
        (first.record.clone(), style.finding(&first.record, first.row, &Vec::from_iter(also)))
    };
    groups.into_iter().map(tell).collect()
}

/// Where the ranks are of each job in which `attach` has proved nothing.
pub fn unjudged_ranks(run: &Run, style: Style) -> impl Iterator<Item = String> {
    let jobs = run.records.iter().filter(|it| it.verdict() == Verdict::Skipped && it.has_ranks());
    jobs.filter_map(|record| record.outcome.finding.as_ref()).map(move |finding| {
        let clues = finding.clues.iter().map(|clue| clue.detail.clone());
        indented(&Vec::from_iter(style.positions(&finding.positions).into_iter().chain(clues)))
    })
}

/// Each distinct hazard of the cases that passed once, with the first record that has it.
pub fn hazards(run: &Run, style: Style) -> Vec<(&Record, String)> {
    // In an exploration, a hazard is from other runs than any finding.
    let has_passed = |record: &&Record| {
        matches!(record.verdict(), Verdict::Pass | Verdict::Inconclusive)
            || record.coverage.is_some()
    };
    let passed = run.records.iter().filter(has_passed);
    let hazards =
        passed.flat_map(|record| record.hazards.iter().map(move |hazard| (record, hazard)));
    let groups = grouped(hazards, |(record, hazard)| (&record.subject, hazard.signature()));
    let tell = |twins: Vec<(_, _)>| {
        let mut records: Vec<&Record> = twins.iter().map(|(record, _)| *record).collect();
        records.dedup_by_key(|record| (&record.case, record.start));
        (twins[0].0, style.hazard(twins[0].1, &records))
    };
    groups.into_iter().map(tell).collect()
}

/// `17 pass, 2 known, 5 deadlock`.
pub fn counts(run: &Run, style: Style) -> String {
    let word = |record: &Record| match record.standing() {
        Standing::Known => "known".to_owned(),
        _ => record.cell(),
    };
    // For each word, its first record and how many have it.
    let mut groups = IndexMap::<String, (Record, usize)>::new();
    for Part { record, .. } in distinct_parts(run).into_iter().map(|mut twins| twins.remove(0)) {
        if record.standing() == Standing::Skipped && run.is_checked(&record.subject) {
            continue;
        }
        groups.entry(word(&record)).or_insert((record, 0)).1 += 1;
    }
    groups.sort_by_key(|_, (first, _)| (first.standing() as u8, first.verdict() as u8));
    let count = |(word, (first, count)): (&String, &(Record, usize))| {
        style.standing(first, format!("{count} {word}"))
    };
    match groups.is_empty() {
        true => "no result".to_owned(),
        false => groups.iter().map(count).collect::<Vec<_>>().join(", "),
    }
}

/// The caveats, to follow the counts on their line.
pub fn caveat_suffix(run: &Run) -> String {
    caveats(run).iter().map(|caveat| format!("; {caveat}")).collect()
}

/// Names the user's files that the runs have changed in their private views.
pub fn private_changes(run: &Run) -> Option<String> {
    let names = abridged(run.private_changes.iter().map(|name| format!("`{name}`")), 5);
    (!names.is_empty())
        .then(|| format!("it changed {names} in a private view, and your own files are untouched"))
}

/// What the counts do not show.
pub fn caveats(run: &Run) -> Vec<String> {
    let denied = run
        .records
        .iter()
        .any(|record| run.denies(record))
        .then(|| "hazards are denied".to_owned());
    let shard = run.shard.as_ref().map(|shard| format!("shard {}/{}", shard.index, shard.count));
    let faked = run.has_fake_gpu().then(|| cuda::FAKED.to_owned());
    shard
        .into_iter()
        .chain(run.why_incomplete().and_then(|why| Some(why.lines().next()?.to_owned())))
        .chain(denied)
        .chain(faked)
        .chain(private_changes(run))
        .map(|part| printable(&part))
        .collect()
}

/// What two sightings of the same fault have in common: the place in the code, else the message.
pub fn fault(finding: &Finding) -> (Verdict, String) {
    let Some(stack) = finding.stacks.first() else {
        return (finding.verdict, text::gist(&finding.detail));
    };
    // A spinning thread is somewhere else each time, so addresses are left out.
    let native = frames::native(stack, finding.verdict == Verdict::Crash);
    let native: Vec<_> = native.iter().take(4).map(|f| (&f.function, &f.library)).collect();
    let in_python = stack.native.iter().all(crate::model::Frame::is_glue);
    (
        finding.verdict,
        format!("{native:?} {:?}", frames::python(stack).first().filter(|_| in_python)),
    )
}

pub fn signature(record: &Record) -> (&str, String, String) {
    let fault = record
        .outcome
        .finding
        .as_ref()
        .map_or_else(|| text::gist(&record.outcome.detail), |f| fault(f).1);
    // One refusal from the GPU is two findings if different verbs initialised the driver.
    let verbs = record.hazards.iter().filter_map(|hazard| match hazard {
        Hazard::GpuDriver { initialised_in, .. } => Some(&*initialised_in.as_ref()?.verb),
        _ => None,
    });
    // A racy case has its own rate to tell.
    let others = record.outcome.other_failures.iter().map(|other| other.cause.as_str());
    let is_racy = record.racing.is_some() && record.outcome.runs > 0 || record.coverage.is_some();
    let case = is_racy.then_some(record.case.as_str());
    // Two causes of one check may have one stack.
    let cause = record.outcome.cause.as_deref().filter(|_| record.coverage.is_some());
    let others = others.chain(cause).chain(record.outcome.gaps().iter().map(|gap| &*gap.kind));
    (
        &record.subject,
        record.cell(),
        fault
            + &String::from_iter(verbs.chain(case).chain(others))
            + &record.known_lines().concat(),
    )
}

fn table(records: &[Record], run: &Run, style: Style) -> String {
    let subject = &records[0].subject;
    let heading = format!(
        "{}  {}",
        style.paint(Effects::BOLD.into(), printable(subject)),
        printable(&run.versions(subject).join(", "))
    );
    let starts = starts(records);
    let width =
        records.iter().map(|record| printable(&record.case).chars().count()).max().unwrap_or(0);
    let cell =
        records.iter().map(|record| record.cell().len()).fold("wrong-result".len(), usize::max);
    let titles: String =
        starts.iter().map(|&start| format!("  {:cell$}", start.map_or("", Start::name))).collect();
    let mut lines = vec![heading];
    if starts != [None] {
        lines.push(format!("  {:width$}{titles}", ""));
    }
    for row in rows(records) {
        let show = |start: &Option<Start>| match row.iter().find(|record| record.start == *start) {
            Some(record) => format!(
                "  {}{:2$}",
                style.standing(record, record.cell()),
                "",
                cell - record.cell().len()
            ),
            None => format!("  {:cell$}", "-"),
        };
        lines.push(format!(
            "  {:width$}{}",
            printable(&row[0].case),
            String::from_iter(starts.iter().map(show))
        ));
    }
    lines.extend(notes(records).iter().map(|note| format!("  {}", printable(note))));
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// The starts that these records have, in order.
pub fn starts(records: &[Record]) -> Vec<Option<Start>> {
    let starts = std::collections::BTreeSet::from_iter(records.iter().map(|record| record.start));
    starts.into_iter().collect()
}

/// What one subject's table does not say: what is known, and what a pass is worth.
pub fn notes(records: &[Record]) -> Vec<String> {
    let with = |standing| records.iter().filter(move |record| record.standing() == standing);
    let titles = |twins: &[&Record]| abridged(twins.iter().map(|record| record.title()), 3);
    let reasons = with(Standing::Known).chain(with(Standing::Inconclusive)).flat_map(|record| {
        let seen = record.known.iter().filter(|known| record.shows(known));
        seen.map(move |known| (record, known))
    });
    let mut notes = Vec::new();
    for twins in grouped(reasons, |(_, known)| (known.verdict, &known.reason)) {
        let (known, records) =
            (twins[0].1, Vec::from_iter(twins.iter().map(|(record, _)| *record)));
        notes.push(format!("known {}: {}; in {}", known.verdict, known.reason, titles(&records)));
    }
    for twins in
        grouped(with(Standing::Skipped).filter(|record| record.coverage.is_none()), |record| {
            &record.outcome.detail
        })
    {
        notes.push(format!("skipped: {}", text::shorten(&twins[0].outcome.detail, 600)));
    }
    for twins in
        grouped(with(Standing::Passed).filter(|record| record.racing.is_some()), |record| {
            record.confidence()
        })
    {
        notes.extend(
            twins[0].confidence().map(|confidence| format!("{confidence}: {}", titles(&twins))),
        );
    }
    let explored = || records.iter().filter_map(|record| Some((record, record.coverage.as_ref()?)));
    notes.extend(
        explored().map(|(record, coverage)| format!("{}: {}", record.case, coverage.summary)),
    );
    notes.extend(IndexSet::<String>::from_iter(explored().flat_map(|(_, it)| it.limits.clone())));
    for record in records.iter().filter(|record| record.unfired > 0 && record.outcome.runs > 0) {
        let attempts = text::count(record.unfired, "attempt");
        notes.push(format!(
            "not counted, as the fault never fired: {attempts} of {}",
            record.title()
        ));
    }
    let fakes = Vec::from_iter(records.iter().filter_map(|record| record.fake_gpu.as_ref()));
    if records.iter().any(|record| record.checked == Some(false)) {
        let why = if fakes.is_empty() {
            "this subject did not run what it compiled"
        } else {
            cuda::FAKED
        };
        notes.push(format!("results were not checked: {why}"));
    }
    notes.extend(IndexSet::<String>::from_iter(fakes.iter().flat_map(|fake| cuda::caveats(fake))));
    let mut compared =
        Vec::from_iter(records.iter().filter(|record| record.compared).map(|record| &record.case));
    compared.dedup();
    if !compared.is_empty() {
        notes.push(format!(
            "binaries were compared with the control's in {}",
            text::list(compared, "and")
        ));
    }
    notes
}
