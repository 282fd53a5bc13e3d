//! `[server_towers]`: networks that run on the model servers, over content that they hold.

use xdl_batch::id::Spelling;

use crate::data::read_paths;
use crate::layers::{read_stateless_activation, read_units};
use crate::section::*;
use crate::{Dense, Input, Mlp, Transform, limits};

#[derive(Clone, Debug, PartialEq)]
pub struct ServerTower {
    pub name: String,
    pub content: Vectors,
    /// Its input is the content's vector.
    pub mlp: Mlp,
    pub frozen: bool,
}

/// Files that hold a vector for each id.
#[derive(Clone, Debug, PartialEq)]
pub struct Vectors {
    /// The key that names the files, within the vector's.
    pub files_key: &'static str,
    /// Absolute files, folders or globs.
    pub files: Vec<String>,
    pub id: String,
    pub id_spelling: Spelling,
    pub vector: Dense,
}

impl ServerTower {
    pub fn output_width(&self) -> usize {
        self.mlp.output_units.or(self.mlp.units.last().copied()).expect("it has a layer")
    }

    /// Whether both read the same numbers for each id.
    pub fn has_content_of(&self, other: &ServerTower) -> bool {
        let [ours, theirs] = [self, other].map(|tower| {
            let Dense { column, scale, offset, width, .. } = &tower.content.vector;
            (&tower.content.files, &tower.content.id, column, scale, offset, width)
        });
        ours == theirs
    }
}

pub(crate) fn read_server_tower(name: &str, section: &mut Section) -> Result<ServerTower> {
    let content = section.required("content", List(Text))?;
    if content.is_empty() {
        return Err(section
            .error("content", "is empty")
            .help("name a Parquet file, a folder or a glob"));
    }
    let (content, id) = (read_paths(section, "content", content)?, section.required("id", Text)?);
    let column = section.required("vector", Text)?;
    let width = section.optional("shape", List(Count(1..=limits::WIDTH)))?;
    let width = width.map(|shape| shape.into_iter().fold(1, usize::saturating_mul));
    let vector = Dense {
        name: name.to_owned(),
        key: section.key.clone(),
        column,
        transform: Transform::Identity,
        scale: section.or("scale", ANY_NUMBER, 1.0)?,
        offset: section.or("offset", ANY_NUMBER, 0.0)?,
        default: 0.0,
        shape: width.into_iter().collect(),
        width,
        optional: false,
    };
    let mlp = Mlp {
        inputs: vec![Input::Dense(0)],
        units: read_units(section, "units", Vec::new())?,
        activation: read_stateless_activation(section)?,
        dropout: 0.0,
        batch_norm: false,
        output_units: section.optional("output_units", Count(1..=limits::EMBEDDING_DIM))?,
        l2_normalize: section.or("l2_normalize", Flag, false)?,
    };
    let tower = ServerTower {
        name: name.to_owned(),
        content: Vectors {
            files_key: "content",
            files: content,
            id,
            id_spelling: Spelling::Plain,
            vector,
        },
        mlp,
        frozen: section.or("frozen", Flag, false)?,
    };
    section.refuse_unread()?;
    if tower.mlp.units.is_empty() && tower.mlp.output_units.is_none() {
        Err(section
            .error("units", "the tower has no layer")
            .help("add some, such as `units = [256, 64, 12]`"))
    } else if tower.output_width() > limits::EMBEDDING_DIM {
        Err(section.error(
            "units",
            format!("its output is wider than the limit of {}", limits::EMBEDDING_DIM),
        ))
    } else if width > Some(limits::WIDTH) {
        Err(section.error("shape", format!("more than the limit of {} values", limits::WIDTH)))
    } else {
        Ok(tower)
    }
}
