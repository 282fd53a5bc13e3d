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
