//! Sizes past which input is refused, before anything is allocated for it.

pub const MODEL_FILE_BYTES: u64 = 4 << 20;
/// Sparse and dense features together, with each column of a group counted.
pub const FEATURES: usize = 4096;
/// Layers, and separately the entries of one `units` list, and tasks.
pub const LAYERS: usize = 256;
pub const EMBEDDING_DIM: usize = 4096;
/// Any layer's input or output, and any dense feature.
pub const WIDTH: usize = 1 << 20;
/// A convolution's side, and a pooling's.
pub const KERNEL: usize = 64;
pub const DENSE_PARAMETERS: usize = 1 << 28;
pub const BATCH_SIZE: usize = 1 << 20;
/// The ids of one feature in one row, after `max_length`.
pub const LIST_LENGTH: usize = 100_000;
/// The values of one column in one row, before `max_length`.
pub const STORED_LIST_LENGTH: usize = 1 << 24;
/// The ids of all features in one batch.
pub const BATCH_IDS: usize = 1 << 28;
/// The floats that all layers put out for one batch.
pub const BATCH_ACTIVATIONS: usize = 1 << 30;
pub const WORKERS: usize = 1 << 14;
/// The weights and biases of all layers.
pub const TENSORS: usize = 1 << 13;
/// The positions of a sequence that goes through a transformer, whose cost is their square.
pub const ATTENDED_POSITIONS: usize = 4096;
/// The rows of a batch whose softmax has each of them as a class.
pub const IN_BATCH_ROWS: usize = 1 << 14;
/// `admit_after` and `expire_after_steps`, which a table keeps in 32 bits.
pub const TABLE_COUNT: usize = 1_000_000_000;
/// A full checkpoint and its increments, all of which a restore reads.
pub const FULL_EVERY: usize = 10_000;
/// The columns of one side table's key.
pub const KEY_COLUMNS: usize = 8;
/// Side tables.
pub const LOOKUPS: usize = 256;
/// The rows of one side table, which its index counts in 32 bits.
pub const LOOKUP_ROWS: u64 = u32::MAX as u64 - 1;
/// The items that a model recommends from.
pub const CATALOGUE_ITEMS: usize = 1 << 26;
/// The negatives that are drawn for one batch.
pub const SAMPLED_NEGATIVES: usize = 1 << 20;
/// The K of `coverage@K`, whose items are kept for each evaluated row.
pub const COVERED_ITEMS: usize = 1000;
