//! What a file held when it was planned, and whether it still does.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use ahash::AHashSet;
use serde::{Deserialize, Serialize};
use xdl_storage::{File, is_url};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::error::Error;
use crate::frames::Frame;

/// A fingerprint covers this many stretches of this length, evenly spread up to the file's end.
const STRETCHES: u64 = 8;
const STRETCH_BYTES: u64 = 32 << 10;
const CHECKSUM_BLOCK_BYTES: u64 = 1 << 20;

/// Paths and versions that differ from the planned ones, and have been found to hold the same bytes.
static CONFIRMED: LazyLock<Mutex<AHashSet<(PathBuf, String)>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    /// A hash of samples of the file, among them its footer's end.
    pub fingerprint: String,
    /// A hash of all of it, where that was quick to take.
    #[serde(default)]
    pub(crate) checksum: Option<String>,
    /// While this is the same, so are the bytes.
    #[serde(default)]
    pub(crate) version: String,
    /// In seconds since 1970.
    #[serde(default)]
    pub(crate) taken_at: u64,
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn fingerprint(file: &File) -> Result<String, Error> {
    let count = STRETCHES.min(file.bytes.div_ceil(STRETCH_BYTES));
    let starts = (1..=count).map(|at| (file.bytes * at / count).saturating_sub(STRETCH_BYTES));
    let stretches = starts.map(|start| start..file.bytes.min(start + STRETCH_BYTES));
    file.expect(stretches.clone(), count as usize, 1);
    let samples = stretches.map(|range| file.read(range)).collect::<Result<Vec<_>, _>>()?;
    Ok(format!("{:016x}", xxh3_64(&samples.concat())))
}

fn checksum(file: &File) -> Result<String, Error> {
    let mut hash = Xxh3::new();
    for start in (0..file.bytes).step_by(CHECKSUM_BLOCK_BYTES as usize) {
        hash.update(&file.read(start..file.bytes.min(start + CHECKSUM_BLOCK_BYTES))?);
    }
    Ok(format!("{:016x}", hash.digest()))
}

pub(crate) fn changed_since_planning(path: &Path) -> Error {
    let help = "put the file back as it was, and the same command goes on; or start a new run";
    Error::Changed(Error::in_file(path, "has changed since the run began", help).to_string())
}

impl Stamp {
    pub fn fingerprint_of(path: &Path) -> Result<String, Error> {
        fingerprint(&File::open(path)?)
    }

    /// With `is_thorough`, a local file is read to its end.
    pub(crate) fn of(file: &File, is_thorough: bool) -> Result<Stamp, Error> {
        let is_read_whole = is_thorough && !is_url(&file.path);
        Ok(Stamp {
            bytes: file.bytes,
            fingerprint: fingerprint(file)?,
            checksum: if is_read_whole { Some(checksum(file)?) } else { None },
            version: file.version.clone(),
            taken_at: seconds(SystemTime::now()),
        })
    }

    /// A frame's path holds its fingerprint, so there is nothing to confirm as it is opened.
    pub(crate) fn of_frame(frame: &Frame) -> Stamp {
        let fingerprint = frame.fingerprint.clone();
        Stamp { bytes: frame.bytes, version: fingerprint.clone(), fingerprint, ..Stamp::default() }
    }

    pub fn is_of_format_1(&self) -> bool {
        self.version.is_empty()
    }

    /// Whether nothing that both know tells the two apart.
    pub fn has_bytes_of(&self, other: &Stamp) -> bool {
        let checksums = self.checksum.as_ref().zip(other.checksum.as_ref());
        self.bytes == other.bytes
            && self.fingerprint == other.fingerprint
            && checksums.is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Whether an object that the fingerprint only samples has been written since this was taken.
    pub(crate) fn is_outdated_object(&self, path: &Path, version: &str) -> bool {
        is_url(path)
            && self.bytes > STRETCHES * STRETCH_BYTES
            && !self.version.is_empty()
            && self.version != version
    }

    /// Fails unless `file` holds what it did. It may be another machine's copy.
    pub(crate) fn confirm(&self, file: &File) -> Result<(), Error> {
        let confirmed = || CONFIRMED.lock().expect("no panic under the lock");
        let key = (file.path.clone(), format!("{} {}", file.version, self.version));
        if file.version == self.version || confirmed().contains(&key) {
            return Ok(());
        }
        let is_sampled = self.checksum.is_none() && self.bytes > STRETCHES * STRETCH_BYTES;
        let is_newer = self.taken_at > 0 && seconds(file.modified) > self.taken_at;
        if (is_sampled && is_newer)
            || self.is_outdated_object(&file.path, &file.version)
            || !self.has_bytes_of(&Stamp::of(file, self.checksum.is_some())?)
        {
            return Err(changed_since_planning(&file.path));
        }
        confirmed().insert(key);
        Ok(())
    }
}
