//! Whole files in a folder, each written atomically and durably.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};

use crate::connect::{PATIENCE, connect};
use crate::direct::read_whole;
use crate::error::broke_in_transit;
use crate::object::object_version;
use crate::runtime::RUNTIME;
use crate::{Buffers, Error, is_url};

/// A larger file goes to an object store in parts of this size, a few at a time.
const UPLOAD_PART_BYTES: usize = 16 << 20;
const UPLOADS_AT_A_TIME: usize = 4;

/// A local folder, or a prefix in an object store. Names within it are relative, with `/` between
/// their parts.
#[derive(Clone, Debug)]
pub struct Folder {
    pub(crate) store: Arc<dyn ObjectStore>,
    prefix: Key,
    /// The path or URL as the user gave it.
    path: PathBuf,
    /// Whether the storage itself can write a file only if there is none, once that is known.
    pub(crate) creates_exclusively: Arc<OnceLock<bool>>,
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

/// The client repeats neither a removal that timed out nor a listing that broke off, although both are safe.
fn persistently<T>(attempt: impl AsyncFn() -> object_store::Result<T>) -> object_store::Result<T> {
    let began = Instant::now();
    loop {
        match RUNTIME.block_on(attempt()) {
            Err(error) if broke_in_transit(&error) && began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(500))
            }
            result => return result,
        }
    }
}

impl Folder {
    /// In an object store a folder is only a prefix, and always opens.
    pub fn open(path: &Path) -> Result<Folder, Error> {
        if is_url(path) {
            let (store, prefix) = connect(path)?;
            return Ok(Folder {
                store,
                prefix,
                path: path.to_owned(),
                creates_exclusively: Arc::default(),
            });
        } else if path.is_file() {
            return Err(Error::Setting(format!(
                "{} is not a folder\n  help: name a folder, not a file",
                path.display()
            )));
        } else if !path.is_dir() {
            return Err(Error::NoFolder { path: path.display().to_string() });
        }
        let store = LocalFileSystem::new_with_prefix(path)
            .map_err(|error| Error::new("open", path, &error))?;
        Ok(Folder {
            store: Arc::new(store.with_fsync(true)),
            prefix: Key::default(),
            path: path.to_owned(),
            creates_exclusively: Arc::default(),
        })
    }

    pub fn create(path: &Path) -> Result<Folder, Error> {
        if !is_url(path) && !path.is_file() {
            std::fs::create_dir_all(path).map_err(|error| Error::new("create", path, &error))?;
        }
        Folder::open(path)
    }

    pub fn is_local(&self) -> bool {
        !is_url(&self.path)
    }

    pub fn inner(&self, name: &str) -> Folder {
        Folder { prefix: self.key(name), path: self.path(name), ..self.clone() }
    }

    /// The folder that holds this one.
    pub fn parent(&self) -> Result<Folder, Error> {
        let outer = |path: &Path| path.parent().unwrap_or(path).to_owned();
        if let Some(prefix) = self.prefix.parent() {
            return Ok(Folder { prefix, path: outer(&self.path), ..self.clone() });
        }
        let real = self.path.canonicalize().map_err(|error| self.failed("open", "", &error))?;
        Folder::open(&outer(&real))
    }

    pub(crate) fn key(&self, name: &str) -> Key {
        Key::parse(format!("{}/{name}", self.prefix)).expect("names are made here, and are plain")
    }

    /// A name's path or URL.
    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn failed(&self, action: &'static str, name: &str, error: &dyn std::error::Error) -> Error {
        Error::new(action, &self.path(name), error)
    }

    pub fn read(&self, name: &str) -> Result<Option<Bytes>, Error> {
        self.read_with(name, &Buffers::default())
    }

    /// The same, for one of many files that share `buffers`.
    pub fn read_with(&self, name: &str, buffers: &Buffers) -> Result<Option<Bytes>, Error> {
        let found = match RUNTIME.block_on(self.store.get(&self.key(name))) {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(|error| self.failed("read", name, &error))?,
        };
        let read = || {
            let mut pages = buffers.take(found.meta.size as usize)?;
            match found.payload {
                GetResultPayload::File(file, _) => read_whole(&file, pages.as_mut())?,
                GetResultPayload::Stream(mut chunks) => {
                    let mut rest = pages.as_mut();
                    while let Some(chunk) = RUNTIME.block_on(chunks.try_next())? {
                        std::io::Write::write_all(&mut rest, &chunk)?;
                    }
                    if !rest.is_empty() {
                        return Err("it ends early".into());
                    }
                }
            }
            Ok::<_, Box<dyn std::error::Error>>(Bytes::from_owner(pages))
        };
        read().map(Some).map_err(|error| self.failed("read", name, &*error))
    }

    pub fn write(&self, name: &str, bytes: impl Into<Bytes>) -> Result<(), Error> {
        let bytes: Bytes = bytes.into();
        if !self.is_local() && bytes.len() > UPLOAD_PART_BYTES {
            return self.upload(name, &bytes[..]);
        }
        let written = RUNTIME.block_on(self.store.put(&self.key(name), bytes.into()));
        written.map(drop).map_err(|error| self.failed("write", name, &error))
    }

