//! A warm start (`--init-from`): which of another run's weights a model keeps, and where they go.

mod ages;
mod axes;
mod meanings;
mod resets;

use std::collections::{HashMap, HashSet};

use xdl_checkpoint::{Checkpoint, OptimizerStart, OptimizerStarts, Stretch};
use xdl_graph::Parameter;
use xdl_graph::passes::AxisPart;
use xdl_optim::states;
use xdl_spec::{Input, Model, Optimizer, Schedule};
use xdl_weights::{
    DenseWeights, Error, StoredAs, TensorKind, Tensors, incomplete, stored_precision,
};

use self::axes::{Alignment, Labelled, align, distinguishing_names, listed, parameters};
use self::meanings::{MeaningChange, Subject, is_within};
use self::resets::Resets;

const DENSE: &str = "the dense weights";

#[derive(Default)]
pub struct Inheritance {
    /// For each table that is kept: how the checkpoint holds it.
    pub(crate) tables: Vec<Option<StoredAs>>,
    dense: HashMap<String, Places>,
    pub(crate) keeps_dense_state: bool,
    pub starts: OptimizerStarts,
    pub kept: Vec<String>,
    pub added: Vec<String>,
    pub dropped: Vec<String>,
}

/// Where a parameter's values are in the stored parameter of its name.
struct Places {
    /// For each row and each column, the stored one that it takes.
    axes: [Vec<Option<usize>>; 2],
    stored_shape: [usize; 2],
}

impl Inheritance {
    pub fn new(model: &Model, origin: &Checkpoint) -> Result<Inheritance, xdl_spec::Error> {
        let unreadable = |error| {
            model.error(
                "train.init_from",
                format!("the model in {} does not read: {error}", origin.folder),
            )
        };
        let old = Model::parse_stored(&origin.manifest.model, "model.toml".as_ref())
            .map_err(unreadable)?;
        let stored = parameters(&old).map_err(unreadable)?;
        let shifts = meanings::shifts(&old, model, &stored);
        let new = parameters(model)?;
        let mut resets = Resets::new(model, &old, &stored, origin)?;
        resets.refuse_idle_features(model, &old, &new, &stored, &shifts)?;

        let is_export = origin.manifest.export.is_some();
        let step = origin.manifest.step;
        let before = origin.manifest.origin.as_ref().map(|origin| origin.starts.clone());
        let before = before.unwrap_or_default();
        let mut all = Inheritance::default();
        for table in &model.tables {
            let has_other_ids =
                shifts.iter().any(|shift| shift.subject == Subject::Table(table.name.clone()));
            let is_same = |other: &&xdl_spec::Table| {
                (&other.name, other.dim, other.tower, table.tower)
                    == (&table.name, table.dim, None, None)
            };
            let starts_afresh = has_other_ids || resets.has(&table.name);
            let stored = if starts_afresh { None } else { old.tables.iter().find(is_same) };
            let of = format!("table {}", table.name);
            let mut kept = None;
            if let Some(stored) = stored {
                let optimizers = [stored.optimizer, table.optimizer];
                let keeps_state = all.keeps_state(&of, optimizers, table.dim, is_export);
                if keeps_state {
                    kept = stored.optimizer;
                }
                let precision = stored_precision(&origin.manifest, stored);
                all.tables.push(Some(StoredAs { precision, with_state: keeps_state }));
            } else {
                all.tables.push(None);
            }
            if table.tower.is_some() {
                continue;
            }
            if stored.is_some() {
                all.kept.push(of.clone());
            } else {
                all.added.push(of.clone());
            }
            if let Some(optimizer) = &table.optimizer {
                let kept = kept.map(|kept| (kept, before.table(&table.name)));
                let start = all.start(&of, optimizer, kept, step);
                if start != OptimizerStart::default() {
                    all.starts.tables.insert(table.name.clone(), start);
                }
            }
        }
        let is_kept = |name: &String| {
            let mut tables = model.tables.iter().zip(&all.tables);
            tables.any(|(own, kept)| own.name == *name && kept.is_some())
        };
        let mut gone: Vec<_> = old.tables.iter().filter(|table| table.tower.is_none()).collect();
        gone.retain(|table| !is_kept(&table.name));
        // Nothing has been learnt about the rows of a table that starts afresh.
        let is_moot = |shift: &MeaningChange| match shift.subject {
            Subject::Input(Input::Sparse(feature)) => {
                let name = &old.sparse[feature].name;
                let own = model.sparse.iter().find(|own| own.name == *name);
                let table = own.map(|own| &model.tables[own.table]);
                table.is_some_and(|table| table.tower.is_none() && !is_kept(&table.name))
            }
            _ => false,
        };
        let shifts: Vec<MeaningChange> =
            shifts.into_iter().filter(|shift| !is_moot(shift)).collect();
        for table in gone {
            resets.require(&table.name);
            all.dropped.push(format!("table {}", table.name));
        }

        let optimizers = [old.optimizer.dense, model.optimizer.dense];
        all.keeps_dense_state = all.keeps_state(DENSE, optimizers.map(Some), 1, is_export);
        let kept = all.keeps_dense_state.then_some((old.optimizer.dense, before.dense));
        all.starts.dense = all.start(DENSE, &model.optimizer.dense, kept, step);
        let stale: HashSet<&str> = shifts.iter().filter_map(|shift| shift.input(&old)).collect();
        all.place_dense(&new, &stored, &old, &stale, &mut resets);
        all.date_dense(&new, &old, &before, step);

        let is_kept = |parameter: &str| all.dense.contains_key(parameter);
        let mut cause = None;
        for shift in &shifts {
            let mut names = shift.resets(&old, &stored, is_kept, |name| resets.has(name));
            names.retain(|name| !resets.has(name));
            if cause.is_none() && !names.is_empty() {
                cause = Some(shift);
            }
            resets.lacking.extend(names);
        }
        resets.refuse_lacking(model, origin, cause)?;
        Ok(all)
    }

