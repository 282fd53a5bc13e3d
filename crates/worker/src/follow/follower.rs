//! The coordinator's side of following. `now` is the time since any fixed moment.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use xdl_checkpoint::Checkpoint;
use xdl_coordinator::{Batches, Progress};
use xdl_data::{DataFile, Ledger, Listed, Plan, Purpose, finished_rows, without_files};
use xdl_kernels::{Isa, Pool};
use xdl_predictor::Network;

use super::stored::{self, Rest, Stored};
use super::{ROUND_FILES, Round, is_serious, new_files, pause};
use crate::{Error, Job, Opened};

/// The pause after a look is at least this many times as long as the look took.
const REST: u32 = 10;
/// A file that stays unfinished for this long is reported.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Follower {
    ledger: Ledger,
    /// The last round that was begun, whose files are not in the ledger yet.
    round: Option<Begun>,
    /// The new files of the last listing that no round has had, so that a backlog is listed once.
    backlog: VecDeque<Listed>,
    /// Whether every file of that listing that has left the backlog could be read.
    is_listing_sound: bool,
    next_look: Duration,
    /// Since when each look has found nothing.
    idle_since: Option<Duration>,
    /// What is wrong with a file or a folder: since when, or `None` once it has been reported.
    problems: HashMap<String, Option<Duration>>,
}

struct Begun {
    round: Round,
    /// For each of the plan's files, unless it has gone.
    files: Vec<Option<Listed>>,
}

impl Begun {
    fn enter(&self, ledger: &mut Ledger) {
        for (listed, file) in self.files.iter().zip(&self.round.plan.files) {
            if let Some(listed) = listed {
                ledger.take(listed, &file.stamp);
            }
        }
    }
}

pub(crate) enum Look {
    Found(Round),
    Nothing,
    /// There has been nothing for `max_idle_seconds`.
    Idle,
}

fn one_thread() -> Pool {
    Pool::new(1, Isa::best()).expect("it starts no thread")
}

fn plan(network: &Network, files: &[Listed]) -> Result<Plan, Error> {
    network.plan(&one_thread(), files, Purpose::Train).map_err(Error::Data)
}

/// An export of format 1 does not say which files its run had learnt.
fn refuse_unknown_past(job: &Job, origin: &Checkpoint) -> Result<(), Error> {
    let theirs = Network::stored_model(origin)?;
    if !theirs.data.follow || origin.manifest.followed.is_some() {
        return Ok(());
    }
    let [ours, theirs] =
        [job.model(), &theirs].map(|model| new_files(model, &mut Ledger::default()).new);
    if without_files(&ours, &theirs).len() == ours.len() {
        return Ok(());
    }
    let message =
        format!("{} does not say which of the followed files it has learnt", origin.folder);
    let help = "start from its run, or export that again; or follow a folder of new files only";
    Err(job.model().error("train.init_from", message).help(help).into())
}

impl Follower {
    /// Goes on from the checkpoint, or else from the one that the run begins with.
    pub fn resume(
        Opened { job, run, .. }: &Opened,
        own: Option<&Checkpoint>,
        progress: &mut Progress,
        generation: u64,
        now: Duration,
    ) -> Result<Follower, Error> {
        let mut follower = Follower {
            ledger: Ledger::default(),
            round: None,
            backlog: VecDeque::new(),
            is_listing_sound: false,
            next_look: now,
            idle_since: None,
            problems: HashMap::new(),
        };
        progress.remaining = Batches::default();
        let path = job.model().train.init_from.as_ref().filter(|_| own.is_none());
        let origin =
            path.map(|path| Checkpoint::at(path.as_ref(), job.first_step())).transpose()?;
        let Some(checkpoint) = own.or(origin.as_ref()) else { return Ok(follower) };
        follower.ledger = stored::ledger(checkpoint)?;
        if origin.is_some() {
            refuse_unknown_past(job, checkpoint)?;
            follower.ledger.forgives_rewrites = true;
        }
        let Some(Rest { round, mut remaining, has_bad_row }) = stored::half_learnt(checkpoint)?
        else {
            return Ok(follower);
        };
        // Only its summary tells that of a run in checkpoint format 1.
        let failed_on_data = crate::stored_summary(run)?.is_some_and(|own| own.failed_on_data);
        let begun = follower.find_again(job, round, has_bad_row || failed_on_data)?;
        if begun.files.contains(&None) {
            for batch in begun.round.order.empty_batches(&begun.round.plan) {
                remaining.remove(batch);
            }
        }
        if !remaining.is_empty() {
            begun.round.write(run, generation, progress.epoch)?;
        }
        progress.remaining = remaining;
        follower.round = Some(begun);
        Ok(follower)
    }

