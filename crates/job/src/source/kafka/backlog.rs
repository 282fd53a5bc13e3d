//! Gathers the next round from the messages that wait.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use xdl_data::topic::{
    Broker, BrokerError, Extent, MessageRun, OffsetSet, proportional_shares, rows_in_message,
};
use xdl_spec::{MessageFormat, Model, Offsets};

/// A round is short, since side tables and new partitions are taken up between rounds.
const ROUND_ROWS: u64 = 1 << 18;
const ROUND_BATCHES: Range<u64> = 4..1024;
/// How long one look waits for Arrow messages. The workers stand still meanwhile.
const COUNT_WAIT: Duration = Duration::from_millis(200);
/// With one in this many of a round's rows, a look takes only what has been fetched already.
const ENOUGH_SHARE: u64 = 64;
/// Brokers that give no Arrow message for this long, although some wait, are taken to be away.
const SILENCE: Duration = Duration::from_secs(5);

/// The messages after `learnt` that are in the topic, or have been, and are not left out.
pub(super) fn waiting(extent: &Extent, learnt: &Offsets, left_out: &OffsetSet) -> OffsetSet {
    let mut waiting = OffsetSet::default();
    for (&partition, offsets) in extent {
        let next = learnt.get(&partition).copied().unwrap_or(0);
        for part in left_out.outside(partition, next..offsets.end) {
            waiting.insert(partition, part);
        }
    }
    waiting
}

/// Those of `needed` that the topic no longer has.
pub(super) fn removed(
    extent: &Extent,
    needed: impl Iterator<Item = (i32, Range<i64>)>,
) -> OffsetSet {
    let mut removed = OffsetSet::default();
    for (partition, offsets) in needed {
        let first = extent.get(&partition).map_or(0, |kept| kept.start);
        removed.insert(partition, offsets.start..offsets.end.min(first));
    }
    removed
}

/// The round that is being gathered.
#[derive(Default)]
pub(super) struct Draft {
    runs: Vec<MessageRun>,
    /// How far each partition has been taken.
    pub ends: Offsets,
    pub rows: u64,
    /// Since when no Arrow message has come that was asked for.
    silent_since: Option<Instant>,
}

impl Draft {
    pub fn at(ends: Offsets) -> Draft {
        Draft { ends, ..Draft::default() }
    }

    pub fn messages(&self) -> u64 {
        self.runs.iter().map(MessageRun::messages).sum()
    }

    /// Its messages in a round's order. It then begins anew where they end.
    pub fn take_runs(&mut self) -> Vec<MessageRun> {
        self.rows = 0;
        let mut runs = std::mem::take(&mut self.runs);
        runs.sort_by_key(|run| (run.partition, run.offsets.start));
        runs
    }

    /// Takes the same share of what waits in each partition, so that a backlog is learnt about in the
    /// order of time.
    pub fn extend(
        &mut self,
        model: &Model,
        broker: &mut dyn Broker,
        waiting: &OffsetSet,
    ) -> Result<(), BrokerError> {
        let batch_size = model.data.batch_size as u64;
        let batches = (ROUND_ROWS / batch_size).clamp(ROUND_BATCHES.start, ROUND_BATCHES.end);
        let round_rows = batches * batch_size;
        let queues = queues_of(waiting);
        if model.kafka().format == MessageFormat::Json {
            let room = round_rows.saturating_sub(self.rows);
            let sizes: Vec<_> = queues.iter().map(|queue| queue.messages).collect();
            for (queue, share) in queues.iter().zip(proportional_shares(room, &sizes)) {
                self.take_offsets(queue, share);
            }
            return Ok(());
        }
        let before = self.ends.clone();
        self.count_shares(broker, queues, round_rows)?;
        let has_moved = |(partition, end): (&i32, &i64)| before.get(partition).unwrap_or(&0) != end;
        if self.rows > 0 || self.ends.iter().any(has_moved) {
            self.silent_since = None;
        } else if self.silent_since.get_or_insert_with(Instant::now).elapsed() >= SILENCE {
            return Err(BrokerError::Away("its brokers give no message".into()));
        }
        Ok(())
    }

