//! Columns as sparse features.

use std::cell::Cell;

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use xdl_batch::{Sparse, id};
use xdl_spec::{IdColumn, limits};

use crate::cells::{Cells, Rows};
use crate::error::Fault;
use crate::padding::{Bodies, unpadded};
use crate::values::{self, Meanings, State};

/// The ids that may still be made. Cutting and crossing can make many of a few bytes, so they ask first.
pub(crate) struct Budget {
    whole: usize,
    left: Cell<usize>,
}

impl Budget {
    pub fn new(ids: usize) -> Budget {
        Budget { whole: ids, left: Cell::new(ids) }
    }

    #[inline]
    pub fn spend(&self, ids: usize) -> Result<(), Fault> {
        let over = || {
            let message =
                format!("makes more than the limit of {} values; send fewer at a time", self.whole);
            Fault { is_over_budget: true, ..Fault::new(message, "set `max_length`") }
        };
        self.left.get().checked_sub(ids).map(|left| self.left.set(left)).ok_or_else(over)
    }
}

/// With `keep_gaps`, a null inside a list keeps its position, with the value 0. `guides` show
/// where the padding is.
pub(crate) fn encode_column(
    batch: &dyn Rows,
    key: &str,
    column: &IdColumn,
    keep_gaps: bool,
    guides: &[Bodies],
    budget: &Budget,
) -> Result<Sparse, Fault> {
    let separator = column.separator.as_deref();
    let weights = column.weight_column.as_ref().map(|name| {
        let cells =
            Cells::of(batch, name).and_then(|cells| cells.with_number_lists(separator, budget));
        cells
            .and_then(|cells| Ok((name, Weights::of(&cells.values)?, cells)))
            .map_err(|fault| fault.of(key, name))
    });
    let weights = weights.transpose()?;
    let cells = Cells::of(batch, &column.name)?;
    let cells = cells.cut(column.lists.are_text == Some(true), separator, budget)?;
    budget.spend(cells.values.len())?;
    let map_weights = cells.weights.as_ref().map(Weights::of).transpose()?;
    let ids = match &column.boundaries {
        None => Ids::Plain(values::ids(&cells.spelt(column.spelling)?)?),
        Some(boundaries) => Ids::buckets(&cells.values, boundaries)?,
    };

    let mut sparse = Sparse::default();
    let plain = match &ids {
        Ids::Plain(ids) if ids.all_present() && weights.is_none() && map_weights.is_none() => {
            Some(&ids.values)
        }
        _ => None,
    };
    if let Some(ids) = plain.filter(|_| !cells.is_list() && guides.is_empty()) {
        return Ok(Sparse {
            ids: ids.to_vec(),
            values: Vec::new(),
            segments: (0..=cells.rows as u32).collect(),
        });
    }
    sparse.ids.reserve(
        cells.values.len().min(cells.rows.saturating_mul(column.max_length.unwrap_or(usize::MAX))),
    );
    for row in 0..cells.rows {
        let whole = cells.span(row);
        let body = unpadded(guides, row, whole.clone());
        let most = column.max_length.unwrap_or(usize::MAX);
        let kept = body.start.max(body.end.saturating_sub(most))..body.end;
        check_size(kept.len(), sparse.ids.len()).map_err(|fault| fault.at(row))?;
        if let Some(ids) = plain {
            sparse.ids.extend_from_slice(&ids[kept]);
            sparse.end_sample();
            continue;
        }
        let weights = weights
            .as_ref()
            .filter(|(_, _, weight_cells)| !weight_cells.is_blank(row) && !cells.is_blank(row));
        if let Some((name, _, cells)) =
            weights.filter(|(_, _, cells)| cells.span(row).len() != whole.len())
        {
            let message = format!(
                "has {} weights for the {} ids of \"{}\"",
                cells.span(row).len(),
                whole.len(),
                column.name
            );
            return Err(Fault::new(message, "give each id one weight").at(row).of(key, name));
        }
        for at in kept {
            let id = ids.get(&cells.values, at).map_err(|fault| fault.at(row))?;
            let mut weight = map_weights
                .as_ref()
                .map_or(Ok(1.0), |weights| weights.get(at))
                .map_err(|fault| fault.at(row))?;
            if let Some((name, weights, cells)) = weights {
                weight *= weights
                    .get(cells.span(row).start + at - whole.start)
                    .map_err(|fault| fault.at(row).of(key, name))?;
            }
            match id.filter(|_| weight != 0.0) {
                Some(id) => sparse.push(id, weight),
                None if keep_gaps && cells.is_list() => sparse.push(0, 0.0),
                None => {}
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
    Plain(Meanings<u64>),
    Buckets { numbers: Meanings<f64>, boundaries: Vec<f64> },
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

pub(crate) struct Weights(Meanings<f64>, ArrayRef);

impl Weights {
    pub fn of(array: &ArrayRef) -> Result<Weights, Fault> {
        Ok(Weights(values::numbers(array)?, array.clone()))
    }

    /// A null weight is 1.
    pub fn get(&self, at: usize) -> Result<f32, Fault> {
        let weight = values::number(&self.0, &self.1, at)?.unwrap_or(1.0) as f32;
        if weight.is_finite() {
            Ok(weight)
        } else {
            Err(Fault::new("a weight is infinite", "make it finite, or null"))
        }
    }
}

/// Each row's every pair of an id of `a` and one of `b`, the last `max_length` of them.
pub(crate) fn cross(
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
        let (left, right) = (a.span(row..row + 1), b.span(row..row + 1));
        let pairs = left.len() * right.len();
        let kept = pairs.saturating_sub(max_length.unwrap_or(pairs))..pairs;
        for pair in kept {
            let (i, j) = (left.start + pair / right.len(), right.start + pair % right.len());
            crossed.push(id::of_pair(a.ids[i], b.ids[j]), a.value(i) * b.value(j));
        }
        crossed.end_sample();
    }
    Ok(crossed)
}

/// About how many gaps [`align`] would add.
pub(crate) fn gaps(features: &[Sparse], group: &[usize]) -> usize {
    let lengths = || group.iter().map(|&feature| features[feature].ids.len());
    lengths().max().unwrap_or(0) * group.len() - lengths().sum::<usize>()
}

/// Makes sequences that pair up equally long. One that is empty in a row is filled with gaps, and
/// a position that is a gap in all of them is dropped.
///
/// An error is the row, and two sequences with their lengths in it.
pub(crate) fn align(
    features: &mut [Sparse],
    group: &[usize],
) -> Result<(), (usize, [(usize, usize); 2])> {
    let first = &features[group[0]];
    if group.iter().all(|&feature| features[feature].segments == first.segments)
        && !first.values.contains(&0.0)
    {
        return Ok(());
    }
    let mut aligned = vec![Sparse::default(); group.len()];
    for row in 0..first.segments.len() - 1 {
        let lengths =
            || group.iter().map(|&feature| (feature, features[feature].span(row..row + 1).len()));
        let longest = lengths().max_by_key(|(_, length)| *length).expect("a group has members");
        if let Some(other) = lengths().find(|&(_, length)| length != 0 && length != longest.1) {
            return Err((row, [other, longest]));
        }
        for position in 0..longest.1 {
            let entry = |&feature: &usize| {
                let sparse = &features[feature];
                sparse
                    .span(row..row + 1)
                    .nth(position)
                    .map_or((0, 0.0), |at| (sparse.ids[at], sparse.value(at)))
            };
            if group.iter().map(entry).any(|(_, value)| value != 0.0) {
                group
                    .iter()
                    .map(entry)
                    .zip(&mut aligned)
                    .for_each(|((id, value), sparse)| sparse.push(id, value));
            }
        }
        aligned.iter_mut().for_each(Sparse::end_sample);
    }
    group.iter().zip(aligned).for_each(|(&feature, sparse)| features[feature] = sparse);
    Ok(())
}
