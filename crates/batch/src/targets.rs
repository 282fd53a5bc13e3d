//! What a task is trained towards, and measured against.

use std::ops::Range;

use crate::column::{Dense, Sparse};

/// One task's targets for the rows of a batch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskTargets {
    pub truth: GroundTruth,
    /// One sample weight for each row. Without them, every row weighs 1.
    pub weights: Option<Dense>,
    /// At most one id for each row, by which GAUC groups the rows.
    pub groups: Option<Sparse>,
}

/// The task's loss decides which kind it has.
#[derive(Clone, Debug, PartialEq)]
pub enum GroundTruth {
    /// `[rows, outputs]`, with NaN where a label is missing. A logistic task's labels are
    /// probabilities, a softmax has one probability for each class, and a regression has values.
    Labels(Dense),
    /// For retrieval.
    Candidates(Candidates),
}

/// The candidate that each row's query should retrieve.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidates {
    /// At most one id for each row.
    pub ids: Sparse,
    /// For each row, the log of the share of all rows that have its candidate, or NaN if it has none.
    pub log_frequencies: Dense,
    /// Where the catalogue is ranked: the ids of the items that each row's user has seen.
    pub seen: Option<Sparse>,
}

impl Default for GroundTruth {
    fn default() -> Self {
        GroundTruth::Labels(Dense::default())
    }
}

impl TaskTargets {
    /// The labels of a task that is not for retrieval. It panics for one that is.
    pub fn labels(&self) -> &Dense {
        match &self.truth {
            GroundTruth::Labels(labels) => labels,
            GroundTruth::Candidates(_) => panic!("a retrieval task has no labels"),
        }
    }

    /// Like [`TaskTargets::labels`].
    pub fn labels_mut(&mut self) -> &mut Dense {
        match &mut self.truth {
            GroundTruth::Labels(labels) => labels,
            GroundTruth::Candidates(_) => panic!("a retrieval task has no labels"),
        }
    }

    /// The candidates of a retrieval task. It panics for any other.
    pub fn candidates(&self) -> &Candidates {
        match &self.truth {
            GroundTruth::Candidates(candidates) => candidates,
            GroundTruth::Labels(_) => panic!("only a retrieval task has candidates"),
        }
    }

    /// A row's sample weight.
    #[inline]
    pub fn weight(&self, row: usize) -> f32 {
        self.weights.as_ref().map_or(1.0, |weights| weights.values[row])
    }

    /// How many rows have no label at all, or no candidate.
    pub(crate) fn null_rows(&self) -> usize {
        let numbers = match &self.truth {
            GroundTruth::Labels(labels) => labels,
            GroundTruth::Candidates(candidates) => &candidates.log_frequencies,
        };
        let rows = numbers.values.chunks(numbers.width);
        rows.filter(|row| row.iter().all(|number| number.is_nan())).count()
    }

    pub(crate) fn clear(&mut self) {
        match &mut self.truth {
            GroundTruth::Labels(labels) => labels.clear(),
            GroundTruth::Candidates(candidates) => {
                candidates.ids.clear();
                candidates.log_frequencies.clear();
                if let Some(seen) = &mut candidates.seen {
                    seen.clear();
                }
            }
        }
        if let Some(weights) = &mut self.weights {
            weights.clear();
        }
        if let Some(groups) = &mut self.groups {
            groups.clear();
        }
    }

    /// Adds some rows of the same task's targets. Targets that have no rows yet take their kind.
    pub fn append(&mut self, other: &TaskTargets, rows: Range<usize>) {
        self.truth.append(&other.truth, rows.clone());
        match &other.weights {
            Some(weights) => self.weights.get_or_insert_default().append(weights, rows.clone()),
            None => self.weights = None,
        }
        match &other.groups {
            Some(groups) => self.groups.get_or_insert_default().append(groups, rows),
            None => self.groups = None,
        }
    }

    pub(crate) fn reorder(&mut self, order: &[u32]) {
        match &mut self.truth {
            GroundTruth::Labels(labels) => labels.reorder(order),
            GroundTruth::Candidates(candidates) => {
                candidates.ids.reorder(order);
                candidates.log_frequencies.reorder(order);
                if let Some(seen) = &mut candidates.seen {
                    seen.reorder(order);
                }
            }
        }
        if let Some(weights) = &mut self.weights {
            weights.reorder(order);
        }
        if let Some(groups) = &mut self.groups {
            groups.reorder(order);
        }
    }
}

impl GroundTruth {
    fn append(&mut self, other: &GroundTruth, rows: Range<usize>) {
        match (&mut *self, other) {
            (GroundTruth::Labels(to), GroundTruth::Labels(from)) => to.append(from, rows),
            (GroundTruth::Candidates(to), GroundTruth::Candidates(from)) => {
                to.ids.append(&from.ids, rows.clone());
                to.log_frequencies.append(&from.log_frequencies, rows.clone());
                match &from.seen {
                    Some(seen) => to.seen.get_or_insert_default().append(seen, rows),
                    None => to.seen = None,
                }
            }
            _ => {
                *self = other.empty_of_same_kind();
                self.append(other, rows);
            }
        }
    }

    fn empty_of_same_kind(&self) -> GroundTruth {
        match self {
            GroundTruth::Labels(_) => GroundTruth::Labels(Dense::default()),
            GroundTruth::Candidates(_) => GroundTruth::Candidates(Candidates::default()),
        }
    }
}
