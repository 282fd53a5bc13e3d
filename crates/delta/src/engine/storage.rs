//! The kernel's files, through `xdl_storage`.

use std::path::Path;

use bytes::Bytes;
use delta_kernel::{
    FileMeta, FileSlice, KernelError, KernelResult, KernelResultIteratorStatic, StorageHandler,
};
use url::Url;
use xdl_storage::{File, Folder, is_url};

use super::{Engine, not_needed};
use crate::Error;

/// `None` if there is no such file.
pub(crate) fn open(path: &Path) -> Result<Option<File>, Error> {
    let error = match File::open(path) {
        Ok(file) => return Ok(Some(file)),
        Err(error) => error,
    };
    let exists =
        if is_url(path) { File::object_exists(path)? } else { path.try_exists().unwrap_or(true) };
    if exists { Err(error.into()) } else { Ok(None) }
}

/// `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<Bytes>, Error> {
    let Some(file) = open(path)? else { return Ok(None) };
    file.expect(Some(0..file.bytes), 1, 1);
    Ok(Some(file.read(0..file.bytes)?))
}

impl Engine {
    fn read_slice(&self, (url, range): FileSlice) -> KernelResult<Bytes> {
        if range.is_some() {
            return not_needed("a part of a file");
        }
        let path = self.path(&url)?;
        read(&path)?.ok_or_else(|| KernelError::FileNotFound(path.display().to_string()))
    }
}

impl StorageHandler for Engine {
    fn list_from(&self, start: &Url) -> KernelResult<KernelResultIteratorStatic<FileMeta>> {
        let folder = start.join(".")?;
        let path = self.path(&folder)?;
        let names = match Folder::open(&path) {
            Err(xdl_storage::Error::NoFolder { .. }) => return Err(Error::missing(&path).into()),
            opened => opened.and_then(|folder| folder.walk()).map_err(Error::from)?,
        };
        let mut files = Vec::new();
        for (name, bytes) in names {
            let location = folder.join(&format!("./{name}"))?;
            if location > *start {
                // Only a search for a version by its time reads when a file was written.
                files.push(FileMeta::new(location, 0, bytes));
            }
        }
        files.sort();
        Ok(Box::new(files.into_iter().map(Ok)))
    }

    fn read_files(&self, files: Vec<FileSlice>) -> KernelResult<KernelResultIteratorStatic<Bytes>> {
        let engine = self.clone();
        Ok(Box::new(files.into_iter().map(move |file| engine.read_slice(file))))
    }

    fn head(&self, _: &Url) -> KernelResult<FileMeta> {
        not_needed("a file's details")
    }

    fn copy_atomic(&self, _: &Url, _: &Url) -> KernelResult<()> {
        not_needed("a write")
    }

    fn put(&self, _: &Url, _: Bytes, _: bool) -> KernelResult<()> {
        not_needed("a write")
    }

    fn delete(&self, _: &Url) -> KernelResult<()> {
        not_needed("a write")
    }
}
