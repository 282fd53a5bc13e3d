//! Batches from a program's rows.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use arrow_array::RecordBatch;
use xdl_spec::limits;

use super::process_group::ProcessGroup;
use super::program::{IPC_HELP, Program, StreamPosition};
use crate::batching::PreparedBatch;
use crate::encoding::{Encoder, FEWER_IDS, too_many_ids};
use crate::error::Error;
use crate::sharing::{BlockRows, RequestBlock, gather};

impl Encoder {
    /// Encodes rows of the command, of which `first_row` have come before.
    pub(crate) fn encode_stream(
        &self,
        rows: &RecordBatch,
        rank: u64,
        first_row: u64,
    ) -> Result<xdl_batch::Batch, Error> {
        let name = self.check_stream(rows, rank, first_row)?;
        self.encode(rows).map_err(|fault| fault.in_file(&self.model, &name, first_row))
    }

    /// Encodes rows of the command that come in requests, and adds them to a batch's `blocks`.
    fn encode_stream_requests(
        &self,
        rows: &RecordBatch,
        place: StreamPosition,
        blocks: &mut Vec<RequestBlock>,
    ) -> Result<(), Error> {
        let name = self.check_stream(rows, place.rank, place.skip_rows)?;
        let mut ids: usize = blocks.iter().map(RequestBlock::stored_ids).sum();
        let flow = self.encode_requests(rows, &mut |block| {
            ids += block.stored_ids();
            blocks.push(block);
            if ids > limits::BATCH_IDS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let flow = flow.map_err(|fault| fault.in_file(&self.model, &name, place.skip_rows))?;
        if flow.is_break() { Err(Error::new(too_many_ids(), FEWER_IDS)) } else { Ok(()) }
    }

    /// Checks that the rows have the columns that are needed, and returns their name for messages.
    fn check_stream(
        &self,
        rows: &RecordBatch,
        rank: u64,
        first_row: u64,
    ) -> Result<PathBuf, Error> {
        let name = PathBuf::from(format!("the command's output for rank {rank}"));
        self.check_stream_columns(rows, &name, first_row == 0)?;
        Ok(name)
    }
}

/// One rank's batches for one epoch, in the program's order. They are made ahead on a thread of their
/// own, since the pool's threads must not wait for a program.
pub struct Stream {
    /// Where the next batch begins.
    pub place: StreamPosition,
    batches: Receiver<NextBatch>,
    /// What has been waited for, and not yet been taken.
    arrived: Option<NextBatch>,
    _program: ProcessGroup,
}

/// `None` if no row is left.
type NextBatch = Result<Option<PreparedBatch>, Error>;

impl Stream {
    pub fn start(encoder: Arc<Encoder>, place: StreamPosition) -> Result<Stream, Error> {
        let program = Program::start(&encoder.model, place, false)?;
        let (sender, batches) = sync_channel(1);
        let stream = Stream { place, batches, arrived: None, _program: program.child.clone() };
        let mut batcher = Batcher { program, encoder, place, waiting: None, has_ended: false };
        std::thread::spawn(move || {
            loop {
                let next = batcher.next();
                let is_last = !matches!(next, Ok(Some(_)));
                if sender.send(next).is_err() || is_last {
                    break;
                }
            }
        });
        Ok(stream)
    }

    /// Waits up to `most`, and returns whether [`Stream::batch`] would return at once.
    pub fn wait(&mut self, most: Duration) -> bool {
        if self.arrived.is_none() {
            match self.batches.recv_timeout(most) {
                Ok(next) => self.arrived = Some(next),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            }
        }
        true
    }

    pub fn batch(&mut self) -> NextBatch {
        let undecoded =
            || Err(Error::new("data.train: the command's rows do not decode", IPC_HELP));
        let next = self.arrived.take().or_else(|| self.batches.recv().ok());
        let next = next.unwrap_or_else(undecoded)?;
        if let Some(prepared) = &next {
            self.place.skip_rows += prepared.batch.rows as u64;
        }
        Ok(next)
    }
}

/// Cuts a program's blocks into batches. It looks a row ahead, to tell which is the last.
struct Batcher {
    program: Program,
    encoder: Arc<Encoder>,
    place: StreamPosition,
    /// Rows that have come and are in no batch yet, or what went wrong in their stead.
    waiting: Option<Result<RecordBatch, Error>>,
    has_ended: bool,
}

impl Batcher {
    fn wait_for_rows(&mut self) {
        while self.waiting.is_none() && !self.has_ended {
            match self.program.next() {
                Ok(None) => self.has_ended = true,
                Ok(Some(block)) if block.num_rows() == 0 => {}
                Ok(Some(block)) => self.waiting = Some(Ok(block)),
                Err(error) => self.waiting = Some(Err(error)),
            }
        }
    }

    /// Hands the next batch's rows to `visit`, with where in the stream each block of them begins.
    fn take_rows(
        &mut self,
        mut visit: impl FnMut(&RecordBatch, StreamPosition) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut wanted = self.encoder.model.data.batch_size;
        self.wait_for_rows();
        while wanted > 0
            && let Some(block) = self.waiting.clone().transpose()?
        {
            let rows = block.num_rows().min(wanted);
            visit(&block.slice(0, rows), self.place)?;
            wanted -= rows;
            self.place.skip_rows += rows as u64;
            let rest = block.num_rows() - rows;
            self.waiting = if rest > 0 { Some(Ok(block.slice(rows, rest))) } else { None };
            self.wait_for_rows();
        }
        Ok(())
    }

    fn next(&mut self) -> NextBatch {
        let encoder = self.encoder.clone();
        let mut prepared = PreparedBatch::default();
        if encoder.has_requests() {
            let mut blocks = Vec::new();
            self.take_rows(|rows, place| encoder.encode_stream_requests(rows, place, &mut blocks))?;
            let sources: Vec<_> =
                blocks.iter().map(|block| BlockRows { block, rows: 0..block.batch.rows }).collect();
            prepared.shared = gather(&encoder, &sources, &mut prepared.batch)?;
        } else {
            self.take_rows(|rows, place| {
                let encoded = encoder.encode_stream(rows, place.rank, place.skip_rows)?;
                prepared.append(&encoded, 0..encoded.rows)
            })?;
        }
        if prepared.batch.rows == 0 {
            return Ok(None);
        }
        prepared.ends_stream = self.has_ended;
        prepared.deduplicate(&self.encoder, self.place.skip_rows)?;
        Ok(Some(prepared))
    }
}
