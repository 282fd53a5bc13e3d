//! Which weights a request is about, and the updates that led to them.

use xdl_protocol::{Commit, Mandate, Merge, MergeWeight, TowerUpdate, Version};
use xdl_rpc::{Invalid, proto, require};
use xdl_spec::limits;

pub(crate) fn write_version(version: &Version) -> proto::Version {
    proto::Version {
        generation: version.generation,
        step: version.step,
        commit: version.commit.as_ref().map(write_commit),
        merge: version.merge.as_ref().map(write_merge),
    }
}

pub(crate) fn read_version(version: Option<proto::Version>) -> Result<Version, Invalid> {
    let proto::Version { generation, step, commit, merge } = version.ok_or("it has no version")?;
    Ok(Version {
        generation,
        step,
        commit: commit.map(read_commit).transpose()?,
        merge: merge.map(read_merge).transpose()?,
    })
}

fn write_commit(commit: &Commit) -> proto::Commit {
    proto::Commit { batches: commit.batches.clone(), scale: commit.scale }
}

fn read_commit(proto::Commit { batches, scale }: proto::Commit) -> Result<Commit, Invalid> {
    let scale = read_scale(scale)?;
    Ok(Commit { batches: read_batches(batches)?, scale })
}

pub(super) fn write_mandate(mandate: &Mandate) -> proto::Mandate {
    proto::Mandate { batches: mandate.batches.clone(), least_samples: mandate.least_samples }
}

pub(super) fn read_mandate(mandate: proto::Mandate) -> Result<Mandate, Invalid> {
    Ok(Mandate { batches: read_batches(mandate.batches)?, least_samples: mandate.least_samples })
}

fn write_merge(merge: &Merge) -> proto::Merge {
    proto::Merge {
        round: merge.number,
        workers: merge.weights.iter().map(|weight| weight.worker as u32).collect(),
        shares: merge.weights.iter().map(|weight| weight.share).collect(),
    }
}

fn read_merge(proto::Merge { round, workers, shares }: proto::Merge) -> Result<Merge, Invalid> {
    let is_in_range = (1..=limits::WORKERS).contains(&workers.len())
        && workers.len() == shares.len()
        && shares.iter().all(|&share| is_fraction(share));
    require(is_in_range, "its merge is out of range")?;
    let weight = |(worker, share): (u32, f32)| MergeWeight { worker: worker as usize, share };
    Ok(Merge { number: round, weights: workers.into_iter().zip(shares).map(weight).collect() })
}

pub(crate) fn write_tower_update(update: &TowerUpdate) -> proto::TowerUpdate {
    proto::TowerUpdate {
        first_step: update.steps.start,
        end_step: update.steps.end,
        updates: update.earlier_updates,
    }
}

pub(crate) fn read_tower_update(
    update: Option<proto::TowerUpdate>,
) -> Result<TowerUpdate, Invalid> {
    match update {
        Some(proto::TowerUpdate { first_step, end_step, updates }) if first_step < end_step => {
            Ok(TowerUpdate { steps: first_step..end_step, earlier_updates: updates })
        }
        _ => Err("its server tower update has no steps".into()),
    }
}

/// Checks the batches of one step.
pub(crate) fn read_batches(batches: Vec<u64>) -> Result<Vec<u64>, Invalid> {
    require(
        (1..=limits::WORKERS).contains(&batches.len()) && batches.is_sorted_by(|a, b| a < b),
        "its batches are not a rising list",
    )?;
    Ok(batches)
}

/// Checks a factor by which a gradient is multiplied.
pub(super) fn read_scale(scale: f32) -> Result<f32, Invalid> {
    require(is_fraction(scale), "its scale is out of range")?;
    Ok(scale)
}

fn is_fraction(value: f32) -> bool {
    (0.0..=1.0).contains(&value)
}
