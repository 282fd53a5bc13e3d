//! A side table: a sample of all its columns, and the whole of those that may be its key.

use std::cell::RefCell;
use std::rc::Rc;

use ahash::{AHashMap, AHashSet};
use arrow_schema::{DataType, Fields, Schema};
use xdl_data::{Columns, ListedFile, RawColumn, list_files};

use super::column::{Column, combined};
use super::names::table_name;
use crate::Error;
use crate::init::profile::column_names;
use crate::init::words::is_within;
use crate::sample::sample;

const BLOCK_ROWS: usize = 1 << 16;

type Values = Rc<Vec<Option<u64>>>;

pub(super) struct SideTable {
    /// As the user gave it.
    pub path: String,
    pub name: String,
    /// Those that all its files have.
    pub columns: Vec<Column>,
    /// The fields of its lists of structs, which no lookup can give.
    pub passed_over: Vec<String>,
    /// About how many values a row has.
    pub row_values: u64,
    files: Vec<ListedFile>,
    whole_columns: RefCell<AHashMap<String, Values>>,
}

/// The names of the fields that lie inside a list.
fn listed_fields(fields: &Fields, parent: &str) -> Vec<String> {
    let mut names = Vec::new();
    for field in fields {
        let name = format!("{parent}{}", field.name());
        if let DataType::Struct(inner) = field.data_type() {
            names.extend(listed_fields(inner, &format!("{name}.")));
        } else {
            let own = column_names(&Schema::new([field.clone()]));
            let inner = own.iter().filter(|own| *own != field.name());
            names.extend(inner.map(|own| format!("{parent}{own}")));
        }
    }
    names
}

impl SideTable {
    pub fn open(path: &str) -> Result<SideTable, Error> {
        let files = list_files(&[path.to_owned()])?;
        let mut reader = Columns::all(&files)?;
        if reader.rows() == 0 {
            let message = format!("--join {path}: the table has no rows");
            return Err(Error::input(message, "check the job that wrote it"));
        }
        let rows = sample(&mut reader)?;
        let mut names = column_names(&reader.schema);
        for partial in &reader.in_some_files {
            tracing::warn!("--join {path}: passing over {partial:?}, which some of its files lack");
            names.retain(|name| !is_within(name, partial));
        }
        let passed_over = listed_fields(reader.schema.fields(), "");
        for name in &passed_over {
            tracing::warn!("--join {path}: passing over {name:?}, which lies in a list of structs");
        }
        names.retain(|name| !passed_over.contains(name));
        Ok(SideTable {
            path: path.into(),
            name: table_name(path).into(),
            columns: names.iter().map(|name| Column::new(&rows, name)).collect(),
            passed_over,
            row_values: reader.row_values,
            files,
            whole_columns: RefCell::default(),
        })
    }

    pub fn column(&self, name: &str) -> &Column {
        let found = self.columns.iter().find(|column| column.name() == name);
        found.expect("a key is made of the table's columns")
    }

    /// The columns that can be a part of a key.
    pub fn id_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.has_ids() && !column.is_list)
    }

    /// Each row's id, or for a time that has none, its bits.
    pub fn whole(&self, name: &str) -> Result<Values, Error> {
        if let Some(values) = self.whole_columns.borrow().get(name) {
            return Ok(values.clone());
        }
        let has_ids = self.column(name).has_ids();
        let mut reader = Columns::named(&self.files, &[name.to_owned()], "--join")?;
        let mut values = Vec::new();
        while let Some(rows) = reader.next(BLOCK_ROWS)? {
            let raw = RawColumn::of(&rows, name)?;
            let bits = |numbers: Vec<Option<f64>>| {
                numbers.into_iter().map(|number| number.map(f64::to_bits)).collect()
            };
            let ids = if has_ids { raw.ids() } else { None };
            let block = ids.or_else(|| raw.numbers().map(bits));
            values.extend(block.unwrap_or_else(|| vec![None; rows.num_rows()]));
        }
        let values = Rc::new(values);
        self.whole_columns.borrow_mut().insert(name.into(), values.clone());
        Ok(values)
    }

    /// Each row's key, made of these columns.
    pub fn keys(&self, names: &[&str]) -> Result<Vec<Option<u64>>, Error> {
        let parts = names.iter().map(|name| self.whole(name)).collect::<Result<Vec<_>, _>>()?;
        let parts: Vec<_> = parts.iter().map(|part| part.as_slice()).collect();
        Ok(combined(&parts))
    }

    /// The first row whose key an earlier row has.
    pub fn first_repeat(&self, names: &[&str]) -> Result<Option<usize>, Error> {
        let mut seen = AHashSet::new();
        let keys = self.keys(names)?;
        Ok(keys.into_iter().position(|key| key.is_some_and(|key| !seen.insert(key))))
    }

    pub fn is_unique(&self, names: &[&str]) -> Result<bool, Error> {
        // The sample saves reading most columns.
        if let [only] = names
            && self.column(only).repeats()
        {
            return Ok(false);
        }
        Ok(self.first_repeat(names)?.is_none())
    }

    /// One row's values in these columns, for a message.
    pub fn shown(&self, names: &[&str], row: usize) -> Result<String, Error> {
        let mut values = Vec::new();
        for &name in names {
            let mut reader = Columns::named(&self.files, &[name.to_owned()], "--join")?;
            reader.seek(row as u64);
            let texts = RawColumn::of(&reader.take(1)?, name)?.texts();
            let text = texts.as_ref().and_then(|texts| texts.iter().next().flatten());
            values.push(format!("{name} = {}", crate::error::shown(text.unwrap_or_default())));
        }
        Ok(values.join(", "))
    }
}
