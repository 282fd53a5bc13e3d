//! The coordinator's side of following. `now` is the time since any fixed moment.

use std::cmp::Ordering::{Equal, Greater};
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use xdl_batch::id::Spelling;
use xdl_checkpoint::{Manifest, Portion, RunFolder};
use xdl_data::{Ledger, ListedFile, Plan, Purpose, finished_rows};
use xdl_protocol::Batches;
use xdl_spec::Spellings;

use super::listing::{ROUND_FILES, is_serious, new_files, one_thread, pause, plan_files};
use super::position::{self, HalfLearnt};
use super::resume::{Resumed, resume};
use super::round::{CurrentRound, Round};
use crate::error::Error;
use crate::gating::places_left_out;
use crate::outage::Outage;
use crate::source::feeds::order_of;
use crate::source::followed_tables::FollowedTables;
use crate::source::round_files::RoundName;
use crate::source::traits::{NextRound, Planner, PlannerStart, TrainingData, portions_of};
use crate::split::copies_in;

/// The pause after a look is at least this many times as long as the look took.
const PAUSE_FACTOR: u32 = 10;
/// A file that stays unfinished for this long is reported.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Follower {
    data: TrainingData,
    run: RunFolder,
    generation: u64,
    ledger: Ledger,
    current: Option<CurrentRound>,
    /// The new files of the last listing that no round has had, so that a backlog is listed once.
    backlog: VecDeque<ListedFile>,
    /// Whether every file of that listing that has left the backlog could be read.
    is_listing_sound: bool,
    /// Since when each look has found nothing.
    idle_since: Option<Duration>,
    /// What is wrong with a file or a folder: since when, or `None` once it has been reported.
    problems: HashMap<String, Option<Duration>>,
    /// Set while a round cannot be stored for the workers.
    outage: Option<Outage>,
    /// What files have shown of their columns that the first ones may not have.
    spellings: Spellings,
    side_tables: FollowedTables,
    /// What `xdl rollback` has taken out of the run's data.
    left_out: Vec<Portion>,
}

/// What one look for new files has found.
#[derive(Default)]
struct Look {
    round: Option<CurrentRound>,
    /// Why a folder could not be listed.
    listing_error: Option<xdl_data::Error>,
    /// That error, and why files could not be read.
    problems: Vec<xdl_data::Error>,
    /// Why the listing has left files out.
    passed_over: Vec<String>,
}

impl Planner for Follower {
    fn next_round(&mut self, epoch: u64, now: Duration) -> Result<NextRound, Error> {
        if let Some(done) = self.current.take() {
            done.mark_as_learnt(&mut self.ledger);
            self.note_if_caught_up();
        }
        let began = Instant::now();
        let look = self.look()?;
        let model = &self.data.network.model;
        let pause = pause(model).max(began.elapsed() * PAUSE_FACTOR);
        let idle = now.saturating_sub(*self.idle_since.get_or_insert(now));
        let gives_up =
            look.round.is_none() && model.train.max_idle.is_some_and(|most| idle >= most);
        if let Some(error) = look.fatal_problem(gives_up) {
            return Err(error.clone().into());
        }
        let problems = look.problems.iter().map(ToString::to_string);
        self.report(look.passed_over.into_iter().chain(problems), now, gives_up);
        let Some(found) = look.round else {
            self.note_if_caught_up();
            return Ok(if gives_up { NextRound::NoMore } else { NextRound::NotYet { pause } });
        };
        self.idle_since = None;
        if let Err(error) = self.store_round(&found.round, epoch) {
            self.put_off(error, now)?;
            return Ok(NextRound::NotYet { pause });
        }
        self.outage = None;
        let batches = found.round.batches();
        self.current = Some(found);
        Ok(NextRound::Planned { batches })
    }

    fn portions(&self) -> Vec<Portion> {
        self.current.as_ref().map_or_else(Vec::new, |current| portions_of(&current.round.plan))
    }

