//! Files that hold a vector for each id: a table's pretrained rows, or a server tower's content.

use xdl_batch::id::Spelling;

use crate::dense::{Dense, Transform};
use crate::error::Result;
use crate::keys::{Defaulted, Required, keys};
use crate::kinds::{List, Text};
use crate::section::Section;

/// Files that hold a vector for each id.
#[derive(Clone, Debug, PartialEq)]
pub struct Vectors {
    /// The key that names the files, in the table `vector.key` of the model file.
    pub files_key: &'static str,
    /// Files, folders or globs, as absolute paths.
    pub files: Vec<String>,
    pub id: String,
    pub id_spelling: Spelling,
    pub vector: Dense,
}

keys! {
    /// The keys of a sparse entry's `pretrained`.
    struct PretrainedKeys shorthand path {
        /// Parquet files
        path: Required<Vec<String>> = List(Text).not_empty("name a Parquet file or a folder");
        /// A column
        id: Defaulted<String> = Text, default "id".into();
        /// A column
        vector: Defaulted<String> = Text, default "embedding".into();
    }
}

pub(crate) fn read_pretrained(
    section: &mut Section<PretrainedKeys>,
    dim: usize,
) -> Result<Vectors> {
    let files = section.get(PretrainedKeys::path())?;
    let files = section.absolute_paths("path", &files)?;
    let id = section.get(PretrainedKeys::id())?;
    let column = section.get(PretrainedKeys::vector())?;
    let vector = Dense {
        name: section.dotted_key().to_owned(),
        key: section.dotted_key().to_owned(),
        column,
        transform: Transform::Identity,
        scale: 1.0,
        offset: 0.0,
        default: 0.0,
        shape: vec![dim],
        width: Some(dim),
        optional: false,
    };
    Ok(Vectors { files_key: "path", files, id, id_spelling: Spelling::default(), vector })
}
