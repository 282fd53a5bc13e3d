//! JSON values as Arrow columns that mean what a file's would, for requests and for messages.
//!
//! A [`Cell`] takes one value straight from the parser into its [`Column`].

mod cell;
mod column;
mod objects;

pub use cell::{Cell, MOST_VALUES};
pub use column::{Column, Value, Values};
pub use objects::{Name, NotStructs, field_of};
