//! Replaces the files of a latest state, which readers expect at fixed paths, through any crash.
//!
//! ```text
//! 1. _next/command.json    says which update this is
//! 2. _next/NONCE/...       the new state is written, and so are the rows of --output
//! 3. _next/commit.json     names that folder: from here on the update has happened
//! 4. each file is copied over the old one, whole or not at all, with state.json last
//! 5. _next is removed, commit.json first
//! ```
//!
//! The next update finishes one that was interrupted after step 3, and discards one from before it.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xdl_data::ListedFile;
use xdl_storage::{File, Folder, Lock};

use super::spill::{scratch_error, scratch_file};
use crate::Error;
use crate::latest_state::STATE_FILE;

const NEXT: &str = "_next";
const COMMAND_FILE: &str = "command.json";
const COMMIT_FILE: &str = "commit.json";
const DOWNLOAD_BYTES: u64 = 16 << 20;

/// What tells one update from another.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Command {
    /// Each file of the log, with what changes when it is written again.
    log: Vec<(String, Option<String>)>,
    output: Option<String>,
}

impl Command {
    pub fn new(files: &[ListedFile], output: Option<&Path>) -> Command {
        // A frame cannot be opened, and has the hash of its rows in its path.
        let described = |file: &ListedFile| {
            let version = File::open(&file.path).ok().map(|file| file.version);
            (file.path.display().to_string(), version)
        };
        let output = output.map(|path| path.display().to_string());
        Command { log: files.iter().map(described).collect(), output }
    }
}

#[derive(Serialize, Deserialize)]
struct Commit {
    /// The folder of the new files, within `_next`.
    folder: String,
    /// Their names, with `state.json` last.
    files: Vec<String>,
    /// What the update reports: each table and each file of rows, with its number of rows.
    written: Vec<(PathBuf, u64)>,
}

/// What became of an earlier run of the same command.
pub(super) enum Earlier {
    None,
    /// It was discarded, and may have left files in `--output`.
    Discarded,
    /// It is now complete, and has written these files.
    Completed(Vec<(PathBuf, u64)>),
}

/// The right to write the state in a folder.
pub(super) fn lock(latest: &Folder) -> Result<Lock, Error> {
    latest.lock(None)?.ok_or_else(|| {
        Error::input(
            format!("another `xdl sequences` is writing {latest}"),
            "wait until it has ended",
        )
    })
}

/// Opens a file or, since an upload cannot wait for a download, a temporary copy of an object.
fn open_locally(folder: &Folder, name: &str) -> Result<std::fs::File, Error> {
    let path = folder.path(name);
    if folder.is_local() {
        return Ok(std::fs::File::open(path).map_err(|error| folder.failed("read", name, &error))?);
    }
    let object = File::open(&path)?;
    let scratch = std::env::temp_dir();
    let copy = scratch_file(&scratch)?;
    for start in (0..object.bytes).step_by(DOWNLOAD_BYTES as usize) {
        let bytes = object.read(start..object.bytes.min(start + DOWNLOAD_BYTES))?;
        copy.write_all_at(&bytes, start).map_err(|error| scratch_error(&scratch, &error))?;
    }
    Ok(copy)
}

pub(super) struct Update {
    latest: Folder,
    next: Folder,
    command: Command,
    nonce: String,
    _lock: Lock,
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(|error| Error::input(error, "choose paths in UTF-8"))
}

impl Update {
    /// Locks the state, and makes it whole.
    pub fn open(latest: &Folder, command: Command) -> Result<(Update, Earlier), Error> {
        let update = Update {
            _lock: lock(latest)?,
            latest: latest.clone(),
            next: latest.inner(NEXT),
            command,
            nonce: xdl_storage::nonce(),
        };
        let earlier = update.next.read(COMMAND_FILE)?;
        let earlier = earlier.and_then(|bytes| serde_json::from_slice::<Command>(&bytes).ok());
        let is_repeated = earlier.as_ref() == Some(&update.command);
        let Some(bytes) = update.next.read(COMMIT_FILE)? else {
            return Ok((update, if is_repeated { Earlier::Discarded } else { Earlier::None }));
        };
        let commit: Commit = serde_json::from_slice(&bytes).map_err(|error| {
            Error::input(
                format!("{} is damaged: {error}", update.next.path(COMMIT_FILE).display()),
                "run `xdl sequences` on the whole log again",
            )
        })?;
        tracing::info!("finishing an update of {latest} that was interrupted");
        update.publish(&commit)?;
        Ok((update, if is_repeated { Earlier::Completed(commit.written) } else { Earlier::None }))
    }

    /// Steps 1 and 2. Returns the folder for the new state.
    pub fn begin(&self) -> Result<Folder, Error> {
        if self.next.read(COMMIT_FILE)?.is_some() {
            return Err(self.taken_over());
        }
        self.next.sweep(|name| name == COMMAND_FILE)?;
        self.next.write(COMMAND_FILE, to_json(&self.command)?)?;
        self.next.write(&self.claim(), "")?;
        Ok(self.next.inner(&self.nonce))
    }

    /// Steps 3 to 5. Returns `written`, with the new state's files where they now are.
    pub fn commit(&self, mut written: Vec<(PathBuf, u64)>) -> Result<Vec<(PathBuf, u64)>, Error> {
        let staged = self.next.inner(&self.nonce);
        for (path, _) in &mut written {
            if let Ok(name) = path.strip_prefix(staged.path("")) {
                *path = self.latest.path(&name.to_string_lossy());
            }
        }
        let (mut files, _) = staged.list()?;
        files.sort_by_key(|name| name == STATE_FILE);
        let commit = Commit { folder: self.nonce.clone(), files, written };
        // In an object store, an update that stalls loses its lock. The next one removes its claim.
        let has_claim = self.next.read(&self.claim())?.is_some();
        if !has_claim || !self.next.write_new(COMMIT_FILE, to_json(&commit)?)? {
            return Err(self.taken_over());
        }
        self.publish(&commit).inspect_err(|_| {
            tracing::warn!(
                "the new state is stored; run the same command again to put it in place"
            );
        })?;
        Ok(commit.written)
    }

    fn taken_over(&self) -> Error {
        Error::input(
            format!("another `xdl sequences` has taken over {}", self.latest),
            "this one has not changed the state; run it again if the other had other events",
        )
    }

    /// A file that is written before the tables are read, and is gone once another update has begun.
    fn claim(&self) -> String {
        format!("{}.claim", self.nonce)
    }

    fn publish(&self, commit: &Commit) -> Result<(), Error> {
        let staged = self.next.inner(&commit.folder);
        for name in &commit.files {
            self.latest.upload(name, open_locally(&staged, name)?)?;
        }
        self.next.remove(COMMIT_FILE)?;
        // An upload that was cut off leaves `NAME#1`.
        let is_leftover = |name: &str| {
            let is_half = |file: &String| name.starts_with(&format!("{file}#"));
            name.starts_with(&format!("{NEXT}/")) || commit.files.iter().any(is_half)
        };
        Ok(self.latest.sweep(|name| !is_leftover(name))?)
    }
}
