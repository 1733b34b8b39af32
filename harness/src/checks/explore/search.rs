//! Sets up the campaigns of an exploration, lets the keepers work them off, and gives their records.

use std::sync::Mutex;

use super::board::{Board, Shared};
use super::campaign::Campaign;
use super::control::Control;
use super::coverage::Ending;
use super::first_pass::Tracks;
use super::judge::Judge;
use super::options::Aim;
use super::player::{Player, Setup};
use super::worker::Worker;
use crate::model::{Identity, Record};
use crate::protocol::SetupError;
use crate::runner::{ProgressListener, on_threads};

pub struct Exploration {
    /// One for each kind of fault.
    pub records: Vec<Record>,
    pub identity: Option<Identity>,
    /// Why the exploration ended early, if it did.
    pub error: Option<SetupError>,
}

pub fn search(
    setup: &Setup,
    control: Control,
    aim: &Aim,
    progress: &dyn ProgressListener,
) -> Exploration {
    let tracks = &Tracks::new(&control.logs, control.ranks, &control.names);
    let campaigns =
        aim.faults.iter().map(|&kind| Campaign::new(kind, aim, &control, tracks)).collect();
    let board = Board::new(campaigns, aim, control.usual, progress);
    let judge = Judge { control, memory: Mutex::default() };
    on_threads(aim.jobs_for(judge.control.team), || {
        Worker {
            board: &board,
            judge: &judge,
            aim,
            tracks,
            player: Player::new(setup),
            campaign: 0,
        }
        .work()
    });
    let is_after_finding = board.has_found_enough();
    let Shared { campaigns, error, .. } = board.into_shared();
    let ending = Ending {
        is_early: error.is_some(),
        is_after_finding,
        doubts_hits: judge.memory().doubts_hits,
    };
    let records =
        campaigns.iter().map(|campaign| campaign.record(aim, &judge.control, &ending)).collect();
    Exploration { records, identity: judge.control.identity, error }
}
