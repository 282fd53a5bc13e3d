//! Rows that show what a source's data is like, before any is trained on.

use arrow_array::RecordBatch;
use xdl_data::topic::TopicSample;
use xdl_data::{Encoder, Error, ListedFile, Plan, Survey, TrainingRows};
use xdl_kernels::Pool;
use xdl_spec::Model;

pub enum SourceSample {
    /// All of the files of a source with fixed rows, and otherwise some.
    Files(Vec<ListedFile>),
    /// The first rows of a source that has no files.
    Rows(RecordBatch),
    /// Some messages of a topic.
    Messages(TopicSample),
}

impl SourceSample {
    pub(crate) fn rows(&self) -> TrainingRows<'_> {
        match self {
            SourceSample::Files(files) => TrainingRows::Files(files),
            SourceSample::Rows(rows) => TrainingRows::Rows(rows),
            SourceSample::Messages(sample) => TrainingRows::Rows(sample.rows()),
        }
    }

    pub(crate) fn infer_dense_widths(&self, model: &mut Model) -> Result<(), Error> {
        match self.rows() {
            TrainingRows::Files(files) => xdl_data::infer_dense_widths(model, files),
            TrainingRows::Rows(rows) => xdl_data::take_dense_widths(model, rows),
        }
    }

    pub(crate) fn plan(&self, pool: &Pool, encoder: &Encoder) -> Result<Plan, Error> {
        match self {
            SourceSample::Files(files) => Plan::new(pool, files, encoder),
            SourceSample::Rows(rows) => Ok(Plan::of_command(encoder, rows)),
            SourceSample::Messages(sample) => Ok(sample.plan(encoder)),
        }
    }

    /// `train` is its plan, without the rows that are not trained on.
    pub(crate) fn survey(&self, train: &Plan, encoder: &Encoder) -> Result<Survey, Error> {
        match self {
            SourceSample::Files(_) => Ok(Survey::of_files(train, encoder)),
            SourceSample::Rows(rows) => Survey::of_command(rows, encoder),
            SourceSample::Messages(sample) => sample.survey(encoder),
        }
    }
}
