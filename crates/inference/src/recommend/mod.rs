//! Each user's best items. Files, HTTP, Python and Rust all go through [`Recommender::recommend`].
//!
//! ```text
//! rows --`query_inputs`--> queries --`offer`, with a `selection`--> candidates --`ranker`--> `lists`
//!                          cold rows get the popular items
//! ```

mod files;
mod lists;
mod offer;
mod query_inputs;
mod ranker;
mod recommender;
mod sample_queries;
mod selection;
mod sides;
mod stage;
mod value_index;

pub use files::RecommendJob;
pub use lists::Recommendation;
pub use offer::{Offer, SearchMode};
pub use ranker::{DEFAULT_CANDIDATES, RankOptions};
pub use recommender::{AskingRows, Recommender};
pub use selection::{DEFAULT_TOP, Filter, MOST_ITEMS, Selection, Wishes};
pub use stage::Stage;
