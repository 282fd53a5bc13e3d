//! What a checkpoint holds of a followed folder: a ledger of the files that have been learnt whole,
//! and the rest of a round.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, Checkpoint, Followed, Manifest, Portion};
use xdl_data::{DataFile, Ledger, Order, Plan};
use xdl_inference::Network;
use xdl_protocol::Batches;

use super::round::Round;
use crate::error::Error;
use crate::source::feeds::order_of;

/// A round that a checkpoint is in the middle of.
pub(super) struct HalfLearnt {
    pub round: Round,
    pub remaining: Batches,
    /// Whether a bad row has failed the run, so that a file may be mended in its place.
    pub has_bad_row: bool,
}

/// The same, as the manifest has it.
#[derive(Serialize, Deserialize)]
struct StoredRound {
    plan: Plan,
    /// Without one, the order is that of the checkpoint's model.
    order: Option<Order>,
    remaining: Vec<Range<u64>>,
    #[serde(default)]
    has_bad_row: bool,
}

/// Adds the position to the manifest, and returns the bytes of the ledger's file.
pub(super) fn store(
    ledger: &Ledger,
    half_learnt: Option<HalfLearnt>,
    manifest: &mut Manifest,
) -> Vec<u8> {
    let mut followed = Followed { tables: ledger.versions.clone(), ..Followed::default() };
    match half_learnt {
        Some(HalfLearnt { round, remaining, has_bad_row }) => {
            let remaining = remaining.runs().to_vec();
            let stored =
                StoredRound { plan: round.plan, order: Some(round.order), remaining, has_bad_row };
            followed.round = Some(serde_json::to_value(stored).expect("it has been stored before"));
        }
        None => manifest.cursor.remaining.clear(),
    }
    manifest.followed = Some(followed);
    ledger.to_bytes()
}

/// Checkpoint format 1 knows the files that it has learnt only by their paths.
pub(super) fn knows_only_paths(checkpoint: &Checkpoint) -> bool {
    checkpoint.manifest.followed.as_ref().is_some_and(|followed| !followed.taken.is_empty())
}

/// The files that the checkpoint has learnt whole.
pub(super) fn stored_ledger(checkpoint: &Checkpoint) -> Result<Ledger, Error> {
    let Some(followed) = &checkpoint.manifest.followed else { return Ok(Ledger::default()) };
    let Some(part) = checkpoint.followed_part() else {
        let paths = Network::stored_model(checkpoint)?.data.train;
        return Ok(Ledger::of_paths(&followed.taken, &paths)?);
    };
    let mut ledger = Ledger::of_bytes(&checkpoint.read(part)?);
    ledger.versions.clone_from(&followed.tables);
    if !followed.tables.is_empty() && checkpoint.manifest.export.is_none() {
        let left_out = checkpoint.run()?.left_out()?;
        ledger.left_out = left_out.iter().filter_map(|own| Some(own.path()?.into())).collect();
    }
    Ok(ledger)
}

pub(super) fn stored_round(checkpoint: &Checkpoint) -> Result<Option<HalfLearnt>, Error> {
    let followed = checkpoint.manifest.followed.as_ref();
    let Some(stored) = followed.and_then(|followed| followed.round.clone()) else {
        return Ok(None);
    };
    let damaged =
        || checkpoint.folder.damaged("manifest.json", "its cursor does not fit its files");
    let StoredRound { plan, order, remaining, has_bad_row } =
        serde_json::from_value(stored).map_err(|_| damaged())?;
    let order = match order {
        Some(order) => order,
        None => order_of(&Network::stored_model(checkpoint)?),
    };
    let round = Round { plan, order };
    let remaining = Batches::from_runs(remaining).ok_or_else(damaged)?;
    if !round.is_consistent() || remaining.runs().iter().any(|run| run.end > round.batches()) {
        return Err(damaged().into());
    }
    Ok(Some(HalfLearnt { round, remaining, has_bad_row }))
}

/// The first of `portions` that the checkpoint has learnt, whole or in part.
pub(super) fn first_learnt<'a>(
    checkpoint: &Checkpoint,
    portions: &'a [Portion],
) -> Result<Option<&'a Portion>, Error> {
    let ledger = stored_ledger(checkpoint)?;
    let half_learnt =
        stored_round(checkpoint)?.map(|half| half.round.plan.files).unwrap_or_default();
    Ok(portions.iter().find(|portion| {
        let Portion::File { path, fingerprint } = portion else { return false };
        let is_it = |file: &DataFile| portion.is_file(&file.path, &file.stamp.fingerprint);
        ledger.has_learnt(path, fingerprint) || half_learnt.iter().any(is_it)
    }))
}
