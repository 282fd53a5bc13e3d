//! A round's batches on demand, fetched and decoded ahead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use xdl_kernels::{Pool, Task};
use xdl_spec::Model;

use super::broker::connect;
use super::decoder::{DecodedBatch, MessageDecoder};
use super::fetch::{Fetcher, PendingWindow, Window};
use super::round::{Layout, TopicRound};
use crate::batching::PreparedBatch;
use crate::encoding::Encoder;
use crate::error::Error;
use crate::planning::Plan;

/// After this long the worker goes back to the coordinator, which may want the run to end.
const WINDOW_WAIT: Duration = Duration::from_secs(1);
/// The log names this many of the rows that a worker skips in a round.
const MOST_NAMED_ROWS: u64 = 20;

/// One worker's connection to a topic, through all rounds.
pub struct TopicFeed {
    pool: Arc<Pool>,
    /// It is dropped before the fetcher, which cancels its windows.
    round: Option<OpenRound>,
    fetcher: Fetcher,
    /// Batches that were handed back, whose memory is used again.
    spare: Vec<PreparedBatch>,
}

struct OpenRound {
    layout: Arc<Layout>,
    decoder: Arc<MessageDecoder>,
    most_bad: u64,
    /// By batch, the rows that have been skipped.
    skipped: BTreeMap<u64, u64>,
    windows: BTreeMap<usize, PendingWindow>,
    /// The batches that have been begun and not yet handed out.
    ahead: BTreeMap<u64, Task<Result<DecodedBatch, Error>>>,
}

impl TopicFeed {
    pub fn connect(model: &Arc<Model>, pool: &Arc<Pool>) -> Result<TopicFeed, Error> {
        let fetcher = Fetcher::start(model.clone(), connect(model)?);
        Ok(TopicFeed { pool: pool.clone(), round: None, fetcher, spare: Vec::new() })
    }

    /// Moves on to a round, in which it may skip `most_bad` rows. `sample` is the run's plan.
    pub fn open(&mut self, round: TopicRound, most_bad: u64, encoder: Arc<Encoder>, sample: &Plan) {
        self.round = Some(OpenRound {
            layout: Arc::new(Layout::new(round)),
            decoder: Arc::new(MessageDecoder::new(encoder, &sample.columns)),
            most_bad,
            skipped: BTreeMap::new(),
            windows: BTreeMap::new(),
            ahead: BTreeMap::new(),
        });
    }

    /// Batch `number` of the round, or `None` if its messages have not come yet. The `upcoming` ones
    /// are begun in the background.
    pub fn get(&mut self, number: u64, upcoming: &[u64]) -> Result<Option<PreparedBatch>, Error> {
        let TopicFeed { pool, round, fetcher, spare } = self;
        let round = round.as_mut().expect("a round has been opened");
        round.fetch_windows(fetcher, number, upcoming);
        round.ahead.retain(|begun, _| *begun == number || upcoming.contains(begun));
        for &wanted in [number].iter().chain(upcoming) {
            if round.ahead.contains_key(&wanted) {
                continue;
            }
            let wait = if wanted == number { WINDOW_WAIT } else { Duration::ZERO };
            let window = round.layout.window_of(wanted).and_then(|at| round.windows.get_mut(&at));
            let Some(window) = window.and_then(|pending| pending.wait(wait)) else { break };
            let task = round.decode(pool, wanted, window, spare.pop().unwrap_or_default());
            round.ahead.insert(wanted, task);
        }
        let Some(task) = round.ahead.remove(&number) else { return Ok(None) };
        round.accept(number, task.wait()?).map(Some)
    }

    /// Hands a batch's memory back for a later one.
    pub fn recycle(&mut self, prepared: PreparedBatch) {
        self.spare.push(prepared);
    }
}

impl OpenRound {
    /// Asks for the windows of these batches, and lets go of all others.
    fn fetch_windows(&mut self, fetcher: &Fetcher, number: u64, upcoming: &[u64]) {
        let layout = &self.layout;
        let batches = [number].into_iter().chain(upcoming.iter().copied());
        let mut wanted: Vec<_> = batches.filter_map(|batch| layout.window_of(batch)).collect();
        // In a shuffled round a worker has consecutive batches.
        if layout.round.shuffle_seed.is_some()
            && let Some(&window) = wanted.first()
        {
            wanted.extend(layout.window_of(layout.batches_of(window).end));
        }
        self.windows.retain(|window, _| wanted.contains(window));
        for window in wanted {
            self.windows.entry(window).or_insert_with(|| fetcher.fetch(layout, window));
        }
    }

    fn decode(
        &self,
        pool: &Pool,
        number: u64,
        window: Result<Arc<Window>, Error>,
        spare: PreparedBatch,
    ) -> Task<Result<DecodedBatch, Error>> {
        let decoder = self.decoder.clone();
        let within = self.layout.place_in_window(number);
        let most_bad = self.most_bad;
        pool.spawn(move || decoder.batch(&window?.rows(within), number, most_bad, spare))
    }

    /// Fails if the batch has more bad rows than the round may still skip.
    fn accept(&mut self, number: u64, decoded: DecodedBatch) -> Result<PreparedBatch, Error> {
        let DecodedBatch { prepared, bad_rows } = decoded;
        if bad_rows.is_empty() || self.skipped.contains_key(&number) {
            return Ok(prepared);
        }
        let model = &self.decoder.encoder.model;
        let before: u64 = self.skipped.values().sum();
        if let Some(too_many) = bad_rows.get((self.most_bad - before) as usize) {
            return Err(too_many.error(model));
        }
        for bad in bad_rows.iter().take(MOST_NAMED_ROWS.saturating_sub(before) as usize) {
            tracing::warn!("skipped {}", bad.describe(model));
        }
        self.skipped.insert(number, prepared.skipped_rows);
        Ok(prepared)
    }
}
