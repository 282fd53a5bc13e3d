//! Which batches make which step. Batches are numbered through the epochs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use xdl_protocol::{Commit, Progress, step_weight};

use super::leases::{Leases, Roster};
use super::quiet_streams::QuietStreams;
use super::streams;
use super::tickets::Tickets;
use crate::config::{CommitRule, Config};
use crate::messages::{StepRecord, Trained};

/// The number of batches that a worker is told to prepare ahead.
const UPCOMING: u64 = 2;

pub(super) struct Steps {
    pub config: Config,
    pub progress: Progress,
    pub last_commit: Option<Commit>,
    pub leases: Leases,
    /// With lanes: this step's batches, in rising order.
    pub lane_heads: Vec<u64>,
    pub tickets: Tickets,
    pub quiet: QuietStreams,
    /// Sync: the batches that have arrived for this step, in that order.
    arrived: Vec<Trained>,
    /// Async: the step at which each unfinished batch was first given out, or that of its head start.
    given_at: BTreeMap<u64, u64>,
    /// Async: the unfinished batches that have been given out more than once.
    contested: BTreeSet<u64>,
    epoch_has_rows: bool,
}

impl Steps {
    pub fn new(config: Config, progress: Progress) -> Steps {
        Steps {
            epoch_has_rows: progress.remaining != config.epoch.new_epoch(),
            config,
            progress,
            last_commit: None,
            leases: Leases::default(),
            lane_heads: Vec::new(),
            tickets: Tickets::default(),
            quiet: QuietStreams::default(),
            arrived: Vec::new(),
            given_at: BTreeMap::new(),
            contested: BTreeSet::new(),
        }
    }

    fn first_of_epoch(&self) -> u64 {
        self.progress.epoch * self.config.epoch.batch_numbers()
    }

    /// How many batches the current step takes.
    fn needed(&self) -> usize {
        let remaining = &self.progress.remaining;
        let available = if self.config.epoch.has_streams() {
            let heads = (0..self.config.workers).filter_map(|rank| streams::head(remaining, rank));
            heads.count() as u64
        } else {
            remaining.len()
        };
        self.config.rule.batches_per_step().min(available) as usize
    }

    /// Whether every worker has one fixed batch in each step.
    pub fn has_lanes(&self) -> bool {
        !self.config.epoch.has_streams()
            && self.config.rule == CommitRule::Sync { batches_per_step: self.config.workers }
    }

    /// Gives each worker the head of its lane: an equal share of what remains, so that it reads
    /// consecutive batches. The step's batches are thus a function of the progress alone.
    fn open_lanes(&mut self, now: Duration) {
        let remaining = &self.progress.remaining;
        let lanes = self.needed() as u64;
        let length = remaining.len() / lanes;
        let longer_lanes = remaining.len() % lanes;
        let head = |lane: u64| {
            if self.config.shuffled { lane * length + lane.min(longer_lanes) } else { lane }
        };
        let first = self.first_of_epoch();
        let heads = remaining.at((0..lanes).map(head));
        self.lane_heads = heads.into_iter().map(|batch| first + batch).collect();
        for (worker, &batch) in self.lane_heads.iter().enumerate() {
            self.leases.grant(batch, worker, now);
        }
    }

    /// The batch that `worker` should train on. Nothing new is begun that would pass `last_step`.
    pub fn assign(
        &mut self,
        worker: usize,
        last_step: u64,
        roster: &Roster,
        now: Duration,
    ) -> Option<u64> {
        if self.progress.remaining.is_empty() {
            return None;
        }
        if self.has_lanes() && self.leases.is_empty() && self.arrived.is_empty() {
            self.open_lanes(now);
        }
        if let Some(own) = self.leases.own(worker) {
            if self.given_at.contains_key(&own) {
                self.contested.insert(own);
            }
            return Some(own);
        }
        match self.config.rule {
            CommitRule::Sync { .. } if self.has_lanes() => self.leases.compete(worker, roster, now),
            CommitRule::Sync { .. } => self.assign_first_come(worker, roster, now),
            CommitRule::Async { max_staleness } => {
                self.assign_async(worker, last_step, max_staleness, roster, now)
            }
        }
    }

    /// Makes `worker` a competitor at once, if a step that is left to the servers holds up the last
    /// checkpoint. The holder may be dead, and a stopped run has less time than a lease.
    pub fn hurry(&mut self, worker: usize, now: Duration) -> Option<u64> {
        let batch = self.leases.oldest().filter(|_| self.is_left_to_servers())?;
        Some(self.leases.grant(batch, worker, now))
    }

    /// With backup workers or streams, a step is made of the first batches to arrive.
    fn assign_first_come(&mut self, worker: usize, roster: &Roster, now: Duration) -> Option<u64> {
        let last_given = self.leases.last_given(worker);
        let has_delivered = self.arrived.iter().any(|trained| Some(trained.batch) == last_given);
        let expected = self.arrived.len() + self.leases.on_time(roster, now);
        if has_delivered && expected >= self.needed() {
            return None;
        }
        self.grant_free(worker, roster, now).or_else(|| self.leases.compete(worker, roster, now))
    }

