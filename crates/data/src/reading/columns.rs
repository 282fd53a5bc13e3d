//! Columns as they are, in one type whichever file they come from.

use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use xdl_spec::nearest;

use super::footer::Footer;
use super::reader::Reader;
use crate::error::Error;
use crate::files::ListedFile;
use crate::values::{
    Indexed, Rows, StateMark, cast, is_padded, is_uuid, uuids_as_text, with_nulls_of,
};

const BLOCK_ROWS: usize = 8192;
const SAMPLE_STRETCHES: u64 = 16;

/// Reads some files' rows in order.
pub struct Columns {
    pub schema: SchemaRef,
    /// About how many values a row has, with each of a list counted.
    pub row_values: u64,
    /// The columns that not every file has.
    pub in_some_files: Vec<String>,
    /// The columns that some file has from a folder such as `hour=07`.
    pub(crate) from_padded_folders: Vec<String>,
    /// Each with its number of rows.
    files: Vec<(ListedFile, u64)>,
    /// The file of the next row.
    next_file: usize,
    /// The next row, counted from that file's start.
    next_row: u64,
    reader: Option<Reader>,
}

impl Columns {
    /// Every column of any file, with UUIDs as text. One that a file lacks is null there.
    pub fn all(files: &[ListedFile]) -> Result<Columns, Error> {
        let mut all = Columns::open(files, |footer| Ok(footer.top_names()))?;
        let fields = all.schema.fields().iter().map(|field| {
            if is_uuid(field) {
                Field::new(field.name(), DataType::Utf8, true)
            } else {
                Field::clone(field)
            }
        });
        all.schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(all)
    }

    /// Those that a `flag` or a key of the model file names, which every file must have.
    pub fn named(files: &[ListedFile], names: &[String], flag: &str) -> Result<Columns, Error> {
        Columns::open(files, |footer| {
            let Some(missing) = names.iter().find(|name| !footer.has(name)) else {
                return Ok(names.to_vec());
            };
            let all = footer.column_names();
            let help = nearest(missing, all.iter().map(String::as_str)).map_or(
                format!("it has {all:?}"),
                |near| {
                    if flag.starts_with("--") {
                        format!("it has \"{near}\" among others; {flag} takes one column at a time")
                    } else {
                        format!("it has \"{near}\"")
                    }
                },
            );
            Err(Error::in_file(
                &footer.path,
                format!("has no column \"{missing}\" for {flag}"),
                help,
            ))
        })
    }

