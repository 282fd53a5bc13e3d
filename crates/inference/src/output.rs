//! The scores, beside the columns that are kept.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use xdl_batch::Dense;
use xdl_data::{JoinedColumns, ListedFile};
use xdl_storage::is_url;

use crate::{Error, Network};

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
    pub fn new(network: &Network, inputs: &[ListedFile], keep: &[String]) -> Result<Output, Error> {
        let mut kept = None;
        if !keep.is_empty() {
            kept = Some(JoinedColumns::named(inputs, keep, "--keep", &network.joins)?);
        }
        let mut fields = kept.as_ref().map_or(Vec::new(), |kept| kept.schema.fields().to_vec());
        for (task, width) in network.model.tasks.iter().zip(network.graph.score_widths()) {
            if keep.contains(&task.name) {
                return Err(Error::Other(format!(
                    "\"{}\" is both a kept column and the name of a task's scores\n  help: leave it out of --keep; the scores are in the input's order",
                    task.name
                )));
            }
            let kind = column(Dense { width, values: Vec::new() }).data_type().clone();
            fields.push(Field::new(&task.name, kind, false).into());
        }
        Ok(Output { schema: Arc::new(Schema::new(fields)), kept })
    }

    pub fn next_rows(&mut self, scores: Vec<Dense>) -> Result<RecordBatch, Error> {
        let scores: Vec<_> = scores.into_iter().map(column).collect();
        let kept = self.kept.as_mut().map(|kept| kept.take(scores[0].len())).transpose()?;
        let columns = kept.iter().flat_map(RecordBatch::columns).cloned().chain(scores).collect();
        RecordBatch::try_new(self.schema.clone(), columns).map_err(|error| {
            Error::Other(format!("the data has changed while it was read: {error}"))
        })
    }
}
