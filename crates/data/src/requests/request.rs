//! Arrow rows in memory as a [`Request`], by the same rules as a file's.

use arrow_array::RecordBatch;
use xdl_batch::{Request, Shared};
use xdl_spec::Transform;

use crate::encoding::{Encoder, timed_sequence};
use crate::error::Fault;
use crate::joins::{JoinOptions, RequestRows, with_copies};
use crate::values::{Budget, Cells, Indexed, Rows, top_column};

/// What is wrong with a request, in words for whoever sent it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(pub String);

impl BadRequest {
    /// `given` are the names that came in its place.
    pub fn missing<'a>(name: &str, given: impl IntoIterator<Item = &'a str>) -> BadRequest {
        let near = xdl_spec::nearest(name, given).map(|near| format!(" (there is \"{near}\")"));
        BadRequest(format!(
            "input \"{name}\" is missing{}; give it, even if it holds no value",
            near.unwrap_or_default()
        ))
    }

    pub fn misspelt(key: &str, input: &str) -> BadRequest {
        BadRequest(format!(
            "\"{key}\" is no input, and the optional input \"{input}\" is absent; correct the name or, if it is another column, leave it out or give \"{input}\" too, even if it holds no value"
        ))
    }

    pub(super) fn of(fault: Fault, shared: Option<&RecordBatch>, first_row: usize) -> BadRequest {
        let is_shared = shared.is_some_and(|shared| top_column(shared, &fault.column).is_some());
        let row = match fault.row {
            Some(row) if !is_shared => format!(", row {}", first_row + row),
            _ => String::new(),
        };
        BadRequest(format!("input \"{}\"{row}: {}", fault.column, fault.message))
    }

    pub fn twice(name: &str) -> BadRequest {
        BadRequest(format!("input \"{name}\" is both shared and in the rows; give it in one place"))
    }
}

impl Encoder {
    /// Checks that between them the two have each column that is needed, and none twice.
    pub fn check_columns(
        &self,
        rows: &RecordBatch,
        shared: Option<&RecordBatch>,
    ) -> Result<(), BadRequest> {
        let both = || shared.into_iter().chain([rows]);
        let fields = || {
            both().flat_map(|part| {
                part.schema_ref().fields().iter().map(|field| field.name().as_str())
            })
        };
        if let Some(shared) = shared.filter(|shared| shared.num_rows() != 1) {
            return Err(BadRequest(format!(
                "the shared inputs have {} rows, and need one",
                shared.num_rows()
            )));
        }
        let parts: Vec<_> = both().map(Indexed::new).collect();
        let others: Vec<_> = fields().filter(|name| !self.model_reads(name)).collect();
        let needs = self.needed_columns();
        let is_in_both = |column: &str| parts.iter().all(|part| top_column(part, column).is_some());
        if let Some(need) = needs.iter().find(|need| shared.is_some() && is_in_both(need.column)) {
            return Err(BadRequest::twice(need.column));
        }
        let has = |column: &str| parts.iter().any(|part| Cells::has(part, column));
        if let Some(at) = self.lacking(&needs, &has).into_iter().find(|&at| !needs[at].optional) {
            return Err(BadRequest::missing(needs[at].column, others));
        }
        for need in needs.iter().filter(|need| !has(need.column)) {
            if let Some(near) = xdl_spec::near_miss(need.column, others.iter().copied()) {
                return Err(BadRequest::misspelt(near, need.column));
            }
        }
        Ok(())
    }

    /// Refuses a request that lacks what a join would make a column of.
    fn check_join_inputs(&self, given: &RequestRows) -> Result<(), BadRequest> {
        for routed in self.route(&|column| given.has(column)) {
            let is_missing = |input: &&String| {
                !given.has(input) && given.rows_with(input).is_none() && !self.joins.makes(input)
            };
            if let Some(input) = routed.step.inputs.iter().find(is_missing) {
                let output = &routed.step.outputs[routed.outputs[0]];
                return Err(BadRequest(format!(
                    "input \"{input}\" is missing, and \"{output}\" comes from it; give it, even if it holds no value"
                )));
            }
        }
        Ok(())
    }

    /// A fault in a column that the request has not `given` must not show the value, which may be
    /// stored or worked out from a stored one.
    pub(super) fn without_stored_value(&self, fault: Fault, given: &RequestRows) -> Fault {
        let is_given = match given.rows_with(&fault.column).zip(fault.row) {
            Some((with_column, row)) => row < with_column.len() && with_column.value(row),
            None => given.has(&fault.column),
        };
        if is_given || !self.joins.makes(&fault.column) {
            return fault;
        }
        let message = "is looked up or worked out, and the model cannot read what it has come to; `xdl predict` on the same row says why";
        Fault { message: message.into(), ..fault }
    }

