//! Which batches make which step. Batches are numbered through the epochs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::leases::{Leases, Roster};
use crate::{Batches, Commit, CommitRule, Config, Progress, STREAM_BATCHES, StepRecord, Trained};

/// The batches that a worker is told to prepare ahead.
const UPCOMING: u64 = 2;

pub(crate) struct Steps {
    pub config: Config,
    pub progress: Progress,
    pub commit: Option<Commit>,
    pub leases: Leases,
    /// Sync: the batches that have arrived for this step, in that order.
    arrived: Vec<Trained>,
    /// Async: the step at which each unfinished batch was first given out.
    given_at: BTreeMap<u64, u64>,
    /// Async: the unfinished batches that have been given out more than once.
    contested: BTreeSet<u64>,
    /// Whether the epoch has had a step.
    has_rows: bool,
}

fn end_of_stream(batch: u64) -> u64 {
    (batch + 1).next_multiple_of(STREAM_BATCHES)
}

/// What a step's mean gradient is multiplied by. The mean of an epoch's last few rows is mostly
/// noise, so a step with fewer than `least_samples` rows counts only for its share of them.
pub fn step_weight(samples: u64, least_samples: u64) -> f32 {
    if samples < least_samples { samples as f32 / least_samples as f32 } else { 1.0 }
}

impl Config {
    pub(crate) fn is_async(&self) -> bool {
        matches!(self.rule, CommitRule::Async { .. })
    }

    /// The batches that an epoch begins with.
    pub fn new_epoch(&self) -> Batches {
        Batches::below(if self.follows { 0 } else { self.batches_per_epoch })
    }

    pub fn batches_per_step(&self) -> u64 {
        match self.rule {
            CommitRule::Sync { batches_per_step } => batches_per_step as u64,
            CommitRule::Async { .. } => 1,
        }
    }

    /// The step at which the run ends. No step spans two epochs.
    pub fn total_steps(&self, progress: &Progress) -> u64 {
        let steps = |batches: u64| batches.div_ceil(self.batches_per_step());
        let by_epochs =
            self.epochs.map_or(u64::MAX, |epochs| match epochs.checked_sub(progress.epoch + 1) {
                Some(_) if self.streams => u64::MAX,
                Some(later) => (progress.step + steps(progress.remaining.len()))
                    .saturating_add(later.saturating_mul(steps(self.batches_per_epoch))),
                None => progress.step,
            });
        by_epochs.min(self.max_steps.unwrap_or(u64::MAX))
    }
}

impl Steps {
    pub fn new(config: Config, progress: Progress) -> Steps {
        Steps {
            has_rows: progress.remaining != config.new_epoch(),
            config,
            progress,
            commit: None,
            leases: Leases::default(),
            arrived: Vec::new(),
            given_at: BTreeMap::new(),
            contested: BTreeSet::new(),
        }
    }

    fn first_of_epoch(&self) -> u64 {
        self.progress.epoch * self.config.batches_per_epoch
    }

    /// How many batches the current step takes.
    fn needed(&self) -> usize {
        let left = match self.config.streams {
            true => (0..self.config.workers).filter_map(|rank| self.head(rank)).count() as u64,
            false => self.progress.remaining.len(),
        };
        self.config.batches_per_step().min(left) as usize
    }

    /// The next batch of a rank's stream, unless that has ended.
    fn head(&self, rank: usize) -> Option<u64> {
        let first = rank as u64 * STREAM_BATCHES;
        self.progress.remaining.first_within(first..first + STREAM_BATCHES)
    }

    /// Whether every worker has one fixed batch in each step.
    fn has_lanes(&self) -> bool {
        !self.config.streams
            && self.config.rule == CommitRule::Sync { batches_per_step: self.config.workers }
    }

    /// Gives each worker the head of its lane: an equal share of what remains, so that it reads
    /// consecutive batches. The step's batches are thus a function of the progress alone.
    fn open_lanes(&mut self, now: Duration) {
        let (remaining, lanes) = (&self.progress.remaining, self.needed() as u64);
        let (each, longer) = (remaining.len() / lanes, remaining.len() % lanes);
        let heads = (0..lanes)
            .map(|lane| if self.config.shuffled { lane * each + lane.min(longer) } else { lane });
        for (worker, batch) in remaining.at(heads).into_iter().enumerate() {
            self.leases.grant(self.first_of_epoch() + batch, worker, now);
        }
    }

