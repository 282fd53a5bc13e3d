//! Reads a model file from the top, and checks its sections against each other.

use std::fs::File;
use std::io::Read as _;
use std::path::Path;

use crate::checkpoint::{CheckpointKeys, read_checkpoint};
use crate::data::{Data, DataKeys, read_data};
use crate::dense::{DenseKeys, read_dense};
use crate::elapsed::{ElapsedKeys, read_elapsed};
use crate::error::{Error, Result};
use crate::gate::{GateKeys, check_gate, read_gate};
use crate::keys::{
    Conditional, Defaulted, OptionalEntries, OptionalSubtable, RequiredEntries, Subtable, keys,
};
use crate::kinds::{ANY_COUNT, Text};
use crate::layer_keys::{LayerKeys, find_gates, read_layer};
use crate::limits;
use crate::lookups::{LookupKeys, read_lookup};
use crate::mode::check_overlap;
use crate::model::{Model, code_key};
use crate::model_file::ModelFile;
use crate::names::Names;
use crate::optimizer::{Decay, Optimizer, Optimizers, OptimizersKeys, Rule, read_optimizers};
use crate::recommending::check_recommending;
use crate::resolve::{Resolver, refuse_unused_towers};
use crate::section::{Read, Section};
use crate::sparse::{SparseKeys, read_sparse};
use crate::tables::{SettingKeys, Settings, Table};
use crate::tasks::{TaskKeys, check_conditions, check_loss_weights, read_task};
use crate::times::{TimeKeys, TimeScales, read_time};
use crate::towers::{ServerTowerKeys, read_server_tower};
use crate::train::{Train, TrainKeys, read_train};

keys! {
    /// The keys at the top of the file.
    struct ModelKeys {
        /// Names the run's folder
        name: Conditional<String> = Text;
        /// Of first weights, shuffling and dropout
        seed: Defaulted<usize> = ANY_COUNT, default 1;
        /// What to read
        data: Subtable<DataKeys>;
        /// Side tables, joined to the data by a key
        lookups: OptionalEntries<LookupKeys>;
        /// Columns that hold the time between two others
        elapsed: OptionalEntries<ElapsedKeys>;
        /// What the numbers of time columns count
        times: OptionalEntries<TimeKeys>;
        /// Ids, each with a row of its own
        sparse: OptionalEntries<SparseKeys>;
        /// Numbers, or lists of one length
        dense: OptionalEntries<DenseKeys>;
        /// Defaults for all tables
        tables: Subtable<SettingKeys>;
        /// Networks that run on the model servers
        server_towers: OptionalEntries<ServerTowerKeys>;
        /// A graph by name, in any order
        layers: RequiredEntries<LayerKeys>;
        /// What is predicted
        tasks: RequiredEntries<TaskKeys>;
        /// How weights are updated
        optimizer: Subtable<OptimizersKeys>;
        /// How long, and how workers cooperate
        train: Subtable<TrainKeys>;
        /// When to save
        checkpoint: Subtable<CheckpointKeys>;
        /// Which checkpoints of a followed run or a warm start are fit to serve
        gate: OptionalSubtable<GateKeys>;
    }
}

impl Model {
    /// Reads a model file. Each of `overrides` is `KEY=VALUE`.
    pub fn load(file: &Path, overrides: &[String]) -> Result<Model> {
        Model::parse(&read_text(file)?, file, overrides)
    }

    /// Reads a model file's text. `file` is where relative paths start, and what errors name.
    pub fn parse(text: &str, file: &Path, overrides: &[String]) -> Result<Model> {
        let file = ModelFile::parse(text, file, overrides)?;
        let Read { parsed, resolved } = Section::read_file(&file, read_model)?;
        Ok(Model { resolved, ..parsed })
    }
}

