//! The values that have two spellings: a UUID and its text, and `07` and 7.

use std::sync::Arc;

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_schema::DataType;
use uuid::Uuid;
use xdl_batch::id::{Spelling, padded_integer};

use super::cells::Cells;
use super::convert::{cast, is_bytes};
use super::marks::{PADDED_KEY, is_padded, is_uuid};
use crate::error::Fault;

/// Each value as `rewrite` gives it, or else as it is.
fn rewritten(
    values: &ArrayRef,
    rewrite: impl Fn(&[u8], &mut [u8; 36]) -> Option<usize>,
) -> Result<ArrayRef, Fault> {
    let values = cast(values, &DataType::LargeBinary)?;
    let mut out = LargeBinaryBuilder::with_capacity(values.len(), 0);
    let mut buffer = [0; 36];
    for value in values.as_binary::<i64>() {
        match value.and_then(|bytes| rewrite(bytes, &mut buffer)) {
            Some(length) => out.append_value(&buffer[..length]),
            None => out.append_option(value),
        }
    }
    Ok(Arc::new(out.finish()))
}

/// In lower case, with hyphens. Values that are not text may be its 16 bytes.
fn uuid_text(values: &ArrayRef, is_text: bool) -> Result<ArrayRef, Fault> {
    rewritten(values, |bytes, out| {
        let raw = if is_text { None } else { Uuid::from_slice(bytes).ok() };
        let uuid = raw.or_else(|| Uuid::try_parse_ascii(bytes).ok())?;
        Some(uuid.hyphenated().encode_lower(out).len())
    })
}

/// A column of UUIDs as text, for files that are written from it.
pub(crate) fn uuids_as_text(values: &ArrayRef) -> Result<ArrayRef, Fault> {
    cast(&uuid_text(values, false)?, &DataType::Utf8)
}

fn unpadded(values: &ArrayRef) -> Result<ArrayRef, Fault> {
    rewritten(values, |bytes, out| {
        let plain = padded_integer(str::from_utf8(bytes).ok()?)?.to_string();
        out[..plain.len()].copy_from_slice(plain.as_bytes());
        Some(plain.len())
    })
}

impl Cells {
    pub fn plain_type(&self) -> &DataType {
        match self.values.data_type() {
            DataType::Dictionary(_, kind) => kind,
            kind => kind,
        }
    }

    pub fn is_uuid(&self) -> bool {
        self.field.as_deref().is_some_and(is_uuid)
    }

    /// What these values show of their column.
    pub fn spelling(&self) -> Spelling {
        if self.is_uuid() {
            Spelling::Uuid
        } else if self.field.as_deref().is_some_and(is_padded) {
            Spelling::Padded
        } else if self.plain_type().is_string() {
            Spelling::Text
        } else {
            Spelling::Plain
        }
    }

    /// The values as a column of that spelling gives them to the id rule.
    pub fn spelt(&self, spelling: Spelling) -> Result<ArrayRef, Fault> {
        let folder_text = self.field.as_ref().and_then(|field| field.metadata().get(PADDED_KEY));
        let folder_text = folder_text.filter(|text| !text.is_empty());
        let kind = self.plain_type();
        match (spelling, folder_text) {
            (Spelling::Text | Spelling::Bytes, Some(text)) => {
                let texts = std::iter::repeat_n(text, self.values.len());
                Ok(Arc::new(StringArray::from_iter_values(texts)))
            }
            (Spelling::Bytes, _) => Ok(self.values.clone()),
            _ if self.is_uuid() => uuid_text(&self.values, false),
            (Spelling::Uuid, _) if is_bytes(kind) => uuid_text(&self.values, kind.is_string()),
            (Spelling::Padded, _) if is_bytes(kind) => unpadded(&self.values),
            _ => Ok(self.values.clone()),
        }
    }
}
