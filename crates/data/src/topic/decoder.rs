//! Makes a batch of some messages' rows, without those that are bad.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use xdl_batch::Batch;
use xdl_spec::{MessageFormat, Model, limits};

use super::arrow_rows::{ArrowRows, WantedColumn};
use super::json_rows::{JsonRows, inputs_for};
use super::message::Row;
use super::offsets::{OffsetSet, leave_out_flag};
use super::sift::{Sifted, sift};
use crate::batching::PreparedBatch;
use crate::encoding::{Encoder, FEWER_IDS, too_many_ids};
use crate::error::{Error, Fault};
use crate::sharing::{BlockRows, RequestBlock, gather};
use crate::values::Budget;

pub(super) struct BadRow {
    partition: i32,
    offset: i64,
    /// Its index, if its message has others and the fault is in a value.
    index: Option<u32>,
    fault: Fault,
}

impl BadRow {
    pub fn new(row: Row, fault: Fault) -> BadRow {
        let Row { message, index } = row;
        let index = (message.rows > 1 && fault.row.is_some()).then_some(index);
        BadRow { partition: message.partition, offset: message.offset, index, fault }
    }

    pub fn describe(&self, model: &Model) -> String {
        let BadRow { partition, offset, index, fault } = self;
        let topic = &model.kafka().topic;
        let mut text = format!("the message of {topic} at partition {partition}, offset {offset}");
        if let Some(index) = index {
            text += &format!(", row {index} (counting from 0)");
        }
        if !fault.column.is_empty() {
            text += &format!(": column \"{}\"", fault.column);
        }
        // It may quote a value of any length.
        text + ": " + &fault.message[..fault.message.floor_char_boundary(400)]
    }

    /// The error of a run that may not skip it.
    pub fn error(&self, model: &Model) -> Error {
        let mut message = self.describe(model);
        let mut verb = "set";
        let share = model.kafka().max_bad_share;
        if share > 0.0 {
            message += &format!("; with it, more than {share} of the recent rows are bad");
            verb = "raise";
        }
        let mut offsets = OffsetSet::default();
        offsets.insert(self.partition, self.offset..self.offset + 1);
        let help = format!(
            "{}\n  help: to skip bad messages, {verb} `data.train.max_bad_share`; for this one alone, pass {}",
            self.fault.help,
            leave_out_flag(model, &offsets)
        );
        let key = if self.fault.key.is_empty() { "data.train" } else { &self.fault.key };
        Error::Data(model.error(key, message).help(help).to_string())
    }
}

enum Format {
    Json(JsonRows),
    Arrow(ArrowRows),
}

pub(super) struct MessageDecoder {
    pub encoder: Arc<Encoder>,
    format: Format,
}

pub(super) struct DecodedBatch {
    pub prepared: PreparedBatch,
    pub bad_rows: Vec<BadRow>,
}

impl MessageDecoder {
    /// `types` are those of [`crate::Plan::columns`].
    pub fn new(encoder: Arc<Encoder>, types: &BTreeMap<String, String>) -> MessageDecoder {
        let needs = encoder.needed_columns();
        // What a join makes is not read from a message, so all rows get it in one way.
        let mut is_optional = BTreeMap::new();
        for need in encoder.lacking(&needs, &|_| false).into_iter().map(|at| &needs[at]) {
            *is_optional.entry(need.column).or_insert(true) &= need.optional;
        }
        let format = match encoder.model.kafka().format {
            MessageFormat::Json => {
                let mut inputs = inputs_for(&encoder.model, types, is_optional.keys().copied());
                for input in &mut inputs {
                    input.optional = is_optional[&*input.name];
                }
                Format::Json(JsonRows::new(inputs))
            }
            MessageFormat::Arrow => {
                let column =
                    |(name, optional): (&str, _)| WantedColumn { name: name.into(), optional };
                Format::Arrow(ArrowRows { columns: is_optional.into_iter().map(column).collect() })
            }
        };
        MessageDecoder { encoder, format }
    }

