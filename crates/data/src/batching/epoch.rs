//! Which rows make which batch.
//!
//! ```text
//! the plan's spans  | 0 |  1  | 2 |   3   | 4 |  5  |
//! lanes             |  2 | 0 | 1  |   3   | 5 |  4  |    runs of the plan, each permuted
//! windows           |a|  b  |c |a| b |c|a|  b  |c|      each takes its share of every lane
//! batches           each row goes to a random one of its window's batches
//! ```
//!
//! A span is a row group, or several small ones. A stratum is the long runs of one label in sorted
//! data. With several passes, a lane goes through its spans that often, and each time takes one row
//! out of every so many, or one stretch of rows where they come in requests.
//! [`Plan::detect_sorting`] chooses the numbers of lanes and passes.
//!
//! A resumed run must see the same batches, so the constants here are part of the stored format.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xdl_batch::Random;

use crate::planning::{Mixing, Plan, SHUFFLED_WINDOW_BYTES, Span, rows_of, slice_spans};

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
            let row_batches = epoch.assign_batches(&window);
            let mut has_rows = vec![false; (window.end - window.start) as usize];
            for piece in epoch.pieces(&window) {
                if !plan.files[piece.span_pass.span.file].is_gone {
                    for &batch in &row_batches[piece.offset..][..piece.len()] {
                        has_rows[batch as usize] = true;
                    }
                }
            }
            empty.extend(window.zip(has_rows).filter(|(_, has)| !has).map(|(batch, _)| batch));
        }
        empty
    }
}

/// The rows that one pass takes of a span: one stretch out of each `passes` in a row.
#[derive(Clone)]
pub(crate) struct SpanPass {
    pub span: Span,
    pub passes: u64,
    stretch_rows: u64,
    pass: u64,
    /// Rows that repeat a pattern, such as a positive and then its negatives, must not fall into
    /// step with the passes.
    random: Random,
}

impl SpanPass {
    /// The file's row that the pass takes as its `pick`th, counting from 0.
    pub fn row(&self, pick: u64) -> u64 {
        if self.passes == 1 {
            return self.span.rows.start + pick;
        }
        let first = self.cycle_start(pick);
        let stretch = (self.pass + (self.random.fork(first).bits() >> 1)) % self.passes;
        first + stretch * self.stretch_rows + pick % self.stretch_rows
    }

    /// The first row of the cycle that holds a pick. A cycle has one stretch for each pass.
    fn cycle_start(&self, pick: u64) -> u64 {
        self.span.rows.start + (pick - pick % self.stretch_rows) * self.passes
    }

    pub fn len(&self) -> u64 {
        let whole = self.span.len() / (self.passes * self.stretch_rows) * self.stretch_rows;
        whole + self.span.rows.end.saturating_sub(self.row(whole)).min(self.stretch_rows)
    }
}

/// The rows that one pass takes of a span for one window. It is the unit of decoding.
#[derive(Clone)]
pub(crate) struct Piece {
    pub lane: usize,
    pub span_pass: SpanPass,
    /// Which of the rows that the pass takes are in this window.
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
        let pass = &self.span_pass;
        let row_of = |pick: u64| {
            let begins_stretch = pick.is_multiple_of(pass.stretch_rows);
            let row = if begins_stretch { pass.cycle_start(pick) } else { pass.row(pick) };
            row.min(pass.span.rows.end)
        };
        row_of(self.picks.start)..row_of(self.picks.end)
    }
}

/// A run of the plan that is read from start to end, side by side with the other lanes.
struct Lane {
    span_passes: Vec<SpanPass>,
    /// Each one's first row in the lane, and then the number of rows.
    starts: Vec<u64>,
}

impl Lane {
    fn new(
        mut spans: Vec<Span>,
        mixing: Mixing,
        mut shuffles: Option<Random>,
        picks: Random,
    ) -> Lane {
        let Mixing { passes, stretch_rows, .. } = mixing;
        let mut lane = Lane { span_passes: Vec::new(), starts: vec![0] };
        for pass in 0..passes {
            if let Some(random) = &mut shuffles {
                random.shuffle(&mut spans);
            }
            for span in &spans {
                let random = picks.fork(span.file as u64);
                let span_pass = SpanPass { span: span.clone(), passes, stretch_rows, pass, random };
                if span_pass.len() > 0 {
                    lane.starts.push(lane.rows() + span_pass.len());
                    lane.span_passes.push(span_pass);
                }
            }
        }
        lane
    }

    fn rows(&self) -> u64 {
        self.starts[self.span_passes.len()]
    }
}

