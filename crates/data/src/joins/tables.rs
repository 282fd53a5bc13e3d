//! A model's steps, with the side tables that they read. A table is loaded when it is first needed.

use std::sync::{Arc, OnceLock};

use ahash::AHashMap;
use xdl_batch::id::Spelling;
use xdl_spec::{Elapsed, IdColumn, Lookup, Model, TimeScales};

use super::counts::{Counters, JoinCounts};
use super::keys::plain_key;
use super::load::TableLoader;
use super::shape::TableShape;
use super::source::{TableSource, TableSources};
use super::steps::{Step, StepKind, ordered_steps};
use super::table::SideTable;
use super::usage::key_reading;
use crate::error::Error;
use crate::values::{SECOND, Time};

/// What gives rows the columns of a model's `[lookups]` and `[elapsed]`.
#[derive(Clone, Default)]
pub struct Joins {
    /// Each comes after those that make its inputs.
    pub(crate) steps: Vec<Step>,
    /// For each step, how each of its key's columns is read.
    pub(super) key_readings: Vec<Vec<IdColumn>>,
    /// A column that is not here has the scale that the rows at hand show.
    pub(super) time_scales: TimeScales,
    pub(super) lookups: Vec<JoinedLookup>,
    /// The step that makes each column. A lookup that has no table here makes none.
    makers: AHashMap<String, usize>,
    /// The model file's limit on the process's memory, in bytes.
    memory_limit: Option<u64>,
}

#[derive(Clone)]
pub(super) struct JoinedLookup {
    spec: Lookup,
    shape: TableShape,
    table: Option<Arc<LazyTable>>,
    pub counters: Arc<Counters>,
}

struct LazyTable {
    source: TableSource,
    shape: TableShape,
    memory_limit: Option<u64>,
    loaded: OnceLock<Result<SideTable, Error>>,
}

pub struct SideTableSize {
    pub rows: u64,
    pub bytes: u64,
}

impl JoinedLookup {
    fn new(spec: &Lookup, shape: TableShape) -> JoinedLookup {
        JoinedLookup { spec: spec.clone(), shape, table: None, counters: Arc::default() }
    }

    fn loader<'a>(&'a self, table: &'a LazyTable) -> TableLoader<'a> {
        let LazyTable { source, shape, memory_limit, .. } = table;
        TableLoader { lookup: &self.spec, shape, source, memory_limit: *memory_limit }
    }

    pub fn load(&self) -> Result<&SideTable, Error> {
        let table = self.table.as_ref().expect("only a lookup with a table makes columns");
        table.loaded.get_or_init(|| self.loader(table).load()).as_ref().map_err(Error::clone)
    }

    fn loaded(&self) -> Option<&SideTable> {
        self.table.as_ref()?.loaded.get()?.as_ref().ok()
    }
}

impl Joins {
    /// The model's joins with no side tables, so that only elapsed times are made.
    pub fn new(model: &Model) -> Joins {
        let steps = ordered_steps(&model.lookups, &model.elapsed).steps;
        let readings =
            |step: &Step| step.key_inputs().iter().map(|name| key_reading(model, name)).collect();
        let lookup = |(at, spec)| JoinedLookup::new(spec, TableShape::of(model, at, &steps));
        let joins = Joins {
            key_readings: steps.iter().map(readings).collect(),
            lookups: model.lookups.iter().enumerate().map(lookup).collect(),
            time_scales: model.times.clone(),
            memory_limit: model.train.memory_limit,
            makers: AHashMap::new(),
            steps,
        };
        joins.with_tables(&TableSources::new(), &Joins::default())
    }

    /// Joins that give values as the files at each lookup's `path` have them.
    pub fn as_stored(lookups: &[Lookup], elapsed: &[Elapsed]) -> Result<Joins, Error> {
        let mut sources = TableSources::new();
        for lookup in lookups {
            sources.insert(lookup.name.clone(), TableSource::listed(lookup)?);
        }
        let steps = ordered_steps(lookups, elapsed).steps;
        let readings = |step: &Step| {
            step.key_inputs().iter().map(|name| plain_key(name, Spelling::Plain)).collect()
        };
        let joins = Joins {
            key_readings: steps.iter().map(readings).collect(),
            lookups: lookups
                .iter()
                .map(|spec| JoinedLookup::new(spec, TableShape::as_stored(spec)))
                .collect(),
            steps,
            ..Joins::default()
        };
        Ok(joins.with_tables(&sources, &Joins::default()))
    }

    /// The same joins with these tables, and with counts that begin at 0. A lookup that is not among
    /// `sources` is not joined. A table that `earlier` has in the same form is shared with it.
    pub fn with_tables(&self, sources: &TableSources, earlier: &Joins) -> Joins {
        let mut joins = Joins { lookups: Vec::new(), makers: AHashMap::new(), ..self.clone() };
        for JoinedLookup { spec, shape, .. } in &self.lookups {
            let mut lookup = JoinedLookup::new(spec, shape.clone());
            if let Some(source) = sources.get(&spec.name) {
                let known =
                    joins.table_like(source, shape).or_else(|| earlier.table_like(source, shape));
                lookup.table = Some(known.unwrap_or_else(|| self.new_table(source, shape)));
            }
            joins.lookups.push(lookup);
        }
        for (at, step) in joins.steps.iter().enumerate() {
            if step.lookup().is_none_or(|lookup| joins.lookups[lookup].table.is_some()) {
                joins.makers.extend(step.outputs.iter().map(|name| (name.clone(), at)));
            }
        }
        joins
    }

