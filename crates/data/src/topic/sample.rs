//! Some messages that show what a topic's rows are like, before any is trained on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use arrow_select::concat::concat_batches;
use xdl_spec::{MessageFormat, Model, Offsets};

use super::arrow_rows::{decode_message, rows_in_message};
use super::broker::{Broker, BrokerError};
use super::decoder::{BadRow, MessageDecoder};
use super::json_rows::{JsonRows, inputs_for};
use super::json_types::{Object, types_of, value_of};
use super::message::{Message, Row, rows_of};
use super::offsets::OffsetSet;
use super::sift::{Sifted, sift};
use crate::batching::PreparedBatch;
use crate::encoding::Encoder;
use crate::error::{Error, Fault};
use crate::planning::Plan;
use crate::survey::Survey;
use crate::values::ValueType;

const SAMPLE_ROWS: u64 = 4096;
const READ_WAIT: Duration = Duration::from_secs(3);
/// Of the keys that the model does not read, this many are kept to explain a missing one.
const OTHER_KEYS: usize = 1024;

/// What is bad among them is left for training to report, when it comes to it.
pub struct TopicSample {
    messages: Vec<Message>,
    rows: RecordBatch,
    /// The types of JSON columns. `None` stands for one that the messages leave open.
    types: BTreeMap<String, Option<String>>,
}

/// What a topic has shown.
pub enum Sampled {
    Rows(TopicSample),
    /// The error is that of the first.
    AllBad {
        messages: u64,
        error: Error,
    },
    NoMessage,
}

impl TopicSample {
    /// Reads each partition from its `starts` on, or from before that if it has too few messages there.
    /// `trained` are the types of the checkpoint that the run begins with.
    pub fn read(
        model: &Model,
        broker: &mut dyn Broker,
        starts: &Offsets,
        left_out: &OffsetSet,
        trained: &BTreeMap<String, String>,
    ) -> Result<Sampled, BrokerError> {
        let messages = fetch(model.kafka().format, broker, starts, left_out)?;
        let Some(first) = messages.first() else { return Ok(Sampled::NoMessage) };
        let mut types = BTreeMap::new();
        let rows = match model.kafka().format {
            MessageFormat::Json => json_rows(model, &messages, trained, &mut types),
            MessageFormat::Arrow => arrow_rows(&messages),
        };
        Ok(match rows {
            Ok(rows) => Sampled::Rows(TopicSample { messages, rows, types }),
            Err(fault) => {
                let error = BadRow::new(Row { message: first, index: 0 }, fault).error(model);
                Sampled::AllBad { messages: messages.len() as u64, error }
            }
        })
    }

    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    pub fn plan(&self, encoder: &Encoder) -> Plan {
        let mut plan = Plan::of_command(encoder, &self.rows);
        plan.columns.retain(|column, noted| match self.types.get(column) {
            Some(Some(kind)) => {
                noted.clone_from(kind);
                true
            }
            Some(None) => false,
            None => true,
        });
        plan
    }

    /// It fails if a column is missing, or no row fits the model.
    pub fn survey(&self, encoder: &Encoder) -> Result<Survey, Error> {
        let name = Path::new(encoder.model.data.first_rows());
        encoder.check_stream_columns(&self.rows, name, true)?;
        let mut survey = Survey::default();
        let mut first_fault = None;
        let places: Vec<_> = (0..self.rows.num_rows()).collect();
        let attempt =
            |places: &[usize]| encoder.encode_joined(&self.rows.slice(places[0], places.len()));
        let _: ControlFlow<()> = sift(&places, &attempt, &mut |outcome| {
            match outcome {
                Sifted::Good((rows, batch)) => survey.add(encoder, &rows, &batch),
                Sifted::Bad(_, fault) => {
                    first_fault.get_or_insert(fault);
                }
            }
            ControlFlow::Continue(())
        });
        match first_fault.filter(|_| survey.rows == 0) {
            Some(fault) => Err(Fault { row: None, ..fault }.in_file(&encoder.model, name, 0)),
            None => Ok(survey),
        }
    }

    /// A batch of its first rows, as training would make it. `plan` is the run's.
    pub fn first_batch(
        &self,
        encoder: Arc<Encoder>,
        plan: &Plan,
        most_bad: u64,
    ) -> Result<PreparedBatch, Error> {
        let rows = self.messages.iter().flat_map(rows_of);
        let rows: Vec<_> = rows.take(encoder.model.data.batch_size).collect();
        let decoder = MessageDecoder::new(encoder, &plan.columns);
        Ok(decoder.batch(&rows, 0, most_bad, PreparedBatch::default())?.prepared)
    }
}

