//! A set of batch numbers, as runs of consecutive ones.

use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batches {
    /// The runs are rising, not empty, and not touching.
    runs: Vec<Range<u64>>,
}

impl Batches {
    /// The batches `0..end`.
    pub fn below(end: u64) -> Batches {
        Batches { runs: (end > 0).then_some(0..end).into_iter().collect() }
    }

    /// `None` unless the runs are as [`Batches::runs`] gives them.
    pub fn from_runs(runs: Vec<Range<u64>>) -> Option<Batches> {
        let sound =
            runs.iter().all(|run| !run.is_empty()) && runs.is_sorted_by(|a, b| a.end < b.start);
        sound.then_some(Batches { runs })
    }

    pub fn runs(&self) -> &[Range<u64>] {
        &self.runs
    }

    pub fn len(&self) -> u64 {
        self.runs.iter().map(|run| run.end - run.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().cloned().flatten()
    }

    /// The first run that ends after `batch`.
    fn position(&self, batch: u64) -> usize {
        self.runs.partition_point(|run| run.end <= batch)
    }

    pub fn contains(&self, batch: u64) -> bool {
        self.runs.get(self.position(batch)).is_some_and(|run| run.contains(&batch))
    }

    pub fn first_within(&self, range: Range<u64>) -> Option<u64> {
        let run = self.runs.get(self.position(range.start))?;
        Some(run.start.max(range.start)).filter(|first| range.contains(first))
    }

    pub fn remove(&mut self, batch: u64) {
        self.remove_until(batch, batch + 1);
    }

    /// Removes `batch`, and those of its run that follow it before `end`.
    pub fn remove_until(&mut self, batch: u64, end: u64) {
        if self.contains(batch) {
            let at = self.position(batch);
            let sides = [self.runs[at].start..batch, end..self.runs[at].end];
            self.runs.splice(at..=at, sides.into_iter().filter(|side| !side.is_empty()));
        }
    }

    /// Removes the runs that end at `batch` or before it.
    pub fn remove_runs_before(&mut self, batch: u64) {
        self.runs.drain(..self.position(batch));
    }

    /// The batches at these positions in the set, which must rise.
    pub fn at(&self, positions: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut run = 0;
        let mut before = 0;
        let find = |position: u64| {
            while position - before >= self.runs[run].end - self.runs[run].start {
                before += self.runs[run].end - self.runs[run].start;
                run += 1;
            }
            self.runs[run].start + position - before
        };
        positions.map(find).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_runs_before_a_batch_are_removed() {
        let mut batches = Batches::from_runs(vec![2..10, 13..20, 24..u64::MAX]).unwrap();
        batches.remove_runs_before(9);
        assert_eq!(batches.runs(), [2..10, 13..20, 24..u64::MAX]);
        batches.remove_runs_before(15);
        assert_eq!(batches.runs(), [13..20, 24..u64::MAX]);
        batches.remove_runs_before(1 << 40);
        assert!(batches.contains(24) && !batches.contains(19));
    }
}
