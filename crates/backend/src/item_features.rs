//! Adds the side features to the items' vectors before a back end sees them, and hands their
//! gradients back after it. So an item has one vector, in histories and in the softmax alike.
//!
//! ```text
//! item[slot] = row[slot] + sum over its features' ids of weight * row[id]
//! ```

use xdl_batch::{Dense, ItemBags};
use xdl_executor::{Error, Gradients, Inputs, matrix, matrix_mut};
use xdl_kernels::{Bags, Pool, Pooling, RowGradients};
use xdl_spec::Model;

use crate::backend::Backend;

struct WithItemFeatures {
    inner: Box<dyn Backend>,
    dim: usize,
    /// Each table's rows, with the items' whole vectors in place of their own rows.
    rows: Vec<Vec<f32>>,
    pooled: Vec<f32>,
}

/// `backend` as it is, unless the model has item features.
pub(crate) fn with_item_features(model: &Model, backend: Box<dyn Backend>) -> Box<dyn Backend> {
    match model.item_features.first() {
        Some(feature) => WithItemFeatures::around(backend, model.tables[feature.table].dim),
        None => backend,
    }
}

fn bags(feature: &ItemBags) -> Bags<'_> {
    Bags { bounds: Some(&feature.bounds), slots: Some(&feature.slots), weights: &feature.weights }
}

impl WithItemFeatures {
    fn around(inner: Box<dyn Backend>, dim: usize) -> Box<dyn Backend> {
        Box::new(WithItemFeatures { inner, dim, rows: Vec::new(), pooled: Vec::new() })
    }

    fn compose(&mut self, pool: &Pool, inputs: Inputs) {
        let isa = pool.isa();
        let items = &inputs.unique.items;
        inputs.rows.clone_into(&mut self.rows);
        let vectors = &mut self.rows[items.table];
        self.pooled.resize(vectors.len(), 0.0);
        for feature in &items.features {
            let rows = matrix(&inputs.rows[feature.table], self.dim);
            isa.pool(Pooling::Sum, bags(feature), rows, matrix_mut(&mut self.pooled, self.dim));
            isa.assign(matrix(&self.pooled, self.dim), matrix_mut(vectors, self.dim), true);
        }
    }
}

impl Backend for WithItemFeatures {
    fn weights(&self) -> &[f32] {
        self.inner.weights()
    }

    fn weights_mut(&mut self) -> &mut Vec<f32> {
        self.inner.weights_mut()
    }

    fn load_for_scoring(&mut self, pool: &Pool, weights: Vec<f32>) {
        self.inner.load_for_scoring(pool, weights)
    }

    fn share(&self) -> Box<dyn Backend> {
        WithItemFeatures::around(self.inner.share(), self.dim)
    }

    fn logits(&mut self, pool: &Pool, inputs: Inputs) -> Result<Vec<Dense>, Error> {
        self.compose(pool, inputs);
        self.inner.logits(pool, Inputs { rows: &self.rows, ..inputs })
    }

    fn gradients(
        &mut self,
        pool: &Pool,
        inputs: Inputs,
        batch_number: u64,
        gradients: &mut Gradients,
    ) -> Result<Vec<f64>, Error> {
        self.compose(pool, inputs);
        let composed = Inputs { rows: &self.rows, ..inputs };
        let losses = self.inner.gradients(pool, composed, batch_number, gradients)?;
        let items = &inputs.unique.items;
        for feature in &items.features {
            let both = gradients.tables.get_disjoint_mut([items.table, feature.table]);
            let [d_items, d_rows] = both.expect("a feature has a table of its own");
            let rows = matrix(&inputs.rows[feature.table], self.dim);
            let d_rows = RowGradients { first_row: 0, values: matrix_mut(d_rows, self.dim) };
            let d_items = matrix(d_items, self.dim);
            pool.isa().pool_backward(Pooling::Sum, bags(feature), rows, d_items, d_rows);
        }
        Ok(losses)
    }

    fn last_logits(&self) -> Result<Vec<Dense>, Error> {
        self.inner.last_logits()
    }
}
