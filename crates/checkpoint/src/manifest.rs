//! `manifest.json`: what a checkpoint says of its run, and the list of its files.

use std::collections::BTreeMap;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use xdl_batch::Precision;
use xdl_batch::id::Spelling;

use crate::checked::{Checked, checksum, with_checksum};
use crate::format::{FORMAT_VERSION, from_format_1};
use crate::{
    Calibrations, Curves, Error, FeatureStats, Folder, Judgement, Metrics, OptimizerStarts,
    SideTableCopies, SideTableCopy, TopicPosition,
};

/// A key among a manifest's `hooks`: the step whose evaluation a failure has put off until the resume.
pub const EVALUATION_DUE: &str = "evaluation_due";

pub(crate) const MANIFEST: &str = "manifest.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u64,
    pub step: u64,
    pub generation: u64,
    /// Whether the run ended here, at its last step or by early stopping.
    pub finished: bool,
    pub stopped_early: bool,
    /// The checkpoint that early stopping holds to be the best so far.
    pub best_step: Option<u64>,
    pub samples: u64,
    pub train_seconds: f64,
    pub null_labels: BTreeMap<String, u64>,
    /// The rows of bad messages that `data.train.max_bad_share` has let the run skip.
    #[serde(default)]
    pub skipped_rows: u64,
    /// The metrics of these very weights, if they were evaluated.
    pub eval: Option<Metrics>,
    /// The curves of that evaluation, for each logistic task with one output.
    #[serde(default)]
    pub curves: BTreeMap<String, Curves>,
    /// The calibration that every score goes through.
    #[serde(default)]
    pub calibration: Calibrations,
    #[serde(default)]
    pub features: BTreeMap<String, FeatureStats>,
    pub cursor: Cursor,
    /// Each hook's state, by its name.
    pub hooks: Map<String, Value>,
    pub tables: BTreeMap<String, TableSize>,
    #[serde(default)]
    pub server_towers: BTreeMap<String, TowerCounts>,
    /// The resolved model file.
    pub model: String,
    /// The type of each column that the features read, as the training files had it.
    #[serde(default)]
    pub inputs: BTreeMap<String, String>,
    /// The spelling of each column whose ids are not spelt plainly.
    pub spellings: BTreeMap<String, Spelling>,
    /// In an export, which holds no optimiser state: how its tables are rounded.
    #[serde(default)]
    pub export: Option<Precision>,
    /// The checkpoint that this one builds on, if it is an increment.
    #[serde(default)]
    pub parent: Option<Parent>,
    #[serde(default)]
    pub origin: Option<Origin>,
    #[serde(default)]
    pub followed: Option<Followed>,
    /// The side tables that scoring joins.
    #[serde(default)]
    pub lookups: SideTableCopies,
    /// The items that a retrieval model recommends from.
    #[serde(default)]
    pub catalogue: Option<SideTableCopy>,
    /// The gate's verdict, in a run that has a gate.
    #[serde(default)]
    pub gate: Option<Judgement>,
    /// What the gate goes on from.
    #[serde(default)]
    pub gate_state: Option<Value>,
    pub files: Vec<Part>,
}

/// The checkpoint of the same run that an increment holds the changes since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub step: u64,
    pub fingerprint: String,
    /// The number of increments since the last full checkpoint, this one included.
    pub increments: u64,
}

/// The checkpoint of another run that this one began with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    pub checkpoint: String,
    pub step: u64,
    /// Tells it from a later checkpoint in its place. Formats 1 to 5 have none.
    #[doc(hidden)]
    #[serde(default)]
    pub fingerprint: String,
    /// The number that this run's first batch would have had there.
    #[doc(hidden)]
    pub next_batch: u64,
    /// Tables and dense parameters by name, with a remark where only a part is meant.
    pub kept: Vec<String>,
    pub added: Vec<String>,
    pub dropped: Vec<String>,
    #[doc(hidden)]
    #[serde(default)]
    pub starts: OptimizerStarts,
}

/// How far a run has followed its data. The files that it has learnt are in a [`PartKind::Followed`] file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    /// In format 1, for each of those files: 16 hexadecimal digits of its path's XXH3-64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub taken: String,
    /// By each Delta table's id: the version that was caught up with, or else first seen.
    #[serde(default)]
    pub tables: BTreeMap<String, u64>,
    /// The files that are half learnt: their `plan`, its `order`, and its `remaining` batches.
    pub round: Option<Value>,
    /// Set where the run follows a Kafka topic, and then alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kafka: Option<TopicPosition>,
}

/// What a file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartKind {
    /// A table's rows, or the dense weights.
    #[default]
    Rows,
    /// The ids that await admission.
    Pending,
    /// In an increment, the ids to take out before the rest is put in.
    Removed,
    /// The followed files that have been learnt.
    Followed,
}

/// What is left to learn from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub epoch: u64,
    /// The epoch's batches that are still to come.
    pub remaining: Vec<Range<u64>>,
    pub batches_per_epoch: u64,
    pub batches_per_step: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableSize {
    pub rows: u64,
    /// What the table takes in memory while training.
    pub bytes: u64,
}

