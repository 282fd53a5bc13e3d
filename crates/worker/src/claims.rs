//! Claims generations. Each claim counts the rollbacks so far, since the process that counts them
//! may be the one that is lost.

use serde::{Deserialize, Serialize};
use xdl_checkpoint::RunFolder;

use crate::{Error, Opened};

/// With no new checkpoint between them, these fail the run.
pub(crate) const MOST_ROLLBACKS: u64 = 3;

#[derive(Default, Serialize, Deserialize)]
struct Note {
    /// That of the checkpoint that the generation starts from.
    step: u64,
    rollbacks: u64,
    /// Makes the claim differ from any in another folder.
    nonce: u64,
}

/// Claims the next generation, and returns it with the number of rollbacks to `step` that it makes.
pub(crate) fn claim(run: &RunFolder, step: u64, counts: bool) -> Result<(u64, u64), Error> {
    let last = run.generation()?;
    let before =
        run.claim_record(last)?.and_then(|note| serde_json::from_slice::<Note>(&note).ok());
    let rollbacks = match before {
        // A summary means that the last generation was ended, not lost.
        Some(before) if counts && crate::stored_summary(run)?.is_none() => {
            let earlier = if before.step == step { before.rollbacks } else { 0 };
            earlier + u64::from(run.was_joined(last)?)
        }
        _ => 0,
    };
    run.claim(
        last + 1,
        serde_json::to_vec(&Note { step, rollbacks, nonce: unique_number() }).expect("plain data"),
    )?;
    Ok((last + 1, rollbacks))
}

/// Marks the start of a whole new job, so that the death of the last one is not counted as a
/// rollback, and gives the folder up to the job's server 0.
pub fn begin_job(opened: Opened) -> Result<(), Error> {
    claim(&opened.run, 0, false)?;
    opened.describe()
}

/// A number that no other process draws.
pub fn unique_number() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}

/// Equal for two processes only if they have the same folder.
pub fn claim_hash(run: &RunFolder, generation: u64) -> Result<u64, Error> {
    Ok(xdl_batch::id::of_bytes(&run.claim_record(generation)?.unwrap_or_default()))
}
