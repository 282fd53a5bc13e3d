//! A worker's batches from the job's source, by their numbers.

use xdl_data::PreparedBatch;
use xdl_job::{BatchReader, BatchRequest, Error};
use xdl_protocol::EpochShape;

pub(crate) struct WorkerBatches {
    reader: Box<dyn BatchReader>,
    shape: EpochShape,
    /// A step that did not get through is given out again, and a stream cannot cheaply go back.
    current: Option<NumberedBatch>,
    /// The store holds the ids of a batch until the next pull, so its memory is recycled a step later.
    previous: Option<PreparedBatch>,
}

struct NumberedBatch {
    generation: u64,
    number: u64,
    prepared: PreparedBatch,
}

impl WorkerBatches {
    pub fn new(reader: Box<dyn BatchReader>, shape: EpochShape) -> WorkerBatches {
        WorkerBatches { reader, shape, current: None, previous: None }
    }

    /// `None` if the batch lies past its stream's end.
    pub fn read(
        &mut self,
        generation: u64,
        number: u64,
        upcoming: &[u64],
    ) -> Result<Option<&PreparedBatch>, Error> {
        let is_current =
            |batch: &NumberedBatch| batch.generation == generation && batch.number == number;
        if !self.current.as_ref().is_some_and(is_current) {
            if let Some(previous) = self.previous.take() {
                self.reader.recycle(previous);
            }
            let position = self.shape.position(number);
            let upcoming: Vec<_> = upcoming.iter().map(|&next| self.shape.position(next)).collect();
            let request = BatchRequest { generation, position, upcoming: &upcoming };
            let Some(prepared) = self.reader.read(request)? else { return Ok(None) };
            let replaced = self.current.replace(NumberedBatch { generation, number, prepared });
            self.previous = replaced.map(|batch| batch.prepared);
        }
        Ok(self.current.as_ref().map(|batch| &batch.prepared))
    }
}
