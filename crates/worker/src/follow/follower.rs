//! The coordinator's side of following. `now` is the time since any fixed moment.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::time::{Duration, Instant};

use xdl_batch::id::Spelling;
use xdl_checkpoint::Checkpoint;
use xdl_coordinator::{Batches, Progress};
use xdl_data::{DataFile, Ledger, Listed, Listing, Plan, Purpose, finished_rows};
use xdl_inference::Network;
use xdl_kernels::{Isa, Pool};
use xdl_spec::Spellings;

use super::past::inherited_ledger;
use super::stored::{self, Rest, Stored};
use super::{ROUND_FILES, Round, is_serious, new_files, pause};
use crate::outage::{Outage, is_transient};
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
    /// While a round cannot be stored for the workers.
    outage: Option<Outage>,
    /// What files have shown of their columns that the first ones may not have.
    pub spellings: Spellings,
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
    Found,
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
            outage: None,
            spellings: Spellings::new(),
        };
        progress.remaining = Batches::default();
        // Weights that all start afresh have learnt nothing.
        let inherits = own.is_none() && job.origin.as_ref().is_some_and(|own| !own.kept.is_empty());
        let path = job.model().train.init_from.as_ref().filter(|_| inherits);
        let origin =
            path.map(|path| Checkpoint::at(path.as_ref(), job.first_step())).transpose()?;
        let Some(checkpoint) = own.or(origin.as_ref()) else { return Ok(follower) };
        follower.ledger = match own {
            Some(own) => stored::ledger(own)?,
            None => inherited_ledger(job.model(), checkpoint)?,
        };
        if let Some(own) = own {
            follower.spellings.clone_from(&own.manifest.spellings);
        }
        if let Some(path) = job.eval.as_ref().and_then(|eval| follower.ledger.first_learnt(eval)) {
            let error =
                job.model().error("data.eval", format!("{} has been learnt", path.display()));
            return Err(error.help("evaluate on other files").into());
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
        let Listing { mut new, problems, .. } = new_files(job.model(), &mut self.ledger);
        // With a folder that is not mounted, every file would seem to have gone.
        let is_away =
            |path: &String| !xdl_storage::is_url(path.as_ref()) && !Path::new(path).exists();
        let are_all_away = new.is_empty() && job.model().data.train.iter().all(is_away);
        if let Some(problem) = problems.into_iter().find(|own| are_all_away || is_serious(own)) {
            return Err(problem.into());
        }
        let mut files = Vec::new();
        for at in 0..round.plan.files.len() {
            let then = round.plan.files[at].clone();
            let mut found = None;
            let candidates = if then.is_gone { Vec::new() } else { candidates(&then, &new) };
            for candidate in candidates {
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
        let model = job.model();
        let began = Instant::now();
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
        if let Some(error @ xdl_data::Error::Changed(_)) = unlisted {
            return Err(error.into());
        } else if gives_up {
            // A run must not end as if it had seen what it could not list or open.
            let is_storage =
                |error: &&xdl_data::Error| matches!(error, xdl_data::Error::Storage(_));
            if let Some(error) = unlisted.as_ref().or(problems.iter().find(is_storage)) {
                return Err(error.clone().into());
            }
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
        self.round = Some(begun);
        Ok(Look::Found)
    }

    /// Stores the round that was found for the workers, and returns its number of batches. If that
    /// fails, its files stay new.
    pub fn publish_round(
        &mut self,
        Opened { job, run, .. }: &Opened,
        [generation, number]: [u64; 2],
        now: Duration,
    ) -> Result<Option<u64>, Error> {
        let begun = self.round.take().expect("the look has found one");
        let Err(error) = begun.round.write(run, generation, number) else {
            self.outage = None;
            return Ok(Some(self.round.insert(begun).round.batches()));
        };
        self.backlog.clear();
        self.is_listing_sound = false;
        let outage = self.outage.get_or_insert(Outage::new(now));
        let goes_on =
            is_transient(&error) && outage.fail(true, job.model().train.peer_timeout, now);
        if goes_on { Ok(None) } else { Err(error) }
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
            let copies = job.eval.iter().flat_map(|eval| plan.copies_of(eval, job.model()));
            let copies: Vec<_> = copies.map(|(copy, _)| copy).collect();
            let mut idle = Vec::new();
            for (at, (listed, file)) in files.iter().zip(&plan.files).enumerate() {
                if listed.has_changed_by(&file.stamp) {
                    // It may have turned out to be one that was learnt, which the next listing shows.
                    self.is_listing_sound = false;
                } else if file.rows == 0 || copies.contains(&at) {
                    self.ledger.pass_over(listed);
                } else {
                    continue;
                }
                idle.push(at);
            }
            for &at in idle.iter().rev() {
                files.remove(at);
            }
            let telling = plan.spellings.iter().filter(|(_, own)| **own > Spelling::Text);
            self.spellings.extend(telling.map(|(column, own)| (column.clone(), *own)));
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
    ranked.into_iter().map(|(_, at)| at).collect()
}
