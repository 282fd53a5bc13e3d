//! Free text and JSON inside a message.

use xdl_rpc::{Invalid, require};

const TEXT_BYTES: usize = 1 << 20;

pub(super) fn read_text(text: String) -> Result<String, Invalid> {
    require(text.len() <= TEXT_BYTES, "a text is too long")?;
    Ok(text)
}

pub(super) fn read_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    serde_json::from_str(text).map_err(|error| format!("its JSON does not read: {error}"))
}