    /// The batch that `worker` should train on. Nothing new is begun that would pass `hold_at`.
    pub fn assign(
        &mut self,
        worker: usize,
        roster: &Roster,
        now: Duration,
        hold_at: u64,
    ) -> Option<u64> {
        if self.progress.remaining.is_empty() {
            return None;
        } else if self.has_lanes() && self.leases.len() + self.arrived.len() == 0 {
            self.open_lanes(now);
        }
        if let Some(own) = self.leases.own(worker) {
            self.contested.extend(self.given_at.contains_key(&own).then_some(own));
            return Some(own);
        }
        match self.config.rule {
            _ if self.has_lanes() => self.leases.compete(worker, roster, now),
            CommitRule::Sync { .. } => {
                let has_delivered = self
                    .arrived
                    .iter()
                    .any(|trained| Some(trained.batch) == self.leases.last_given(worker));
                if has_delivered
                    && self.arrived.len() + self.leases.on_time(roster, now) >= self.needed()
                {
                    return None;
                }
                self.grant_free(worker, roster, now)
                    .or_else(|| self.leases.compete(worker, roster, now))
            }
            CommitRule::Async { max_staleness } => self
                .leases
                .compete(worker, roster, now)
                .inspect(|&batch| _ = self.contested.insert(batch))
                .or_else(|| {
                    let ahead = self.progress.step + self.leases.len() as u64;
                    let oldest = self.given_at.values().min().copied().unwrap_or(ahead);
                    let batch = (ahead < hold_at && ahead - oldest <= max_staleness)
                        .then(|| self.grant_free(worker, roster, now))??;
                    self.given_at.insert(batch, self.progress.step);
                    Some(batch)
                }),
        }
    }

    /// A batch that nobody has. A worker goes on where it was, or else in the longest run.
    fn grant_free(&mut self, worker: usize, roster: &Roster, now: Duration) -> Option<u64> {
        let (first, remaining) = (self.first_of_epoch(), &self.progress.remaining);
        let is_taken = |batch| {
            self.leases.is_open(batch) || self.arrived.iter().any(|trained| trained.batch == batch)
        };
        let is_free = |&batch: &u64| remaining.contains(batch) && !is_taken(first + batch);
        if self.config.streams {
            // Starting a stream in its middle is slow, so a lost worker's always goes to the next that lives.
            let ranks = self.config.workers;
            let behind = (1..ranks + usize::from(worker >= ranks))
                .map(|back| (worker.min(ranks) + ranks - back) % ranks);
            let lost = behind.take_while(|&rank| !roster.is_alive(rank, now));
            let batch = [worker]
                .into_iter()
                .chain(lost)
                .filter_map(|rank| self.head(rank))
                .find(is_free)?;
            return Some(self.leases.grant(first + batch, worker, now));
        }
        let last = self.leases.last_given(worker).and_then(|batch| batch.checked_sub(first));
        let longest = remaining.runs().iter().max_by_key(|run| run.end - run.start)?;
        let share = (longest.end - longest.start) * (worker % self.config.workers) as u64
            / self.config.workers as u64;
        let preferred = match last {
            Some(last) => vec![last, last + 1, longest.start.midpoint(longest.end)],
            None => vec![longest.start + share],
        };
        let batch = preferred
            .into_iter()
            .filter(|_| self.config.shuffled)
            .chain(remaining.iter())
            .find(is_free)?;
        Some(self.leases.grant(first + batch, worker, now))
    }

    pub fn upcoming(&self, batch: u64) -> Vec<u64> {
        let stride = if self.config.shuffled { 1 } else { self.config.workers as u64 };
        let next = (1..=UPCOMING).map(|ahead| batch + ahead * stride);
        next.take_while(|next| self.progress.remaining.contains(next - self.first_of_epoch()))
            .collect()
    }

