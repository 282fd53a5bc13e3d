//! `--init-from`: which of another run's weights a model keeps, and where they go.

use std::collections::{HashMap, HashSet, VecDeque};

use glob::Pattern;
use xdl_batch::Precision;
use xdl_checkpoint::Checkpoint;
use xdl_optim::{State, states};
use xdl_spec::{Model, Optimizer, nearest};
use xdl_tower::{Graph, Label, Parameter};

use crate::files::stored_precision;
use crate::load::{Tensors, incomplete};
use crate::{DenseWeights, Error};

#[derive(Default)]
pub struct Inheritance {
    /// For each table that is kept: its stored precision, and whether its optimiser state is kept too.
    pub(crate) tables: Vec<Option<(Precision, bool)>>,
    dense: HashMap<String, Places>,
    keeps_dense_state: bool,
    pub kept: Vec<String>,
    pub added: Vec<String>,
    pub dropped: Vec<String>,
}

/// For each row and each column of a parameter, the stored one that it takes; and the stored shape.
struct Places([Vec<Option<usize>>; 2], [usize; 2]);

type Labelled = (Parameter, [Vec<Label>; 2]);

/// The network's, and then the server towers'.
fn parameters(model: &Model, graph: &Graph) -> Vec<Labelled> {
    let of = |model: &Model, graph: &Graph| -> Vec<Labelled> {
        let labels = graph.labels(model).into_iter().map(|axes| axes.map(|labels| labels.to_vec()));
        graph.parameters().iter().cloned().zip(labels).collect()
    };
    let towers = model.server_towers.iter().zip(&graph.server_towers);
    of(model, graph)
        .into_iter()
        .chain(towers.flat_map(|(tower, graph)| of(&model.of_server_tower(tower), graph)))
        .collect()
}

/// Along one axis: the stored place of each new one, the labels that are new, and those left over.
fn align<'a>(new: &'a [Label], old: &'a [Label]) -> (Vec<Option<usize>>, [Vec<&'a Label>; 2]) {
    let (mut starts, mut next) = (HashMap::<_, VecDeque<usize>>::new(), 0);
    for label in old {
        starts.entry(label).or_default().push_back(next);
        next += label.width;
    }
    let (mut places, mut added) = (Vec::new(), Vec::new());
    for label in new {
        let start = starts.get_mut(label).and_then(VecDeque::pop_front);
        places.extend((0..label.width).map(|at| Some(start? + at)));
        added.extend(start.is_none().then_some(label));
    }
    (places, [added, old.iter().filter(|label| !starts[label].is_empty()).collect()])
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut seen = HashSet::new();
    names
        .into_iter()
        .filter(|name| seen.insert(*name))
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Those of the labels' names that no label of the `other` side has, or else all of them.
fn telling<'a>(labels: &[&'a Label], other: &[Vec<Label>; 2]) -> Vec<&'a String> {
    let known: HashSet<_> = other.iter().flatten().flat_map(|label| &label.names).collect();
    let all = || labels.iter().flat_map(|label| &label.names);
    let own: Vec<_> = all().filter(|name| !known.contains(name)).collect();
    if own.is_empty() { all().collect() } else { own }
}

/// How the feature that owns a table makes its ids: the boundaries of each column that it crosses.
fn id_rule<'a>(model: &'a Model, table: &str) -> Option<Vec<&'a Option<Vec<f64>>>> {
    let owner = model.sparse.iter().find(|feature| feature.name == table)?;
    Some(owner.columns.iter().map(|column| &column.boundaries).collect())
}

/// The globs of `train.reset`.
struct Resets {
    globs: Vec<Pattern>,
    /// What is dropped although none names it, by the name that would do.
    lacking: Vec<String>,
}

/// A name stands for all that lie within it: `fields` for `fields.C1`, and `logit` for `logit.0.bias`.
fn matches(glob: &Pattern, name: &str) -> bool {
    std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0))
        .any(|name| glob.matches(name) || glob.as_str() == name)
}

impl Resets {
    fn has(&self, name: &str) -> bool {
        self.globs.iter().any(|glob| matches(glob, name))
    }

    fn require(&mut self, name: &str) {
        self.lacking.extend((!self.has(name)).then(|| name.to_owned()));
    }
}

