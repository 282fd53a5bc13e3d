//! The three passes of `xdl sequences`, which the module's documentation draws.

use std::path::{Path, PathBuf};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{Array, BooleanArray, RecordBatch, UInt32Array};
use arrow_schema::{DataType, SchemaRef};
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;
use arrow_select::interleave::interleave_record_batch;
use arrow_select::take::take_record_batch;
use xdl_batch::id;
use xdl_data::{Columns, ListedFile, ParquetFile, ProgressCallback, list_files};

use super::bucket::Bucket;
use super::events::{PART, TIME, USER};
use super::negatives::Negatives;
use super::options::Sequences;
use super::output;
use super::roles::{Roles, ids};
use super::spill::{Spill, SpillReader};
use crate::Error;
use crate::sample::sample;

/// Each bucket is an open file.
const MOST_BUCKETS: u64 = 200;
/// About how many values a block of the output has.
const BLOCK_VALUES: usize = 1 << 22;

/// Undoes dictionaries, since those of two blocks may not fit into one.
fn plain(rows: &RecordBatch) -> Result<RecordBatch, Error> {
    let mut columns = Vec::new();
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let values = match field.data_type() {
            DataType::Dictionary(_, kind) => arrow_cast::cast(values, kind)?,
            _ => values.clone(),
        };
        columns.push((field.name(), values, true));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// For each bucket, its rows of a block. Those with no user have no history, and may go anywhere.
fn parted(users: &[Option<u64>], buckets: usize) -> Vec<Vec<u32>> {
    let mut parts = vec![Vec::new(); buckets];
    for (row, user) in users.iter().enumerate() {
        parts[user.map_or(row, |user| id::hash(user) as usize) % buckets].push(row as u32);
    }
    parts
}

fn report_draws(item: &str, avoids_repeats: bool, unchanged: u64) {
    if avoids_repeats {
        tracing::info!("users seldom or never repeat a \"{item}\", and so do their negatives");
    } else {
        tracing::info!("users repeat a \"{item}\", so a negative may be one that its user has had");
    }
    if unchanged > 0 {
        tracing::warn!(
            "{unchanged} negatives have their event's own \"{item}\", which has about half of the events or more and would otherwise mark them"
        );
    }
}

impl Sequences {
    /// Returns each file that it has written, with its number of rows.
    pub fn run(&self, progress: ProgressCallback) -> Result<Vec<(PathBuf, u64)>, Error> {
        let files = list_files(&self.log)?;
        let mut log = Columns::all(&files)?;
        let sample = plain(&sample(&mut log)?)?;
        let roles = Roles::new(self, &sample)?;
        let paths = self.output_paths(&files, &roles)?;
        let events = roles.events(&sample)?;
        let row_values =
            (1 + self.negatives) * (log.row_values as usize + roles.histories * self.max_length);
        let is_local = !xdl_storage::is_url(&self.output);
        let scratch = if is_local { self.output.clone() } else { std::env::temp_dir() };

        let mut passes = Passes {
            options: self,
            roles: &roles,
            scratch: &scratch,
            event_schema: events.schema(),
            buckets: self.bucket_count(&events, log.rows())?,
            block_rows: (BLOCK_VALUES / row_values).clamp(1, 1 << 16),
            log_rows: log.rows(),
            done: 0,
            progress,
        };
        let spills = passes.spill_events(&mut log)?;
        let additions = passes.build_additions(spills)?;
        let schema = output::schema(self, &roles, sample.schema_ref());
        passes.write(&mut log, additions, &schema, paths)
    }

    /// Checks that the output folder is empty, and returns the file of each part.
    fn output_paths(&self, inputs: &[ListedFile], roles: &Roles) -> Result<Vec<PathBuf>, Error> {
        let folder = xdl_storage::Folder::create(&self.output).map_err(xdl_data::Error::from)?;
        let (files, folders) = folder.list().map_err(xdl_data::Error::from)?;
        if let Some(name) = files.iter().chain(&folders).find(|name| !name.starts_with('.')) {
            return Err(Error::usage(
                format!("{folder} is not empty: it has {name}"),
                "choose a new --output, or remove it",
            ));
        }
        let paths: Vec<_> = roles.clock.files().map(|name| folder.path(name)).collect();
        for path in &paths {
            ParquetFile::check(path, inputs)?;
        }
        Ok(paths)
    }

    /// How many buckets a log needs for each to fit in memory, judged by the `events` of a sample.
    fn bucket_count(&self, events: &RecordBatch, log_rows: u64) -> Result<usize, Error> {
        let mut event_bytes = 0;
        for values in events.columns() {
            event_bytes += values.to_data().get_slice_memory_size()?;
        }
        // A bucket is held twice as its pieces are joined, and then has its rows' order and spans.
        let row_bytes =
            2 * event_bytes / events.num_rows() + 48 + Negatives::event_bytes(self.negatives);
        Ok((log_rows * row_bytes as u64).div_ceil(self.memory_bytes).min(MOST_BUCKETS) as usize)
    }
}

/// What the three passes share. The first and the last cut the log into the same blocks, so a bucket's
/// pieces come back in the order in which they are needed.
struct Passes<'a> {
    options: &'a Sequences,
    roles: &'a Roles,
    /// A local folder for the buckets.
    scratch: &'a Path,
    event_schema: SchemaRef,
    buckets: usize,
    block_rows: usize,
    log_rows: u64,
    /// The work so far. A row counts once in each of the first two passes, and twice in the last.
    done: u64,
    progress: ProgressCallback<'a>,
}

/// The training, validation or test file, while it is written.
struct OutputFile {
    path: PathBuf,
    file: ParquetFile,
    rows: u64,
}

