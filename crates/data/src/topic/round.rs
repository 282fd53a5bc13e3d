//! The plan of a round, and which of its rows each batch has.
//!
//! The rows are numbered partition by partition. Each window takes the same share of every partition,
//! and its rows are dealt to its batches at random:
//!
//! ```text
//! partition 0   000000111111222222      the window of each row
//! partition 1   001122
//! ```
//!
//! A resumed run must see the same batches, so the constants here are part of the stored format.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xdl_batch::Random;
use xdl_protocol::Batches;

use super::offsets::OffsetSet;

/// Workers whose batches share a window all fetch it, so it is small.
const WINDOW_BATCHES: u64 = 8;
/// Where rows come in requests, a batch is made of this many stretches of adjacent rows.
const REQUEST_STRETCHES: u64 = 8;

/// Adjacent offsets with equally many rows. An offset may turn out to have no message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessageRun {
    pub partition: i32,
    pub offsets: Range<i64>,
    pub rows_each: u32,
}

impl MessageRun {
    pub fn messages(&self) -> u64 {
        self.offsets.end.abs_diff(self.offsets.start)
    }

    pub fn rows(&self) -> u64 {
        self.messages() * u64::from(self.rows_each)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicRound {
    /// By partition, and then by offset.
    pub runs: Vec<MessageRun>,
    pub batch_size: u64,
    pub shuffle_seed: Option<u64>,
    pub has_requests: bool,
    /// These keep their places in the batches, and are left out of them.
    pub left_out: OffsetSet,
}

/// The place of one row in the topic.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub partition: i32,
    pub offset: i64,
    pub row: u32,
    /// The rows of its message.
    pub rows: u32,
}

/// Divides `total` among parts of these `sizes`, exactly. No part gets more than its size.
pub fn proportional_shares(total: u64, sizes: &[u64]) -> Vec<u64> {
    let all: u128 = sizes.iter().copied().map(u128::from).sum();
    let up_to = |passed: u128| (passed * all.min(total.into()) / all.max(1)) as u64;
    let mut passed = 0;
    let share = |&size: &u64| {
        let before = up_to(passed);
        passed += u128::from(size);
        up_to(passed) - before
    };
    sizes.iter().map(share).collect()
}

impl TopicRound {
    pub fn rows(&self) -> u64 {
        self.runs.iter().map(MessageRun::rows).sum()
    }

    /// They are equally large, so that a round has no short last step.
    pub fn batches(&self) -> u64 {
        self.rows().div_ceil(self.batch_size)
    }

    pub fn is_consistent(&self) -> bool {
        let is_sound = |run: &MessageRun| !run.offsets.is_empty() && run.rows_each > 0;
        let is_before = |a: &MessageRun, b: &MessageRun| {
            (a.partition, a.offsets.end) <= (b.partition, b.offsets.start)
        };
        self.batch_size > 0 && self.runs.iter().all(is_sound) && self.runs.is_sorted_by(is_before)
    }

