//! What a checkpoint holds of a followed folder.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, Checkpoint, Followed};
use xdl_coordinator::Batches;
use xdl_data::{Ledger, Order, Plan};
use xdl_inference::Network;

use super::Round;
use crate::Error;
use crate::job::order_of;

const MANIFEST: &str = "manifest.json";

#[derive(Serialize, Deserialize)]
struct HalfLearnt {
    plan: Plan,
    /// Without one, that of the checkpoint's model.
    order: Option<Order>,
    remaining: Vec<Range<u64>>,
    /// Whether a bad row has failed the run, so that a file may be mended in its place.
    #[serde(default)]
    has_bad_row: bool,
}

pub(super) struct Rest {
    pub round: Round,
    pub remaining: Batches,
    pub has_bad_row: bool,
}

/// The manifest's entry, and the bytes of the file that goes with it.
pub(crate) struct Stored {
    pub followed: Followed,
    pub ledger: Vec<u8>,
}

impl Stored {
    pub(super) fn new(ledger: &Ledger, rest: Option<Rest>) -> Stored {
        let round = rest.map(|Rest { round, remaining, has_bad_row }| HalfLearnt {
            plan: round.plan,
            order: Some(round.order),
            remaining: remaining.runs().to_vec(),
            has_bad_row,
        });
        let followed = Followed {
            taken: String::new(),
            tables: ledger.versions.clone(),
            round: round
                .map(|round| serde_json::to_value(round).expect("it has been stored before")),
        };
        Stored { followed, ledger: ledger.to_bytes() }
    }
}

/// The files that the checkpoint has learnt whole.
pub(super) fn ledger(checkpoint: &Checkpoint) -> Result<Ledger, Error> {
    let Some(followed) = &checkpoint.manifest.followed else { return Ok(Ledger::default()) };
    let Some(part) = checkpoint.followed_part() else {
        let paths = Network::stored_model(checkpoint)?.data.train;
        return Ok(Ledger::of_paths(&followed.taken, &paths)?);
    };
    let mut ledger = Ledger::of_bytes(&checkpoint.read(part)?);
    ledger.versions.clone_from(&followed.tables);
    Ok(ledger)
}

/// The round that the checkpoint is in the middle of, and its batches that are still to come.
pub(super) fn half_learnt(checkpoint: &Checkpoint) -> Result<Option<Rest>, Error> {
    let followed = checkpoint.manifest.followed.as_ref();
    let Some(stored) = followed.and_then(|followed| followed.round.clone()) else {
        return Ok(None);
    };
    let damaged = || checkpoint.folder.damaged(MANIFEST, "its cursor does not fit its files");
    let HalfLearnt { plan, order, remaining, has_bad_row } =
        serde_json::from_value(stored).map_err(|_| damaged())?;
    let order = match order {
        Some(order) => order,
        None => order_of(&Network::stored_model(checkpoint)?),
    };
    let round = Some(Round { plan, order }).filter(Round::is_consistent).ok_or_else(damaged)?;
    let fits = |batches: &Batches| batches.runs().iter().all(|run| run.end <= round.batches());
    let remaining = Batches::from_runs(remaining).filter(fits).ok_or_else(damaged)?;
    Ok(Some(Rest { round, remaining, has_bad_row }))
}
