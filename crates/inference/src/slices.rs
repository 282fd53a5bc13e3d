//! `xdl eval --by`: scored rows, parted by the value of one column.

use std::collections::HashMap;

use arrow_array::Array;
use xdl_data::{Form, JoinedColumns, ListedFile, ProgressCallback, RawColumn, ValueType};

use crate::{Error, Predictions, Predictor};

const MOST_SLICES: usize = 10_000;

/// A value as text, or `None` for a null, with its rows.
pub type Slice = (Option<String>, Predictions);

impl Predictor {
    /// All rows, and the slices by falling size. A row with a list is in the slice of each of its
    /// values.
    pub fn evaluate_by(
        &self,
        files: &[ListedFile],
        column: &str,
        progress: ProgressCallback,
    ) -> Result<(Predictions, Vec<Slice>), Error> {
        let mut source =
            JoinedColumns::named(files, &[column.to_owned()], "--by", &self.network.joins)?;
        let mut members = HashMap::<Option<String>, Vec<usize>>::new();
        let mut first = 0;
        while let Some(rows) = source.next(usize::MAX)? {
            let raw = RawColumn::of(&rows, column)?;
            let texts = raw.texts().ok_or_else(|| {
                Error::Usage(format!("--by: \"{column}\" does not hold text or numbers"))
            })?;
            let is_float = raw
                .kind
                .is_some_and(|kind| matches!(kind.value, ValueType::Float32 | ValueType::Float64));
            let is_list = raw.kind.is_some_and(|kind| kind.form != Form::Single);
            // pandas makes floats of integers that have nulls.
            let name = |at| {
                let text = if texts.is_null(at) { "" } else { texts.value(at) };
                let text = if is_float {
                    text.trim_end_matches(".0").trim_start_matches("NaN")
                } else {
                    text
                };
                (!text.is_empty()).then(|| text.to_owned())
            };
            for row in 0..rows.num_rows() {
                // An empty list counts as a null.
                let null = (is_list && raw.span(row).is_empty()).then_some(None);
                for name in raw.span(row).map(name).chain(null) {
                    let own = members.entry(name).or_default();
                    if own.last() != Some(&(first + row)) {
                        own.push(first + row);
                    }
                }
            }
            first += rows.num_rows();
            if members.len() > MOST_SLICES {
                return Err(Error::Usage(format!(
                    "--by: \"{column}\" has more than the limit of {MOST_SLICES} values\n  help: choose a coarser column; for a mean over users there is the metric \"gauc\""
                )));
            }
        }
        let all = self.evaluate(files, progress)?;
        if all.rows() != first {
            return Err(Error::Other("the data has changed while it was read".into()));
        }
        let slice = |(name, rows): (_, Vec<usize>)| {
            let mut own = Predictions::default();
            for row in rows {
                own.rows.append(&all.rows, row..row + 1);
            }
            (name, own)
        };
        let mut slices: Vec<Slice> = members.into_iter().map(slice).collect();
        slices.sort_by(|a, b| b.1.rows().cmp(&a.1.rows()).then(a.0.cmp(&b.0)));
        Ok((all, slices))
    }
}
