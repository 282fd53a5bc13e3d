//! The run's phases, and the chief's role.

use std::collections::VecDeque;
use std::time::Duration;

use crate::leases::{Leases, Roster};
use crate::party::Party;
use crate::rounds::Rounds;
use crate::steps::Steps;
use crate::*;

/// Steps that wait for the chief's hooks. Past this the oldest go unseen.
const MOST_RECORDS: usize = 10_000;

/// One generation of a run. `now` is the time since any fixed moment.
pub struct Coordinator {
    generation: u64,
    total_steps: u64,
    steps: Steps,
    roster: Roster,
    phase: Phase,
    chief: Option<usize>,
    /// Counts chiefs, so that one who has been replaced can be told from its successor.
    term: u64,
    /// When the chief last asked, unless it was then given one of its duties, which take long.
    chief_away: Option<Duration>,
    records: VecDeque<StepRecord>,
    /// Asked for from outside the schedule: a hold, and whether it must save.
    hold: Option<bool>,
    ending: Option<Ending>,
    measuring: Leases,
    /// Since when the time counts as training.
    clock: Option<Duration>,
    staleness: (u64, u64),
    /// Counts departures and rounds of files.
    events: u64,
    party: Option<Party>,
    rounds: Option<Rounds>,
    /// Whether the schedule holds the run here, once the weights are all on the servers.
    is_due: bool,
}

enum Phase {
    Restoring,
    Training,
    Held(Option<Evaluation>),
    Ended(Ending),
}

struct Evaluation {
    leases: Leases,
    /// Parts that nobody has been given yet.
    fresh: Batches,
    began: Duration,
}

impl Coordinator {
    pub fn new(config: Config, generation: u64, progress: Progress, now: Duration) -> Coordinator {
        let round_steps = if config.is_async() { config.workers as u64 } else { 1 };
        Coordinator {
            party: config.replicas.map(|rule| Party::new(rule, progress.step)),
            rounds: config.exchanges.then(|| Rounds::new(round_steps, progress.step)),
            is_due: false,
            generation,
            total_steps: config.total_steps(&progress),
            roster: Roster::new(config.workers, config.lease, now),
            steps: Steps::new(config, progress),
            phase: Phase::Restoring,
            chief: None,
            term: 0,
            chief_away: None,
            records: VecDeque::new(),
            hold: None,
            ending: None,
            measuring: Leases::default(),
            clock: None,
            staleness: (0, 0),
            events: 0,
        }
    }

    pub fn config(&self) -> &Config {
        &self.steps.config
    }

    pub fn progress(&self) -> &Progress {
        &self.steps.progress
    }

    pub fn total_steps(&self) -> u64 {
        self.total_steps
    }

    pub fn version(&self) -> Version {
        Version {
            generation: self.generation,
            step: self.progress().step,
            commit: self.steps.commit.clone(),
            merge: self.party.as_ref().and_then(|party| party.merge.clone()),
        }
    }

    pub fn ended(&self) -> Option<&Ending> {
        if let Phase::Ended(ending) = &self.phase { Some(ending) } else { None }
    }

    pub fn is_restoring(&self) -> bool {
        matches!(self.phase, Phase::Restoring)
    }

    /// Whether the run could train, and has no batch.
    pub fn is_starved(&self) -> bool {
        matches!(self.phase, Phase::Training) && self.progress().remaining.is_empty()
    }

    /// Gives a starved run the batches of its next round.
    pub fn feed(&mut self, batches: u64) {
        self.steps.progress.remaining = Batches::below(batches);
        self.events += 1;
    }

    /// Makes the step that the run has come to its last.
    pub fn finish(&mut self) {
        self.total_steps = self.progress().step;
        self.hold(false);
    }

    /// Whether the batch has been given out, and has not arrived.
    pub fn awaits(&self, batch: u64) -> bool {
        self.steps.leases.is_open(batch)
    }

    /// That of the last step, until the chief has seen it.
    pub fn last_record(&mut self) -> Option<&mut StepRecord> {
        self.records.back_mut()
    }

    /// It changes when a worker that was told to wait may have something to do, unless the cause is
    /// only that time has passed.
    pub fn revision(&self) -> Revision {
        let phase = match &self.phase {
            Phase::Restoring => 0,
            Phase::Training => 1 + u8::from(self.hold.is_some()),
            Phase::Held(Some(evaluation)) if !evaluation.is_complete() => 3,
            Phase::Held(_) => 4,
            Phase::Ended(_) => 5,
        };
        Revision {
            generation: self.generation,
            step: self.progress().step,
            phase,
            changes: self.events
                + self.party.as_ref().map_or(0, |party| party.changes)
                + self.rounds.as_ref().map_or(0, |rounds| rounds.done),
        }
    }