    fn assign_async(
        &mut self,
        worker: usize,
        last_step: u64,
        max_staleness: u64,
        roster: &Roster,
        now: Duration,
    ) -> Option<u64> {
        if let Some(batch) = self.leases.compete(worker, roster, now) {
            self.contested.insert(batch);
            return Some(batch);
        }
        // The step that the run comes to once all batches that are out have arrived.
        let ahead = self.progress.step + self.leases.len() as u64;
        let oldest = self.given_at.values().min().copied().unwrap_or(ahead);
        if ahead >= last_step || ahead - oldest > max_staleness {
            return None;
        }
        let batch = self.grant_free(worker, roster, now)?;
        self.given_at.insert(batch, self.progress.step);
        Some(batch)
    }

    /// Counts an asynchronous batch's staleness from `step` on, since its worker has the weights of
    /// that step. Returns false, and changes nothing, if those are too old.
    pub fn backdate(&mut self, batch: u64, step: u64, max_staleness: u64) -> bool {
        let Some(given_at) = self.given_at.get_mut(&batch) else { return false };
        // The step that the run comes to if all other batches that are out arrive first.
        let ahead = self.progress.step + self.leases.len() as u64 - 1;
        if ahead.saturating_sub(step) > max_staleness {
            return false;
        }
        *given_at = step.min(*given_at);
        true
    }

    /// Whether the batch is out, or has arrived for this step.
    pub fn is_taken(&self, batch: u64) -> bool {
        self.leases.is_open(batch) || self.arrived.iter().any(|trained| trained.batch == batch)
    }

    /// Grants a batch that nobody has.
    fn grant_free(&mut self, worker: usize, roster: &Roster, now: Duration) -> Option<u64> {
        let batch = if self.config.epoch.has_streams() {
            let mut heads = self.stream_heads(worker, roster, now).into_iter();
            heads.find(|&batch| !self.is_taken(batch) && !self.quiet.is_quiet(batch))?
        } else {
            let first = self.first_of_epoch();
            let remaining = &self.progress.remaining;
            let is_free = |&batch: &u64| remaining.contains(batch) && !self.is_taken(first + batch);
            let mut batches = self.preferred_batches(worker).into_iter().chain(remaining.iter());
            first + batches.find(is_free)?
        };
        Some(self.leases.grant(batch, worker, now))
    }

    /// The next batch of each stream that `worker` reads.
    fn stream_heads(&self, worker: usize, roster: &Roster, now: Duration) -> Vec<u64> {
        if !self.config.epoch.has_streams() {
            return Vec::new();
        }
        let ranks = streams::ranks_of(worker, self.config.workers, roster, now);
        let heads = ranks.filter_map(|rank| streams::head(&self.progress.remaining, rank));
        heads.map(|batch| self.first_of_epoch() + batch).collect()
    }

    /// The rows of `batch` have not come to `worker`. It keeps its lease if an earlier holder may have
    /// pushed it to some servers. A competitor's reader has only just started, and says nothing.
    pub fn note_quiet(&mut self, worker: usize, batch: u64, roster: &Roster, now: Duration) {
        let is_own = self.stream_heads(worker, roster, now).contains(&batch);
        let is_news = is_own && self.leases.is_open(batch) && self.quiet.begin(batch, now);
        if is_news && !self.contested.contains(&batch) {
            self.leases.finish(batch);
            self.given_at.remove(&batch);
        }
    }

    /// A quiet batch that `worker` should wait for.
    pub fn next_to_await(&mut self, worker: usize, roster: &Roster, now: Duration) -> Option<u64> {
        let heads = self.stream_heads(worker, roster, now);
        self.quiet.next_to_await(heads.into_iter(), now)
    }

    /// In a shuffled epoch a worker goes on where it was, or else in the longest run of batches.
    fn preferred_batches(&self, worker: usize) -> Vec<u64> {
        let longest = self.progress.remaining.runs().iter().max_by_key(|run| run.end - run.start);
        let Some(longest) = longest else { return Vec::new() };
        if !self.config.shuffled {
            return Vec::new();
        }
        let last_given = self.leases.last_given(worker);
        if let Some(last) = last_given.and_then(|batch| batch.checked_sub(self.first_of_epoch())) {
            return vec![last, last + 1, longest.start.midpoint(longest.end)];
        }
        let workers = self.config.workers as u64;
        let offset = (longest.end - longest.start) * (worker as u64 % workers) / workers;
        vec![longest.start + offset]
    }

