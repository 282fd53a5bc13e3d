//! Arrow rows as a [`Batch`].

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_array::RecordBatch;
use xdl_batch::id::Spelling;
use xdl_batch::{Batch, Dense, Sparse};
use xdl_spec::{IdColumn, Model, Spellings, Transform, limits};

use crate::cells::{Cells, Indexed, Rows};
use crate::error::Fault;
use crate::frequencies::Frequencies;
use crate::labels::label_key;
use crate::padding::Bodies;
use crate::sparse::Budget;
use crate::{ColumnType, sparse, values};

/// The ids that are made at a time, unless one row has more.
const BLOCK_IDS: usize = 1 << 23;

/// Which columns are read besides the features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Score,
    /// Labels and sample weights.
    Train,
    /// Those, and the columns to group by.
    Evaluate,
}

pub struct Encoder {
    pub(crate) model: Arc<Model>,
    pub(crate) purpose: Purpose,
    pub(crate) paired: Vec<Vec<usize>>,
    pub(crate) label_widths: Vec<usize>,
    /// By task. Only training on a retrieval task needs them.
    pub frequencies: Vec<Frequencies>,
    pub(crate) tables: Vec<Vec<usize>>,
    /// Each distinct column that is read.
    pub(crate) columns: Vec<String>,
}

