//! Arrow rows as a [`Batch`].

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_array::RecordBatch;
use xdl_batch::id::Spelling;
use xdl_batch::{Batch, Sparse, TaskTargets};
use xdl_spec::{Model, Seen, Spellings, Transform, limits};

use super::dense::dense_feature;
use super::frequencies::Frequencies;
use super::gaps::time_gaps;
use super::labels::label_key;
use super::needed_columns::{NeededColumn, REQUEST_KEY};
use super::padding::UnpaddedRanges;
use super::purpose::Purpose;
use super::sequences::{LengthMismatch, align_sequences, count_gaps};
use super::sparse::sparse_feature;
use super::targets::TargetEncoder;
use crate::catalogue::{Catalogue, CatalogueSource};
use crate::error::{Error, Fault};
use crate::joins::{JoinOptions, Joins, RequestRows};
use crate::values::{Budget, Cells, ColumnType, Indexed, Rows};

/// The ids that are made at a time, unless one row has more.
pub(crate) const BLOCK_IDS: usize = 1 << 23;

/// Turns Arrow rows into the features and targets of one model.
pub struct Encoder {
    pub(crate) model: Arc<Model>,
    pub(crate) purpose: Purpose,
    /// The groups of sparse features whose sequences must line up.
    pub(crate) paired: Vec<Vec<usize>>,
    /// Each task's number of outputs.
    pub(crate) label_widths: Vec<usize>,
    /// How common each task's candidates are. Only training on a retrieval task needs them.
    pub frequencies: Vec<Frequencies>,
    /// For each embedding table, the sparse features that read it.
    pub(crate) features_by_table: Vec<Vec<usize>>,
    pub(crate) reads_training_files: bool,
    /// The column that marks requests. Only the encoders of training rows read it.
    pub(crate) request_column: Option<String>,
    /// Each distinct column that the model reads, in order.
    pub(crate) columns: Vec<String>,
    /// What makes those of them that rows lack.
    pub joins: Arc<Joins>,
    catalogue: CatalogueSource,
}

impl Encoder {
    /// `paired` lists the groups of sequences that must line up, and `label_widths` each task's
    /// number of outputs. Both come from the compiled network.
    pub fn new(
        model: Arc<Model>,
        purpose: Purpose,
        paired: &[Vec<usize>],
        label_widths: Vec<usize>,
    ) -> Encoder {
        let features_by_table = model.features_by_table();
        let encoder = Encoder {
            joins: Arc::new(Joins::new(&model)),
            model,
            purpose,
            paired: paired.to_vec(),
            label_widths,
            frequencies: Vec::new(),
            features_by_table,
            reads_training_files: false,
            request_column: None,
            columns: Vec::new(),
            catalogue: CatalogueSource::default(),
        };
        encoder.with_columns()
    }

    /// Makes it the encoder of `data.train`. That reads `data.request_column` too, so its batches hold a
    /// request's shared features once, and lets no file give what a join does.
    pub fn for_training_files(mut self) -> Encoder {
        self.reads_training_files = true;
        self.request_column = self.model.data.request_column.clone();
        self.with_columns()
    }

    /// Gives it side tables. Without them, the rows must have the lookups' columns.
    pub fn with_joins(self, joins: Arc<Joins>) -> Encoder {
        Encoder { joins, ..self }
    }

    /// Gives it the items of a retrieval task.
    pub fn with_catalogue(self, catalogue: CatalogueSource) -> Encoder {
        Encoder { catalogue, ..self }
    }

    pub fn catalogue(&self) -> Result<&Arc<Catalogue>, Error> {
        self.catalogue.get(&self.model)
    }

    fn with_columns(mut self) -> Encoder {
        let mut columns: Vec<_> =
            self.model_needs().iter().map(|need| need.column.to_owned()).collect();
        columns.sort_unstable();
        columns.dedup();
        self.columns = columns;
        self
    }

    pub(crate) fn has_requests(&self) -> bool {
        self.request_column.is_some()
    }

    /// Whether a feature, a task or a join reads the column, if only for another purpose than this.
    pub(crate) fn model_reads(&self, column: &str) -> bool {
        let of_joins = self.joins.steps.iter().flat_map(|step| &step.inputs);
        let mut others =
            self.model.task_columns().chain(&self.model.data.request_column).chain(of_joins);
        self.reads(column) || others.any(|own| own == column)
    }

    /// Whether it encodes the column.
    pub(crate) fn reads(&self, column: &str) -> bool {
        self.columns.binary_search_by(|own| own.as_str().cmp(column)).is_ok()
    }

