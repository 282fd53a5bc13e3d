//! Cuts one table's ids into work for many threads.
//!
//! A stripe is a range of partitions. Every list of distinct ids is sorted by partition, so a
//! stripe's ids are one slice of each list, and no id is in two stripes.

use std::ops::Range;

/// Enough to outweigh the handing over.
const IDS_IN_A_STRIPE: usize = 1024;

/// How many stripes so many ids are worth. There is at least one.
pub(crate) fn stripe_count(ids: usize, partitions: &Range<usize>) -> usize {
    ids.div_ceil(IDS_IN_A_STRIPE).min(partitions.len()).max(1)
}

/// Divides `partitions` evenly into `count` stripes.
pub(crate) fn stripes(
    partitions: &Range<usize>,
    count: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let first = partitions.start;
    let all = partitions.len();
    (0..count).map(move |stripe| first + stripe * all / count..first + (stripe + 1) * all / count)
}
