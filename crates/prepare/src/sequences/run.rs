//! A first run and an update: what each checks, and the order in which it writes.

use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_schema::Fields;
use xdl_data::{ListedFile, ParquetFile, ProgressCallback, StateVersion, list_files};
use xdl_storage::{Folder, is_url};

use super::commit::{self, Command, Earlier, Update};
use super::counter::Counter;
use super::latest::{LatestFiles, write_state};
use super::layout::Layout;
use super::log::Log;
use super::negatives::Negatives;
use super::options::Sequences;
use super::output;
use super::passes::Passes;
use super::roles::Roles;
use super::row_files::RowFiles;
use super::settings::Settings;
use super::stored::{Stored, common_types};
use super::survey::{Survey, countable};
use crate::Error;
use crate::latest_state::{LATEST_FOLDER, LatestState, STATE_FILE};
use xdl_spec::SEQUENCES_FOLDER;

/// Each bucket is an open file.
const MOST_BUCKETS: u64 = 200;
/// About how many values a block of the output has.
const BLOCK_VALUES: usize = 1 << 22;
/// Each of the two sorts that run at a time gets this part of the memory.
const SORT_SHARE: u64 = 8;

/// Each file that has been written, with its number of rows.
type Written = Vec<(PathBuf, u64)>;

/// A log, and all that is settled before its first pass.
struct Job<'a> {
    options: &'a Sequences,
    log: Log,
    sample: RecordBatch,
    roles: Roles,
    /// The state that an update goes on from.
    stored: Option<Stored>,
    /// The folder for the rows, if they are wanted.
    output: Option<Folder>,
    /// A local folder for the buckets.
    scratch: PathBuf,
}

fn scratch_for(folder: &Path) -> PathBuf {
    if is_url(folder) { std::env::temp_dir() } else { folder.to_owned() }
}

/// Fails unless `folder` is empty but for what is hidden, and for what `is_leftover` of a run that failed.
fn check_empty(folder: &Folder, is_leftover: impl Fn(&str) -> bool) -> Result<(), Error> {
    let (files, folders) = folder.list()?;
    let mut has_unused_folder = false;
    if folders.iter().any(|name| name == SEQUENCES_FOLDER) {
        let (files, folders) = folder.inner(SEQUENCES_FOLDER).list()?;
        has_unused_folder = files.iter().chain(&folders).all(|name| name.starts_with('.'));
    }
    let is_unused = |name: &str| name == SEQUENCES_FOLDER && has_unused_folder;
    let is_in_the_way =
        |name: &&String| !name.starts_with('.') && !is_leftover(name) && !is_unused(name);
    match files.iter().chain(&folders).find(is_in_the_way) {
        Some(name) => Err(Error::usage(
            format!("{folder} is not empty: it has {name}"),
            "choose a new --output, or remove it; --update adds later events to its state",
        )),
        None => Ok(()),
    }
}

fn check_paths(folder: &Folder, roles: &Roles, inputs: &[ListedFile]) -> Result<(), Error> {
    for name in roles.files() {
        ParquetFile::check(&folder.path(name), inputs)?;
    }
    Ok(())
}

impl Sequences {
    /// Returns the files of rows and then the tables of the latest state, each with its number of rows.
    pub fn run(&self, progress: ProgressCallback) -> Result<Written, Error> {
        let files = list_files(&self.log)?;
        match &self.update {
            Some(earlier) => self.update(earlier, &files, progress),
            None => self.start(&files, progress),
        }
    }

    fn start(&self, files: &[ListedFile], progress: ProgressCallback) -> Result<Written, Error> {
        let missing = || Error::usage("--output is missing", "give it, or --update");
        let output = self.output.as_ref().ok_or_else(missing)?;
        let settings = Settings::of_flags(self)?;
        let mut log = Log::open(files, Fields::empty())?;
        let sample = log.sample()?;
        let roles = Roles::new(self, &settings, &sample)?;
        let folder = Folder::create(output)?;
        let latest = folder.inner(LATEST_FOLDER);
        let check_output = || {
            let is_leftover = is_unfinished_state(&latest)?;
            check_empty(&folder, |name| name == LATEST_FOLDER && is_leftover)
        };
        check_output()?;
        check_paths(&folder, &roles, files)?;

        let scratch = scratch_for(output);
        let output = Some(folder.clone());
        let job = Job { options: self, log, sample, roles, stored: None, output, scratch };
        let mut lock = None;
        let begin = || {
            lock = Some(commit::lock(&Folder::create(&folder.path(LATEST_FOLDER))?)?);
            // Another run may have ended meanwhile.
            check_output()?;
            latest.sweep(|name| name == ".lock")?;
            Ok(latest.clone())
        };
        job.run(begin, progress)
    }

    fn update(
        &self,
        earlier: &Path,
        files: &[ListedFile],
        progress: ProgressCallback,
    ) -> Result<Written, Error> {
        let path = earlier.join(LATEST_FOLDER);
        let read_state = || {
            LatestState::read(&path)?.ok_or_else(|| {
                Error::usage(
                    format!("--update: there is no {}", path.join(STATE_FILE).display()),
                    "name the --output of a run of `xdl sequences` over the earlier events",
                )
            })
        };
        // Nothing is locked or mended in a folder that has no state, or one of a newer format.
        Settings::of_state(&read_state()?, self)?;
        let latest = Folder::open(&path)?;
        let (update, interrupted) =
            Update::open(&latest, Command::new(files, self.output.as_deref()))?;
        if let Earlier::Completed(written) = interrupted {
            return Ok(written);
        }

        let state = read_state()?;
        let settings = Settings::of_state(&state, self)?;
        let types = common_types(&latest, &state, files)?;
        let mut log = Log::open(files, types.clone())?;
        let sample = log.sample()?;
        let roles = Roles::new(self, &settings, &sample)?;
        let stored = Stored::open(latest, state, types, &roles)?;
        stored.check_window(self, &roles)?;
        stored.check_spellings(&sample)?;
        let output = self.output.as_deref().map(Folder::create).transpose()?;
        if let Some(folder) = &output {
            let is_repeated = matches!(interrupted, Earlier::Discarded);
            let is_own = |name: &str| name == SEQUENCES_FOLDER || roles.files().contains(&name);
            check_empty(folder, |name| is_repeated && is_own(name))?;
            check_paths(folder, &roles, files)?;
        }

        let scratch = scratch_for(&path);
        let job = Job { options: self, log, sample, roles, stored: Some(stored), output, scratch };
        update.commit(job.run(|| update.begin(), progress)?)
    }
}

