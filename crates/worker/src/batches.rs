//! A worker's batches from the job's source, by their numbers.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use xdl_data::PreparedBatch;
use xdl_job::{BatchReader, BatchRequest, Error};
use xdl_protocol::EpochShape;

/// The store holds the ids of a batch until the next pull, so its memory is recycled a step later.
const KEPT_BATCHES: usize = 2;
/// A worker that waits for rows polls this often, since the coordinator may have other work for it.
const PATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct WorkerBatches {
    reader: Box<dyn BatchReader>,
    shape: EpochShape,
    /// The newest comes last. A step that did not get through is given out again, and a stream
    /// cannot cheaply go back.
    kept: VecDeque<NumberedBatch>,
}

struct NumberedBatch {
    generation: u64,
    number: u64,
    prepared: Rc<PreparedBatch>,
}

impl WorkerBatches {
    pub fn new(reader: Box<dyn BatchReader>, shape: EpochShape) -> WorkerBatches {
        WorkerBatches { reader, shape, kept: VecDeque::new() }
    }

    fn find(&self, generation: u64, number: u64) -> Option<&NumberedBatch> {
        self.kept.iter().find(|batch| batch.generation == generation && batch.number == number)
    }

    /// Waits a moment for the batch's rows, and returns whether it can be read.
    pub fn wait_for(&mut self, generation: u64, number: u64) -> bool {
        self.find(generation, number).is_some()
            || self.reader.wait_for(self.shape.position(number), PATIENCE)
    }

    /// `None` if the batch lies past its stream's end, or its rows have not come yet.
    pub fn read(
        &mut self,
        generation: u64,
        number: u64,
        upcoming: &[u64],
    ) -> Result<Option<Rc<PreparedBatch>>, Error> {
        if let Some(batch) = self.find(generation, number) {
            return Ok(Some(batch.prepared.clone()));
        }
        self.recycle_old_batches();
        let position = self.shape.position(number);
        let upcoming: Vec<_> = upcoming.iter().map(|&next| self.shape.position(next)).collect();
        let request = BatchRequest { generation, position, upcoming: &upcoming };
        let Some(prepared) = self.reader.read(request)? else { return Ok(None) };
        let prepared = Rc::new(prepared);
        self.kept.push_back(NumberedBatch { generation, number, prepared: prepared.clone() });
        Ok(Some(prepared))
    }

    /// Makes room for one more batch. One that the caller still holds stays.
    fn recycle_old_batches(&mut self) {
        while self.kept.len() >= KEPT_BATCHES
            && let Some(oldest) = self.kept.pop_front_if(|old| Rc::strong_count(&old.prepared) == 1)
        {
            self.reader.recycle(Rc::into_inner(oldest.prepared).expect("nothing else holds it"));
        }
    }
}