    /// Batch `number`, in the memory of `prepared`. It fails at the bad row after the first `most_bad`.
    pub fn batch(
        &self,
        rows: &[Row],
        number: u64,
        most_bad: u64,
        mut prepared: PreparedBatch,
    ) -> Result<DecodedBatch, Error> {
        let model = &self.encoder.model;
        let mut blocks = Vec::new();
        let mut ids = 0;
        let mut bad_rows = Vec::new();
        let sifted = sift(rows, &|rows| self.encode(rows), &mut |outcome| {
            match outcome {
                Sifted::Good(more) => {
                    ids += more.iter().map(RequestBlock::stored_ids).sum::<usize>();
                    blocks.extend(more);
                }
                Sifted::Bad(row, fault) if bad_rows.len() as u64 == most_bad => {
                    return ControlFlow::Break(BadRow::new(row, fault).error(model));
                }
                Sifted::Bad(row, fault) => bad_rows.push(BadRow::new(row, fault)),
            }
            if ids > limits::BATCH_IDS {
                return ControlFlow::Break(Error::new(too_many_ids(), FEWER_IDS));
            }
            ControlFlow::Continue(())
        });
        if let ControlFlow::Break(error) = sifted {
            return Err(error);
        }
        prepared.skipped_rows = bad_rows.len() as u64;
        self.fill(&mut prepared, blocks)?;
        prepared.deduplicate(&self.encoder, number)?;
        Ok(DecodedBatch { prepared, bad_rows })
    }

    fn encode(&self, rows: &[Row]) -> Result<Vec<RequestBlock>, Fault> {
        let decoded = match &self.format {
            Format::Json(json) => vec![json.decode(rows)?],
            Format::Arrow(arrow) => arrow.decode(rows)?,
        };
        let mut blocks = Vec::new();
        let mut ids = 0;
        for rows in &decoded {
            if !self.encoder.has_requests() {
                let batch = self.encoder.encode(rows)?;
                blocks.push(RequestBlock { batch, shared: None, requests: Vec::new() });
                continue;
            }
            let flow = self.encoder.encode_requests(rows, &mut |block| {
                ids += block.stored_ids();
                blocks.push(block);
                if ids > limits::BATCH_IDS {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })?;
            if flow.is_break() {
                return Err(Fault::new(too_many_ids(), FEWER_IDS));
            }
        }
        Ok(blocks)
    }

    fn fill(&self, prepared: &mut PreparedBatch, blocks: Vec<RequestBlock>) -> Result<(), Error> {
        prepared.is_blank = blocks.is_empty();
        prepared.shared = None;
        if self.encoder.has_requests() && !blocks.is_empty() {
            let sources: Vec<_> =
                blocks.iter().map(|block| BlockRows { block, rows: 0..block.batch.rows }).collect();
            prepared.shared = gather(&self.encoder, &sources, &mut prepared.batch)?;
            return Ok(());
        }
        let mut batches = blocks.into_iter().map(|block| block.batch);
        prepared.batch = match batches.next() {
            Some(first) => first,
            None => self.blank().map_err(|fault| Error::new(fault.message, fault.help))?,
        };
        batches.try_for_each(|more| prepared.append(&more, 0..more.rows))
    }

    /// One row with no id and no label, whose gradient is zero. The other workers, and the servers, wait
    /// for every batch of a step.
    fn blank(&self) -> Result<Batch, Fault> {
        let nothing: ArrayRef = Arc::new(NullArray::new(1));
        let rows = RecordBatch::try_from_iter([("", nothing)]).expect("one column");
        let budget = Budget::new(limits::BATCH_IDS);
        let mut batch = self.encoder.features(1, |_| &rows, |_| &rows, &budget)?;
        batch.targets = self.encoder.targets(&rows)?;
        Ok(batch)
    }
}
