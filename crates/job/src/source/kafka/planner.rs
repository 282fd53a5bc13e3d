//! The coordinator's side of a topic. `now` is the time since any fixed moment.

use std::time::Duration;

use xdl_batch::id;
use xdl_checkpoint::{
    Checkpoint, Followed, Landmark, Manifest, Portion, RecentRows, RunFolder, TopicPosition,
};
use xdl_data::topic::{Broker, BrokerError, OffsetSet, TopicRound, connect, lost_messages};
use xdl_protocol::{Batches, Lag};
use xdl_spec::{MessageFormat, Model, Offsets};

use super::backlog::{Draft, removed, waiting};
use super::bad_share::{after_round, allowance};
use super::identity::{check_extent, check_landmark, find_landmark};
use super::left_out::left_out_offsets;
use super::position::{Round, half_learnt_round, position_in};
use super::start::{continues, fix_start, fixed_start, start_offsets};
use crate::error::Error;
use crate::outage::Outage;
use crate::source::followed_tables::FollowedTables;
use crate::source::round_files::RoundName;
use crate::source::traits::{NextRound, Planner, PlannerStart, TrainingData};

/// Between two looks that find no round.
pub(super) const PAUSE: Duration = Duration::from_millis(100);
/// Between the starts of two rounds of a run that keeps up. Each round is a line of its log.
const ROUND_INTERVAL: Duration = Duration::from_millis(500);
/// The landmark moves on this often, so that retention does not remove it.
const LANDMARK_INTERVAL: Duration = Duration::from_secs(60);
/// It is the first message among this many offsets at a round's end.
const LANDMARK_OFFSETS: i64 = 8;

pub(super) struct TopicPlanner {
    data: TrainingData,
    run: RunFolder,
    generation: u64,
    broker: Box<dyn Broker>,
    left_out: OffsetSet,
    /// What the finished rounds have come to. It is `None` until the run's start is known.
    learnt: Option<Offsets>,
    /// The round that follows those.
    round: Option<Round>,
    /// Whether the coordinator has been given that round's batches.
    is_under_way: bool,
    /// The messages after that round, or after `learnt`.
    draft: Draft,
    /// The messages that waited after the draft at the last look.
    beyond_draft: u64,
    landmark: Option<Landmark>,
    /// Whether the landmark has been found since the start, and since the last outage.
    is_same_topic: bool,
    recent: RecentRows,
    /// The run's skipped rows that `recent` has been told of.
    skipped_rows: u64,
    times: Times,
    broker_outage: Option<Outage>,
    /// Set while a round cannot be stored for the workers.
    storage_outage: Option<Outage>,
    side_tables: FollowedTables,
}

#[derive(Default)]
struct Times {
    last_round: Option<Duration>,
    last_landmark: Option<Duration>,
    /// Since when the draft has had rows.
    drafted_since: Option<Duration>,
    /// Since when each look has found nothing.
    idle_since: Option<Duration>,
}

/// Why a look has failed.
enum Setback {
    Broker(BrokerError),
    Other(Error),
}

impl From<BrokerError> for Setback {
    fn from(error: BrokerError) -> Setback {
        Setback::Broker(error)
    }
}

impl Planner for TopicPlanner {
    fn next_round(&mut self, epoch: u64, now: Duration) -> Result<NextRound, Error> {
        if std::mem::take(&mut self.is_under_way)
            && let Some(done) = self.round.take()
        {
            self.recent = after_round(self.recent, done.plan.rows());
            self.learnt = Some(done.ends);
        }
        match self.look() {
            Ok(()) => {}
            Err(Setback::Broker(error)) => return self.wait_for_broker(error, now),
            Err(Setback::Other(error)) => return Err(error),
        }
        if self.broker_outage.take().is_some() {
            tracing::info!("{} can be read again", self.model().kafka().topic);
        }
        if self.round.is_none() && self.is_draft_due(now) {
            self.round = Some(self.round_of_draft(now));
        }
        if self.round.is_some() {
            return self.begin_round(epoch, now);
        }
        if self.draft.rows > 0 || self.beyond_draft > 0 {
            self.times.idle_since = None;
            return Ok(NextRound::NotYet { pause: PAUSE });
        }
        let idle = now.saturating_sub(*self.times.idle_since.get_or_insert(now));
        if self.model().train.max_idle.is_some_and(|most| idle >= most) {
            return Ok(NextRound::NoMore);
        }
        Ok(NextRound::NotYet { pause: PAUSE })
    }

    fn note_skipped(&mut self, rows: u64) {
        self.recent.skipped += rows.saturating_sub(self.skipped_rows);
        self.skipped_rows = rows;
    }

    fn lag(&self) -> Option<Lag> {
        let mut lag =
            Lag { unplanned: self.draft.messages() + self.beyond_draft, ..Lag::default() };
        if let Some(round) = &self.round {
            lag.in_round = round.plan.runs.iter().map(|run| run.messages()).sum();
            lag.round_batches = round.plan.batches();
        }
        Some(lag)
    }

