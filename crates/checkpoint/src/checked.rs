//! Checksums, and the JSON files that carry their own.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Folder};

pub(crate) fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes))
}

/// JSON objects that carry their own `checksum`. Every format version keeps this rule, so that a
/// damaged version number is not taken for a newer one.
pub trait Checked {
    fn damaged(&self, name: &str, reason: impl Display) -> Error;
    fn write_json(&self, name: &str, object: &impl Serialize) -> Result<(), Error>;
    fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error>;
}

pub(crate) fn with_checksum(mut json: Value) -> String {
    json["checksum"] = checksum(json.to_string().as_bytes()).into();
    format!("{json:#}\n")
}

impl Checked for Folder {
    fn damaged(&self, name: &str, reason: impl Display) -> Error {
        Error::Damaged { path: self.path(name).display().to_string(), reason: reason.to_string() }
    }

    fn write_json(&self, name: &str, object: &impl Serialize) -> Result<(), Error> {
        let json =
            serde_json::to_value(object).map_err(|error| self.failed("write", name, &error))?;
        Ok(self.write(name, with_checksum(json))?)
    }

    fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let Some(bytes) = self.read(name)? else { return Ok(None) };
        let mut json: Map<String, Value> =
            serde_json::from_slice(&bytes).map_err(|error| self.damaged(name, error))?;
        let stated = json.shift_remove("checksum");
        let json = Value::Object(json);
        if stated != Some(checksum(json.to_string().as_bytes()).into()) {
            return Err(self.damaged(name, "its checksum does not match its contents"));
        }
        serde_json::from_value(json).map_err(|error| self.damaged(name, error))
    }
}
