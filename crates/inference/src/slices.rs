//! `--by`: rows, parted by the value of one column.

use std::collections::HashMap;

use arrow_array::Array;
use xdl_data::{Form, JoinedColumns, ListedFile, ProgressCallback, RawColumn, ValueType};

use crate::{Error, Predictions, Predictor};

const MOST_SLICES: usize = 10_000;

/// A value as text, or `None` for a null, with its rows.
pub type Slice = (Option<String>, Predictions);

pub(crate) struct SliceRows {
    pub all_rows: usize,
    /// Each value with the numbers of its rows, by falling size.
    pub slices: Vec<(Option<String>, Vec<u32>)>,
}

/// What one of the column's `texts` stands for, or `None` for a null.
pub(crate) fn value_name<'a>(column: &RawColumn, text: &'a str) -> Option<&'a str> {
    let is_float = column
        .kind
        .is_some_and(|kind| matches!(kind.value, ValueType::Float32 | ValueType::Float64));
    // pandas makes floats of integers that have nulls.
    let text = if is_float { text.trim_end_matches(".0").trim_start_matches("NaN") } else { text };
    (!text.is_empty()).then_some(text)
}

impl Predictor {
    /// A row with a list is in the slice of each of its values.
    pub(crate) fn slice_rows(
        &self,
        files: &[ListedFile],
        column: &str,
    ) -> Result<SliceRows, Error> {
        let mut source =
            JoinedColumns::named(files, &[column.to_owned()], "--by", &self.network.joins)?;
        let mut members = HashMap::<Option<String>, Vec<u32>>::new();
        let mut first = 0;
        while let Some(rows) = source.next(usize::MAX)? {
            let raw = RawColumn::of(&rows, column)?;
            let texts = raw.texts().ok_or_else(|| {
                Error::Usage(format!("--by: \"{column}\" does not hold text or numbers"))
            })?;
            let is_list = raw.kind.is_some_and(|kind| kind.form != Form::Single);
            let name = |at| {
                let text = if texts.is_null(at) { "" } else { texts.value(at) };
                value_name(&raw, text).map(String::from)
            };
            for row in 0..rows.num_rows() {
                let number = (first + row) as u32;
                // An empty list counts as a null.
                let null = (is_list && raw.span(row).is_empty()).then_some(None);
                for name in raw.span(row).map(name).chain(null) {
                    let own = members.entry(name).or_default();
                    if own.last() != Some(&number) {
                        own.push(number);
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
        let mut slices = Vec::from_iter(members);
        slices.sort_by(|a, b| b.1.len().cmp(&a.1.len()).then(a.0.cmp(&b.0)));
        Ok(SliceRows { all_rows: first, slices })
    }

    /// All rows, and the slices by falling size.
    pub fn evaluate_by(
        &self,
        files: &[ListedFile],
        column: &str,
        progress: ProgressCallback,
    ) -> Result<(Predictions, Vec<Slice>), Error> {
        let SliceRows { all_rows, slices } = self.slice_rows(files, column)?;
        let all = self.evaluate(files, progress)?;
        all.check_rows(all_rows)?;
        let slice = |(name, rows): (_, Vec<u32>)| {
            let mut own = Predictions::default();
            for row in rows {
                own.rows.append(&all.rows, row as usize..row as usize + 1);
            }
            (name, own)
        };
        let slices = slices.into_iter().map(slice).collect();
        Ok((all, slices))
    }
}