/// Cuts spans into about so many runs. Their lengths are uneven, so that data with a period, such as
/// days, is not at the same hour in all of them.
fn cut_into_lanes(spans: &[Span], lanes: u64, random: &mut Random) -> Vec<Vec<Span>> {
    let rows = rows_of(spans);
    let lanes = lanes.min(rows.div_ceil(LEAST_LANE_ROWS));
    let slack = rows / lanes / 4;
    let mut ends = Vec::with_capacity(spans.len());
    let mut end = 0;
    for span in spans {
        end += span.len();
        ends.push(end);
    }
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
    cuts.windows(2).map(|pair| slice_spans(spans, pair[0]..pair[1])).collect()
}

fn lanes(plan: &Plan, random: Option<Random>) -> Vec<Lane> {
    let lanes = plan.mixing.lanes;
    let random = match random {
        Some(random) if lanes > 1 => random,
        _ => {
            let shuffles = random.map(|random| random.fork(u64::MAX));
            return vec![Lane::new(
                plan.spans.clone(),
                Mixing::default(),
                shuffles,
                Random::new(0, ""),
            )];
        }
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
        Lane::new(spans, plan.mixing, Some(shuffles), random.fork(u64::MAX - 3))
    };
    runs.zip(0..).map(lane).collect()
}

/// A run of rows that each take the same memory once decoded.
struct RunSize {
    rows: u64,
    row_bytes: u64,
}

impl RunSize {
    fn bytes(&self) -> u128 {
        u128::from(self.rows) * u128::from(self.row_bytes)
    }
}

/// Each window's first batch, and then the number of batches. A window takes up to about `cap` bytes.
fn windows(sizes: &[RunSize], batch_size: u64, cap: u64) -> Vec<u64> {
    let total: u128 = sizes.iter().map(RunSize::bytes).sum();
    // Equal windows, since a small last one would be poorly mixed.
    let each = total.div_ceil(total.div_ceil(cap.into()).max(1));
    let mut windows = vec![0];
    let mut first = 0;
    let mut before = 0;
    let mut cut = each;
    for size in sizes {
        while cut <= before + size.bytes() {
            let row = first + ((cut - before) / u128::from(size.row_bytes)) as u64;
            windows.push(row.div_ceil(batch_size));
            cut += each;
        }
        before += size.bytes();
        first += size.rows;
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
            [lane] => lane
                .span_passes
                .iter()
                .map(|own| RunSize { rows: own.len(), row_bytes: own.span.row_bytes })
                .collect(),
            // Each lane may come to its widest rows in the same window.
            _ => {
                let bytes = lanes.iter().map(|lane| {
                    let widest = lane.span_passes.iter().map(|own| own.span.row_bytes).max();
                    u128::from(lane.rows()) * u128::from(widest.unwrap_or(1))
                });
                let row_bytes = bytes.sum::<u128>().div_ceil(rows.into()) as u64;
                vec![RunSize { rows, row_bytes }]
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

    /// How many of the epoch's first `rows` each lane gives. No lane's share falls as `rows` rises.
    fn shares(&self, mut rows: u64) -> impl Iterator<Item = u64> {
        let mut all = self.rows;
        self.lanes.iter().map(move |lane| {
            let share = (u128::from(rows) * u128::from(lane.rows()) / u128::from(all)) as u64;
            rows -= share;
            all -= lane.rows();
            share
        })
    }

    /// The rows of a window, lane by lane.
    pub fn pieces(&self, window: &Range<u64>) -> Vec<Piece> {
        let rows = self.rows(window);
        let shares = self.shares(rows.start).zip(self.shares(rows.end));
        let mut pieces = Vec::new();
        let mut offset = 0;
        for (number, (lane, (from, to))) in self.lanes.iter().zip(shares).enumerate() {
            let first = lane.starts.partition_point(|&start| start <= from) - 1;
            for (span_pass, &start) in lane.span_passes.iter().zip(&lane.starts).skip(first) {
                if start >= to || from == to {
                    break;
                }
                let picks = from.saturating_sub(start)..(to - start).min(span_pass.len());
                let piece = Piece { lane: number, span_pass: span_pass.clone(), picks, offset };
                offset += piece.len();
                pieces.push(piece);
            }
        }
        pieces
    }

    /// What a window is shuffled by.
    pub fn random_of(&self, window: &Range<u64>) -> Option<Random> {
        self.random.map(|random| random.fork(window.start))
    }

    /// For each row of a window, which of the window's batches it goes to.
    pub fn assign_batches(&self, window: &Range<u64>) -> Vec<u32> {
        let rows = self.rows(window);
        let mut batches: Vec<u32> =
            (0..(rows.end - rows.start) as u32).map(|row| row / self.batch_size as u32).collect();
        if let Some(mut random) = self.random_of(window) {
            random.shuffle(&mut batches);
        }
        batches
    }
}
