//! The time between two columns.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array};

use crate::values::{MICROSECOND, SECOND, Time, in_microseconds};

/// `to` minus `from`, in units of so many seconds. It is null where either is.
pub(super) fn elapsed(from: &[Option<Time>], to: &[Option<Time>], unit_seconds: u32) -> ArrayRef {
    let unit_microseconds = (Time::from(unit_seconds) * SECOND / MICROSECOND) as f64;
    let difference = |(from, to): (&Option<Time>, &Option<Time>)| {
        let microseconds = in_microseconds((*to)?) - in_microseconds((*from)?);
        Some(microseconds as f64 / unit_microseconds)
    };
    Arc::new(Float64Array::from_iter(from.iter().zip(to).map(difference)))
}
