//! Reads the latest state that an update goes on from, in the types that it shares with the new events.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::{Field, Fields, SchemaRef};
use xdl_data::{Columns, ListedFile, Respelling, StateMark, StateVersion, TwinSearch, plain_type};
use xdl_spec::HISTORY_PREFIX;
use xdl_storage::Folder;

use super::latest::NEWEST_FILE;
use super::layout::{Layout, Table, counted_in};
use super::log::Log;
use super::moment::Moment;
use super::options::Sequences;
use super::roles::{Recent, Roles};
use super::settings::disagreement;
use super::survey::Survey;
use super::users::counted_twice;
use crate::Error;
use crate::error::shown;
use crate::latest_state::{AS_OF, LatestState, NegativeColumns};

/// About how many values are read at a time.
const BLOCK_VALUES: u64 = 1 << 20;

pub(super) struct Stored {
    folder: Folder,
    state: LatestState,
    /// The log's newest event so far.
    pub newest: Moment,
}

fn file(folder: &Folder, name: &str) -> [ListedFile; 1] {
    [ListedFile::at(folder.path(name))]
}

fn damaged(folder: &Folder, name: &str, why: &str) -> Error {
    Error::input(
        format!("{} {why}", folder.path(name).display()),
        "restore the whole folder from a copy, or run `xdl sequences` on the whole log again",
    )
}

/// The types that the user, the time and the histories' columns would have in one log of the old and
/// the `new` events.
pub(super) fn common_types(
    folder: &Folder,
    state: &LatestState,
    new: &[ListedFile],
) -> Result<Fields, Error> {
    let own = Columns::all(new)?;
    let both = Columns::all(&[&file(folder, NEWEST_FILE), new].concat()).map_err(|error| {
        Error::Input(format!("--update: cannot go on from the state in {folder}: {error}"))
    })?;
    let kept = [&state.by, &state.time].into_iter().chain(&state.columns);
    let is_missing = |name: &&String| own.schema.column_with_name(name).is_none();
    // A log without rows has no columns, and an error of its own.
    if own.rows() > 0
        && let Some(name) = kept.clone().chain(&state.when).find(is_missing)
    {
        return Err(Error::input(
            format!("--update: the new events have no column \"{name}\""),
            format!("give them the columns that the state in {folder} was made from"),
        ));
    }
    let fields = kept.filter_map(|name| both.schema.field_with_name(name).ok());
    let plain =
        |field: &Field| Field::new(field.name(), plain_type(field.data_type()).clone(), true);
    Ok(fields.map(plain).collect())
}

impl Stored {
    pub fn open(
        folder: Folder,
        state: LatestState,
        types: Fields,
        roles: &Roles,
    ) -> Result<Stored, Error> {
        let row = Log::open(&file(&folder, NEWEST_FILE), types)?.sample()?;
        let times = row.column_by_name(&state.time).map(|times| roles.clock.times_of(times));
        let Some(&[Some(time)]) = times.transpose()?.as_deref() else {
            return Err(damaged(&folder, NEWEST_FILE, "does not hold one event with a time"));
        };
        Ok(Stored { folder, state, newest: Moment { time, row } })
    }

    pub fn log_rows(&self) -> u64 {
        self.state.log_rows
    }

    pub fn version(&self) -> StateVersion {
        let LatestState { log_rows, ref tables, .. } = self.state;
        StateVersion { newest: self.newest.time, log_rows, tables: tables.len() }
    }