    fn open(
        paths: &[ListedFile],
        names: impl Fn(&Footer) -> Result<Vec<String>, Error>,
    ) -> Result<Columns, Error> {
        let mut fields = Vec::<Field>::new();
        let mut files = Vec::new();
        let mut row_values = 1;
        let mut from_padded_folders = Vec::new();
        let mut counts = ahash::AHashMap::<String, usize>::new();
        let mut places = ahash::AHashMap::<String, usize>::new();
        for file in paths {
            let footer = Footer::open(file)?;
            let path = &*file.path;
            if footer.rows() == 0 {
                continue;
            }
            let names = names(&footer)?;
            let values = footer
                .groups()
                .flat_map(|(_, group)| group.columns())
                .map(|column| column.num_values().max(0) as u64);
            row_values = row_values.max(values.fold(0, u64::saturating_add) / footer.rows());
            files.push((file.clone(), footer.rows()));
            let empty = footer.read(&names, 0..0, 1)?.next(0)?;
            let empty = Indexed::new(&empty);
            for name in names {
                let (stored, _) = find(&empty, &name)
                    .ok_or_else(|| unusable(path, &name, "it lies inside a list"))?;
                let own = stored.data_type();
                if is_padded(&stored) {
                    from_padded_folders.push(name.clone());
                }
                *counts.entry(name.clone()).or_default() += 1;
                let place = *places.entry(name.clone()).or_insert(fields.len());
                match fields.get_mut(place) {
                    None if is_uuid(&stored) || StateMark::of(&stored).is_some() => {
                        fields.push(Field::clone(&stored).with_name(name).with_nullable(true))
                    }
                    None => fields.push(Field::new(name, own.clone(), true)),
                    Some(field) => {
                        let why = || {
                            format!(
                                "it holds {own} here and {} in an earlier file",
                                field.data_type()
                            )
                        };
                        let both = common_type(field.data_type(), own)
                            .ok_or_else(|| unusable(path, &name, &why()))?;
                        if both != *field.data_type() {
                            *field = Field::new(name, both, true);
                        }
                    }
                }
            }
        }
        let in_some_files = counts
            .into_iter()
            .filter(|(_, count)| *count < files.len())
            .map(|(name, _)| name)
            .collect();
        Ok(Columns {
            in_some_files,
            from_padded_folders,
            schema: Arc::new(Schema::new(fields)),
            row_values,
            files,
            next_file: 0,
            next_row: 0,
            reader: None,
        })
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|(_, rows)| rows).sum()
    }

    /// A reader of one of its columns, from the first row on.
    pub(crate) fn only(&self, column: &str) -> Columns {
        let fields = self.schema.fields().iter().filter(|field| field.name() == column);
        Columns {
            schema: Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>())),
            row_values: 1,
            in_some_files: Vec::new(),
            from_padded_folders: Vec::new(),
            files: self.files.clone(),
            next_file: 0,
            next_row: 0,
            reader: None,
        }
    }

    /// The file that holds a row which is counted across all files, and the row's place in it.
    pub(crate) fn place_of(&self, mut row: u64) -> (&Path, u64) {
        for (file, rows) in &self.files {
            if row < *rows {
                return (&file.path, row);
            }
            row -= rows;
        }
        (Path::new("the table"), row)
    }

    /// Goes to a row, counted across all files.
    pub fn seek(&mut self, row: u64) {
        self.next_file = 0;
        self.next_row = row;
        self.reader = None;
    }

    /// The next rows: at least one and at most `most`, until there are none.
    pub fn next(&mut self, most: usize) -> Result<Option<RecordBatch>, Error> {
        while let Some(&(_, rows)) = self.files.get(self.next_file)
            && rows <= self.next_row
        {
            self.next_file += 1;
            self.next_row -= rows;
            self.reader = None;
        }
        let Some((file, all)) = self.files.get(self.next_file) else { return Ok(None) };
        let path = &*file.path;
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => {
                let names: Vec<_> =
                    self.schema.fields().iter().map(|field| field.name().clone()).collect();
                none.insert(Footer::open(file)?.read(&names, self.next_row..*all, BLOCK_ROWS)?)
            }
        };
        let rows = reader.next(most as u64)?;
        self.next_row += rows.num_rows() as u64;
        let indexed = Indexed::new(&rows);
        let column = |field: &Arc<Field>| {
            let Some((stored, mut values)) = find(&indexed, field.name()) else {
                return Ok(new_null_array(field.data_type(), rows.num_rows()));
            };
            if is_uuid(&stored) && field.data_type().is_string() {
                values = uuids_as_text(&values)
                    .map_err(|fault| unusable(path, field.name(), &fault.message))?;
            }
            let common = cast(&values, field.data_type())
                .map_err(|fault| unusable(path, field.name(), &fault.message))?;
            let is_rounded = values.data_type().is_integer()
                && field.data_type().is_floating()
                && cast(&common, values.data_type()).ok().as_ref() != Some(&values);
            if is_rounded {
                return Err(unusable(
                    path,
                    field.name(),
                    "another file holds floats, which would round this one's integers",
                ));
            }
            Ok(common)
        };
        let columns = self.schema.fields().iter().map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(Some(
            RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
                .expect("cast to the schema"),
        ))
    }

    /// The next `rows` rows in one block, or as many as are left.
    pub fn take(&mut self, rows: usize) -> Result<RecordBatch, Error> {
        in_one_block(&self.schema.clone(), rows, |left| self.next(left))
    }

    /// All rows if there are no more than `most`, and otherwise evenly spread stretches, since files
    /// are sorted. The next row is then the first again.
    pub fn sample(&mut self, most: u64) -> Result<RecordBatch, Error> {
        let all = self.rows();
        let stretches = if all <= most { 1 } else { SAMPLE_STRETCHES };
        let mut blocks = Vec::new();
        for stretch in 0..stretches {
            self.seek(all / stretches * stretch);
            blocks.push(self.take((most / stretches) as usize)?);
        }
        self.seek(0);
        concatenated(&self.schema, &blocks)
    }
}

