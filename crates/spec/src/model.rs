//! A model file that has been read and checked.

use std::path::Path;

use crate::backend::Backend;
use crate::checkpoint::Checkpoint;
use crate::data::Data;
use crate::dense::Dense;
use crate::elapsed::Elapsed;
use crate::error::Error;
use crate::gate::Gate;
use crate::kafka::Kafka;
use crate::layers::{Input, Layer, LayerKind, Module};
use crate::lookups::Lookup;
use crate::model_file::ModelFile;
use crate::optimizer::Optimizers;
use crate::retrieval::Seen;
use crate::sparse::{IdColumn, Sparse};
use crate::tables::Table;
use crate::tasks::Task;
use crate::times::TimeScales;
use crate::towers::ServerTower;
use crate::train::{Float, Train};

#[derive(Clone, Debug)]
pub struct Model {
    pub name: String,
    pub seed: u64,
    pub data: Data,
    pub lookups: Vec<Lookup>,
    pub elapsed: Vec<Elapsed>,
    pub times: TimeScales,
    pub tables: Vec<Table>,
    /// The sparse features that a layer reads. One that only lends its table or its definition to
    /// another is not listed.
    pub sparse: Vec<Sparse>,
    /// The sparse features that a next-item task adds to each item's vector. They are read from the
    /// catalogue, and not from the rows.
    pub item_features: Vec<Sparse>,
    pub dense: Vec<Dense>,
    pub server_towers: Vec<ServerTower>,
    pub layers: Vec<Layer>,
    pub tasks: Vec<Task>,
    pub optimizer: Optimizers,
    pub train: Train,
    pub checkpoint: Checkpoint,
    pub gate: Gate,
    pub(crate) file: ModelFile,
    /// The file with every default filled in and every path absolute.
    pub(crate) resolved: toml::Table,
}

/// The first key that names the user's Python code.
pub(crate) fn code_key(layers: &[Layer], tasks: &[Task]) -> Option<String> {
    if let Some(layer) = layers.iter().find(|layer| matches!(layer.kind, LayerKind::Module(_))) {
        return Some(format!("layers.{}.module", layer.name));
    }
    let task = tasks.iter().find(|task| task.loss_function.is_some())?;
    Some(format!("tasks.{}.loss_function", task.name))
}

impl Model {
    /// The layers that are the user's `nn.Module`s, each with its name.
    pub fn modules(&self) -> impl Iterator<Item = (&str, &Module)> {
        self.layers.iter().filter_map(|layer| match &layer.kind {
            LayerKind::Module(module) => Some((layer.name.as_str(), module)),
            _ => None,
        })
    }

    /// The key to blame if PyTorch is needed, and is not there.
    pub fn torch_key(&self) -> String {
        let setting = if self.file.states(&["train", "device"]) { "device" } else { "backend" };
        code_key(&self.layers, &self.tasks).unwrap_or(format!("train.{setting}"))
    }

    /// The model file's folder, in which the user's Python code is looked for first.
    pub fn code_folder(&self) -> &Path {
        self.file.path.parent().unwrap_or(Path::new(""))
    }

    /// An error about `key`, placed on its line.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Error {
        self.file.error(key, message)
    }

    /// The file with every default filled in and every path absolute.
    pub fn to_toml(&self) -> String {
        self.resolved.to_string()
    }

    /// The columns that the features read. One may come more than once.
    pub fn feature_columns(&self) -> impl Iterator<Item = &String> {
        let id_columns = self.sparse.iter().flat_map(|feature| &feature.columns);
        let of_dense = self.dense.iter().map(|feature| &feature.column);
        id_columns.flat_map(IdColumn::names).chain(of_dense)
    }

    /// The topic of a model that is known to train on one.
    pub fn kafka(&self) -> &Kafka {
        self.data.kafka.as_ref().expect("a model with a topic")
    }

    /// The columns that the tasks read. One may come more than once.
    pub fn task_columns(&self) -> impl Iterator<Item = &String> {
        self.tasks.iter().flat_map(|task| {
            let seen = task.candidate.iter().flat_map(|candidate| &candidate.seen);
            let own = [&task.label].into_iter().chain(&task.weight_column).chain(&task.group_by);
            own.chain(seen.flat_map(Seen::columns))
        })
    }

    /// The sparse features of the rows, and then those of the items.
    pub fn all_sparse(&self) -> impl Iterator<Item = &Sparse> + Clone {
        self.sparse.iter().chain(&self.item_features)
    }

    /// The dense features, and then the server towers' content.
    pub fn vectors(&self) -> impl Iterator<Item = &Dense> {
        self.dense.iter().chain(self.server_towers.iter().map(|tower| &tower.content.vector))
    }

    /// A server tower as a model of its own: one dense feature, one layer and no task.
    pub fn of_server_tower(&self, tower: &ServerTower) -> Model {
        let layer = Layer {
            name: tower.content.vector.key.clone(),
            kind: LayerKind::Mlp(tower.mlp.clone()),
        };
        Model {
            dense: vec![tower.content.vector.clone()],
            layers: vec![layer],
            // A server's CPU may lack the 16-bit instructions that a worker's has.
            train: Train { precision: Float::F32, backend: Backend::Native, ..self.train.clone() },
            lookups: Vec::new(),
            elapsed: Vec::new(),
            tables: Vec::new(),
            sparse: Vec::new(),
            item_features: Vec::new(),
            server_towers: Vec::new(),
            tasks: Vec::new(),
            ..self.clone()
        }
    }

    /// The name and weight of each loss: the tasks', and then the layers' auxiliary ones.
    pub fn losses(&self) -> Vec<(String, f32)> {
        let mut losses = Vec::new();
        for task in &self.tasks {
            losses.push((task.name.clone(), task.loss_weight));
        }
        for layer in &self.layers {
            if let LayerKind::Gru { aux_loss, .. } = layer.kind
                && aux_loss > 0.0
            {
                losses.push((format!("{}.aux_loss", layer.name), aux_loss));
            }
        }
        losses
    }

    /// Whether the servers have weights to keep equal.
    pub fn trains_server_towers(&self) -> bool {
        self.server_towers.iter().any(|tower| !tower.frozen)
    }

    /// For each table, the sparse features that look their ids up in it.
    pub fn features_by_table(&self) -> Vec<Vec<usize>> {
        let mut tables = vec![Vec::new(); self.tables.len()];
        for (index, feature) in self.sparse.iter().enumerate() {
            tables[feature.table].push(index);
        }
        tables
    }

    pub fn name_of(&self, input: Input) -> &str {
        match input {
            Input::Sparse(index) => &self.sparse[index].name,
            Input::Dense(index) => &self.dense[index].name,
            Input::Layer(index) => &self.layers[index].name,
        }
    }
}
