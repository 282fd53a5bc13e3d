//! `data.follow`: which files have been taken, and the next round of them.
//!
//! A round is an epoch over the files that were new at one look. A checkpoint holds the files of all
//! finished rounds and the plan of the one under way, so each file is taken once through any restart.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use xdl_batch::id;
use xdl_checkpoint::{Checked, Checkpoint, Followed, Manifest, RunFolder};
use xdl_coordinator::{Batches, Progress};
use xdl_data::{DataFile, Plan, Purpose, finished_rows, list_files};
use xdl_kernels::{Isa, Pool};
use xdl_predictor::Network;
use xdl_spec::Model;

use crate::{Error, Opened};

/// Batch `k` of round `r` has the number `r * ROUND_BATCHES + k`.
pub(crate) const ROUND_BATCHES: u64 = 1 << 32;
/// So a backlog is learnt in the order of its names, and planning a round takes little time.
const ROUND_FILES: usize = 64;
/// Between two looks at a folder, and at a bucket; and how many times as long as a look that took.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
const REST: u32 = 10;
/// A file that stays unfinished for this long is reported.
const PATIENCE: Duration = Duration::from_secs(30);

fn key(path: &Path) -> u64 {
    id::of_bytes(path.as_os_str().as_encoded_bytes())
}

fn round_name(generation: u64, round: u64) -> String {
    format!("rounds/g{generation}-{round}.json")
}

fn pause(model: &Model) -> Duration {
    PAUSES[usize::from(model.data.train.iter().any(|path| xdl_storage::is_url(path.as_ref())))]
}

/// The files that are there now, and why a path has none. A folder may be empty, or not made yet.
fn listing(model: &Model) -> (Vec<PathBuf>, Option<xdl_data::Error>) {
    let (mut files, mut problem) = (Vec::new(), None);
    for path in model.data.train.chunks(1) {
        match list_files(path) {
            Ok(more) => files.extend(more),
            Err(xdl_data::Error::NoFiles(_)) if problem.is_some() => {}
            Err(error) => problem = Some(error),
        }
    }
    let mut seen = HashSet::new();
    files.retain(|path| seen.insert(path.clone()));
    (files, problem)
}

/// The last few finished files, which show the columns' types and widths.
pub(crate) fn sample_files(model: &Model) -> Result<Vec<PathBuf>, xdl_data::Error> {
    let (files, mut problem) = listing(model);
    let mut has_rows = |path: &PathBuf| {
        finished_rows(path).map_err(|error| problem = Some(error)).is_ok_and(|rows| rows > 0)
    };
    let found: Vec<_> =
        files.into_iter().rev().filter(|path| has_rows(path)).take(ROUND_FILES).collect();
    match problem {
        _ if !found.is_empty() => Ok(found),
        Some(error) => Err(error),
        None => Err(xdl_data::Error::Data("the files hold no rows".into())),
    }
}

/// Returns once a model that follows its data has a first file, or has waited as long as it may.
pub fn wait_for_files(model: &Model) {
    let (began, mut said) = (Instant::now(), String::new());
    while model.data.follow && model.train.max_idle.is_none_or(|most| began.elapsed() < most) {
        let Err(xdl_data::Error::Data(why) | xdl_data::Error::NoFiles(why)) = sample_files(model)
        else {
            return;
        };
        if said != why {
            tracing::info!("waiting for a first file: {}", why.lines().next().unwrap_or_default());
        }
        said = why;
        std::thread::sleep(pause(model));
    }
}

/// Whether a run that had finished for lack of files has more now, or is to wait for them.
pub(crate) fn has_news(model: &Model, manifest: &Manifest) -> bool {
    let first_step = manifest.origin.as_ref().map_or(0, |origin| origin.step);
    let has_steps_left =
        model.train.max_steps.is_none_or(|most| manifest.step < first_step.saturating_add(most));
    let Some(followed) =
        manifest.followed.as_ref().filter(|_| has_steps_left && !manifest.stopped_early)
    else {
        return false;
    };
    let taken = Follower::new(Some(followed), Duration::ZERO).taken;
    model.train.max_idle.is_none()
        || listing(model).0.iter().any(|path| {
            !taken.contains(&key(path)) && finished_rows(path).is_ok_and(|rows| rows > 0)
        })
}