    /// The request with the columns that joins make. A value that it gives wins over a stored one.
    pub(super) fn complete(
        &self,
        given: RequestRows,
        first_row: usize,
        most_ids: usize,
    ) -> Result<RequestRows, BadRequest> {
        if self.joins.steps.is_empty() {
            return Ok(given);
        }
        if given.rows.num_rows() > 0 {
            self.check_join_inputs(&given)?;
        }
        let shared = given.shared.clone();
        let refuse = |fault| BadRequest::of(fault, shared.as_ref(), first_row);
        self.check_paired(&|one, other| given.gives_without(one, other)).map_err(refuse)?;
        let joined = self.join_request(given.clone(), &Budget::new(most_ids));
        joined.map_err(|fault| refuse(self.without_stored_value(fault, &given)))
    }

    /// Refuses what the join of a file's rows would: that the latest state has seen a row's future.
    pub fn check_not_past(&self, given: &RequestRows, first_row: usize) -> Result<(), BadRequest> {
        let budget = &Budget::new(xdl_spec::limits::BATCH_IDS);
        let is_wanted = &|name: &str| self.reads(name);
        let options =
            JoinOptions { is_wanted, budget, refuses_past_rows: true, expects_repeats: false };
        let Err(fault) = self.joins.apply(given.clone(), &options) else { return Ok(()) };
        let help = fault.help.clone();
        let BadRequest(message) = BadRequest::of(fault, given.shared.as_ref(), first_row);
        Err(BadRequest(format!("{message}\n  help: {help}")))
    }

    /// A column that is neither given nor made reads as null. Errors count rows from `first_row`.
    /// `most_ids` bounds what encoding may make along the way.
    pub fn request(
        &self,
        given: RequestRows,
        first_row: usize,
        most_ids: usize,
    ) -> Result<Request, BadRequest> {
        let RequestRows { rows, shared, .. } =
            &self.complete(given.clone(), first_row, most_ids)?;
        let refuse = |fault| {
            BadRequest::of(self.without_stored_value(fault, &given), shared.as_ref(), first_row)
        };
        let count = rows.num_rows();
        let budget = &Budget::new(most_ids);
        let Some(shared) = shared else {
            let rows = &Indexed::new(rows);
            return Ok(Request {
                batch: self.features(count, |_| rows, |_| rows, budget).map_err(refuse)?,
                shared: None,
            });
        };

        let model = &*self.model;
        let columns = |feature: usize| {
            let columns = model.sparse[feature].columns.iter();
            columns.flat_map(xdl_spec::IdColumn::names)
        };
        let is_shared = |column: &String| top_column(rows, column).is_none();
        let mut sparse: Vec<bool> =
            (0..model.sparse.len()).map(|feature| columns(feature).all(is_shared)).collect();
        let mut dense: Vec<bool> =
            model.dense.iter().map(|dense| is_shared(&dense.column)).collect();
        // A history's times are read beside its items, so both are shared or neither.
        let history = timed_sequence(model);
        let is_times = |at: &usize| model.dense[*at].transform == Transform::Gaps;
        let times: Vec<usize> = (0..dense.len()).filter(is_times).collect();
        if let Some(history) = history {
            sparse[history] &= times.iter().all(|&at| dense[at]);
        }
        for group in &self.paired {
            let all = group.iter().all(|&feature| sparse[feature]);
            for &feature in group {
                sparse[feature] = all;
            }
        }
        if let Some(history) = history {
            for &at in &times {
                dense[at] = sparse[history];
            }
        }

        let own_times = times.iter().filter(|&&at| !dense[at]).map(|&at| &model.dense[at].column);
        let own = (0..sparse.len()).filter(|&feature| !sparse[feature]).flat_map(columns);
        let own = own.chain(own_times);
        let rows = with_copies(rows, shared, own).map_err(refuse)?;
        let parts = [Indexed::new(&rows), Indexed::new(shared)];
        let from = |is_shared: bool| &parts[usize::from(is_shared)] as &dyn Rows;
        let batch = self
            .features(count, |at| from(sparse[at]), |at| from(dense[at]), budget)
            .map_err(refuse)?;
        // A lone row gains nothing by sharing, and can then join any other in a batch.
        Ok(Request {
            batch,
            shared: (count != 1).then(|| Shared { sparse, dense, groups: vec![0; count] }),
        })
    }
}