    /// Whether state can go from the first optimiser to the second. It is noted if not.
    fn keeps_state(
        &mut self,
        of: &str,
        optimizers: [Option<Optimizer>; 2],
        dim: usize,
        is_export: bool,
    ) -> bool {
        let [then, now] = optimizers.map(|optimizer| -> Vec<_> {
            let all = optimizer.into_iter().flat_map(|optimizer| states(&optimizer.rule));
            all.map(|state| (state.name, state.width(dim))).collect()
        });
        if then == now && !is_export {
            return true;
        }
        if !then.is_empty() && !is_export {
            self.dropped.push(format!("optimiser state of {of}"));
        }
        if !now.is_empty() {
            self.added.push(format!("optimiser state of {of}"));
        }
        false
    }

    /// As [`ages::start`], with a note of a schedule that starts anew.
    fn start(
        &mut self,
        of: &str,
        optimizer: &Optimizer,
        kept: Option<(Optimizer, OptimizerStart)>,
        step: u64,
    ) -> OptimizerStart {
        let start = ages::start(optimizer, kept, step);
        if start.schedule == step && optimizer.schedule != Schedule::default() {
            self.added.push(format!("schedule of {of}"));
        }
        start
    }

    /// Notes which weights have younger state than the dense optimiser itself.
    fn date_dense(&mut self, new: &[Labelled], old: &Model, before: &OptimizerStarts, step: u64) {
        let frozen = old.server_towers.iter().filter(|tower| tower.frozen);
        let frozen: Vec<_> = frozen.map(|tower| &tower.content.vector.key).collect();
        for (Parameter { name, shape, .. }, _) in new {
            let was_frozen = frozen.iter().any(|tower| is_within(name, tower));
            let axes = match self.dense.get(name) {
                Some(Places { axes: places, stored_shape }) if !was_frozen => {
                    let stored = before.parameters.get(name).cloned().unwrap_or_default();
                    [0, 1].map(|at| ages::moved(&stored[at], stored_shape[at], &places[at], step))
                }
                _ => [vec![Stretch { width: shape[0], state: step }], Vec::new()],
            };
            if axes.iter().flatten().any(|stretch| stretch.state > self.starts.dense.state) {
                self.starts.parameters.insert(name.clone(), axes);
            }
        }
    }

