//! The Parquet file of scores. It appears whole or not at all.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::NamedTempFile;
use xdl_batch::Dense;
use xdl_data::{DataFile, Kept, Plan};
use xdl_storage::{Folder, is_url};

use crate::{Error, Network};

const ROW_GROUP_BYTES: usize = 64 << 20;

pub(crate) struct Output {
    path: PathBuf,
    /// In an object store, its folder and name. It is uploaded once it is whole.
    object: Option<(Folder, String)>,
    schema: SchemaRef,
    kept: Kept,
    writer: ArrowWriter<NamedTempFile>,
}

fn failed(path: &Path, why: impl Display) -> Error {
    Error::Other(format!("cannot write {}: {why}", path.display()))
}

/// One task's scores: a float for each row, or a list of them.
pub(crate) fn column(Dense { width, values }: Dense) -> ArrayRef {
    let scores = Arc::new(Float32Array::from(values));
    match width {
        1 => scores,
        _ => Arc::new(FixedSizeListArray::new(
            Field::new("element", DataType::Float32, false).into(),
            width as i32,
            scores,
            None,
        )),
    }
}

fn object(url: &Path) -> Result<(Folder, String), Error> {
    // The whole URL is checked first, since it may be shown only if it is sound.
    Folder::open(url)?;
    match url.to_string_lossy().rsplit_once('/') {
        Some((folder, name)) if !name.is_empty() && !folder.ends_with(":/") => {
            Ok((Folder::open(folder.as_ref())?, name.into()))
        }
        _ => Err(failed(
            url,
            "it is not a file's name\n  help: end it in one, such as scores.parquet",
        )),
    }
}

impl Output {
    pub fn create(
        path: &Path,
        network: &Network,
        plan: &Plan,
        kept: Kept,
    ) -> Result<Output, Error> {
        let mut fields = kept.fields.clone();
        for (task, width) in network.model.tasks.iter().zip(network.graph.score_widths()) {
            if fields.iter().any(|field| *field.name() == task.name) {
                let why = format!(
                    "\"{}\" is both a kept column and the name of a task's scores",
                    task.name
                );
                return Err(failed(
                    path,
                    format!(
                        "{why}\n  help: leave it out of --keep; the scores are in the input's order"
                    ),
                ));
            }
            fields.push(Field::new(
                &task.name,
                column(Dense { width, values: Vec::new() }).data_type().clone(),
                false,
            ));
        }
        if path.extension().is_some_and(|kind| {
            ["csv", "tsv", "json", "jsonl"].iter().any(|text| kind.eq_ignore_ascii_case(text))
        }) {
            return Err(failed(
                path,
                "the scores are written as Parquet\n  help: end the name in .parquet",
            ));
        }
        let existing = if is_url(path) { Some(path.to_owned()) } else { path.canonicalize().ok() };
        let is_input = |file: &DataFile| {
            file.path == path || file.path.canonicalize().is_ok_and(|input| Some(input) == existing)
        };
        if existing.is_some() && plan.files.iter().any(is_input) {
            return Err(failed(
                path,
                "it is one of the inputs\n  help: choose an --output outside the data",
            ));
        } else if path.exists() && !path.is_file() {
            return Err(failed(
                path,
                "it is not a regular file\n  help: name a file, such as scores.parquet",
            ));
        }

        let object = is_url(path).then(|| object(path)).transpose()?;
        let folder = match object {
            Some(_) => std::env::temp_dir(),
            None => Path::new(".").join(path.parent().unwrap_or(Path::new(""))),
        };
        // Opened as any file is, since a temporary file's own permissions are private.
        let open = |path: &Path| std::fs::File::create_new(path);
        let file = std::fs::create_dir_all(&folder)
            .and_then(|()| tempfile::Builder::new().make_in(&folder, open));
        let schema = Arc::new(Schema::new(fields));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = ArrowWriter::try_new(
            file.map_err(|error| failed(path, error))?,
            schema.clone(),
            Some(properties),
        );
        Ok(Output {
            path: path.to_owned(),
            object,
            schema,
            kept,
            writer: writer.map_err(|error| failed(path, error))?,
        })
    }

    pub fn write(&mut self, scores: Vec<Dense>) -> Result<(), Error> {
        let scores: Vec<_> = scores.into_iter().map(column).collect();
        let mut done = 0;
        while done < scores[0].len() {
            let (rows, mut columns) = self.kept.next(scores[0].len() - done)?;
            columns.extend(scores.iter().map(|scores| scores.slice(done, rows)));
            let batch = RecordBatch::try_new(self.schema.clone(), columns)
                .map_err(|error| failed(&self.path, error))?;
            self.writer.write(&batch).map_err(|error| failed(&self.path, error))?;
            done += rows;
        }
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
