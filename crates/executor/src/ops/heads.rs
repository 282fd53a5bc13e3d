//! What both kinds of attention do with an input that has Q, K and V side by side.

use std::ops::Range;

use xdl_kernels::{Isa, Matrix, View};

/// One head's columns of the input. It has those of `q` in the output.
pub(super) struct Head {
    pub index: usize,
    pub q: Range<usize>,
    pub k: Range<usize>,
    pub v: Range<usize>,
}

pub(super) fn heads(count: usize, width: usize) -> impl Iterator<Item = Head> {
    let dim = width / count;
    (0..count).map(move |index| {
        let columns = |part: usize| part * width + index * dim..part * width + (index + 1) * dim;
        Head { index, q: columns(0), k: columns(1), v: columns(2) }
    })
}

/// Zero columns up to a whole vector are cheaper than products with a ragged edge.
pub(super) fn transpose_padded(isa: Isa, from: View, to: &mut Matrix) {
    to.resize_zeroed(from.ncols(), from.nrows().next_multiple_of(8));
    isa.transpose(from, to.block_mut(0..from.ncols(), 0..from.nrows()));
}
