//! Where each process of a job is, as text. Like ones share a line, and the odd rank comes first.

use std::collections::BTreeSet;

use super::style::{Style, abridged};
use crate::model::{Collective, Position, PythonFrame};
use crate::text;

const ROWS_SHOWN: usize = 12;
const NAMES_SHOWN: usize = 4;
const HOLDERS_SHOWN: usize = 2;
const RANGES_SHOWN: usize = 8;

impl Style {
    pub fn positions(self, all: &[Position]) -> Vec<String> {
        let has_ranks = Position::has_ranks(all);
        let shown = all.iter().filter(|it| self.verbose || !has_ranks || matters_to_ranks(it, all));
        let groups = Position::groups(shown);
        let limit = if self.verbose { usize::MAX } else { ROWS_SHOWN };
        let mut rows = Vec::from_iter(absent_ranks(all));
        rows.extend(groups.iter().take(limit).map(|group| self.row(group, &groups, all)));
        if groups.len() > limit {
            rows.push(format!("(-v shows {})", text::count(groups.len() - limit, "more place")));
        }
        let heading = match all {
            [] | [_] if !has_ranks => return rows,
            _ if has_ranks => "where each rank is:",
            _ => "where each process is:",
        };
        let rows = rows.iter().map(|row| format!("  {row}"));
        [heading.to_owned()].into_iter().chain(rows).chain(collectives(all)).collect()
    }

    fn row(self, group: &[&Position], groups: &[Vec<&Position>], all: &[Position]) -> String {
        let (first, is_one) = (group[0], group.len() == 1);
        let what = match &first.backend_call {
            Some(call) => {
                format!("{} {} in {call}", names(group, all), if is_one { "is" } else { "are" })
            }
            None => {
                let holders = first.held_by.iter().map(|&pid| name_of(pid, &first.host, all));
                let (each, holders) =
                    (if is_one { "" } else { "each of " }, abridged(holders, HOLDERS_SHOWN));
                format!("{each}{} {} {holders}", names(group, all), first.waits)
                    .trim_end()
                    .to_owned()
            }
        };
        let Some(line) = first.lines.first() else { return what };
        let comma = if first.backend_call.is_some() { "" } else { "," };
        let caller =
            telling_caller(first, groups).map(|it| format!(", called from {}", self.place(it)));
        let (place, source) = (self.place(line), line.source.as_deref().unwrap_or_default());
        format!("{what}{comma} at {place}{}  {source}", caller.unwrap_or_default())
            .trim_end()
            .to_owned()
    }
}

/// A launcher and the idle helpers of a rank in a collective do not.
fn matters_to_ranks(position: &Position, all: &[Position]) -> bool {
    let mut ranks = all.iter().filter(|other| other.rank.is_some() && other.host == position.host);
    position.rank.is_some()
        || ranks.any(|rank| {
            rank.held_by.contains(&position.pid)
                || rank.pid == position.parent && rank.backend_call.is_none()
        })
}

/// The caller that tells a process from others that are at the same line.
fn telling_caller<'a>(own: &'a Position, groups: &[Vec<&Position>]) -> Option<&'a PythonFrame> {
    let is_same =
        |one: &PythonFrame, other: &PythonFrame| (&one.file, one.line) == (&other.file, other.line);
    let first_difference = |group: &Vec<&Position>| {
        own.lines.iter().zip(&group[0].lines).position(|(one, other)| !is_same(one, other))
    };
    own.lines.get(groups.iter().filter_map(first_difference).filter(|&depth| depth > 0).max()?)
}

/// What a process of one machine is called.
pub(super) fn name_of(pid: i32, host: &str, all: &[Position]) -> String {
    let rank = all.iter().find(|it| it.pid == pid && it.host == host).and_then(|it| it.rank);
    rank.map_or_else(|| format!("process {pid}"), |rank| format!("rank {rank}"))
}

