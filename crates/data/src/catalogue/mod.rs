//! A model's catalogue: the items that it recommends from, as the data spells them.
//!
//! | When | File | What happens |
//! |---|---|---|
//! | a run begins | `scan.rs` | The training rows give each item, its count and its columns. |
//! | a run begins | `items.rs` | Those are combined with an earlier run's, and with the task's `items`. |
//! | first use | `source.rs`, `loaded.rs` | The rows get their ids, and the item features are encoded. |
//! | each batch | `negatives.rs`, `batch_items.rs` | The batch's distinct ids gain the negatives and the features. |

mod batch_items;
mod items;
mod loaded;
mod negatives;
mod scan;
mod source;

pub use items::Items;
pub use loaded::Catalogue;
pub use source::CatalogueSource;
