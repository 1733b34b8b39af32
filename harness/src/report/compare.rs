//! Sets two runs side by side: what an upgrade breaks, and what it fixes.

use anstyle::Effects;
use serde::Serialize;

use super::confidence;
use super::format1::{self, InReport};
use super::style::{Style, indented};
use crate::input::InputError;
use crate::model::{Record, Run, Verdict};
use crate::text::{self, grouped, printable};

/// The chance of luck at which a pass and a finding of a racy case differ.
const VERDICT_LEVEL: f64 = 0.05;
/// The chance of luck at which two rates of failure differ. It is lower, as a case that fails on both
/// sides would otherwise raise a false alarm in one comparison of twenty.
const RATE_LEVEL: f64 = 0.01;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Regression,
    Changed,
    Fix,
    /// Too few runs of a racy case differ to tell a change from luck.
    Unconfirmed,
    /// The case gave an answer before, and is now inconclusive, skipped, broken or absent.
    Lost,
    /// A finding in a case that did not run before.
    New,
    Same,
    /// The case did not run before, and has no finding now.
    Uncompared,
}

pub struct Pair<'a> {
    pub old: Option<&'a Record>,
    pub new: Option<&'a Record>,
    /// The new side's other starts.
    row: &'a [Record],
    pub change: Change,
}

pub fn classify(old: Option<&Record>, new: Option<&Record>) -> Change {
    let ran = |record: &&Record| record.verdict() == Verdict::Pass || record.verdict().is_finding();
    let (old, new) = match (old.filter(ran), new.filter(ran)) {
        (Some(old), Some(new)) => (old, new),
        (Some(_), None) => return Change::Lost,
        (None, Some(new)) if new.verdict().is_finding() => return Change::New,
        (None, _) => return Change::Uncompared,
    };
    let is_racy = old.racing.is_some() || new.racing.is_some();
    let place = |record: &Record| {
        let finding = record.outcome.finding.as_ref()?;
        Some((finding.process.clone(), finding.step.as_ref()?.text.clone()))
    };
    let fails_more =
        |one, other, level: f64| confidence::chance_of_luck(one, other) <= level + 1e-9;
    match (old.verdict().is_finding(), new.verdict().is_finding()) {
        // A check chooses its runs, so their counts are no rates.
        (true, true) if new.coverage.is_some() => {
            let earlier = old.outcome.distinct_failures();
            let is_old = new.outcome.distinct_failures().iter().all(|it| earlier.contains(it));
            if is_old { Change::Same } else { Change::Changed }
        }
        (true, true) if fails_more(new, old, RATE_LEVEL) => Change::Regression,
        (true, true) if fails_more(old, new, RATE_LEVEL) => Change::Changed,
        (false, false) => Change::Same,
        (false, true) if !is_racy || fails_more(new, old, VERDICT_LEVEL) => Change::Regression,
        (true, false) if !is_racy || fails_more(old, new, VERDICT_LEVEL) => Change::Fix,
        (true, true)
            if is_racy
                && new
                    .outcome
                    .faults()
                    .iter()
                    .all(|fault| old.outcome.faults().contains(fault)) =>
        {
            Change::Same
        }
        (true, true) if !is_racy && old.verdict() == new.verdict() && place(old) == place(new) => {
            Change::Same
        }
        (true, true) => Change::Changed,
        _ => Change::Unconfirmed,
    }
}

/// Which subject of the old run stands against which of the new: the same, else the same but for its version.
fn partners<'a>(old: &'a Run, new: &'a Run) -> Result<Vec<(&'a str, &'a str)>, InputError> {
    let [mut olds, mut news] =
        [old, new].map(|run| Vec::from_iter(run.by_subject().map(|records| &*records[0].subject)));
    let without_version = |subject: &str| {
        let (head, options) = subject.split_once(',').unwrap_or((subject, ""));
        format!("{},{options}", head.split('@').next().unwrap_or(head))
    };
    let mut pairs = Vec::new();
    let keys: [&dyn Fn(&str) -> String; 3] = [&str::to_owned, &without_version, &|_| String::new()];
    for key in keys {
        for old in olds.clone() {
            let alike = |all: &[&'a str]| {
                Vec::from_iter(all.iter().copied().filter(|other| key(other) == key(old)))
            };
            if let ([_], [new]) = (&alike(&olds)[..], &alike(&news)[..]) {
                pairs.push((old, *new));
                olds.retain(|other| *other != old);
                news.retain(|other| other != new);
            }
        }
    }
    if !olds.is_empty() && !news.is_empty() {
        let (olds, news) = (text::list(olds, "and"), text::list(news, "and"));
        return Err(InputError::new(format!("cannot tell how {olds} stand against {news}"))
            .help("compare reports of one subject each"));
    }
    Ok(pairs)
}

pub fn pairs<'a>(old: &'a Run, new: &'a Run) -> Result<Vec<Pair<'a>>, InputError> {
    let partners = partners(old, new)?;
    let key = |record: &'a Record| (&*record.subject, &*record.case, record.start);
    let mut unpaired = std::collections::HashMap::new();
    for record in old.records.iter().rev() {
        unpaired.insert(key(record), record);
    }
    let mut pairs = Vec::new();
    for (record, row) in new.with_rows() {
        let partner = partners.iter().find(|(_, new)| *new == record.subject);
        let old =
            partner.and_then(|(old, _)| unpaired.remove(&(*old, &*record.case, record.start)));
        pairs.push(Pair { old, new: Some(record), row, change: classify(old, Some(record)) });
    }
    for old in old.records.iter().filter_map(|record| unpaired.remove(&key(record))) {
        pairs.push(Pair { old: Some(old), new: None, row: &[], change: classify(Some(old), None) });
    }
    pairs.sort_by_key(|pair| pair.change);
    Ok(pairs)
}

