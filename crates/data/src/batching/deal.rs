//! Deals a window's rows into its batches, a request at a time.
//!
//! ```text
//! rows       a a a b b c c c c d e e
//! shuffled   c c c c e e a a a d b b
//! batches   |c c c c|e e a a|a d b b|      a request is cut only at a batch's edge
//! ```
//!
//! A resumed run must see the same batches, so the constants here are part of the stored format.

use std::collections::BTreeMap;
use std::ops::Range;

use xdl_batch::Random;
use xdl_spec::Data;

use super::epoch::Piece;
use crate::sharing::requests_in;

/// A request that would fill more than one part in so many of a batch is dealt in several turns.
const LEAST_TURNS_IN_BATCH: usize = 16;
/// A request of up to so many rows is dealt whole, however small a batch is.
const ALWAYS_WHOLE_ROWS: usize = 32;

/// For each batch of a window, its rows. They are counted in the window.
pub(super) type Hands = Vec<Vec<Range<usize>>>;

/// What a window's rows are dealt by.
pub(super) struct Dealer<'a> {
    pub data: &'a Data,
    pub pieces: &'a [Piece],
    /// For each row, the batch that it would go to by itself. They say how many rows each gets.
    pub row_batches: &'a [u32],
    /// Without it, the rows stay in their order.
    pub random: Option<Random>,
}

impl Dealer<'_> {
    /// `requests` has each row's request.
    pub fn deal(&self, requests: &[u64]) -> Hands {
        let batches = self.row_batches.iter().max().map_or(0, |&last| last as usize + 1);
        let mut hands = vec![Vec::new(); batches];
        for (number, deck) in self.decks() {
            let mut places = vec![0; batches];
            let mut turns = Vec::new();
            for rows in deck {
                for &batch in &self.row_batches[rows.clone()] {
                    places[batch as usize] += 1;
                }
                turns.extend(self.turns(requests, rows));
            }
            if let Some(random) = self.random {
                random.fork(number as u64).shuffle(&mut turns);
            }
            let mut batch = 0;
            for mut rows in turns {
                while !rows.is_empty() {
                    while places[batch] == 0 {
                        batch += 1;
                    }
                    let count = rows.len().min(places[batch]);
                    add(&mut hands[batch], rows.start..rows.start + count);
                    places[batch] -= count;
                    rows.start += count;
                }
            }
        }
        hands
    }

    /// The sets of rows that are shuffled together. A followed file may be gone when a run resumes,
    /// and the other files' rows must then keep their batches, so each is a deck of its own.
    fn decks(&self) -> BTreeMap<usize, Vec<Range<usize>>> {
        let mut decks = BTreeMap::<usize, Vec<Range<usize>>>::new();
        for piece in self.pieces {
            let number = if self.data.follow { piece.span_pass.span.file } else { 0 };
            add(decks.entry(number).or_default(), piece.offset..piece.offset + piece.len());
        }
        decks
    }

    /// Cuts `rows` into those that move together: requests, or equal parts of long ones.
    fn turns(&self, requests: &[u64], rows: Range<usize>) -> Vec<Range<usize>> {
        let most_rows = ALWAYS_WHOLE_ROWS.max(self.data.batch_size / LEAST_TURNS_IN_BATCH);
        let mut turns = Vec::new();
        for request in requests_in(&requests[rows.clone()]) {
            let count = request.len().div_ceil(most_rows);
            let start = |turn: usize| rows.start + request.start + request.len() * turn / count;
            turns.extend((0..count).map(|turn| start(turn)..start(turn + 1)));
        }
        turns
    }
}

/// Adds rows to a list, as part of its last range if they follow that.
fn add(list: &mut Vec<Range<usize>>, rows: Range<usize>) {
    match list.last_mut() {
        Some(last) if last.end == rows.start => last.end = rows.end,
        _ => list.push(rows),
    }
}
