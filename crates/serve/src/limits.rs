//! Sizes past which a request is refused. `docs/inference-api.md` states them.

use xdl_data::json;

pub const HEADER_BYTES: u32 = 64 << 10;
pub const BODY_BYTES: usize = 32 << 20;
/// The bytes of all requests that are being received, are waiting or are being scored, as sent or as
/// decoded.
pub const ALL_BODIES_BYTES: usize = 512 << 20;
pub const ROWS: usize = 100_000;
pub const LIST_LENGTH: usize = xdl_spec::limits::LIST_LENGTH;
/// The ids and numbers in a request, as it is sent.
pub const VALUES: usize = json::MOST_VALUES;
/// The ids in a request, with the shared ones counted again for each row.
pub const SPREAD_IDS: usize = 1 << 24;
/// The numbers in an answer.
pub const SCORES: usize = 1 << 24;
/// The items in an answer of recommendations.
pub const RECOMMENDED_ITEMS: usize = 1 << 20;
/// The numbers that are looked up or computed for one row, with what it shares.
pub const ROW_FLOATS: usize = 1 << 27;
/// The different keys of a request that are no input.
pub const OTHER_KEYS: usize = 4096;
/// A longer key is taken for no input's name, however misspelt.
pub const KEY_BYTES: usize = 256;
/// The tensors in a request. An input takes up to three, and a sparse feature may have two inputs.
pub const TENSORS: usize = 6 * xdl_spec::limits::FEATURES;
/// A tensor's dimensions, and the nesting of its JSON data.
pub const RANK: usize = 8;
/// The size of one JSON value of a column of structs.
pub const STRUCT_BYTES: usize = 1 << 20;
pub const WAITING_REQUESTS: usize = 4096;
/// The open connections on each port.
pub const CONNECTIONS: u32 = 10_000;
