//! Decodes the pieces of a window into blocks.
//!
//! A block is sorted by the batch that each row goes to while it is still in cache, so a batch is
//! made of a few straight copies.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::{RecordBatch, UInt32Array};
use xdl_batch::{Batch, Random};
use xdl_spec::limits;

use super::epoch::Piece;
use crate::encoding::{Encoder, FEWER_IDS, too_many_ids};
use crate::error::{Error, Fault};
use crate::planning::Plan;
use crate::reading::{Footer, ReadOptions, Reader};

const BLOCK_BYTES: u64 = 4 << 20;
const MOST_BLOCK_ROWS: u64 = 16_384;
/// What the rows that all lanes have decoded, and not yet given to a window, may take.
const LEFTOVER_BYTES: u64 = 32 << 20;
/// A window with more ids than this is kept only once its batches are known to be within the limit.
pub(crate) const MOST_UNCHECKED_IDS: usize = 1 << 25;

/// Rows that were decoded together, in the order of their batches.
pub(crate) struct Block {
    pub rows: Batch,
    /// For each row, its batch within the window.
    pub batches: Vec<u32>,
}

impl Block {
    fn new(mut rows: Batch, batches: &[u32]) -> Block {
        if batches.is_sorted() {
            return Block { rows, batches: batches.to_vec() };
        }
        let mut order: Vec<u32> = (0..rows.rows as u32).collect();
        order.sort_by_key(|&row| batches[row as usize]);
        rows.reorder(&order);
        Block { rows, batches: order.iter().map(|&row| batches[row as usize]).collect() }
    }
}

/// Reads pieces from their files, and encodes their rows.
#[derive(Clone)]
pub(crate) struct WindowDecoder {
    pub plan: Arc<Plan>,
    pub encoder: Arc<Encoder>,
    pub lanes: u64,
}

/// Encodes some rows, and says whether more are wanted.
type VisitArrow<'a> = dyn FnMut(&RecordBatch) -> Result<ControlFlow<()>, Fault> + 'a;

/// Which batch each row of a window goes to. All pieces of the window share it.
pub(crate) struct Assignment {
    /// The window's pieces, without those of files that have gone.
    pub pieces: Vec<Piece>,
    /// For each row of the window, its batch, unless it moves with a request.
    pub batches: Vec<u32>,
    /// What the window's requests are shuffled by.
    pub random: Option<Random>,
    /// How many ids the pieces have decoded so far.
    pub ids: AtomicUsize,
    /// Decoding stops once the window has more ids than this.
    pub most_ids: usize,
}

impl Assignment {
    pub fn has_stopped(&self) -> bool {
        self.ids.load(Ordering::Relaxed) > self.most_ids
    }

    /// Takes note of more ids, and says whether decoding goes on.
    pub fn count_ids(&self, ids: usize) -> ControlFlow<()> {
        self.ids.fetch_add(ids, Ordering::Relaxed);
        if self.has_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl WindowDecoder {
    /// A reader from the piece's first row to its span's end.
    pub fn open(&self, piece: &Piece) -> Result<Reader, Error> {
        let span = &piece.span_pass.span;
        let footer = Footer::open(&self.plan.listed(span.file))?;
        let rows = piece.rows().start..span.rows.end;
        let options = ReadOptions {
            block_rows: rows_in(BLOCK_BYTES.min(LEFTOVER_BYTES / self.lanes), piece),
            open_readers: self.lanes,
            expects_repeats: self.encoder.has_requests(),
        };
        let columns = self.encoder.columns_of(&footer);
        footer.read_with(&columns, rows, options)
    }

    /// Hands the piece's rows to `visit` in order, until that has had enough.
    fn visit(
        &self,
        piece: &Piece,
        reader: &mut Reader,
        visit: &mut dyn FnMut(Batch) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.visit_arrow(piece, reader, &mut |rows| self.encoder.encode_parts(rows, visit))
    }

    /// The same before they are encoded.
    pub fn visit_arrow(
        &self,
        piece: &Piece,
        reader: &mut Reader,
        visit: &mut VisitArrow,
    ) -> Result<(), Error> {
        let span_pass = &piece.span_pass;
        let end = piece.rows().end;
        let mut picks = piece.picks.clone().map(|pick| span_pass.row(pick)).peekable();
        while reader.rows.start < end {
            let first = reader.rows.start;
            let mut rows = reader.next(end - first)?;
            let mut taken = Vec::new();
            if span_pass.passes > 1 {
                while let Some(row) = picks.next_if(|&row| row < reader.rows.start) {
                    taken.push((row - first) as u32);
                }
                rows = take(&rows, &taken);
            }
            let flow = visit(&rows).map_err(|mut fault| {
                fault.row = fault.row.map(|row| taken.get(row).map_or(row, |&own| own as usize));
                fault.in_file(&self.encoder.model, &reader.footer.path, first)
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Encodes the piece's rows, and sorts each block of them by batch.
    pub fn decode_rows(
        &self,
        piece: &Piece,
        reader: &mut Reader,
        assignment: &Assignment,
    ) -> Result<Vec<Block>, Error> {
        let mut batches = &assignment.batches[piece.offset..][..piece.len()];
        let mut blocks = Vec::new();
        let mut keep = |rows: Batch| {
            let own = batches.split_off(..rows.rows).expect("no more rows than were assigned");
            blocks.push(Block::new(rows, own));
        };
        // Each of many lanes decodes few rows at once, and every block costs each batch a copy.
        let least_rows = if self.lanes > 1 { rows_in(BLOCK_BYTES, piece) } else { 0 };
        let mut gathered = Batch::default();
        self.visit(piece, reader, &mut |rows| {
            assignment.count_ids(rows.ids(0..rows.rows))?;
            if gathered.rows == 0 {
                gathered = rows;
            } else {
                gathered.append(&rows, 0..rows.rows);
            }
            if gathered.rows >= least_rows {
                keep(std::mem::take(&mut gathered));
            }
            ControlFlow::Continue(())
        })?;
        if gathered.rows > 0 {
            keep(gathered);
        }
        Ok(blocks)
    }

    /// Fails if a batch of the window has too many ids. It keeps none of them.
    pub fn check_row_batches(&self, assignment: &Assignment) -> Result<(), Error> {
        let Assignment { pieces, batches, .. } = assignment;
        let mut ids = vec![0; batches.iter().max().map_or(0, |&last| last as usize + 1)];
        for piece in pieces {
            let mut batches = batches[piece.offset..].iter();
            let mut is_too_large = false;
            self.visit(piece, &mut self.open(piece)?, &mut |rows| {
                for (row, &batch) in (0..rows.rows).zip(&mut batches) {
                    ids[batch as usize] += rows.ids(row..row + 1);
                    is_too_large |= ids[batch as usize] > limits::BATCH_IDS;
                }
                if is_too_large { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            if is_too_large {
                return Err(Error::new(too_many_ids(), FEWER_IDS));
            }
        }
        Ok(())
    }
}

fn rows_in(bytes: u64, piece: &Piece) -> usize {
    (bytes / piece.span_pass.span.row_bytes).clamp(1, MOST_BLOCK_ROWS) as usize
}

fn take(rows: &RecordBatch, taken: &[u32]) -> RecordBatch {
    if rows.num_columns() == 0 {
        return rows.slice(0, taken.len());
    }
    arrow_select::take::take_record_batch(rows, &UInt32Array::from(taken.to_vec()))
        .expect("rows that it has")
}