/// A column that an entry of the model file reads.
pub(crate) struct Need<'a> {
    pub key: String,
    pub column: &'a str,
    pub optional: bool,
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
        let tables = model.features_by_table();
        let mut encoder = Encoder {
            model,
            purpose,
            paired: paired.to_vec(),
            label_widths,
            frequencies: Vec::new(),
            tables,
            columns: Vec::new(),
        };
        let mut columns: Vec<_> =
            encoder.needs().iter().map(|need| need.column.to_owned()).collect();
        columns.sort_unstable();
        columns.dedup();
        encoder.columns = columns;
        encoder
    }

    /// A run that follows its data measures each batch that it trains on.
    pub(crate) fn has_metrics(&self) -> bool {
        self.purpose == Purpose::Evaluate || self.model.data.follow
    }

    /// Whether a feature or a task reads the column, if only for another purpose than this.
    pub(crate) fn model_reads(&self, column: &str) -> bool {
        let of_tasks = self.model.tasks.iter().flat_map(|task| {
            [&task.label].into_iter().chain(&task.weight_column).chain(&task.group_by)
        });
        self.columns.binary_search_by(|own| own.as_str().cmp(column)).is_ok()
            || of_tasks.into_iter().any(|own| own == column)
    }

    pub(crate) fn needs(&self) -> Vec<Need<'_>> {
        let mut needs = Vec::new();
        for feature in &self.model.sparse {
            for column in &feature.columns {
                needs.extend(column.names().map(|name| Need {
                    key: feature.key.clone(),
                    column: name,
                    optional: column.optional,
                }));
            }
        }
        needs.extend(self.model.dense.iter().map(|dense| Need {
            key: dense.key.clone(),
            column: &dense.column,
            optional: dense.optional,
        }));
        for task in self.model.tasks.iter().filter(|_| self.purpose != Purpose::Score) {
            let group_by = task.group_by.as_ref().filter(|_| self.has_metrics());
            for (name, column) in [
                (label_key(task), Some(&task.label)),
                ("weight_column", task.weight_column.as_ref()),
                ("group_by", group_by),
            ] {
                needs.extend(column.map(|column| Need {
                    key: format!("tasks.{}.{name}", task.name),
                    column,
                    optional: false,
                }));
            }
        }
        needs
    }

    pub(crate) fn note_types(
        &self,
        rows: &RecordBatch,
        types: &mut BTreeMap<String, String>,
        spellings: &mut Spellings,
    ) {
        let rows = Indexed::new(rows);
        for need in self.needs().iter().filter(|need| !need.key.starts_with("tasks.")) {
            let Ok(cells) = Cells::of(&rows, need.column) else { continue };
            ColumnType::note(types, need.column, &cells);
            if cells.spelling() != Spelling::Plain {
                let known = spellings.entry(need.column.to_owned()).or_default();
                *known = cells.spelling().max(*known);
            }
        }
    }

    /// Each sparse and each dense feature, from the columns that its function gives for it.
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
        let mut group_guides = Vec::new();
        for group in &self.paired {
            let mut guides = Vec::new();
            for &index in group {
                let feature = &model.sparse[index];
                for column in &feature.columns {
                    let bodies = Bodies::of(sparse_from(index), column, budget);
                    guides.extend(bodies.map_err(|fault| fault.of(&feature.key, &column.name))?);
                }
            }
            group_guides.push(guides);
        }
        for (index, feature) in model.sparse.iter().enumerate() {
            let group = self.paired.iter().position(|group| group.contains(&index));
            let guides = group.map(|group| &group_guides[group][..]);
            batch.sparse.push(sparse_feature(sparse_from(index), feature, guides, budget)?);
        }
        for group in &self.paired {
            let first = &model.sparse[group[0]];
            let spent = budget.spend(sparse::gaps(&batch.sparse, group));
            spent.map_err(|fault| fault.of(&first.key, &first.columns[0].name))?;
            sparse::align(&mut batch.sparse, group).map_err(
                |(row, [(short, few), (long, many)])| {
                    let message = format!(
                        "has {few} ids, but pairs up with \"{}\", which has {many}",
                        model.sparse[long].columns[0].name
                    );
                    let fault = Fault::new(
                        message,
                        "make the lists equally long, with a null where one has no value",
                    );
                    fault.at(row).of(&model.sparse[short].key, &model.sparse[short].columns[0].name)
                },
            )?;
        }
        for (index, feature) in model.dense.iter().enumerate() {
            batch.dense.push(
                dense_feature(dense_from(index), feature)
                    .map_err(|fault| fault.of(&feature.key, &feature.column))?,
            );
        }
        Ok(batch)
    }

    /// Hands `rows` to `visit` in order, in as many parts as keep each part's ids few: cutting and
    /// crossing can make many of a few bytes. A column that `rows` lacks reads as null.
    pub(crate) fn encode_parts(
        &self,
        rows: &RecordBatch,
        visit: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Fault> {
        let count = rows.num_rows();
        let budget = Budget::new(if count > 1 { BLOCK_IDS } else { limits::BATCH_IDS });
        let indexed = Indexed::new(rows);
        let mut batch = match self.features(count, |_| &indexed, |_| &indexed, &budget) {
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
        if self.purpose != Purpose::Score {
            batch.targets = self.targets(&indexed)?;
        }
        Ok(visit(batch))
    }

    /// All of `rows` as one batch. If they have many ids, those are counted before they are kept.
    pub(crate) fn encode(&self, rows: &RecordBatch) -> Result<Batch, Fault> {
        let mut whole = None;
        let mut ids = 0;
        let counted = self.encode_parts(rows, &mut |part| {
            ids += part.ids(0..part.rows);
            whole = Some(part).filter(|part| part.rows == rows.num_rows());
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

/// One that pairs up with others has its group's `guides`.
fn sparse_feature(
    rows: &dyn Rows,
    feature: &xdl_spec::Sparse,
    guides: Option<&[Bodies]>,
    budget: &Budget,
) -> Result<Sparse, Fault> {
    let keep_gaps = guides.is_some() && feature.columns.len() == 1;
    let encode = |column: &IdColumn| {
        let blame = |fault: Fault| fault.of(&feature.key, &column.name);
        let own = match guides {
            Some(_) => None,
            None => Bodies::of(rows, column, budget).map_err(blame)?,
        };
        let guides = guides.unwrap_or(own.as_slice());
        sparse::encode_column(rows, &feature.key, column, keep_gaps, guides, budget).map_err(blame)
    };
    feature.columns[1..].iter().try_fold(encode(&feature.columns[0])?, |crossed, column| {
        sparse::cross(&crossed, &encode(column)?, feature.max_length, budget)
            .map_err(|fault| fault.of(&feature.key, &column.name))
    })
}

/// `width` numbers for each row, each passed through `convert`, which gets `None` for a null.
pub(crate) fn fixed_width(
    rows: &dyn Rows,
    column: &str,
    width: usize,
    width_help: &str,
    convert: impl Fn(Option<f64>) -> Result<f32, Fault>,
) -> Result<Dense, Fault> {
    let cells = Cells::of_numbers(rows, column)?;
    let numbers = values::numbers(&cells.values)?;
    each_value(&cells, width, width_help, |at| match at {
        Some(at) => convert(values::number(&numbers, &cells.values, at)?),
        None => convert(None),
    })
}

/// The same, where `convert` gets a value's place, or `None` for a row that has no values.
pub(crate) fn each_value(
    cells: &Cells,
    width: usize,
    width_help: &str,
    convert: impl Fn(Option<usize>) -> Result<f32, Fault>,
) -> Result<Dense, Fault> {
    if cells.weights.is_some() {
        return Err(Fault::new(
            "holds maps, where numbers are needed",
            "a map of id to weight belongs under `[sparse]`",
        ));
    }
    let mut values = Vec::with_capacity(cells.rows * width);
    for row in 0..cells.rows {
        let span = cells.span(row);
        if span.len() == width {
            for at in span {
                values.push(convert(Some(at)).map_err(|fault| fault.at(row))?);
            }
        } else if cells.is_blank(row) {
            values.resize(values.len() + width, convert(None).map_err(|fault| fault.at(row))?);
        } else {
            return Err(Fault::new(
                format!("has a length of {}, where {width} is needed", span.len()),
                width_help,
            )
            .at(row));
        }
    }
    Ok(Dense { width, values })
}

pub(crate) fn dense_feature(rows: &dyn Rows, feature: &xdl_spec::Dense) -> Result<Dense, Fault> {
    let help = "every row, and every column of a group, has the length of `shape`, or else that of the first; give a column of another length an entry of its own";
    fixed_width(
        rows,
        &feature.column,
        feature.width.expect("the network has been compiled"),
        help,
        |number| {
            let x = number.unwrap_or(feature.default);
            let transformed = match feature.transform {
                Transform::Identity => x,
                Transform::Log1p => x.abs().ln_1p().copysign(x),
            };
            match (transformed * feature.scale + feature.offset) as f32 {
                value if value.is_finite() => Ok(value),
                _ if x.is_finite() => Err(Fault::new(
                    format!("{x:e} is too large for a 32-bit float"),
                    "set `transform = \"log1p\"`",
                )),
                _ => Err(Fault::new(
                    "holds an infinity",
                    "replace it with a finite number, or with null, which reads as `default`",
                )),
            }
        },
    )
}
