//! Finds what each row and column of a parameter belongs to, so that a warm start (`--init-from`)
//! can move weights into a model that has gained or lost features.
//!
//! Names flow forward through the graph: a concatenation names its columns after its parts, most
//! ops that keep their input's columns keep their names, and a product's weight takes them over.

use std::sync::Arc;

use xdl_spec::Model;

use crate::graph::Graph;
use crate::ids::ParameterId;
use crate::ops::{
    Activate, Affine, BatchNorm, Concat, Dice, Dropout, Gelu, L2Normalize, MultiplyAdd, Op,
    Operand, Prelu, SequencePool,
};

/// Neighbouring rows or columns that belong to the same thing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AxisPart {
    /// A feature or a layer. A pair's dot product has two, and a part of which only the width is
    /// known has none.
    pub names: Vec<String>,
    pub width: usize,
}

/// A whole axis.
pub type AxisParts = Arc<[AxisPart]>;

const ROWS: usize = 0;
const COLUMNS: usize = 1;

/// For each parameter, its two axes when it is seen as a matrix: its first axis, and all others.
pub fn name_axes(graph: &Graph, model: &Model) -> Vec<[AxisParts; 2]> {
    let parameters = graph.layout.parameters();
    let mut axes = Vec::new();
    for parameter in parameters {
        let rows = parameter.shape[0];
        let columns = parameter.shape[1..].iter().product();
        axes.push([whole(None, rows), whole(None, columns)]);
    }
    let product_name = |weight: ParameterId| parameters[weight].name.strip_suffix(".weight");

    // For each node so far, the names of its value's columns.
    let mut values: Vec<AxisParts> = Vec::new();
    for node in &graph.nodes {
        let value = match &node.op {
            Op::Concat(concat) => concatenated(model, concat, &values),
            Op::Linear(op) => {
                axes[op.weight][COLUMNS] = values[op.input].clone();
                whole(product_name(op.weight), node.width)
            }
            Op::DinLinear(op) => {
                axes[op.weight][COLUMNS] = [&values[op.keys][..]; 4].concat().into();
                whole(product_name(op.weight), node.width)
            }
            // This is a cross layer, whose product has a row for each of the layer's inputs.
            Op::MultiplyAdd(MultiplyAdd { input, factor: Some(first), addend: Some(_) }) => {
                if let Op::Linear(product) = &graph.nodes[*input].op {
                    axes[product.weight][ROWS] = values[*first].clone();
                    if let Some(bias) = product.bias {
                        axes[bias][ROWS] = values[*first].clone();
                    }
                }
                values[*first].clone()
            }
            Op::DotInteraction(op) if values[op.input].len() == op.fields => {
                pairs(&values[op.input])
            }
            Op::Activate(Activate { input, .. })
            | Op::Affine(Affine { input, .. })
            | Op::BatchNorm(BatchNorm { input, .. })
            | Op::Dice(Dice { input, .. })
            | Op::Dropout(Dropout { input, .. })
            | Op::Gelu(Gelu { input })
            | Op::L2Normalize(L2Normalize { input })
            | Op::Prelu(Prelu { input, .. })
            | Op::SequencePool(SequencePool { input, .. }) => values[*input].clone(),
            _ => whole(node.layer.map(|layer| model.layers[layer].name.as_str()), node.width),
        };
        values.push(value);
    }
    axes
}

/// An axis of one part.
fn whole(name: Option<&str>, width: usize) -> AxisParts {
    let names = name.into_iter().map(String::from).collect();
    [AxisPart { names, width }].into()
}

fn concatenated(model: &Model, concat: &Concat, values: &[AxisParts]) -> AxisParts {
    let mut parts = Vec::new();
    for part in &concat.parts {
        let width = part.columns.len();
        let own = match part.operand {
            Operand::Sparse { feature, .. } => whole(Some(&model.sparse[feature].name), width),
            Operand::Dense { feature } => whole(Some(&model.dense[feature].name), width),
            Operand::Node(node) => values[node].clone(),
        };
        parts.extend_from_slice(&own);
    }
    parts.into()
}

/// One column for each pair of fields, in the order of a dot interaction's output.
fn pairs(fields: &[AxisPart]) -> AxisParts {
    let mut parts = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        for earlier in &fields[..index] {
            let mut names = [&field.names[..], &earlier.names[..]].concat();
            names.sort();
            parts.push(AxisPart { names, width: 1 });
        }
    }
    parts.into()
}
