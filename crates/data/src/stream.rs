//! Batches from a program's rows.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use arrow_array::RecordBatch;

use crate::cells::{Cells, Indexed};
use crate::outline::{check_absent, missing_column};
use crate::program::{Group, IPC_HELP, Program};
use crate::{Encoder, Error, Place, Prepared};

impl Encoder {
    /// Encodes rows of the command, of which `first_row` have come before.
    pub(crate) fn encode_stream(
        &self,
        rows: &RecordBatch,
        rank: u64,
        first_row: u64,
    ) -> Result<xdl_batch::Batch, Error> {
        let name = PathBuf::from(format!("the command's output for rank {rank}"));
        let indexed = Indexed::new(rows);
        let names = || rows.schema_ref().fields().iter().map(|field| field.name().clone());
        for need in self.needs().iter().filter(|need| !Cells::has(&indexed, need.column)) {
            if !need.optional {
                let names: Vec<_> = names().collect();
                return Err(missing_column(&self.model, need, &name, &names, true));
            } else if first_row == 0 {
                let unread: Vec<_> = names().filter(|own| !self.model_reads(own)).collect();
                check_absent(&self.model, need, &name, &unread)?;
            }
        }
        self.encode(rows).map_err(|fault| fault.in_file(&self.model, &name, first_row))
    }
}

/// One rank's batches for one epoch, in the program's order. They are made ahead on a thread of their
/// own, since the pool's threads must not wait for a program.
pub struct Stream {
    /// Of the next batch.
    pub place: Place,
    batches: Receiver<Result<Option<Prepared>, Error>>,
    _program: Group,
}

impl Stream {
    pub fn start(encoder: Arc<Encoder>, place: Place) -> Result<Stream, Error> {
        let (program, (sender, batches)) =
            (Program::start(&encoder.model, place, false)?, sync_channel(1));
        let stream = Stream { place, batches, _program: program.child.clone() };
        let mut cutter = Cutter { program, encoder, place, waiting: None, has_ended: false };
        std::thread::spawn(move || {
            loop {
                let next = cutter.next();
                let is_last = !matches!(next, Ok(Some(_)));
                if sender.send(next).is_err() || is_last {
                    break;
                }
            }
        });
        Ok(stream)
    }

    /// `None` if no row is left.
    pub fn batch(&mut self) -> Result<Option<Prepared>, Error> {
        let next = self
            .batches
            .recv()
            .map_err(|_| Error::new("data.train: the command's rows do not decode", IPC_HELP))??;
        self.place.skip_rows += next.as_ref().map_or(0, |prepared| prepared.batch.rows as u64);
        Ok(next)
    }
}

/// Cuts a program's blocks into batches. It looks a row ahead, to tell which is the last.
struct Cutter {
    program: Program,
    encoder: Arc<Encoder>,
    place: Place,
    /// Rows that have come and are in no batch yet, or what went wrong in their stead.
    waiting: Option<Result<RecordBatch, Error>>,
    has_ended: bool,
}

impl Cutter {
    fn wait_for_rows(&mut self) {
        while self.waiting.is_none() && !self.has_ended {
            let next = self.program.next().transpose();
            self.has_ended = next.is_none();
            self.waiting =
                next.filter(|block| !matches!(block, Ok(block) if block.num_rows() == 0));
        }
    }

    fn next(&mut self) -> Result<Option<Prepared>, Error> {
        let (size, mut prepared) = (self.encoder.model.data.batch_size, Prepared::default());
        self.wait_for_rows();
        while prepared.batch.rows < size
            && let Some(block) = self.waiting.clone().transpose()?
        {
            let rows = block.num_rows().min(size - prepared.batch.rows);
            let encoded = self.encoder.encode_stream(
                &block.slice(0, rows),
                self.place.rank,
                self.place.skip_rows,
            )?;
            prepared.append(&encoded, 0..rows)?;
            self.place.skip_rows += rows as u64;
            self.waiting =
                (rows < block.num_rows()).then(|| Ok(block.slice(rows, block.num_rows() - rows)));
            self.wait_for_rows();
        }
        if prepared.batch.rows == 0 {
            return Ok(None);
        }
        prepared.ends_stream = self.has_ended;
        prepared.deduplicate(&self.encoder).map(|()| Some(prepared))
    }
}
