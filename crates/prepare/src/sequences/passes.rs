//! The three passes of `xdl sequences`, which the module's documentation draws.

use std::path::Path;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;
use arrow_select::interleave::interleave_record_batch;
use arrow_select::take::take_record_batch;
use xdl_batch::Random;
use xdl_data::ProgressCallback;

use super::bucket::Bucket;
use super::last_out::HeldOut;
use super::latest::{LatestFiles, RECENT_FILE, RecentEvent};
use super::layout::{Layout, Table};
use super::log::Log;
use super::negatives::Negatives;
use super::options::Sequences;
use super::output::{self, Additions};
use super::popularity::{Answers, Popularity, Terms};
use super::roles::{Roles, ids};
use super::row_files::RowFiles;
use super::seen::StoredItems;
use super::spill::{PartedReader, PartedSpill, Spill, SpillReader, parted};
use super::stored::Stored;
use super::survey::Survey;
use super::users::{StoredRows, Users};
use crate::Error;

/// What the three passes share. The first and the last cut the log into the same blocks, so a bucket's
/// pieces come back in the order in which they are needed.
pub(super) struct Passes<'a> {
    pub options: &'a Sequences,
    pub roles: &'a Roles,
    /// The state that an update goes on from.
    pub stored: Option<&'a Stored>,
    /// A local folder for the buckets.
    pub scratch: &'a Path,
    pub event_schema: SchemaRef,
    pub buckets: usize,
    /// The memory of each sort for popularity.
    pub sort_bytes: u64,
    pub block_rows: usize,
    pub log_rows: u64,
    /// The work so far. A row counts once in each of the first two passes, and twice in the last.
    pub done: u64,
    pub progress: ProgressCallback<'a>,
}

/// What the second pass leaves for the third.
pub(super) struct Added {
    /// One for each bucket.
    readers: Vec<SpillReader>,
    popularity: Option<Answers>,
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

impl<'a> Passes<'a> {
    fn advance(&mut self, work: usize) {
        let all = if self.options.output.is_some() { 4 } else { 2 } * self.log_rows;
        self.done += work as u64;
        (self.progress)(self.done, all);
    }

    /// The place in the log of each block.
    fn block_starts(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.log_rows).step_by(self.block_rows)
    }

    /// The first pass: writes each block's events to the buckets of their users.
    pub fn spill_events(
        &mut self,
        log: &mut Log,
        survey: &mut Survey,
    ) -> Result<Vec<Spill>, Error> {
        let mut spills = Vec::new();
        for _ in 0..self.buckets {
            spills.push(Spill::new(self.scratch, &self.event_schema)?);
        }
        for first_row in self.block_starts() {
            let rows = log.take(self.block_rows)?;
            let events = self.roles.events(&rows, first_row)?;
            let users = ids(&rows, &self.roles.by)?;
            for (spill, own) in spills.iter_mut().zip(parted(&users, self.buckets)) {
                if !own.is_empty() {
                    spill.write(&take_record_batch(&events, &UInt32Array::from(own))?)?;
                }
            }
            survey.add(&rows, &events, self.roles)?;
            self.advance(rows.num_rows());
        }
        Ok(spills)
    }

    /// A stored table's rows in the buckets of their users. Without an update there are none.
    fn spill_stored(&self, table: &Table, layout: &Layout) -> Result<PartedReader, Error> {
        let version = self.stored.map(Stored::version).unwrap_or_default();
        let schema = layout.file_schema(table, version);
        let mut spill = PartedSpill::new(self.scratch, &schema, self.buckets)?;
        if let Some(stored) = self.stored {
            stored.read_table(table, layout, |rows| {
                let users = ids(&rows, &self.roles.by)?;
                Ok(spill.write(&rows, parted(&users, self.buckets))?)
            })?;
        }
        Ok(spill.read()?)
    }

