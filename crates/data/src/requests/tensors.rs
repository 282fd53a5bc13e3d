//! Arrow rows as the values of a [`Signature`]'s inputs.

use arrow_array::{ArrayRef, RecordBatch};
use xdl_batch::Sparse;
use xdl_spec::IdColumn;

use super::request::BadRequest;
use super::signature::{Origin, Shape, Signature};
use crate::encoding::{Encoder, encode_column};
use crate::error::Fault;
use crate::joins::RequestRows;
use crate::values::{self, Budget, Cells, Indexed};

pub enum Tensor {
    /// A weight of 0 marks a position with no id.
    Ids(Sparse),
    /// `[rows, width]`, with NaN for a null.
    Numbers(Vec<f64>),
}

impl Encoder {
    /// One for each input. It refuses the rows that scoring would.
    pub fn tensors(
        &self,
        signature: &Signature,
        rows: &RecordBatch,
    ) -> Result<Vec<Tensor>, BadRequest> {
        self.check_columns(rows, None)?;
        let completed = self.complete(RequestRows::plain(rows.clone()), 0, usize::MAX)?;
        let features = self.request(completed.clone(), 0, usize::MAX)?.batch.sparse;
        let rows = Indexed::new(&completed.rows);
        let mut tensors = Vec::new();
        for input in &signature.inputs {
            let refuse = |message: &str| BadRequest(format!("input \"{}\": {message}", input.name));
            let tensor = match &input.origin {
                Origin::Ids(column) => ids(&rows, column).map(Tensor::Ids),
                Origin::Numbers { column, width } => {
                    numbers(&rows, column, *width).map(Tensor::Numbers)
                }
                Origin::Feature(feature) => Ok(Tensor::Ids(features[*feature].clone())),
            };
            let tensor = tensor.map_err(|fault| refuse(&fault.message))?;
            if let Tensor::Ids(ids) = &tensor {
                if input.shape == Shape::Single && has_lists(ids) {
                    return Err(refuse(
                        "holds lists, and the exported model takes one value, as in training",
                    ));
                }
                if !input.has_weights
                    && ids.values.iter().any(|&weight| weight != 0.0 && weight != 1.0)
                {
                    return Err(refuse(
                        "holds weights, and the exported model takes none, as in training",
                    ));
                }
            }
            tensors.push(tensor);
        }
        Ok(tensors)
    }
}

/// The id of each value of the first column.
pub fn column_ids(rows: &RecordBatch) -> Result<Sparse, BadRequest> {
    let column =
        IdColumn { name: rows.schema_ref().field(0).name().clone(), ..IdColumn::default() };
    let ids = ids(&Indexed::new(rows), &column).map_err(|fault| BadRequest(fault.message))?;
    if has_lists(&ids) {
        return Err(BadRequest("the values are lists; flatten them, or name the model".into()));
    }
    Ok(ids)
}

/// The ids of `values`, or of the values of their lists, as `column` spells them.
pub fn ids_of(values: &ArrayRef, column: &IdColumn) -> Result<Vec<u64>, BadRequest> {
    let rows = RecordBatch::try_from_iter([(&column.name, values.clone())]).expect("one column");
    let refuse = |fault: Fault| BadRequest(format!("\"{}\": {}", column.name, fault.message));
    let ids = ids(&Indexed::new(&rows), column).map_err(refuse)?;
    Ok((0..ids.ids.len()).filter(|&at| ids.value(at) != 0.0).map(|at| ids.ids[at]).collect())
}

fn has_lists(ids: &Sparse) -> bool {
    ids.segments.windows(2).any(|ends| ends[1] - ends[0] > 1)
}

fn ids(rows: &Indexed, column: &IdColumn) -> Result<Sparse, Fault> {
    encode_column(rows, "", column, true, &[], &Budget::new(usize::MAX))
}

/// The encoder has found each row to have `width` numbers, or none.
fn numbers(rows: &Indexed, column: &str, width: usize) -> Result<Vec<f64>, Fault> {
    let cells = Cells::of_numbers(rows, column)?;
    let numbers = values::numbers(&cells.values)?;
    let mut all = Vec::with_capacity(cells.rows * width);
    for row in 0..cells.rows {
        if cells.span(row).len() > width {
            let message = "holds lists, and the exported model takes one value, as in training";
            return Err(Fault::new(message, "give one number"));
        }
        for at in cells.span(row) {
            all.push(values::number(&numbers, &cells.values, at)?.unwrap_or(f64::NAN));
        }
        all.resize((row + 1) * width, f64::NAN);
    }
    Ok(all)
}