    /// The greatest staleness of any step so far, and the sum over all.
    pub fn staleness(&self) -> (u64, u64) {
        self.staleness
    }

    /// The term of `worker`, if it is the chief.
    pub fn term_of(&self, worker: usize) -> Option<u64> {
        (self.chief == Some(worker)).then_some(self.term)
    }

    pub fn is_alive(&self, worker: usize, now: Duration) -> bool {
        self.roster.is_alive(worker, now)
    }

    /// A heartbeat, or any other message.
    pub fn hear(&mut self, worker: usize, now: Duration) {
        self.roster.hear(worker, now);
    }

    /// The worker returns its leases and, if it is chief, that role.
    pub fn leave(&mut self, worker: usize) {
        self.roster.leave(worker);
        self.party.iter_mut().for_each(|party| party.leave(worker));
        self.events += 1;
    }

    /// Takes note of a worker that trains its own dense weights, before anything that it reports.
    pub fn seat(&mut self, worker: usize, seat: &Seat) {
        self.party.iter_mut().for_each(|party| party.seat(worker, seat, self.steps.progress.step));
    }

    /// For such a worker, while the run trains.
    pub fn standing(&self, worker: usize) -> Option<Standing> {
        let party = self.party.as_ref().filter(|_| matches!(self.phase, Phase::Training))?;
        party.standing(worker, self.config().workers)
    }

    /// Whether the dense weights were lost with the workers, so that the run must go back.
    pub fn has_lost_weights(&self) -> bool {
        self.party.as_ref().is_some_and(|party| party.has_lost_all) && self.ended().is_none()
    }

    /// The worker has flushed, or else contributed, in this round of its party.
    pub fn merged(&mut self, worker: usize, round: u64, has_flushed: bool) {
        self.party.iter_mut().for_each(|party| party.done(worker, round, has_flushed));
    }

    /// Every server has applied the round that ends at `step`.
    pub fn exchanged(&mut self, step: u64) {
        self.rounds.iter_mut().for_each(|rounds| rounds.finish(step));
    }

    fn wants_hold(&self) -> bool {
        self.is_due || self.hold.is_some()
    }

    /// Holds the run if that is wanted, and all that it has learnt is on the servers.
    fn settle(&mut self, now: Duration) {
        let (step, wants_hold) = (self.progress().step, self.wants_hold());
        if !matches!(self.phase, Phase::Training) {
            return;
        }
        self.party.iter_mut().for_each(|party| party.survey(&self.roster, now));
        if self.steps.is_still() {
            self.party
                .iter_mut()
                .for_each(|party| party.advance(step, wants_hold, &self.roster, now));
            if wants_hold
                && self.party.iter().all(|party| party.is_saved(step))
                && self.rounds.iter().all(|rounds| rounds.done == step)
            {
                (self.phase, self.is_due) = (Phase::Held(None), false);
            }
        }
    }

    /// A worker's part in a merge or a round, which comes before any batch.
    fn chore(&mut self, worker: usize, now: Duration) -> Option<Directive> {
        let (step, catches_up) = (self.progress().step, self.wants_hold() && self.steps.is_still());
        let duty = self.party.as_mut().and_then(|party| party.duty(worker));
        // A worker with a batch of its own finishes that first, or its lease could run out.
        let rounds = self
            .rounds
            .as_mut()
            .filter(|_| duty.is_none() && self.steps.leases.own(worker).is_none());
        let round =
            rounds.and_then(|rounds| rounds.assign(worker, step, catches_up, &self.roster, now));
        // A synchronous step must see the towers that the last one made.
        let must_wait =
            !self.config().is_async() && self.rounds.iter().any(|rounds| rounds.done < step);
        duty.or(round.map(Directive::Exchange)).or(must_wait.then_some(Directive::Wait))
    }

