//! Arrow rows in memory as a [`Request`], by the same rules as a file's.

use arrow_array::{Array, RecordBatch, UInt32Array};
use xdl_batch::{Request, Shared};

use crate::encoding::Encoder;
use crate::error::Fault;
use crate::values::{Budget, Cells, Indexed, Rows, top_column};

/// A shared column is copied into each row where a feature also reads a column of the rows.
const MOST_COPIED_BYTES: usize = 64 << 20;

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
        for need in self.needed_columns() {
            if shared.is_some() && parts.iter().all(|part| top_column(part, need.column).is_some())
            {
                return Err(BadRequest::twice(need.column));
            } else if parts.iter().any(|part| Cells::has(part, need.column)) {
                continue;
            } else if !need.optional {
                return Err(BadRequest::missing(need.column, others));
            } else if let Some(near) = xdl_spec::near_miss(need.column, others.iter().copied()) {
                return Err(BadRequest::misspelt(near, need.column));
            }
        }
        Ok(())
    }

    /// `shared` has one row, which holds for all `rows`. A column that neither has reads as null.
    /// Errors count rows from `first_row`. `most_ids` bounds what encoding may make along the way.
    pub fn request(
        &self,
        rows: &RecordBatch,
        shared: Option<&RecordBatch>,
        first_row: usize,
        most_ids: usize,
    ) -> Result<Request, BadRequest> {
        let refuse = |fault: Fault| {
            let is_shared =
                shared.is_some_and(|shared| top_column(shared, &fault.column).is_some());
            let row = match fault.row {
                Some(row) if !is_shared => format!(", row {}", first_row + row),
                _ => String::new(),
            };
            BadRequest(format!("input \"{}\"{}: {}", fault.column, row, fault.message))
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
        for group in &self.paired {
            let all = group.iter().all(|&feature| sparse[feature]);
            for &feature in group {
                sparse[feature] = all;
            }
        }
        let dense: Vec<bool> = model.dense.iter().map(|dense| is_shared(&dense.column)).collect();

        let own = (0..sparse.len()).filter(|&feature| !sparse[feature]).flat_map(columns);
        let rows = with_copies(rows, shared, own)?;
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

/// `rows`, with those of the `wanted` columns that are in `shared` repeated for each.
fn with_copies<'a>(
    rows: &RecordBatch,
    shared: &RecordBatch,
    wanted: impl Iterator<Item = &'a String>,
) -> Result<RecordBatch, BadRequest> {
    let mut copied: Vec<usize> = wanted.filter_map(|column| top_column(shared, column)).collect();
    if copied.is_empty() {
        return Ok(rows.clone());
    }
    copied.sort_unstable();
    copied.dedup();
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    let mut columns: Vec<_> = names.zip(rows.columns().iter().cloned()).collect();
    let first = UInt32Array::from_value(0, rows.num_rows());
    let mut bytes = 0usize;
    for index in copied {
        let name = shared.schema_ref().field(index).name();
        let column = shared.column(index);
        let failed = |why: &dyn std::fmt::Display| BadRequest(format!("input \"{name}\": {why}"));
        let once = arrow_select::take::take(column, &UInt32Array::from_value(0, 1), None);
        let once = once.and_then(|once| once.to_data().get_slice_memory_size());
        bytes = bytes.saturating_add(once.map_err(|why| failed(&why))?.saturating_mul(first.len()));
        if bytes > MOST_COPIED_BYTES {
            let limit = MOST_COPIED_BYTES >> 20;
            return Err(failed(&format!(
                "its copies for all rows pass the limit of {limit} MiB; send fewer rows"
            )));
        }
        columns.push((
            name,
            arrow_select::take::take(column, &first, None).map_err(|why| failed(&why))?,
        ));
    }
    Ok(RecordBatch::try_from_iter(columns).expect("columns of one length"))
}
