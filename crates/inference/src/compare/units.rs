//! The units of a comparison: sets of rows, such as a user's, that are independent of each other.
//!
//! Beyond [`MOST_UNITS`], several share a number. Whole units that are pooled are still independent of
//! the other pools, and so many pools fix a standard error to a fraction of a percent.

use ahash::AHashMap;
use arrow_array::Array;
use xdl_batch::id;
use xdl_data::{JoinedColumns, ListedFile, RawColumn};
use xdl_spec::Model;

use crate::slices::value_name;
use crate::{Error, Predictor};

const MOST_UNITS: usize = 1 << 16;

/// What the user says a unit is.
#[derive(Clone, Debug)]
pub enum Unit {
    /// A value of the first `group_by` that a model has, or else of its `request_column`, or else a row.
    AsModelsSay,
    Column(String),
    Row,
}

impl Unit {
    pub(super) fn column(&self, models: &[Model]) -> Option<String> {
        let tasks = models.iter().flat_map(|model| &model.tasks);
        let users = tasks.map(|task| &task.group_by);
        let requests = models.iter().map(|model| &model.data.request_column);
        match self {
            Unit::AsModelsSay => users.chain(requests).find_map(Option::clone),
            Unit::Column(column) => Some(column.clone()),
            Unit::Row => None,
        }
    }
}

pub(super) struct Units {
    of_rows: Vec<u16>,
    /// While a subset is made, each unit's number in it.
    renumbered: Vec<Option<u16>>,
}

/// All rows, or a slice.
pub(super) struct Subset {
    /// A slice's value, or `None` for a null.
    pub value: Option<String>,
    pub rows: Vec<u32>,
    /// For each of `rows`, a number below `unit_count`.
    pub units: Vec<u16>,
    pub unit_count: usize,
}

impl Units {
    fn new(of_rows: Vec<u16>) -> Units {
        Units { of_rows, renumbered: vec![None; MOST_UNITS] }
    }

    /// Each row is a unit.
    pub fn of_rows(rows: usize) -> Units {
        let number =
            |row: usize| if row < MOST_UNITS { row as u16 } else { id::hash(row as u64) as u16 };
        Units::new((0..rows).map(number).collect())
    }

    /// Each value of the column is a unit, and so is each row with a null. `asked` led to the column.
    pub fn read(
        predictor: &Predictor,
        files: &[ListedFile],
        column: &str,
        asked: &Unit,
    ) -> Result<Units, Error> {
        let flag = match asked {
            Unit::AsModelsSay => {
                "the models' column of users or requests, which --unit or --independent-rows replaces"
            }
            _ => "--unit",
        };
        let mut source =
            JoinedColumns::named(files, &[column.to_owned()], flag, &predictor.network.joins)?;
        let not_single = || {
            Error::Usage(format!(
                "--unit: \"{column}\" does not hold one id for each row\n  help: name the column of the user or the request"
            ))
        };
        let mut numbers = AHashMap::new();
        let mut of_rows = Vec::new();
        while let Some(rows) = source.next(usize::MAX)? {
            let raw = RawColumn::of(&rows, column)?;
            let texts = raw.texts().ok_or_else(not_single)?;
            for row in 0..rows.num_rows() {
                let mut span = raw.span(row);
                if span.len() > 1 {
                    return Err(not_single());
                }
                let at = span.next().filter(|&at| texts.is_valid(at));
                let key = match at.and_then(|at| value_name(&raw, texts.value(at))) {
                    Some(name) => id::of_bytes(name.as_bytes()),
                    None => id::of_pair(0, of_rows.len() as u64),
                };
                let known = numbers.len();
                of_rows.push(match numbers.get(&key) {
                    Some(&number) => number,
                    None if known < MOST_UNITS => *numbers.entry(key).or_insert(known as u16),
                    None => id::hash(key) as u16,
                });
            }
        }
        Ok(Units::new(of_rows))
    }

    pub fn rows(&self) -> usize {
        self.of_rows.len()
    }

    /// Its units are numbered anew, so that a small slice costs little.
    pub fn subset(&mut self, value: Option<String>, rows: Vec<u32>) -> Subset {
        let mut met = Vec::new();
        let mut units = Vec::with_capacity(rows.len());
        for &row in &rows {
            let unit = usize::from(self.of_rows[row as usize]);
            units.push(*self.renumbered[unit].get_or_insert_with(|| {
                met.push(unit);
                (met.len() - 1) as u16
            }));
        }
        for &unit in &met {
            self.renumbered[unit] = None;
        }
        Subset { value, rows, units, unit_count: met.len() }
    }
}

impl Subset {
    /// Each row with its unit.
    pub fn members(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows.iter().zip(&self.units).map(|(&row, &unit)| (row as usize, usize::from(unit)))
    }
}