    /// Finds a half-learnt round's files where they are now, and marks the others as gone. One that
    /// `may_be_mended` keeps its place if it has as many rows.
    fn find_again(
        &mut self,
        job: &Job,
        mut round: Round,
        may_be_mended: bool,
    ) -> Result<Begun, Error> {
        let xdl_data::Look { mut new, problems, .. } = new_files(job.model(), &mut self.ledger);
        if let Some(problem) = problems.into_iter().find(is_serious) {
            return Err(problem.into());
        }
        let mut files = Vec::new();
        for at in 0..round.plan.files.len() {
            let then = round.plan.files[at].clone();
            let mut found = None;
            for candidate in candidates(&then, &new) {
                let listed = &new[candidate..=candidate];
                match finished_rows(&listed[0]) {
                    Err(error @ xdl_data::Error::Storage(_)) => return Err(error.into()),
                    rows if rows.as_ref().ok() != Some(&then.rows) => continue,
                    _ => {}
                }
                let now = plan(&job.network, listed)?;
                if now.files[0].has_rows_of(&then) || (may_be_mended && listed[0].path == then.path)
                {
                    round.plan.replace_file(at, &now, 0);
                    found = Some(new.remove(candidate));
                    break;
                }
            }
            if found.is_none() && !then.is_gone {
                tracing::warn!(
                    "{} has gone or changed while it was being learnt; the rest of its rows are left out, and a file that has its name now counts as new",
                    then.path.display()
                );
            }
            round.plan.files[at].is_gone = found.is_none();
            files.push(found);
        }
        Ok(Begun { round, files })
    }

    /// For a checkpoint with these batches still to come. An untouched round is left out, so that a
    /// resume looks afresh.
    pub fn stored(&self, remaining: &Batches, has_bad_row: bool) -> Stored {
        match &self.round {
            Some(begun) if remaining.is_empty() => {
                let mut ledger = self.ledger.clone();
                begun.enter(&mut ledger);
                if self.has_caught_up() {
                    ledger.catch_up();
                }
                Stored::new(&ledger, None)
            }
            Some(Begun { round, .. }) if remaining.len() < round.batches() => {
                let rest = Rest { round: round.clone(), remaining: remaining.clone(), has_bad_row };
                Stored::new(&self.ledger, Some(rest))
            }
            _ => Stored::new(&self.ledger, None),
        }
    }

    fn has_caught_up(&self) -> bool {
        self.backlog.is_empty() && self.is_listing_sound
    }

