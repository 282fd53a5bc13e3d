//! `--join`: from each side table to its lookup, and to the sample with its columns.
//!
//! ```text
//! flag.rs -> table.rs -> search.rs, rivals.rs and versions.rs, by names.rs and matching.rs
//!         -> a Join -> roles.rs
//! ```

mod column;
mod flag;
mod matching;
mod names;
mod rivals;
mod roles;
mod search;
mod table;
mod versions;

use arrow_array::RecordBatch;
use xdl_data::Joins;
use xdl_spec::Lookup;

use self::column::Column;
use self::flag::{JoinFlag, Key};
use self::matching::{Matching, percent};
use self::table::SideTable;
pub(super) use self::versions::is_of_versions;
use super::clock::{calendar_clock, clocks};
use super::features::UniqueNames;
use super::profile::column_names;
use super::split::absolute;
use super::text::{list, quoted};
use crate::Error;

/// A side table with its key.
pub(super) struct Join {
    /// It lists every column that the data can gain.
    pub lookup: Lookup,
    /// Whether the model file must list them too, to leave out one that the data has.
    pub lists_columns: bool,
    /// The names in `--drop` of its columns that are not loaded.
    pub dropped: Vec<String>,
    /// The share of the sampled keys that find no row of the table.
    absent_share: f64,
}

impl Join {
    /// The names that its columns have in the data.
    pub fn names(&self) -> Vec<String> {
        self.lookup.columns.iter().flatten().map(|column| self.lookup.name_of(column)).collect()
    }

    /// Whether a column of its key has one of these `names`, which then means something else.
    fn has_key_among(&self, names: &[String]) -> bool {
        let lookup = &self.lookup;
        let is_input = |name: &String| lookup.on.iter().chain(&lookup.time).any(|own| own == name);
        let mut own = lookup.key.iter().chain(lookup.time_columns()).map(|own| lookup.name_of(own));
        own.any(|name| names.contains(&name) && !is_input(&name))
    }

    /// Its line of the opening comment.
    pub fn comment(&self) -> String {
        let Lookup { name, on, time, valid_to, .. } = &self.lookup;
        let on = if let [only] = &on[..] { quoted(only) } else { list(on) };
        let mut line = format!("# Joined {name} on {on}");
        if let Some(time) = time {
            line += &format!(", as it was at each row's {}", quoted(time));
        }
        if let Some(end) = valid_to {
            line += &format!(", with rows that end at their {}", quoted(end));
        }
        format!("{line}: {} of the keys are absent from it.", percent(self.absent_share))
    }
}

/// The sample, as the tables are joined to it one after another.
struct Joining<'a> {
    tables: &'a SideTables,
    rows: RecordBatch,
    /// All that may be in a key, which the label may not.
    columns: Vec<Column>,
    clocks: Vec<String>,
    lookup_names: UniqueNames,
    joins: Vec<Join>,
}

