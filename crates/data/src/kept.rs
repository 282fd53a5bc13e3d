//! Columns that are copied beside the scores, in one type whichever file they come from.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field};
use xdl_spec::nearest;

use crate::cells::with_nulls_of;
use crate::reader::{Footer, Reader};
use crate::values::cast;
use crate::{Error, Plan};

const BLOCK_ROWS: usize = 4096;

/// Reads some columns of a plan's files, in order.
pub struct Kept {
    plan: Arc<Plan>,
    columns: Vec<String>,
    pub fields: Vec<Field>,
    next_file: usize,
    reader: Option<Reader>,
}

impl Kept {
    pub fn new(plan: Arc<Plan>, columns: &[String]) -> Result<Kept, Error> {
        let once =
            columns.iter().enumerate().filter(|(at, column)| !columns[..*at].contains(column));
        let columns: &Vec<String> = &once.map(|(_, column)| column.clone()).collect();
        let mut kinds = vec![DataType::Null; columns.len()];
        for file in plan.files.iter().filter(|file| file.rows > 0 && !columns.is_empty()) {
            let footer = Footer::open(&file.path)?;
            if let Some(missing) = columns.iter().find(|column| !footer.has(column)) {
                let names = footer.column_names();
                let help = nearest(missing, names.iter().map(String::as_str)).map_or(
                    format!("it has {names:?}"),
                    |near| {
                        format!("it has \"{near}\" among others; give --keep once for each column")
                    },
                );
                return Err(Error::in_file(
                    &file.path,
                    format!("has no column \"{missing}\" to keep"),
                    help,
                ));
            }
            let empty = footer.read(columns, 0..0, 1)?.next(0)?;
            for (kind, column) in kinds.iter_mut().zip(columns) {
                let unusable = |why: String| {
                    Error::in_file(
                        &file.path,
                        format!("cannot keep \"{column}\": {why}"),
                        "leave it out of --keep",
                    )
                };
                let other =
                    find(&empty, column).ok_or_else(|| unusable("it lies inside a list".into()))?;
                *kind = common_type(kind, other.data_type()).ok_or_else(|| {
                    unusable(format!(
                        "it holds {} here and {kind} in an earlier file",
                        other.data_type()
                    ))
                })?;
            }
        }
        let fields =
            columns.iter().zip(kinds).map(|(name, kind)| Field::new(name, kind, true)).collect();
        Ok(Kept { plan, columns: columns.to_vec(), fields, next_file: 0, reader: None })
    }

    /// The next rows of each column: at least one, and at most `most`.
    pub fn next(&mut self, most: usize) -> Result<(usize, Vec<ArrayRef>), Error> {
        if self.columns.is_empty() {
            return Ok((most, Vec::new()));
        }
        let reader = loop {
            match &mut self.reader {
                Some(reader) if !reader.rows.is_empty() => break reader,
                _ => {
                    let file = &self.plan.files[self.next_file];
                    self.reader = Some(Footer::open(&file.path)?.read(
                        &self.columns,
                        0..file.rows,
                        BLOCK_ROWS,
                    )?);
                    self.next_file += 1;
                }
            }
        };
        let rows = reader.next(most as u64)?;
        let columns = self.fields.iter().map(|field| {
            let failed = |why: &str| {
                Error::in_file(
                    &reader.path,
                    format!("cannot keep \"{}\": {why}", field.name()),
                    "give it one type in all files",
                )
            };
            let values = find(&rows, field.name()).ok_or_else(|| failed("it has gone"))?;
            let common =
                cast(&values, field.data_type()).map_err(|fault| failed(&fault.message))?;
            let is_rounded = values.data_type().is_integer()
                && field.data_type().is_floating()
                && cast(&common, values.data_type()).ok().as_ref() != Some(&values);
            if is_rounded {
                Err(failed("another file holds floats, which would round this one's integers"))
            } else {
                Ok(common)
            }
        });
        Ok((rows.num_rows(), columns.collect::<Result<_, _>>()?))
    }
}

/// A column, or a struct's field as `a.b`.
fn find(rows: &RecordBatch, name: &str) -> Option<ArrayRef> {
    rows.column_by_name(name).cloned().or_else(|| {
        let (parent, field) = name.rsplit_once('.')?;
        let parent = find(rows, parent)?;
        with_nulls_of(&parent, parent.as_struct_opt()?.column_by_name(field)?).ok()
    })
}

/// A type that holds the values of both.
fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => {
            common_type(values, other)?
        }
        (
            List(a) | LargeList(a) | FixedSizeList(a, _),
            List(b) | LargeList(b) | FixedSizeList(b, _),
        ) => DataType::new_list(common_type(a.data_type(), b.data_type())?, true),
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => UInt64,
        (UInt64, other) | (other, UInt64) if other.is_integer() => Decimal128(20, 0),
        _ if a.is_integer() && b.is_integer() => Int64,
        _ if a.is_numeric() && b.is_numeric() => Float64,
        (text, other) | (other, text) if text.is_string() && !other.is_nested() => Utf8,
        _ => return None,
    })
}
