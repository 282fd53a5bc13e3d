//! Values: what an Arrow column holds, whatever model reads it.
//!
//! `cells.rs` flattens a column of any nesting, and `convert.rs` makes ids or numbers of its
//! values. The other files handle lists, numbers, times and ids that are spelt as text.

mod amounts;
mod budget;
mod cells;
mod column_type;
mod convert;
mod list_text;
mod marks;
mod moments;
mod respelling;
mod spelling;
mod text_lists;
mod time_span;
mod times;

pub use amounts::Amount;
pub(crate) use budget::Budget;
pub(crate) use cells::{Cells, Indexed, Rows, top_column, with_nulls_of};
pub use column_type::{ColumnType, Form, ValueType};
pub(crate) use convert::{Converted, State, cast, ids, is_bytes, not_an_id, number, numbers};
pub use convert::{value_text, without_named_zone};
pub use list_text::{ListItem, ListTextError, parse_list_text};
pub(crate) use marks::{
    EXTENSION_KEY, UNKNOWN_TYPE_KEY, UUID_EXTENSION, is_padded, is_uuid, padded_field,
};
pub use marks::{StateMark, StateVersion};
pub use moments::{DateOrder, Moment, parse_moment, parse_plain_moment};
pub use respelling::{Respelling, TwinSearch, plain_type};
pub(crate) use spelling::uuids_as_text;
pub(crate) use time_span::TimeSpan;
pub(crate) use times::{MICROSECOND, Time, in_microseconds, midnight_of};
pub use times::{SECOND, Written, date_of_digits, is_placeholder, spells_date, written_times};
