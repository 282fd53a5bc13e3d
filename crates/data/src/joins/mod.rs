//! Joins: the columns that rows gain from side tables, and from their own times.
//!
//! ```text
//! user_id --lookups.latest--> hist_item --lookups.items--> hist_category
//!    |                                                     (a list of keys gives a list)
//!    +-- item_id --lookups.counts--> last_time_item --+--elapsed--> days_since_item
//!                                              time --+
//! ```
//!
//! Each arrow is a step. The encoder runs those steps whose columns the rows lack, just before it
//! makes features, so training, evaluation and requests share one join.
//!
//! | When | File | What happens |
//! |---|---|---|
//! | once | `steps.rs` | The model's lookups become steps, in an order in which they can run. |
//! | once | `source.rs`, `load.rs` | A table's files are read, checked and hashed (`usage.rs`), and its keys indexed (`index.rs`). |
//! | each block | `route.rs` | The columns that the rows have decide which steps run. |
//! | each block | `apply.rs`, `join.rs` | Keys (`keys.rs`) find rows, whose values are gathered (`table.rs`). |

mod apply;
mod as_of;
mod columns;
mod counts;
mod elapsed;
mod index;
mod join;
mod keys;
mod load;
mod load_column;
mod overrides;
mod present;
mod route;
mod shape;
mod source;
mod steps;
mod successor;
mod table;
mod tables;
mod usage;

pub use columns::JoinedColumns;
pub use counts::JoinCounts;
pub(crate) use join::JoinOptions;
pub use overrides::{Gaps, RequestRows};
pub(crate) use overrides::{with_columns, with_copies};
pub(crate) use route::RouteStep;
pub use source::{TableSource, TableSources};
pub(crate) use steps::{Step, StepKind, ordered_steps};
pub use tables::{Joins, SideTableSize};
