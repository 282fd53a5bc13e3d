//! A Parquet file that appears whole or not at all.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::NamedTempFile;
use xdl_storage::{Folder, is_url};

use crate::error::Error;
use crate::files::ListedFile;

/// Row groups are what an epoch permutes, and a window of the shuffle should hold several.
const ROW_GROUP_ROWS: usize = 1 << 16;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub struct ParquetFile {
    path: PathBuf,
    /// In an object store, its folder and name. It is uploaded once it is whole.
    object: Option<(Folder, String)>,
    writer: ArrowWriter<NamedTempFile>,
}

fn failed(path: &Path, why: impl Display) -> Error {
    Error::Data(format!("cannot write {}: {why}", path.display()))
}

fn object(url: &Path) -> Result<(Folder, String), Error> {
    // The whole URL is checked first, since it may be shown only if it is sound.
    Folder::open(url)?;
    match url.to_string_lossy().rsplit_once('/') {
        Some((folder, name)) if !name.is_empty() && !folder.ends_with(":/") => {
            Ok((Folder::open(folder.as_ref())?, name.into()))
        }
        _ => {
            Err(failed(url, "it is not a file's name\n  help: end it in one, such as rows.parquet"))
        }
    }
}

impl ParquetFile {
    /// Fails if `path` cannot be the output for these inputs.
    pub fn check(path: &Path, inputs: &[ListedFile]) -> Result<(), Error> {
        let is_text = |kind: &std::ffi::OsStr| {
            ["csv", "tsv", "json", "jsonl"].iter().any(|text| kind.eq_ignore_ascii_case(text))
        };
        let existing = if is_url(path) { Some(path.to_owned()) } else { path.canonicalize().ok() };
        let is_input = |ListedFile { path: input, .. }: &ListedFile| {
            input == path || input.canonicalize().is_ok_and(|input| Some(input) == existing)
        };
        let why = if path.extension().is_some_and(is_text) {
            "the rows are written as Parquet\n  help: end the name in .parquet"
        } else if existing.is_some() && inputs.iter().any(is_input) {
            "it is one of the inputs\n  help: choose an --output outside the data"
        } else if path.exists() && !path.is_file()
            || path.as_os_str().as_encoded_bytes().ends_with(b"/") && !is_url(path)
        {
            "it is not a regular file\n  help: name a file, such as rows.parquet"
        } else {
            return Ok(());
        };
        Err(failed(path, why))
    }

    pub fn create(path: &Path, schema: SchemaRef) -> Result<ParquetFile, Error> {
        let object = if is_url(path) { Some(object(path)?) } else { None };
        let folder = match object {
            Some(_) => std::env::temp_dir(),
            None => Path::new(".").join(path.parent().unwrap_or(Path::new(""))),
        };
        // Opened as any file is, since a temporary file's own permissions are private.
        let open = |path: &Path| std::fs::File::create_new(path);
        let file = std::fs::create_dir_all(&folder)
            .and_then(|()| tempfile::Builder::new().make_in(&folder, open));
        let file = file.map_err(|error| match object {
            Some(_) => failed(
                &folder,
                format!("{error}\n  help: the file for the store is written here first; set TMPDIR to a folder that may be written"),
            ),
            None => failed(path, error),
        })?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
        let writer = ArrowWriter::try_new(file, schema, Some(properties.build()));
        Ok(ParquetFile {
            path: path.to_owned(),
            object,
            writer: writer.map_err(|error| failed(path, error))?,
        })
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<(), Error> {
        self.writer.write(rows).map_err(|error| failed(&self.path, error))?;
        if self.writer.memory_size() > ROW_GROUP_BYTES {
            self.writer.flush().map_err(|error| failed(&self.path, error))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), Error> {
        let file = self.writer.into_inner().map_err(|error| failed(&self.path, error))?;
        if let Some((folder, name)) = &self.object {
            return Ok(
                folder.upload(name, file.reopen().map_err(|error| failed(&self.path, error))?)?
            );
        }
        file.as_file().sync_all().map_err(|error| failed(&self.path, error))?;
        file.persist(&self.path).map(drop).map_err(|error| failed(&self.path, error))
    }
}
