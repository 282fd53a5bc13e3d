//! Columns as sparse features.

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use xdl_batch::{Sparse, id};
use xdl_spec::{IdColumn, limits};

use super::padding::{UnpaddedRanges, unpadded};
use crate::error::Fault;
use crate::values::{self, Budget, Cells, Converted, Rows, State};

/// Encodes one feature: a column, or the cross of several. A feature that pairs up with others is
/// given `group_ranges`, which show where the padding of its whole group is.
pub(crate) fn sparse_feature(
    rows: &dyn Rows,
    feature: &xdl_spec::Sparse,
    group_ranges: Option<&[UnpaddedRanges]>,
    budget: &Budget,
) -> Result<Sparse, Fault> {
    let keep_gaps = group_ranges.is_some() && feature.columns.len() == 1;
    let encode = |column: &IdColumn| {
        let blame = |fault: Fault| fault.of(&feature.key, &column.name);
        let own_ranges = match group_ranges {
            Some(_) => None,
            None => UnpaddedRanges::of(rows, column, budget).map_err(blame)?,
        };
        let ranges = group_ranges.unwrap_or(own_ranges.as_slice());
        encode_column(rows, &feature.key, column, keep_gaps, ranges, budget).map_err(blame)
    };
    let mut crossed = encode(&feature.columns[0])?;
    for column in &feature.columns[1..] {
        crossed = cross_pair(&crossed, &encode(column)?, feature.max_length, budget)
            .map_err(|fault| fault.of(&feature.key, &column.name))?;
    }
    Ok(crossed)
}

/// Encodes one column's ids and their weights. With `keep_gaps`, a null inside a list keeps its
/// position, with the value 0. `unpadded_ranges` show where the padding is.
pub(crate) fn encode_column(
    batch: &dyn Rows,
    key: &str,
    column: &IdColumn,
    keep_gaps: bool,
    unpadded_ranges: &[UnpaddedRanges],
    budget: &Budget,
) -> Result<Sparse, Fault> {
    let separator = column.separator.as_deref();
    let mut weight_column = None;
    if let Some(name) = &column.weight_column {
        let read = WeightColumn::read(batch, name, separator, budget);
        weight_column = Some(read.map_err(|fault| fault.of(key, name))?);
    }
    let cells = Cells::of(batch, &column.name)?;
    let cells = cells.cut(column.lists.are_text == Some(true), separator, budget)?;
    budget.spend(cells.values.len())?;
    let map_weights = cells.weights.as_ref().map(Weights::of).transpose()?;
    let ids = match &column.boundaries {
        None => Ids::Plain(values::ids(&cells.spelt(column.spelling)?)?),
        Some(boundaries) => Ids::buckets(&cells.values, boundaries)?,
    };

    let mut sparse = Sparse::default();
    let has_weights = weight_column.is_some() || map_weights.is_some();
    // Ids with no nulls and no weights are copied as they lie.
    let plain = match &ids {
        Ids::Plain(ids) if ids.all_present() && !has_weights => Some(&ids.values),
        _ => None,
    };
    if let Some(ids) = plain
        && !cells.is_list()
        && unpadded_ranges.is_empty()
    {
        return Ok(Sparse {
            ids: ids.to_vec(),
            values: Vec::new(),
            segments: (0..=cells.rows as u32).collect(),
        });
    }
    let max_length = column.max_length.unwrap_or(usize::MAX);
    sparse.ids.reserve(cells.values.len().min(cells.rows.saturating_mul(max_length)));
    for row in 0..cells.rows {
        let whole = cells.span(row);
        let real = unpadded(unpadded_ranges, row, whole.clone());
        let kept = real.start.max(real.end.saturating_sub(max_length))..real.end;
        check_size(kept.len(), sparse.ids.len()).map_err(|fault| fault.at(row))?;
        if let Some(ids) = plain {
            sparse.ids.extend_from_slice(&ids[kept]);
            sparse.end_sample();
            continue;
        }
        let row_weights = match &weight_column {
            Some(weights) if !weights.cells.is_blank(row) && !cells.is_blank(row) => Some(weights),
            _ => None,
        };
        if let Some(weights) = row_weights
            && weights.cells.span(row).len() != whole.len()
        {
            let message = format!(
                "has {} weights for the {} ids of \"{}\"",
                weights.cells.span(row).len(),
                whole.len(),
                column.name
            );
            return Err(Fault::new(message, "give each id one weight")
                .at(row)
                .of(key, weights.name));
        }
        for at in kept {
            let id = ids.get(&cells.values, at).map_err(|fault| fault.at(row))?;
            let mut weight = match &map_weights {
                Some(weights) => weights.get(at).map_err(|fault| fault.at(row))?,
                None => 1.0,
            };
            if let Some(WeightColumn { name, cells, weights }) = row_weights {
                let place = cells.span(row).start + at - whole.start;
                weight *= weights.get(place).map_err(|fault| fault.at(row).of(key, name))?;
            }
            match id {
                Some(id) if weight != 0.0 => sparse.push(id, weight),
                _ if keep_gaps && cells.is_list() => sparse.push(0, 0.0),
                _ => {}
            }
        }
        sparse.end_sample();
    }
    Ok(sparse)
}