fn names(group: &[&Position], all: &[Position]) -> String {
    let first = group[0];
    let is_elsewhere = all.iter().any(|other| other.host != first.host);
    let is_on_one_host = group.iter().all(|other| other.host == first.host);
    let host =
        if is_elsewhere && is_on_one_host { format!(" on {}", first.host) } else { String::new() };
    if first.rank.is_some() {
        return ranks(&group.iter().filter_map(|it| it.rank).collect()) + &host;
    }
    let parent = all.iter().find(|it| it.pid == first.parent && it.host == first.host);
    let about = match parent.and_then(|parent| parent.rank) {
        Some(rank) if group.iter().all(|it| it.parent == first.parent) => format!("of rank {rank}"),
        _ if all.len() == 1 => return "it".to_owned(),
        _ => format!("({})", text::short_command(&first.command)),
    };
    let ids = abridged(group.iter().map(|it| it.pid.to_string()), NAMES_SHOWN);
    format!("{} {ids} {about}{host}", if group.len() == 1 { "process" } else { "processes" })
}

/// `rank 7`, or `ranks 0 to 5, 8 and 9`.
fn ranks(numbers: &BTreeSet<usize>) -> String {
    let numbers = Vec::from_iter(numbers);
    let runs = numbers.chunk_by(|one, next| **next - **one == 1);
    let mut parts = Vec::from_iter(runs.flat_map(|run| match run {
        [first, _, .., last] => vec![(format!("{first} to {last}"), run.len())],
        few => few.iter().map(|number| (number.to_string(), 1)).collect(),
    }));
    if parts.len() > RANGES_SHOWN {
        let more: usize = parts.drain(RANGES_SHOWN..).map(|(_, count)| count).sum();
        parts.push((format!("{more} more"), more));
    }
    let parts = text::list(parts.into_iter().map(|(part, _)| part), "and");
    format!("{} {parts}", if numbers.len() == 1 { "rank" } else { "ranks" })
}

fn absent_ranks(all: &[Position]) -> Option<String> {
    /// A report could name any size.
    const WORLD_LIMIT: usize = 1 << 20;
    let size = all.iter().filter_map(|position| position.world_size).max()?;
    let seen = BTreeSet::from_iter(all.iter().filter_map(|position| position.rank));
    let absent = BTreeSet::from_iter((0..size.min(WORLD_LIMIT)).filter(|it| !seen.contains(it)));
    let rest = match absent.len() {
        0 => return None,
        1 => "was not seen: it has ended, or runs elsewhere",
        _ => "were not seen: they have ended, or run elsewhere",
    };
    Some(format!("{} {rest}", ranks(&absent)))
}

/// Each rank of the faked GPU stops at the first collective that the others do not match.
fn collectives(all: &[Position]) -> Option<String> {
    let all_ranks = all.iter().filter(|position| position.rank.is_some());
    let mut groups = text::grouped(all_ranks, |position| &position.collective);
    groups.sort_by_key(|group| (group[0].collective.is_none(), group.len()));
    let first = groups.first()?[0].collective.as_ref()?;
    let mut calls = groups.iter().filter_map(|group| group[0].collective.as_ref());
    let is_one_place = first.number.is_some()
        && calls.all(|it| (&it.communicator, it.number) == (&first.communicator, first.number));
    let describe = |group: &Vec<&Position>| {
        let who = ranks(&group.iter().filter_map(|it| it.rank).collect());
        let Some(Collective { name, number, bytes, peer, .. }) = &group[0].collective else {
            return format!("no call on {who}");
        };
        let peer = peer.map(|peer| match name.as_str() {
            "reduce" | "gather" => format!(" to rank {peer}"),
            _ => format!(" from rank {peer}"),
        });
        let place =
            number.filter(|_| !is_one_place).map(|it| format!(", number {it} of its group,"));
        let rest = String::from_iter(peer.into_iter().chain(place));
        format!("{name} of {}{rest} on {who}", text::count(*bytes as usize, "byte"))
    };
    let calls = Vec::from_iter(groups.iter().take(NAMES_SHOWN).map(describe)).join("; ");
    Some(match first.number.filter(|_| is_one_place) {
        Some(number) => format!("the first collective that differs is number {number}: {calls}"),
        None => format!("the ranks wait in calls of NCCL that do not match: {calls}"),
    })
}

#[test]
fn runs_of_ranks_are_named_by_their_ends() {
    assert_eq!(ranks(&[7].into()), "rank 7");
    assert_eq!(ranks(&[0, 1, 2, 3, 5, 8, 9].into()), "ranks 0 to 3, 5, 8 and 9");
    assert_eq!(ranks(&(0..40).step_by(2).collect()), "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 12 more");
}