    /// A guess at the batches that the worker of `batch` gets next.
    pub fn upcoming(&self, batch: u64) -> Vec<u64> {
        let stride = if self.config.shuffled { 1 } else { self.config.workers as u64 };
        // A worker that overlaps has read the first two already.
        let next =
            (1..=UPCOMING + u64::from(self.config.overlaps)).map(|ahead| batch + ahead * stride);
        next.take_while(|next| self.progress.remaining.contains(next - self.first_of_epoch()))
            .collect()
    }

    /// Takes in a batch that was computed from the weights of `step`. In the asynchronous modes
    /// that commits it.
    pub fn arrive(&mut self, step: u64, trained: Trained) -> Option<StepRecord> {
        let is_fresh = self.config.is_async() || step == self.progress.step;
        if !is_fresh || !self.leases.finish(trained.batch) {
            return None;
        }
        let given_at = self.given_at.remove(&trained.batch);
        self.contested.remove(&trained.batch);
        self.quiet.forget(trained.batch);
        self.arrived.push(trained);
        let staleness = self.progress.step - given_at?;
        Some(StepRecord { staleness, ..self.advance() })
    }

    /// Forgets a batch that could not be read, so that nothing waits for it. Returns false if an
    /// earlier holder may have pushed it to some servers, which then no longer agree.
    pub fn abandon(&mut self, batch: u64) -> bool {
        if self.given_at.remove(&batch).is_some() {
            self.leases.finish(batch);
        }
        !self.contested.contains(&batch) && !self.is_left_to_servers()
    }

    /// A stream has ended before `batch`. Returns false if that ends an epoch that had no row.
    pub fn end_stream(&mut self, batch: u64) -> bool {
        if !self.leases.finish(batch) {
            return true;
        }
        self.given_at.remove(&batch);
        self.contested.remove(&batch);
        self.quiet.forget(batch);
        let within = batch - self.first_of_epoch();
        streams::end_at(&mut self.progress.remaining, within);
        if self.progress.remaining.is_empty() && !self.epoch_has_rows {
            self.progress.remaining = self.config.epoch.new_epoch();
            return false;
        }
        self.end_epoch_if_done();
        true
    }

    fn end_epoch_if_done(&mut self) -> bool {
        let is_done = self.progress.remaining.is_empty();
        if is_done {
            self.progress.epoch += 1;
            self.progress.remaining = self.config.epoch.new_epoch();
            self.epoch_has_rows = false;
        }
        is_done
    }

    /// The batches of the synchronous step, once enough have arrived.
    pub fn complete_step(&self) -> Option<Vec<u64>> {
        let winners = self.arrived.get(..self.needed().max(1))?;
        let mut batches: Vec<_> = winners.iter().map(|trained| trained.batch).collect();
        batches.sort_unstable();
        Some(batches)
    }

    /// Commits the synchronous step if it is complete. Batches that came too late stay to be done.
    pub fn commit(&mut self, clip_scale: f32) -> Option<StepRecord> {
        let batches = self.complete_step()?;
        let samples = self.arrived[..batches.len()].iter().map(|trained| trained.samples).sum();
        let scale = clip_scale * step_weight(samples, self.config.least_samples);
        self.last_commit = Some(Commit { batches, scale });
        self.leases.clear();
        self.tickets.clear();
        Some(self.advance())
    }

    /// Whether no gradient can reach the weights until a step is committed or a batch given out.
    pub fn is_still(&self) -> bool {
        self.given_at.is_empty() && !self.is_left_to_servers()
    }

    /// Whether a server may make the synchronous step before it is committed, or has made it.
    fn is_left_to_servers(&self) -> bool {
        self.tickets.cover(self.lane_heads.len())
    }

    /// Makes a step of the batches that have arrived.
    fn advance(&mut self) -> StepRecord {
        self.arrived.truncate(self.needed());
        self.arrived.sort_by_key(|trained| trained.batch);
        let first = self.first_of_epoch();
        let samples: u64 = self.arrived.iter().map(|trained| trained.samples).sum();
        let mut losses = vec![0.0; self.arrived[0].losses.len()];
        let progress = &mut self.progress;
        for trained in self.arrived.drain(..) {
            let within = trained.batch - first;
            if trained.ends_stream {
                streams::end_at(&mut progress.remaining, within);
            } else {
                progress.remaining.remove(within);
            }
            for (mean, loss) in losses.iter_mut().zip(trained.losses) {
                *mean += loss * trained.samples as f64 / samples as f64;
            }
            progress.skipped_rows += trained.skipped_rows;
            if trained.is_blank {
                continue;
            }
            progress.samples += trained.samples;
            for (sum, count) in progress.null_labels.iter_mut().zip(trained.null_labels) {
                *sum += count;
            }
        }
        progress.step += 1;
        self.epoch_has_rows = true;
        let epoch = self.progress.epoch;
        let ends_epoch = self.end_epoch_if_done();
        StepRecord {
            step: self.progress.step,
            epoch,
            ends_epoch,
            samples,
            total_samples: self.progress.samples,
            skipped_rows: self.progress.skipped_rows,
            losses,
            ..StepRecord::default()
        }
    }
}
