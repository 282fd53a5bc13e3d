//! Batches on demand, decoded and deduplicated ahead on the pool's idle threads.
//!
//! It holds the window that is being read and the next one, and each lane's reader. From an object
//! store, the bytes of the window after those are already on their way.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use xdl_kernels::{Pool, Task};
use xdl_storage::Pending;

use super::epoch::{Epoch, Order, Piece};
use super::prepared::PreparedBatch;
use super::window::{Assignment, MOST_UNCHECKED_IDS, WindowDecoder};
use super::window_rows::{Blocks, DecodedPiece, WindowRows};
use crate::encoding::Encoder;
use crate::error::Error;
use crate::frames::is_remote;
use crate::planning::Plan;
use crate::reading::Reader;

/// Batches are numbered through the epochs: batch `k` of epoch `e` is `e * batches_per_epoch + k`.
pub struct Feed {
    pool: Arc<Pool>,
    decoder: WindowDecoder,
    order: Order,
    batches_per_epoch: u64,
    /// Nothing is read ahead from this batch on.
    end: u64,
    epoch: Epoch,
    /// The window that batches are being made from.
    window: Option<Window>,
    /// The window after it, which is being decoded.
    loading: Option<Loading>,
    /// The window after that one, whose bytes are on their way from an object store.
    fetching: Option<Fetching>,
    unfinished: Vec<UnfinishedReader>,
    /// The batches that have been begun and not yet handed out.
    ahead: VecDeque<BatchTask>,
    /// Batches that were handed back, whose memory is used again.
    spare: Vec<PreparedBatch>,
}

/// A window that has been decoded.
#[derive(Clone)]
struct Window {
    batches: Range<u64>,
    /// An error waits here until one of the window's batches is asked for.
    rows: Result<Arc<WindowRows>, Error>,
}

/// A window that is being decoded.
struct Loading {
    batches: Range<u64>,
    pieces: Vec<PieceTask>,
    assignment: Arc<Assignment>,
}

/// A window whose files are being opened.
struct Fetching {
    first_batch: u64,
    /// There is a place for each piece, and a reader for those that are fetched from an object store.
    readers: Vec<Option<Pending<Result<Reader, Error>>>>,
}

struct PieceTask {
    lane: usize,
    task: Task<Result<DecodedPiece, Error>>,
}

struct BatchTask {
    number: u64,
    task: Task<Result<PreparedBatch, Error>>,
}

/// The reader of a lane whose window ended in the middle of a span. It goes on without a search.
struct UnfinishedReader {
    lane: usize,
    reader: Reader,
}

impl Feed {
    /// No batch of epoch `epochs` or later will be asked for.
    pub fn new(
        pool: Arc<Pool>,
        plan: Arc<Plan>,
        encoder: Arc<Encoder>,
        order: Order,
        epochs: u64,
    ) -> Feed {
        let batches_per_epoch = order.batches_per_epoch(&plan);
        let epoch = Epoch::new(&plan, order, 0);
        Feed {
            decoder: WindowDecoder { plan, encoder, lanes: epoch.lanes() as u64 },
            epoch,
            end: batches_per_epoch.saturating_mul(epochs),
            pool,
            order,
            batches_per_epoch,
            window: None,
            loading: None,
            fetching: None,
            unfinished: Vec::new(),
            ahead: VecDeque::new(),
            spare: Vec::new(),
        }
    }

    pub fn batches_per_epoch(&self) -> u64 {
        self.batches_per_epoch
    }

    /// Whether batch `number` is in a window that has been decoded, or is being.
    pub fn is_near(&self, number: u64) -> bool {
        self.window.as_ref().is_some_and(|window| window.batches.contains(&number))
            || self.loading.as_ref().is_some_and(|loading| loading.batches.contains(&number))
            || self.ahead.iter().any(|begun| begun.number == number)
    }

    /// Batch `number`. The `upcoming` ones are begun in the background.
    pub fn get(&mut self, number: u64, upcoming: &[u64]) -> Result<PreparedBatch, Error> {
        self.ahead.retain(|begun| begun.number == number || upcoming.contains(&begun.number));
        for &wanted in [number].iter().chain(upcoming) {
            if self.ahead.iter().all(|begun| begun.number != wanted) {
                let task = self.prepare(wanted);
                self.ahead.push_back(BatchTask { number: wanted, task });
            }
        }
        let at = self.ahead.iter().position(|begun| begun.number == number).expect("added above");
        self.ahead.remove(at).expect("just found").task.wait()
    }

    /// Hands a batch's memory back for a later one.
    pub fn recycle(&mut self, prepared: PreparedBatch) {
        self.spare.push(prepared);
    }

    /// Begins to gather a batch's rows from its window's blocks, and to find its distinct ids.
    fn prepare(&mut self, number: u64) -> Task<Result<PreparedBatch, Error>> {
        let Window { batches, rows } = self.window_of(number);
        let encoder = self.decoder.encoder.clone();
        let mut prepared = self.spare.pop().unwrap_or_default();
        self.pool.spawn(move || {
            let within = (number - batches.start) as u32;
            rows?.fill(within, &encoder, &mut prepared)?;
            prepared.deduplicate(&encoder, number)?;
            Ok(prepared)
        })
    }

