//! Splits a linear op on a concatenation into a sum, so that inputs which repeat within a batch are
//! multiplied once.
//!
//! ```text
//! W [shared, ids, rest] + b  =  (Ws shared + b)  +  sum of (Wi embedding)  +  Wr rest
//!                               for each request    for each distinct id      for each row
//! ```
//!
//! The sum is taken in another order than the plain product's, so only training is rewritten.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::graph::{Graph, Node};
use crate::ids::NodeId;
use crate::layout::ParameterKind;
use crate::ops::{
    Activate, ConcatPart, FusibleActivation, IdField, IdProducts, Linear, Op, Operand,
};
use crate::passes::rewriter::{Rewriter, rewrite_nodes};
use crate::passes::shared_nodes::SharedNodes;

/// A narrower layer has too little arithmetic to pay for gathering its products.
const LEAST_UNITS: usize = 32;

/// How often a part of a linear op's input is multiplied.
#[derive(Clone, Copy, PartialEq)]
enum Per {
    Request,
    Id,
    Row,
}

/// A sparse feature whose pooled embedding goes into linear ops that can be split.
#[derive(Clone, Copy, Debug)]
pub struct SplittableField {
    pub feature: usize,
    pub table: usize,
    /// How many of these ops there are.
    pub layers: usize,
    /// Those of all of them together.
    pub units: usize,
}

/// In the order of the features.
pub fn splittable_fields(graph: &Graph) -> Vec<SplittableField> {
    let mut fields = BTreeMap::new();
    for node in &graph.nodes {
        for part in splittable_parts(graph, node) {
            if let Some(IdField { feature, table, .. }) = id_field(&part) {
                let new = SplittableField { feature, table, layers: 0, units: 0 };
                let field = fields.entry(feature).or_insert(new);
                field.layers += 1;
                field.units += node.width;
            }
        }
    }
    fields.into_values().collect()
}

/// `per_id` says for each sparse feature whether it is multiplied once for each distinct id. Such a
/// feature must not be shared, and must have at most one id in a row, with no weight.
pub fn split_linears(graph: &Graph, shared: Option<&SharedNodes>, per_id: &[bool]) -> Graph {
    let frequency = |part: &ConcatPart| {
        if shared.is_some_and(|shared| shared.has(part.operand)) {
            Per::Request
        } else if id_field(part).is_some_and(|field| per_id[field.feature]) {
            Per::Id
        } else {
            Per::Row
        }
    };
    let mut new_ids = Vec::new();
    rewrite_nodes(graph, |rewriter, id, node| {
        let mut parts = Vec::new();
        for mut part in splittable_parts(graph, &graph.nodes[id]) {
            let frequency = frequency(&part);
            if let Operand::Node(input) = &mut part.operand {
                *input = new_ids[*input];
            }
            parts.push((frequency, part));
        }
        let are_all = |wanted: Per| parts.iter().all(|(frequency, _)| *frequency == wanted);
        let new_id = if are_all(Per::Row) || are_all(Per::Request) {
            rewriter.add(node)
        } else {
            split(rewriter, &node, &parts)
        };
        new_ids.push(new_id);
        new_id
    })
}

/// The parts of the concatenation that a large linear op reads. Any other node has none.
fn splittable_parts(graph: &Graph, node: &Node) -> Vec<ConcatPart> {
    let mut parts = Vec::new();
    if let Op::Linear(linear) = &node.op
        && graph.layout.parameters()[linear.weight].kind == ParameterKind::LargeMatrix
        && node.width >= LEAST_UNITS
    {
        let columns = 0..graph.nodes[linear.input].width;
        flatten(graph, ConcatPart { operand: Operand::Node(linear.input), columns }, &mut parts);
    }
    parts
}

/// Lists a part or, if it is a concatenation itself, its own parts.
fn flatten(graph: &Graph, part: ConcatPart, parts: &mut Vec<ConcatPart>) {
    if let Operand::Node(node) = part.operand
        && let Op::Concat(concat) = &graph.nodes[node].op
        && !concat.is_rolled
    {
        for inner in &concat.parts {
            let start = part.columns.start + inner.columns.start;
            let columns = start..start + inner.columns.len();
            flatten(graph, ConcatPart { operand: inner.operand, columns }, parts);
        }
    } else {
        parts.push(part);
    }
}

/// Any pooling of one unweighted id gives that id's embedding.
fn id_field(part: &ConcatPart) -> Option<IdField> {
    match part.operand {
        Operand::Sparse { feature, table, pooling: Some(_) } => {
            Some(IdField { feature, table, columns: part.columns.clone() })
        }
        _ => None,
    }
}

/// Adds the terms one after another. The first has the bias, and the last the activation.
fn split(rewriter: &mut Rewriter, node: &Node, parts: &[(Per, ConcatPart)]) -> NodeId {
    let Op::Linear(Linear { weight, mut bias, activation, .. }) = node.op else {
        unreachable!("only a linear op has parts")
    };
    let parts_of = |wanted: Per| -> Vec<ConcatPart> {
        let own = parts.iter().filter(|(frequency, _)| *frequency == wanted);
        own.map(|(_, part)| part.clone()).collect()
    };
    let mut sum = None;

    let shared = parts_of(Per::Request);
    if !shared.is_empty() {
        let input = rewriter.concat(&shared, node);
        let linear = Linear { columns: Some(columns_of(&shared)), ..Linear::new(input, weight) };
        let op = Op::Linear(Linear { bias: bias.take(), ..linear });
        let axis = rewriter.nodes[input].axis;
        sum = Some(rewriter.add(Node { op, axis, ..*node }));
    }

    let fields: Vec<_> = parts_of(Per::Id).iter().filter_map(id_field).collect();
    if !fields.is_empty() {
        let op = Op::IdProducts(IdProducts { fields, weight, bias: bias.take(), addend: sum });
        sum = Some(rewriter.add(Node { op, ..*node }));
    }

    let sum = sum.expect("some part repeats");
    let rest = parts_of(Per::Row);
    let op = if !rest.is_empty() {
        let input = rewriter.concat(&rest, node);
        let columns = Some(columns_of(&rest));
        Op::Linear(Linear { input, weight, columns, bias: None, addend: Some(sum), activation })
    } else if activation != FusibleActivation::Identity {
        Op::Activate(Activate { input: sum, activation })
    } else {
        return sum;
    };
    rewriter.add(Node { op, ..*node })
}

/// The parts' columns, with neighbouring ranges joined.
fn columns_of(parts: &[ConcatPart]) -> Vec<Range<usize>> {
    let runs = parts.chunk_by(|a, b| a.columns.end == b.columns.start);
    runs.map(|run| run[0].columns.start..run[run.len() - 1].columns.end).collect()
}
