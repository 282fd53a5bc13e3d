//! Whole files in a folder, each written atomically and durably.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::{Builder, Runtime};

use crate::Error;

/// Only waits for storage. Encoding and checksums run on the caller's thread.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("xdl-storage")
        .build()
        .expect("a thread for storage")
});

/// Names within it are relative, with `/` between their parts.
#[derive(Clone, Debug)]
pub struct Folder {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    local: PathBuf,
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.local.display().fmt(f)
    }
}

/// The innermost cause is the one that users can act on, such as "No space left on device".
fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

impl Folder {
    pub fn open(path: &std::path::Path) -> Result<Folder, Error> {
        Folder::new(path, false)
    }

    pub fn create(path: &std::path::Path) -> Result<Folder, Error> {
        Folder::new(path, true)
    }

    fn new(path: &std::path::Path, create: bool) -> Result<Folder, Error> {
        let shown = path.display().to_string();
        if shown.contains("://") {
            return Err(Error::NotLocal { path: shown });
        } else if path.is_file() || !(create || path.exists()) {
            return Err(Error::NoFolder { path: shown });
        } else if create {
            std::fs::create_dir_all(path).map_err(|error| Error::Storage {
                action: "create",
                path: shown.clone(),
                reason: error.to_string(),
            })?;
        }
        let store = LocalFileSystem::new_with_prefix(path).map_err(|error| Error::Storage {
            action: "open",
            path: shown,
            reason: cause(&error),
        })?;
        Ok(Folder {
            store: Arc::new(store.with_fsync(true)),
            prefix: Path::default(),
            local: path.to_owned(),
        })
    }

    pub fn inner(&self, name: &str) -> Folder {
        Folder { store: self.store.clone(), prefix: self.key(name), local: self.local.join(name) }
    }

    fn key(&self, name: &str) -> Path {
        Path::parse(format!("{}/{name}", self.prefix)).expect("names are made here, and are plain")
    }

    /// Where a name is on disk.
    pub fn path(&self, name: &str) -> PathBuf {
        self.local.join(name)
    }

    pub(crate) fn failed(
        &self,
        action: &'static str,
        name: &str,
        error: &dyn std::error::Error,
    ) -> Error {
        Error::Storage { action, path: self.path(name).display().to_string(), reason: cause(error) }
    }

    pub fn damaged(&self, name: &str, reason: impl fmt::Display) -> Error {
        Error::Damaged { path: self.path(name).display().to_string(), reason: reason.to_string() }
    }

    pub fn read(&self, name: &str) -> Result<Option<Bytes>, Error> {
        match RUNTIME.block_on(async { self.store.get(&self.key(name)).await?.bytes().await }) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", name, &error)),
        }
    }

    pub fn write(&self, name: &str, bytes: impl Into<Bytes>) -> Result<(), Error> {
        let written = RUNTIME.block_on(self.store.put(&self.key(name), bytes.into().into()));
        written.map(drop).map_err(|error| self.failed("write", name, &error))
    }

    /// Returns false, and changes nothing, if the file exists.
    pub fn write_new(&self, name: &str, bytes: impl Into<Bytes>) -> Result<bool, Error> {
        match RUNTIME.block_on(self.store.put_opts(
            &self.key(name),
            bytes.into().into(),
            PutMode::Create.into(),
        )) {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.failed("write", name, &error)),
        }
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        match RUNTIME.block_on(self.store.delete(&self.key(name))) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed("remove", name, &error)),
        }
    }

    /// The names of the files and of the folders directly inside.
    pub fn list(&self) -> Result<(Vec<String>, Vec<String>), Error> {
        let listed = RUNTIME
            .block_on(self.store.list_with_delimiter(Some(&self.prefix)))
            .map_err(|error| self.failed("list", "", &error))?;
        let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
        Ok((
            listed.objects.iter().map(|file| name(&file.location)).collect(),
            listed.common_prefixes.iter().map(name).collect(),
        ))
    }

    /// Removes all that is inside.
    pub fn clear(&self) -> Result<(), Error> {
        self.sweep(|_| false)
    }

    /// Removes every file that `keep` does not want, and the folders that this empties.
    ///
    /// It walks the disk, since the store's listing hides the halves of files that a crash left.
    pub(crate) fn sweep(&self, keep: impl Fn(&std::path::Path) -> bool) -> Result<(), Error> {
        for entry in walkdir::WalkDir::new(&self.local).contents_first(true).into_iter().flatten() {
            let name = entry.path().strip_prefix(&self.local).expect("found inside");
            if entry.file_type().is_dir() {
                // This fails for a folder that still holds something, as it should.
                let _ = std::fs::remove_dir(entry.path());
            } else if !keep(name) {
                match std::fs::remove_file(entry.path()) {
                    Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                        return Err(self.failed("remove", &name.to_string_lossy(), &error));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
