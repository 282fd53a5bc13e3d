//! `--init-from`: the settings that change what stored weights mean, and leave their shapes alone.

use std::collections::{BTreeSet, HashSet};

use xdl_spec::{Change, Dense, Input, Model, Sparse, Task};

use super::axes::Labelled;

/// A layer's keys that change what it computes from the same weights.
const LAYER_KEYS: [&str; 11] = [
    "type",
    "module",
    "args",
    "boundaries",
    "activation",
    "batch_norm",
    "l2_normalize",
    "pool",
    "softmax",
    "heads",
    "max_pool",
];
const TOWER_KEYS: [&str; 4] = ["scale", "offset", "activation", "l2_normalize"];

/// A changed setting that gives stored weights another meaning.
pub(crate) struct MeaningChange {
    pub key: String,
    /// The change in words, such as "was 1 and is now 2".
    pub change: String,
    pub subject: Subject,
}

/// What has another meaning. Positions are those in the old model.
#[derive(PartialEq)]
pub(crate) enum Subject {
    /// The ids of the table of this name.
    Table(String),
    /// What the layers that read a feature, or a layer with no weights, get from it.
    Input(Input),
    /// All weights of the layer or the server tower of this name.
    Weights(String),
    /// The outputs of this layer, which a task reads.
    Logits(usize),
}

/// Whether a parameter is one of a layer's or a tower's.
pub(crate) fn is_within(parameter: &str, owner: &str) -> bool {
    parameter.strip_prefix(owner).is_some_and(|rest| rest.starts_with('.'))
}

struct Comparison<'a> {
    old: &'a Model,
    new: &'a Model,
    /// The columns that each reads.
    columns: [HashSet<&'a String>; 2],
}

fn columns(model: &Model) -> HashSet<&String> {
    let sparse = model.sparse.iter().flat_map(|feature| &feature.columns);
    sparse.map(|column| &column.name).chain(model.dense.iter().map(|own| &own.column)).collect()
}

fn first_changed<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find(|(_, has_changed)| *has_changed).map(|(key, _)| key)
}

impl Comparison<'_> {
    /// A column that has only been renamed is in neither model beside its other name.
    fn is_another_column(&self, then: &String, now: &String) -> bool {
        then != now && (self.columns[0].contains(now) || self.columns[1].contains(then))
    }

    /// The entry of `[elapsed]` that makes the column in both models, if its `unit` has changed.
    fn rescaled_time(&self, column: &str) -> Option<String> {
        let then = self.old.elapsed.iter().find(|elapsed| elapsed.name == column)?;
        let now = self.new.elapsed.iter().find(|elapsed| elapsed.name == column)?;
        (then.unit_seconds != now.unit_seconds).then(|| now.entry())
    }

    fn dense(&self, then: &Dense, now: &Dense) -> Option<&'static str> {
        let are_images = then.shape.len() > 1 && now.shape.len() > 1;
        first_changed([
            ("column", self.is_another_column(&then.column, &now.column)),
            ("transform", then.transform != now.transform),
            ("scale", then.scale != now.scale),
            ("offset", then.offset != now.offset),
            ("default", then.default != now.default),
            ("shape", are_images && then.shape != now.shape),
        ])
    }

    /// The key by which the same id stands for something else.
    fn ids(&self, then: &Sparse, now: &Sparse) -> Option<&'static str> {
        let pairs = || then.columns.iter().zip(&now.columns);
        let key = first_changed([
            ("cross", then.columns.len() != now.columns.len()),
            ("column", pairs().any(|(then, now)| self.is_another_column(&then.name, &now.name))),
            ("boundaries", pairs().any(|(then, now)| then.boundaries != now.boundaries)),
        ]);
        key.map(|key| if now.columns.len() > 1 { "cross" } else { key })
    }

    /// The key by which the same rows make another vector.
    fn vector(&self, then: &Sparse, now: &Sparse) -> Option<&'static str> {
        let is_weighted =
            |feature: &Sparse| feature.columns.iter().any(|own| own.weight_column.is_some());
        first_changed([
            ("share", self.old.tables[then.table].name != self.new.tables[now.table].name),
            ("pool", then.pooling != now.pooling),
            ("weight_column", is_weighted(then) != is_weighted(now)),
        ])
    }

    fn task(&self, then: &Task, now: &Task) -> Option<&'static str> {
        let given_then = then.given.map(|given| &self.old.tasks[given].name);
        let given_now = now.given.map(|given| &self.new.tasks[given].name);
        let key = first_changed([
            ("loss", then.loss != now.loss),
            ("given", given_then != given_now),
            ("output_scale", then.output_scale != now.output_scale),
            ("output_offset", then.output_offset != now.output_offset),
        ]);
        let reads_same_layer = self.old.layers[then.input].name == self.new.layers[now.input].name;
        if reads_same_layer { key } else { None }
    }
}

