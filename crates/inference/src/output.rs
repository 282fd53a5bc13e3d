//! The scores or the lists, beside the columns that are kept.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use xdl_batch::Dense;
use xdl_data::{JoinedColumns, Joins, ListedFile};
use xdl_storage::is_url;

use crate::Error;

pub(crate) struct Output {
    pub schema: SchemaRef,
    kept: Option<JoinedColumns>,
}

/// One task's scores: a float for each row, or a list of them.
pub(crate) fn column(Dense { width, values }: Dense) -> ArrayRef {
    let scores = Arc::new(Float32Array::from(values));
    match width {
        1 => scores,
        _ => Arc::new(FixedSizeListArray::new(
            Field::new("element", DataType::Float32, false).into(),
            width as i32,
            scores,
            None,
        )),
    }
}

/// Refuses an output that a later command would read as part of `data`.
pub(crate) fn check_outside_data(data: &[String], output: &Path) -> Result<(), Error> {
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
    let holds_output = |folder: &&String| {
        let folder = Path::new(folder);
        let is_folder = folder.is_dir() || (is_url(folder) && folder != output);
        is_folder && absolute(output).starts_with(absolute(folder))
    };
    let Some(folder) = data.iter().find(holds_output) else { return Ok(()) };
    Err(Error::Usage(format!(
        "{} would be read as data of {folder} from now on\n  help: choose an --output outside it",
        output.display()
    )))
}

impl Output {
    /// `results` has the name of each column after the kept ones, with an array of its type.
    pub fn new<'a>(
        joins: &Arc<Joins>,
        inputs: &[ListedFile],
        keep: &[String],
        results: impl Iterator<Item = (&'a str, ArrayRef)>,
    ) -> Result<Output, Error> {
        let mut result_fields = Vec::new();
        for (name, values) in results {
            if keep.iter().any(|kept| kept == name) {
                return Err(Error::Usage(format!(
                    "\"{name}\" is both a kept column and one of the results\n  help: leave it out of --keep; the results are in the input's order"
                )));
            }
            result_fields.push(Field::new(name, values.data_type().clone(), false).into());
        }
        let mut kept = None;
        if !keep.is_empty() {
            kept = Some(JoinedColumns::named(inputs, keep, "--keep", joins)?);
        }
        let mut fields = kept.as_ref().map_or(Vec::new(), |kept| kept.schema.fields().to_vec());
        fields.extend(result_fields);
        Ok(Output { schema: Arc::new(Schema::new(fields)), kept })
    }

    pub fn next_rows(&mut self, results: Vec<ArrayRef>) -> Result<RecordBatch, Error> {
        let kept = self.kept.as_mut().map(|kept| kept.take(results[0].len())).transpose()?;
        let columns = kept.iter().flat_map(RecordBatch::columns).cloned().chain(results).collect();
        RecordBatch::try_new(self.schema.clone(), columns).map_err(|error| {
            Error::Other(format!("the data has changed while it was read: {error}"))
        })
    }
}
