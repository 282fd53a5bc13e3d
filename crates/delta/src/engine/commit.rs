//! The log's JSON files, which hold an action on each line.

use std::path::Path;

use delta_kernel::schema::{MetadataColumnSpec, SchemaRef, StructType};
use delta_kernel::{
    EngineData, FileDataReadResultIterator, FileMeta, FilteredEngineData, JsonHandler,
    KernelResult, KernelResultIterator, PredicateRef,
};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::{Engine, Rows, not_needed, storage};
use crate::Error;
use crate::entry::Add;

/// `None` if there is no such file.
pub(crate) fn read_actions(path: &Path) -> Result<Option<Vec<Value>>, Error> {
    let Some(bytes) = storage::read(path)? else { return Ok(None) };
    let mut actions = Vec::new();
    for action in serde_json::Deserializer::from_slice(&bytes).into_iter::<Map<String, Value>>() {
        let action = Value::Object(action.map_err(|error| Error::damaged(path, error))?);
        check(&action).map_err(|what| Error::damaged(path, what))?;
        actions.push(action);
    }
    if actions.is_empty() {
        return Err(Error::damaged(path, "it is empty"));
    }
    Ok(Some(actions))
}

/// The kernel takes an action without a path for one of another kind, and would pass over it.
pub(super) fn check(action: &Value) -> Result<(), String> {
    for kind in ["add", "remove", "sidecar"] {
        if !action[kind].is_null() && !action[kind]["path"].is_string() {
            return Err(format!("an action `{kind}` has no path"));
        }
    }
    if !action["add"].is_null() {
        Add::deserialize(&action["add"]).map_err(|error| format!("an action `add`: {error}"))?;
    }
    Ok(())
}

impl Engine {
    fn read_commit(&self, url: &Url, schema: &StructType) -> KernelResult<Box<dyn EngineData>> {
        let path = self.path(url)?;
        let mut values = read_actions(&path)?.ok_or_else(|| Error::missing(&path))?;
        for field in schema.fields() {
            if field.get_metadata_column_spec() == Some(MetadataColumnSpec::FilePath) {
                for action in &mut values {
                    action[field.name()] = url.as_str().into();
                }
            }
        }
        Ok(Box::new(Rows { path, values }))
    }
}

impl JsonHandler for Engine {
    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _hint: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let engine = self.clone();
        let urls: Vec<Url> = files.iter().map(|file| file.location.clone()).collect();
        Ok(Box::new(urls.into_iter().map(move |url| engine.read_commit(&url, &schema))))
    }

    fn parse_json(
        &self,
        _: Box<dyn EngineData>,
        _: SchemaRef,
    ) -> KernelResult<Box<dyn EngineData>> {
        not_needed("statistics")
    }

    fn write_json_file(
        &self,
        _: &Url,
        _: KernelResultIterator<'_, FilteredEngineData>,
        _: bool,
    ) -> KernelResult<u64> {
        not_needed("a write")
    }
}
