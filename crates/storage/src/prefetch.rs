//! The ranges of an object that a reader will want, fetched ahead in blocks.
//!
//! What fits the budget is all asked for at once, in a few large requests. Otherwise each range is
//! read through small blocks, one ahead of the reader, and those used longest ago are dropped.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::file::{Fetch, Object};

const BUDGET_BYTES: u64 = 48 << 20;
const BLOCK_BYTES: Range<u64> = 64 << 10..8 << 20;
/// Fetching a gap this small costs less than another request.
const GAP_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(crate) struct Blocks {
    /// Rising, and disjoint.
    ranges: Vec<Range<u64>>,
    /// By their place in `ranges`, the most recently used last.
    held: VecDeque<(usize, Block)>,
    most_held: usize,
}

enum Block {
    Coming(Fetch),
    Here(Bytes),
}

/// Joins ranges that are close, and cuts the result into blocks.
fn cut(mut wanted: Vec<Range<u64>>, block_bytes: u64) -> Vec<Range<u64>> {
    wanted.sort_unstable_by_key(|range| range.start);
    wanted.dedup_by(|next, last| {
        let is_close = next.start <= last.end + GAP_BYTES;
        last.end = if is_close { last.end.max(next.end) } else { last.end };
        is_close
    });
    let blocks = |range: Range<u64>| {
        range
            .clone()
            .step_by(block_bytes as usize)
            .map(move |start| start..range.end.min(start + block_bytes))
    };
    wanted.into_iter().flat_map(blocks).collect()
}

impl Blocks {
    pub fn new(object: &Object, wanted: Vec<Range<u64>>, abreast: usize, readers: u64) -> Blocks {
        let budget = (BUDGET_BYTES / readers).max(BLOCK_BYTES.end);
        let fits = wanted.iter().map(|range| range.end - range.start).fold(0, u64::saturating_add)
            <= budget;
        let starts: Vec<u64> = wanted.iter().take(abreast).map(|range| range.start).collect();
        // Each range that is being read has its block, the next one, and one that is not yet dropped.
        let most_held = 3 * abreast.max(1);
        let block_bytes = if fits {
            BLOCK_BYTES.end
        } else {
            (budget / most_held as u64).clamp(BLOCK_BYTES.start, BLOCK_BYTES.end)
        };
        let ranges = cut(wanted, block_bytes);
        let mut blocks = Blocks {
            most_held: if fits { ranges.len() } else { most_held },
            ranges,
            held: VecDeque::new(),
        };
        let first: Vec<usize> = match fits {
            true => (0..blocks.ranges.len()).collect(),
            false => starts.into_iter().filter_map(|start| blocks.find(start)).collect(),
        };
        first.into_iter().for_each(|block| blocks.touch(object, block));
        blocks
    }

    fn find(&self, offset: u64) -> Option<usize> {
        let block = self.ranges.partition_point(|range| range.end <= offset);
        self.ranges.get(block).is_some_and(|range| range.start <= offset).then_some(block)
    }

    /// Makes a block the most recently used, and asks for it if it is not held.
    fn touch(&mut self, object: &Object, block: usize) {
        let held = self
            .held
            .iter()
            .rposition(|(other, _)| *other == block)
            .and_then(|at| self.held.remove(at));
        self.held.push_back(
            held.unwrap_or_else(|| {
                (block, Block::Coming(object.fetch(self.ranges[block].clone())))
            }),
        );
        if self.held.len() > self.most_held {
            self.held.pop_front();
        }
    }

    /// The start of `range`, up to the end of its block. What was not expected is fetched now.
    pub fn read(
        &mut self,
        object: &Object,
        range: Range<u64>,
    ) -> Result<Bytes, Box<dyn std::error::Error>> {
        let whole = |bytes: Bytes, range: &Range<u64>| {
            (bytes.len() as u64 == range.end - range.start)
                .then_some(bytes)
                .ok_or("the store sent another range")
        };
        let Some(block) = self.find(range.start) else {
            return Ok(whole(object.fetch(range.clone()).wait()?, &range)?);
        };
        if block + 1 < self.ranges.len() {
            self.touch(object, block + 1);
        }
        self.touch(object, block);
        let own = &self.ranges[block];
        let bytes = match self.held.pop_back().expect("just touched").1 {
            Block::Here(bytes) => bytes,
            Block::Coming(fetch) => whole(fetch.wait()?, own)?,
        };
        self.held.push_back((block, Block::Here(bytes.clone())));
        Ok(bytes.slice(
            (range.start - own.start) as usize..(range.end.min(own.end) - own.start) as usize,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn close_ranges_are_joined_and_long_ones_cut() {
        let far = 10 * GAP_BYTES;
        assert_eq!(
            cut(vec![far..far + 250, 40..90, 0..30, 50..60], 100),
            [0..90, far..far + 100, far + 100..far + 200, far + 200..far + 250]
        );
    }
}