    /// The columns that it encodes, whether rows have them or joins make them.
    pub(crate) fn model_needs(&self) -> Vec<NeededColumn<'_>> {
        let mut needs = Vec::new();
        for feature in &self.model.sparse {
            for column in &feature.columns {
                needs.extend(column.names().map(|name| NeededColumn {
                    key: feature.key.clone(),
                    column: name,
                    optional: column.optional,
                    is_join_input: false,
                }));
            }
        }
        needs.extend(self.model.dense.iter().map(|dense| NeededColumn {
            key: dense.key.clone(),
            column: &dense.column,
            optional: dense.optional,
            is_join_input: false,
        }));
        if let Some(task) = self.purpose.reads_seen(&self.model) {
            let columns = task.candidate.seen.iter().flat_map(Seen::columns);
            needs.extend(columns.map(|column| NeededColumn {
                key: task.key("seen"),
                column,
                optional: false,
                is_join_input: false,
            }));
        }
        if !self.purpose.has_targets() {
            return needs;
        }
        for task in &self.model.tasks {
            let need = |key: &str, column| NeededColumn {
                key: format!("tasks.{}.{key}", task.name),
                column,
                optional: false,
                is_join_input: false,
            };
            needs.push(need(label_key(task), &task.label));
            if let Some(column) = &task.weight_column {
                needs.push(need("weight_column", column));
            }
            if let Some(column) = &task.group_by
                && self.purpose.has_metrics(&self.model)
            {
                needs.push(need("group_by", column));
            }
        }
        if let Some(column) = &self.request_column {
            needs.push(NeededColumn {
                key: REQUEST_KEY.into(),
                column,
                optional: false,
                is_join_input: false,
            });
        }
        needs
    }

    /// Notes the type and the spelling of each column that a request may give.
    pub(crate) fn note_types(
        &self,
        rows: &RecordBatch,
        types: &mut BTreeMap<String, String>,
        spellings: &mut Spellings,
    ) {
        let no_rows = rows.slice(0, 0);
        let rows = self.join(&no_rows, &Budget::new(0)).unwrap_or(no_rows);
        let rows = Indexed::new(&rows);
        let of_joins = self.joins.steps.iter().flat_map(|step| &step.inputs);
        for column in self.model.feature_columns().chain(of_joins) {
            let Ok(cells) = Cells::of(&rows, column) else { continue };
            ColumnType::note(types, column, &cells);
            if cells.spelling() != Spelling::Plain {
                let known = spellings.entry(column.clone()).or_default();
                *known = cells.spelling().max(*known);
            }
        }
    }

    fn apply_joins(
        &self,
        given: RequestRows,
        budget: &Budget,
        refuses_past_rows: bool,
    ) -> Result<RequestRows, Fault> {
        let options = JoinOptions {
            is_wanted: &|name| self.reads(name),
            budget,
            refuses_past_rows,
            expects_repeats: self.has_requests(),
        };
        self.joins.apply(given, &options)
    }

    /// `given`, with the columns that it encodes and that joins make. A request is about the present,
    /// so it gets the latest state even if that is ahead of its sender's clock.
    pub(crate) fn join_request(
        &self,
        given: RequestRows,
        budget: &Budget,
    ) -> Result<RequestRows, Fault> {
        self.apply_joins(given, budget, false)
    }

    /// The same for the rows of a file, which may be of any time.
    pub(crate) fn join(&self, rows: &RecordBatch, budget: &Budget) -> Result<RecordBatch, Fault> {
        Ok(self.apply_joins(RequestRows::plain(rows.clone()), budget, true)?.rows)
    }

    /// Encodes the features. `sparse_from` and `dense_from` give, by a feature's index, the rows that
    /// hold its columns, since a request has some columns once for all of its rows.
    pub(crate) fn features<'a>(
        &self,
        rows: usize,
        sparse_from: impl Fn(usize) -> &'a dyn Rows,
        dense_from: impl Fn(usize) -> &'a dyn Rows,
        budget: &Budget,
    ) -> Result<Batch, Fault> {
        let model = &*self.model;
        let mut batch = Batch { rows, ..Batch::default() };
        // Sequences that pair up lose the same positions.
        let mut ranges_by_group = Vec::new();
        for group in &self.paired {
            let mut unpadded_ranges = Vec::new();
            for &index in group {
                let feature = &model.sparse[index];
                for column in &feature.columns {
                    let ranges = UnpaddedRanges::of(sparse_from(index), column, budget)
                        .map_err(|fault| fault.of(&feature.key, &column.name))?;
                    if let Some(ranges) = ranges {
                        unpadded_ranges.push(ranges);
                    }
                }
            }
            ranges_by_group.push(unpadded_ranges);
        }
        for (index, feature) in model.sparse.iter().enumerate() {
            let group = self.paired.iter().position(|group| group.contains(&index));
            let unpadded_ranges = group.map(|group| &ranges_by_group[group][..]);
            let sparse = sparse_feature(sparse_from(index), feature, unpadded_ranges, budget)?;
            batch.sparse.push(sparse);
        }
        for group in &self.paired {
            self.align(&mut batch.sparse, group, budget)?;
        }
        for (index, feature) in model.dense.iter().enumerate() {
            let dense = match feature.transform {
                Transform::Gaps => time_gaps(dense_from(index), feature, model),
                _ => dense_feature(dense_from(index), feature),
            };
            batch.dense.push(dense.map_err(|fault| fault.of(&feature.key, &feature.column))?);
        }
        Ok(batch)
    }

    /// Makes the sequences of one group of paired features equally long in each row.
    fn align(
        &self,
        features: &mut [Sparse],
        group: &[usize],
        budget: &Budget,
    ) -> Result<(), Fault> {
        let specs = &self.model.sparse;
        let blame = |feature: usize, fault: Fault| {
            fault.of(&specs[feature].key, &specs[feature].columns[0].name)
        };
        budget.spend(count_gaps(features, group)).map_err(|fault| blame(group[0], fault))?;
        align_sequences(features, group).map_err(|LengthMismatch { row, shorter, longest }| {
            let message = format!(
                "has {} ids, but pairs up with \"{}\", which has {}",
                shorter.length, specs[longest.feature].columns[0].name, longest.length
            );
            let help = "make the lists equally long, with a null where one has no value";
            blame(shorter.feature, Fault::new(message, help).at(row))
        })
    }

    /// Hands `rows` to `visit` in order, in as many parts as keep each part's ids few: cutting and
    /// crossing can make many of a few bytes. A column that `rows` lacks reads as null.
    pub(crate) fn encode_parts(
        &self,
        rows: &RecordBatch,
        visit: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Fault> {
        let count = rows.num_rows();
        let most_ids = if count > 1 { BLOCK_IDS } else { limits::BATCH_IDS };
        let batch = match self.encode_within(rows, most_ids) {
            Err(fault) if fault.is_over_budget && count > 1 => {
                let half = count / 2;
                if self.encode_parts(&rows.slice(0, half), visit)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                let second = self.encode_parts(&rows.slice(half, count - half), visit);
                return second
                    .map_err(|fault| Fault { row: fault.row.map(|row| half + row), ..fault });
            }
            encoded => encoded?,
        };
        Ok(visit(batch))
    }

    fn encode_within(&self, rows: &RecordBatch, most_ids: usize) -> Result<Batch, Fault> {
        let joined = self.join(rows, &Budget::new(most_ids))?;
        let rows = Indexed::new(&joined);
        let mut batch =
            self.features(rows.num_rows(), |_| &rows, |_| &rows, &Budget::new(most_ids))?;
        batch.targets = self.targets(&rows)?;
        Ok(batch)
    }

    /// Each task's targets, or none for rows that are only scored.
    pub(crate) fn targets(&self, rows: &dyn Rows) -> Result<Vec<TaskTargets>, Fault> {
        if !self.purpose.has_targets() {
            return Ok(Vec::new());
        }
        let targets = TargetEncoder {
            model: &self.model,
            purpose: self.purpose,
            label_widths: &self.label_widths,
            frequencies: &self.frequencies,
        };
        targets.encode(rows)
    }

    /// All of `rows` as one batch. If they have many ids, those are counted before they are kept.
    pub(crate) fn encode(&self, rows: &RecordBatch) -> Result<Batch, Fault> {
        let mut whole = None;
        let mut ids = 0;
        let counted = self.encode_parts(rows, &mut |part| {
            ids += part.ids(0..part.rows);
            whole = if part.rows == rows.num_rows() { Some(part) } else { None };
            if ids > limits::BATCH_IDS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if counted.is_break() {
            return Err(Fault::new(too_many_ids(), FEWER_IDS));
        } else if let Some(whole) = whole {
            return Ok(whole);
        }
        let mut whole = Batch::default();
        let _ = self.encode_parts(rows, &mut |part| {
            whole.append(&part, 0..part.rows);
            ControlFlow::Continue(())
        })?;
        Ok(whole)
    }
}

pub(crate) const FEWER_IDS: &str = "lower `data.batch_size`, or give long lists a `max_length`";

pub(crate) fn too_many_ids() -> String {
    format!("a batch has more than the limit of {} ids", limits::BATCH_IDS)
}
