//! Chooses which features some rows share, and the groups of rows that share them.
//!
//! ```text
//! request   a a a a b b b      A group ends where its request does, or where a shared feature
//! user      1 1 1 1 2 2 2      changes. So a rare change costs one more group, and a feature that
//! city      5 5 6 6 7 7 7      changes often is not shared.
//! item      3 8 4 9 8 1 2
//! group     0 0 1 1 2 2 2
//! ```
//!
//! The choice sets the order of a gradient's sums, so the constants here decide a run's last bits.

use xdl_batch::Shared;

use super::block::Feature;
use crate::encoding::Encoder;

/// Sharing must save at least one part in so many of the work.
const LEAST_SAVING: u128 = 10;
/// A feature that changes in more than one row in so many is not shared.
const LEAST_ROWS_FOR_CHANGE: usize = 4;
/// About so many ids are looked up and pooled in the time that their sum takes in the network.
const IDS_FOR_EACH_SUM: usize = 4;

/// What one feature is like in some rows.
#[derive(Default)]
pub(super) struct Variation {
    /// Its ids in all rows.
    pub ids: usize,
    /// The rows that go on with a request, and differ from the row before. They may be in any order,
    /// and the search for them may stop at more than [`most_changes`].
    pub changes: Vec<u32>,
}

/// The most changes that a shared feature may have in so many rows.
pub(super) fn most_changes(rows: usize) -> usize {
    rows / LEAST_ROWS_FOR_CHANGE
}

/// Features that are shared together or not at all, as sequences that pair up are.
struct Bundle {
    features: Vec<Feature>,
    /// A measure of what they cost in all rows.
    work: u128,
    changes: Vec<u32>,
}

fn bundles(
    encoder: &Encoder,
    rows: usize,
    mut variation_of: impl FnMut(Feature) -> Variation,
) -> Vec<Bundle> {
    let model = &encoder.model;
    let mut lists = Vec::<Vec<Feature>>::new();
    let mut is_paired = vec![false; model.sparse.len()];
    for group in &encoder.paired {
        lists.push(group.iter().map(|&index| Feature::Sparse(index)).collect());
        for &index in group {
            is_paired[index] = true;
        }
    }
    let unpaired = (0..model.sparse.len()).filter(|&index| !is_paired[index]);
    lists.extend(unpaired.map(|index| vec![Feature::Sparse(index)]));
    lists.extend((0..model.dense.len()).map(|index| vec![Feature::Dense(index)]));

    let bundle = |features: Vec<Feature>| {
        let mut work = 0;
        let mut changes = Vec::new();
        for &feature in &features {
            let variation = variation_of(feature);
            let width = match feature {
                Feature::Sparse(index) => model.tables[model.sparse[index].table].dim,
                Feature::Dense(index) => model.dense[index].width.unwrap_or(1),
            };
            work += width as u128 * (rows + variation.ids / IDS_FOR_EACH_SUM) as u128;
            changes.extend(variation.changes);
        }
        changes.sort();
        changes.dedup();
        Bundle { features, work, changes }
    };
    lists.into_iter().map(bundle).collect()
}

/// `starts` has, for each row, whether it begins a request. `None` if sharing would not pay.
pub(super) fn choose(
    encoder: &Encoder,
    starts: &[bool],
    variation_of: impl FnMut(Feature) -> Variation,
) -> Option<Shared> {
    let rows = starts.len();
    let requests = starts.iter().filter(|&&starts| starts).count();
    if (rows - requests) as u128 * LEAST_SAVING <= rows as u128 {
        return None;
    }
    let mut bundles = bundles(encoder, rows, variation_of);
    bundles.sort_by_key(|bundle| bundle.changes.len());
    let count = most_saving(&bundles, starts, requests)?;

    let model = &encoder.model;
    let mut sparse = vec![false; model.sparse.len()];
    let mut dense = vec![false; model.dense.len()];
    let mut begins_group = starts.to_vec();
    for bundle in &bundles[..count] {
        for &feature in &bundle.features {
            match feature {
                Feature::Sparse(index) => sparse[index] = true,
                Feature::Dense(index) => dense[index] = true,
            }
        }
        for &row in &bundle.changes {
            begins_group[row as usize] = true;
        }
    }
    let mut groups = Vec::with_capacity(rows);
    let mut begun = 0;
    for begins in begins_group {
        begun += u32::from(begins);
        groups.push(begun - 1);
    }
    Some(Shared { sparse, dense, groups })
}

/// How many of the first bundles it saves the most to share, if that is enough.
fn most_saving(bundles: &[Bundle], starts: &[bool], requests: usize) -> Option<usize> {
    let rows = starts.len();
    let mut begins_group = starts.to_vec();
    let mut groups = requests;
    let mut shared_work = 0;
    let mut best_saving = 0;
    let mut best_count = 0;
    for (count, bundle) in (1..).zip(bundles) {
        if bundle.changes.len() > most_changes(rows) {
            break;
        }
        for &row in &bundle.changes {
            groups += usize::from(!begins_group[row as usize]);
            begins_group[row as usize] = true;
        }
        shared_work += bundle.work;
        let saving = shared_work * (rows - groups) as u128;
        if saving > best_saving {
            best_saving = saving;
            best_count = count;
        }
    }
    let all_work: u128 = bundles.iter().map(|bundle| bundle.work).sum();
    (best_saving * LEAST_SAVING > all_work * rows as u128).then_some(best_count)
}

/// Each group's first row.
pub(super) fn first_rows(shared: &Shared) -> Vec<u32> {
    let groups = &shared.groups;
    let firsts = (0..groups.len()).filter(|&row| row == 0 || groups[row] != groups[row - 1]);
    firsts.map(|row| row as u32).collect()
}
