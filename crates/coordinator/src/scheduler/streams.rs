//! Handing out the batches of an epoch that is made of one stream for each rank.
//!
//! Batch numbers are within the epoch here.

use std::time::Duration;

use xdl_protocol::{Batches, stream_of_batch, stream_of_rank};

use super::leases::Roster;

/// The next batch of a rank's stream, unless that has ended.
pub(super) fn head(remaining: &Batches, rank: usize) -> Option<u64> {
    remaining.first_within(stream_of_rank(rank as u64))
}

/// Removes `batch` and the rest of its stream.
pub(super) fn end_at(remaining: &mut Batches, batch: u64) {
    remaining.remove_until(batch, stream_of_batch(batch).end);
}

/// The ranks whose streams `worker` reads: its own, and those of the lost workers just before it.
/// Starting a stream in its middle is slow, so a lost worker's always goes to the next that lives.
pub(super) fn ranks_of(
    worker: usize,
    ranks: usize,
    roster: &Roster,
    now: Duration,
) -> impl Iterator<Item = usize> {
    // A worker that has joined later has no rank, and comes after the last.
    let others = if worker < ranks { ranks - 1 } else { ranks };
    let before = (1..=others).map(move |back| (worker.min(ranks) + ranks - back) % ranks);
    let lost = before.take_while(move |&rank| !roster.is_alive(rank, now));
    [worker].into_iter().chain(lost)
}
