//! Rows that hold only one side of a retrieval model: users who are to get recommendations, or items.

use arrow_array::RecordBatch;
use xdl_batch::{Batch, Sparse};
use xdl_spec::limits;

use super::request::BadRequest;
use crate::encoding::{Encoder, SeenUntil, seen_items};
use crate::error::Error;
use crate::joins::RequestRows;
use crate::values::{Budget, Indexed, top_column};

/// The features of some users, and the ids of the items that each has seen.
pub struct QueryRows {
    pub batch: Batch,
    pub seen: Sparse,
}

impl Encoder {
    /// A column that is neither given nor made reads as null, and so does a lookup's key. Errors count
    /// rows from `first_row`. The encoder's purpose is to recommend.
    pub fn query_rows(
        &self,
        given: RequestRows,
        first_row: usize,
        most_ids: usize,
    ) -> Result<QueryRows, BadRequest> {
        let task = self.model.recommending().expect("only a retrieval task has queries");
        let is_of_latest_state = |feature: usize| {
            let column = &self.model.sparse[feature].columns[0].name;
            let is_given = top_column(&given.rows, column).is_some();
            !is_given && self.joins.latest_entry(column).is_some()
        };
        let is_present = task.histories().into_iter().any(is_of_latest_state);
        let until = if is_present { SeenUntil::Now } else { SeenUntil::RowTime };
        let encode = || {
            self.check_paired(&|one, other| given.gives_without(one, other))?;
            let joined = self.join_request(given.clone(), &Budget::new(most_ids))?;
            let rows = &Indexed::new(&joined.rows);
            let count = joined.rows.num_rows();
            let batch = self.features(count, |_| rows, |_| rows, &Budget::new(most_ids))?;
            Ok(QueryRows { batch, seen: seen_items(rows, &self.model, task, until)? })
        };
        encode().map_err(|fault| {
            BadRequest::of(self.without_stored_value(fault, &given), None, first_row)
        })
    }

    /// The features of some of the catalogue's rows. The user's side is null.
    pub fn item_rows(&self, rows: &RecordBatch) -> Result<Batch, Error> {
        let task = self.model.recommending().expect("only a retrieval task has items");
        let mut wanted = task.item_columns();
        let mut rows =
            self.joins.add_wanted(rows, &|name| wanted.iter().any(|own| *own == name))?;
        if task.predicts_next_item() {
            wanted = vec![&task.task.label];
        }
        let kept: Vec<_> = wanted.iter().filter_map(|name| top_column(&rows, name)).collect();
        rows = rows.project(&kept).expect("columns that it has");
        let indexed = &Indexed::new(&rows);
        let budget = &Budget::new(limits::BATCH_IDS);
        self.features(rows.num_rows(), |_| indexed, |_| indexed, budget).map_err(|fault| {
            let message = format!("the items' column \"{}\": {}", fault.column, fault.message);
            Error::Data(self.model.error(&fault.key, message).help(fault.help).to_string())
        })
    }
}
