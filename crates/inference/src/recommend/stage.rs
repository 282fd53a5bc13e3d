//! One of a recommender's models.

use std::sync::Arc;

use xdl_batch::Dense;
use xdl_data::{Encoder, Joins, Purpose};

use crate::{Error, Network, Predictor};

/// A model, with the side tables that it reads. They may be newer than its predictor's own.
#[derive(Clone)]
pub struct Stage {
    pub predictor: Arc<Predictor>,
    pub joins: Arc<Joins>,
}

impl Stage {
    fn network(&self) -> Network {
        Network { joins: self.joins.clone(), ..self.predictor.network.clone() }
    }

    pub(super) fn encoder(&self, purpose: Purpose) -> Arc<Encoder> {
        self.network().encoder(purpose)
    }

    /// Each item's vector, in the catalogue's order.
    pub(super) fn item_vectors(&self) -> Result<Dense, Error> {
        self.network().item_vectors(|batch| self.predictor.forward(batch, None))
    }

    /// Whether both are sure to give the same vectors.
    pub fn has_items_of(&self, other: &Stage) -> bool {
        let task = self.predictor.network.model.recommending();
        let mut columns = task.into_iter().flat_map(|task| task.item_columns());
        let reads_side_tables = columns.any(|column| self.joins.makes(column));
        let digests = |stage: &Stage| stage.joins.sources().into_values().map(|own| own.digest);
        let has_same_tables = digests(self).eq(digests(other));
        Arc::ptr_eq(&self.predictor, &other.predictor) && (has_same_tables || !reads_side_tables)
    }
}

impl From<Arc<Predictor>> for Stage {
    fn from(predictor: Arc<Predictor>) -> Stage {
        Stage { joins: predictor.network.joins.clone(), predictor }
    }
}
