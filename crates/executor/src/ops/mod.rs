//! Each op's forward and backward pass over one chunk, one op to a file.
//!
//! A file opens with its buffers' shapes. `samples` and `positions` count those of the chunk, and
//! `rows` is either of them. A gradient has the shape of its value.

mod activate;
mod affine;
mod batch_norm;
mod causal_attention;
mod concat;
mod convolution;
mod dice;
mod din_linear;
mod dot_interaction;
mod dropout;
mod esmm_product;
mod fm;
mod gelu;
mod gru;
mod heads;
mod id_products;
mod l2_normalize;
mod last_position;
mod layer_norm;
mod linear;
mod max_pool;
mod multiply_add;
mod next_item_loss;
mod piecewise_linear;
mod position_embedding;
mod prelu;
mod rescale;
mod self_attention;
mod sequence_pool;
mod sequence_softmax;
mod slice;
mod spread;
mod sum_fields;

use xdl_graph::Op;

pub(crate) use self::linear::finds_gradient_zeros;
pub(crate) use self::spread::gather;
use crate::context::CpuOp;

pub(crate) fn implementation(op: &Op) -> &dyn CpuOp {
    match op {
        Op::Activate(op) => op,
        Op::Affine(op) => op,
        Op::BatchNorm(op) => op,
        Op::CausalAttention(op) => op,
        Op::Concat(op) => op,
        Op::Convolution(op) => op,
        Op::Dice(op) => op,
        Op::DinLinear(op) => op,
        Op::DotInteraction(op) => op,
        Op::Dropout(op) => op,
        Op::EsmmProduct(op) => op,
        Op::Fm(op) => op,
        Op::Gelu(op) => op,
        Op::Gru(op) => op,
        Op::IdProducts(op) => op,
        Op::L2Normalize(op) => op,
        Op::LastPosition(op) => op,
        Op::LayerNorm(op) => op,
        Op::Linear(op) => op,
        Op::MaxPool(op) => op,
        Op::Module(_) => unreachable!("a graph with a module goes to the PyTorch back end"),
        Op::MultiplyAdd(op) => op,
        Op::NextItemLoss(op) => op,
        Op::PiecewiseLinear(op) => op,
        Op::PositionEmbedding(op) => op,
        Op::Prelu(op) => op,
        Op::Rescale(op) => op,
        Op::SelfAttention(op) => op,
        Op::SequencePool(op) => op,
        Op::SequenceSoftmax(op) => op,
        Op::Slice(op) => op,
        Op::Spread(op) => op,
        Op::SumFields(op) => op,
    }
}
