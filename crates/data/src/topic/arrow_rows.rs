//! Arrow messages, each of which is a whole IPC stream.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::ArrowError;
use arrow_select::concat::concat_batches;
use arrow_select::interleave::interleave_record_batch;

use super::message::{Message, Row};
use crate::error::Fault;
use crate::panics::quietly;
use crate::values::{Cells, Indexed, top_column};

const MOST_ROWS: u32 = 1 << 20;
const CONTINUATION: [u8; 4] = [0xff; 4];
const ONE_STREAM: &str = "send a whole Arrow IPC stream of up to 1,048,576 rows in each message, as `pyarrow.ipc.new_stream` writes it";

/// The rows that its headers promise. One that has no sound headers counts as one bad row.
pub fn rows_in_message(value: &[u8]) -> u32 {
    count_rows(value).unwrap_or(1)
}

fn count_rows(mut rest: &[u8]) -> Option<u32> {
    let mut rows = 0u32;
    loop {
        let (length, after) = rest.strip_prefix(&CONTINUATION)?.split_first_chunk()?;
        let (header, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        if header.is_empty() {
            return after.is_empty().then_some(rows);
        }
        let header = arrow_ipc::root_as_message(header).ok()?;
        if let Some(batch) = header.header_as_record_batch() {
            rows = rows
                .checked_add(batch.length().try_into().ok()?)
                .filter(|&all| all <= MOST_ROWS)?;
        }
        rest = after.get(usize::try_from(header.bodyLength()).ok()?..)?;
        if rest.is_empty() {
            return Some(rows);
        }
    }
}

/// Arrow's decoder and kernels panic at some damage.
fn guarded<T>(work: impl FnOnce() -> Result<T, ArrowError>) -> Result<T, Fault> {
    let why = match quietly(|| catch_unwind(AssertUnwindSafe(work))) {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".into(),
    };
    Err(Fault::new(format!("it does not decode: {why}"), ONE_STREAM))
}

/// All of a message's columns. They share its memory.
pub(super) fn decode_message(message: &Message) -> Result<RecordBatch, Fault> {
    if count_rows(&message.value) != Some(message.rows) {
        let is_json = message.value.starts_with(b"{");
        let help = if is_json { "for JSON, remove `data.train.format`" } else { ONE_STREAM };
        return Err(Fault::new("it is not an Arrow IPC stream", help));
    }
    guarded(|| {
        let mut decoder = StreamDecoder::new();
        let mut buffer = Buffer::from(message.value.clone());
        let mut blocks = Vec::new();
        while !buffer.is_empty() {
            blocks.extend(decoder.decode(&mut buffer)?);
        }
        decoder.finish()?;
        match &blocks[..] {
            [] => Err(ArrowError::IpcError("it has no rows".into())),
            [only] => Ok(only.clone()),
            [first, ..] => concat_batches(first.schema_ref(), &blocks),
        }
    })
}

/// A column that a message gives.
pub(super) struct WantedColumn {
    pub name: String,
    pub optional: bool,
}

pub(super) struct ArrowRows {
    pub columns: Vec<WantedColumn>,
}

impl ArrowRows {
    /// A message's rows, with only the columns that are wanted.
    fn wanted(&self, message: &Message) -> Result<RecordBatch, Fault> {
        let all = decode_message(message)?;
        let indexed = Indexed::new(&all);
        let mut places = Vec::new();
        for WantedColumn { name, optional } in &self.columns {
            let place = top_column(&indexed, name);
            let has_it = place.is_some() && (!name.contains('.') || Cells::has(&indexed, name));
            if !has_it && !optional {
                let help = "write it with nulls, or give the feature `optional = true`";
                return Err(Fault::new(format!("it has no column \"{name}\""), help));
            }
            places.extend(place);
        }
        places.sort_unstable();
        places.dedup();
        guarded(|| all.project(&places))
    }

    /// These rows in order, as a block for each stretch of messages with one schema.
    pub fn decode(&self, rows: &[Row]) -> Result<Vec<RecordBatch>, Fault> {
        let mut blocks = Vec::new();
        let mut sources: Vec<&RecordBatch> = Vec::new();
        let mut picks = Vec::with_capacity(rows.len());
        for of_message in rows.chunk_by(|a, b| std::ptr::eq(a.message, b.message)) {
            let message = of_message[0].message;
            let decoded = message.decoded.get_or_init(|| Box::new(self.wanted(message)));
            let source = decoded.as_ref().as_ref().map_err(Fault::clone)?;
            let fields = source.schema_ref().fields();
            if sources.first().is_some_and(|first| first.schema_ref().fields() != fields) {
                blocks.push(guarded(|| interleave_record_batch(&sources, &picks))?);
                sources.clear();
                picks.clear();
            }
            picks.extend(of_message.iter().map(|row| (sources.len(), row.index as usize)));
            sources.push(source);
        }
        blocks.push(guarded(|| interleave_record_batch(&sources, &picks))?);
        Ok(blocks)
    }
}
