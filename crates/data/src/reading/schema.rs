//! A Parquet file's columns as Arrow types, and which leaves hold each.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{LogicalType, Type};
use parquet::errors::Result;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescPtr;

use crate::values::{EXTENSION_KEY, UNKNOWN_TYPE_KEY, UUID_EXTENSION};

pub(crate) struct FileSchema {
    /// The types to decode to.
    pub fields: Fields,
    /// For each column, and each field `a.b` of a struct.
    leaves: AHashMap<String, Range<usize>>,
}

impl FileSchema {
    pub fn new(file: &FileMetaData) -> Result<FileSchema> {
        let stored = file.schema_descr();
        // The writer's Arrow types are only a hint, and one of them must not cost the whole file.
        let hinted = parquet_to_arrow_schema(stored, file.key_value_metadata());
        let mut corrector =
            TypeCorrector { leaves: stored.columns().iter(), lacks_hint: hinted.is_err() };
        let schema = hinted.or_else(|_| parquet_to_arrow_schema(stored, None))?;
        let fields: Fields = schema.fields().iter().map(|field| corrector.field(field)).collect();

        let mut leaves = AHashMap::with_capacity(fields.len());
        let mut first = 0;
        for field in &fields {
            let end = index(field.name(), field.data_type(), first, &mut leaves);
            // A column with a dot in its name goes before a struct's field.
            leaves.insert(field.name().clone(), first..end);
            first = end;
        }
        Ok(FileSchema { fields, leaves })
    }

    /// None if there is no such column.
    pub fn leaves(&self, column: &str) -> Range<usize> {
        self.leaves.get(column).cloned().unwrap_or_default()
    }

    /// The columns, with each struct's fields in its place.
    pub fn names(&self) -> Vec<String> {
        fn add(names: &mut Vec<String>, name: String, kind: &DataType) {
            match (kind, item(kind)) {
                (DataType::Struct(fields), _) => {
                    for field in fields {
                        add(names, format!("{name}.{}", field.name()), field.data_type());
                    }
                }
                (_, Some(item)) => add(names, name, item.data_type()),
                _ => names.push(name),
            }
        }
        let mut names = Vec::new();
        for field in &self.fields {
            add(&mut names, field.name().clone(), field.data_type());
        }
        names
    }
}

fn item(kind: &DataType) -> Option<&FieldRef> {
    match kind {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// Notes the leaves of the struct fields within `name`, which begin at `first`, and returns their
/// end. A list adds no name, and a map is read only whole.
fn index(
    name: &str,
    kind: &DataType,
    first: usize,
    leaves: &mut AHashMap<String, Range<usize>>,
) -> usize {
    match (kind, item(kind)) {
        (DataType::Struct(fields), _) => fields.iter().fold(first, |first, field| {
            let name = format!("{name}.{}", field.name());
            let end = index(&name, field.data_type(), first, leaves);
            leaves.entry(name).or_insert(first..end);
            end
        }),
        (DataType::Map(entries, _), _) => {
            index(name, entries.data_type(), first, &mut AHashMap::new())
        }
        (_, Some(item)) => index(name, item.data_type(), first, leaves),
        _ => first + 1,
    }
}

/// Puts right the types that would lose or misread values. It meets the leaves in their order.
struct TypeCorrector<'a> {
    leaves: std::slice::Iter<'a, ColumnDescPtr>,
    lacks_hint: bool,
}

impl TypeCorrector<'_> {
    fn field(&mut self, field: &FieldRef) -> FieldRef {
        let kind = match field.data_type() {
            DataType::Struct(fields) => {
                DataType::Struct(fields.iter().map(|field| self.field(field)).collect())
            }
            DataType::List(item) => DataType::List(self.field(item)),
            DataType::LargeList(item) => DataType::LargeList(self.field(item)),
            DataType::ListView(item) => DataType::ListView(self.field(item)),
            DataType::LargeListView(item) => DataType::LargeListView(self.field(item)),
            DataType::FixedSizeList(item, size) => DataType::FixedSizeList(self.field(item), *size),
            DataType::Map(entries, is_sorted) => DataType::Map(self.field(entries), *is_sorted),
            _ => return self.leaf(field),
        };
        Arc::new(Field::clone(field).with_data_type(kind))
    }

    fn leaf(&mut self, field: &FieldRef) -> FieldRef {
        let Some(stored) = self.leaves.next() else { return field.clone() };
        let retyped = |kind| Arc::new(Field::clone(field).with_data_type(kind));
        let marked = |key: &str, value: &str| {
            let mark = HashMap::from([(key.to_owned(), value.to_owned())]);
            Arc::new(Field::clone(field).with_metadata(mark))
        };
        match field.data_type() {
            // Nanoseconds reach only from 1677 to 2262, and warehouses write 9999 for "never".
            DataType::Timestamp(_, zone) if stored.physical_type() == Type::INT96 => {
                retyped(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
            }
            // Row groups may have different values, which together overflow a narrow key.
            DataType::Dictionary(key, values) if key.primitive_width() < Some(4) => {
                retyped(DataType::Dictionary(Box::new(DataType::Int32), values.clone()))
            }
            DataType::FixedSizeBinary(16) => match stored.logical_type_ref() {
                Some(LogicalType::Uuid) => marked(EXTENSION_KEY, UUID_EXTENSION),
                None if self.lacks_hint => marked(UNKNOWN_TYPE_KEY, ""),
                _ => field.clone(),
            },
            _ => field.clone(),
        }
    }
}