impl TableSize {
    #[doc(hidden)]
    pub fn new(rows: u64, bytes: u64) -> TableSize {
        TableSize { rows, bytes }
    }
}

/// The counts of one server tower, over all servers. Batches that were computed twice count twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TowerCounts {
    pub content_rows: u64,
    /// Ids that went through a server tower, in training and evaluation.
    pub runs: u64,
    /// The ids that read as zeros, counted once in each batch.
    pub ids_without_content: u64,
    /// The checksum of all ids with their vectors, in whatever order and files.
    #[serde(default)]
    pub content_checksum: Option<u64>,
}

/// One file. Its name follows from its fields, so that no manifest or message can name a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// None for dense weights.
    pub table: Option<String>,
    #[serde(default)]
    pub kind: PartKind,
    pub partitions: Range<usize>,
    pub generation: u64,
    pub attempt: u64,
    pub bytes: u64,
    pub xxh3: String,
}

impl Origin {
    /// Whether this is its manifest.
    #[doc(hidden)]
    pub fn is(&self, manifest: &Manifest) -> bool {
        let has_weights = self.fingerprint.is_empty() || self.fingerprint == manifest.fingerprint();
        manifest.step == self.step && has_weights
    }
}

impl Part {
    /// The file's path within the checkpoint's folder.
    pub fn path(&self) -> String {
        const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
        let stem = format!("{:03}-g{}-a{}", self.partitions.start, self.generation, self.attempt);
        let folder = match self.kind {
            PartKind::Rows => "tables",
            PartKind::Pending => "pending",
            PartKind::Removed => "removed",
            PartKind::Followed => return format!("followed-{stem}.bin"),
        };
        let Some(table) = &self.table else { return format!("dense-{stem}.safetensors") };
        let name = utf8_percent_encode(table, UNSAFE).to_string();
        let name = if name.bytes().all(|byte| byte == b'.') {
            format!("%{}", name.replace('.', "2E"))
        } else {
            name
        };
        format!("{folder}/{name}/part-{stem}.parquet")
    }

    /// Writes the file into a checkpoint's folder, and fills in its size and checksum.
    pub fn write(self, folder: &Folder, bytes: Vec<u8>) -> Result<Part, Error> {
        let part = Part { bytes: bytes.len() as u64, xxh3: checksum(&bytes), ..self };
        let name = part.path();
        // Only a disk can take two names for one, and only a plain write can go in parts.
        if !folder.is_local() {
            folder.write(&name, bytes)?;
        } else if !folder.write_new(&name, bytes)? {
            let exists = std::io::Error::other(
                "it exists; do two tables' names differ in letter case only?",
            );
            return Err(folder.failed("write", &name, &exists).into());
        }
        Ok(part)
    }
}

impl Manifest {
    /// The gate's judgement, if that keeps the run from standing for this checkpoint.
    pub fn held_back(&self) -> Option<&Judgement> {
        self.gate.as_ref().filter(|judgement| judgement.is_held())
    }

    pub fn is_held(&self) -> bool {
        self.held_back().is_some()
    }

    /// The files that its run keeps once for all checkpoints.
    pub fn copies(&self) -> impl Iterator<Item = &SideTableCopy> {
        self.lookups.values().chain(&self.catalogue)
    }

    /// Stands for the weights: it is equal for two checkpoints only if those are.
    pub fn fingerprint(&self) -> String {
        let parent = self.parent.iter().map(|parent| &parent.fingerprint);
        let all: Vec<&str> =
            self.files.iter().map(|file| &file.xxh3).chain(parent).map(String::as_str).collect();
        checksum(format!("{} {}", self.step, all.join(" ")).as_bytes())
    }

    /// Writes the manifest. Each file also gets its `path`, for people and other programs.
    pub fn write(&self, folder: &Folder) -> Result<(), Error> {
        Ok(folder.write(MANIFEST, self.to_json())?)
    }

    pub(crate) fn to_json(&self) -> String {
        let mut json = serde_json::to_value(self).expect("plain data");
        for (at, part) in self.files.iter().enumerate() {
            json["files"][at]["path"] = part.path().into();
        }
        for (name, table) in &self.lookups {
            json["lookups"][name]["path"] = table.path().into();
        }
        if let Some(catalogue) = &self.catalogue {
            json["catalogue"]["path"] = catalogue.path().into();
        }
        with_checksum(json)
    }

    pub(crate) fn read(folder: &Folder) -> Result<Option<Manifest>, Error> {
        let Some(mut json) = folder.read_json::<Value>(MANIFEST)? else { return Ok(None) };
        if let Some(version) = json["format_version"].as_u64()
            && version > FORMAT_VERSION
        {
            return Err(Error::TooNew {
                path: folder.path(MANIFEST).display().to_string(),
                version,
            });
        }
        if json["format_version"] == 1 {
            from_format_1(&mut json);
        }
        serde_json::from_value(json).map_err(|error| folder.damaged(MANIFEST, error))
    }
}
