//! A data file that is read in ranges.

use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::sync::Semaphore;

use crate::connect::connect;
use crate::prefetch::Blocks;
use crate::{Error, Pending, RUNTIME, is_url};

/// Of all files together.
static REQUESTS: Semaphore = Semaphore::const_new(2 * crate::WAITERS);

pub struct File {
    pub path: PathBuf,
    pub bytes: u64,
    /// Differs once the file has been replaced.
    pub version: String,
    pub modified: SystemTime,
    source: Source,
    failure: OnceLock<Error>,
}

enum Source {
    Local(std::fs::File),
    Object(Object, Mutex<Blocks>),
}

/// One version of an object.
#[derive(Clone)]
pub(crate) struct Object {
    store: Arc<dyn ObjectStore>,
    key: Key,
    e_tag: Option<String>,
}

pub(crate) type Fetch = Pending<object_store::Result<Bytes>>;

impl Object {
    pub fn fetch(&self, range: Range<u64>) -> Fetch {
        let Object { store, key, e_tag } = self.clone();
        let options =
            GetOptions { range: Some(range.into()), if_match: e_tag, ..GetOptions::default() };
        Pending(RUNTIME.spawn(async move {
            let _turn = REQUESTS.acquire().await;
            store.get_opts(&key, options).await?.bytes().await
        }))
    }
}

/// A local file's [`File::version`].
pub fn local_version(about: &std::fs::Metadata) -> String {
    let modified = format!("{}.{}", about.mtime(), about.mtime_nsec());
    format!("{} {modified} {}.{}", about.ino(), about.ctime(), about.ctime_nsec())
}

pub(crate) fn object_version(about: &ObjectMeta) -> String {
    match &about.e_tag {
        // Azure quotes it in an object's headers, and not in a listing.
        Some(tag) => tag.trim_matches('"').to_owned(),
        None => about.last_modified.timestamp().to_string(),
    }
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
                source: Source::Object(Object { store, key, e_tag: about.e_tag }, Mutex::default()),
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
            source: Source::Local(file),
            failure: OnceLock::new(),
        })
    }

    /// Whether it has been written to since it was opened. An object's reads fail once it has.
    pub fn was_written(&self) -> bool {
        let Source::Local(file) = &self.source else { return false };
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
        if let Source::Object(object, blocks) = &self.source {
            let within = ranges
                .into_iter()
                .filter(|range| range.start < range.end && range.end <= self.bytes);
            *blocks.lock().unwrap_or_else(PoisonError::into_inner) =
                Blocks::new(object, within.collect(), abreast, readers);
        }
    }

    /// The first bytes of `range`, which lies within the file: as many as come at no more cost.
    pub fn read_some(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let read: Result<_, Box<dyn std::error::Error>> = match &self.source {
            Source::Local(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start)
                    .map(|()| bytes.into())
                    .map_err(Into::into)
            }
            Source::Object(object, blocks) => {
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
