//! Named columns of some files, some of which may come from side tables.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};

use super::tables::Joins;
use crate::error::Error;
use crate::files::ListedFile;
use crate::reading::{Columns, Footer, Reader, in_one_block};

const BLOCK_ROWS: usize = 8192;

/// Reads as [`Columns`] does, with values as the side tables' files have them.
pub struct JoinedColumns {
    pub schema: SchemaRef,
    /// The columns that the files have.
    own: Columns,
    made: Option<MadeColumns>,
}

/// The columns that joins make. Their keys are read as the encoder reads them.
struct MadeColumns {
    names: Vec<String>,
    joins: Joins,
    /// The files that are still to come, the next one last.
    files: Vec<ListedFile>,
    reader: Option<Reader>,
}

fn plainer(error: ArrowError) -> Error {
    Error::new(error, "write the columns in plainer types")
}

/// The first of the files that has rows, and lacks the column.
fn first_without<'a>(
    files: &'a [ListedFile],
    column: &str,
) -> Result<Option<&'a ListedFile>, Error> {
    for file in files {
        let footer = Footer::open(file)?;
        if footer.rows() > 0 && !footer.has(column) {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

impl MadeColumns {
    fn open(&self, file: &ListedFile) -> Result<Reader, Error> {
        let footer = Footer::open(file)?;
        let is_wanted = |name: &str| self.names.iter().any(|own| own == name);
        let mut columns = self.names.clone();
        for routed in self.joins.route(&is_wanted, &|name| footer.has(name)) {
            let is_missing = |name: &&String| !footer.has(name) && !self.joins.makes(name);
            if let Some(missing) = routed.step.inputs.iter().find(is_missing) {
                let message = format!("has no column \"{missing}\" for {}", routed.step.entry);
                return Err(Error::in_file(&file.path, message, "name a column of the data"));
            }
            columns.extend(self.joins.columns_read_by(&routed).cloned());
        }
        columns.sort_unstable();
        columns.dedup();
        let rows = 0..footer.rows();
        footer.read(&columns, rows, BLOCK_ROWS)
    }

    fn join(&self, rows: &RecordBatch) -> Result<RecordBatch, Error> {
        self.joins.add_wanted(rows, &|name| self.names.iter().any(|own| own == name))
    }

    fn next(&mut self, most: usize) -> Result<Option<RecordBatch>, Error> {
        loop {
            if let Some(reader) = self.reader.as_mut().filter(|reader| !reader.rows.is_empty()) {
                let rows = reader.next(most as u64)?;
                return self.join(&rows).map(Some);
            }
            let Some(file) = self.files.pop() else { return Ok(None) };
            if Footer::open(&file)?.rows() > 0 {
                self.reader = Some(self.open(&file)?);
            }
        }
    }
}

impl JoinedColumns {
    /// Those that the command line's `flag` names. Every file must have each that no join makes.
    pub fn named(
        files: &[ListedFile],
        names: &[String],
        flag: &str,
        joins: &Joins,
    ) -> Result<JoinedColumns, Error> {
        let mut made_names = Vec::new();
        let mut first = None;
        for name in names.iter().filter(|name| joins.makes(name)) {
            if let Some(file) = first_without(files, name)? {
                made_names.push(name.clone());
                first.get_or_insert(file);
            }
        }
        let own_names: Vec<_> =
            names.iter().filter(|name| !made_names.contains(name)).cloned().collect();
        let own = Columns::named(files, &own_names, flag)?;
        let Some(first) = first else {
            return Ok(JoinedColumns { schema: own.schema.clone(), own, made: None });
        };

        let files = files.iter().rev().cloned().collect();
        let made =
            MadeColumns { names: made_names, joins: joins.unconverted(), files, reader: None };
        let no_rows = made.join(&made.open(first)?.next(1)?.slice(0, 0))?;
        let mut fields = Vec::<Field>::new();
        for name in names {
            let schema = if made.names.contains(name) { no_rows.schema_ref() } else { &own.schema };
            let field = schema.field_with_name(name).map_err(plainer)?;
            if !fields.iter().any(|known| known.name() == name) {
                fields.push(field.clone().with_nullable(true));
            }
        }
        Ok(JoinedColumns { schema: Arc::new(Schema::new(fields)), own, made: Some(made) })
    }

    /// The next rows: at least one and at most `most`, until there are none.
    pub fn next(&mut self, most: usize) -> Result<Option<RecordBatch>, Error> {
        let Some(made) = &mut self.made else { return self.own.next(most) };
        let Some(joined) = made.next(most)? else { return Ok(None) };
        let mut own = joined.clone();
        if !self.own.schema.fields().is_empty() {
            own = self.own.take(joined.num_rows())?;
        }
        let mut columns: Vec<ArrayRef> = Vec::new();
        for field in self.schema.fields() {
            let rows = if made.names.contains(field.name()) { &joined } else { &own };
            let at = rows.schema_ref().index_of(field.name()).map_err(plainer)?;
            columns.push(arrow_cast::cast(rows.column(at), field.data_type()).map_err(plainer)?);
        }
        RecordBatch::try_new(self.schema.clone(), columns).map(Some).map_err(plainer)
    }

    /// The next `rows` rows in one block, or as many as are left.
    pub fn take(&mut self, rows: usize) -> Result<RecordBatch, Error> {
        in_one_block(&self.schema.clone(), rows, |left| self.next(left))
    }
}
