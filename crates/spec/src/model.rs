//! The whole file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::data::read_data;
use crate::features::{Declared, read_dense, read_sparse};
use crate::layers::read_layer;
use crate::names::Names;
use crate::optimizer::read_optimizers;
use crate::run::{read_checkpoint, read_train};
use crate::section::{Count, List, POSITIVE_COUNT, Result, Section, Text};
use crate::source::{Source, join};
use crate::tables::Settings;
use crate::tasks::{check_conditions, read_task};
use crate::towers::read_server_tower;
use crate::*;

const SECTIONS: [&str; 12] = [
    "name",
    "seed",
    "data",
    "sparse",
    "dense",
    "tables",
    "server_towers",
    "layers",
    "tasks",
    "optimizer",
    "train",
    "checkpoint",
];

#[derive(Clone, Debug)]
pub struct Model {
    pub name: String,
    pub seed: u64,
    pub data: Data,
    pub tables: Vec<Table>,
    /// Only those that a layer reads: the rest lend a table or a definition to one that is read.
    pub sparse: Vec<Sparse>,
    pub dense: Vec<Dense>,
    pub server_towers: Vec<ServerTower>,
    pub layers: Vec<Layer>,
    pub tasks: Vec<Task>,
    pub optimizer: Optimizers,
    pub train: Train,
    pub checkpoint: Checkpoint,
    pub(crate) source: Source,
    pub(crate) resolved: toml::Table,
}

impl Model {
    /// Reads a model file. Each of `overrides` is `KEY=VALUE`.
    pub fn load(file: &Path, overrides: &[String]) -> Result<Model> {
        let fail = |message| Error {
            key: String::new(),
            message,
            place: file.display().to_string(),
            help: None,
        };
        let mut bytes = Vec::new();
        let read = File::open(file)
            .and_then(|opened| opened.take(limits::MODEL_FILE_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| fail(format!("cannot read the model file: {error}")))? as u64
            > limits::MODEL_FILE_BYTES
        {
            return Err(fail(format!(
                "the model file is larger than the limit of {} MiB",
                limits::MODEL_FILE_BYTES >> 20
            )));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            fail(format!("the model file is not UTF-8 text: {error}")).help("save it as UTF-8")
        })?;
        Model::parse(&text, file, overrides)
    }

    /// `file` is where relative paths start, and what errors name.
    pub fn parse(text: &str, file: &Path, overrides: &[String]) -> Result<Model> {
        let (source, table) = Source::parse(text, file, overrides)?;
        let (model, resolved) = Section::root(&source, table, read_model)?;
        Ok(Model { resolved, ..model })
    }