    /// The offsets that these of its batches learn from.
    pub fn offsets_of(&self, batches: &Batches) -> OffsetSet {
        let layout = Layout::new(self.clone());
        let mut offsets = OffsetSet::default();
        for window in 0..layout.windows.len() {
            let numbers = layout.batches_of(window);
            if batches.first_within(numbers.clone()).is_none() {
                continue;
            }
            let slots = layout.slots(window);
            let dealt = numbers.zip(layout.deal(window)).filter(|(own, _)| batches.contains(*own));
            let mut places: Vec<_> = dealt.flat_map(|(_, places)| places).collect();
            places.sort_unstable();
            for Slot { partition, offset, .. } in places.into_iter().map(|place| slots[place]) {
                if !self.left_out.contains(partition, offset) {
                    offsets.insert(partition, offset..offset + 1);
                }
            }
        }
        offsets
    }
}

/// A round, cut into windows.
pub(super) struct Layout {
    pub round: TopicRound,
    rows: u64,
    batches: u64,
    window_batches: u64,
    /// The number of each run's first row.
    first_rows: Vec<u64>,
    /// Each window's rows, as a range for each partition.
    windows: Vec<Vec<Range<u64>>>,
}

impl Layout {
    pub fn new(round: TopicRound) -> Layout {
        let mut rows = 0;
        let mut first_rows = Vec::new();
        let mut unassigned = Vec::new();
        for of_partition in round.runs.chunk_by(|a, b| a.partition == b.partition) {
            let first = rows;
            for run in of_partition {
                first_rows.push(rows);
                rows += run.rows();
            }
            unassigned.push(first..rows);
        }
        let window_batches = if round.shuffle_seed.is_some() { WINDOW_BATCHES } else { 1 };
        let batches = round.batches();
        let mut layout =
            Layout { round, rows, batches, window_batches, first_rows, windows: Vec::new() };
        for window in 0..batches.div_ceil(window_batches) as usize {
            let sizes: Vec<_> = unassigned.iter().map(|rest| rest.end - rest.start).collect();
            let shares = proportional_shares(layout.rows_of(layout.batches_of(window)), &sizes);
            let mut taken = Vec::new();
            for (rest, share) in unassigned.iter_mut().zip(shares).filter(|(_, share)| *share > 0) {
                taken.push(rest.start..rest.start + share);
                rest.start += share;
            }
            layout.windows.push(taken);
        }
        layout
    }

    /// `None` past the last batch.
    pub fn window_of(&self, batch: u64) -> Option<usize> {
        (batch < self.batches).then_some((batch / self.window_batches) as usize)
    }

    pub fn batches_of(&self, window: usize) -> Range<u64> {
        let first = window as u64 * self.window_batches;
        first..self.batches.min(first + self.window_batches)
    }

    pub fn place_in_window(&self, batch: u64) -> usize {
        (batch % self.window_batches) as usize
    }

    fn rows_of(&self, batches: Range<u64>) -> u64 {
        batches.end * self.rows / self.batches - batches.start * self.rows / self.batches
    }

    /// A window's rows, by partition and then by offset.
    pub fn slots(&self, window: usize) -> Vec<Slot> {
        let slot = |row: u64| {
            let at = self.first_rows.partition_point(|&first| first <= row) - 1;
            let MessageRun { partition, ref offsets, rows_each } = self.round.runs[at];
            let within = row - self.first_rows[at];
            let offset = offsets.start + (within / u64::from(rows_each)) as i64;
            Slot { partition, offset, row: (within % u64::from(rows_each)) as u32, rows: rows_each }
        };
        self.windows[window].iter().cloned().flatten().map(slot).collect()
    }

    /// For each of a window's batches, the rising places of its rows among the window's slots.
    pub fn deal(&self, window: usize) -> Vec<Vec<usize>> {
        let TopicRound { batch_size, shuffle_seed, has_requests, .. } = self.round;
        let batches = self.batches_of(window);
        let rows = self.rows_of(batches.clone()) as usize;
        let stretch =
            if has_requests { batch_size.div_ceil(REQUEST_STRETCHES) as usize } else { 1 };
        let mut starts: Vec<_> = (0..rows).step_by(stretch).collect();
        if let Some(seed) = shuffle_seed {
            Random::new(seed, "topic").fork(window as u64).shuffle(&mut starts);
        }
        let mut shuffled = starts.into_iter().flat_map(|start| start..rows.min(start + stretch));
        let mut batch_of_row = vec![0; rows];
        for (at, batch) in batches.clone().enumerate() {
            for row in shuffled.by_ref().take(self.rows_of(batch..batch + 1) as usize) {
                batch_of_row[row] = at;
            }
        }
        let mut dealt = vec![Vec::new(); batches.count()];
        for (row, at) in batch_of_row.into_iter().enumerate() {
            dealt[at].push(row);
        }
        dealt
    }
}
