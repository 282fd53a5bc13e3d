//! Finds the items of the training rows: each row's own and, for the next item, those of its history.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow_schema::DataType;
use xdl_spec::{CONTINUES_COLUMN, HISTORY_PREFIX, IdColumn, Model, Recommending};

use super::items::{Items, take};
use crate::encoding::{UnpaddedRanges, unpadded};
use crate::error::{Error, Fault};
use crate::joins::ordered_steps;
use crate::planning::Plan;
use crate::reading::{Columns, Footer};
use crate::values::{Budget, Cells, cast};

/// Rows that describe items are combined once they take this much, or as much as the items so far.
const PENDING_BYTES: usize = 32 << 20;

struct Scan<'a> {
    item: IdColumn,
    history: Option<&'a IdColumn>,
    /// Whether the histories' events have no rows of their own, and so count here.
    counts_history: bool,
    /// The data's other columns that an item's vector is made of.
    described_by: Vec<String>,
}

/// The columns of the item's side, and those that joins make them of.
fn describing_columns(model: &Model, task: Recommending) -> Vec<String> {
    let mut columns: Vec<_> = task.item_columns().into_iter().cloned().collect();
    for step in ordered_steps(&model.lookups, &model.elapsed).steps.iter().rev() {
        let is_for_training = step.lookup().is_none_or(|at| !model.lookups[at].scoring_only);
        if is_for_training && step.outputs.iter().any(|output| columns.contains(output)) {
            columns.extend(step.inputs.iter().cloned());
        }
    }
    columns.retain(|column| *column != task.task.label);
    columns.sort_unstable();
    columns.dedup();
    columns
}

fn history_of(column: &str) -> String {
    format!("{HISTORY_PREFIX}{column}")
}

impl Scan<'_> {
    fn columns(&self) -> Vec<String> {
        let mut columns = self.described_by.clone();
        columns.push(self.item.name.clone());
        if let Some(history) = self.history {
            columns.extend(history.names().cloned());
            columns.push(CONTINUES_COLUMN.into());
            columns.extend(self.described_by.iter().map(|column| history_of(column)));
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    fn own_items(&self, rows: &RecordBatch) -> Result<Items, Fault> {
        let cells = Cells::of(rows, &self.item.name)?;
        let first_value = |row| cells.span(row).next().map(|at| at as u64);
        let values =
            take(&cells.spelt(self.item.spelling)?, &(0..cells.rows).map(first_value).collect())?;
        let column = |name: &String| Some((name.clone(), rows.column_by_name(name)?.clone()));
        Items::new(
            &self.item.name,
            values,
            self.described_by.iter().filter_map(column).collect(),
            |_| 1,
        )
    }

    fn earlier_items(&self, rows: &RecordBatch, history: &IdColumn) -> Result<Items, Fault> {
        let budget = &Budget::new(usize::MAX);
        let are_text = history.lists.are_text == Some(true);
        let cells = Cells::of(rows, &history.name)?;
        let cells = cells.cut(are_text, history.separator.as_deref(), budget)?;
        let ranges = UnpaddedRanges::of(rows, history, budget)?;
        let real = |row: usize| unpadded(ranges.as_slice(), row, cells.span(row));

        let mut others = Vec::new();
        for name in &self.described_by {
            let Some(lists) = rows.column_by_name(&history_of(name)).and_then(as_large_lists)
            else {
                continue;
            };
            let lists = lists.as_list::<i64>();
            let mut places = Vec::new();
            for row in 0..cells.rows {
                let whole = cells.span(row);
                let lines_up =
                    lists.is_valid(row) && lists.value_length(row) as usize == whole.len();
                let first = lists.value_offsets()[row] as usize;
                places.extend(
                    real(row).map(|at| lines_up.then(|| (first + at - whole.start) as u64)),
                );
            }
            others.push((name.clone(), take(lists.values(), &places.into())?));
        }
        let places =
            UInt64Array::from_iter_values((0..cells.rows).flat_map(real).map(|at| at as u64));
        let values = take(&cells.spelt(history.spelling)?, &places)?;
        let continues = rows.column_by_name(CONTINUES_COLUMN).and_then(|own| own.as_boolean_opt());
        let mut counts = Vec::with_capacity(values.len());
        for row in 0..cells.rows {
            let counted_before = usize::from(continues.is_some_and(|own| own.value(row)));
            let is_new = |at: usize| self.counts_history && at >= counted_before;
            counts.extend((0..real(row).len()).map(|at| u64::from(is_new(at))));
        }
        Items::new(&self.item.name, values, others, |at| counts[at])
    }
}

fn as_large_lists(values: &ArrayRef) -> Option<ArrayRef> {
    match values.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            cast(values, &DataType::LargeList(item.clone())).ok()
        }
        _ => None,
    }
}

impl Items {
    /// The items of a plan's rows. A column that differs between an item's rows has its last value.
    pub fn of_training_rows(model: &Model, plan: &Plan) -> Result<Items, Error> {
        let task = model.recommending().expect("only a retrieval task has items");
        let history = task.predicted_sequence().filter(|_| task.predicts_next_item());
        let scan = Scan {
            item: task.item_column(),
            history: history.map(|feature| &model.sparse[feature].columns[0]),
            counts_history: !task.learns_last_only(),
            described_by: describing_columns(model, task),
        };
        let mut parts: Vec<Items> = Vec::new();
        let mut pending = 0;
        for spans in plan.spans.chunk_by(|a, b| (a.file, a.rows.end) == (b.file, b.rows.start)) {
            let file = plan.listed(spans[0].file);
            let footer = Footer::open(&file)?;
            let mut columns = scan.columns();
            columns.retain(|column| *column == scan.item.name || footer.has(column));
            let mut reader =
                Columns::named(std::slice::from_ref(&file), &columns, "the catalogue")?;
            let mut next = spans[0].rows.start;
            let end = spans[spans.len() - 1].rows.end;
            reader.seek(next);
            while next < end
                && let Some(rows) = reader.next((end - next) as usize)?
            {
                let blame = |column: &IdColumn, fault: Fault| {
                    fault.of(&task.key("candidate"), &column.name).in_file(model, &file.path, next)
                };
                let before = parts.len();
                parts.push(scan.own_items(&rows).map_err(|fault| blame(&scan.item, fault))?);
                if let Some(history) = scan.history {
                    let earlier = scan.earlier_items(&rows, history);
                    parts.push(earlier.map_err(|fault| blame(history, fault))?);
                }
                next += rows.num_rows() as u64;
                pending += parts[before..].iter().map(Items::bytes).sum::<usize>();
                if pending > PENDING_BYTES.max(parts[0].bytes()) {
                    parts = vec![Items::combine(&parts)?];
                    pending = 0;
                }
            }
        }
        if parts.iter().all(|part| part.len() == 0) {
            let message = format!("\"{}\" holds no item in any training row", scan.item.name);
            return Err(model
                .error(&task.key("candidate"), message)
                .help("check the column")
                .into());
        }
        Items::combine(&parts)
    }
}
