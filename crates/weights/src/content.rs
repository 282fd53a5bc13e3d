//! A server tower's content, as a server holds it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use xdl_batch::Precision;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::Checkpoint;
use xdl_spec::ServerTower;
use xdl_table::Table;

use crate::Error;

/// A vector for each id of some partitions. It never changes once it is loaded.
pub struct Content(Table);

impl Content {
    pub fn new(width: usize) -> Content {
        Content(Table::for_scoring(&xdl_spec::Table::plain("", width), Precision::F32))
    }

    /// Returns the place of an id that already had a vector, if there is one.
    pub fn insert(&mut self, ids: &[u64], vectors: &[f32]) -> Result<Option<usize>, Error> {
        self.0
            .partition_range(0..PARTITIONS)
            .set_rows(ids, vectors)
            .map_err(|_| Error::Full("content".into()))
    }

    pub fn table(&self) -> &Table {
        &self.0
    }

    pub fn rows(&self) -> usize {
        self.0.rows_in(0..PARTITIONS)
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

/// What one server tower has done since this process started.
#[derive(Default)]
pub struct ContentCounts {
    /// The ids that were pulled.
    pub ids: AtomicU64,
    /// The ids that went through the tower.
    pub runs: AtomicU64,
    pub ids_without_content: AtomicU64,
}

/// One server tower's content and counts, which outlast any restore.
pub struct LoadedContent {
    pub content: Arc<Content>,
    pub counts: ContentCounts,
    /// The checksum of the whole content, whichever ids this server holds.
    pub checksum: u64,
    /// The error for the first vector that lacks a number.
    pub gap: Option<String>,
}

impl LoadedContent {
    pub fn new(content: Arc<Content>, checksum: u64, gap: Option<String>) -> LoadedContent {
        LoadedContent { content, counts: Default::default(), checksum, gap }
    }
}

/// Refuses content with another `checksum` than the one that a checkpoint was trained on, if it says.
pub fn check_content_checksum(
    checkpoint: &Checkpoint,
    tower: &ServerTower,
    checksum: u64,
) -> Result<(), Error> {
    let stored = checkpoint.manifest.server_towers.get(&tower.name);
    if stored.and_then(|counts| counts.content_checksum).is_none_or(|stored| stored == checksum) {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "server_towers.{}.content: {} has changed since {} was trained on it\n  \
         help: put it back; to score with it as it is now, name it in `xdl export --content`; to train on it, start a new run with --init-from",
        tower.name,
        tower.content.files.join(", "),
        checkpoint.folder
    )))
}