    /// Takes in a batch that was computed from the weights of `step`. In asynchronous mode that
    /// commits it.
    pub fn arrive(&mut self, step: u64, trained: Trained) -> Option<StepRecord> {
        if !(self.config.is_async() || step == self.progress.step)
            || !self.leases.finish(trained.batch)
        {
            return None;
        }
        let given_at = self.given_at.remove(&trained.batch);
        self.contested.remove(&trained.batch);
        self.arrived.push(trained);
        given_at.map(|given_at| StepRecord {
            staleness: self.progress.step - given_at,
            ..self.advance()
        })
    }

    /// Forgets a batch that could not be read, so that nothing waits for it. Returns false if an
    /// earlier holder may have pushed it to some servers, which then no longer agree.
    pub fn abandon(&mut self, batch: u64) -> bool {
        if self.given_at.remove(&batch).is_some() {
            self.leases.finish(batch);
        }
        !self.contested.contains(&batch)
    }

    /// A stream has ended before `batch`. Returns false if so has an epoch that had no row.
    pub fn drain(&mut self, batch: u64) -> bool {
        if !self.config.streams || !self.leases.finish(batch) {
            return true;
        }
        self.given_at.remove(&batch);
        self.contested.remove(&batch);
        let within = batch - self.first_of_epoch();
        self.progress.remaining.remove_until(within, end_of_stream(within));
        let is_sound = self.has_rows || !self.progress.remaining.is_empty();
        if is_sound {
            self.end_epoch_if_done();
        } else {
            self.progress.remaining = self.config.new_epoch();
        }
        is_sound
    }

    fn end_epoch_if_done(&mut self) -> bool {
        let is_done = self.progress.remaining.is_empty();
        if is_done {
            self.progress.epoch += 1;
            (self.progress.remaining, self.has_rows) = (self.config.new_epoch(), false);
        }
        is_done
    }

    /// The batches of the synchronous step, once enough have arrived.
    pub fn complete(&self) -> Option<Vec<u64>> {
        let mut batches: Vec<_> =
            self.arrived.get(..self.needed().max(1))?.iter().map(|trained| trained.batch).collect();
        batches.sort_unstable();
        Some(batches)
    }

    /// Commits the synchronous step if it is complete. Batches that came too late stay to be done.
    pub fn commit(&mut self, scale: f32) -> Option<StepRecord> {
        let batches = self.complete()?;
        let samples = self.arrived[..batches.len()].iter().map(|trained| trained.samples).sum();
        let scale = scale * step_weight(samples, self.config.least_samples);
        self.commit = Some(Commit { batches, scale });
        self.leases.clear();
        Some(self.advance())
    }

    /// Whether no gradient can reach the weights until a step is committed or a batch given out.
    pub fn is_still(&self) -> bool {
        self.given_at.is_empty()
    }

    fn advance(&mut self) -> StepRecord {
        self.arrived.truncate(self.needed());
        self.arrived.sort_by_key(|trained| trained.batch);
        let (first, progress) = (self.first_of_epoch(), &mut self.progress);
        let samples: u64 = self.arrived.iter().map(|trained| trained.samples).sum();
        let mut losses = vec![0.0; self.arrived[0].losses.len()];
        for trained in self.arrived.drain(..) {
            let within = trained.batch - first;
            progress.remaining.remove_until(
                within,
                if trained.ends_stream { end_of_stream(within) } else { within + 1 },
            );
            losses
                .iter_mut()
                .zip(trained.losses)
                .for_each(|(mean, loss)| *mean += loss * trained.samples as f64 / samples as f64);
            progress
                .null_labels
                .iter_mut()
                .zip(trained.null_labels)
                .for_each(|(sum, count)| *sum += count);
        }
        progress.step += 1;
        progress.samples += samples;
        self.has_rows = true;
        let (epoch, ends_epoch) = (self.progress.epoch, self.end_epoch_if_done());
        StepRecord {
            step: self.progress.step,
            epoch,
            ends_epoch,
            samples,
            total_samples: self.progress.samples,
            losses,
            ..StepRecord::default()
        }
    }
}
