//! Rows that describe items, and how several sets of them become one with a row for each item.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

use ahash::AHashMap;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array, new_null_array};
use arrow_schema::{ArrowError, DataType};
use xdl_spec::{IdColumn, ItemFiles, limits, nearest};

use crate::error::{Error, Fault};
use crate::files::{ListedFile, list_files};
use crate::output::ParquetFile;
use crate::reading::{Columns, common_type};
use crate::values::{self, Cells, State, cast};

/// The column of a stored catalogue that says how often training has met each item.
const COUNT: &str = "_count";

#[derive(Clone)]
pub struct Items {
    /// The first column holds the items themselves.
    pub(super) rows: RecordBatch,
    pub(super) ids: Vec<u64>,
    pub(super) counts: Vec<u64>,
}

pub(super) fn unusable(error: ArrowError) -> Fault {
    Fault::new(error.to_string(), "write it in a plainer type")
}

pub(super) fn take(values: &dyn Array, places: &UInt64Array) -> Result<ArrayRef, Fault> {
    arrow_select::take::take(values, places, None).map_err(unusable)
}

fn plain_error(fault: Fault) -> Error {
    Error::new(format!("the items' column \"{}\": {}", fault.column, fault.message), fault.help)
}

impl Items {
    /// The `values` that are ids, each with the `count` of its position and with its value of each of the `others`.
    pub(super) fn new(
        name: &str,
        mut values: ArrayRef,
        others: Vec<(String, ArrayRef)>,
        count: impl Fn(usize) -> u64,
    ) -> Result<Items, Fault> {
        if let DataType::Dictionary(_, plain) = values.data_type() {
            values = cast(&values, plain)?;
        }
        let ids = values::ids(&values)?;
        let mut present = Vec::new();
        for at in 0..values.len() {
            match ids.state(at) {
                State::Present => present.push(at as u64),
                State::Absent => {}
                State::Invalid => return Err(values::not_an_id(&values, at)),
            }
        }
        let ids: Vec<_> = present.iter().map(|&at| ids.values[at as usize]).collect();
        let counts = present.iter().map(|&at| count(at as usize)).collect();
        let present = UInt64Array::from(present);
        let mut columns = vec![(name.to_owned(), take(&values, &present)?)];
        for (name, values) in others {
            columns.push((name, take(&values, &present)?));
        }
        Ok(Items { rows: nullable_rows(columns), counts, ids })
    }

    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.get_array_memory_size() + self.len() * 2 * size_of::<u64>()
    }

    /// Whether some item is in both.
    pub fn overlaps(&self, other: &Items) -> bool {
        let ids: ahash::AHashSet<_> = self.ids.iter().collect();
        other.ids.iter().any(|id| ids.contains(id))
    }

    /// All columns of some files, whose `key` holds the items.
    fn read(files: &[ListedFile], key: &str, item: &IdColumn, entry: &str) -> Result<Items, Error> {
        let path = &files[0].path;
        let refuse = |message: String, help: &str| Err(Error::in_file(path, message, help));
        let mut reader = Columns::all(files)?;
        if !(1..=limits::CATALOGUE_ITEMS as u64).contains(&reader.rows()) {
            let limit = limits::CATALOGUE_ITEMS;
            let message = format!("has {} rows, and {entry} takes 1 to {limit}", reader.rows());
            return refuse(message, "give it one row for each item");
        }
        let rows = reader.take(reader.rows() as usize)?;
        let names: Vec<_> =
            rows.schema_ref().fields().iter().map(|own| own.name().as_str()).collect();
        if !names.contains(&key) {
            let has = nearest(key, names.iter().copied()).map_or(names.clone(), |near| vec![near]);
            let help =
                format!("it has {has:?}; name the items' column so, or as the task's `items.key`");
            return refuse(format!("has no column \"{key}\" for {entry}"), &help);
        }
        let is_other = |name: &&&str| **name != key && **name != item.name;
        let others = names.iter().filter(is_other).map(|&name| (name.into(), rows[name].clone()));
        let items = Cells::of(&rows, key).and_then(|cells| {
            if cells.is_list() {
                return Err(Fault::new("holds lists", "give each item a row of its own"));
            }
            Items::new(&item.name, cells.spelt(item.spelling)?, others.collect(), |_| 0)
        });
        items.map_err(|fault| {
            Error::in_file(path, format!("\"{key}\": {}", fault.message), fault.help)
        })
    }

    /// A table of items, none of which training has met. `entry` is what names it.
    pub fn of_table(table: &ItemFiles, item: &IdColumn, entry: &str) -> Result<Items, Error> {
        let files = list_files(&table.files)?;
        let key = table.key.as_ref().unwrap_or(&item.name);
        let mut items = Items::read(&files, key, item, entry)?;
        items.take_column(COUNT);
        let mut rows = AHashMap::with_capacity(items.len());
        for (row, &id) in items.ids.iter().enumerate() {
            if rows.insert(id, row).is_some() {
                let value = values::value_text(items.rows.column(0), row);
                let message = format!("has the item {value} twice in \"{key}\"");
                return Err(Error::in_file(&files[0].path, message, "keep one row for each item"));
            }
        }
        Ok(items)
    }

    /// What [`Items::write`] has stored.
    pub fn stored(path: &Path, item: &IdColumn) -> Result<Items, Error> {
        let files = [ListedFile::at(path.to_owned())];
        let key = Columns::all(&files)?.schema.fields().first().map(|field| field.name().clone());
        let mut items = Items::read(&files, &key.unwrap_or_default(), item, "a catalogue")?;
        let counts = items.take_column(COUNT);
        let Some(counts) = counts.as_ref().and_then(|all| all.as_primitive_opt::<UInt64Type>())
        else {
            return Err(Error::in_file(path, "has no counts", "restore the run from a copy"));
        };
        items.counts = counts.values().to_vec();
        Ok(items)
    }

    fn take_column(&mut self, name: &str) -> Option<ArrayRef> {
        let at = self.rows.schema_ref().index_of(name).ok().filter(|&at| at > 0)?;
        Some(self.rows.remove_column(at))
    }

    /// Writes one Parquet file, and returns its number of rows.
    pub fn write(&self, path: &Path) -> Result<u64, Error> {
        let names = self.rows.schema_ref().fields().iter().map(|field| field.name().clone());
        let mut columns: Vec<_> = names.zip(self.rows.columns().iter().cloned()).collect();
        columns.push((COUNT.into(), Arc::new(UInt64Array::from(self.counts.clone()))));
        let rows = nullable_rows(columns);
        let mut file = ParquetFile::create(path, rows.schema())?;
        file.write(&rows)?;
        file.finish()?;
        Ok(self.len() as u64)
    }

    /// One row for each item, by falling count. Counts add up, and of a column's values the last that
    /// is not null holds.
    pub fn combine(parts: &[Items]) -> Result<Items, Error> {
        let mut places = AHashMap::new();
        let mut totals: Vec<(u64, u64)> = Vec::new();
        // For each row of all parts, its item's place in `totals`.
        let mut owners = Vec::new();
        for (&id, &count) in parts.iter().flat_map(|part| part.ids.iter().zip(&part.counts)) {
            let place = *places.entry(id).or_insert(totals.len());
            if place == totals.len() {
                totals.push((id, 0));
            }
            totals[place].1 += count;
            owners.push(place);
        }
        if totals.len() > limits::CATALOGUE_ITEMS {
            let message =
                format!("there are more than the limit of {} items", limits::CATALOGUE_ITEMS);
            return Err(Error::new(message, "train on the items that are still offered"));
        }
        let mut order: Vec<_> = (0..totals.len()).collect();
        order.sort_unstable_by_key(|&place| (Reverse(totals[place].1), totals[place].0));

        let mut columns: Vec<(String, ArrayRef)> = Vec::new();
        for field in parts.iter().flat_map(|part| part.rows.schema_ref().fields()) {
            let name = field.name();
            if columns.iter().all(|(known, _)| known != name) {
                let values =
                    if columns.is_empty() { all_items(parts) } else { all_of(parts, name) };
                let values = values.and_then(|values| last_values(&values, &owners, &order));
                let values = values.map_err(|fault| plain_error(fault.of("items", name)))?;
                columns.push((name.clone(), values));
            }
        }
        let (ids, counts) = order.iter().map(|&place| totals[place]).unzip();
        Ok(Items { rows: nullable_rows(columns), ids, counts })
    }
}