fn fetch(
    format: MessageFormat,
    broker: &mut dyn Broker,
    starts: &Offsets,
    left_out: &OffsetSet,
) -> Result<Vec<Message>, BrokerError> {
    let mut extent = broker.extent()?;
    extent.retain(|_, offsets| !offsets.is_empty());
    let quota = SAMPLE_ROWS.div_ceil(extent.len().max(1) as u64);
    for (partition, offsets) in &mut extent {
        let start = starts.get(partition).copied().unwrap_or(0);
        offsets.start = offsets.start.max(start.min(offsets.end - quota as i64));
    }
    broker.prefetch(&extent.iter().map(|(&partition, own)| (partition, own.start)).collect())?;
    let mut messages = Vec::new();
    for (partition, offsets) in extent {
        let mut rows = 0;
        for Range { start, end } in left_out.outside(partition, offsets) {
            let mut rest = start..end;
            while rows < quota && !rest.is_empty() {
                let before = rest.start;
                broker.read(partition, &mut rest, READ_WAIT, &mut |offset, value| {
                    let own =
                        if format == MessageFormat::Arrow { rows_in_message(value) } else { 1 };
                    if own > 0 {
                        messages.push(Message::new(partition, offset, own, value));
                    }
                    rows += u64::from(own);
                    if rows < quota { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                })?;
                if rest.start == before {
                    return Err(BrokerError::Away(format!("partition {partition} gives nothing")));
                }
            }
        }
    }
    Ok(messages)
}

/// Those of the messages that have the commonest schema. The fault is the first message's.
fn arrow_rows(messages: &[Message]) -> Result<RecordBatch, Fault> {
    let mut by_schema: Vec<Vec<RecordBatch>> = Vec::new();
    for rows in messages.iter().filter_map(|message| decode_message(message).ok()) {
        match by_schema.iter_mut().find(|alike| alike[0].schema() == rows.schema()) {
            Some(alike) => alike.push(rows),
            None => by_schema.push(vec![rows]),
        }
    }
    match by_schema.into_iter().max_by_key(Vec::len) {
        // Dictionaries may be too many for their keys.
        Some(mut alike) => {
            Ok(concat_batches(&alike[0].schema(), &alike).unwrap_or_else(|_| alike.remove(0)))
        }
        None => decode_message(&messages[0]),
    }
}

/// Every column that the model file names, and that messages might give.
fn named_columns(model: &Model) -> BTreeSet<&str> {
    let of_lookups = model.lookups.iter().flat_map(|lookup| lookup.on.iter().chain(&lookup.time));
    let of_elapsed = model.elapsed.iter().flat_map(|elapsed| [&elapsed.from, &elapsed.to]);
    let own = model.feature_columns().chain(model.task_columns()).chain(&model.data.request_column);
    own.chain(of_lookups).chain(of_elapsed).map(String::as_str).collect()
}

/// The columns that the model names, and the other keys as nulls. The fault is the first message's.
fn json_rows(
    model: &Model,
    messages: &[Message],
    trained: &BTreeMap<String, String>,
    found_types: &mut BTreeMap<String, Option<String>>,
) -> Result<RecordBatch, Fault> {
    let parsed = messages.iter().map(|message| serde_json::from_slice(&message.value));
    let objects: Vec<Object> = parsed.filter_map(Result::ok).collect();
    let mut columns = Vec::from_iter(named_columns(model));
    columns.retain(|column| objects.iter().any(|object| value_of(object, column).is_some()));
    let types = types_of(model, &objects, &columns, trained);
    found_types.extend(columns.iter().map(|&own| (own.to_owned(), types.get(own).cloned())));

    let mut inputs = inputs_for(model, &types, columns.iter().copied());
    for input in &mut inputs {
        // The encoder finds what is no id, row by row.
        input.is_id = false;
        input.takes_any_form = input.kind.value != ValueType::Timestamp;
        input.optional = true;
    }
    let json = JsonRows::new(inputs);
    let mut rows: Vec<_> = messages.iter().flat_map(rows_of).collect();
    let first = rows[0];
    rows.retain(|&row| json.decode(&[row]).is_ok());
    let decoded = if rows.is_empty() { json.decode(&[first])? } else { json.decode(&rows)? };

    let keys = objects.iter().flat_map(|object| object.keys().map(String::as_str));
    let others: BTreeSet<_> = keys.filter(|key| !columns.contains(key)).collect();
    let nulls: ArrayRef = Arc::new(NullArray::new(decoded.num_rows()));
    let others = others.into_iter().take(OTHER_KEYS).map(|key| (key, nulls.clone()));
    let all = columns.iter().copied().zip(decoded.columns().iter().cloned()).chain(others);
    Ok(RecordBatch::try_from_iter(all).expect("columns of one length"))
}
