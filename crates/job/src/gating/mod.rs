//! The gate's place in a run: how a generation's gate is made, and how a user overrules it.

mod left_out;
mod promote;
mod requests;
mod rollback;
mod start;

pub use left_out::portions_named;
pub(crate) use left_out::{inherit_left_out, places_left_out};
pub(crate) use promote::release;
pub use requests::{Request, carry_out_request, has_request, submit};
pub use rollback::Rollback;
