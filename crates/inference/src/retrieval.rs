//! The two sides of a retrieval model. Both go through the one forward path, with the other side null.

use xdl_batch::{Batch, Dense, Sparse};
use xdl_data::{Catalogue, CatalogueSource, Purpose};
use xdl_executor::Inputs;
use xdl_spec::{Model, Recommending};

use crate::{Error, IdCounts, Network};

/// The items that go through the network at a time.
const BLOCK_ITEMS: usize = 4096;

/// Users, as a search needs them.
pub struct Queries {
    pub vectors: Dense,
    /// For each, the places of the items that it has seen, rising.
    pub seen: Vec<Vec<u32>>,
    /// For each, whether the model knows nothing of it.
    pub are_cold: Vec<bool>,
}

/// What one pass through the network gives.
pub(crate) struct Forwarded {
    pub logits: Vec<Dense>,
    /// The counts of each sparse feature.
    pub ids: Vec<IdCounts>,
    /// In a model that recommends: for each row, whether none of its query's ids is known.
    pub are_cold: Vec<bool>,
}

pub(crate) fn recommending(model: &Model) -> Result<Recommending<'_>, Error> {
    model.recommending().ok_or_else(|| {
        let help = "train one with `xdl init DATA --next COLUMN`; a ranking model goes in --rank";
        Error::Usage(format!("the model has no task that retrieves items\n  help: {help}"))
    })
}

/// Whether the id at a position of a sparse feature has a row or, as an item, a side feature. `unseen`
/// says for each table's distinct ids whether they have no row.
pub(crate) fn is_known(
    model: &Model,
    inputs: Inputs,
    unseen: &[Vec<bool>],
    feature: usize,
    position: usize,
) -> bool {
    let items = &inputs.unique.items;
    let table = model.sparse[feature].table;
    let slot = inputs.unique.slots[feature][position] as usize;
    !unseen[table][slot] || (table == items.table && items.has_features(slot))
}

pub(crate) fn cold_rows(model: &Model, inputs: Inputs, unseen: &[Vec<bool>]) -> Vec<bool> {
    let Some(task) = model.recommending().filter(|_| inputs.shared.is_none()) else {
        return Vec::new();
    };
    let features = task.query_features();
    let has_known_id = |feature: usize, row: usize| {
        let sparse = &inputs.batch.sparse[feature];
        let mut given = sparse.span(row..row + 1).filter(|&at| sparse.value(at) != 0.0);
        given.any(|at| is_known(model, inputs, unseen, feature, at))
    };
    let is_cold = |row| !features.is_empty() && !features.iter().any(|&own| has_known_id(own, row));
    (0..inputs.batch.rows).map(is_cold).collect()
}

/// The queries or, with `side` 1, the candidates of a retrieval task's logits.
fn half(pairs: &Dense, side: usize) -> Dense {
    let width = pairs.width / 2;
    let halves = pairs.values.chunks(width).skip(side).step_by(2);
    Dense { width, values: halves.flatten().copied().collect() }
}

impl Queries {
    pub(crate) fn new(
        task: Recommending,
        catalogue: &Catalogue,
        forwarded: &Forwarded,
        seen: &Sparse,
    ) -> Queries {
        let rows = 0..forwarded.are_cold.len();
        Queries {
            vectors: half(&forwarded.logits[task.index], 0),
            seen: rows.map(|row| catalogue.places_of(&seen.ids[seen.span(row..row + 1)])).collect(),
            are_cold: forwarded.are_cold.clone(),
        }
    }
}

impl Network {
    /// The same network with this catalogue.
    pub fn with_catalogue(self, catalogue: CatalogueSource) -> Network {
        Network { catalogue, ..self }
    }

    /// Calls `visit` with the features of the catalogue's items, in order and a block at a time.
    pub(crate) fn visit_items<E: From<Error>>(
        &self,
        mut visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        let encoder = self.with_new_counts().encoder(Purpose::Score);
        let rows = encoder.catalogue().map_err(Error::Data)?.rows();
        for first in (0..rows.num_rows()).step_by(BLOCK_ITEMS) {
            let block = rows.slice(first, BLOCK_ITEMS.min(rows.num_rows() - first));
            visit(&encoder.item_rows(&block).map_err(Error::Data)?)?;
        }
        Ok(())
    }

    /// Each item's vector, in the catalogue's order.
    pub(crate) fn item_vectors<E: From<Error>>(
        &self,
        mut forward: impl FnMut(&Batch) -> Result<Forwarded, E>,
    ) -> Result<Dense, E> {
        let task = recommending(&self.model)?;
        let mut vectors = Dense::default();
        self.visit_items(|batch| {
            vectors.append(&half(&forward(batch)?.logits[task.index], 1), 0..batch.rows);
            Ok::<_, E>(())
        })?;
        Ok(vectors)
    }
}
