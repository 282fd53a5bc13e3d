//! `--leave-last-out`: each user's last target is for testing, and the one before it for validation.
//!
//! A user's other events go with the newest held-out one that they follow, so that no row of a
//! file is later than its user's rows in the next.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{RecordBatch, UInt8Array};

use super::events::{PART, TIME, targets};
use super::users::Users;
use crate::Error;

pub(super) const FILES: [&str; 3] = ["train.parquet", "valid.parquet", "test.parquet"];
const VALID: u8 = 1;
const TEST: u8 = 2;

/// What has been held out of the buckets so far.
#[derive(Default)]
pub(super) struct HeldOut {
    users: u64,
    valid: u64,
    test: u64,
    /// The held-out targets that have the time of the target before them.
    ties: u64,
    /// The events that are no targets, and follow a held-out one.
    followers: u64,
}

impl HeldOut {
    /// Returns a bucket's `events`, each with its part.
    pub fn split(&mut self, events: RecordBatch, users: &Users) -> Result<RecordBatch, Error> {
        let is_target = targets(&events);
        let times = events.column(TIME).as_primitive::<Decimal128Type>();
        let mut parts = vec![0; events.num_rows()];
        for user in &users.all {
            let own = users.events_of(user);
            let time = |at: usize| times.value(own[at] as usize);
            let newest_first = (0..own.len()).rev().filter(|&at| is_target[own[at] as usize]);
            let last: Vec<_> = newest_first.take(3).collect();
            let mut end = own.len();
            // A target is held out only if there is one before it.
            for (pair, part) in last.windows(2).zip([TEST, VALID]) {
                let held = pair[0];
                let before = pair[1];
                for &row in &own[held..end] {
                    parts[row as usize] = part;
                }
                self.ties += u64::from(time(held) == time(before));
                self.followers += (end - held - 1) as u64;
                end = held;
            }
            self.users += 1;
            self.test += u64::from(last.len() > 1);
            self.valid += u64::from(last.len() > 2);
        }
        let (schema, mut columns, _) = events.into_parts();
        columns[PART] = Arc::new(UInt8Array::from(parts));
        Ok(RecordBatch::try_new(schema, columns)?)
    }

    /// Fails if a file would have no rows, and otherwise says what is not as one would assume.
    pub fn report(&self) -> Result<(), Error> {
        if self.valid == 0 {
            return Err(Error::usage(
                "--leave-last-out leaves no rows to validate on: no user has three events that count",
                "check --by, and --when if it is given, or split by time with --test-from",
            ));
        }
        if self.valid < self.users {
            tracing::info!(
                "{} of {} users have too few events for a validation row, and {} of those for a test row",
                self.users - self.valid,
                self.users,
                self.users - self.test
            );
        }
        if self.ties > 0 {
            tracing::info!(
                "{} of {} held-out events have the time of the one before, which their histories therefore lack; the log's order chose them",
                self.ties,
                self.valid + self.test
            );
        }
        if self.followers > 0 {
            tracing::info!(
                "{} rows that fail --when or have no item follow a held-out event, and are in its file",
                self.followers
            );
        }
        Ok(())
    }
}
