//! Concatenation. Embeddings are pooled straight into their columns, with no buffer between.

use std::ops::Range;

use ndarray::Axis;
use xdl_kernels::{Bags, Pooling};

use super::{Backward, Forward, Pass, matrix};
use crate::chunk::Chunk;
use crate::sharing;

pub(crate) struct Assemble {
    pub parts: Vec<Part>,
    /// For sequences of embeddings: each position takes the ids that lie half of the batch further on.
    pub is_rolled: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Part {
    pub source: Source,
    pub columns: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// With no pooling, a row for each position.
    Sparse {
        feature: usize,
        table: usize,
        pooling: Option<Pooling>,
    },
    Dense {
        feature: usize,
    },
    Node(usize),
}

impl Assemble {
    /// How a chunk's rows of one sparse feature are made from its table's pulled rows, in stretches.
    pub fn bags<'a>(
        &self,
        pass: Pass<'a>,
        chunk: &Chunk,
        feature: usize,
        pooling: Option<Pooling>,
    ) -> impl Iterator<Item = (Range<usize>, Pooling, Bags<'a>)> {
        let (sparse, slots) =
            (&pass.inputs.batch.sparse[feature], &pass.inputs.unique.slots[feature]);
        let positions = |row: usize, span: Range<usize>| {
            let weights = sparse.values.get(span.clone()).unwrap_or(&[]);
            (
                row..row + span.len(),
                Pooling::Sum,
                Bags { bounds: None, slots: Some(&slots[span]), weights },
            )
        };
        let (span, all) = (sparse.span(chunk.samples.clone()), slots.len());
        let (first, second) = match pooling {
            Some(pooling) => {
                let bounds = &sparse.segments[chunk.samples.start..=chunk.samples.end];
                (
                    (
                        0..chunk.samples.len(),
                        pooling,
                        Bags { bounds: Some(bounds), slots: Some(slots), weights: &sparse.values },
                    ),
                    None,
                )
            }
            None if self.is_rolled => {
                let start = (span.start + all / 2) % all.max(1);
                let before_end = span.len().min(all - start);
                (
                    positions(0, start..start + before_end),
                    Some(positions(before_end, 0..span.len() - before_end)),
                )
            }
            None => (positions(0, span), None),
        };
        [first].into_iter().chain(second)
    }

    pub fn reads_tables(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.source, Source::Sparse { .. }))
    }

    /// The parts that are other nodes.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.parts.iter().filter_map(|part| match part.source {
            Source::Node(node) => Some((node, part.columns.clone())),
            _ => None,
        })
    }

    pub fn forward(&self, Forward { pass, chunk, node, values, out, .. }: Forward) {
        for part in &self.parts {
            let mut out = out.block_mut(0..out.rows(), part.columns.clone());
            match pass.sharing.map(|both| (both.once.is_some(), both.split.shares(part.source))) {
                Some((false, false)) => continue,
                Some((true, true)) => {
                    sharing::spread(pass, chunk, node, part.columns.clone(), out);
                    continue;
                }
                _ => {}
            }
            match part.source {
                Source::Sparse { feature, table, pooling } => {
                    for (rows, pooling, bags) in self.bags(pass, chunk, feature, pooling) {
                        pass.isa.pool(
                            pooling,
                            bags,
                            pass.rows(table),
                            out.slice_axis_mut(Axis(0), rows.into()),
                        );
                    }
                }
                Source::Dense { feature } => {
                    let dense = &pass.inputs.batch.dense[feature];
                    pass.isa.assign(
                        matrix(dense.samples(chunk.samples.clone()), dense.width),
                        out,
                        false,
                    );
                }
                Source::Node(node) => pass.isa.assign(values[node].view(), out, false),
            }
        }
    }

    /// The embeddings' columns stay in `d_out`, to be summed by table once all chunks are done.
    pub fn backward(&self, Backward { d_out, mut d_inputs, .. }: Backward) {
        for (node, columns) in self.nodes() {
            d_inputs.add(node, d_out.block(0..d_out.rows(), columns));
        }
    }
}