fn nullable_rows(columns: Vec<(String, ArrayRef)>) -> RecordBatch {
    let columns = columns.into_iter().map(|(name, values)| (name, values, true));
    RecordBatch::try_from_iter_with_nullable(columns).expect("columns of one length")
}

/// For each item in `order`, the last of its `values` that is not null.
fn last_values(values: &ArrayRef, owners: &[usize], order: &[usize]) -> Result<ArrayRef, Fault> {
    let nulls = values.logical_nulls();
    let mut lasts = vec![None; order.len()];
    for (row, &owner) in owners.iter().enumerate() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            lasts[owner] = Some(row as u64);
        }
    }
    take(values, &order.iter().map(|&place| lasts[place]).collect())
}

fn concat(arrays: &[ArrayRef]) -> Result<ArrayRef, Fault> {
    let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
    arrow_select::concat::concat(&arrays).map_err(unusable)
}

/// A column of all parts, in a type that holds each one's values.
fn all_of(parts: &[Items], name: &str) -> Result<ArrayRef, Fault> {
    let mut kind = DataType::Null;
    for values in parts.iter().filter_map(|part| part.rows.column_by_name(name)) {
        let own = match values.data_type() {
            DataType::Dictionary(_, plain) => plain,
            plain => plain,
        };
        kind = common_type(&kind, own).ok_or_else(|| {
            Fault::new(format!("holds both {kind} and {own}"), "give it one type everywhere")
        })?;
    }
    let own_values = |part: &Items| match part.rows.column_by_name(name) {
        Some(values) => cast(values, &kind),
        None => Ok(new_null_array(&kind, part.len())),
    };
    concat(&parts.iter().map(own_values).collect::<Result<Vec<_>, _>>()?)
}

/// The items of all parts: in the first one's type if that keeps every id, and otherwise as text.
fn all_items(parts: &[Items]) -> Result<ArrayRef, Fault> {
    let as_type = |kind: &DataType, part: &Items| {
        let mut values = part.rows.column(0).clone();
        if values.data_type() == kind {
            return Some(values);
        }
        // The text "7.0" is another id than the float.
        if values.data_type().is_floating() {
            values = cast(&values, &DataType::Int64).ok()?;
        }
        let values = cast(&values, kind).ok()?;
        let ids = values::ids(&values).ok()?;
        (ids.all_present() && ids.values[..] == part.ids[..]).then_some(values)
    };
    let first = parts.iter().find(|part| part.len() > 0).unwrap_or(&parts[0]);
    for kind in [first.rows.column(0).data_type(), &DataType::Int64, &DataType::Utf8] {
        if let Some(arrays) =
            parts.iter().map(|part| as_type(kind, part)).collect::<Option<Vec<_>>>()
        {
            return concat(&arrays);
        }
    }
    Err(Fault::new("has types that no one type holds", "give it one type everywhere"))
}
