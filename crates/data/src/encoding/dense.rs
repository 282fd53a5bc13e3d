//! Columns as dense features, and as other numbers of a fixed width.

use xdl_batch::Dense;

use crate::error::Fault;
use crate::values::{self, Cells, Rows};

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

/// `width` numbers for each row, from `convert`. It gets a value's place, or `None` for a row that
/// has no values.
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
    let width = feature.width.expect("the network has been compiled");
    fixed_width(rows, &feature.column, width, help, |number| {
        let x = number.unwrap_or(feature.default);
        match feature.encode(number) {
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
    })
}