    /// What `worker` should do now, with the weights of [`Coordinator::version`].
    pub fn next(&mut self, worker: usize, now: Duration) -> Directive {
        self.hear(worker, now);
        // A chief that is stuck in its own batch still sends heartbeats.
        let is_needed = matches!(self.phase, Phase::Restoring | Phase::Held(None));
        let is_late = is_needed
            && self.chief_away.is_some_and(|since| now.saturating_sub(since) > self.roster.lease);
        if self
            .chief
            .is_none_or(|chief| chief != worker && (is_late || !self.roster.is_alive(chief, now)))
        {
            (self.chief, self.term) = (Some(worker), self.term + 1);
        }
        self.settle(now);
        let is_chief = self.chief == Some(worker);
        let hold_at = self.hold_at().min(self.party.as_ref().map_or(u64::MAX, Party::next_merge));
        let hold_at = hold_at.min(self.rounds.as_ref().map_or(u64::MAX, Rounds::furthest_step));
        let chore =
            matches!(self.phase, Phase::Training).then(|| self.chore(worker, now)).flatten();
        let directive = match &mut self.phase {
            _ if chore.is_some() => chore,
            Phase::Restoring => {
                is_chief.then_some(Directive::Restore { step: self.steps.progress.step })
            }
            Phase::Training => match self.steps.complete() {
                Some(batches) => {
                    let measures =
                        self.measuring.len() == 0 || self.measuring.own(worker).is_some();
                    let measures =
                        measures || self.measuring.compete(worker, &self.roster, now).is_some();
                    measures
                        .then(|| self.measuring.grant(self.steps.progress.step, worker, now))
                        .map(|_| Directive::Measure { batches })
                }
                None => self.steps.assign(worker, &self.roster, now, hold_at).map(|batch| {
                    self.clock.get_or_insert(now);
                    Directive::Train { batch, upcoming: self.steps.upcoming(batch) }
                }),
            },
            Phase::Held(Some(evaluation)) if !evaluation.is_complete() => evaluation
                .assign(worker, &self.roster, now)
                .map(|part| Directive::Score { part: part as usize }),
            Phase::Held(_) => is_chief.then(|| self.review()),
            Phase::Ended(ending) => Some(Directive::End(ending.clone())),
        };
        if is_chief {
            self.chief_away =
                (!matches!(directive, Some(Directive::Restore { .. } | Directive::Review { .. })))
                    .then_some(now);
        }
        directive.unwrap_or(Directive::Wait)
    }

    fn review(&self) -> Directive {
        let finished = (self.progress().step >= self.total_steps).then_some(Ending::Finished);
        let ending = match &self.ending {
            Some(Ending::Interrupted) | None => finished.or(self.ending.clone()),
            failed => failed.clone(),
        };
        Directive::Review { must_save: ending.is_some() || self.hold == Some(true), ending }
    }

    /// The next step at which the run must stand still.
    fn hold_at(&self) -> u64 {
        let step = self.progress().step;
        let scheduled =
            self.config().hold_every.iter().map(|every| (step / every + 1).saturating_mul(*every));
        scheduled.fold(if self.wants_hold() { step } else { self.total_steps }, u64::min)
    }

    pub fn restored(&mut self) {
        if matches!(self.phase, Phase::Restoring) {
            self.phase = if self.progress().step >= self.total_steps {
                Phase::Held(None)
            } else {
                Phase::Training
            };
        }
    }

    /// `step` is that of the weights that the batch was computed from.
    pub fn trained(&mut self, worker: usize, step: u64, trained: Trained, now: Duration) {
        let (hold_at, batch) = (self.hold_at(), trained.batch);
        match self.steps.arrive(step, trained) {
            Some(record) => {
                self.party.iter_mut().for_each(|party| party.credit(worker, batch, record.samples));
                self.record(record, hold_at, now)
            }
            None => self.commit_unclipped(now),
        }
    }

    /// A stream has no `batch`, and no later one.
    pub fn drained(&mut self, batch: u64, now: Duration) {
        if !self.steps.drain(batch) {
            let message = format!(
                "data.train: the command has given no rows in epoch {}",
                self.progress().epoch
            );
            self.events += 1;
            return self.save_and_end(Ending::Failed(message), None);
        }
        self.events += 1;
        self.finish_after_last_epoch();
        self.commit_unclipped(now);
    }

    fn finish_after_last_epoch(&mut self) {
        if self.config().streams
            && self.config().epochs.is_some_and(|all| self.progress().epoch >= all)
        {
            self.finish();
        }
    }

    /// Clipping multiplies the gradient of the step after `step` by `scale`.
    pub fn measured(&mut self, step: u64, scale: f32, now: Duration) {
        if step == self.progress().step {
            self.commit(scale, now);
        }
    }

    fn commit_unclipped(&mut self, now: Duration) {
        if !self.config().clips {
            self.commit(1.0, now);
        }
    }

    fn commit(&mut self, scale: f32, now: Duration) {
        let hold_at = self.hold_at();
        if let Some(record) =
            matches!(self.phase, Phase::Training).then(|| self.steps.commit(scale)).flatten()
        {
            self.measuring.clear();
            self.record(record, hold_at, now);
        }
    }