    fn store_position(
        &mut self,
        remaining: &Batches,
        has_bad_row: bool,
        manifest: &mut Manifest,
    ) -> Option<Vec<u8>> {
        manifest.lookups = self.side_tables.for_checkpoint();
        for (column, &spelling) in &self.spellings {
            manifest.spellings.entry(column.clone()).or_insert(spelling);
        }
        Some(match &self.current {
            Some(done) if remaining.is_empty() => {
                let mut ledger = self.ledger.clone();
                done.mark_as_learnt(&mut ledger);
                if self.has_caught_up() {
                    ledger.catch_up();
                }
                position::store(&ledger, None, manifest)
            }
            Some(CurrentRound { round, .. }) if remaining.len() < round.batches() => {
                let rest =
                    HalfLearnt { round: round.clone(), remaining: remaining.clone(), has_bad_row };
                position::store(&self.ledger, Some(rest), manifest)
            }
            // An untouched round is left out, so that a resume looks afresh.
            _ => position::store(&self.ledger, None, manifest),
        })
    }
}

impl Look {
    fn fatal_problem(&self, gives_up: bool) -> Option<&xdl_data::Error> {
        if let Some(changed @ xdl_data::Error::Changed(_)) = &self.listing_error {
            return Some(changed);
        }
        if !gives_up {
            return None;
        }
        // A run must not end as if it had seen what it could not list or open.
        let is_storage = |error: &&xdl_data::Error| matches!(error, xdl_data::Error::Storage(_));
        self.listing_error.as_ref().or(self.problems.iter().find(is_storage))
    }
}

impl Follower {
    pub fn new(data: TrainingData, mut start: PlannerStart) -> Result<Follower, Error> {
        let Resumed { ledger, current } = resume(&data, &mut start)?;
        let spellings = start.checkpoint.map(|own| own.manifest.spellings.clone());
        Ok(Follower {
            side_tables: FollowedTables::new(&data, start.run),
            data,
            run: start.run.clone(),
            generation: start.generation,
            ledger,
            current,
            backlog: VecDeque::new(),
            is_listing_sound: false,
            idle_since: None,
            problems: HashMap::new(),
            outage: None,
            spellings: spellings.unwrap_or_default(),
            left_out: start.left_out.to_vec(),
        })
    }

    fn has_caught_up(&self) -> bool {
        self.backlog.is_empty() && self.is_listing_sound
    }

    fn note_if_caught_up(&mut self) {
        if self.has_caught_up() {
            self.ledger.catch_up();
        }
    }

    /// Takes a round from the backlog, and lists the folder again if that has none.
    fn look(&mut self) -> Result<Look, Error> {
        let mut look = Look::default();
        look.round = self.round_of_backlog(&mut look.problems)?;
        if look.round.is_none() {
            let listing = new_files(&self.data.network.model, &mut self.ledger);
            look.problems = listing.problems.into_iter().filter(is_serious).collect();
            look.listing_error = look.problems.first().cloned();
            look.passed_over = listing.passed_over;
            self.is_listing_sound = look.problems.is_empty();
            self.backlog = listing.new.into();
            look.round = self.round_of_backlog(&mut look.problems)?;
        }
        Ok(look)
    }

    /// Stores a round for the workers. The side tables are looked at after its files have been
    /// listed, so a table that was written before a file is joined to that file's rows.
    fn store_round(&mut self, round: &Round, epoch: u64) -> Result<(), Error> {
        self.side_tables.refresh()?;
        self.side_tables.measure(&round.plan);
        RoundName { generation: self.generation, epoch }.write(&self.run, round)
    }

    /// A round could not be stored, so its files stay new. It fails if the run should give up.
    fn put_off(&mut self, error: Error, now: Duration) -> Result<(), Error> {
        self.backlog.clear();
        self.is_listing_sound = false;
        let patience = self.data.network.model.train.peer_timeout;
        let outage = self.outage.get_or_insert(Outage::new(now));
        if error.is_transient() && outage.fail(true, patience, now) { Ok(()) } else { Err(error) }
    }

