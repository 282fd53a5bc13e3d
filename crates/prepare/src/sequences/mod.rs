//! `xdl sequences`: histories, negatives and a split by time, for a log of any size.
//!
//! ```text
//! 1. log -> each block's events, parted by user into buckets on disk
//! 2. one bucket at a time -> for each of its pieces, the histories and the negatives
//! 3. the log again, with the next piece of each bucket -> train.parquet, valid.parquet, test.parquet
//! ```
//!
//! Only a bucket is ever in memory, and the rows keep the log's order.

mod belonging;
mod bucket;
mod clock;
mod dependence;
mod negatives;
mod ranks;
mod roles;

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{Array, BooleanArray, Int8Array, RecordBatch, UInt32Array, new_null_array};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;
use arrow_select::interleave::{interleave, interleave_record_batch};
use arrow_select::take::{take, take_record_batch};
use xdl_batch::id;
use xdl_data::{Columns, Listed, ParquetFile, Progress, RawColumn, list_files};

use self::bucket::Bucket;
use self::negatives::Negatives;
use self::roles::Roles;
use crate::Error;
use crate::sample::sample;

/// Each is an open file.
const MOST_BUCKETS: u64 = 200;
/// About how many values a block of the output has.
const BLOCK_VALUES: usize = 1 << 22;

pub struct Sequences {
    pub log: Vec<String>,
    pub output: PathBuf,
    pub by: String,
    pub time: String,
    pub columns: Vec<String>,
    pub when: Option<String>,
    pub max_length: usize,
    pub negatives: usize,
    /// The column that tells events from negatives.
    pub label: String,
    /// Those that a negative takes from its donor, that it keeps, and that are null in all rows,
    /// whatever the log suggests.
    pub item_columns: Vec<String>,
    pub context_columns: Vec<String>,
    pub blank_columns: Vec<String>,
    pub valid_from: Option<String>,
    pub test_from: Option<String>,
    pub seed: u64,
    /// What a bucket should take.
    pub memory_bytes: u64,
}

/// The ids in a column that has one value for each row.
fn ids(rows: &RecordBatch, name: &str) -> Result<Vec<Option<u64>>, Error> {
    let raw = RawColumn::of(rows, name)?;
    raw.ids().ok_or_else(|| {
        Error::input(
            format!("column \"{name}\" does not hold ids"),
            "name one with integers or strings",
        )
    })
}

/// Dictionaries are undone, since those of two blocks may not fit into one.
fn plain(rows: &RecordBatch) -> Result<RecordBatch, Error> {
    let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, values)| {
        match field.data_type() {
            DataType::Dictionary(_, kind) => {
                Ok((field.name(), arrow_cast::cast(values, kind)?, true))
            }
            _ => Ok((field.name(), values.clone(), true)),
        }
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>, Error>>()?)?)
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

/// Blocks in a file that has no name, and so is gone when the process is.
struct Spill(StreamWriter<BufWriter<File>>);

impl Spill {
    fn new(folder: &Path, schema: &Schema) -> Result<Spill, Error> {
        let file = tempfile::tempfile_in(folder).map_err(|error| {
            Error::Input(format!("cannot write in {}: {error}", folder.display()))
        })?;
        Ok(Spill(StreamWriter::try_new_buffered(file, schema)?))
    }

    fn read(mut self) -> Result<StreamReader<BufReader<File>>, arrow_schema::ArrowError> {
        self.0.finish()?;
        let mut file = self.0.into_inner()?.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        StreamReader::try_new_buffered(file, None)
    }
}