fn read_text(path: &Path) -> Result<String> {
    let fail = |message: String| Error::at(path.display().to_string(), message);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::MODEL_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fail(format!("cannot read the model file: {error}")))?;
    if bytes.len() as u64 > limits::MODEL_FILE_BYTES {
        let limit_mib = limits::MODEL_FILE_BYTES >> 20;
        return Err(fail(format!("the model file is larger than the limit of {limit_mib} MiB")));
    }
    String::from_utf8(bytes).map_err(|error| {
        fail(format!("the model file is not UTF-8 text: {error}")).help("save it as UTF-8")
    })
}

fn read_model(root: &mut Section<ModelKeys>) -> Result<Model> {
    let file = root.file();
    root.refuse_undeclared()?;
    let layer_names = root.entry_names(ModelKeys::layers());
    let task_names = root.entry_names(ModelKeys::tasks());

    let name = read_name(root)?;
    let seed = root.get(ModelKeys::seed())? as u64;
    let mut data = root.table(ModelKeys::data(), |data| read_data(data, task_names.len()))?;

    // A resolved file has these sections only if the model file has.
    let mut lookups = Vec::new();
    if root.has("lookups") {
        lookups = root.entries(ModelKeys::lookups(), read_lookup)?;
    }
    let mut elapsed = Vec::new();
    if root.has("elapsed") {
        elapsed = root.entries(ModelKeys::elapsed(), read_elapsed)?;
    }
    let mut times = TimeScales::new();
    if root.has("times") {
        times.extend(root.column_entries(ModelKeys::times(), read_time)?);
    }
    check_count(file, "lookups", "lookups", lookups.len(), limits::LOOKUPS)?;
    check_count(file, "elapsed", "columns", elapsed.len(), limits::FEATURES)?;

    let mut features_left = limits::FEATURES;
    let declared = root
        .entries(ModelKeys::sparse(), |name, entry| read_sparse(name, entry, &mut features_left))?
        .concat();
    let dense = root
        .entries(ModelKeys::dense(), |name, entry| read_dense(name, entry, &mut features_left))?
        .concat();
    let table_defaults = root.table(ModelKeys::tables(), Settings::read_defaults)?;
    // Most models have no server tower, and their resolved files do not have the section.
    let mut server_towers = Vec::new();
    if root.has("server_towers") {
        server_towers = root.entries(ModelKeys::server_towers(), read_server_tower)?;
    }
    FEATURES.check(file, declared.len() + dense.len())?;
    LAYERS.check(file, layer_names.len())?;
    TASKS.check(file, task_names.len())?;

    let gates = find_gates(file, &layer_names)?;
    let mut names = Names::new(file, &declared, &dense, &layer_names, &gates)?;
    let mut layers =
        root.entries(ModelKeys::layers(), |name, entry| read_layer(name, entry, &mut names))?;
    for gate in &gates {
        layers.push(gate.to_layer());
    }
    let last_layer = names.only_unread_layer(&layers);
    let tasks = root.entries(ModelKeys::tasks(), |name, entry| {
        read_task(name, entry, &mut names, last_layer, &task_names)
    })?;
    check_conditions(file, &tasks)?;
    if let Some(kept) = &mut data.negatives_kept {
        kept.resolve_label(file, &tasks)?;
    }
    check_loss_weights(file, &tasks)?;

    let optimizer = root.table(ModelKeys::optimizer(), read_optimizers)?;
    let resolver = Resolver {
        file,
        declared: &declared,
        defaults: &table_defaults,
        optimizer: optimizer.sparse,
        towers: &server_towers,
    };
    let mut tables = Vec::new();
    let mut sparse = Vec::new();
    for feature in names.sparse_read() {
        sparse.push(resolver.resolve(feature, &mut tables)?);
    }
    let mut item_features = Vec::new();
    for feature in names.item_features() {
        item_features.push(resolver.resolve(feature, &mut tables)?);
    }
    names.refuse_unused(file, &layers)?;
    refuse_unused_towers(file, &server_towers, &tables)?;

    let code_key = code_key(&layers, &tasks);
    let train =
        root.table(ModelKeys::train(), |train| read_train(train, &data, &tasks, code_key))?;
    check_dense_rule(file, &optimizer.dense, &train)?;
    check_schedules(file, &optimizer, &tables, &data, &train)?;
    check_overlap(file, train.mode, &data, &server_towers)?;
    let checkpoint = root.table(ModelKeys::checkpoint(), read_checkpoint)?;
    let gate = root.optional_table(ModelKeys::gate(), read_gate)?.unwrap_or_default();
    check_gate(file, &gate, &data, &train)?;

    let model = Model {
        name,
        seed,
        data,
        lookups,
        elapsed,
        times,
        tables,
        sparse,
        item_features,
        dense,
        server_towers,
        layers,
        tasks,
        optimizer,
        train,
        checkpoint,
        gate,
        file: file.clone(),
        resolved: toml::Table::new(),
    };
    check_recommending(&model)?;
    Ok(model)
}