    /// The same tables, with counts of their own that begin at 0.
    pub fn with_new_counts(&self) -> Joins {
        let mut joins = self.clone();
        for lookup in &mut joins.lookups {
            lookup.counters = Arc::default();
        }
        joins
    }

    /// The same joins, giving values as the tables' files have them. They load the tables anew.
    pub fn unconverted(&self) -> Joins {
        let mut joins = self.clone();
        for lookup in &mut joins.lookups {
            lookup.shape = lookup.shape.unconverted();
        }
        joins.with_tables(&self.sources(), &Joins::default())
    }

    fn new_table(&self, source: &TableSource, shape: &TableShape) -> Arc<LazyTable> {
        Arc::new(LazyTable {
            source: source.clone(),
            shape: shape.clone(),
            memory_limit: self.memory_limit,
            loaded: OnceLock::new(),
        })
    }

    fn table_like(&self, source: &TableSource, shape: &TableShape) -> Option<Arc<LazyTable>> {
        let mut tables = self.lookups.iter().flat_map(|lookup| &lookup.table);
        let is_like = |table: &&Arc<LazyTable>| {
            let has_failed = table.loaded.get().is_some_and(Result::is_err);
            table.source.digest == source.digest && table.shape == *shape && !has_failed
        };
        tables.find(is_like).cloned()
    }

    pub fn sources(&self) -> TableSources {
        let source = |lookup: &JoinedLookup| {
            Some((lookup.spec.name.clone(), lookup.table.as_ref()?.source.clone()))
        };
        self.lookups.iter().filter_map(source).collect()
    }

    /// Whether a step here makes the column.
    pub fn makes(&self, column: &str) -> bool {
        self.makers.contains_key(column)
    }

    /// Whether the step joins a table whose rows hold from a time.
    pub(super) fn chooses_versions(&self, step: &Step) -> bool {
        step.lookup().is_some_and(|lookup| self.lookups[lookup].spec.valid_from.is_some())
    }

    /// The entry of the lookup for scoring only that makes the column, unless that is by a history.
    pub(crate) fn latest_entry(&self, column: &str) -> Option<&str> {
        let step = &self.steps[*self.makers.get(column)?];
        let StepKind::Join { lookup, is_history: false, .. } = step.kind else { return None };
        self.lookups[lookup].spec.scoring_only.then_some(&step.entry)
    }

    /// Fails where loading the tables would, without holding their values in memory.
    pub fn check_values(&self) -> Result<(), Error> {
        for lookup in &self.lookups {
            if let Some(table) = &lookup.table {
                lookup.loader(table).check_values()?;
            }
        }
        Ok(())
    }

    /// Each lookup whose table is in memory, with its size.
    pub fn sizes(&self) -> impl Iterator<Item = (&Lookup, SideTableSize)> {
        self.lookups.iter().filter_map(|lookup| {
            let table = lookup.loaded()?;
            Some((
                &lookup.spec,
                SideTableSize { rows: table.rows as u64, bytes: table.bytes() as u64 },
            ))
        })
    }

    /// Each lookup whose table is in memory and has an `as_of`, with that in seconds.
    pub fn as_of_seconds(&self) -> impl Iterator<Item = (&Lookup, f64)> {
        self.lookups.iter().filter_map(|lookup| {
            let newest = lookup.loaded()?.as_of.as_ref()?.newest?;
            Some((&lookup.spec, newest as f64 / SECOND as f64))
        })
    }

    /// The newest event that a table in memory knows of.
    pub(super) fn newest_event(&self) -> Option<Time> {
        self.lookups.iter().filter_map(|lookup| lookup.loaded()?.as_of.as_ref()?.newest).max()
    }

    /// The columns that are compared with a table's `as_of`.
    pub(super) fn as_of_clocks(&self) -> impl Iterator<Item = &String> {
        let specs = self.lookups.iter().map(|lookup| &lookup.spec);
        specs.filter(|spec| spec.as_of.is_some()).flat_map(|spec| &spec.time)
    }

    /// Whether the column `is_source`, or is made from one that is.
    pub fn comes_from(&self, column: &str, is_source: &dyn Fn(&str) -> bool) -> bool {
        let inputs = self.makers.get(column).into_iter().flat_map(|&at| &self.steps[at].inputs);
        is_source(column) || inputs.into_iter().any(|input| self.comes_from(input, is_source))
    }

    /// Refuses tables of one latest state that are as of different times, as they are while it is
    /// being updated.
    pub(super) fn check_in_step(&self) -> Result<(), Error> {
        let mut by_folder = AHashMap::new();
        for lookup in &self.lookups {
            let as_of = lookup.loaded().and_then(|table| table.as_of.as_ref());
            let Some(version) = as_of.and_then(|as_of| as_of.version) else { continue };
            let Some(folder) = lookup.spec.latest_folder() else { continue };
            if *by_folder.entry(folder).or_insert(version) != version {
                let help = "with --lookup, name all of its lookups; wait for `xdl sequences --update` to end, or run it again if it was stopped; if the state was made anew, give it the flags that it had";
                return Err(Error::in_file(folder, "its tables are as of different times", help));
            }
        }
        Ok(())
    }

    /// Each lookup that has a table, with its counts so far.
    pub fn counts(&self) -> impl Iterator<Item = (&Lookup, JoinCounts)> {
        let with_tables = self.lookups.iter().filter(|lookup| lookup.table.is_some());
        with_tables.map(|lookup| (&lookup.spec, lookup.counters.read()))
    }
}