    /// Reads each queue's share of Arrow messages, up to a round of `round_rows`.
    fn count_shares(
        &mut self,
        broker: &mut dyn Broker,
        mut queues: Vec<Queue>,
        round_rows: u64,
    ) -> Result<(), BrokerError> {
        let room = round_rows.saturating_sub(self.rows);
        let first_offset = |queue: &Queue| (queue.partition, queue.ranges[0].start);
        broker.prefetch(&queues.iter().map(first_offset).collect())?;
        let deadline = Instant::now() + COUNT_WAIT;
        let enough_rows = round_rows / ENOUGH_SHARE;
        // With more partitions than a round has messages, the longest queues go first.
        queues.sort_by_key(|queue| Reverse(queue.messages));
        let all: u128 = queues.iter().map(|queue| u128::from(queue.messages)).sum();
        for queue in &queues {
            let share = (u128::from(room) * u128::from(queue.messages)).div_ceil(all) as u64;
            let most_rows = (self.rows + share).min(round_rows);
            self.count_rows(broker, queue, most_rows, enough_rows, deadline)?;
        }
        Ok(())
    }

    /// A JSON message is one row, so its offset is all that is needed.
    fn take_offsets(&mut self, queue: &Queue, mut share: u64) {
        for offsets in &queue.ranges {
            let count = share.min(offsets.end.abs_diff(offsets.start));
            if count == 0 {
                return;
            }
            let offsets = offsets.start..offsets.start + count as i64;
            self.ends.insert(queue.partition, offsets.end);
            self.push(MessageRun { partition: queue.partition, offsets, rows_each: 1 });
            share -= count;
        }
    }

    /// Reads Arrow messages for their numbers of rows, until the draft has `most_rows`. It waits for
    /// them only while that has fewer than `enough_rows`.
    fn count_rows(
        &mut self,
        broker: &mut dyn Broker,
        queue: &Queue,
        most_rows: u64,
        enough_rows: u64,
        deadline: Instant,
    ) -> Result<(), BrokerError> {
        let partition = queue.partition;
        for mut offsets in queue.ranges.iter().cloned() {
            if self.rows >= most_rows {
                break;
            }
            let mut wait = deadline.saturating_duration_since(Instant::now());
            if self.rows >= enough_rows {
                wait = Duration::ZERO;
            }
            let read = broker.read(partition, &mut offsets, wait, &mut |offset, value| {
                let rows_each = rows_in_message(value);
                if rows_each > 0 {
                    self.push(MessageRun { partition, offsets: offset..offset + 1, rows_each });
                }
                let goes_on = self.rows < most_rows && Instant::now() < deadline;
                if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            self.ends.insert(partition, offsets.start);
            read?;
            if !offsets.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn push(&mut self, run: MessageRun) {
        self.rows += run.rows();
        let start = (run.partition, run.offsets.start, run.rows_each);
        match self.runs.last_mut() {
            Some(last) if (last.partition, last.offsets.end, last.rows_each) == start => {
                last.offsets.end = run.offsets.end;
            }
            _ => self.runs.push(run),
        }
    }
}

/// What waits in one partition.
struct Queue {
    partition: i32,
    ranges: Vec<Range<i64>>,
    messages: u64,
}

fn queues_of(waiting: &OffsetSet) -> Vec<Queue> {
    let mut queues: Vec<Queue> = Vec::new();
    for (partition, offsets) in waiting.ranges() {
        let queue = queues.pop_if(|last| last.partition == partition);
        let mut queue = queue.unwrap_or(Queue { partition, ranges: Vec::new(), messages: 0 });
        queue.messages += offsets.end.abs_diff(offsets.start);
        queue.ranges.push(offsets);
        queues.push(queue);
    }
    queues
}