fn check_size(added: usize, before: usize) -> Result<(), Fault> {
    if added > limits::LIST_LENGTH || before + added > limits::BATCH_IDS {
        let message = format!(
            "has {added} ids; the limits are {} in a row and {} in a batch",
            limits::LIST_LENGTH,
            limits::BATCH_IDS
        );
        return Err(Fault::new(message, "set `max_length`, which keeps the last ones"));
    }
    Ok(())
}

enum Ids {
    Plain(Converted<u64>),
    Buckets { numbers: Converted<f64>, boundaries: Vec<f64> },
}

impl Ids {
    fn buckets(values: &ArrayRef, boundaries: &[f64]) -> Result<Ids, Fault> {
        // 0.7 as a 32-bit float is below 0.7, and must still fall into the bucket that 0.7 begins.
        let is_narrow = match values.data_type() {
            DataType::Dictionary(_, kind) => **kind == DataType::Float32,
            kind => *kind == DataType::Float32,
        };
        let boundaries =
            boundaries.iter().map(|&bound| if is_narrow { f64::from(bound as f32) } else { bound });
        Ok(Ids::Buckets { numbers: values::numbers(values)?, boundaries: boundaries.collect() })
    }

    #[inline]
    fn get(&self, array: &ArrayRef, at: usize) -> Result<Option<u64>, Fault> {
        match self {
            Ids::Plain(ids) => match ids.state(at) {
                State::Present => Ok(Some(ids.values[at])),
                State::Absent => Ok(None),
                State::Invalid => Err(values::not_an_id(array, at)),
            },
            Ids::Buckets { numbers, boundaries } => {
                let number = values::number(numbers, array, at)?;
                Ok(number.map(|number| boundaries.partition_point(|&bound| bound <= number) as u64))
            }
        }
    }
}

/// A column that gives a weight for each id of another.
struct WeightColumn<'a> {
    name: &'a str,
    cells: Cells,
    weights: Weights,
}

impl<'a> WeightColumn<'a> {
    fn read(
        rows: &dyn Rows,
        name: &'a str,
        separator: Option<&str>,
        budget: &Budget,
    ) -> Result<WeightColumn<'a>, Fault> {
        let cells = Cells::of(rows, name)?.with_number_lists(separator, budget)?;
        let weights = Weights::of(&cells.values)?;
        Ok(WeightColumn { name, cells, weights })
    }
}

pub(crate) struct Weights {
    numbers: Converted<f64>,
    /// The values as they are stored, for messages.
    array: ArrayRef,
}

impl Weights {
    pub fn of(array: &ArrayRef) -> Result<Weights, Fault> {
        Ok(Weights { numbers: values::numbers(array)?, array: array.clone() })
    }

    /// A null weight is 1.
    pub fn get(&self, at: usize) -> Result<f32, Fault> {
        let weight = values::number(&self.numbers, &self.array, at)?.unwrap_or(1.0) as f32;
        if weight.is_finite() {
            Ok(weight)
        } else {
            Err(Fault::new("a weight is infinite", "make it finite, or null"))
        }
    }
}

/// Each row's every pair of an id of `a` and one of `b`, the last `max_length` of them.
pub(crate) fn cross_pair(
    a: &Sparse,
    b: &Sparse,
    max_length: Option<usize>,
    budget: &Budget,
) -> Result<Sparse, Fault> {
    for row in 0..a.segments.len() - 1 {
        let pairs = a.span(row..row + 1).len() * b.span(row..row + 1).len();
        let kept = pairs.min(max_length.unwrap_or(pairs));
        check_size(kept, 0).map_err(|fault| fault.at(row))?;
        budget.spend(kept)?;
    }
    let mut crossed = Sparse::default();
    for row in 0..a.segments.len() - 1 {
        let left = a.span(row..row + 1);
        let right = b.span(row..row + 1);
        let pairs = left.len() * right.len();
        let kept = pairs.saturating_sub(max_length.unwrap_or(pairs))..pairs;
        for pair in kept {
            let i = left.start + pair / right.len();
            let j = right.start + pair % right.len();
            crossed.push(id::of_pair(a.ids[i], b.ids[j]), a.value(i) * b.value(j));
        }
        crossed.end_sample();
    }
    Ok(crossed)
}