impl Sequences {
    /// Returns each file that it has written, with its number of rows.
    pub fn run(&self, progress: Progress) -> Result<Vec<(PathBuf, u64)>, Error> {
        let files = list_files(&self.log)?;
        let mut log = Columns::all(&files)?;
        let sample = plain(&sample(&mut log)?)?;
        let (roles, all) = (Roles::new(self, &sample)?, log.rows());
        let (paths, scratch) = self.outputs(&files, &roles)?;
        let events = roles.events(&sample)?;
        let event_bytes = events
            .columns()
            .iter()
            .map(|values| values.to_data().get_slice_memory_size())
            .sum::<Result<usize, _>>()?;
        // A bucket is held twice as its pieces are joined, and then has its rows' order and spans.
        let row_bytes =
            2 * event_bytes / sample.num_rows() + 48 + Negatives::event_bytes(self.negatives);
        let buckets =
            (all * row_bytes as u64).div_ceil(self.memory_bytes).min(MOST_BUCKETS) as usize;
        let row_values =
            (1 + self.negatives) * (log.row_values as usize + roles.histories * self.max_length);
        let block_rows = (BLOCK_VALUES / row_values).clamp(1, 1 << 16);

        let mut spills = (0..buckets)
            .map(|_| Spill::new(&scratch, events.schema_ref()))
            .collect::<Result<Vec<_>, _>>()?;
        let (mut done, mut unplaced) = (0, 0);
        let mut part_rows = vec![0; paths.len()];
        while done < all {
            let rows = plain(&log.take(block_rows)?)?;
            let events = roles.events(&rows)?;
            for (spill, own) in spills
                .iter_mut()
                .zip(parted(&ids(&rows, &roles.by)?, buckets))
                .filter(|(_, own)| !own.is_empty())
            {
                spill.0.write(&take_record_batch(&events, &UInt32Array::from(own))?)?;
            }
            for &part in events.column(bucket::PART).as_primitive::<UInt8Type>().values() {
                part_rows[usize::from(part)] += 1;
            }
            unplaced += (0..rows.num_rows())
                .filter(|&row| {
                    [bucket::USER, bucket::TIME].iter().any(|&at| events.column(at).is_null(row))
                })
                .count();
            done += rows.num_rows() as u64;
            progress(done, 4 * all);
        }
        roles.clock.check_split(&part_rows)?;
        if unplaced > 0 {
            tracing::warn!(
                "{unplaced} rows have no \"{}\" or no time; they are kept, with empty histories",
                roles.by
            );
        }

        let mut additions = Vec::new();
        let (mut unchanged, mut without_repeats) = (0, 0);
        for (number, spill) in spills.into_iter().enumerate() {
            let pieces = spill.read()?.collect::<Result<Vec<_>, _>>()?;
            let sizes: Vec<_> = pieces.iter().map(RecordBatch::num_rows).collect();
            let joined = arrow_select::concat::concat_batches(events.schema_ref(), &pieces)?;
            drop(pieces);
            let mut bucket = Bucket::new(joined, roles.histories, self, number as u64);
            if let Some(negatives) = &bucket.negatives {
                unchanged += negatives.unchanged;
                if negatives.avoids_repeats {
                    without_repeats += sizes.iter().sum::<usize>() as u64;
                }
            }
            let mut spill = Spill::new(&scratch, bucket.next(0)?.schema_ref())?;
            for size in sizes {
                spill.0.write(&bucket.next(size)?)?;
                done += size as u64;
                progress(done, 4 * all);
            }
            additions.push(spill.read()?);
        }

        if self.negatives > 0 {
            report_draws(&roles.carried[0], 2 * without_repeats > all, unchanged);
        }

        let schema = self.schema(sample.schema_ref(), &roles);
        let mut outputs = paths
            .iter()
            .map(|path| Ok((ParquetFile::create(path, schema.clone())?, 0)))
            .collect::<Result<Vec<_>, Error>>()?;
        log.seek(0);
        while done < 4 * all {
            let rows = plain(&log.take(block_rows)?)?;
            let (mut pieces, mut places) = (Vec::new(), vec![(0, 0); rows.num_rows()]);
            for (source, own) in additions
                .iter_mut()
                .zip(parted(&ids(&rows, &roles.by)?, buckets))
                .filter(|(_, own)| !own.is_empty())
            {
                own.iter()
                    .enumerate()
                    .for_each(|(at, &row)| places[row as usize] = (pieces.len(), at));
                let piece =
                    source.next().transpose()?.filter(|piece| piece.num_rows() == own.len());
                pieces.push(
                    piece.ok_or_else(|| {
                        Error::Input("the log has changed while it was read".into())
                    })?,
                );
            }
            let added = interleave_record_batch(&Vec::from_iter(&pieces), &places)?;
            let joined = self.join(&schema, &roles, &rows, &added)?;
            let times = roles.clock.times(&joined)?;
            for (part, (file, count)) in (0..).zip(&mut outputs) {
                let wanted = BooleanArray::from_iter(
                    times.iter().map(|&time| Some(roles.clock.part(time) == part)),
                );
                file.write(&filter_record_batch(&joined, &wanted)?)?;
                *count += wanted.true_count() as u64;
            }
            done += 2 * rows.num_rows() as u64;
            progress(done, 4 * all);
        }
        let lacking =
            all * (1 + self.negatives as u64) - outputs.iter().map(|(_, count)| count).sum::<u64>();
        if lacking > 0 {
            tracing::warn!(
                "{lacking} negatives are missing, since no other \"{}\" could be found",
                roles.carried[0]
            );
        }
        paths
            .into_iter()
            .zip(outputs)
            .map(|(path, (file, rows))| Ok(file.finish().map(|()| (path, rows))?))
            .collect()
    }

