//! Batches on demand, decoded and deduplicated ahead on the pool's idle threads.
//!
//! It holds the window that is being read and the next one. A decoded block is sorted by the batch
//! that each row goes to while it is still in cache, so a batch is made of a few straight copies.
//! From an object store, the bytes of the window after those are already on their way.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use xdl_batch::{Batch, Deduplicator, Unique};
use xdl_kernels::{Pool, Task};
use xdl_spec::limits;
use xdl_storage::{Pending, is_url};

use crate::epoch::{Epoch, Piece};
use crate::reader::{Footer, Reader};
use crate::{Encoder, Error, Order, Plan};

const BLOCK_BYTES: u64 = 4 << 20;
const MOST_BLOCK_ROWS: u64 = 16_384;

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
        let ids = |batch: &Batch, rows: Range<usize>| {
            batch.sparse.iter().map(|sparse| sparse.span(rows.clone()).len()).sum::<usize>()
        };
        if ids(&self.batch, 0..self.batch.rows) + ids(more, rows.clone()) > limits::BATCH_IDS {
            let message = format!("a batch has more than the limit of {} ids", limits::BATCH_IDS);
            return Err(Error::new(
                message,
                "lower `data.batch_size`, or give long lists a `max_length`",
            ));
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
    plan: Arc<Plan>,
    encoder: Arc<Encoder>,
    order: Order,
    batches_per_epoch: u64,
    /// Nothing is read ahead from this batch on.
    end: u64,
    epoch: Epoch,
    window: Option<Window>,
    loading: Option<Loading>,
    fetching: Option<Fetching>,
    /// A row group that a window ended in the middle of, to be read on without a search.
    unfinished: Option<Reader>,
    ahead: VecDeque<(u64, Task<Result<Prepared, Error>>)>,
    spare: Vec<Prepared>,
}

/// Rows that were decoded together, in the order of their batches.
struct Block {
    rows: Batch,
    /// For each row, its batch within the window.
    batches: Vec<u32>,
}

/// Its batches, and their rows. An error waits here until one of them is asked for.
type Window = (Range<u64>, Result<Arc<Vec<Block>>, Error>);
type Decoded = Result<(Vec<Block>, Option<Reader>), Error>;