impl Job<'_> {
    /// `begin` is called once the log has passed all checks, and gives the folder for the latest state.
    fn run(
        mut self,
        begin: impl FnOnce() -> Result<Folder, Error>,
        progress: ProgressCallback,
    ) -> Result<Written, Error> {
        let options = self.options;
        let roles = &self.roles;
        let log_schema = self.sample.schema_ref();
        let candidates = match &self.stored {
            Some(stored) => stored.counted(),
            None => countable(roles, &self.sample),
        };
        // The first pass may yet find that a column holds more than ids.
        let widest = Layout::new(roles, candidates.clone(), log_schema)?;
        output::schema(options, &widest, log_schema, StateVersion::default())?;
        let events = roles.events(&self.sample, 0)?;
        let added_values = roles.histories * (roles.max_length - 1) + widest.added().count();
        let row_values =
            (1 + options.negatives) * (self.log.columns.row_values as usize + added_values);
        let mut passes = Passes {
            options,
            roles,
            stored: self.stored.as_ref(),
            scratch: &self.scratch,
            event_schema: events.schema(),
            buckets: self.bucket_count(&events, &widest)?,
            sort_bytes: options.memory_bytes / SORT_SHARE,
            block_rows: (BLOCK_VALUES / row_values).clamp(1, 1 << 16),
            log_rows: self.log.rows(),
            done: 0,
            progress,
        };

        let mut survey = Survey::new(roles, candidates);
        let spills = passes.spill_events(&mut self.log, &mut survey)?;
        if let Some(stored) = &self.stored {
            stored.check_events(&survey, roles)?;
        }
        roles.clock.check_split(&survey.part_rows)?;
        survey.report(roles);
        let changed = || Error::Input("the log has changed while it was read".into());
        let mut newest = survey.newest.ok_or_else(changed)?;
        survey.days.check(&newest, self.stored.as_ref().map(Stored::version), roles)?;
        let mut log_rows = self.log.rows();
        if let Some(stored) = &self.stored {
            log_rows += stored.log_rows();
            if stored.newest.time > newest.time {
                newest = stored.newest.clone();
            }
        }
        let layout = Layout::new(roles, survey.countable, log_schema)?;
        let version =
            StateVersion { newest: newest.time, log_rows, tables: layout.tables().count() };

        let folder = begin()?;
        let mut latest = LatestFiles::create(&folder, roles, &layout, &newest, version)?;
        let added = passes.build_additions(spills, &layout, newest.time, &mut latest)?;
        let tables = latest.finish()?;
        let mut written = Vec::new();
        if let Some(output) = &self.output {
            let schema = output::schema(options, &layout, log_schema, version)?;
            let mut files =
                RowFiles::create(output, &schema, options, roles, survey.is_when_a_flag)?;
            passes.write(&mut self.log, added, &schema, &mut files)?;
            written = files.finish()?;
        }
        let negatives = self.stored.as_ref().map_or(roles.negatives.clone(), Stored::negatives);
        write_state(&folder, &layout.state(roles, log_rows, negatives))?;
        tracing::info!("the newest event of the latest state is at {}", newest.shown(roles));
        written.extend(tables);
        Ok(written)
    }

    /// How many buckets the log and a stored state need for each to fit in memory, judged by the
    /// `events` of a sample.
    fn bucket_count(&self, events: &RecordBatch, layout: &Layout) -> Result<usize, Error> {
        let Sequences { negatives, mut memory_bytes, .. } = *self.options;
        let mut event_bytes = 0;
        for values in events.columns() {
            event_bytes += values.to_data().get_slice_memory_size()?;
        }
        // A bucket is held twice as its pieces are joined, and then has its rows' order and spans.
        let mut row_bytes = 2 * event_bytes / events.num_rows() + 48;
        row_bytes += Negatives::event_bytes(negatives);
        if self.roles.recent.is_some() {
            row_bytes += Counter::event_bytes(0);
            row_bytes += layout.counted.len() * Counter::event_bytes(negatives);
            memory_bytes -= 2 * (memory_bytes / SORT_SHARE);
        }
        let mut bytes = self.log.rows() * row_bytes as u64;
        if let Some(stored) = &self.stored {
            bytes += stored.bytes(layout)?;
        }
        Ok(bytes.div_ceil(memory_bytes).min(MOST_BUCKETS) as usize)
    }
}

/// Whether the folder holds nothing but what a run that never ended may have written to it.
fn is_unfinished_state(latest: &Folder) -> Result<bool, Error> {
    let (files, folders) = latest.list()?;
    let is_ours = |name: &String| name.starts_with('.') || name.ends_with(".parquet");
    let was_begun =
        files.is_empty() || !latest.is_local() || files.iter().any(|name| name == ".lock");
    Ok(was_begun && folders.is_empty() && files.iter().all(is_ours))
}
