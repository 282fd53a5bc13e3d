//! Scored rows with their targets, from which metrics, curves and calibrations are made.

use xdl_batch::{Batch, Dense, GroundTruth, Sparse};

use crate::Error;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Predictions {
    /// A batch with no features, whose `dense` holds each task's logits. It also carries the
    /// [placings](Predictions::placings), so that a slice of its rows keeps them.
    pub rows: Batch,
    /// In an evaluation, the counts of each sparse feature.
    pub ids: Vec<IdCounts>,
}

/// How many ids one sparse feature has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdCounts {
    pub all: u64,
    /// The ids that have no row, and so read as zeros.
    pub unseen: u64,
}

impl IdCounts {
    /// The share of the ids that are unseen, or `None` if there are no ids.
    pub fn unseen_share(&self) -> Option<f64> {
        (self.all > 0).then(|| self.unseen as f64 / self.all as f64)
    }

    pub(crate) fn add(&mut self, more: IdCounts) {
        self.all = self.all.saturating_add(more.all);
        self.unseen = self.unseen.saturating_add(more.unseen);
    }
}

impl Predictions {
    /// The batch's targets, with each task's logits.
    pub fn of(batch: &Batch, logits: Vec<Dense>) -> Predictions {
        let mut targets = batch.targets.clone();
        for own in &mut targets {
            if let GroundTruth::Candidates(candidates) = &mut own.truth {
                candidates.seen = None;
            }
        }
        let rows = Batch { rows: batch.rows, sparse: Vec::new(), dense: logits, targets };
        Predictions { rows, ids: Vec::new() }
    }

    /// Where the catalogue is ranked: for each row, where its item stands, as `ranking.rs` writes it.
    pub fn placings(&self) -> Option<&Sparse> {
        self.rows.sparse.first()
    }

    pub fn with_placings(mut self, placings: Option<Sparse>) -> Predictions {
        self.rows.sparse = placings.into_iter().collect();
        self
    }

    /// How many rows have been scored.
    pub fn rows(&self) -> usize {
        self.rows.rows
    }

    /// Fails unless another reading of the same files has found as many rows.
    pub(crate) fn check_rows(&self, rows: usize) -> Result<(), Error> {
        if self.rows() != rows {
            return Err(Error::Other("the data has changed while it was read".into()));
        }
        Ok(())
    }

    pub fn add(&mut self, other: &Predictions) {
        self.ids.resize(self.ids.len().max(other.ids.len()), IdCounts::default());
        for (sum, &more) in self.ids.iter_mut().zip(&other.ids) {
            sum.add(more);
        }
        // Predictions with no rows have no columns either.
        if other.rows() > 0 {
            self.rows.append(&other.rows, 0..other.rows());
        }
    }

    /// The rows that have no label, for each task.
    pub fn null_labels(&self) -> Vec<u64> {
        self.rows.null_labels()
    }
}