    /// `stale` names the inputs that mean something else now.
    fn place_dense(
        &mut self,
        new: &[Labelled],
        stored: &[Labelled],
        old: &Model,
        stale: &HashSet<&str>,
        resets: &mut Resets,
    ) {
        let by_name: HashMap<_, _> =
            stored.iter().map(|(parameter, axes)| (&parameter.name, axes)).collect();
        // A feature's columns go with its table.
        let table_of = |name: &String| {
            let feature = old.sparse.iter().find(|feature| feature.name == *name);
            feature.map_or(name.clone(), |feature| old.tables[feature.table].name.clone())
        };
        let is_stale = |label: &AxisPart| label.names.iter().any(|name| stale.contains(&**name));
        for (Parameter { name, .. }, axes) in new {
            let Some(&before) = by_name.get(name) else {
                self.added.push(name.clone());
                continue;
            };
            let rows = align(&axes[0], &before[0], is_stale);
            let columns = align(&axes[1], &before[1], is_stale);
            let overlaps = |axis: &Alignment| axis.places.iter().any(Option::is_some);
            if resets.has(name) || !overlaps(&rows) || !overlaps(&columns) {
                self.added.push(name.clone());
                continue;
            }
            let added = [rows.added, columns.added].concat();
            let dropped = [rows.dropped, columns.dropped].concat();
            let unnamed: Vec<_> = dropped
                .iter()
                .copied()
                .filter(|label| !is_stale(label))
                .filter(|label| {
                    !label.names.iter().any(|name| resets.has(name) || resets.has(&table_of(name)))
                })
                .collect();
            resets.lacking.extend(distinguishing_names(&unnamed, axes).into_iter().cloned());
            if !added.is_empty() {
                self.added.push(format!(
                    "{name} for {}, as zeros",
                    listed(distinguishing_names(&added, before))
                ));
            }
            if !dropped.is_empty() {
                self.dropped
                    .push(format!("{name} for {}", listed(distinguishing_names(&dropped, axes))));
            }
            let stored_shape =
                [0, 1].map(|axis| before[axis].iter().map(|label| label.width).sum());
            self.dense
                .insert(name.clone(), Places { axes: [rows.places, columns.places], stored_shape });
            self.kept.push(name.clone());
        }
        for (Parameter { name, .. }, axes) in
            stored.iter().filter(|(stored, _)| !self.dense.contains_key(&stored.name))
        {
            if !resets.has(name) && !axes.iter().flatten().any(is_stale) {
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
        for dense in all {
            dense.set(|parameter, name, kind| {
                let state = if let TensorKind::State(state) = kind { Some(state) } else { None };
                if state.is_some() && !self.keeps_dense_state {
                    return Ok(None);
                }
                let Some(places) = self.dense.get(&parameter.name) else { return Ok(None) };
                let [rows, columns] = &places.axes;
                let [height, width] = places.stored_shape;
                let stored = match tensors.take(name, height * width) {
                    Some(stored) => stored,
                    None if kind == TensorKind::LastWeights => return Ok(None),
                    None => return Err(incomplete(origin, name)),
                };
                let value = |row: &Option<usize>, column: &Option<usize>| match row.zip(*column) {
                    Some((row, column)) => stored[row * width + column],
                    None => state.map_or(0.0, |state| state.initial),
                };
                let values =
                    rows.iter().flat_map(|row| columns.iter().map(|column| value(row, column)));
                Ok(Some(values.collect()))
            })?;
        }
        Ok(())
    }
}
