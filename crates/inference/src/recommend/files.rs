//! Recommends for each row of some files, a block at a time.

use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use xdl_data::{
    FileRows, JoinedColumns, ListedFile, ParquetFile, ProgressCallback, list_files_by_name,
};

use super::lists::{self, COLUMNS};
use super::recommender::{AskingRows, Recommender};
use super::selection::{Selection, Wishes};
use crate::output::check_outside_data;
use crate::{Error, report_lookups};

/// The rows of a block, and the items of all of its lists.
const BLOCK_ROWS: usize = 1536;
const BLOCK_ITEMS: usize = 1 << 20;

pub struct RecommendJob<'a> {
    pub data: &'a [String],
    /// The columns that are copied beside the lists.
    pub keep: &'a [String],
    pub wishes: &'a Wishes,
    pub progress: ProgressCallback<'a>,
}

struct Blocks<'a> {
    recommender: &'a Recommender,
    files: Vec<ListedFile>,
    selection: Selection,
    kept: Option<JoinedColumns>,
    schema: SchemaRef,
    progress: ProgressCallback<'a>,
}

impl Recommender {
    /// Writes a row for each row of the data, and returns how many.
    pub fn write(&self, job: &RecommendJob, output: &Path) -> Result<u64, Error> {
        check_outside_data(job.data, output)?;
        let mut blocks = Blocks::new(self, job)?;
        ParquetFile::check(output, &blocks.files)?;
        let mut file = ParquetFile::create(output, blocks.schema.clone())?;
        let rows = blocks.for_each(|rows| Ok(file.write(&rows)?))?;
        file.finish()?;
        Ok(rows)
    }

    /// The rows that [`Recommender::write`] would write. There is at least one batch.
    pub fn collect(&self, job: &RecommendJob) -> Result<Vec<RecordBatch>, Error> {
        let mut blocks = Blocks::new(self, job)?;
        let mut batches = Vec::new();
        blocks.for_each(|rows| {
            batches.push(rows);
            Ok(())
        })?;
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(blocks.schema));
        }
        Ok(batches)
    }

    /// The lists for rows that are about the present, as a request's are.
    pub fn recommend_arrow(
        &self,
        rows: &RecordBatch,
        wishes: &Wishes,
    ) -> Result<RecordBatch, Error> {
        let selection = self.select(wishes)?;
        let names = rows.schema_ref().fields().iter().map(|field| field.name().clone());
        self.check_spelling(rows, &names.collect::<Vec<_>>())?;
        let block_rows = self.block_rows(&selection);
        let mut all = Vec::with_capacity(rows.num_rows());
        for first_row in (0..rows.num_rows()).step_by(block_rows) {
            let block = rows.slice(first_row, block_rows.min(rows.num_rows() - first_row));
            let block = AskingRows { rows: &block, first_row, exclude: None, is_of_file: false };
            all.extend(self.recommend(&block, &selection)?);
        }
        let columns = lists::columns(self.offer().items(), &all)?;
        Ok(RecordBatch::try_from_iter(COLUMNS.into_iter().zip(columns))
            .expect("columns of one length"))
    }

    fn block_rows(&self, selection: &Selection) -> usize {
        (BLOCK_ITEMS / self.candidates(selection).max(1)).clamp(1, BLOCK_ROWS)
    }
}

impl<'a> Blocks<'a> {
    fn new(recommender: &'a Recommender, job: &RecommendJob<'a>) -> Result<Blocks<'a>, Error> {
        let selection = recommender.select(job.wishes).map_err(|error| Error::Usage(error.0))?;
        if selection.allows_nothing() {
            tracing::warn!("no item passes the filters, so every list is empty");
        }
        if let Some(name) = job.keep.iter().find(|name| COLUMNS.contains(&name.as_str())) {
            return Err(Error::Usage(format!(
                "\"{name}\" is both a kept column and one of the two lists\n  help: leave it out of --keep; the lists are in the input's order"
            )));
        }
        let files = list_files_by_name(job.data)?;
        let mut kept = None;
        let mut fields = Vec::new();
        if !job.keep.is_empty() {
            let joins = &recommender.retrieval().joins;
            let columns = JoinedColumns::named(&files, job.keep, "--keep", joins)?;
            fields = columns.schema.fields().to_vec();
            kept = Some(columns);
        }
        for (name, list) in COLUMNS.iter().zip(lists::columns(recommender.offer().items(), &[])?) {
            fields.push(Field::new(*name, list.data_type().clone(), false).into());
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Blocks { recommender, files, selection, kept, schema, progress: job.progress })
    }

    /// Hands over the output's rows in order, and returns how many there were.
    fn for_each(
        &mut self,
        mut take: impl FnMut(RecordBatch) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let recommender = self.recommender;
        let columns = recommender.columns();
        let block_rows = recommender.block_rows(&self.selection);
        let mut all_rows = 0;
        for file in &self.files {
            all_rows += FileRows::open(file, &columns)?.rows;
        }
        let mut done = 0;
        let mut cold = 0;
        for file in self.files.clone() {
            let in_file = |error| match error {
                Error::Request(error) => Error::Other(format!("{}: {error}", file.path.display())),
                other => other,
            };
            let mut reader = FileRows::open(&file, &columns)?;
            let mut first_row = 0;
            while let Some(rows) = reader.next(block_rows)? {
                if first_row == 0 {
                    let checked = recommender.check_spelling(&rows, &reader.column_names);
                    checked.map_err(|error| in_file(error.into()))?;
                }
                let block = AskingRows { rows: &rows, first_row, exclude: None, is_of_file: true };
                let lists = recommender.recommend(&block, &self.selection).map_err(in_file)?;
                cold += lists.iter().filter(|list| list.is_cold).count();
                take(self.output_rows(&lists)?)?;
                first_row += lists.len();
                done += lists.len() as u64;
                (self.progress)(done, all_rows);
            }
        }
        report_lookups(&recommender.retrieval().joins, "the data");
        report_cold(cold as u64, done);
        Ok(done)
    }

    fn output_rows(&mut self, lists: &[lists::Recommendation]) -> Result<RecordBatch, Error> {
        let mut columns = Vec::new();
        if let Some(kept) = &mut self.kept {
            columns = kept.take(lists.len())?.columns().to_vec();
        }
        columns.extend(lists::columns(self.recommender.offer().items(), lists)?);
        RecordBatch::try_new(self.schema.clone(), columns).map_err(|error| {
            Error::Other(format!("the data has changed while it was read: {error}"))
        })
    }
}

fn report_cold(cold: u64, rows: u64) {
    let message = format!("{cold} of {rows} rows have no known history, and get the popular items");
    if cold > 0 && xdl_checkpoint::is_nearly_all(cold as f64 / rows as f64) {
        tracing::warn!("{message}; check that they spell users and items as the training data did");
    } else if cold > 0 {
        tracing::info!("{message}");
    }
}