impl Joining<'_> {
    fn matching<'a>(&'a self, table: &'a SideTable) -> Matching<'a> {
        Matching { table, data: &self.columns, clocks: &self.clocks }
    }

    /// Whether the table's column only repeats the data's column of that name.
    fn is_copy(&self, table: &SideTable, key: &Key, name: &str) -> Result<bool, Error> {
        let own = self.columns.iter().find(|own| own.name() == name);
        let column = table.column(name);
        let are_ids = own.is_some_and(Column::has_ids) && column.has_ids() && !column.is_list;
        if !are_ids || key.version.is_some() {
            return Ok(false);
        }
        self.matching(table).agrees(&key.pairs, &flag::Pair::new(name, name))
    }

    /// A prefix under which none of `columns` has a name that is `taken`.
    fn prefix(wanted: &str, columns: &[String], taken: &[String]) -> String {
        let clashes = |prefix: &str| {
            columns.iter().any(|column| taken.contains(&format!("{prefix}{column}")))
        };
        if !clashes("") {
            return String::new();
        }
        let mut prefix = format!("{wanted}_");
        while clashes(&prefix) {
            prefix.push('_');
        }
        prefix
    }

    /// Takes the columns that `--drop` names out of `lookup`, and returns those names. One that may
    /// be another table's key stays.
    fn drop_columns(&self, table: &SideTable, lookup: &mut Lookup) -> Vec<String> {
        let SideTables { pending, drop } = self.tables;
        let may_be_key = |name: &str| pending.len() > 1 && table.column(name).has_ids();
        let is_dropped = |name: &String| drop.contains(&lookup.name_of(name)) && !may_be_key(name);
        let columns = lookup.columns.iter().flatten().cloned();
        let (dropped, kept): (Vec<_>, Vec<_>) = columns.partition(is_dropped);
        let mut names: Vec<_> = dropped.iter().map(|name| lookup.name_of(name)).collect();
        let is_passed_over = |name: &&String| {
            let inside = format!("{name}.");
            table.passed_over.iter().any(|own| own == *name || own.starts_with(&inside))
        };
        names.extend(drop.iter().filter(is_passed_over).cloned());
        lookup.columns = Some(kept);
        names
    }

    fn add(&mut self, table: &SideTable, key: &Key) -> Result<(), Error> {
        let taken = column_names(&self.rows.schema());
        let valid_to = self.matching(table).end_of(key)?;
        let in_key = |name: &str| {
            let mut pairs = key.pairs.iter().chain(&key.version);
            pairs.any(|own| own.table == name) || valid_to.as_deref() == Some(name)
        };
        let mut columns = Vec::new();
        let mut lists_columns = false;
        for name in table.columns.iter().map(Column::name).filter(|name| !in_key(name)) {
            if self.is_copy(table, key, name)? {
                lists_columns = true;
            } else if !name.is_empty() && !columns.iter().any(|own| own == name) {
                columns.push(name.to_owned());
            }
        }
        let files = vec![absolute(&table.path)];
        // One table of users may be joined for the buyer and for the seller.
        let is_again = self.joins.iter().any(|join| join.lookup.files == files);
        let wanted = if is_again { &key.pairs[0].data } else { &table.name };
        let name = self.lookup_names.take_unless(wanted, |_| false);
        let mut lookup = Lookup {
            prefix: Joining::prefix(&name, &columns, &taken),
            name,
            files,
            key: key.pairs.iter().map(|pair| pair.table.clone()).collect(),
            on: key.pairs.iter().map(|pair| pair.data.clone()).collect(),
            columns: Some(columns),
            history_columns: Some(Vec::new()),
            time: key.version.as_ref().map(|pair| pair.data.clone()),
            valid_from: key.version.as_ref().map(|pair| pair.table.clone()),
            valid_to,
            ..Lookup::default()
        };
        let dropped = self.drop_columns(table, &mut lookup);
        let joins = Joins::as_stored(std::slice::from_ref(&lookup), &[])?;
        self.rows = joins.add_all(&self.rows)?;
        let absent_share = match joins.counts().find_map(|(_, counts)| counts.absent_share()) {
            Some(share) => share,
            None => 1.0 - self.matching(table).found_share(&key.pairs)?,
        };
        self.joins.push(Join { lookup, lists_columns, dropped, absent_share });
        Ok(())
    }

    /// Joins each table whose key is among the columns so far, and returns the others. So a key is
    /// looked for in the data before it is in another table.
    fn round<'a>(&mut self, pending: &[&'a Pending]) -> Result<Vec<&'a Pending>, Error> {
        let first = self.joins.len();
        let mut left = Vec::new();
        let mut errors = Vec::new();
        for &own in pending {
            let matching = self.matching(&own.table);
            let key = match &own.key {
                Some(given) => matching.check_key(given),
                None => matching.find_key(),
            };
            match key {
                Ok(key) => self.add(&own.table, &key)?,
                Err(error) => {
                    left.push(own);
                    errors.push(error.to_string());
                }
            }
        }
        if left.len() == pending.len() {
            return Err(Error::Usage(errors.join("\n")));
        }
        if !left.is_empty() {
            for Join { lookup, .. } in &self.joins[first..] {
                for bare_name in lookup.columns.iter().flatten() {
                    let column = Column::new(&self.rows, &lookup.name_of(bare_name));
                    self.columns.push(Column { bare_name: bare_name.clone(), ..column });
                }
            }
        }
        Ok(left)
    }
}

/// A table that is yet to be joined, with the key that the user gave.
struct Pending {
    table: SideTable,
    key: Option<Key>,
}

/// The tables that `--join` names.
pub(super) struct SideTables {
    pending: Vec<Pending>,
    /// What `--drop` names.
    drop: Vec<String>,
}

/// The sample with the tables' columns.
pub(super) struct Joined {
    pub rows: RecordBatch,
    /// Each after those that it depends on.
    pub joins: Vec<Join>,
    /// The data's column with each row's time, if there are joins and it is of the calendar.
    pub clock: Option<String>,
}

impl SideTables {
    /// `names` are the data's columns.
    pub fn open(flags: &[String], names: &[String], drop: &[String]) -> Result<SideTables, Error> {
        let mut pending = Vec::new();
        for (at, flag) in flags.iter().enumerate() {
            if flags[..at].contains(flag) {
                return Err(Error::usage(format!("--join {flag} is given twice"), "give it once"));
            }
            let JoinFlag { path, key } = JoinFlag::parse(flag, names)?;
            pending.push(Pending { table: SideTable::open(&path)?, key });
        }
        Ok(SideTables { pending, drop: drop.to_vec() })
    }

    /// About how many values they add to a row of the data.
    pub fn row_values(&self) -> u64 {
        self.pending.iter().map(|own| own.table.row_values).sum()
    }

    /// `known_time` is the column that `xdl sequences` was given.
    pub fn join(
        &self,
        rows: &RecordBatch,
        label: &str,
        known_time: Option<&str>,
    ) -> Result<Joined, Error> {
        if self.pending.is_empty() {
            return Ok(Joined { rows: rows.clone(), joins: Vec::new(), clock: None });
        }
        let names = column_names(&rows.schema());
        let others = names.iter().filter(|name| *name != label);
        let columns: Vec<_> = others.map(|name| Column::new(rows, name)).collect();
        let profiles: Vec<_> = columns.iter().map(|column| &column.profile).collect();
        let clocks = clocks(&profiles, known_time).iter().map(|own| own.name.clone()).collect();
        let clock = calendar_clock(&profiles, known_time);
        let mut joining = Joining {
            tables: self,
            rows: rows.clone(),
            columns,
            clocks,
            lookup_names: UniqueNames::default(),
            joins: Vec::new(),
        };
        let mut pending: Vec<_> = self.pending.iter().collect();
        while !pending.is_empty() {
            pending = joining.round(&pending)?;
        }
        let names = column_names(&joining.rows.schema());
        for join in &mut joining.joins {
            join.lists_columns |= join.has_key_among(&names);
        }
        Ok(Joined { rows: joining.rows, joins: joining.joins, clock })
    }
}