    fn portions(&self) -> Vec<Portion> {
        let Some(round) = self.round.as_ref().filter(|_| self.is_under_way) else {
            return Vec::new();
        };
        let mut portions = Vec::new();
        for runs in round.plan.runs.chunk_by(|a, b| a.partition == b.partition) {
            let partition = runs[0].partition;
            // From where the last round ended, so that rounds' portions touch across any gap.
            let learnt = self.learnt.as_ref().and_then(|learnt| learnt.get(&partition));
            let span = learnt.copied().unwrap_or(0)..round.ends[&partition];
            for offsets in self.left_out.outside(partition, span) {
                let topic = self.model().kafka().topic.clone();
                portions.push(Portion::Offsets { topic, partition, offsets });
            }
        }
        portions
    }

    fn store_position(
        &mut self,
        remaining: &Batches,
        _: bool,
        manifest: &mut Manifest,
    ) -> Option<Vec<u8>> {
        manifest.lookups = self.side_tables.for_checkpoint();
        // The round has its own list, which a warm start takes over too.
        manifest.cursor.remaining.clear();
        self.note_skipped(manifest.skipped_rows);
        manifest.followed =
            Some(Followed { kafka: self.position(remaining), ..Followed::default() });
        None
    }
}

impl TopicPlanner {
    /// It does not wait for the broker. A half-learnt round is given out again once that has answered.
    pub fn new(data: TrainingData, start: PlannerStart) -> Result<TopicPlanner, Error> {
        let model = &*data.network.model;
        start.progress.remaining = Batches::default();
        let own = start.checkpoint.filter(|own| position_in(own).is_some());
        let origin = if own.is_none() { continued_origin(&data)? } else { None };
        let checkpoint = own.or(origin.as_ref());
        let position = checkpoint.and_then(position_in);
        let learnt = match position {
            Some(position) => Some(position.offsets.clone()),
            None => fixed_start(model, start.run)?,
        };
        let left_out = left_out_offsets(model, start.left_out)?;
        let mut round = checkpoint.map(half_learnt_round).transpose()?.flatten();
        if let Some(round) = &mut round {
            for (partition, offsets) in left_out.ranges() {
                round.plan.left_out.insert(partition, offsets);
            }
        }
        let ends = round.as_ref().map(|round| &round.ends).or(learnt.as_ref());
        Ok(TopicPlanner {
            run: start.run.clone(),
            generation: start.generation,
            broker: connect(model)?,
            left_out,
            draft: Draft::at(ends.cloned().unwrap_or_default()),
            learnt,
            round,
            is_under_way: false,
            beyond_draft: 0,
            landmark: position.and_then(|position| position.landmark),
            is_same_topic: false,
            recent: own.and_then(position_in).map(|own| own.recent).unwrap_or_default(),
            skipped_rows: start.progress.skipped_rows,
            times: Times::default(),
            broker_outage: None,
            storage_outage: None,
            side_tables: FollowedTables::new(&data, start.run),
            data,
        })
    }

    fn model(&self) -> &Model {
        &self.data.network.model
    }

    fn position(&self, remaining: &Batches) -> Option<TopicPosition> {
        let mut position = TopicPosition {
            topic: self.model().kafka().topic.clone(),
            offsets: self.learnt.clone()?,
            round: None,
            landmark: self.landmark,
            recent: self.recent,
        };
        let rest = match &self.round {
            Some(done) if self.is_under_way && remaining.is_empty() => {
                position.offsets.clone_from(&done.ends);
                position.recent = after_round(self.recent, done.plan.rows());
                None
            }
            Some(round) if self.is_under_way => Some(round.rest(remaining)),
            waiting => waiting.clone(),
        };
        position.round = rest.map(|rest| serde_json::to_value(rest).expect("plain data"));
        Some(position)
    }

    /// Checks the topic against the run's offsets, and adds what has come to the draft.
    fn look(&mut self) -> Result<(), Setback> {
        let model = self.data.network.model.clone();
        if self.learnt.is_none() {
            let start = start_offsets(&model, &mut *self.broker)?;
            fix_start(&model, &self.run, &start).map_err(Setback::Other)?;
            self.draft = Draft::at(start.clone());
            self.learnt = Some(start);
        }
        let extent = self.broker.extent()?;
        check_extent(&extent, &self.draft.ends)?;
        if let Some(landmark) = self.landmark.filter(|_| !self.is_same_topic) {
            check_landmark(&mut *self.broker, &extent, landmark)?;
        }
        self.is_same_topic = true;

        let backlog = waiting(&extent, &self.draft.ends, &self.left_out);
        let half_learnt = self.round.as_ref().map(Round::offsets).unwrap_or_default();
        let lost = removed(&extent, half_learnt.ranges().chain(backlog.ranges()));
        if !lost.is_empty() {
            return Err(Setback::Other(lost_messages(&model, &lost).into()));
        }
        if half_learnt.is_empty()
            && let Some(all_left_out) = self.round.take()
        {
            self.learnt = Some(all_left_out.ends);
        }
        if let Some(round) = &mut self.round {
            // A window is fetched whole, and retention may have removed its rows that are learnt.
            for (&partition, kept) in &extent {
                round.plan.left_out.insert(partition, 0..kept.start);
            }
        }
        if self.round.is_none() && !backlog.is_empty() {
            self.draft.extend(&model, &mut *self.broker, &backlog)?;
            if self.draft.rows == 0 {
                self.learnt = Some(self.draft.ends.clone());
            }
        }
        self.beyond_draft = waiting(&extent, &self.draft.ends, &self.left_out).count();
        Ok(())
    }