impl Change {
    fn word(self) -> &'static str {
        match self {
            Change::Regression => "regression",
            Change::Changed => "changed fault",
            Change::Fix => "fix",
            Change::Unconfirmed => "unconfirmed",
            Change::Lost => "not checked any more",
            Change::New => "new finding",
            Change::Same => "unchanged",
            Change::Uncompared => "not compared",
        }
    }

    fn paint(self, style: Style, text: &str) -> String {
        match self {
            Change::Regression => style.verdict(Verdict::Error, text),
            Change::Fix => style.verdict(Verdict::Pass, text),
            Change::Same | Change::Uncompared => text.to_owned(),
            _ => style.warning(text),
        }
    }
}

impl Pair<'_> {
    pub fn record(&self) -> &Record {
        self.new.or(self.old).expect("a pair has a side")
    }

    /// Whether the new side has a kind of gap that the old side had not.
    pub fn has_new_gap(&self) -> bool {
        let [old, new] =
            [self.old, self.new].map(|side| side.map_or(&[][..], |it| it.outcome.gaps()));
        new.iter().any(|gap| old.iter().all(|earlier| earlier.kind != gap.kind))
    }

    /// `case (start): pass -> deadlock`.
    pub fn line(&self) -> String {
        let side = |record: Option<&Record>| match record {
            Some(record) if record.rate().is_some() => {
                format!(
                    "{} ({} of {} runs failed)",
                    record.verdict(),
                    record.outcome.failures,
                    record.outcome.runs
                )
            }
            Some(record) => record.verdict().to_string(),
            None => "not run".to_owned(),
        };
        printable(&format!(
            "{}  {}: {} -> {}",
            self.record().subject,
            self.record().title(),
            side(self.old),
            side(self.new)
        ))
    }

    /// What is said under its line.
    pub fn evidence(&self, style: Style) -> String {
        let was = self
            .old
            .filter(|old| old.verdict() != Verdict::Pass)
            .map(|old| format!("before: {}", old.gist()));
        let was = indented(&Vec::from_iter(was));
        match (self.change, self.new) {
            (Change::Lost | Change::Uncompared, Some(new)) if new.verdict() != Verdict::Pass => {
                was + &indented(&[format!("now: {}", new.gist())])
            }
            (_, Some(new)) if new.verdict().is_finding() => {
                was + &indented(&style.finding_lines(
                    &Record { known: Vec::new(), ..new.clone() },
                    self.row,
                    &[],
                ))
            }
            _ => was,
        }
    }
}

pub fn render(old: &Run, new: &Run, pairs: &[Pair], style: Style) -> String {
    let side = |name: &str, run: &Run| {
        let faked =
            if run.has_fake_gpu() { format!("  ({})", super::cuda::FAKED) } else { String::new() };
        let subjects = run.by_subject().map(|records| {
            let subject = &records[0].subject;
            format!(
                "{name}  {}  {}{faked}\n",
                style.paint(Effects::BOLD.into(), printable(subject)),
                printable(&run.versions(subject).join(", "))
            )
        });
        String::from_iter(subjects)
    };
    let mut parts = vec![side("old", old) + &side("new", new)];
    let is_broken = |pair: &Pair| {
        [pair.old, pair.new].into_iter().flatten().any(|r| r.verdict() == Verdict::Broken)
    };
    let (told, quiet): (Vec<_>, Vec<_>) =
        pairs.iter().partition(|pair| pair.change < Change::Same || is_broken(pair));
    // One fault shows in many cases, and is told in full once.
    let fault = |pair: &&Pair| {
        let sides = [pair.old, pair.new]
            .map(|side| side.map(|record| (record.verdict(), super::summary::signature(record).2)));
        (pair.change, pair.record().subject.clone(), sides)
    };
    for twins in grouped(told, fault) {
        let lines = twins.iter().rev().map(|pair| {
            format!("{}  {}\n", pair.change.paint(style, pair.change.word()), pair.line())
        });
        parts.push(String::from_iter(lines) + &twins[0].evidence(style));
    }
    let is_notable = |pair: &&Pair| {
        style.verbose
            || pair.record().verdict().is_finding()
            || crate::case::is_upgrade_case(&pair.record().case)
    };
    let notable = quiet
        .into_iter()
        .filter(is_notable)
        .map(|pair| format!("{}  {}\n", pair.change.word(), pair.line()));
    parts.extend(Some(String::from_iter(notable)).filter(|text| !text.is_empty()));
    let counts =
        grouped(pairs.iter(), |pair| pair.change).into_iter().map(|twins| match twins[0].change {
            change @ (Change::Regression | Change::Changed | Change::New) => {
                change.paint(style, &text::count(twins.len(), change.word()))
            }
            Change::Fix if twins.len() > 1 => {
                Change::Fix.paint(style, &format!("{} fixes", twins.len()))
            }
            change => change.paint(style, &format!("{} {}", twins.len(), change.word())),
        });
    parts.push(Vec::from_iter(counts).join(", ") + "\n");
    parts.join("\n")
}

/// The report of the new side, with the changes.
pub fn json(old: &Run, new: &Run, pairs: &[Pair]) -> String {
    let change = |pair: &Pair| {
        serde_json::json!({
            "case": pair.record().case,
            "start": pair.record().start,
            "change": pair.change,
            "old": pair.old.map(format1::result),
            "new": pair.new.map(format1::result),
        })
    };
    let own_fields = format1::fields(serde_json::json!({
        "old": old.subjects.clone().store(),
        "new": new.subjects.clone().store(),
        "changes": Vec::from_iter(pairs.iter().map(change)),
    }));
    format1::render(&Run {
        interrupted: old.interrupted || new.interrupted,
        own_fields,
        ..new.clone()
    })
}
