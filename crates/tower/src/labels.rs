//! What each row and column of a parameter belongs to, so that weights can move to a changed model.

use std::sync::Arc;

use xdl_spec::Model;

use crate::Graph;
use crate::ops::*;

/// A stretch of rows or columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// A feature or a layer; two for a pair's dot product; none where only the length is known.
    pub names: Vec<String>,
    pub width: usize,
}

pub type Labels = Arc<[Label]>;

fn label(name: Option<&str>, width: usize) -> Labels {
    [Label { names: name.into_iter().map(String::from).collect(), width }].into()
}

impl Graph {
    /// For each parameter, seen as a matrix of its first axis by the rest, its rows and its columns.
    pub fn labels(&self, model: &Model) -> Vec<[Labels; 2]> {
        let plain = |shape: &[usize]| {
            [shape[0], shape[1..].iter().product()].map(|width| label(None, width))
        };
        let mut all: Vec<_> =
            self.parameters.iter().map(|parameter| plain(&parameter.shape)).collect();
        let mut values: Vec<Labels> = Vec::new();
        for node in &self.nodes {
            let own = || label(node.layer.map(|layer| &*model.layers[layer].name), node.width);
            let value = match &node.op {
                Op::Assemble(op) => op
                    .parts
                    .iter()
                    .flat_map(|part| {
                        match part.source {
                            Source::Sparse { feature, .. } => {
                                label(Some(&model.sparse[feature].name), part.columns.len())
                            }
                            Source::Dense { feature } => {
                                label(Some(&model.dense[feature].name), part.columns.len())
                            }
                            Source::Node(node) => values[node].clone(),
                        }
                        .to_vec()
                    })
                    .collect(),
                Op::Linear(op) => {
                    all[op.weight][1] = values[op.input].clone();
                    label(self.parameters[op.weight].name.strip_suffix(".weight"), node.width)
                }
                Op::Fold(op) => {
                    all[op.weight][1] = [&values[op.keys][..]; 4].concat().into();
                    label(self.parameters[op.weight].name.strip_suffix(".weight"), node.width)
                }
                // A cross layer, whose product has a row for each of its inputs.
                Op::Combine(Combine { input, factor: Some(first), addend: Some(_) }) => {
                    if let Op::Linear(product) = &self.nodes[*input].op {
                        product
                            .bias
                            .into_iter()
                            .chain([product.weight])
                            .for_each(|at| all[at][0] = values[*first].clone());
                    }
                    values[*first].clone()
                }
                Op::Interaction(op) if values[op.input].len() == op.fields => {
                    let fields = &values[op.input];
                    let pairs = (1..op.fields).flat_map(|a| (0..a).map(move |b| [a, b]));
                    pairs
                        .map(|pair| {
                            let mut names = pair.map(|at| &fields[at].names[..]).concat();
                            names.sort();
                            Label { names, width: 1 }
                        })
                        .collect()
                }
                Op::Activate(Activate { input, .. })
                | Op::Normalize(Normalize { input, .. })
                | Op::Affine(Affine { input, .. })
                | Op::Dice(Dice { input, .. })
                | Op::Dropout(Dropout { input, .. })
                | Op::L2Normalize(L2Normalize { input })
                | Op::Pool(Pool { input, .. }) => values[*input].clone(),
                _ => own(),
            };
            values.push(value);
        }
        all
    }
}
