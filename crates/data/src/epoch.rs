//! Which rows make which batch.
//!
//! ```text
//! spans, permuted   |  3  | 0 |    4    | 1 |  2  |
//! windows           |     0     |     1     |  2  |    whole batches, capped in bytes
//! batches           | 0 | 1 | 2 | 3 | 4 | 5 | 6 |7|    rows are dealt at random within a window
//! ```
//!
//! A resumed run must see the same batches, so the constants here are part of the stored format.

use std::ops::Range;

use xdl_batch::Random;

use crate::Plan;
use crate::plan::Span;

const SHUFFLED_WINDOW_BYTES: u64 = 64 << 20;
const ORDERED_WINDOW_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub batch_size: usize,
    /// Without a seed, files come in the plan's order and rows in the file's.
    pub shuffle_seed: Option<u64>,
}

impl Order {
    /// The last batch of an epoch may be short.
    pub fn batches_per_epoch(&self, plan: &Plan) -> u64 {
        plan.rows().div_ceil(self.batch_size as u64)
    }
}

pub(crate) struct Epoch {
    pub number: u64,
    batch_size: u64,
    random: Option<Random>,
    spans: Vec<Span>,
    /// Each span's first row in the epoch, and then the number of rows.
    starts: Vec<u64>,
    /// Each window's first batch, and then the number of batches.
    windows: Vec<u64>,
}

/// The part of a span that lies in one window.
pub(crate) struct Piece {
    pub span: Span,
    /// In the file.
    pub rows: Range<u64>,
    /// Its first row's place in the window.
    pub offset: usize,
}

impl Epoch {
    pub fn new(plan: &Plan, order: Order, number: u64) -> Epoch {
        let random = order.shuffle_seed.map(|seed| Random::new(seed, "shuffle").fork(number));
        let mut spans = plan.spans.clone();
        random.iter().for_each(|random| random.fork(u64::MAX).shuffle(&mut spans));

        let bytes = |span: &Span, rows: u64| u128::from(rows) * u128::from(span.row_bytes);
        let total: u128 = spans.iter().map(|span| bytes(span, span.len())).sum();
        let cap = if random.is_some() { SHUFFLED_WINDOW_BYTES } else { ORDERED_WINDOW_BYTES };
        // Equal windows, since a small last one would be poorly mixed.
        let each = total.div_ceil(total.div_ceil(cap.into()).max(1));
        let batch_size = order.batch_size as u64;
        let (mut starts, mut windows, mut before, mut cut) = (vec![0], vec![0], 0, each);
        for span in &spans {
            let first = starts[starts.len() - 1];
            while cut <= before + bytes(span, span.len()) {
                windows.push(
                    (first + ((cut - before) / u128::from(span.row_bytes)) as u64)
                        .div_ceil(batch_size),
                );
                cut += each;
            }
            before += bytes(span, span.len());
            starts.push(first + span.len());
        }
        windows.push(order.batches_per_epoch(plan));
        windows.dedup();
        Epoch { number, batch_size, random, spans, starts, windows }
    }

    /// The batches of the window that holds `batch`.
    pub fn window_of(&self, batch: u64) -> Range<u64> {
        let next = self.windows.partition_point(|&first| first <= batch);
        self.windows[next - 1]..self.windows[next]
    }

    fn rows(&self, batches: &Range<u64>) -> Range<u64> {
        batches.start * self.batch_size
            ..(batches.end * self.batch_size).min(self.starts[self.spans.len()])
    }

    pub fn pieces(&self, window: &Range<u64>) -> Vec<Piece> {
        let rows = self.rows(window);
        let first = self.starts.partition_point(|&start| start <= rows.start) - 1;
        let spans = self.spans[first..]
            .iter()
            .zip(&self.starts[first..])
            .take_while(|(_, start)| **start < rows.end);
        let piece = |(span, &start): (&Span, &u64)| {
            let [from, to] =
                [rows.start, rows.end].map(|row| row.saturating_sub(start).min(span.len()));
            Piece {
                span: span.clone(),
                rows: span.rows.start + from..span.rows.start + to,
                offset: (start + from - rows.start) as usize,
            }
        };
        spans.map(piece).collect()
    }

    /// For each row of a window, which of the window's batches it goes to.
    pub fn deal(&self, window: &Range<u64>) -> Vec<u32> {
        let rows = self.rows(window);
        let mut batches: Vec<u32> =
            (0..(rows.end - rows.start) as u32).map(|row| row / self.batch_size as u32).collect();
        self.random.iter().for_each(|random| random.fork(window.start).shuffle(&mut batches));
        batches
    }
}
