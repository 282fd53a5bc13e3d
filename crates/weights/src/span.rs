//! Which of the dense weights belong to which partitions.

use std::ops::Range;

use xdl_batch::id::PARTITIONS;
use xdl_graph::Layout;
use xdl_optim::states;
use xdl_spec::Model;

/// The part of the flat vector that belongs to these partitions.
pub fn dense_span(layout: &Layout, partitions: Range<usize>) -> Range<usize> {
    let floats = layout.floats();
    let each = floats.div_ceil(PARTITIONS).next_multiple_of(16);
    (partitions.start * each).min(floats)..(partitions.end * each).min(floats)
}

/// These partitions' part of what [`crate::DenseWeights::export`] gives for all partitions or,
/// under all-reduce, [`crate::DenseWeights::export_whole`].
pub fn exported_span(
    model: &Model,
    layout: &Layout,
    partitions: Range<usize>,
    with_state: bool,
) -> Range<usize> {
    let kinds = if with_state { states(&model.optimizer.dense.rule).len() } else { 0 };
    let has_average = model.train.uses_all_reduce() && model.optimizer.average_steps > 0;
    let copies = 1 + usize::from(has_average);
    let span = dense_span(layout, partitions);
    let [start, end] =
        [span.start, span.end].map(|at| copies * at + kinds * at.min(layout.trained_floats()));
    start..end
}
