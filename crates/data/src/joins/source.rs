//! The files of a side table, and a copy of what a model reads of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema};
use xdl_spec::Lookup;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Error;
use crate::files::{ListedFile, list_files};
use crate::output::ParquetFile;
use crate::reading::{Columns, Footer};
use crate::values::padded_field;

/// Tables are read, and kept, in blocks of this many rows.
pub(super) const BLOCK_ROWS: usize = 1 << 16;

type FindFiles = dyn Fn() -> Result<Vec<ListedFile>, Error> + Send + Sync;

/// Where a lookup's rows are.
#[derive(Clone)]
pub struct TableSource {
    /// It is equal for two sources only if the columns that are read hold the same.
    pub digest: String,
    find: Arc<FindFiles>,
}

/// By the lookups' names.
pub type TableSources = BTreeMap<String, TableSource>;

fn hashed(described: &str) -> String {
    format!("{:016x}", xxh3_64(described.as_bytes()))
}

impl TableSource {
    /// The files at the lookup's `path`. They open only while they hold what they do now. Local files
    /// are read through, so that a copy of them has the same digest.
    pub fn at_path(lookup: &Lookup) -> Result<TableSource, Error> {
        TableSource::stamped(lookup, true)
    }

    /// The same without reading the files through. The digest holds only until one is written again.
    pub fn listed(lookup: &Lookup) -> Result<TableSource, Error> {
        TableSource::stamped(lookup, false)
    }

    fn stamped(lookup: &Lookup, is_thorough: bool) -> Result<TableSource, Error> {
        let mut files = list_files(&lookup.files)?;
        let mut described = format!("{:?}", lookup.table_columns());
        for file in &mut files {
            let stamp = Footer::open(file)?.stamp(is_thorough)?;
            let version = stamp.checksum.as_ref().unwrap_or(&stamp.version);
            // A Delta table may have deleted rows of a file that has not changed.
            let table_version = file.table().map(|table| table.version);
            let place = format!("{table_version:?} {:?}", file.partition());
            described += &format!("{} {} {version} {place}", stamp.bytes, stamp.fingerprint);
            file.planned = Some(stamp);
        }
        Ok(TableSource::deferred(hashed(&described), move || Ok(files.clone())))
    }

    /// A source whose files `find` gives, once they are needed.
    pub fn deferred(
        digest: String,
        find: impl Fn() -> Result<Vec<ListedFile>, Error> + Send + Sync + 'static,
    ) -> TableSource {
        TableSource { digest, find: Arc::new(find) }
    }

    /// The files that it stands for now. Its digest tells them from those of any other time.
    pub fn pinned(&self) -> Result<TableSource, Error> {
        let files = self.files()?;
        let stamps: Vec<_> = files.iter().flat_map(|file| &file.planned).collect();
        let versions: Vec<_> =
            stamps.iter().map(|stamp| (&stamp.fingerprint, &stamp.version)).collect();
        let digest = if versions.is_empty() {
            self.digest.clone()
        } else {
            hashed(&format!("{} {versions:?}", self.digest))
        };
        Ok(TableSource::deferred(digest, move || Ok(files.clone())))
    }

    /// A value that changes whenever a file at the lookup's `path` does. It reads none of them.
    pub fn listing_hash(lookup: &Lookup) -> Result<u64, Error> {
        let describe = |file: &ListedFile| {
            let table_version = file.table().map(|table| table.version);
            format!("{:?} {} {} {table_version:?}", file.path, file.bytes, file.version)
        };
        let described: String = list_files(&lookup.files)?.iter().map(describe).collect();
        Ok(xxh3_64(described.as_bytes()))
    }

    pub fn files(&self) -> Result<Vec<ListedFile>, Error> {
        (self.find)()
    }

    /// Reads `columns`, which the lookup of this `entry` names.
    pub(crate) fn open(&self, entry: &str, columns: &[String]) -> Result<Columns, Error> {
        let mut reader = Columns::named(&self.files()?, columns, entry)?;
        if reader.rows() == 0 {
            let fields = columns.iter().map(|name| Field::new(name, DataType::Null, true));
            reader.schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        }
        // The mark keeps "07" the same key as 7, in a copy too.
        let mut fields = reader.schema.fields().to_vec();
        for field in fields.iter_mut().filter(|field| *field.data_type() == DataType::Int64) {
            if reader.from_padded_folders.contains(field.name()) {
                *field = Arc::new(padded_field(field.name(), ""));
            }
        }
        reader.schema = Arc::new(Schema::new(fields));
        Ok(reader)
    }

    /// Writes the columns that `lookup` reads to one Parquet file, and returns its number of rows.
    pub fn copy(&self, lookup: &Lookup, to: &Path) -> Result<u64, Error> {
        let mut reader = self.open(&lookup.entry(), &lookup.table_columns())?;
        let mut file = ParquetFile::create(to, reader.schema.clone())?;
        while let Some(rows) = reader.next(BLOCK_ROWS)? {
            file.write(&rows)?;
        }
        file.finish()?;
        Ok(reader.rows())
    }

    /// Up to `most` rows from the start of the table.
    pub(crate) fn first_rows(&self, lookup: &Lookup, most: usize) -> Result<RecordBatch, Error> {
        self.open(&lookup.entry(), &lookup.value_columns())?.take(most)
    }
}
