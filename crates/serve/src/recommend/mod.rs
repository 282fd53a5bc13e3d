//! `POST /v1/models/NAME:recommend`. `docs/recommending.md` describes it.
//!
//! | File | Job |
//! |---|---|
//! | `version.rs` | pairs the newest versions of the two models, as either is loaded |
//! | `body.rs` | JSON into rows and wishes |
//! | `queries.rs` | a request's rows, slice by slice, into lists |
//! | `answer.rs` | lists into JSON |

mod answer;
mod body;
mod queries;
mod version;

pub(crate) use answer::metadata;
pub(crate) use queries::DecodedQueries;
pub(crate) use version::{CurrentRecommender, Role};
