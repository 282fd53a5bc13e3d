//! Type widening: an older file's columns in the types that the table has now.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, Schema, TimeUnit};
use delta_kernel::schema::{DataType as Declared, PrimitiveType};

use crate::schema::{Field, Kind};

pub(crate) fn batch(rows: RecordBatch, columns: &[Field]) -> Result<RecordBatch, ArrowError> {
    let fields = members(rows.schema_ref().fields(), columns);
    if fields == *rows.schema_ref().fields() {
        return Ok(rows);
    }
    let pairs = rows.columns().iter().zip(&fields);
    let arrays = pairs.map(|(array, field)| arrow_cast::cast(array, field.data_type()));
    let arrays = arrays.collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)
}

fn members(stored: &Fields, fields: &[Field]) -> Fields {
    let member = |stored: &FieldRef| match fields.iter().find(|own| own.name == *stored.name()) {
        Some(field) => widened(stored, &field.kind, field.is_widened),
        None => stored.clone(),
    };
    stored.iter().map(member).collect()
}

/// A change to a list's or a map's items is recorded on the nearest field, and `is_widened` passes it on.
fn widened(stored: &FieldRef, kind: &Kind, is_widened: bool) -> FieldRef {
    let data_type = match (stored.data_type(), kind) {
        (DataType::Struct(inner), Kind::Struct(fields)) => DataType::Struct(members(inner, fields)),
        (DataType::List(item), Kind::List(kind)) => DataType::List(widened(item, kind, is_widened)),
        (DataType::Map(pairs, is_sorted), Kind::Map(key, value)) => {
            let DataType::Struct(both) = pairs.data_type() else { return stored.clone() };
            let both = both.iter().zip([key, value]);
            let both = both.map(|(half, kind)| widened(half, kind, is_widened)).collect();
            DataType::Map(with_type(pairs, DataType::Struct(both)), *is_sorted)
        }
        (_, Kind::Leaf(Declared::Primitive(declared))) if is_widened => match target(declared) {
            Some(wide) => wide,
            None => return stored.clone(),
        },
        _ => return stored.clone(),
    };
    with_type(stored, data_type)
}

fn with_type(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// `None` for a type that nothing widens to.
fn target(declared: &PrimitiveType) -> Option<DataType> {
    match declared {
        PrimitiveType::Short => Some(DataType::Int16),
        PrimitiveType::Integer => Some(DataType::Int32),
        PrimitiveType::Long => Some(DataType::Int64),
        PrimitiveType::Double => Some(DataType::Float64),
        PrimitiveType::TimestampNtz => Some(DataType::Timestamp(TimeUnit::Microsecond, None)),
        PrimitiveType::Decimal(decimal) => {
            Some(DataType::Decimal128(decimal.precision(), decimal.scale() as i8))
        }
        _ => None,
    }
}