impl Inheritance {
    pub fn new(
        model: &Model,
        graph: &Graph,
        origin: &Checkpoint,
    ) -> Result<Inheritance, xdl_spec::Error> {
        let unreadable = |error| {
            model.error(
                "train.init_from",
                format!("the model in {} does not read: {error}", origin.folder),
            )
        };
        let old =
            Model::parse(&origin.manifest.model, "model.toml".as_ref(), &[]).map_err(unreadable)?;
        let stored = parameters(&old, &xdl_tower::compile(&old).map_err(unreadable)?);
        let glob = |text: &String| {
            Pattern::new(text).map_err(|error| {
                model.error("train.reset", format!("\"{text}\" is not a glob: {}", error.msg))
            })
        };
        let mut resets = Resets {
            globs: model.train.reset.iter().map(glob).collect::<Result<_, _>>()?,
            lacking: Vec::new(),
        };
        let names = old
            .tables
            .iter()
            .map(|table| &table.name)
            .chain(stored.iter().map(|(parameter, _)| &parameter.name));
        let names: Vec<_> = names
            .chain(
                stored.iter().flat_map(|(_, axes)| axes).flatten().flat_map(|label| &label.names),
            )
            .collect();
        if let Some(idle) =
            resets.globs.iter().find(|glob| !names.iter().any(|name| matches(glob, name)))
        {
            let near = nearest(
                idle.as_str(),
                names
                    .iter()
                    .flat_map(|name| [name.as_str()].into_iter().chain(name.split('.').next())),
            );
            let error = model.error(
                "train.reset",
                format!("\"{idle}\" names no table, layer or feature of {}", origin.folder),
            );
            return Err(error.help(
                near.map_or("remove it".into(), |near| format!("did you mean \"{near}\"?")),
            ));
        }

        let has_weights = |glob: &&Pattern| {
            let tables = old.tables.iter().map(|table| &table.name);
            tables
                .chain(stored.iter().map(|(parameter, _)| &parameter.name))
                .any(|name| matches(glob, name))
        };
        let features = model.dense.iter().map(|own| (&own.name, own.width, None));
        let features = features.chain(
            model.sparse.iter().map(|own| (&own.name, None, Some(&model.tables[own.table]))),
        );
        for (name, width, table) in features {
            let stays = old.dense.iter().any(|own| (&own.name, own.width) == (name, width))
                || old
                    .sparse
                    .iter()
                    .any(|own| own.name == *name && Some(&old.tables[own.table]) == table);
            let is_rewired = || {
                parameters(model, graph)
                    .iter()
                    .map(|(_, axes)| axes)
                    .ne(stored.iter().map(|(_, axes)| axes))
            };
            if resets.globs.iter().filter(|glob| !has_weights(glob)).any(|glob| matches(glob, name))
                && stays
                && !is_rewired()
            {
                let error = model.error(
                    "train.reset",
                    format!("`{name}` has no weights of its own, and no layer has dropped it"),
                );
                return Err(error.help("name the layers that read it"));
            }
        }

        let is_export = origin.manifest.export.is_some();
        let layout = |optimizer: Option<Optimizer>, dim| -> Vec<_> {
            let all = optimizer.into_iter().flat_map(|optimizer| states(&optimizer.rule));
            all.map(|state: State| (state.name, state.width(dim))).collect()
        };
        let mut all = Inheritance::default();
        for table in &model.tables {
            let is_same = |other: &&xdl_spec::Table| {
                (&other.name, other.dim, other.tower, table.tower)
                    == (&table.name, table.dim, None, None)
                    && id_rule(&old, &table.name)
                        .zip(id_rule(model, &table.name))
                        .is_none_or(|(then, now)| then == now)
            };
            let before = old.tables.iter().find(is_same).filter(|_| !resets.has(&table.name));
            let stored = before.map(|before| {
                let [then, now] = [before, table].map(|table| layout(table.optimizer, table.dim));
                all.note_state(&format!("table {}", table.name), &then, &now, is_export);
                (stored_precision(&origin.manifest, before), then == now && !is_export)
            });
            all.tables.push(stored);
            if table.tower.is_none() {
                if before.is_some() { &mut all.kept } else { &mut all.added }
                    .push(format!("table {}", table.name));
            }
        }
        for table in old.tables.iter().filter(|table| table.tower.is_none()) {
            if !model
                .tables
                .iter()
                .zip(&all.tables)
                .any(|(own, kept)| own.name == table.name && kept.is_some())
            {
                resets.require(&table.name);
                all.dropped.push(format!("table {}", table.name));
            }
        }
        let [then, now] = [&old, model].map(|model| layout(Some(model.optimizer.dense), 1));
        all.note_state("the dense weights", &then, &now, is_export);
        all.keeps_dense_state = then == now && !is_export;
        all.place_dense(parameters(model, graph), &stored, &old, &mut resets);
        if resets.lacking.is_empty() {
            return Ok(all);
        }
        let lacking = listed(&resets.lacking);
        let error = model.error(
            "train.init_from",
            format!("the model has no place for what {} has learnt for {lacking}", origin.folder),
        );
        Err(error.help(format!(
            "put the model back, or drop that with --reset {}",
            lacking.replace(", ", " --reset ")
        )))
    }

