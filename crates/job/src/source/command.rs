//! `data.train = { command = ... }`: a program of the user's writes each rank's rows as an Arrow stream.
//!
//! There is no plan of files. The program must give the same rows whenever it is started with the same
//! rank, epoch and number of rows to skip.

use std::sync::Arc;
use std::time::Duration;

use xdl_checkpoint::RunFolder;
use xdl_data::{DeltaTable, PreparedBatch, Stream, StreamPosition, first_rows};
use xdl_kernels::Pool;
use xdl_protocol::{EpochShape, Position};
use xdl_spec::Model;

use super::encoder::training_encoder;
use super::sample::SourceSample;
use super::traits::{BatchReader, BatchRequest, Source, TrainingData};
use crate::error::Error;

pub(super) struct Command;

fn start_stream(
    data: &TrainingData,
    pool: &Arc<Pool>,
    place: StreamPosition,
) -> Result<Stream, Error> {
    let encoder = training_encoder(&data.network, pool, &data.train)?;
    Ok(Stream::start(encoder, place)?)
}

impl Source for Command {
    fn has_fixed_rows(&self) -> bool {
        false
    }

    fn sample(&self, model: &Model, _: &[Arc<DeltaTable>]) -> Result<SourceSample, Error> {
        Ok(SourceSample::Rows(first_rows(model)?))
    }

    fn epoch_shape(&self, _: &TrainingData, workers: usize) -> EpochShape {
        EpochShape::Streams { ranks: workers as u64 }
    }

    fn reader(
        &self,
        data: TrainingData,
        _: &RunFolder,
        pool: &Arc<Pool>,
        workers: usize,
    ) -> Box<dyn BatchReader> {
        Box::new(StreamReader {
            data,
            pool: pool.clone(),
            ranks: workers as u64,
            streams: Vec::new(),
        })
    }

    fn first_batch(&self, data: &TrainingData, pool: &Arc<Pool>) -> Result<PreparedBatch, Error> {
        let place = StreamPosition { rank: 0, workers: 1, epoch: 0, skip_rows: 0 };
        let batch = start_stream(data, pool, place)?.batch()?;
        batch.ok_or_else(|| Error::Other("data.train: the command has given no rows".into()))
    }

    fn describe_rows(&self, _: &str) -> String {
        "its command's rows".into()
    }

    fn describe_steps(&self, _: &str, _: &str) -> String {
        "reads its command; steps".into()
    }
}

struct StreamReader {
    data: TrainingData,
    pool: Arc<Pool>,
    ranks: u64,
    /// The running programs: this worker's own, and those that it has taken over from lost workers.
    streams: Vec<Stream>,
}

impl StreamReader {
    /// Takes out the running stream whose next batch is at `position`, or starts one.
    fn take_stream(&mut self, position: Position) -> Result<Stream, Error> {
        let Position { epoch, stream: rank, index } = position;
        let skip_rows = index * self.data.network.model.data.batch_size as u64;
        let place = StreamPosition { rank, workers: self.ranks, epoch, skip_rows };
        // A stream of an earlier epoch, or of this rank at another row, is of no more use.
        self.streams.retain(|stream| {
            stream.place == place || (stream.place.epoch == epoch && stream.place.rank != rank)
        });
        match self.streams.iter().position(|stream| stream.place == place) {
            Some(at) => Ok(self.streams.swap_remove(at)),
            None => start_stream(&self.data, &self.pool, place),
        }
    }
}

impl BatchReader for StreamReader {
    fn wait_for(&mut self, position: Position, most: Duration) -> bool {
        // A program that cannot be started fails the read.
        let Ok(mut stream) = self.take_stream(position) else { return true };
        let has_come = stream.wait(most);
        self.streams.push(stream);
        has_come
    }

    fn read(&mut self, request: BatchRequest) -> Result<Option<PreparedBatch>, Error> {
        let mut stream = self.take_stream(request.position)?;
        let batch = stream.batch()?;
        if batch.as_ref().is_some_and(|batch| !batch.ends_stream) {
            self.streams.push(stream);
        }
        Ok(batch)
    }
}