    /// A round of the backlog's first finished files.
    fn round_of_backlog(
        &mut self,
        problems: &mut Vec<xdl_data::Error>,
    ) -> Result<Option<CurrentRound>, Error> {
        while !self.backlog.is_empty() {
            let mut files = self.take_finished_files(problems);
            let planned = plan_files(&self.data.network, &files);
            self.is_listing_sound &= planned.is_ok();
            let mut plan = planned?;
            let telling = plan.spellings.iter().filter(|(_, own)| **own > Spelling::Text);
            self.spellings.extend(telling.map(|(column, own)| (column.clone(), *own)));
            let left_out = self.files_to_leave_out(&files, &plan);
            for &at in left_out.iter().rev() {
                files.remove(at);
            }
            plan.remove_files(&left_out);
            let Some(last) = files.last() else { continue };
            tracing::info!(
                "taking {} new file(s) with {} rows, up to {}",
                files.len(),
                plan.rows(),
                last.path.display()
            );
            let network = &self.data.network;
            plan.detect_sorting(&one_thread(), &network.encoder(Purpose::Train));
            let round = Round { plan, order: order_of(&network.model) };
            return Ok(Some(CurrentRound { round, files: files.into_iter().map(Some).collect() }));
        }
        Ok(None)
    }

    /// They are of one commit of a Delta table, or of no table.
    fn take_finished_files(&mut self, problems: &mut Vec<xdl_data::Error>) -> Vec<ListedFile> {
        let mut files: Vec<ListedFile> = Vec::new();
        while files.len() < ROUND_FILES
            && let Some(file) = self.backlog.pop_front_if(|next| {
                files.first().is_none_or(|first| next.commit_order(first) == Some(Equal))
            })
        {
            match finished_rows(&file) {
                Ok(_) => files.push(file),
                Err(error) => {
                    self.backlog.retain(|later| later.commit_order(&file) != Some(Greater));
                    problems.push(error);
                    self.is_listing_sound = false;
                }
            }
        }
        files
    }

    /// The places of the files that have changed since they were listed, and of those that have no
    /// rows to learn. The latter go into the ledger.
    fn files_to_leave_out(&mut self, files: &[ListedFile], plan: &Plan) -> Vec<usize> {
        let model = &self.data.network.model;
        let eval_copies = self.data.eval.as_ref().map(|eval| copies_in(plan, eval, model));
        let eval_copies = eval_copies.unwrap_or_default();
        let rolled_back = places_left_out(plan, &self.left_out);
        let mut left_out = Vec::new();
        for (at, (listed, file)) in files.iter().zip(&plan.files).enumerate() {
            if listed.has_changed_by(&file.stamp) {
                // It may have turned out to be one that was learnt, which the next listing shows.
                self.is_listing_sound = false;
                left_out.push(at);
            } else if rolled_back.contains(&at) {
                tracing::info!("{} is left out, as `xdl rollback` asked", listed.path.display());
                self.ledger.take(listed, &file.stamp);
                left_out.push(at);
            } else if file.rows == 0 || eval_copies.contains(&at) {
                self.ledger.pass_over(listed);
                left_out.push(at);
            }
        }
        left_out
    }

    /// Warns once of each problem that lasts, and of all at the run's last look.
    fn report(&mut self, problems: impl Iterator<Item = String>, now: Duration, is_last: bool) {
        let mut known = std::mem::take(&mut self.problems);
        for problem in problems {
            let mut unreported_since = known.remove(&problem).unwrap_or(Some(now));
            if unreported_since
                .is_some_and(|since| is_last || now.saturating_sub(since) >= PATIENCE)
            {
                tracing::warn!("passed over for now: {problem}");
                unreported_since = None;
            }
            self.problems.insert(problem, unreported_since);
        }
    }
}
