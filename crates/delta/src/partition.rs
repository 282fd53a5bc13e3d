//! A partition value, from the log's text to a column.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int8Array, Int16Array, Int32Array, Int64Array, NullArray, StringArray,
    TimestampMicrosecondArray,
};
use delta_kernel::expressions::Scalar;
use delta_kernel::schema::DataType;

use crate::schema::Kind;

pub(crate) fn repeat(
    kind: &Kind,
    text: Option<&str>,
    rows: usize,
) -> Result<ArrayRef, Box<dyn std::error::Error>> {
    let Some(text) = text else { return Ok(Arc::new(NullArray::new(rows))) };
    let Kind::Leaf(DataType::Primitive(declared)) = kind else {
        return Err("its type is a nested one".into());
    };
    Ok(match declared.parse_scalar(text)? {
        Scalar::Null(_) => Arc::new(NullArray::new(rows)),
        Scalar::String(value) => Arc::new(StringArray::from_iter_values(repeat_n(&value, rows))),
        Scalar::Binary(value) => Arc::new(BinaryArray::from_iter_values(repeat_n(&value, rows))),
        Scalar::Boolean(value) => Arc::new(BooleanArray::from(vec![value; rows])),
        Scalar::Byte(value) => Arc::new(Int8Array::from_value(value, rows)),
        Scalar::Short(value) => Arc::new(Int16Array::from_value(value, rows)),
        Scalar::Integer(value) => Arc::new(Int32Array::from_value(value, rows)),
        Scalar::Long(value) => Arc::new(Int64Array::from_value(value, rows)),
        Scalar::Float(value) => Arc::new(Float32Array::from_value(value, rows)),
        Scalar::Double(value) => Arc::new(Float64Array::from_value(value, rows)),
        Scalar::Date(days) => Arc::new(Date32Array::from_value(days, rows)),
        Scalar::Timestamp(micros) => {
            Arc::new(TimestampMicrosecondArray::from_value(micros, rows).with_timezone("UTC"))
        }
        Scalar::TimestampNtz(micros) => {
            Arc::new(TimestampMicrosecondArray::from_value(micros, rows))
        }
        Scalar::Decimal(value) => {
            let digits = Decimal128Array::from_value(value.bits(), rows);
            Arc::new(digits.with_precision_and_scale(value.precision(), value.scale() as i8)?)
        }
        _ => return Err(format!("xdl reads no column of the type {declared}").into()),
    })
}
