//! Batches on demand, decoded and deduplicated ahead on the pool's idle threads.
//!
//! It holds the window that is being read and the next one, and each lane's reader. From an object
//! store, the bytes of the window after those are already on their way.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use xdl_batch::{Batch, Deduplicator, Unique};
use xdl_kernels::{Pool, Task};
use xdl_spec::limits;
use xdl_storage::{Pending, is_url};

use crate::encode::{FEWER_IDS, too_many_ids};
use crate::epoch::{Epoch, Piece};
use crate::reader::Reader;
use crate::window::{Block, Dealing, Decoder, UNCOUNTED_IDS};
use crate::{Encoder, Error, Order, Plan};

/// A batch with its distinct ids.
#[derive(Default)]
pub struct Prepared {
    pub batch: Batch,
    pub unique: Arc<Unique>,
    /// Whether a command has no more rows after it.
    pub ends_stream: bool,
    deduplicator: Deduplicator,
}

impl Prepared {
    pub(crate) fn append(&mut self, more: &Batch, rows: Range<usize>) -> Result<(), Error> {
        if self.batch.ids(0..self.batch.rows) + more.ids(rows.clone()) > limits::BATCH_IDS {
            return Err(Error::new(too_many_ids(), FEWER_IDS));
        }
        self.batch.append(more, rows);
        Ok(())
    }

    pub(crate) fn deduplicate(&mut self, encoder: &Encoder) -> Result<(), Error> {
        self.deduplicator.batch(&self.batch, &encoder.tables, Arc::make_mut(&mut self.unique));
        let tables = self.unique.tables.iter().zip(&encoder.model.tables);
        if tables.map(|(distinct, table)| distinct.ids.len() * table.dim).sum::<usize>()
            > limits::BATCH_ACTIVATIONS
        {
            let message = format!(
                "a batch's embedding rows have more than the limit of {} numbers",
                limits::BATCH_ACTIVATIONS
            );
            return Err(Error::new(
                message,
                "lower `data.batch_size` or `dim`, or give long lists a `max_length`",
            ));
        }
        Ok(())
    }
}

/// Batches are numbered through the epochs: batch `k` of epoch `e` is `e * batches_per_epoch + k`.
pub struct Feed {
    pool: Arc<Pool>,
    decoder: Decoder,
    order: Order,
    batches_per_epoch: u64,
    /// Nothing is read ahead from this batch on.
    end: u64,
    epoch: Epoch,
    window: Option<Window>,
    loading: Option<Loading>,
    fetching: Option<Fetching>,
    /// For each lane whose window ended in the middle of a span: its reader, to go on without a search.
    unfinished: Vec<(usize, Reader)>,
    ahead: VecDeque<(u64, Task<Result<Prepared, Error>>)>,
    spare: Vec<Prepared>,
}

/// Its batches, and their rows. An error waits here until one of them is asked for.
type Window = (Range<u64>, Result<Arc<Vec<Block>>, Error>);
type Decoded = Result<(Vec<Block>, Option<Reader>), Error>;

struct Loading {
    batches: Range<u64>,
    /// Each with its lane.
    pieces: Vec<(usize, Task<Decoded>)>,
    dealing: Arc<Dealing>,
}