    /// Waits for the window that holds batch `number`, and begins to decode the next one.
    fn window_of(&mut self, number: u64) -> Window {
        if let Some(window) = &self.window
            && window.batches.contains(&number)
        {
            return window.clone();
        }
        self.window = None;
        let loading = self.loading.take().filter(|loading| loading.batches.contains(&number));
        let loading = loading.unwrap_or_else(|| self.load(number, MOST_UNCHECKED_IDS));
        let batches = loading.batches.clone();
        let rows = self.finish(loading);
        // Data that fits in one window is decoded again each epoch, since it is shuffled anew.
        if rows.is_ok() && batches.end < self.end {
            self.loading = Some(self.load(batches.end, MOST_UNCHECKED_IDS));
        }
        let window = Window { batches, rows: rows.map(Arc::new) };
        self.window = Some(window.clone());
        window
    }

    /// Waits for a window's blocks. If decoding stopped at too many ids, the window's batches are
    /// checked against their limit, and then it is decoded whole.
    fn finish(&mut self, loading: Loading) -> Result<WindowRows, Error> {
        let Loading { batches, pieces, assignment } = loading;
        let mut blocks = Blocks::default();
        for PieceTask { lane, task } in pieces {
            let piece = task.wait()?;
            blocks.extend(piece.blocks);
            if let Some(reader) = piece.reader {
                self.unfinished.push(UnfinishedReader { lane, reader });
            }
        }
        if !assignment.has_stopped() {
            return Ok(self.decoder.window(blocks, &assignment));
        }
        drop(blocks);
        self.unfinished.clear();
        self.decoder.check_batches(&assignment)?;
        let again = self.load(batches.start, usize::MAX);
        self.finish(again)
    }

    /// Moves to the epoch of batch `number`, and returns its window's batches within that epoch.
    fn locate(&mut self, number: u64) -> Range<u64> {
        let epoch = number / self.batches_per_epoch;
        if self.epoch.number != epoch {
            self.epoch = Epoch::new(&self.decoder.plan, self.order, epoch);
        }
        self.epoch.window_of(number % self.batches_per_epoch)
    }

    fn pieces(&self, window: &Range<u64>) -> Vec<Piece> {
        let mut pieces = self.epoch.pieces(window);
        pieces.retain(|piece| !self.decoder.plan.files[piece.span_pass.span.file].is_gone);
        pieces
    }

    /// Begins to fetch the window that holds batch `number`. With `follows`, it is read after the
    /// one before it, whose last readers go on into it.
    fn fetch(&mut self, number: u64, follows: bool) -> Fetching {
        let window = self.locate(number);
        let readers = self.pieces(&window).into_iter().map(|piece| {
            let decoder = self.decoder.clone();
            let goes_on = follows && piece.picks.start > 0;
            let path = &decoder.plan.files[piece.span_pass.span.file].path;
            if is_remote(path) && !goes_on {
                Some(Pending::spawn(move || decoder.open(&piece)))
            } else {
                None
            }
        });
        let first_batch = self.epoch.number * self.batches_per_epoch + window.start;
        Fetching { first_batch, readers: readers.collect() }
    }

    /// Begins to decode the window that holds batch `number`.
    fn load(&mut self, number: u64, most_ids: usize) -> Loading {
        let window = self.locate(number);
        let first = self.epoch.number * self.batches_per_epoch;
        let batches = first + window.start..first + window.end;
        let fetched = self.fetching.take().filter(|fetched| fetched.first_batch == batches.start);
        let mut unfinished = std::mem::take(&mut self.unfinished);
        let fetched = fetched.unwrap_or_else(|| self.fetch(number, !unfinished.is_empty()));
        let assignment = Arc::new(Assignment {
            pieces: self.pieces(&window),
            batches: self.epoch.assign_batches(&window),
            random: self.epoch.random_of(&window),
            ids: 0.into(),
            most_ids,
        });
        let mut pieces = Vec::with_capacity(fetched.readers.len());
        for (piece, fetched) in assignment.pieces.iter().cloned().zip(fetched.readers) {
            let decoder = self.decoder.clone();
            let assignment = assignment.clone();
            let lane = piece.lane;
            let span = &piece.span_pass.span;
            let continues = |earlier: &UnfinishedReader| {
                earlier.lane == lane
                    && earlier.reader.footer.path == decoder.plan.files[span.file].path
                    && earlier.reader.rows == (piece.rows().start..span.rows.end)
            };
            let mut begun = None;
            if let Some(at) = unfinished.iter().position(continues) {
                begun = Some(unfinished.swap_remove(at).reader);
            }
            let task = self.pool.spawn(move || {
                let reader = match (begun, fetched) {
                    (Some(reader), _) => reader,
                    (None, Some(fetched)) => fetched.wait()?,
                    (None, None) => decoder.open(&piece)?,
                };
                decoder.decode(&piece, reader, &assignment)
            });
            pieces.push(PieceTask { lane, task });
        }
        if batches.end < self.end {
            self.fetching = Some(self.fetch(batches.end, true));
        }
        Loading { pieces, batches, assignment }
    }
}
