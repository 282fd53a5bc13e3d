//! Which rows make which batch.
//!
//! ```text
//! the plan's spans  | 0 |  1  | 2 |   3   | 4 |  5  |
//! lanes             |  2 | 0 | 1  |   3   | 5 |  4  |    runs of the plan, each permuted
//! windows           |a|  b  |c |a| b |c|a|  b  |c|      each takes its share of every lane
//! batches           rows are dealt at random within a window, which holds whole batches
//! ```
//!
//! In several passes, a lane goes through its spans that often, and each time takes one row out of
//! every so many. [`crate::mixing`] chooses the numbers of lanes and passes.
//!
//! A resumed run must see the same batches, so the constants here are part of the stored format.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xdl_batch::Random;

use crate::Plan;
use crate::mixing::Mixing;
use crate::plan::{Span, rows_of, slice};

pub(crate) const SHUFFLED_WINDOW_BYTES: u64 = 64 << 20;
const ORDERED_WINDOW_BYTES: u64 = 16 << 20;
/// A stratum has at least this many lanes, if each can have so many rows.
const LEAST_LANES: u64 = 4;
const LEAST_LANE_ROWS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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

    /// The batches of the first epoch whose rows are all in files that have gone.
    pub fn empty_batches(&self, plan: &Plan) -> Vec<u64> {
        let epoch = Epoch::new(plan, *self, 0);
        let mut empty = Vec::new();
        for window in epoch.windows.windows(2).map(|pair| pair[0]..pair[1]) {
            let dealt = epoch.deal(&window);
            let mut has_rows = vec![false; (window.end - window.start) as usize];
            for piece in epoch.pieces(&window) {
                if !plan.files[piece.sweep.span.file].is_gone {
                    for &batch in &dealt[piece.offset..][..piece.len()] {
                        has_rows[batch as usize] = true;
                    }
                }
            }
            empty.extend(window.zip(has_rows).filter(|(_, has)| !has).map(|(batch, _)| batch));
        }
        empty
    }
}

/// The rows that one pass takes of a span: one out of each `passes` in a row.
#[derive(Clone)]
pub(crate) struct Sweep {
    pub span: Span,
    pub passes: u64,
    pass: u64,
    /// Rows that repeat a pattern, such as a positive and then its negatives, must not fall into
    /// step with the passes.
    random: Random,
}

impl Sweep {
    /// Where in the file its row number `pick` is.
    pub fn row(&self, pick: u64) -> u64 {
        let first = self.span.rows.start + pick * self.passes;
        match self.passes {
            1 => first,
            _ => first + (self.pass + (self.random.fork(first).bits() >> 1)) % self.passes,
        }
    }

    pub fn len(&self) -> u64 {
        let whole = self.span.len() / self.passes;
        whole + u64::from(self.row(whole) < self.span.rows.end)
    }
}

/// The part of a sweep that lies in one window.
#[derive(Clone)]
pub(crate) struct Piece {
    pub lane: usize,
    pub sweep: Sweep,
    /// Of the sweep's rows.
    pub picks: Range<u64>,
    /// Its first row's place in the window.
    pub offset: usize,
}

impl Piece {
    pub fn len(&self) -> usize {
        (self.picks.end - self.picks.start) as usize
    }

    /// The rows of the file that hold it.
    pub fn rows(&self) -> Range<u64> {
        let Sweep { span, passes, .. } = &self.sweep;
        let [start, end] = [self.picks.start, self.picks.end]
            .map(|pick| span.rows.end.min(span.rows.start + pick * passes));
        start..end
    }
}

/// Sweeps that are read one after another.
struct Lane {
    sweeps: Vec<Sweep>,
    /// Each one's first row in the lane, and then the number of rows.
    starts: Vec<u64>,
}

impl Lane {
    fn new(mut spans: Vec<Span>, passes: u64, shuffles: Option<Random>, picks: Random) -> Lane {
        let mut lane = Lane { sweeps: Vec::new(), starts: vec![0] };
        let mut shuffles = shuffles;
        for pass in 0..passes {
            if let Some(random) = &mut shuffles {
                random.shuffle(&mut spans);
            }
            for span in &spans {
                let random = picks.fork(span.file as u64);
                let sweep = Sweep { span: span.clone(), passes, pass, random };
                if sweep.len() > 0 {
                    lane.starts.push(lane.rows() + sweep.len());
                    lane.sweeps.push(sweep);
                }
            }
        }
        lane
    }

    fn rows(&self) -> u64 {
        self.starts[self.sweeps.len()]
    }
}

/// Cuts spans into about so many runs. Their lengths are uneven, so that data with a period, such as
/// days, is not at the same hour in all of them.
fn cut_into_lanes(spans: &[Span], lanes: u64, random: &mut Random) -> Vec<Vec<Span>> {
    let rows = rows_of(spans);
    let lanes = lanes.min(rows.div_ceil(LEAST_LANE_ROWS));
    let slack = rows / lanes / 4;
    let ends: Vec<u64> = spans
        .iter()
        .scan(0, |end, span| {
            *end += span.len();
            Some(*end)
        })
        .collect();
    let mut cuts = vec![0];
    for lane in 1..lanes {
        let wanted = rows / lanes * lane - slack + random.bits() % (2 * slack + 1);
        // Beginning within a row group means decoding what comes before.
        let next_end = ends[ends.partition_point(|&end| end < wanted)];
        cuts.push(if next_end - wanted < 2 * slack { next_end } else { wanted });
    }
    cuts.push(rows);
    cuts.sort_unstable();
    cuts.dedup();
    cuts.windows(2).map(|pair| slice(spans, pair[0]..pair[1])).collect()
}

