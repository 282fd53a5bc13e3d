//! A model with its compiled graph.

use std::path::PathBuf;
use std::sync::Arc;

use xdl_batch::Dense;
use xdl_checkpoint::{Checked, Checkpoint};
use xdl_data::{Encoder, Feed, Order, Plan, Purpose};
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_tower::{Graph, to_scores};

use crate::Error;

#[derive(Clone)]
pub struct Network {
    pub model: Arc<Model>,
    pub graph: Arc<Graph>,
}

impl Network {
    pub fn compile(model: Model) -> Result<Network, Error> {
        Ok(Network { graph: Arc::new(xdl_tower::compile(&model)?), model: Arc::new(model) })
    }

    /// The model that a checkpoint was trained with. Its lines are those of the run's `model.toml`.
    pub fn stored_model(checkpoint: &Checkpoint) -> Result<Model, Error> {
        let model = Model::parse(&checkpoint.manifest.model, "model.toml".as_ref(), &[]);
        Ok(model.map_err(|error| {
            checkpoint.folder.damaged("manifest.json", format!("its model does not read: {error}"))
        })?)
    }

    pub fn stored(checkpoint: &Checkpoint) -> Result<Network, Error> {
        Network::compile(Network::stored_model(checkpoint)?).map_err(|error| {
            checkpoint
                .folder
                .damaged("manifest.json", format!("its model is wrong: {error}"))
                .into()
        })
    }

    /// What users get for each task's logits.
    pub fn scores(&self, mut logits: Vec<Dense>) -> Vec<Dense> {
        for (task, Dense { width, values }) in self.model.tasks.iter().zip(&mut logits) {
            values.chunks_mut(*width).for_each(|row| to_scores(task.loss, row));
        }
        logits
    }

    pub fn encoder(&self, purpose: Purpose) -> Arc<Encoder> {
        Arc::new(Encoder::new(
            self.model.clone(),
            purpose,
            self.graph.paired_sequences(),
            self.graph.task_widths(),
        ))
    }

    pub fn plan(
        &self,
        pool: &Pool,
        files: &[PathBuf],
        purpose: Purpose,
    ) -> Result<Plan, xdl_data::Error> {
        Plan::new(pool, files, &self.encoder(purpose))
    }

    /// The plan's rows once, in order.
    pub fn feed_in_order(&self, pool: &Arc<Pool>, plan: Arc<Plan>, purpose: Purpose) -> Feed {
        let order = Order { batch_size: self.model.data.batch_size, shuffle_seed: None };
        Feed::new(pool.clone(), plan, self.encoder(purpose), order, 1)
    }
}
