//! `[server_towers]`: networks that run on the model servers, over content that they hold.

use xdl_batch::id::Spelling;

use crate::data::parquet_paths;
use crate::dense::{Dense, Transform, VectorKeys, check_width, width_of};
use crate::error::Result;
use crate::keys::{Defaulted, Optional, Required, keys};
use crate::kinds::{Count, Flag, Text};
use crate::layer_keys::{ACTIVATIONS, read_stateless_activation, widths};
use crate::layers::{Activation, Input, Mlp};
use crate::limits;
use crate::section::Section;
use crate::vectors::Vectors;

#[derive(Clone, Debug, PartialEq)]
pub struct ServerTower {
    pub name: String,
    pub content: Vectors,
    /// The network, whose input is the content's vector.
    pub mlp: Mlp,
    pub frozen: bool,
}

impl ServerTower {
    pub fn output_width(&self) -> usize {
        self.mlp.output_units.or(self.mlp.units.last().copied()).expect("it has a layer")
    }

    /// Whether both read the same numbers for each id.
    pub fn has_content_of(&self, other: &ServerTower) -> bool {
        let ours = &self.content;
        let theirs = &other.content;
        ours.files == theirs.files
            && ours.id == theirs.id
            && ours.vector.column == theirs.vector.column
            && ours.vector.scale == theirs.vector.scale
            && ours.vector.offset == theirs.vector.offset
            && ours.vector.width == theirs.vector.width
    }
}

keys! {
    /// The keys of `[server_towers.NAME]`.
    struct ServerTowerKeys includes VectorKeys {
        /// Parquet files
        content: Required<Vec<String>> = parquet_paths();
        /// A column
        id: Required<String> = Text;
        /// A column
        vector: Required<String> = Text;
        /// The layers' widths
        units: Defaulted<Vec<usize>> = widths(), default Vec::new();
        /// After each of units
        activation: Defaulted<Activation> = ACTIVATIONS, default Activation::Relu;
        /// A last linear layer, with no activation
        output_units: Optional<usize> = Count(1..=limits::EMBEDDING_DIM);
        /// Scale the output to length 1
        l2_normalize: Defaulted<bool> = Flag, default false;
        /// Never train it
        frozen: Defaulted<bool> = Flag, default false;
    }
}

pub(crate) fn read_server_tower(
    name: &str,
    section: &mut Section<ServerTowerKeys>,
) -> Result<ServerTower> {
    let content = read_content(name, section)?;
    let mlp = Mlp {
        inputs: vec![Input::Dense(0)],
        units: section.get(ServerTowerKeys::units())?,
        activation: read_stateless_activation(section, ServerTowerKeys::activation())?,
        dropout: 0.0,
        batch_norm: false,
        output_units: section.get(ServerTowerKeys::output_units())?,
        l2_normalize: section.get(ServerTowerKeys::l2_normalize())?,
    };
    let frozen = section.get(ServerTowerKeys::frozen())?;
    let tower = ServerTower { name: name.to_owned(), content, mlp, frozen };

    // A misspelt key is the likelier mistake, so it is reported first.
    section.refuse_unread()?;
    if tower.mlp.units.is_empty() && tower.mlp.output_units.is_none() {
        let error = section.error("units", "the server tower has no layer");
        return Err(error.help("add some, such as `units = [256, 64, 12]`"));
    }
    if tower.output_width() > limits::EMBEDDING_DIM {
        let message = format!("its output is wider than the limit of {}", limits::EMBEDDING_DIM);
        return Err(section.error("units", message));
    }
    check_width(section, tower.content.vector.width)?;
    Ok(tower)
}

fn read_content(name: &str, section: &mut Section<ServerTowerKeys>) -> Result<Vectors> {
    let files = section.get(ServerTowerKeys::content())?;
    let files = section.absolute_paths("content", &files)?;
    let id = section.get(ServerTowerKeys::id())?;
    let column = section.get(ServerTowerKeys::vector())?;
    let width = section.get(VectorKeys::shape())?.as_deref().map(width_of);
    let vector = Dense {
        name: name.to_owned(),
        key: section.dotted_key().to_owned(),
        column,
        transform: Transform::Identity,
        scale: section.get(VectorKeys::scale())?,
        offset: section.get(VectorKeys::offset())?,
        default: 0.0,
        shape: width.into_iter().collect(),
        width,
        optional: false,
    };
    Ok(Vectors { files_key: "content", files, id, id_spelling: Spelling::Plain, vector })
}