fn lanes(plan: &Plan, random: Option<Random>) -> Vec<Lane> {
    let Mixing { lanes, passes } = plan.mixing;
    let Some(random) = random.filter(|_| lanes > 1) else {
        let shuffles = random.map(|random| random.fork(u64::MAX));
        return vec![Lane::new(plan.spans.clone(), 1, shuffles, Random::new(0, ""))];
    };
    let mut strata = plan.strata();
    let most_lanes = 2 * lanes;
    if strata.len() as u64 > most_lanes {
        strata = vec![plan.spans.clone()];
    }
    // A rare label needs as many lanes as a common one, or it would come from fewer times.
    let count = strata.len() as u64;
    let each = (lanes / count).max(LEAST_LANES).min(most_lanes / count);
    let mut cuts = random.fork(u64::MAX - 1);
    let runs = strata.iter().flat_map(|spans| cut_into_lanes(spans, each, &mut cuts));
    let lane = |(spans, number): (Vec<Span>, u64)| {
        let shuffles = random.fork(u64::MAX - 2).fork(number);
        Lane::new(spans, passes, Some(shuffles), random.fork(u64::MAX - 3))
    };
    runs.zip(0..).map(lane).collect()
}

/// Each window's first batch, and then the number of batches. `sizes` are runs of rows, each with
/// the bytes that one of them takes.
fn windows(sizes: &[(u64, u64)], batch_size: u64, cap: u64) -> Vec<u64> {
    let bytes = |&(rows, row_bytes): &(u64, u64)| u128::from(rows) * u128::from(row_bytes);
    let total: u128 = sizes.iter().map(bytes).sum();
    // Equal windows, since a small last one would be poorly mixed.
    let each = total.div_ceil(total.div_ceil(cap.into()).max(1));
    let mut windows = vec![0];
    let mut first = 0;
    let mut before = 0;
    let mut cut = each;
    for size @ (rows, row_bytes) in sizes {
        while cut <= before + bytes(size) {
            let row = first + ((cut - before) / u128::from(*row_bytes)) as u64;
            windows.push(row.div_ceil(batch_size));
            cut += each;
        }
        before += bytes(size);
        first += rows;
    }
    windows.push(first.div_ceil(batch_size));
    windows.dedup();
    windows
}

pub(crate) struct Epoch {
    pub number: u64,
    batch_size: u64,
    random: Option<Random>,
    rows: u64,
    lanes: Vec<Lane>,
    /// Each window's first batch, and then the number of batches.
    windows: Vec<u64>,
}

impl Epoch {
    pub fn new(plan: &Plan, order: Order, number: u64) -> Epoch {
        let random = order.shuffle_seed.map(|seed| Random::new(seed, "shuffle").fork(number));
        let lanes = lanes(plan, random);
        let rows = plan.rows();
        let sizes: Vec<_> = match &lanes[..] {
            [lane] => lane.sweeps.iter().map(|own| (own.len(), own.span.row_bytes)).collect(),
            // Each lane may come to its widest rows in the same window.
            _ => {
                let bytes = lanes.iter().map(|lane| {
                    let widest = lane.sweeps.iter().map(|own| own.span.row_bytes).max();
                    u128::from(lane.rows()) * u128::from(widest.unwrap_or(1))
                });
                vec![(rows, bytes.sum::<u128>().div_ceil(rows.into()) as u64)]
            }
        };
        let batch_size = order.batch_size as u64;
        let cap = if random.is_some() { SHUFFLED_WINDOW_BYTES } else { ORDERED_WINDOW_BYTES };
        Epoch { number, batch_size, random, rows, lanes, windows: windows(&sizes, batch_size, cap) }
    }

    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// The batches of the window that holds `batch`.
    pub fn window_of(&self, batch: u64) -> Range<u64> {
        let next = self.windows.partition_point(|&first| first <= batch);
        self.windows[next - 1]..self.windows[next]
    }

    fn rows(&self, batches: &Range<u64>) -> Range<u64> {
        batches.start * self.batch_size..(batches.end * self.batch_size).min(self.rows)
    }

    /// How many of the epoch's first `rows` each lane gives. None gives fewer for a greater number.
    fn shares(&self, mut rows: u64) -> impl Iterator<Item = u64> {
        let mut all = self.rows;
        self.lanes.iter().map(move |lane| {
            let share = (u128::from(rows) * u128::from(lane.rows()) / u128::from(all)) as u64;
            rows -= share;
            all -= lane.rows();
            share
        })
    }

    pub fn pieces(&self, window: &Range<u64>) -> Vec<Piece> {
        let rows = self.rows(window);
        let shares = self.shares(rows.start).zip(self.shares(rows.end));
        let mut pieces = Vec::new();
        let mut offset = 0;
        for (number, (lane, (from, to))) in self.lanes.iter().zip(shares).enumerate() {
            let first = lane.starts.partition_point(|&start| start <= from) - 1;
            for (sweep, &start) in lane.sweeps.iter().zip(&lane.starts).skip(first) {
                if start >= to || from == to {
                    break;
                }
                let picks = from.saturating_sub(start)..(to - start).min(sweep.len());
                let piece = Piece { lane: number, sweep: sweep.clone(), picks, offset };
                offset += piece.len();
                pieces.push(piece);
            }
        }
        pieces
    }

    /// For each row of a window, which of the window's batches it goes to.
    pub fn deal(&self, window: &Range<u64>) -> Vec<u32> {
        let rows = self.rows(window);
        let mut batches: Vec<u32> =
            (0..(rows.end - rows.start) as u32).map(|row| row / self.batch_size as u32).collect();
        if let Some(random) = self.random {
            random.fork(window.start).shuffle(&mut batches);
        }
        batches
    }
}
