//! Recommends for each row of some files, a block at a time.

use std::path::Path;

use arrow_array::RecordBatch;
use xdl_data::{FileRows, ListedFile, ParquetFile, ProgressCallback, list_files_by_name};

use super::lists::{self, COLUMNS};
use super::recommender::{AskingRows, Recommender};
use super::selection::{Selection, Wishes};
use crate::output::{Output, check_outside_data};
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
    output: Output,
    progress: ProgressCallback<'a>,
}

impl Recommender {
    /// Writes a row for each row of the data, and returns how many.
    pub fn write(&self, job: &RecommendJob, output: &Path) -> Result<u64, Error> {
        check_outside_data(job.data, output)?;
        let mut blocks = Blocks::new(self, job)?;
        ParquetFile::check(output, &blocks.files)?;
        let mut file = ParquetFile::create(output, blocks.output.schema.clone())?;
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
            batches.push(RecordBatch::new_empty(blocks.output.schema));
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
        let files = list_files_by_name(job.data)?;
        let no_lists = lists::columns(recommender.offer().items(), &[])?;
        let results = COLUMNS.into_iter().zip(no_lists);
        let output = Output::new(&recommender.retrieval().joins, &files, job.keep, results)?;
        Ok(Blocks { recommender, files, selection, output, progress: job.progress })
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
                let results = lists::columns(recommender.offer().items(), &lists)?;
                take(self.output.next_rows(results.into())?)?;
                first_row += lists.len();
                done += lists.len() as u64;
                (self.progress)(done, all_rows);
            }
        }
        report_lookups(&recommender.retrieval().joins, "the data");
        report_cold(cold as u64, done);
        Ok(done)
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
