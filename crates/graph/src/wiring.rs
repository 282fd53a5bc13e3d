//! Turns the inputs that a layer names into nodes, and checks that they fit together.
//!
//! `key` is always the layer's key in the model file, such as `"inputs"`, which an error points at.

use xdl_spec::{Error, Input};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Concat, ConcatPart, Op, Operand};

pub(crate) const POOL_IT: &str = "pass the sequence through a `pool` or `din_attention` layer, or give the feature `pool = \"sum\"`";

/// A feature or a layer that the model file names, with its shape.
#[derive(Clone, Copy)]
pub(crate) struct ShapedInput {
    pub input: Input,
    pub operand: Operand,
    pub width: usize,
    pub axis: Option<usize>,
}

/// Inputs of one width, side by side in one node.
pub(crate) struct Fields {
    pub node: NodeId,
    /// The width of each.
    pub dim: usize,
}

impl Builder<'_> {
    /// Finds an input's shape. If it is a layer that has not been built, this builds it.
    pub fn resolve(&mut self, input: Input) -> Result<ShapedInput, Error> {
        let model = self.model;
        match input {
            Input::Sparse(feature) => {
                let xdl_spec::Sparse { table, pooling, .. } = model.sparse[feature];
                let operand = Operand::Sparse { feature, table, pooling };
                let axis = if pooling.is_none() { Some(feature) } else { None };
                Ok(ShapedInput { input, operand, width: model.tables[table].dim, axis })
            }
            Input::Dense(feature) => {
                let dense = &model.dense[feature];
                let Some(width) = dense.width else {
                    let error = model.error(&dense.key, "its width is not known");
                    return Err(error.help("give it a `shape`"));
                };
                Ok(ShapedInput { input, operand: Operand::Dense { feature }, width, axis: None })
            }
            Input::Layer(layer) => {
                let node = self.layer(layer)?;
                let operand = Operand::Node(node);
                Ok(ShapedInput { input, operand, width: self.width(node), axis: self.axis(node) })
            }
        }
    }

    /// Concatenates inputs that are all vectors, or all sequences. Layers that read the same inputs
    /// share one node.
    pub fn concat(&mut self, key: &str, inputs: &[Input]) -> Result<NodeId, Error> {
        let first = self.resolve(inputs[0])?;
        let mut parts = Vec::new();
        let mut width = 0;
        for &input in inputs {
            let part = self.resolve(input)?;
            self.line_up(key, first, part)?;
            parts.push(ConcatPart { operand: part.operand, columns: width..width + part.width });
            width += part.width;
        }
        self.check_width(key, width)?;
        if let [ConcatPart { operand: Operand::Node(node), .. }] = parts[..] {
            return Ok(node);
        }
        let concat = Concat { parts, is_rolled: false };
        let is_same = |op: &Op| matches!(op, Op::Concat(other) if *other == concat);
        if let Some(node) = self.nodes.iter().position(|node| is_same(&node.op)) {
            return Ok(node);
        }
        Ok(self.add(Op::Concat(concat), width, first.axis))
    }

    /// Concatenates inputs that must be vectors.
    pub fn vector(&mut self, key: &str, inputs: &[Input]) -> Result<NodeId, Error> {
        let node = self.concat(key, inputs)?;
        if self.axis(node).is_some() {
            let name = self.model.name_of(inputs[0]);
            let message = format!("`{name}` is a sequence, and a vector is needed here");
            return Err(self.error(key, message).help(POOL_IT));
        }
        Ok(node)
    }

    /// Concatenates inputs that must be sequences.
    pub fn sequence(&mut self, key: &str, inputs: &[Input]) -> Result<NodeId, Error> {
        let node = self.concat(key, inputs)?;
        if self.axis(node).is_none() {
            let name = self.model.name_of(inputs[0]);
            let message = format!("`{name}` is a vector, and a sequence is needed here");
            let help = "a sparse feature with `pool = \"none\"` is a sequence";
            return Err(self.error(key, message).help(help));
        }
        Ok(node)
    }

    /// Concatenates the layer's `fields`, which must be at least two inputs of one width.
    pub fn fields(&mut self, fields: &[Input]) -> Result<Fields, Error> {
        let dim = self.check_fields(fields)?;
        let node = self.concat("fields", fields)?;
        Ok(Fields { node, dim })
    }

    /// Checks that there are at least two `fields` and that all have one width, and returns that.
    pub fn check_fields(&mut self, fields: &[Input]) -> Result<usize, Error> {
        if fields.len() < 2 {
            let error = self.error("fields", "needs at least two fields");
            return Err(error.help("name another feature or layer"));
        }
        let dim = self.resolve(fields[0])?.width;
        for &field in fields {
            let width = self.resolve(field)?.width;
            if width != dim {
                let first = self.model.name_of(fields[0]);
                let this = self.model.name_of(field);
                let message = format!("`{this}` is {width} wide, but `{first}` is {dim} wide");
                let help = "give all fields one `dim`, and bring numbers to it with an `mlp`";
                return Err(self.error("fields", message).help(help));
            }
        }
        Ok(dim)
    }

    /// Concatenates nodes that the layer has made, which have one axis.
    pub fn join(&mut self, key: &str, nodes: &[NodeId]) -> Result<NodeId, Error> {
        let joined = self.join_unchecked(nodes);
        self.check_width(key, self.width(joined))?;
        Ok(joined)
    }

    /// Like [`Builder::join`], with no limit on the width.
    pub fn join_unchecked(&mut self, nodes: &[NodeId]) -> NodeId {
        let mut parts = Vec::new();
        let mut width = 0;
        for &node in nodes {
            let columns = width..width + self.width(node);
            width = columns.end;
            parts.push(ConcatPart { operand: Operand::Node(node), columns });
        }
        self.add(Op::Concat(Concat { parts, is_rolled: false }), width, self.axis(nodes[0]))
    }

    /// Checks that two inputs are both vectors, or sequences that can pair up position by position.
    pub fn line_up(&mut self, key: &str, a: ShapedInput, b: ShapedInput) -> Result<(), Error> {
        let (sequence, vector) = match (a.axis, b.axis) {
            (Some(a), Some(b)) => return self.pair_sequences(key, a, b),
            (None, None) => return Ok(()),
            (Some(_), None) => (a, b),
            (None, Some(_)) => (b, a),
        };
        let sequence = self.model.name_of(sequence.input);
        let vector = self.model.name_of(vector.input);
        let message = format!(
            "`{sequence}` is a sequence and `{vector}` is a vector, so they cannot be combined"
        );
        Err(self.error(key, message).help(POOL_IT))
    }

    /// The most positions that a sample may have along an axis, if the model file limits them.
    pub fn max_length(&self, axis: usize) -> Option<usize> {
        let feature = &self.model.sparse[axis];
        match &feature.columns[..] {
            [column] => column.max_length,
            _ => feature.max_length,
        }
    }

    /// Puts two sparse features into one group of equally long sequences.
    fn pair_sequences(&mut self, key: &str, a: usize, b: usize) -> Result<(), Error> {
        if self.max_length(a) != self.max_length(b) {
            let message = format!(
                "`{}` and `{}` pair up position by position, but their `max_length` differs",
                self.model.sparse[a].name, self.model.sparse[b].name
            );
            return Err(self.error(key, message).help("give both the same `max_length`"));
        }
        let kept = self.sequence_groups[a];
        let merged = self.sequence_groups[b];
        for group in &mut self.sequence_groups {
            if *group == merged {
                *group = kept;
            }
        }
        Ok(())
    }
}