impl Passes<'_> {
    fn all_work(&self) -> u64 {
        4 * self.log_rows
    }

    fn advance(&mut self, work: usize) {
        self.done += work as u64;
        (self.progress)(self.done, self.all_work());
    }

    /// The first pass: writes each block's events to the buckets of their users.
    fn spill_events(&mut self, log: &mut Columns) -> Result<Vec<Spill>, Error> {
        let roles = self.roles;
        let mut spills = Vec::new();
        for _ in 0..self.buckets {
            spills.push(Spill::new(self.scratch, &self.event_schema)?);
        }
        let mut unplaced = 0;
        let mut part_rows = vec![0; roles.clock.files().count()];
        while self.done < self.log_rows {
            let rows = plain(&log.take(self.block_rows)?)?;
            let events = roles.events(&rows)?;
            let users = ids(&rows, &roles.by)?;
            for (spill, own) in spills.iter_mut().zip(parted(&users, self.buckets)) {
                if !own.is_empty() {
                    spill.write(&take_record_batch(&events, &UInt32Array::from(own))?)?;
                }
            }
            for &part in events.column(PART).as_primitive::<UInt8Type>().values() {
                part_rows[usize::from(part)] += 1;
            }
            let is_unplaced =
                |&row: &usize| events.column(USER).is_null(row) || events.column(TIME).is_null(row);
            unplaced += (0..rows.num_rows()).filter(is_unplaced).count();
            self.advance(rows.num_rows());
        }
        roles.clock.check_split(&part_rows)?;
        if unplaced > 0 {
            tracing::warn!(
                "{unplaced} rows have no \"{}\" or no time; they are kept, with empty histories",
                roles.by
            );
        }
        Ok(spills)
    }

    /// The second pass: for each piece of each bucket, writes its events' histories and negatives.
    fn build_additions(&mut self, spills: Vec<Spill>) -> Result<Vec<SpillReader>, Error> {
        let mut additions = Vec::new();
        let mut unchanged = 0;
        let mut without_repeats = 0;
        for (number, spill) in spills.into_iter().enumerate() {
            let pieces = spill.read()?.collect::<Result<Vec<_>, _>>()?;
            let sizes: Vec<_> = pieces.iter().map(RecordBatch::num_rows).collect();
            let joined = concat_batches(&self.event_schema, &pieces)?;
            drop(pieces);
            let mut bucket = Bucket::new(joined, self.roles.histories, self.options, number as u64);
            if let Some(negatives) = &bucket.negatives {
                unchanged += negatives.unchanged;
                if negatives.avoids_repeats {
                    without_repeats += sizes.iter().sum::<usize>() as u64;
                }
            }
            let mut spill = Spill::new(self.scratch, bucket.next(0)?.schema_ref())?;
            for size in sizes {
                spill.write(&bucket.next(size)?)?;
                self.advance(size);
            }
            additions.push(spill.read()?);
        }
        if self.options.negatives > 0 {
            report_draws(&self.roles.carried[0], 2 * without_repeats > self.log_rows, unchanged);
        }
        Ok(additions)
    }

    /// Takes the next piece of each bucket, and puts their rows into the order of the block `rows`.
    fn next_additions(
        &self,
        rows: &RecordBatch,
        additions: &mut [SpillReader],
    ) -> Result<RecordBatch, Error> {
        let users = ids(rows, &self.roles.by)?;
        let mut pieces = Vec::new();
        let mut places = vec![(0, 0); rows.num_rows()];
        for (reader, own) in additions.iter_mut().zip(parted(&users, self.buckets)) {
            if own.is_empty() {
                continue;
            }
            for (at, &row) in own.iter().enumerate() {
                places[row as usize] = (pieces.len(), at);
            }
            match reader.next().transpose()? {
                Some(piece) if piece.num_rows() == own.len() => pieces.push(piece),
                _ => return Err(Error::Input("the log has changed while it was read".into())),
            }
        }
        Ok(interleave_record_batch(&Vec::from_iter(&pieces), &places)?)
    }

    /// The third pass: writes the log with its additions, each row to the file of its part.
    fn write(
        &mut self,
        log: &mut Columns,
        mut additions: Vec<SpillReader>,
        schema: &SchemaRef,
        paths: Vec<PathBuf>,
    ) -> Result<Vec<(PathBuf, u64)>, Error> {
        let roles = self.roles;
        let mut outputs = Vec::new();
        for path in paths {
            let file = ParquetFile::create(&path, schema.clone())?;
            outputs.push(OutputFile { path, file, rows: 0 });
        }
        log.seek(0);
        while self.done < self.all_work() {
            let rows = plain(&log.take(self.block_rows)?)?;
            let added = self.next_additions(&rows, &mut additions)?;
            let joined = output::join(schema, roles, &rows, &added)?;
            let times = roles.clock.times(&joined)?;
            for (part, output) in (0..).zip(&mut outputs) {
                let is_in_part = times.iter().map(|&time| Some(roles.clock.part(time) == part));
                let wanted = BooleanArray::from_iter(is_in_part);
                output.file.write(&filter_record_batch(&joined, &wanted)?)?;
                output.rows += wanted.true_count() as u64;
            }
            self.advance(2 * rows.num_rows());
        }

        let expected = self.log_rows * (1 + self.options.negatives as u64);
        let lacking = expected - outputs.iter().map(|output| output.rows).sum::<u64>();
        if lacking > 0 {
            tracing::warn!(
                "{lacking} negatives are missing, since no other \"{}\" could be found",
                roles.carried[0]
            );
        }
        let mut written = Vec::new();
        for OutputFile { path, file, rows } in outputs {
            file.finish()?;
            written.push((path, rows));
        }
        Ok(written)
    }
}