/// A window's first batch, and for each of its pieces that is in an object store, its reader.
type Fetching = (u64, Vec<Option<Pending<Result<Reader, Error>>>>);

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
            decoder: Decoder { plan, encoder, lanes: epoch.lanes() as u64 },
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
        let windows = [
            self.window.as_ref().map(|(batches, _)| batches),
            self.loading.as_ref().map(|loading| &loading.batches),
        ];
        windows.into_iter().flatten().any(|batches| batches.contains(&number))
            || self.ahead.iter().any(|(other, _)| *other == number)
    }

    /// Batch `number`. The `upcoming` ones are begun in the background.
    pub fn get(&mut self, number: u64, upcoming: &[u64]) -> Result<Prepared, Error> {
        self.ahead.retain(|(other, _)| *other == number || upcoming.contains(other));
        for &wanted in [number].iter().chain(upcoming) {
            if self.ahead.iter().all(|(other, _)| *other != wanted) {
                let task = self.prepare(wanted);
                self.ahead.push_back((wanted, task));
            }
        }
        let at = self.ahead.iter().position(|(other, _)| *other == number).expect("added above");
        self.ahead.remove(at).expect("just found").1.wait()
    }

    /// Hands a batch's memory back for a later one.
    pub fn recycle(&mut self, prepared: Prepared) {
        self.spare.push(prepared);
    }

    fn prepare(&mut self, number: u64) -> Task<Result<Prepared, Error>> {
        let (batches, blocks) = self.window_of(number);
        let encoder = self.decoder.encoder.clone();
        let mut prepared = self.spare.pop().unwrap_or_default();
        self.pool.spawn(move || {
            let within = (number - batches.start) as u32;
            prepared.batch.clear();
            for block in blocks?.iter() {
                let [start, end] = [within, within + 1]
                    .map(|batch| block.batches.partition_point(|&other| other < batch));
                if start < end {
                    prepared.batch.append(&block.rows, start..end);
                }
            }
            prepared.deduplicate(&encoder)?;
            Ok(prepared)
        })
    }

    fn window_of(&mut self, number: u64) -> Window {
        if let Some(window) = self.window.as_ref().filter(|(batches, _)| batches.contains(&number))
        {
            return window.clone();
        }
        self.window = None;
        let loading = self.loading.take().filter(|loading| loading.batches.contains(&number));
        let loading = loading.unwrap_or_else(|| self.load(number, UNCOUNTED_IDS));
        let batches = loading.batches.clone();
        let blocks = self.finish(loading);
        // Data that fits in one window is decoded again each epoch, since it is dealt anew.
        self.loading = (blocks.is_ok() && batches.end < self.end)
            .then(|| self.load(batches.end, UNCOUNTED_IDS));
        self.window.insert((batches, blocks.map(Arc::new))).clone()
    }

    fn finish(
        &mut self,
        Loading { batches, pieces, dealing }: Loading,
    ) -> Result<Vec<Block>, Error> {
        let mut blocks = Vec::new();
        for (lane, piece) in pieces {
            let (more, unfinished) = piece.wait()?;
            blocks.extend(more);
            self.unfinished.extend(unfinished.map(|reader| (lane, reader)));
        }
        if !dealing.has_stopped() {
            return Ok(blocks);
        }
        drop(blocks);
        self.unfinished.clear();
        let window = self.locate(batches.start);
        self.decoder.check_batches(&self.pieces(&window), &dealing.batches)?;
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
        pieces.retain(|piece| !self.decoder.plan.files[piece.sweep.span.file].is_gone);
        pieces
    }

    /// Begins to fetch the window that holds batch `number`. With `follows`, it is read after the
    /// one before it, whose last readers go on into it.
    fn fetch(&mut self, number: u64, follows: bool) -> Fetching {
        let window = self.locate(number);
        let readers = self.pieces(&window).into_iter().map(|piece| {
            let decoder = self.decoder.clone();
            let goes_on = follows && piece.picks.start > 0;
            (is_url(&decoder.plan.files[piece.sweep.span.file].path) && !goes_on)
                .then(|| Pending::spawn(move || decoder.open(&piece)))
        });
        (self.epoch.number * self.batches_per_epoch + window.start, readers.collect())
    }

    /// Begins to decode the window that holds batch `number`.
    fn load(&mut self, number: u64, most_ids: usize) -> Loading {
        let window = self.locate(number);
        let first = self.epoch.number * self.batches_per_epoch;
        let batches = first + window.start..first + window.end;
        let fetched = self.fetching.take().filter(|(start, _)| *start == batches.start);
        let mut unfinished = std::mem::take(&mut self.unfinished);
        let (_, fetched) = fetched.unwrap_or_else(|| self.fetch(number, !unfinished.is_empty()));
        let dealing =
            Arc::new(Dealing { batches: self.epoch.deal(&window), ids: 0.into(), most_ids });
        let pieces = self.pieces(&window).into_iter().zip(fetched).map(|(piece, fetched)| {
            let decoder = self.decoder.clone();
            let dealing = dealing.clone();
            let lane = piece.lane;
            let span = &piece.sweep.span;
            let continues = |(own, reader): &(usize, Reader)| {
                *own == lane
                    && reader.footer.path == decoder.plan.files[span.file].path
                    && reader.rows == (piece.rows().start..span.rows.end)
            };
            let begun =
                unfinished.iter().position(continues).map(|at| unfinished.swap_remove(at).1);
            let task = self.pool.spawn(move || {
                let begun = begun.map(Ok).or_else(|| fetched.map(Pending::wait));
                decoder.decode(&piece, begun.unwrap_or_else(|| decoder.open(&piece))?, &dealing)
            });
            (lane, task)
        });
        let pieces = pieces.collect();
        self.fetching = (batches.end < self.end).then(|| self.fetch(batches.end, true));
        Loading { pieces, batches, dealing }
    }
}