pub(crate) fn shifts(old: &Model, new: &Model, stored: &[Labelled]) -> Vec<MeaningChange> {
    let compare = Comparison { old, new, columns: [old, new].map(columns) };
    let changes = new.changes_since(old);
    let change = |key: &str| changes.iter().find(|change| change.key == key);
    let mut shifts = Vec::new();
    let mut note = |entry: &str, key: Option<&str>, subject| {
        let Some(key) = key.map(|key| format!("{entry}.{key}")) else { return };
        let change = change(&key).map_or("has changed".into(), Change::to_string);
        shifts.push(MeaningChange { key, change, subject });
    };
    let changed_among = |entry: &str, keys: &[&'static str]| {
        let has_changed = |key: &String| changes.iter().any(|change| change.is_within(key));
        keys.iter().copied().find(|key| has_changed(&format!("{entry}.{key}")))
    };
    for (at, then) in old.dense.iter().enumerate() {
        if let Some(now) = new.dense.iter().find(|now| now.name == then.name) {
            note(&now.key, compare.dense(then, now), Subject::Input(Input::Dense(at)));
            if let Some(entry) = compare.rescaled_time(&now.column) {
                note(&entry, Some("unit"), Subject::Input(Input::Dense(at)));
            }
        }
    }
    for (at, then) in old.sparse.iter().enumerate() {
        let Some(now) = new.sparse.iter().find(|now| now.name == then.name) else { continue };
        let input = || Subject::Input(Input::Sparse(at));
        let owns_table = old.tables[then.table].name == then.name;
        let of_ids = || if owns_table { Subject::Table(then.name.clone()) } else { input() };
        note(&now.key, compare.ids(then, now), of_ids());
        if let Some(entry) = now.columns.iter().find_map(|own| compare.rescaled_time(&own.name)) {
            note(&entry, Some("unit"), of_ids());
        }
        note(&now.key, compare.vector(then, now), input());
    }
    for then in &old.item_features {
        let Some(now) = new.item_features.iter().find(|now| now.name == then.name) else {
            continue;
        };
        let key = compare.ids(then, now).or_else(|| compare.vector(then, now));
        note(&now.key, key, Subject::Table(old.tables[then.table].name.clone()));
    }
    for (at, layer) in old.layers.iter().enumerate() {
        let entry = format!("layers.{}", layer.name);
        let subject = if stored.iter().any(|(own, _)| is_within(&own.name, &layer.name)) {
            Subject::Weights(layer.name.clone())
        } else {
            Subject::Input(Input::Layer(at))
        };
        note(&entry, changed_among(&entry, &LAYER_KEYS), subject);
    }
    for tower in &old.server_towers {
        let entry = &tower.content.vector.key;
        note(entry, changed_among(entry, &TOWER_KEYS), Subject::Weights(entry.clone()));
    }
    for then in &old.tasks {
        if let Some(now) = new.tasks.iter().find(|now| now.name == then.name) {
            note(
                &format!("tasks.{}", now.name),
                compare.task(then, now),
                Subject::Logits(then.input),
            );
        }
    }
    shifts
}

/// The nearest layers with weights, from `first` on by way of `next`.
fn nearest_weighted(
    first: Vec<usize>,
    has_weights: impl Fn(usize) -> bool,
    next: impl Fn(usize) -> Vec<usize>,
) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    let mut open = first;
    while let Some(layer) = open.pop() {
        if seen.insert(layer) && !has_weights(layer) {
            open.extend(next(layer));
        }
    }
    seen.into_iter().filter(|&layer| has_weights(layer)).collect()
}

impl MeaningChange {
    /// The name of the feature or the layer whose values have another meaning.
    pub fn input<'a>(&self, old: &'a Model) -> Option<&'a str> {
        match self.subject {
            Subject::Input(input) => Some(old.name_of(input)),
            _ => None,
        }
    }

    /// The names that `train.reset` must have for it. `is_kept` and `is_reset` are asked about
    /// parameters.
    pub fn resets(
        &self,
        old: &Model,
        stored: &[Labelled],
        is_kept: impl Fn(&str) -> bool,
        is_reset: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let within = |owner: &str| -> Vec<&Labelled> {
            stored.iter().filter(|(parameter, _)| is_within(&parameter.name, owner)).collect()
        };
        let has_weights = |layer: usize| !within(&old.layers[layer].name).is_empty();
        let if_kept = |owner: &str| {
            let has_kept = within(owner).iter().any(|(parameter, _)| is_kept(&parameter.name));
            has_kept.then(|| owner.to_owned())
        };
        match self.subject {
            Subject::Table(ref name) => vec![name.clone()],
            Subject::Weights(ref owner) => if_kept(owner).into_iter().collect(),
            Subject::Input(input) => {
                let readers = |input: Input| -> Vec<usize> {
                    let reads = |&layer: &usize| old.layers[layer].kind.inputs().contains(&input);
                    (0..old.layers.len()).filter(reads).collect()
                };
                let name = old.name_of(input);
                let reset_for = |layer: usize| {
                    // Where a layer's weights for the input can be told apart, only those must go.
                    let mut own = within(&old.layers[layer].name);
                    own.retain(|(_, axes)| {
                        axes.iter().flatten().flat_map(|label| &label.names).any(|own| own == name)
                    });
                    if own.is_empty() {
                        return if_kept(&old.layers[layer].name);
                    }
                    own.iter()
                        .any(|(parameter, _)| !is_reset(&parameter.name))
                        .then(|| name.to_owned())
                };
                let next = |layer| readers(Input::Layer(layer));
                let layers = nearest_weighted(readers(input), has_weights, next);
                layers.into_iter().filter_map(reset_for).collect()
            }
            Subject::Logits(layer) => {
                let sources = |layer: usize| {
                    let inputs = old.layers[layer].kind.inputs().into_iter();
                    let layers = inputs.filter_map(|input| match input {
                        Input::Layer(layer) => Some(layer),
                        _ => None,
                    });
                    layers.collect()
                };
                let last_product = |layer: usize| {
                    let own = within(&old.layers[layer].name);
                    let mut matrices =
                        own.iter().filter(|(parameter, _)| parameter.shape.len() > 1);
                    if_kept(matrices.next_back()?.0.name.rsplit_once('.')?.0)
                };
                let layers = nearest_weighted(vec![layer], has_weights, sources);
                layers.into_iter().filter_map(last_product).collect()
            }
        }
    }
}