    /// The files to write, and a local folder for the buckets.
    fn outputs(&self, inputs: &[Listed], roles: &Roles) -> Result<(Vec<PathBuf>, PathBuf), Error> {
        let folder = xdl_storage::Folder::create(&self.output).map_err(xdl_data::Error::from)?;
        let (files, folders) = folder.list().map_err(xdl_data::Error::from)?;
        if let Some(name) = files.iter().chain(&folders).find(|name| !name.starts_with('.')) {
            return Err(Error::usage(
                format!("{folder} is not empty: it has {name}"),
                "choose a new --output, or remove it",
            ));
        }
        let paths: Vec<_> = roles.clock.files().map(|name| folder.path(name)).collect();
        paths.iter().try_for_each(|path| ParquetFile::check(path, inputs))?;
        Ok((paths, if folder.is_local() { self.output.clone() } else { std::env::temp_dir() }))
    }

    fn schema(&self, log: &Schema, roles: &Roles) -> SchemaRef {
        let history = |name: &String| {
            let kind = log.field_with_name(name).expect("it has been found").data_type();
            Field::new(format!("hist_{name}"), DataType::new_list(kind.clone(), true), true)
        };
        let label = (self.negatives > 0).then(|| Field::new(&self.label, DataType::Int8, true));
        let added = roles.carried[..roles.histories].iter().map(history).chain(label).map(Arc::new);
        Arc::new(Schema::new(log.fields().iter().cloned().chain(added).collect::<Vec<_>>()))
    }

    /// Each row with its histories, and after it its negatives.
    fn join(
        &self,
        schema: &SchemaRef,
        roles: &Roles,
        rows: &RecordBatch,
        added: &RecordBatch,
    ) -> Result<RecordBatch, Error> {
        let (histories, drawn) = added.columns().split_at(roles.histories);
        let Some(first) = drawn.first().map(|lists| lists.as_list::<i32>()) else {
            return Ok(RecordBatch::try_new(schema.clone(), [rows.columns(), histories].concat())?);
        };
        let negatives = |row: usize| {
            (first.value_offsets()[row]..first.value_offsets()[row + 1]).map(|at| (1, at as usize))
        };
        let family = |row: usize| {
            [(0, row)].into_iter().chain(negatives(row)).map(move |source| (row as u32, source))
        };
        let (parents, sources): (Vec<_>, Vec<_>) = (0..rows.num_rows()).flat_map(family).unzip();
        let (parents, mut columns) = (UInt32Array::from(parents), Vec::new());
        for (field, values) in schema.fields().iter().zip(rows.columns().iter().chain(histories)) {
            let carried = roles.carried.iter().position(|name| name == field.name());
            let column = if roles.blank.contains(field.name()) {
                new_null_array(field.data_type(), parents.len())
            } else if let Some(at) = carried.filter(|_| roles.of_item.contains(field.name())) {
                interleave(&[values, drawn[at].as_list::<i32>().values()], &sources)?
            } else {
                take(values, &parents, None)?
            };
            columns.push(column);
        }
        columns.push(Arc::new(Int8Array::from_iter_values(
            sources.iter().map(|(side, _)| i8::from(*side == 0)),
        )));
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    }
}