    /// Writes a file of any size in parts. It appears whole or not at all.
    pub fn upload(&self, name: &str, mut from: impl Read) -> Result<(), Error> {
        let uploaded = RUNTIME.block_on(async {
            let mut upload = self.store.put_multipart(&self.key(name)).await?;
            let parts = std::iter::from_fn(|| {
                let mut part = Vec::new();
                let read = from.by_ref().take(UPLOAD_PART_BYTES as u64).read_to_end(&mut part);
                read.map(|length| (length > 0).then(|| upload.put_part(part.into()))).transpose()
            });
            let send = |part: std::io::Result<object_store::UploadPart>| async {
                Ok::<_, Box<dyn std::error::Error>>(part?.await?)
            };
            let sent = stream::iter(parts)
                .map(send)
                .buffer_unordered(UPLOADS_AT_A_TIME)
                .try_collect::<()>()
                .await;
            if sent.is_err() {
                // The first failure is the one to report.
                let _ = upload.abort().await;
            }
            sent?;
            Ok::<_, Box<dyn std::error::Error>>(upload.complete().await?)
        });
        uploaded.map(drop).map_err(|error| self.failed("write", name, &*error))
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.remove_all(vec![self.key(name)]).map_err(|error| self.failed("remove", name, &error))
    }

    fn remove_all(&self, keys: Vec<Key>) -> object_store::Result<()> {
        persistently(async || {
            let removals = self.store.delete_stream(stream::iter(keys.clone()).map(Ok).boxed());
            let mut errors = removals.collect::<Vec<_>>().await.into_iter().filter_map(Result::err);
            errors
                .find(|error| !matches!(error, object_store::Error::NotFound { .. }))
                .map_or(Ok(()), Err)
        })
    }

    /// The names of the files and of the folders directly inside.
    pub fn list(&self) -> Result<(Vec<String>, Vec<String>), Error> {
        let listed =
            persistently(async || self.store.list_with_delimiter(Some(&self.prefix)).await);
        let listed = listed.map_err(|error| self.failed("list", "", &error))?;
        let name = |key: &Key| key.filename().unwrap_or_default().to_owned();
        // Some programs mark a folder with an empty object of its own name.
        let files =
            listed.objects.iter().map(|file| &file.location).filter(|key| **key != self.prefix);
        Ok((files.map(name).collect(), listed.common_prefixes.iter().map(name).collect()))
    }

    /// Every file inside and below, with its size, in no order.
    pub fn walk(&self) -> Result<Vec<(String, u64)>, Error> {
        Ok(self.walk_versions()?.into_iter().map(|(name, bytes, _)| (name, bytes)).collect())
    }

    /// Like [`Folder::walk`], with each object's [`crate::File::version`].
    pub fn walk_versions(&self) -> Result<Vec<(String, u64, String)>, Error> {
        let listed = persistently(async || {
            self.store.list(Some(&self.prefix)).try_collect::<Vec<_>>().await
        });
        let files = listed
            .map_err(|error| self.failed("list", "", &error))?
            .into_iter()
            .filter_map(|file| {
                let parts: Vec<_> = file.location.prefix_match(&self.prefix)?.collect();
                let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
                let version = object_version(&file);
                (!parts.is_empty()).then(|| (parts.join("/"), file.size, version))
            });
        Ok(files.collect())
    }

    /// Removes every file that `keep` does not want, and the folders inside that this empties.
    pub fn sweep(&self, keep: impl Fn(&str) -> bool) -> Result<(), Error> {
        if !self.is_local() {
            let surplus = self
                .walk()?
                .into_iter()
                .filter(|(name, _)| !keep(name))
                .map(|(name, _)| self.key(&name));
            return self
                .remove_all(surplus.collect())
                .map_err(|error| self.failed("remove", "", &error));
        }
        // The store's listing hides the halves of files that a crash left.
        for entry in walkdir::WalkDir::new(&self.path).contents_first(true).into_iter().flatten() {
            let name =
                entry.path().strip_prefix(&self.path).expect("found inside").to_string_lossy();
            if entry.file_type().is_dir() {
                // This fails for a folder that still holds something, as it should.
                let _ = std::fs::remove_dir(entry.path());
            } else if !keep(&name) {
                match std::fs::remove_file(entry.path()) {
                    Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                        return Err(self.failed("remove", &name, &error));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Moves the folder to another place in the same store. In an object store that is not atomic, but
    /// nothing is removed before all has been copied.
    pub fn rename(&self, to: &Folder) -> Result<(), Error> {
        if self.is_local() {
            let parent = to.path.parent().expect("a folder within another");
            let moved = std::fs::create_dir_all(parent)
                .and_then(|()| std::fs::rename(&self.path, &to.path));
            return moved.map_err(|error| self.failed("move", "", &error));
        }
        for (name, _) in self.walk()? {
            let copied = RUNTIME.block_on(self.store.copy(&self.key(&name), &to.key(&name)));
            copied.map_err(|error| self.failed("move", &name, &error))?;
        }
        self.sweep(|_| false)
    }
}