    /// Once the last round is done.
    pub fn look(&mut self, job: &Job, now: Duration) -> Result<Look, Error> {
        if let Some(done) = self.round.take() {
            done.enter(&mut self.ledger);
            if self.has_caught_up() {
                self.ledger.catch_up();
            }
        } else if now < self.next_look {
            return Ok(Look::Nothing);
        }
        let (model, began) = (job.model(), Instant::now());
        let mut problems = Vec::new();
        let mut begun = self.next_round(job, &mut problems)?;
        let mut unlisted = None;
        let mut passed_over = Vec::new();
        if begun.is_none() {
            let look = new_files(model, &mut self.ledger);
            problems = look.problems.into_iter().filter(is_serious).collect();
            unlisted = problems.first().cloned();
            self.is_listing_sound = problems.is_empty();
            self.backlog = look.new.into();
            passed_over = look.passed_over;
            begun = self.next_round(job, &mut problems)?;
        }
        self.next_look = now + pause(model).max(began.elapsed() * REST);
        let idle = now.saturating_sub(*self.idle_since.get_or_insert(now));
        let gives_up = begun.is_none() && model.train.max_idle.is_some_and(|most| idle >= most);
        // Only a store's failure may pass by itself.
        let is_storage = |error: &&xdl_data::Error| matches!(error, xdl_data::Error::Storage(_));
        let lasting =
            unlisted.as_ref().filter(|error| matches!(error, xdl_data::Error::Changed(_)));
        let at_the_end =
            unlisted.as_ref().or(problems.iter().find(is_storage)).filter(|_| gives_up);
        if let Some(error) = lasting.or(at_the_end) {
            return Err(error.clone().into());
        }
        passed_over.extend(problems.iter().map(ToString::to_string));
        self.report(passed_over, now, gives_up);
        let Some(begun) = begun else {
            if self.has_caught_up() {
                self.ledger.catch_up();
            }
            return Ok(if gives_up { Look::Idle } else { Look::Nothing });
        };
        self.idle_since = None;
        Ok(Look::Found(self.round.insert(begun).round.clone()))
    }

    /// Of the backlog's first finished files. Those that have no rows to learn go into the ledger.
    fn next_round(
        &mut self,
        job: &Job,
        problems: &mut Vec<xdl_data::Error>,
    ) -> Result<Option<Begun>, Error> {
        while !self.backlog.is_empty() {
            let mut files = Vec::new();
            while files.len() < ROUND_FILES
                && let Some(file) = self.backlog.pop_front()
            {
                match finished_rows(&file) {
                    Ok(_) => files.push(file),
                    Err(error) => {
                        problems.push(error);
                        self.is_listing_sound = false;
                    }
                }
            }
            let planned = plan(&job.network, &files);
            let mut plan = planned.inspect_err(|_| self.is_listing_sound = false)?;
            let copies = job.eval.iter().flat_map(|eval| plan.copies_of(eval));
            let mut idle: Vec<_> = copies.map(|(copy, _)| copy).collect();
            idle.extend((0..files.len()).filter(|&at| plan.files[at].rows == 0));
            idle.sort_unstable();
            for &at in idle.iter().rev() {
                self.ledger.take(&files.remove(at), &plan.files[at].stamp);
            }
            plan.remove_files(&idle);
            let Some(last) = files.last() else { continue };
            tracing::info!(
                "taking {} new file(s) with {} rows, up to {}",
                files.len(),
                plan.rows(),
                last.path.display()
            );
            plan.study_order(&one_thread(), &job.network.encoder(Purpose::Train));
            let round = Round { plan, order: job.order() };
            return Ok(Some(Begun { round, files: files.into_iter().map(Some).collect() }));
        }
        Ok(None)
    }

    fn report(&mut self, problems: Vec<String>, now: Duration, is_last: bool) {
        let mut known = std::mem::take(&mut self.problems);
        for problem in problems {
            let mut since = known.remove(&problem).unwrap_or(Some(now));
            if since.take_if(|since| is_last || now.saturating_sub(*since) >= PATIENCE).is_some() {
                tracing::warn!("passed over for now: {problem}");
            }
            self.problems.insert(problem, since);
        }
    }
}

/// The places of the files that may be `then`, likeliest first: by its path, its name and its size.
fn candidates(then: &DataFile, files: &[Listed]) -> Vec<usize> {
    let rank = |file: &Listed| {
        let has_size = file.bytes == then.stamp.bytes;
        let has_name = has_size && file.path.file_name() == then.path.file_name();
        [file.path == then.path, has_name, has_size].iter().position(|fits| *fits)
    };
    let mut ranked: Vec<_> =
        files.iter().enumerate().filter_map(|(at, file)| Some((rank(file)?, at))).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, at)| at).filter(|_| !then.is_gone).collect()
}