/// Up to `rows` rows in one block. `next` gives at most so many rows, until there are none.
pub(crate) fn in_one_block(
    schema: &SchemaRef,
    rows: usize,
    mut next: impl FnMut(usize) -> Result<Option<RecordBatch>, Error>,
) -> Result<RecordBatch, Error> {
    let mut blocks = Vec::new();
    let mut left = rows;
    while left > 0
        && let Some(block) = next(left)?
    {
        left -= block.num_rows();
        blocks.push(block);
    }
    concatenated(schema, &blocks)
}

fn concatenated(schema: &SchemaRef, blocks: &[RecordBatch]) -> Result<RecordBatch, Error> {
    arrow_select::concat::concat_batches(schema, blocks)
        .map_err(|error| Error::new(error, "write the columns in plainer types"))
}

fn unusable(path: &Path, column: &str, why: &str) -> Error {
    Error::in_file(
        path,
        format!("cannot copy \"{column}\": {why}"),
        "name a whole column, with one type in all files",
    )
}

/// A column, or a struct's field as `a.b`.
fn find(rows: &Indexed, name: &str) -> Option<(FieldRef, ArrayRef)> {
    if let Some((at, None)) = rows.locate(name) {
        let batch = rows.batch();
        return Some((batch.schema_ref().fields()[at].clone(), batch.column(at).clone()));
    }
    let (parent, name) = name.rsplit_once('.')?;
    let (_, parent) = find(rows, parent)?;
    let (at, field) = parent.as_struct_opt()?.fields().find(name)?;
    Some((field.clone(), with_nulls_of(&parent, parent.as_struct().column(at)).ok()?))
}

fn name(field: &FieldRef) -> &String {
    field.name()
}

fn common_field(a: &Field, b: &Field) -> Option<Field> {
    let kind = common_type(a.data_type(), b.data_type())?;
    Some(Field::new(a.name(), kind, a.is_nullable() || b.is_nullable()))
}

/// A type that holds the values of both.
pub(crate) fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => {
            common_type(values, other)?
        }
        (
            List(a) | LargeList(a) | FixedSizeList(a, _) | ListView(a) | LargeListView(a),
            List(b) | LargeList(b) | FixedSizeList(b, _) | ListView(b) | LargeListView(b),
        ) => DataType::new_list(common_type(a.data_type(), b.data_type())?, true),
        (Struct(a), Struct(b)) if a.iter().map(name).eq(b.iter().map(name)) => {
            Struct(a.iter().zip(b).map(|(a, b)| common_field(a, b)).collect::<Option<_>>()?)
        }
        (Map(a, _), Map(b, _)) => {
            let (Struct(own), Struct(other)) = (a.data_type(), b.data_type()) else { return None };
            let both = own.iter().zip(other).map(|(a, b)| common_field(a, b));
            let entries = Struct(both.collect::<Option<_>>()?);
            Map(Arc::new(Field::clone(a).with_data_type(entries)), false)
        }
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => Binary,
        (Date32 | Date64, Date32 | Date64) => Date32,
        (Boolean, other) | (other, Boolean) if other.is_numeric() => other.clone(),
        // Nanoseconds cannot hold every year. A time without a zone is in UTC, as in training.
        (Timestamp(a, a_zone), Timestamp(b, b_zone)) => {
            let unit = *a.max(b).min(&TimeUnit::Microsecond);
            Timestamp(unit, (a_zone.is_some() || b_zone.is_some()).then(|| "+00:00".into()))
        }
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => UInt64,
        (UInt64, other) | (other, UInt64) if other.is_integer() => Decimal128(20, 0),
        _ if a.is_integer() && b.is_integer() => Int64,
        _ if a.is_numeric() && b.is_numeric() => Float64,
        (text, other) | (other, text) if text.is_string() && !other.is_nested() => Utf8,
        _ => return None,
    })
}