    fn record(&mut self, record: StepRecord, hold_at: u64, now: Duration) {
        self.steps.progress.train_time +=
            now.saturating_sub(self.clock.replace(now).unwrap_or(now));
        // Waiting for files is not training.
        self.clock = self.clock.filter(|_| !self.progress().remaining.is_empty());
        self.finish_after_last_epoch();
        self.is_due |= self.steps.is_still() && (record.ends_epoch || record.step >= hold_at);
        self.settle(now);
        self.staleness =
            (self.staleness.0.max(record.staleness), self.staleness.1 + record.staleness);
        if self.records.len() == MOST_RECORDS {
            self.records.pop_front();
        }
        self.records.push_back(StepRecord { train_time: self.progress().train_time, ..record });
    }

    /// The steps after `seen`. The last step is kept, for a successor who must review it.
    pub fn records_after(&mut self, seen: u64) -> Vec<StepRecord> {
        while self.records.len() > 1 && self.records[0].step <= seen {
            self.records.pop_front();
        }
        self.records.iter().filter(|record| record.step > seen).cloned().collect()
    }

    /// Whether the run is held, or will be as soon as it can.
    pub fn is_holding(&self) -> bool {
        self.wants_hold() || !matches!(self.phase, Phase::Training)
    }

    /// Holds the run for the chief as soon as the weights can stand still.
    pub fn hold(&mut self, must_save: bool) {
        self.hold = Some(must_save || self.hold == Some(true));
    }

    /// Ends the run after a last checkpoint. `unread` is a batch that will never arrive.
    pub fn save_and_end(&mut self, ending: Ending, unread: Option<u64>) {
        if unread.is_some_and(|batch| !self.steps.abandon(batch)) {
            return self.end(ending);
        }
        match &mut self.phase {
            Phase::Restoring => return self.end(ending),
            Phase::Held(evaluation) if matches!(ending, Ending::Failed(_)) => *evaluation = None,
            _ => {}
        }
        if !matches!(self.ending, Some(Ending::Failed(_))) {
            self.ending = Some(ending);
        }
        self.hold(true);
    }

    /// Ends the run where it stands.
    pub fn end(&mut self, ending: Ending) {
        if self.ended().is_none() {
            self.phase = Phase::Ended(ending);
        }
    }

    /// Whether the chief of `term` is still in office, with the run held at `step`.
    pub fn is_reviewing(&self, term: u64, step: u64) -> bool {
        matches!(self.phase, Phase::Held(_)) && term == self.term && step == self.progress().step
    }

    /// Spreads an evaluation of the held weights over the workers, unless one has been begun.
    pub fn evaluate(&mut self, now: Duration) {
        let fresh = Batches::below(self.config().score_parts as u64);
        if let Phase::Held(evaluation @ None) = &mut self.phase {
            *evaluation = Some(Evaluation { leases: Leases::default(), fresh, began: now });
        }
    }

    /// Returns whether the part was still wanted.
    pub fn scored(&mut self, step: u64, part: usize, now: Duration) -> bool {
        let Phase::Held(Some(evaluation)) = &mut self.phase else { return false };
        let wanted = step == self.steps.progress.step && evaluation.leases.finish(part as u64);
        if wanted && evaluation.is_complete() {
            self.clock = self.clock.map(|since| since + now.saturating_sub(evaluation.began));
        }
        wanted
    }

    /// The chief has done all that it wanted with the held weights.
    pub fn release(&mut self, saved: bool, ending: Option<Ending>, now: Duration) {
        // A wish to save or to end may have come while the chief was at work.
        let wish_stands = self.ending.is_some() || (self.hold == Some(true) && !saved);
        match ending {
            Some(ending) => self.end(ending),
            None if wish_stands => {}
            None => {
                (self.phase, self.hold) = (Phase::Training, None);
                self.steps.leases.renew(now);
                self.commit_unclipped(now);
            }
        }
    }
}

impl Evaluation {
    fn is_complete(&self) -> bool {
        self.fresh.is_empty() && self.leases.len() == 0
    }

    fn assign(&mut self, worker: usize, roster: &Roster, now: Duration) -> Option<u64> {
        self.leases.own(worker).or_else(|| {
            let part = self.fresh.runs().first().map(|run| run.start);
            let Some(part) = part else { return self.leases.compete(worker, roster, now) };
            self.fresh.remove(part);
            Some(self.leases.grant(part, worker, now))
        })
    }
}