/// The plan that the coordinator has stored for a round, unless the run has moved on.
pub(crate) fn stored_round(
    run: &RunFolder,
    generation: u64,
    round: u64,
) -> Result<Option<Plan>, Error> {
    Ok(run.root.read_json(&round_name(generation, round))?.filter(Plan::is_consistent))
}

/// The coordinator's side. `now` is the time since any fixed moment.
pub(crate) struct Follower {
    taken: BTreeSet<u64>,
    /// The last round that was begun, whose files are not among those yet.
    round: Option<Plan>,
    next_look: Duration,
    /// Since when each look has found nothing.
    idle_since: Option<Duration>,
    /// What is wrong with a file or a folder: since when, or `None` once it has been reported.
    problems: HashMap<String, Option<Duration>>,
}

pub(crate) enum Look {
    Found(Plan),
    Nothing,
    /// There has been nothing for `max_idle_seconds`.
    Idle,
}

impl Follower {
    pub fn new(stored: Option<&Followed>, now: Duration) -> Follower {
        let digits = stored.map_or(&[][..], |stored| stored.taken.as_bytes()).chunks(16);
        let taken =
            digits.filter_map(|digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        Follower {
            taken: taken.collect(),
            round: None,
            next_look: now,
            idle_since: None,
            problems: HashMap::new(),
        }
    }

    /// With the files that the checkpoint has taken, or else the one that the run begins with.
    pub fn resume(
        Opened { job, run, .. }: &Opened,
        checkpoint: Option<&Checkpoint>,
        progress: &mut Progress,
        generation: u64,
        now: Duration,
    ) -> Result<Follower, Error> {
        let Some(Checkpoint { manifest, folder }) = checkpoint else {
            let path = job.model().train.init_from.as_ref();
            let origin = path.map(|path| Checkpoint::at(path.as_ref(), job.first_step()));
            let followed = origin.transpose()?.and_then(|origin| origin.manifest.followed);
            if followed.as_ref().is_some_and(|followed| followed.round.is_some()) {
                tracing::warn!(
                    "train.init_from: that run stopped in the middle of some files, which this one takes from their start"
                );
            }
            return Ok(Follower::new(followed.as_ref(), now));
        };
        let mut follower = Follower::new(manifest.followed.as_ref(), now);
        let Some(last) = manifest.cursor.remaining.last() else { return Ok(follower) };
        let round = manifest.followed.as_ref().and_then(|followed| followed.round.clone());
        let fits =
            |plan: &Plan| plan.is_consistent() && last.end <= job.order().batches_per_epoch(plan);
        let plan = round.and_then(|round| serde_json::from_value(round).ok()).filter(fits);
        let plan: Plan = plan
            .ok_or_else(|| folder.damaged("manifest.json", "its cursor does not fit its files"))?;
        let (files, problem) = listing(job.model());
        if let Some(error @ xdl_data::Error::Storage(_)) = problem {
            return Err(error.into());
        }
        let has_changed = |file: &&DataFile| {
            !files.contains(&file.path)
                || finished_rows(&file.path).is_ok_and(|rows| rows != file.rows)
        };
        match plan.files.iter().find(has_changed) {
            None => follower.begin(run, generation, manifest.cursor.epoch, plan)?,
            Some(file) => {
                tracing::warn!(
                    "{} has gone or changed while it was half learnt; the {} file(s) that were shuffled together are taken from their start, as they are now",
                    file.path.display(),
                    plan.files.len()
                );
                progress.remaining = Batches::default();
            }
        }
        Ok(follower)
    }

    /// For a checkpoint. An untouched round is left out, so that a resume looks afresh.
    pub fn stored(&self, [is_done, is_untouched]: [bool; 2]) -> Followed {
        let files = self.round.iter().filter(|_| is_done).flat_map(|plan| &plan.files);
        let taken = self.taken.iter().copied().chain(files.map(|file| key(&file.path)));
        let round = self.round.as_ref().filter(|_| !is_done && !is_untouched);
        Followed {
            taken: taken.map(|key| format!("{key:016x}")).collect(),
            round: round.map(|plan| serde_json::to_value(plan).expect("it has been stored before")),
        }
    }

    pub fn round(&self) -> Option<&Plan> {
        self.round.as_ref()
    }

    /// Leaves the round's plan where the workers find it, in place of the earlier ones.
    pub fn begin(
        &mut self,
        run: &RunFolder,
        generation: u64,
        round: u64,
        plan: Plan,
    ) -> Result<(), Error> {
        let name = round_name(generation, round);
        run.root.write_json(&name, &plan)?;
        let is_later = |other: &str| {
            other[1..].split('-').next().and_then(|own| own.parse().ok()) > Some(generation)
        };
        run.root.inner("rounds").sweep(|other| name.ends_with(other) || is_later(other))?;
        (self.round, self.idle_since) = (Some(plan), None);
        Ok(())
    }

    /// Once the last round is done.
    pub fn look(&mut self, network: &Network, now: Duration) -> Result<Look, Error> {
        if let Some(done) = self.round.take() {
            self.taken.extend(done.files.iter().map(|file| key(&file.path)));
        } else if now < self.next_look {
            return Ok(Look::Nothing);
        }
        let (model, began) = (&*network.model, Instant::now());
        let (files, problem) = listing(model);
        let unlisted = problem.filter(|error| !matches!(error, xdl_data::Error::NoFiles(_)));
        let mut problems = Vec::from_iter(unlisted.clone());
        let new = files.into_iter().filter(|path| !self.taken.contains(&key(path)));
        let mut empty = Vec::new();
        let finished = new.filter(|path| match finished_rows(path) {
            Ok(0) => {
                empty.push(key(path));
                false
            }
            found => found.map_err(|error| problems.push(error)).is_ok(),
        });
        let finished: Vec<_> = finished.take(ROUND_FILES).collect();
        self.taken.extend(empty);
        self.next_look = now + pause(model).max(began.elapsed() * REST);
        let idle = now.saturating_sub(*self.idle_since.get_or_insert(now));
        let gives_up = finished.is_empty() && model.train.max_idle.is_some_and(|most| idle >= most);
        let is_storage = |error: &&xdl_data::Error| matches!(error, xdl_data::Error::Storage(_));
        if let Some(error) =
            unlisted.as_ref().or(problems.iter().find(is_storage)).filter(|_| gives_up)
        {
            return Err(error.clone().into());
        }
        self.report(problems, now, gives_up);
        if finished.is_empty() {
            return Ok(if gives_up { Look::Idle } else { Look::Nothing });
        }
        let pool = Pool::new(1, Isa::best()).expect("it starts no thread");
        let plan = network.plan(&pool, &finished, Purpose::Train).map_err(Error::Data)?;
        tracing::info!(
            "taking {} new file(s) with {} rows, up to {}",
            finished.len(),
            plan.rows(),
            finished[finished.len() - 1].display()
        );
        Ok(Look::Found(plan))
    }

    fn report(&mut self, problems: Vec<xdl_data::Error>, now: Duration, is_last: bool) {
        let mut known = std::mem::take(&mut self.problems);
        for problem in problems.iter().map(ToString::to_string) {
            let mut since = known.remove(&problem).unwrap_or(Some(now));
            if since.take_if(|since| is_last || now.saturating_sub(*since) >= PATIENCE).is_some() {
                tracing::warn!("passed over for now: {problem}");
            }
            self.problems.insert(problem, since);
        }
    }
}