    fn wait_for_broker(&mut self, error: BrokerError, now: Duration) -> Result<NextRound, Error> {
        let model = &*self.data.network.model;
        // The next look counts what retention has just removed.
        let may_pass = error.may_pass() || matches!(error, BrokerError::Removed { .. });
        if may_pass && self.broker_outage.is_none() {
            tracing::warn!("waiting for {}: {error}", model.kafka().topic);
        }
        self.is_same_topic = false;
        self.times.idle_since = None;
        let outage = self.broker_outage.get_or_insert(Outage::new(now));
        if may_pass && outage.fail(false, model.train.peer_timeout, now) {
            Ok(NextRound::NotYet { pause: PAUSE })
        } else {
            Err(error.for_run(model).into())
        }
    }

    /// A few rows wait for more, since each step moves the weights however small it is.
    fn is_draft_due(&mut self, now: Duration) -> bool {
        if self.draft.rows == 0 {
            return false;
        }
        let model = &*self.data.network.model;
        let waited = now.saturating_sub(*self.times.drafted_since.get_or_insert(now));
        let is_rested = self.times.last_round.is_none_or(|last| now >= last + ROUND_INTERVAL);
        let fills_batch = self.draft.rows >= model.data.batch_size as u64;
        waited >= model.kafka().max_wait || (fills_batch && (is_rested || self.beyond_draft > 0))
    }

    fn round_of_draft(&mut self, now: Duration) -> Round {
        let model = &*self.data.network.model;
        let ends = self.draft.ends.clone();
        let seed = ends.values().fold(model.seed, |seed, &end| id::of_pair(seed, end as u64));
        let plan = TopicRound {
            runs: self.draft.take_runs(),
            batch_size: model.data.batch_size as u64,
            shuffle_seed: model.data.shuffle.then_some(seed),
            has_requests: model.data.request_column.is_some(),
            left_out: self.left_out.clone(),
        };
        self.times.drafted_since = None;
        if self.times.last_landmark.is_none_or(|last| now >= last + LANDMARK_INTERVAL) {
            self.times.last_landmark = Some(now);
            self.move_landmark(&plan);
        }
        Round::new(plan, ends)
    }

    fn move_landmark(&mut self, plan: &TopicRound) {
        let Some(run) = plan.runs.last() else { return };
        let offsets = run.offsets.start.max(run.offsets.end - LANDMARK_OFFSETS)..run.offsets.end;
        // The workers will meet any trouble, and the earlier landmark still serves.
        if let Ok(Some(found)) = find_landmark(&mut *self.broker, run.partition, offsets) {
            self.landmark = Some(found);
        }
        // That has let go of the Arrow messages that were fetched ahead, for the next round's count.
        if self.model().kafka().format == MessageFormat::Arrow {
            let _ = self.broker.prefetch(&self.draft.ends);
        }
    }

    /// Stores the round for the workers. The side tables are looked at after its offsets have been
    /// fixed, so a table that was written before a message is joined to it.
    fn begin_round(&mut self, epoch: u64, now: Duration) -> Result<NextRound, Error> {
        let model = &*self.data.network.model;
        let round = self.round.as_mut().expect("the caller has one");
        round.most_bad = allowance(model.kafka().max_bad_share, self.recent, round.plan.rows());
        let name = RoundName { generation: self.generation, epoch };
        if let Err(error) = self.side_tables.refresh().and_then(|()| name.write(&self.run, round)) {
            let outage = self.storage_outage.get_or_insert(Outage::new(now));
            let may_wait = error.is_transient() && outage.fail(true, model.train.peer_timeout, now);
            return if may_wait { Ok(NextRound::NotYet { pause: PAUSE }) } else { Err(error) };
        }
        self.storage_outage = None;
        self.is_under_way = true;
        self.times.last_round = Some(now);
        self.times.idle_since = None;
        Ok(NextRound::Planned { batches: round.batches().len() })
    }
}

/// The checkpoint of a warm start that goes on at its offsets.
fn continued_origin(data: &TrainingData) -> Result<Option<Checkpoint>, Error> {
    let Some(origin) = data.origin_checkpoint()? else { return Ok(None) };
    Ok(continues(&data.network.model, &origin)?.then_some(origin))
}