    /// Its table of seen items, unless it is from before there were any.
    pub fn seen<'a>(&self, layout: &'a Layout) -> Option<&'a Table> {
        layout.seen.as_ref().filter(|_| self.state.seen.is_some())
    }

    pub fn negatives(&self) -> Option<NegativeColumns> {
        self.state.negatives.clone()
    }

    /// The places in `--columns` of those that have counters.
    pub fn counted(&self) -> Vec<usize> {
        counted_in(&self.state)
    }

    pub fn check_window(&self, options: &Sequences, roles: &Roles) -> Result<(), Error> {
        let Some(given) = &options.recent else { return Ok(()) };
        if let Some(recent) = &roles.recent
            && Recent::parse(given, &roles.clock)?.is_like(recent)
        {
            return Ok(());
        }
        Err(disagreement("--recent", given, self.state.recent.as_deref()))
    }

    /// Fails unless the new events can follow the stored ones. Only popularity puts all users on one
    /// clock; each user's own order is checked with that user's bucket.
    pub fn check_events(&self, survey: &Survey, roles: &Roles) -> Result<(), Error> {
        let folder = &self.folder;
        if let Some(oldest) = &survey.oldest
            && roles.has_popularity
            && oldest.time <= self.newest.time
        {
            return Err(counted_twice(format!(
                "the new events begin at {}, but {folder} has all up to and including {}",
                oldest.shown(roles),
                self.newest.shown(roles)
            )));
        }
        if let Some(place) = self.counted().iter().find(|place| !survey.countable.contains(place)) {
            return Err(Error::input(
                format!(
                    "--update: {folder} counts \"{}\", but the new events have a value in it that is not an id",
                    roles.carried[*place]
                ),
                "mend the value, or run `xdl sequences` on the whole log again, which leaves that column uncounted",
            ));
        }
        Ok(())
    }

    /// Fails if a `sample` of the new events spells the users or a history's values in another way.
    /// Each would begin anew, beside the stored one.
    pub fn check_spellings(&self, sample: &RecordBatch) -> Result<(), Error> {
        let by = &self.state.by;
        self.check_spelling(sample, by, by.clone())?;
        for name in self.state.columns.iter().filter(|name| **name != self.state.time) {
            self.check_spelling(sample, name, format!("{HISTORY_PREFIX}{name}"))?;
        }
        Ok(())
    }

    /// Seeks the sample's values of `name` in the column `stored_name` of the table of users.
    fn check_spelling(
        &self,
        sample: &RecordBatch,
        name: &str,
        stored_name: String,
    ) -> Result<(), Error> {
        let mut search = TwinSearch::new(&sample[name]);
        let users = file(&self.folder, &self.state.tables[0].file);
        let mut reader = Columns::named(&users, &[stored_name], "--update")?;
        while let Some(rows) = reader.next((BLOCK_VALUES / reader.row_values).max(1) as usize)? {
            let column = rows.column(0);
            let values = column.as_list_opt::<i32>().map_or(column, |lists| lists.values());
            if !search.needs(values.data_type()) {
                break;
            }
            search.look_in(values);
        }
        let Some(Respelling { sought, found }) = search.respelling() else { return Ok(()) };
        Err(Error::input(
            format!(
                "--update: the new events have values such as {} in \"{name}\", where {} has {}",
                shown(&sought),
                self.folder,
                shown(&found)
            ),
            "nothing has changed; spell them as before or, if they are new ones, run `xdl sequences` on the whole log again",
        ))
    }

    /// About the bytes that the tables take in memory, as buckets hold them.
    pub fn bytes(&self, layout: &Layout) -> Result<u64, Error> {
        let mut bytes = 0;
        for table in layout.tables().chain(self.seen(layout)) {
            let mut log = Log::open(&file(&self.folder, &table.file()), Fields::empty())?;
            if log.rows() == 0 {
                continue;
            }
            let sample = log.sample()?;
            let row_bytes = sample.get_array_memory_size() / sample.num_rows();
            // A value is held twice as pieces are joined, and has a place. A row has an id and a tally.
            bytes += log.rows() * (2 * row_bytes as u64 + 4 * log.columns.row_values + 96);
        }
        Ok(bytes)
    }

    /// Passes on each block of a table.
    pub fn read_table(
        &self,
        table: &Table,
        layout: &Layout,
        take: impl FnMut(RecordBatch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let name = table.file();
        let version = self.version();
        // A table without rows shows no columns.
        let schema = Columns::all(&file(&self.folder, &name))?.schema;
        let is_other = |own| StateMark::of(own).is_none_or(|mark| mark.version != version);
        if schema.field_with_name(AS_OF).is_ok_and(is_other) {
            let why = "is of another time than the files beside it";
            return Err(damaged(&self.folder, &name, why));
        }
        self.read(&name, &layout.file_schema(table, version), take)
    }

    /// Passes on each block of a file.
    pub fn read(
        &self,
        name: &str,
        schema: &SchemaRef,
        mut take: impl FnMut(RecordBatch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut log = Log::open(&file(&self.folder, name), schema.fields().clone())?;
        let block_rows = (BLOCK_VALUES / log.columns.row_values).clamp(1, 1 << 16);
        for _ in 0..log.rows().div_ceil(block_rows) {
            let rows = log.take(block_rows as usize)?;
            let mut columns = Vec::new();
            for field in schema.fields() {
                let lacks = || format!("has no column \"{}\"", field.name());
                let values = rows.column_by_name(field.name());
                columns.push(values.ok_or_else(|| damaged(&self.folder, name, &lacks()))?.clone());
            }
            let rows = RecordBatch::try_new(schema.clone(), columns)
                .map_err(|error| damaged(&self.folder, name, &format!("is damaged: {error}")))?;
            take(rows)?;
        }
        Ok(())
    }
}
