//! One version of a table: all that is needed to read its files without its log.

use std::path::{Path, PathBuf};

use arrow_array::{ArrayRef, RecordBatch};
use delta_kernel::{Engine as _, Snapshot};
use parquet::schema::types::SchemaDescriptor;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::entry::Add;
use crate::location::{resolve, root_url};
use crate::schema::{self, Field};
use crate::{Entry, Error, partition, rename, widen};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub root: PathBuf,
    /// The same wherever the table is moved to.
    pub id: String,
    pub version: u64,
    columns: Vec<Field>,
    partition_columns: Vec<String>,
}

impl Table {
    pub(crate) fn new(root: &Path, snapshot: &Snapshot) -> Table {
        let configuration = snapshot.table_configuration();
        Table {
            root: root.to_owned(),
            id: configuration.metadata().id().to_owned(),
            version: snapshot.version(),
            columns: schema::fields(&snapshot.schema(), configuration.column_mapping_mode()),
            partition_columns: configuration.metadata().partition_columns().to_vec(),
        }
    }

    fn partitioning(&self) -> impl Iterator<Item = &Field> {
        let column = |name: &String| self.columns.iter().find(|column| column.name == *name);
        self.partition_columns.iter().filter_map(column)
    }

    pub(crate) fn entry(&self, mut add: Add) -> Result<Entry, Error> {
        let mut partition = Vec::new();
        for column in self.partitioning() {
            let value = add.partition_values.remove(&column.stored_name).flatten();
            // The protocol reads an empty text as null, whatever the type.
            partition.push((column.name.clone(), value.filter(|value| !value.is_empty())));
        }
        Ok(Entry {
            path: resolve(&self.root, &add.path)?,
            bytes: add.size,
            added_ms: add.modification_time,
            partition,
            deletions: add.deletion_vector,
        })
    }

    /// The numbers, within the file and in order, of its rows that are no longer in the table.
    pub fn deleted_rows(&self, entry: &Entry) -> Result<Vec<u64>, Error> {
        let Some(vector) = &entry.deletions else { return Ok(Vec::new()) };
        let in_entry = |error| Error::from_kernel(&entry.path, error);
        let descriptor = vector.descriptor().map_err(in_entry)?;
        let path = match descriptor.absolute_path(&root_url()).map_err(in_entry)? {
            Some(url) => resolve(&self.root, url.as_str())?,
            None => entry.path.clone(),
        };
        // The kernel would panic on a vector that is too short for its own header.
        if descriptor.size_in_bytes < 4 {
            return Err(Error::damaged(&path, "a deletion vector is cut short"));
        }
        let storage = Engine::new(&self.root).storage_handler();
        let rows = descriptor.read(storage, &root_url());
        let rows = rows.map_err(|error| Error::from_kernel(&path, error))?;
        if rows.len() != vector.cardinality {
            let found = rows.len();
            let stated = vector.cardinality;
            let what = format!("a deletion vector has {found} rows, and the log says {stated}");
            return Err(Error::damaged(&path, what));
        }
        Ok(rows.into_iter().collect())
    }

    /// A file's schema with the table's names: the same leaves in the same order.
    ///
    /// A column that the table has dropped, and a stored copy of a partition column, get a name that
    /// starts with `'\0'`.
    pub fn logical_schema(&self, stored: &SchemaDescriptor) -> Result<SchemaDescriptor, Error> {
        let is_stored = |column: &&Field| !self.partition_columns.contains(&column.name);
        let columns: Vec<&Field> = self.columns.iter().filter(is_stored).collect();
        rename::schema(stored, &columns).map_err(|error| Error::damaged(&self.root, error))
    }

    /// Rows that were read under [`Table::logical_schema`], with each column whose type the table has
    /// widened since the file was written in its present type.
    pub fn widen(&self, rows: RecordBatch) -> Result<RecordBatch, Error> {
        widen::batch(rows, &self.columns).map_err(|error| Error::damaged(&self.root, error))
    }

    /// The top-level names, partition columns included.
    pub fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// Whether the table has this column, or the field `a.b` of a struct. An older file may lack it.
    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|field| field.has(column))
    }

    /// A partition column's value `rows` times, in its declared type. `None` for any other column.
    pub fn partition_column(
        &self,
        entry: &Entry,
        column: &str,
        rows: usize,
    ) -> Result<Option<ArrayRef>, Error> {
        let Some(field) = self.partitioning().find(|field| field.name == column) else {
            return Ok(None);
        };
        let value = entry.partition.iter().find(|(name, _)| name == column);
        let value = value.and_then(|(_, value)| value.as_deref());
        let array = partition::repeat(&field.kind, value, rows).map_err(|error| {
            Error::damaged(&entry.path, format!("partition column {column:?}: {error}"))
        })?;
        Ok(Some(array))
    }
}