    /// An error about `key`, placed on its line.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Error {
        self.source.error(key, message)
    }

    /// The file with every default filled in and every path absolute.
    pub fn to_toml(&self) -> String {
        self.resolved.to_string()
    }

    /// The dense features, and then the server towers' content.
    pub fn vectors(&self) -> impl Iterator<Item = &Dense> {
        self.dense.iter().chain(self.server_towers.iter().map(|tower| &tower.content.vector))
    }

    /// Gives the dense entry or server tower `key` the shape that its data has.
    pub fn set_dense_width(&mut self, key: &str, width: usize) {
        let vectors = self
            .dense
            .iter_mut()
            .chain(self.server_towers.iter_mut().map(|tower| &mut tower.content.vector));
        vectors
            .filter(|dense| dense.key == key)
            .for_each(|dense| (dense.width, dense.shape) = (Some(width), vec![width]));
        let (section, name) = key.split_once('.').expect("a key within a section");
        if let Some(entry) = self.resolved[section][name].as_table_mut() {
            entry.insert("shape".into(), vec![width as i64].into());
        }
    }

    /// A server tower as a model of its own: one dense feature, one layer and no task.
    pub fn of_server_tower(&self, tower: &ServerTower) -> Model {
        let layer = Layer {
            name: tower.content.vector.key.clone(),
            kind: LayerKind::Mlp(tower.mlp.clone()),
        };
        let (tables, sparse, server_towers, tasks) = Default::default();
        Model {
            dense: vec![tower.content.vector.clone()],
            layers: vec![layer],
            // A server's CPU may be another than a worker's.
            train: Train { precision: Float::F32, ..self.train.clone() },
            tables,
            sparse,
            server_towers,
            tasks,
            ..self.clone()
        }
    }

    /// The name and weight of each loss: the tasks', and then the layers' auxiliary ones.
    pub fn losses(&self) -> Vec<(String, f32)> {
        let auxiliary = self.layers.iter().filter_map(|layer| match layer.kind {
            LayerKind::Gru { aux_loss, .. } if aux_loss > 0.0 => {
                Some((format!("{}.aux_loss", layer.name), aux_loss))
            }
            _ => None,
        });
        self.tasks
            .iter()
            .map(|task| (task.name.clone(), task.loss_weight))
            .chain(auxiliary)
            .collect()
    }

    /// Whether the servers have weights to keep equal.
    pub fn trains_server_towers(&self) -> bool {
        self.server_towers.iter().any(|tower| !tower.frozen)
    }

    /// For each table, the sparse features that look their ids up in it.
    pub fn features_by_table(&self) -> Vec<Vec<usize>> {
        let mut tables = vec![Vec::new(); self.tables.len()];
        self.sparse
            .iter()
            .enumerate()
            .for_each(|(index, feature)| tables[feature.table].push(index));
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

fn read_model(root: &mut Section) -> Result<Model> {
    root.allow_only(&SECTIONS)?;
    let stem = root.source.file.file_stem().map_or("model".into(), |stem| stem.to_string_lossy());
    let fits = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let name = root.or("name", Text, stem.replace(|c| !fits(c), "-"))?;
    if name.len() > 200 || !name.chars().all(fits) {
        return Err(root.error(
            "name",
            "names a folder, so it may hold up to 200 letters, digits, `_`, `-` and `.`",
        ));
    }
    let seed = root.or("seed", Count(0..=i64::MAX as usize), 1)? as u64;
    let task_names = root.entry_names("tasks");
    let mut data = root.table("data", |section| read_data(section, task_names.len()))?;

    let mut budget = limits::FEATURES;
    let declared =
        root.entries("sparse", |name, entry| read_sparse(name, entry, &mut budget))?.concat();
    let dense = root.entries("dense", |name, entry| read_dense(name, entry, &mut budget))?.concat();
    let defaults = root.table("tables", Settings::read_defaults)?;
    let layer_names = root.entry_names("layers");
    let server_towers = match root.has("server_towers") {
        true => root.entries("server_towers", read_server_tower)?,
        false => Vec::new(),
    };
    let counts = [
        (
            "sparse",
            declared.len() + dense.len(),
            limits::FEATURES,
            "features",
            "[sparse] user_id = { dim = 16 }",
        ),
        (
            "layers",
            layer_names.len(),
            limits::LAYERS,
            "layers",
            "[layers.logit] with type = \"mlp\"",
        ),
        (
            "tasks",
            root.entry_names("tasks").len(),
            limits::LAYERS,
            "tasks",
            "[tasks.click] with label = \"label\"",
        ),
    ];
    for (key, count, limit, what, example) in counts {
        if count == 0 {
            return Err(root
                .error(key, format!("the model has no {what}"))
                .help(format!("add one, such as {example}")));
        } else if count > limit {
            return Err(root.error(key, format!("more than the limit of {limit} {what}")));
        }
    }

    if let Some(name) = layer_names
        .iter()
        .find(|name| root.peek(["layers", name, "gates"], POSITIVE_COUNT).is_some())
    {
        let error =
            root.error(&(join("layers", name) + ".gates"), "is a number, and names are needed");
        return Err(error.help("name one for each task, such as `gates = [\"click\", \"buy\"]`"));
    }
    // Each gate of a layer is a layer too, after those of the file.
    let gates: Vec<_> = layer_names
        .iter()
        .enumerate()
        .flat_map(|(layer, name)| {
            let gates = root.peek(["layers", name, "gates"], List(Text)).unwrap_or_default();
            gates.into_iter().take(limits::LAYERS).enumerate().map(move |(gate, own)| Layer {
                name: format!("{name}.{own}"),
                kind: LayerKind::Gate { layer: Input::Layer(layer), gate },
            })
        })
        .collect();
    let mut names = declare_names(root, &declared, &dense, &layer_names, &gates)?;
    let mut layers = root.entries("layers", |name, entry| read_layer(name, entry, &mut names))?;
    names.read.extend(gates.iter().map(|gate| Input::Layer(owner(gate))));
    layers.extend(gates);
    let unread = |names: &Names, input| !names.read.contains(&input);
    let last: Vec<_> =
        (0..layers.len()).filter(|&index| unread(&names, Input::Layer(index))).collect();
    let last = if let [only] = last[..] { Some(&layers[only].name) } else { None };
    let tasks =
        root.entries("tasks", |name, entry| read_task(name, entry, &mut names, last, &task_names))?;
    check_conditions(root, &tasks)?;
    if let Some(kept) = &mut data.negatives_kept {
        kept.resolve(root, &tasks)?;
    }

    if tasks.iter().all(|task| task.loss_weight == 0.0) {
        return Err(root
            .error("tasks", "every `loss_weight` is 0, so nothing would be learnt")
            .help("raise one"));
    }

    let optimizer = root.table("optimizer", read_optimizers)?;
    let mut tables = Vec::new();
    let read: Vec<&Declared> = names.sparse_read.iter().map(|&index| &declared[index]).collect();
    let sparse = read.iter().map(|feature| {
        feature.resolve(
            &declared,
            (&defaults, optimizer.sparse),
            &server_towers,
            &mut tables,
            root.source,
        )
    });
    let sparse = sparse.collect::<Result<_>>()?;
    let idle_sparse = declared.iter().enumerate().filter(|(index, feature)| {
        unread(&names, Input::Sparse(*index)) && !read.iter().any(|other| other.builds_on(feature))
    });
    let idle_dense =
        dense.iter().enumerate().filter(|(index, _)| unread(&names, Input::Dense(*index)));
    let idle_layers =
        layers.iter().enumerate().filter(|(index, _)| unread(&names, Input::Layer(*index)));
    let key = |at: usize| match layer_names.get(at) {
        Some(name) => join("layers", name),
        None => join("layers", &layer_names[owner(&layers[at])]) + ".gates",
    };
    let mut idle = (idle_layers.map(|(at, layer)| (key(at), &layer.name)))
        .chain(idle_sparse.map(|(_, feature)| (feature.key.clone(), &feature.name)))
        .chain(idle_dense.map(|(_, feature)| (feature.key.clone(), &feature.name)));
    if let Some((key, name)) = idle.next() {
        let error = root.error(&key, format!("no layer or task uses `{name}`"));
        return Err(error.help(format!("add \"{name}\" to a layer's `inputs`, or remove it")));
    }

    if let Some((_, idle)) = (0..)
        .zip(&server_towers)
        .find(|(at, _)| tables.iter().all(|table| table.tower != Some(*at)))
    {
        let error =
            root.error(&idle.content.vector.key, format!("no feature uses `{}`", idle.name));
        return Err(error.help(format!(
            "give a sparse feature `server_tower = \"{}\"`, or remove it",
            idle.name
        )));
    }

    let train = root.table("train", |section| read_train(section, &data, &tasks))?;
    if matches!(optimizer.dense.rule, Rule::Ftrl { .. }) && train.mode.replicas().is_some() {
        let message = "\"ftrl\" makes each weight afresh from its own sums, and would undo what the other workers have learnt";
        return Err(root
            .error("optimizer.dense.type", message)
            .help("use \"adagrad\", or another `train.mode`"));
    }

    let optimizers = || tables.iter().flat_map(|table| &table.optimizer).chain([&optimizer.dense]);
    let ends_with_run =
        |own: &Optimizer| matches!(own.schedule.decay, Decay::Cosine { steps: None, .. });
    if (data.follow || data.command.is_some())
        && train.max_steps.is_none()
        && optimizers().any(ends_with_run)
    {
        let error = root.error(
            if data.follow { "data.follow" } else { "data.train" },
            "the run has no last step for a cosine schedule to end at",
        );
        return Err(error.help("give the schedule `decay_steps`"));
    }

    Ok(Model {
        optimizer,
        train,
        checkpoint: root.table("checkpoint", read_checkpoint)?,
        source: root.source.clone(),
        resolved: toml::Table::new(),
        name,
        seed,
        data,
        tables,
        sparse,
        dense,
        server_towers,
        layers,
        tasks,
    })
}

fn owner(gate: &Layer) -> usize {
    let LayerKind::Gate { layer: Input::Layer(layer), .. } = gate.kind else {
        unreachable!("a gate")
    };
    layer
}

/// A feature answers to its own name and, in a group, to the group's. So does a layer's gate.
fn declare_names(
    root: &Section,
    sparse: &[Declared],
    dense: &[Dense],
    layers: &[String],
    gates: &[Layer],
) -> Result<Names> {
    let mut names = Names::default();
    let sparse = sparse
        .iter()
        .enumerate()
        .map(|(index, feature)| (&feature.name, feature.key.clone(), Input::Sparse(index)));
    let dense = dense
        .iter()
        .enumerate()
        .map(|(index, feature)| (&feature.name, feature.key.clone(), Input::Dense(index)));
    let plain = layers
        .iter()
        .enumerate()
        .filter(|(index, _)| gates.iter().all(|gate| owner(gate) != *index));
    let plain = plain.map(|(index, name)| (name, join("layers", name), Input::Layer(index)));
    let gates = gates.iter().zip(layers.len()..);
    let layers = plain.chain(gates.map(|(gate, index)| {
        (&gate.name, join("layers", &layers[owner(gate)]), Input::Layer(index))
    }));
    for (name, key, input) in layers.chain(sparse).chain(dense) {
        let (_, entry) = key.split_once('.').expect("a key within a section");
        names.declare(entry, &key, input, root)?;
        names.declare(name, &key, input, root)?;
    }
    Ok(names)
}
