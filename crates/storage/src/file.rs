//! A data file that is read in ranges.

use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use object_store::ObjectStoreExt;

use crate::connect::connect;
use crate::object::{Object, object_version};
use crate::prefetch::Blocks;
use crate::runtime::RUNTIME;
use crate::{Error, is_url};

pub struct File {
    pub path: PathBuf,
    pub bytes: u64,
    /// Differs once the file has been replaced.
    pub version: String,
    pub modified: SystemTime,
    backing: Backing,
    failure: OnceLock<Error>,
}

/// Where a file's bytes are.
enum Backing {
    Local(std::fs::File),
    Object(Object, Mutex<Blocks>),
}

/// A local file's [`File::version`].
pub fn local_version(about: &std::fs::Metadata) -> String {
    let modified = format!("{}.{}", about.mtime(), about.mtime_nsec());
    format!("{} {modified} {}.{}", about.ino(), about.ctime(), about.ctime_nsec())
}

impl File {
    pub fn open(path: &Path) -> Result<File, Error> {
        let failed = |error: &dyn std::error::Error| Error::new("open", path, error);
        if is_url(path) {
            let (store, key) = connect(path)?;
            let about = RUNTIME.block_on(store.head(&key)).map_err(|error| failed(&error))?;
            return Ok(File {
                path: path.to_owned(),
                bytes: about.size,
                version: object_version(&about),
                modified: about.last_modified.into(),
                backing: Backing::Object(
                    Object { store, key, e_tag: about.e_tag },
                    Mutex::default(),
                ),
                failure: OnceLock::new(),
            });
        }
        let file = std::fs::File::open(path).map_err(|error| failed(&error))?;
        let about = file.metadata().map_err(|error| failed(&error))?;
        Ok(File {
            path: path.to_owned(),
            bytes: about.len(),
            version: local_version(&about),
            modified: about.modified().map_err(|error| failed(&error))?,
            backing: Backing::Local(file),
            failure: OnceLock::new(),
        })
    }

    /// Whether it has been written to since it was opened. An object's reads fail once it has.
    pub fn was_written(&self) -> bool {
        let Backing::Local(file) = &self.backing else { return false };
        file.metadata().is_ok_and(|about| {
            about.len() != self.bytes || about.modified().is_ok_and(|now| now != self.modified)
        })
    }

    /// Whether an object of this very name exists.
    pub fn object_exists(url: &Path) -> Result<bool, Error> {
        let (store, key) = connect(url)?;
        match RUNTIME.block_on(store.head(&key)) {
            Ok(_) => Ok(key.filename().is_some()),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(Error::new("open", url, &error)),
        }
    }

    /// Says which ranges will be read, each from its start on, and `abreast` of them in turn. From
    /// an object store they are then fetched ahead, in memory that so many `readers` share.
    pub fn expect(
        &self,
        ranges: impl IntoIterator<Item = Range<u64>>,
        abreast: usize,
        readers: u64,
    ) {
        if let Backing::Object(object, blocks) = &self.backing {
            let within = ranges
                .into_iter()
                .filter(|range| range.start < range.end && range.end <= self.bytes);
            *blocks.lock().unwrap_or_else(PoisonError::into_inner) =
                Blocks::new(object, within.collect(), abreast, readers);
        }
    }

    /// The first bytes of `range`, which lies within the file: as many as come at no more cost.
    pub fn read_some(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let read: Result<_, Box<dyn std::error::Error>> = match &self.backing {
            Backing::Local(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start)
                    .map(|()| bytes.into())
                    .map_err(Into::into)
            }
            Backing::Object(object, blocks) => {
                blocks.lock().unwrap_or_else(PoisonError::into_inner).read(object, range)
            }
        };
        read.map_err(|error| {
            self.failure.get_or_init(|| Error::new("read", &self.path, &*error)).clone()
        })
    }

    /// All of `range`, which lies within the file.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let length = (range.end - range.start) as usize;
        let first = if length == 0 { Bytes::new() } else { self.read_some(range.clone())? };
        if first.len() == length {
            return Ok(first);
        }
        let mut all = Vec::with_capacity(length);
        all.extend_from_slice(&first);
        while all.len() < length {
            all.extend_from_slice(&self.read_some(range.start + all.len() as u64..range.end)?);
        }
        Ok(all.into())
    }

    /// The first read that failed, for a caller whose decoder has hidden it in an error of its own.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }
}