fn read_name(root: &mut Section<ModelKeys>) -> Result<String> {
    let is_allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let default = match root.file().path.file_stem() {
        Some(stem) => stem.to_string_lossy().replace(|c| !is_allowed(c), "-"),
        None => "model".to_owned(),
    };
    let name = root.get(ModelKeys::name().or(default))?;
    if name.len() > 200 || !name.chars().all(is_allowed) {
        let message = "names a folder, so it may hold up to 200 letters, digits, `_`, `-` and `.`";
        return Err(root.error("name", message));
    }
    Ok(name)
}

/// Something of which a model has at least one.
struct Part {
    key: &'static str,
    plural: &'static str,
    limit: usize,
    example: &'static str,
}

const FEATURES: Part = Part {
    key: "sparse",
    plural: "features",
    limit: limits::FEATURES,
    example: "[sparse] user_id = { dim = 16 }",
};
const LAYERS: Part = Part {
    key: "layers",
    plural: "layers",
    limit: limits::LAYERS,
    example: "[layers.logit] with type = \"mlp\"",
};
const TASKS: Part = Part {
    key: "tasks",
    plural: "tasks",
    limit: limits::LAYERS,
    example: "[tasks.click] with label = \"label\"",
};

impl Part {
    fn check(&self, file: &ModelFile, count: usize) -> Result<()> {
        let Part { key, plural, limit, example } = *self;
        if count == 0 {
            let error = file.error(key, format!("the model has no {plural}"));
            return Err(error.help(format!("add one, such as {example}")));
        }
        check_count(file, key, plural, count, limit)
    }
}

fn check_count(
    file: &ModelFile,
    key: &str,
    plural: &str,
    count: usize,
    limit: usize,
) -> Result<()> {
    if count > limit {
        return Err(file.error(key, format!("more than the limit of {limit} {plural}")));
    }
    Ok(())
}

/// Refuses FTRL where each worker trains dense weights of its own.
fn check_dense_rule(file: &ModelFile, dense: &Optimizer, train: &Train) -> Result<()> {
    if matches!(dense.rule, Rule::Ftrl { .. }) && train.mode.replicas().is_some() {
        let message = "\"ftrl\" recomputes each weight from its own sums, and would undo what \
                       the other workers have learnt";
        let error = file.error("optimizer.dense.type", message);
        return Err(error.help("use \"adagrad\", or another `train.mode`"));
    }
    Ok(())
}

/// Refuses a schedule that lasts to the run's end, if nothing says when that is.
fn check_schedules(
    file: &ModelFile,
    optimizers: &Optimizers,
    tables: &[Table],
    data: &Data,
    train: &Train,
) -> Result<()> {
    let has_last_step = train.max_steps.is_some() || (!data.follow && data.command.is_none());
    let ends_with_run = |optimizer: &Optimizer| {
        matches!(optimizer.schedule.decay, Decay::Cosine { steps: None, .. })
    };
    let needs_last_step = ends_with_run(&optimizers.dense)
        || tables.iter().flat_map(|table| &table.optimizer).any(ends_with_run);
    if needs_last_step && !has_last_step {
        let key = if data.follow { "data.follow" } else { "data.train" };
        let error = file.error(key, "the run has no last step for a cosine schedule to end at");
        return Err(error.help("give the schedule `decay_steps`"));
    }
    Ok(())
}
