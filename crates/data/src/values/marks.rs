//! Marks on an Arrow field that say more about its values than its type does.

use std::collections::HashMap;

use arrow_schema::{DataType, Field};

/// Arrow's own mark for a type that means more than its bytes, and its name for UUIDs.
pub(crate) const EXTENSION_KEY: &str = "ARROW:extension:name";
pub(crate) const UUID_EXTENSION: &str = "arrow.uuid";
/// Marks bytes whose writer's Arrow type is not known here, such as polars's `Int128`.
pub(crate) const UNKNOWN_TYPE_KEY: &str = "xdl.unknown";
/// Marks a folder's number with the text that it had. Numbers from several folders have no text.
pub(crate) const PADDED_KEY: &str = "xdl.padded";
const STATE_VERSION_KEY: &str = "xdl.state.version";
const STATE_FLAGS_KEY: &str = "xdl.state.flags";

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

/// What `xdl sequences` marks `as_of` with, in each table of a latest state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateMark {
    /// Tables that were written together have the same.
    pub version: String,
    /// The flags that decide what the table's columns mean.
    pub flags: String,
}

impl StateMark {
    pub fn of(field: &Field) -> Option<StateMark> {
        let value = |key: &str| field.metadata().get(key).cloned();
        Some(StateMark { version: value(STATE_VERSION_KEY)?, flags: value(STATE_FLAGS_KEY)? })
    }

    pub fn on(self, field: Field) -> Field {
        let pairs = [(STATE_VERSION_KEY, self.version), (STATE_FLAGS_KEY, self.flags)];
        field.with_metadata(HashMap::from(pairs.map(|(key, value)| (key.to_owned(), value))))
    }
}