    fn note_state(
        &mut self,
        of: &str,
        then: &[(&str, usize)],
        now: &[(&str, usize)],
        is_export: bool,
    ) {
        if then != now || is_export {
            self.dropped.extend(
                (!then.is_empty() && !is_export).then(|| format!("optimiser state of {of}")),
            );
            self.added.extend((!now.is_empty()).then(|| format!("optimiser state of {of}")));
        }
    }

    fn place_dense(
        &mut self,
        new: Vec<Labelled>,
        stored: &[Labelled],
        old: &Model,
        resets: &mut Resets,
    ) {
        let by_name: HashMap<_, _> =
            stored.iter().map(|(parameter, axes)| (&parameter.name, axes)).collect();
        // A feature's columns go with its table.
        let table_of = |name: &String| {
            let feature = old.sparse.iter().find(|feature| feature.name == *name);
            feature.map_or(name.clone(), |feature| old.tables[feature.table].name.clone())
        };
        for (Parameter { name, .. }, axes) in new {
            let before = by_name.get(&name).filter(|_| !resets.has(&name));
            let aligned = before
                .map(|before| (*before, [0, 1].map(|axis| align(&axes[axis], &before[axis]))));
            let overlaps =
                |(places, _): &(Vec<Option<usize>>, _)| places.iter().any(Option::is_some);
            let Some((before, [rows, columns])) =
                aligned.filter(|(_, both)| both.iter().all(overlaps))
            else {
                self.added.push(name);
                continue;
            };
            let [added, dropped] =
                [0, 1].map(|side| [&rows.1[side][..], &columns.1[side]].concat());
            let unnamed: Vec<_> = dropped
                .iter()
                .copied()
                .filter(|label| {
                    !label.names.iter().any(|name| resets.has(name) || resets.has(&table_of(name)))
                })
                .collect();
            resets.lacking.extend(telling(&unnamed, &axes).into_iter().cloned());
            if !added.is_empty() {
                self.added
                    .push(format!("{name} for {}, as zeros", listed(telling(&added, before))));
            }
            if !dropped.is_empty() {
                self.dropped.push(format!("{name} for {}", listed(telling(&dropped, &axes))));
            }
            let shape = [0, 1].map(|axis| before[axis].iter().map(|label| label.width).sum());
            self.dense.insert(name.clone(), Places([rows.0, columns.0], shape));
            self.kept.push(name);
        }
        for (Parameter { name, .. }, _) in
            stored.iter().filter(|(stored, _)| !self.dense.contains_key(&stored.name))
        {
            if !resets.has(name) {
                resets.require(name.rsplit_once('.').map_or(name, |(owner, _)| owner));
            }
            self.dropped.push(name.clone());
        }
    }

    pub(crate) fn load_dense<'a>(
        &self,
        origin: &Checkpoint,
        all: impl IntoIterator<Item = &'a mut DenseWeights>,
    ) -> Result<(), Error> {
        let mut tensors = Tensors::read(origin)?;
        all.into_iter().try_for_each(|dense| {
            dense.set(|parameter, name, state| {
                let places = self
                    .dense
                    .get(&parameter.name)
                    .filter(|_| state.is_none() || self.keeps_dense_state);
                let Some(Places([rows, columns], [height, width])) = places else {
                    return Ok(None);
                };
                let stored =
                    tensors.take(name, height * width).ok_or_else(|| incomplete(origin, name))?;
                let value = |row: &Option<usize>, column: &Option<usize>| match row.zip(*column) {
                    Some((row, column)) => stored[row * width + column],
                    None => state.map_or(0.0, |state| state.initial),
                };
                Ok(Some(
                    rows.iter()
                        .flat_map(|row| columns.iter().map(|column| value(row, column)))
                        .collect(),
                ))
            })
        })
    }
}
