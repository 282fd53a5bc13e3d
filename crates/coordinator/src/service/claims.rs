//! Claims generations. Each claim counts the rollbacks so far, since the process that counts them
//! may be the one that is lost.

use serde::{Deserialize, Serialize};
use xdl_checkpoint::RunFolder;
use xdl_job::{Error, LockedRun, stored_summary};

/// What a claim's file holds.
#[derive(Default, Serialize, Deserialize)]
struct ClaimRecord {
    /// The step of the checkpoint that the generation starts from.
    step: u64,
    rollbacks: u64,
    /// Makes the claim differ from any in another folder.
    nonce: u64,
}

/// This job's hold on one generation of a run's folder.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub generation: u64,
    /// How often the run has now gone back to this step with no new checkpoint.
    pub rollbacks: u64,
    pub hash: u64,
}

impl Claim {
    /// Claims the next generation, which starts at `step`.
    pub fn next(run: &RunFolder, step: u64, counts_rollbacks: bool) -> Result<Claim, Error> {
        let last = run.generation()?;
        let bytes = run.claim_record(last)?.unwrap_or_default();
        let mut rollbacks = 0;
        // A summary means that the last generation was ended, not lost.
        if let Ok(before) = serde_json::from_slice::<ClaimRecord>(&bytes)
            && counts_rollbacks
            && stored_summary(run)?.is_none()
        {
            let earlier = if before.step == step { before.rollbacks } else { 0 };
            rollbacks = earlier + u64::from(run.was_joined(last)?);
        }
        let record = ClaimRecord { step, rollbacks, nonce: unique_number() };
        let bytes = serde_json::to_vec(&record).expect("plain data");
        let hash = xdl_batch::id::of_bytes(&bytes);
        run.claim(last + 1, bytes)?;
        Ok(Claim { generation: last + 1, rollbacks, hash })
    }

    /// Fails if another job has taken the folder over, or it has been removed or replaced.
    pub fn check(&self, run: &RunFolder) -> Result<(), Error> {
        let path = run.root.to_string();
        if claim_hash(run, self.generation)? != self.hash {
            return Err(xdl_checkpoint::Error::Replaced { path }.into());
        }
        if run.generation()? > self.generation {
            return Err(xdl_checkpoint::Error::InUse { path }.into());
        }
        Ok(())
    }
}

/// Marks the start of a whole new job, so that the death of the last one is not counted as a
/// rollback, and gives the folder up to the job's server 0.
pub fn begin_job(locked: LockedRun) -> Result<(), Error> {
    Claim::next(&locked.run, 0, false)?;
    locked.store_job()
}

/// A number that no other process draws.
pub fn unique_number() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}

/// Equal for two processes only if they have the same folder.
pub fn claim_hash(run: &RunFolder, generation: u64) -> Result<u64, Error> {
    Ok(xdl_batch::id::of_bytes(&run.claim_record(generation)?.unwrap_or_default()))
}