struct Loading {
    batches: Range<u64>,
    pieces: Vec<Task<Decoded>>,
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
        Feed {
            epoch: Epoch::new(&plan, order, 0),
            end: batches_per_epoch.saturating_mul(epochs),
            pool,
            plan,
            encoder,
            order,
            batches_per_epoch,
            window: None,
            loading: None,
            fetching: None,
            unfinished: None,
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
        let (encoder, mut prepared) = (self.encoder.clone(), self.spare.pop().unwrap_or_default());
        self.pool.spawn(move || {
            let within = (number - batches.start) as u32;
            prepared.batch.clear();
            for block in blocks?.iter() {
                let [start, end] = [within, within + 1]
                    .map(|batch| block.batches.partition_point(|&other| other < batch));
                prepared.append(&block.rows, start..end)?;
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
        let Loading { batches, pieces } = loading.unwrap_or_else(|| self.load(number));
        let mut blocks = Vec::new();
        let decoded = pieces.into_iter().try_for_each(|piece| {
            let (more, unfinished) = piece.wait()?;
            blocks.extend(more);
            self.unfinished = unfinished;
            Ok(())
        });
        // Data that fits in one window is decoded again each epoch, since it is dealt anew.
        self.loading = (decoded.is_ok() && batches.end < self.end).then(|| self.load(batches.end));
        self.window.insert((batches, decoded.map(|()| Arc::new(blocks)))).clone()
    }

    /// Moves to the epoch of batch `number`, and returns its window's batches within that epoch.
    fn locate(&mut self, number: u64) -> Range<u64> {
        let epoch = number / self.batches_per_epoch;
        if self.epoch.number != epoch {
            self.epoch = Epoch::new(&self.plan, self.order, epoch);
        }
        self.epoch.window_of(number % self.batches_per_epoch)
    }

    /// Begins to fetch the window that holds batch `number`. With `follows`, it is read after the
    /// one before it, whose last reader goes on into it.
    fn fetch(&mut self, number: u64, follows: bool) -> Fetching {
        let window = self.locate(number);
        let readers = self.epoch.pieces(&window).into_iter().map(|piece| {
            let (plan, encoder) = (self.plan.clone(), self.encoder.clone());
            let goes_on = follows && piece.rows.start > piece.span.rows.start;
            (is_url(&plan.files[piece.span.file].path) && !goes_on)
                .then(|| Pending::spawn(move || open(&plan, &encoder, &piece)))
        });
        (self.epoch.number * self.batches_per_epoch + window.start, readers.collect())
    }

    /// Begins to decode the window that holds batch `number`.
    fn load(&mut self, number: u64) -> Loading {
        let window = self.locate(number);
        let first = self.epoch.number * self.batches_per_epoch;
        let batches = first + window.start..first + window.end;
        let fetched = self.fetching.take().filter(|(start, _)| *start == batches.start);
        let (_, fetched) = fetched.unwrap_or_else(|| self.fetch(number, self.unfinished.is_some()));
        let dealt = Arc::new(self.epoch.deal(&window));
        let pieces = self.epoch.pieces(&window).into_iter().zip(fetched).map(|(piece, fetched)| {
            let (plan, encoder, dealt) = (self.plan.clone(), self.encoder.clone(), dealt.clone());
            let continues = |reader: &mut Reader| {
                reader.path == plan.files[piece.span.file].path
                    && reader.rows == (piece.rows.start..piece.span.rows.end)
            };
            let unfinished = self.unfinished.take_if(continues);
            self.pool.spawn(move || {
                let begun = unfinished.map(Ok).or_else(|| fetched.map(Pending::wait));
                let reader = begun.unwrap_or_else(|| open(&plan, &encoder, &piece))?;
                decode(&encoder, piece, reader, &dealt)
            })
        });
        let pieces = pieces.collect();
        self.fetching = (batches.end < self.end).then(|| self.fetch(batches.end, true));
        Loading { pieces, batches }
    }
}

/// A reader from the piece's first row to its span's end.
fn open(plan: &Plan, encoder: &Encoder, piece: &Piece) -> Result<Reader, Error> {
    let file = &plan.files[piece.span.file];
    let footer = Footer::open(&file.path)?;
    if footer.rows() != file.rows {
        let message =
            format!("had {} rows when the run began, and has {} now", file.rows, footer.rows());
        return Err(Error::in_file(
            &file.path,
            message,
            "put the file back as it was, or start a new run",
        ));
    }
    let block_rows = (BLOCK_BYTES / piece.span.row_bytes).clamp(1, MOST_BLOCK_ROWS);
    footer.read(&encoder.columns, piece.rows.start..piece.span.rows.end, block_rows as usize)
}

fn decode(encoder: &Encoder, piece: Piece, mut reader: Reader, dealt: &[u32]) -> Decoded {
    let mut blocks = Vec::new();
    while reader.rows.start < piece.rows.end {
        let first = reader.rows.start;
        let rows = reader.next(piece.rows.end - first)?;
        let mut rows = encoder
            .encode(&rows)
            .map_err(|fault| fault.in_file(&encoder.model, &reader.path, first))?;
        let mut batches =
            dealt[piece.offset + (first - piece.rows.start) as usize..][..rows.rows].to_vec();
        if !batches.is_sorted() {
            let mut order: Vec<u32> = (0..rows.rows as u32).collect();
            order.sort_by_key(|&row| batches[row as usize]);
            rows.reorder(&order);
            batches = order.iter().map(|&row| batches[row as usize]).collect();
        }
        blocks.push(Block { rows, batches });
    }
    Ok((blocks, (!reader.rows.is_empty()).then_some(reader)))
}
