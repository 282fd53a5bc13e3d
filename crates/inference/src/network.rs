//! A model with its compiled graph.

use std::sync::Arc;

use xdl_backend::{Backend, Placement, new_backend};
use xdl_batch::Dense;
use xdl_checkpoint::{Calibrations, Checked, Checkpoint};
use xdl_data::{
    CatalogueSource, Encoder, Feed, Joins, ListedFile, Order, Plan, Purpose, TableSources,
};
use xdl_executor::to_scores;
use xdl_graph::Graph;
use xdl_kernels::Pool;
use xdl_spec::{Model, TorchSettings};

use crate::Error;
use crate::calibration::calibrate;
use crate::stored_catalogue::choose_catalogue;

#[derive(Clone)]
pub struct Network {
    pub model: Arc<Model>,
    pub graph: Arc<Graph>,
    /// The calibration of the checkpoint which it scores with. Training has none.
    pub calibration: Calibrations,
    /// A network that has only been compiled has no side tables.
    pub joins: Arc<Joins>,
    /// Nor has it any items.
    pub catalogue: CatalogueSource,
}

impl Network {
    pub fn compile(model: Model) -> Result<Network, Error> {
        let graph = Arc::new(xdl_graph::compile(&model)?);
        let joins = Arc::new(Joins::new(&model));
        Ok(Network {
            graph,
            joins,
            model: Arc::new(model),
            calibration: Calibrations::new(),
            catalogue: CatalogueSource::default(),
        })
    }

    /// The same network with these side tables. Those that it has loaded already are kept.
    pub fn with_side_tables(self, sources: &TableSources) -> Network {
        Network { joins: Arc::new(self.joins.with_tables(sources, &self.joins)), ..self }
    }

    /// The same network once its model's spellings have changed.
    pub fn with_joins_rebuilt(self) -> Network {
        let joins = Joins::new(&self.model).with_tables(&self.joins.sources(), &self.joins);
        Network { joins: Arc::new(joins), ..self }
    }

    /// The same network, whose lookups count their keys anew.
    pub fn with_new_counts(&self) -> Network {
        Network { joins: Arc::new(self.joins.with_new_counts()), ..self.clone() }
    }

    /// The model that a checkpoint was trained with. Its lines are those of the run's `model.toml`.
    pub fn stored_model(checkpoint: &Checkpoint) -> Result<Model, Error> {
        let model = Model::parse_stored(&checkpoint.manifest.model, "model.toml".as_ref());
        let mut model = model.map_err(|error| {
            checkpoint.folder.damaged("manifest.json", format!("its model does not read: {error}"))
        })?;
        model.set_spellings(&checkpoint.manifest.spellings);
        Ok(model)
    }

    pub fn stored(checkpoint: &Checkpoint) -> Result<Network, Error> {
        Network::compile(Network::stored_model(checkpoint)?).map_err(|error| {
            checkpoint
                .folder
                .damaged("manifest.json", format!("its model is wrong: {error}"))
                .into()
        })
    }

    /// A checkpoint's network for scoring data of any origin. With a `layer`, it ends there.
    ///
    /// However it was trained, it scores on the CPU, and with PyTorch only if it has modules.
    pub fn for_scoring(checkpoint: &Checkpoint, layer: Option<&str>) -> Result<Network, Error> {
        let mut network = Network::up_to_layer(checkpoint, layer)?;
        let model = Arc::make_mut(&mut network.model);
        model.train.backend = xdl_spec::Backend::Native;
        if model.modules().count() > 0 {
            model.train.backend = xdl_spec::Backend::Torch(TorchSettings::default());
        }
        for task in &mut model.tasks {
            task.loss_function = None;
        }
        Ok(network)
    }

    fn up_to_layer(checkpoint: &Checkpoint, layer: Option<&str>) -> Result<Network, Error> {
        let Network { mut model, graph, joins, catalogue, .. } = Network::stored(checkpoint)?;
        let data = &mut Arc::make_mut(&mut model).data;
        data.holdout = None;
        if let Some(kept) = &mut data.negatives_kept {
            kept.eval = None;
        }
        let Some(layer) = layer else {
            return Ok(Network {
                model,
                graph,
                joins,
                catalogue: choose_catalogue(checkpoint, &[]),
                calibration: checkpoint.manifest.calibration.clone(),
            });
        };
        let wrong = |error: xdl_spec::Error| {
            Error::Usage(format!(
                "--layer: {}\n  help: {}",
                error.message,
                error.help.unwrap_or_default()
            ))
        };
        let model = model.up_to_layer(layer, &graph.paired_sequences).map_err(wrong)?;
        let graph = xdl_graph::compile(&model).map_err(|error| {
            wrong(error.help("name a layer that `xdl check` shows as a vector"))
        })?;
        Ok(Network {
            graph: Arc::new(graph),
            joins,
            catalogue,
            model: Arc::new(model),
            calibration: Calibrations::new(),
        })
    }

    /// What runs the dense tower for this worker. It has no weights yet.
    pub fn backend(&self, pool: &Pool, worker: usize) -> Result<Box<dyn Backend>, Error> {
        Ok(new_backend(&self.model, &self.graph, Placement { worker, threads: pool.threads() })?)
    }

    /// The dense tower's logits, as scores and metrics are made of them.
    pub(crate) fn calibrated(&self, mut logits: Vec<Dense>) -> Vec<Dense> {
        calibrate(&self.calibration, &self.model.tasks, &mut logits);
        logits
    }

    /// What users get for each task's logits.
    pub fn scores(&self, mut logits: Vec<Dense>) -> Vec<Dense> {
        for (task, logits) in self.model.tasks.iter().zip(&mut logits) {
            to_scores(task.loss, logits);
        }
        logits
    }

    pub fn encoder(&self, purpose: Purpose) -> Arc<Encoder> {
        let paired = &self.graph.paired_sequences;
        let encoder = Encoder::new(self.model.clone(), purpose, paired, self.graph.score_widths());
        let encoder = encoder.with_joins(self.joins.clone()).with_catalogue(self.catalogue.clone());
        Arc::new(if purpose == Purpose::Train { encoder.for_training_files() } else { encoder })
    }

    pub fn plan(
        &self,
        pool: &Pool,
        files: &[ListedFile],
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
