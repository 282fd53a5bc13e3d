//! A decoded request for recommendations, which is answered a slice of rows at a time.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take;
use xdl_data::{RequestRows, only_columns, with_column};
use xdl_inference::{AskingRows, Recommendation, Selection};

use super::version::{EXCLUDE, RecommenderVersion};
use super::{answer, body};
use crate::limits;
use crate::metrics::Metrics;
use crate::protocol::Reply;
use crate::refusal::Refusal;
use crate::tensors::http::HttpReply;

/// A slice has at most so many rows, scores of the search, and candidates for a ranking model.
const SLICE_ROWS: usize = 24;
const SLICE_SCORES: usize = 6 << 20;
const SLICE_CANDIDATES: usize = 1024;

pub(crate) struct DecodedQueries {
    version: Arc<RecommenderVersion>,
    given: RequestRows,
    selection: Selection,
    /// Those of the rows that are done.
    lists: Vec<Recommendation>,
}

impl DecodedQueries {
    pub fn new(version: Arc<RecommenderVersion>, body: &[u8]) -> Result<DecodedQueries, Refusal> {
        let (given, wishes) = body::decode(&version.signature, body)?;
        let selection = version.recommender.select(&wishes)?;
        let rows = given.rows.num_rows();
        if rows * selection.top() > limits::RECOMMENDED_ITEMS {
            return Err(Refusal::bad(format!(
                "the answer for {rows} rows would pass the limit of {} items; send fewer at a time, or lower \"top\"",
                limits::RECOMMENDED_ITEMS
            )));
        }
        Ok(DecodedQueries { version, given, selection, lists: Vec::new() })
    }

    /// Whether it is quick enough to be answered without waiting again.
    pub fn is_small(&self) -> bool {
        self.given.rows.num_rows() <= 1
    }

    /// The memory that its inputs take, and that its lists will take.
    pub fn bytes(&self) -> usize {
        let parts = [&self.given.rows].into_iter().chain(&self.given.shared);
        let inputs: usize = parts.map(RecordBatch::get_array_memory_size).sum();
        let items = self.given.rows.num_rows() * self.selection.top();
        inputs + self.selection.bytes() + items * size_of::<(u32, f32)>()
    }

    pub fn has_slices_left(&self) -> bool {
        self.lists.len() < self.given.rows.num_rows()
    }

    fn slice_rows(&self) -> usize {
        let recommender = &self.version.recommender;
        let mut rows = SLICE_SCORES / recommender.offer().items().len().max(1);
        if recommender.ranking().is_some() {
            rows = rows.min(SLICE_CANDIDATES / recommender.candidates(&self.selection).max(1));
        }
        rows.clamp(1, SLICE_ROWS)
    }

    /// The next rows that all give the same columns, with those columns and the shared ones.
    fn next_rows(&self) -> Result<RecordBatch, Refusal> {
        let RequestRows { rows, shared, gaps } = &self.given;
        let first = self.lists.len();
        // A row that has no `exclude` may as well have an empty one.
        let gaps = || gaps.iter().filter(|(name, _)| name != EXCLUDE);
        let is_like_first =
            |&row: &usize| gaps().all(|(_, is_given)| is_given.value(row) == is_given.value(first));
        let end = rows.num_rows().min(first + self.slice_rows());
        let count = (first..end).take_while(is_like_first).count();

        let is_given =
            |name: &&str| gaps().all(|(own, is_given)| own != name || is_given.value(first));
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let mut slice = only_columns(&rows.slice(first, count), names.filter(is_given));
        if let Some(shared) = shared {
            let firsts = UInt32Array::from_value(0, count);
            for (field, column) in shared.schema_ref().fields().iter().zip(shared.columns()) {
                let copies = take(column, &firsts, None).map_err(Refusal::bad)?;
                slice = with_column(&slice, field.name(), copies);
            }
        }
        Ok(slice)
    }

    pub fn answer_next_slice(&mut self, metrics: &Metrics) -> Result<(), Refusal> {
        if !self.has_slices_left() {
            return Ok(());
        }
        let rows = &self.next_rows()?;
        let exclude = rows.column_by_name(EXCLUDE);
        let given = AskingRows { rows, first_row: self.lists.len(), exclude, is_of_file: false };
        let lists = self.version.recommender.recommend(&given, &self.selection)?;
        metrics.batch_rows.observe(lists.len() as f64);
        metrics.batch_requests.observe(1.0);
        metrics.recommended_rows.inc_by(lists.len() as u64);
        metrics.cold_rows.inc_by(lists.iter().filter(|list| list.is_cold).count() as u64);
        self.lists.extend(lists);
        Ok(())
    }

    pub fn into_reply(self) -> Result<Reply, Refusal> {
        let body = answer::write(&self.version, &self.lists)?;
        Ok(Reply::Http(HttpReply { body, json_length: None }))
    }
}