    /// Popularity, with all that a stored state has of it. `end` is the log's newest time.
    fn start_popularity(
        &self,
        layout: &Layout,
        end: i128,
        latest: &mut LatestFiles,
    ) -> Result<Option<Popularity<'a>>, Error> {
        let Some(table) = &layout.items else { return Ok(None) };
        let files = latest.items.as_mut().expect("each table has a file");
        let terms = Terms {
            scratch: self.scratch,
            sort_bytes: self.sort_bytes,
            parts: self.buckets,
            window: self.roles.recent.as_ref().and_then(|recent| recent.window),
            start: self.stored.map(|stored| stored.newest.time),
            end,
            negatives: self.options.negatives,
            has_output: self.options.output.is_some(),
        };
        let mut popularity = Popularity::new(terms, table)?;
        if let Some(stored) = self.stored {
            stored.read_table(table, layout, |mut rows| {
                rows.remove_column(rows.num_columns() - 1);
                popularity.add_stored(&rows)
            })?;
            stored.read(RECENT_FILE, &RecentEvent::schema(), |rows| {
                RecentEvent::all(&rows).try_for_each(|event| popularity.count(event, files))
            })?;
        }
        Ok(Some(popularity))
    }

    /// The second pass: writes the latest state, and what each piece of each bucket adds to its rows.
    /// `end` is the log's newest time.
    pub fn build_additions(
        &mut self,
        spills: Vec<Spill>,
        layout: &Layout,
        end: i128,
        latest: &mut LatestFiles,
    ) -> Result<Added, Error> {
        let options = self.options;
        let mut stored_tables = Vec::new();
        for table in [&layout.users].into_iter().chain(&layout.counts) {
            stored_tables.push(self.spill_stored(table, layout)?);
        }
        let seen = self.stored.and_then(|stored| stored.seen(layout));
        let mut stored_seen = seen.map(|table| self.spill_stored(table, layout)).transpose()?;
        let counts_items = layout.counted.contains(&0);
        if self.stored.is_some() && layout.seen.is_some() && seen.is_none() && !counts_items {
            tracing::info!(
                "the state has no seen items, so they begin with its histories; a run over the whole log would add the older ones"
            );
        }
        let mut held_out = self.roles.leaves_last_out.then(HeldOut::default);
        let mut popularity = self.start_popularity(layout, end, latest)?;
        let mut readers = Vec::new();
        let mut unchanged = 0;
        let mut without_repeats = 0;
        for (number, spill) in spills.into_iter().enumerate() {
            let pieces = spill.read()?.collect::<Result<Vec<_>, _>>()?;
            let sizes: Vec<_> = pieces.iter().map(RecordBatch::num_rows).collect();
            let mut events = concat_batches(&self.event_schema, &pieces)?;
            drop(pieces);
            let mut stored = Vec::new();
            for table in &mut stored_tables {
                stored.push(StoredRows::new(table.whole(number)?));
            }
            let users = Users::new(&events, &stored[0])?;
            if let Some(held_out) = &mut held_out {
                events = held_out.split(events, &users)?;
            }
            let random = Random::new(options.seed, "negatives").fork(number as u64);
            // The counts of items have all of the past, and the histories only its end.
            let of_items = &stored[usize::from(counts_items)];
            let draw = || Negatives::draw(&events, &of_items.pairs(), options.negatives, random);
            let negatives = (options.negatives > 0).then(draw);
            if let Some(negatives) = &negatives {
                unchanged += negatives.unchanged;
                if negatives.avoids_repeats {
                    without_repeats += events.num_rows() as u64;
                }
            }
            if let Some(popularity) = &mut popularity {
                popularity.add(&events, negatives.as_ref())?;
            }
            let mut bucket = Bucket::new(events, users, negatives, &stored, self.roles, layout)?;
            let seen = stored_seen.as_mut().map(|table| table.whole(number)).transpose()?;
            let seen = seen.map(StoredRows::new);
            let stored_items = match &seen {
                Some(seen) => StoredItems::Seen(seen),
                None if counts_items => StoredItems::Counts(of_items),
                None => StoredItems::Histories(of_items),
            };
            bucket.write_latest(&stored_items, latest)?;
            drop((stored, seen));
            if options.output.is_some() {
                readers.push(self.spill_additions(&mut bucket, &sizes)?);
            } else {
                self.advance(sizes.iter().sum());
            }
        }
        if let Some(held_out) = held_out {
            held_out.report()?;
        }
        if options.negatives > 0 {
            report_draws(&self.roles.carried[0], 2 * without_repeats > self.log_rows, unchanged);
        }
        let popularity = popularity.zip(latest.items.as_mut());
        let popularity = popularity.map(|(popularity, files)| popularity.finish(files));
        Ok(Added { readers, popularity: popularity.transpose()? })
    }

    /// `sizes` are those of the bucket's pieces.
    fn spill_additions(
        &mut self,
        bucket: &mut Bucket,
        sizes: &[usize],
    ) -> Result<SpillReader, Error> {
        let mut spill = Spill::new(self.scratch, bucket.next(0)?.schema_ref())?;
        for &size in sizes {
            spill.write(&bucket.next(size)?)?;
            self.advance(size);
        }
        Ok(spill.read()?)
    }

    /// Takes the next piece of each bucket, and puts their rows into the order of the block `rows`.
    fn next_additions(
        &self,
        rows: &RecordBatch,
        readers: &mut [SpillReader],
    ) -> Result<RecordBatch, Error> {
        let users = ids(rows, &self.roles.by)?;
        let mut pieces = Vec::new();
        let mut places = vec![(0, 0); rows.num_rows()];
        for (reader, own) in readers.iter_mut().zip(parted(&users, self.buckets)) {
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
    pub fn write(
        &mut self,
        log: &mut Log,
        mut added: Added,
        schema: &SchemaRef,
        files: &mut RowFiles,
    ) -> Result<(), Error> {
        let roles = self.roles;
        log.columns.seek(0);
        for first_row in self.block_starts() {
            let rows = log.take(self.block_rows)?;
            let additions = self.next_additions(&rows, &mut added.readers)?;
            let additions = Additions::new(&additions, roles);
            let popularity = match &mut added.popularity {
                Some(answers) => answers.next(first_row, &additions.lengths())?,
                None => Vec::new(),
            };
            let joined = output::join(schema, roles, &rows, &additions, popularity)?;
            files.write(&rows, &additions, &joined)?;
            self.advance(2 * rows.num_rows());
        }

        let expected = self.log_rows * (1 + self.options.negatives as u64);
        let lacking = expected - files.rows();
        if lacking > 0 {
            tracing::warn!(
                "{lacking} negatives are missing, since no other \"{}\" could be found",
                roles.carried[0]
            );
        }
        Ok(())
    }
}
