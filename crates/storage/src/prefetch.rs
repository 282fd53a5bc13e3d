//! The ranges of an object that a reader will want, fetched ahead in blocks.
//!
//! What fits the budget is all asked for at once, in a few large requests. Otherwise each range is
//! read through small blocks, one ahead of the reader, and those used longest ago are dropped.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::object::{Fetch, Object};

const BUDGET_BYTES: u64 = 48 << 20;
const BLOCK_BYTES: Range<u64> = 64 << 10..8 << 20;
/// Fetching a gap this small costs less than another request.
const GAP_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(crate) struct Blocks {
    /// Each block's range of the object. They rise, and are disjoint.
    ranges: Vec<Range<u64>>,
    /// The blocks in memory, each with its index in `ranges`. The most recently used is last.
    cache: VecDeque<(usize, Block)>,
    capacity: usize,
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
        if is_close {
            last.end = last.end.max(next.end);
        }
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
        let capacity = 3 * abreast.max(1);
        let block_bytes = if fits {
            BLOCK_BYTES.end
        } else {
            (budget / capacity as u64).clamp(BLOCK_BYTES.start, BLOCK_BYTES.end)
        };
        let ranges = cut(wanted, block_bytes);
        let mut blocks = Blocks {
            capacity: if fits { ranges.len() } else { capacity },
            ranges,
            cache: VecDeque::new(),
        };
        let first: Vec<usize> = if fits {
            (0..blocks.ranges.len()).collect()
        } else {
            starts.into_iter().filter_map(|start| blocks.find(start)).collect()
        };
        for block in first {
            blocks.touch(object, block);
        }
        blocks
    }

    fn find(&self, offset: u64) -> Option<usize> {
        let block = self.ranges.partition_point(|range| range.end <= offset);
        self.ranges.get(block).is_some_and(|range| range.start <= offset).then_some(block)
    }

    /// Makes a block the most recently used, and asks for it if it is not cached.
    fn touch(&mut self, object: &Object, block: usize) {
        let position = self.cache.iter().rposition(|(other, _)| *other == block);
        let entry = match position.and_then(|at| self.cache.remove(at)) {
            Some(cached) => cached,
            None => (block, Block::Coming(object.fetch(self.ranges[block].clone()))),
        };
        self.cache.push_back(entry);
        if self.cache.len() > self.capacity {
            self.cache.pop_front();
        }
    }

    /// The start of `range`, up to the end of its block. What was not expected is fetched now.
    pub fn read(
        &mut self,
        object: &Object,
        range: Range<u64>,
    ) -> Result<Bytes, Box<dyn std::error::Error>> {
        let whole = |bytes: Bytes, range: &Range<u64>| {
            let is_whole = bytes.len() as u64 == range.end - range.start;
            if is_whole { Ok(bytes) } else { Err("the store sent another range") }
        };
        let Some(block) = self.find(range.start) else {
            return Ok(whole(object.fetch(range.clone()).wait()?, &range)?);
        };
        if block + 1 < self.ranges.len() {
            self.touch(object, block + 1);
        }
        self.touch(object, block);
        let own = &self.ranges[block];
        let bytes = match self.cache.pop_back().expect("just touched").1 {
            Block::Here(bytes) => bytes,
            Block::Coming(fetch) => whole(fetch.wait()?, own)?,
        };
        self.cache.push_back((block, Block::Here(bytes.clone())));
        let start = range.start - own.start;
        let end = range.end.min(own.end) - own.start;
        Ok(bytes.slice(start as usize..end as usize))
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
