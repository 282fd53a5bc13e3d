//! Reads the latest state that an update goes on from, in the types that it shares with the new events.

use arrow_array::RecordBatch;
use arrow_schema::{Field, Fields, SchemaRef};
use xdl_data::{Columns, ListedFile};
use xdl_storage::Folder;

use super::latest::NEWEST_FILE;
use super::layout::{Layout, Table, counted_in};
use super::log::{Log, plain_type};
use super::options::Sequences;
use super::roles::Roles;
use super::settings::disagreement;
use super::survey::{Moment, Survey};
use crate::Error;
use crate::latest_state::{AS_OF, LatestState};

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

    /// The places in `--columns` of those that have counters.
    pub fn counted(&self) -> Vec<usize> {
        counted_in(&self.state)
    }

    pub fn check_window(&self, options: &Sequences, roles: &Roles) -> Result<(), Error> {
        let Some(given) = &options.recent else { return Ok(()) };
        if let Some(recent) = &roles.recent
            && roles.clock.window(given)? == recent.window
        {
            return Ok(());
        }
        Err(disagreement("--recent", given, self.state.recent.as_deref()))
    }

    /// Fails unless the new events can follow the stored ones.
    pub fn check_events(&self, survey: &Survey, roles: &Roles) -> Result<(), Error> {
        let folder = &self.folder;
        if let Some(oldest) = &survey.oldest
            && oldest.time <= self.newest.time
        {
            return Err(Error::input(
                format!(
                    "--update: the new events begin at {}, but {folder} has all up to and including {}, so some would be counted twice or out of order",
                    oldest.shown(roles),
                    self.newest.shown(roles)
                ),
                "nothing has changed; give only later events or, to add late ones, run `xdl sequences` on the whole log again",
            ));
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

    /// About the bytes that the tables take in memory, as buckets hold them.
    pub fn bytes(&self, layout: &Layout) -> Result<u64, Error> {
        let mut bytes = 0;
        for table in layout.tables() {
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

    /// Passes on each block of a table, without `as_of`.
    pub fn read_table(
        &self,
        table: &Table,
        layout: &Layout,
        roles: &Roles,
        mut take: impl FnMut(RecordBatch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let name = table.file();
        self.read(&name, &layout.file_schema(table), |mut rows| {
            if roles.clock.times_of(&rows[AS_OF].slice(0, 1))? != [Some(self.newest.time)] {
                let why = format!("is of another time than {NEWEST_FILE} beside it");
                return Err(damaged(&self.folder, &name, &why));
            }
            rows.remove_column(rows.num_columns() - 1);
            take(rows)
        })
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
