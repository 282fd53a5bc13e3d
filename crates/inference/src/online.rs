//! What a predictor keeps in order to score rows in memory, from any number of threads at once.

use std::sync::{Arc, Mutex, PoisonError};

use xdl_backend::Backend;
use xdl_batch::{Deduplicator, Unique};
use xdl_data::{Encoder, Purpose};
use xdl_kernels::Pool;

use crate::{Error, Found, Network};

pub(crate) struct Online {
    pub encoder: Arc<Encoder>,
    /// It holds the packed dense weights, which each caller's own back end shares.
    pub backend: Box<dyn Backend>,
    idle: Mutex<Vec<Scratch>>,
}

/// One caller's buffers.
pub(crate) struct Scratch {
    pub backend: Box<dyn Backend>,
    pub deduplicator: Deduplicator,
    pub unique: Unique,
    pub found: Found,
}

impl Online {
    pub fn new(network: &Network, pool: &Pool, flat: Vec<f32>) -> Result<Online, Error> {
        let mut backend = network.backend(pool, 0)?;
        backend.load_for_scoring(pool, flat);
        Ok(Online { encoder: network.encoder(Purpose::Score), backend, idle: Mutex::default() })
    }

    /// Buffers that no other caller is using.
    pub fn take_scratch(&self) -> Scratch {
        let spare = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        spare.unwrap_or_else(|| Scratch {
            backend: self.backend.share(),
            deduplicator: Deduplicator::default(),
            unique: Unique::default(),
            found: Found::default(),
        })
    }

    pub fn recycle(&self, scratch: Scratch) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(scratch);
    }
}
