//! What the two passes have in common: each takes the cells of one row after another.

use super::cell::{Cell, Shape};
use super::fault::Fault;
use super::records::Separator;
use crate::Error;

/// Takes what a reader finds. A column that gets nothing in a row is null there.
pub(super) trait Sink {
    const IS_FIRST_PASS: bool = false;

    fn record_separator(&mut self, _: &Separator) {}

    fn put(&mut self, column: usize, shape: Shape, cells: &[Cell]) -> Result<(), Fault>;
    fn end_row(&mut self) -> Result<(), Error>;
}
