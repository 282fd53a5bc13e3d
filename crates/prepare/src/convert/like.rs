//! `--like`: the types of another day's Parquet, so that a value is the same id on both days.

use std::path::Path;

use arrow_schema::{DataType, SchemaRef};
use xdl_data::{Columns, list_files, partition_values};

use super::column::Kind;
use super::names::{Names, listed, share_next_to_nothing};
use crate::Error;

pub(super) struct Like {
    path: String,
    schema: SchemaRef,
    /// The columns that its folders give it, which new rows need not have.
    folder_keys: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    /// Nothing if it had no values, so that the new ones decide.
    pub kind: Option<Kind>,
    pub is_list: bool,
}

impl Like {
    pub fn open(path: &str) -> Result<Like, Error> {
        let files = list_files(&[path.to_owned()])?;
        let schema = Columns::all(&files)?.schema;
        if schema.fields().is_empty() {
            let message = format!("--like: {path} has no rows");
            return Err(Error::input(message, "name a Parquet file that has some"));
        }
        let folder_keys = partition_values(&files[0].path).into_iter().map(|(key, _)| key);
        Ok(Like { path: path.into(), schema, folder_keys: folder_keys.collect() })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.schema.fields().iter().position(|field| field.name() == name)
    }

    /// Adds the columns that only the other day has. They are null.
    pub fn add_missing(
        &self,
        names: &mut Names,
        input: &Path,
        is_sparse: bool,
    ) -> Result<(), Error> {
        let mut own: Vec<_> =
            self.schema.fields().iter().map(|field| field.name().clone()).collect();
        own.retain(|name| !self.folder_keys.contains(name) && !names.is_dropped(name));
        let missing: Vec<_> =
            own.iter().filter(|name| names.find(name).is_none()).cloned().collect();
        let shared = own.len() - missing.len();
        if !is_sparse && share_next_to_nothing(shared, [own.len(), names.all.len()]) {
            let message = format!(
                "{} has next to no columns in common with {}: {} against {}",
                input.display(),
                self.path,
                listed(&names.all),
                listed(&own)
            );
            return Err(Error::input(message, "give --like another day of the same table"));
        }
        if !is_sparse && !missing.is_empty() {
            tracing::warn!("only {} has {}, which will be null", self.path, listed(&missing));
        }
        for name in &missing {
            names.place_beside_rows(name).map_err(|fault| Error::input(fault.why, fault.help))?;
        }
        Ok(())
    }

    /// What a column must be, if the other day has it and had values in it.
    pub fn wanted(&self, name: &str) -> Result<Option<Wanted>, Error> {
        let Some(at) = self.position(name) else { return Ok(None) };
        let whole = self.schema.field(at).data_type();
        let (item, is_list) = match whole {
            DataType::Null => return Ok(None),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                (item.data_type(), true)
            }
            single => (single, false),
        };
        let item = match item {
            DataType::Dictionary(_, values) => values,
            plain => plain,
        };
        let kind = match item {
            DataType::Null => None,
            DataType::Boolean => Some(Kind::Boolean),
            DataType::Date32 | DataType::Date64 => Some(Kind::Date),
            DataType::Timestamp(..) => Some(Kind::Time),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Some(Kind::Text),
            _ if item.is_string() => Some(Kind::Text),
            _ if item.is_integer() => Some(Kind::Integer),
            _ if item.is_numeric() => Some(Kind::Number),
            _ => {
                let message =
                    format!("--like: \"{name}\" of {} holds {whole}, which text cannot", self.path);
                return Err(Error::input(message, format!("leave it out with --drop {name:?}")));
            }
        };
        Ok(Some(Wanted { kind, is_list }))
    }
}
