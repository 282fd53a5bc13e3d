//! Marks on an Arrow field that say more about its values than its type does.

use std::collections::HashMap;

use arrow_schema::{DataType, Field};
use serde::{Deserialize, Serialize};

/// Arrow's own mark for a type that means more than its bytes, and its name for UUIDs.
pub(crate) const EXTENSION_KEY: &str = "ARROW:extension:name";
pub(crate) const UUID_EXTENSION: &str = "arrow.uuid";
/// Marks bytes whose writer's Arrow type is not known here, such as polars's `Int128`.
pub(crate) const UNKNOWN_TYPE_KEY: &str = "xdl.unknown";
/// Marks a folder's number with the text that it had. Numbers from several folders have no text.
pub(crate) const PADDED_KEY: &str = "xdl.padded";
/// Holds a [`StateMark`], as JSON.
const STATE_KEY: &str = "xdl.state";

pub(crate) fn is_uuid(field: &Field) -> bool {
    field.metadata().get(EXTENSION_KEY).is_some_and(|name| name == UUID_EXTENSION)
        && *field.data_type() == DataType::FixedSizeBinary(16)
}

pub(crate) fn is_unknown(field: &Field) -> bool {
    field.metadata().contains_key(UNKNOWN_TYPE_KEY)
}

pub(crate) fn padded_field(name: &str, text: &str) -> Field {
    let mark = HashMap::from([(PADDED_KEY.to_owned(), text.to_owned())]);
    Field::new(name, DataType::Int64, true).with_metadata(mark)
}

pub(crate) fn is_padded(field: &Field) -> bool {
    field.metadata().contains_key(PADDED_KEY)
}

/// What `xdl sequences` marks `as_of` with in each table of a latest state, and each column that it
/// adds to the rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateMark {
    pub version: StateVersion,
    /// The flags that decide what the column's table holds.
    pub flags: String,
}

/// Tables that were written together have the same, and a later state has a greater one.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct StateVersion {
    /// The log's newest time. With a clock for each user, an update may not change it.
    pub newest: i128,
    pub log_rows: u64,
    pub tables: usize,
}

impl StateMark {
    pub fn of(field: &Field) -> Option<StateMark> {
        serde_json::from_str(field.metadata().get(STATE_KEY)?).ok()
    }

    pub fn on(&self, field: Field) -> Field {
        let text = serde_json::to_string(self).expect("it holds plain values");
        field.with_metadata(HashMap::from([(STATE_KEY.to_owned(), text)]))
    }
}
