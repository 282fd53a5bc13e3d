//! A data file, as the log lists it.

use std::collections::HashMap;
use std::path::PathBuf;

use delta_kernel::KernelResult;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Below the table's root, unless the log gives an absolute one.
    pub path: PathBuf,
    pub bytes: u64,
    /// When the file was written, since 1970.
    pub added_ms: i64,
    /// By the columns' logical names, in the table's order.
    pub partition: Vec<(String, Option<String>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deletions: Option<DeletionVector>,
}

impl Entry {
    /// How many of the file's rows are no longer in the table.
    pub fn deleted_count(&self) -> u64 {
        self.deletions.as_ref().map_or(0, |vector| vector.cardinality)
    }
}

/// Where the numbers of a file's deleted rows are, in the protocol's words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeletionVector {
    storage_type: String,
    path_or_inline_dv: String,
    offset: Option<i32>,
    size_in_bytes: i32,
    pub cardinality: u64,
}

impl DeletionVector {
    pub fn descriptor(&self) -> KernelResult<DeletionVectorDescriptor> {
        // Some writers give an inline vector an offset, which means nothing.
        let offset = if self.storage_type == "i" { None } else { self.offset };
        DeletionVectorDescriptor::try_new(
            self.storage_type.parse()?,
            &self.path_or_inline_dv,
            offset,
            self.size_in_bytes,
            self.cardinality as i64,
        )
    }
}

/// The protocol's `add` action.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Add {
    pub path: String,
    pub size: u64,
    pub modification_time: i64,
    /// By the columns' stored names.
    pub partition_values: HashMap<String, Option<String>>,
    pub deletion_vector: Option<DeletionVector>,
    pub data_change: Option<bool>,
}
