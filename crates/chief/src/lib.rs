//! The chief and its hooks: logging, evaluation, early stopping and checkpoints.
//!
//! One worker at a time is chief. A [`Hook`] sees each step and returns [`Requests`]; it does not act
//! on the run itself. The coordinator then brings the run to a barrier, and in that hook phase the
//! [`Chief`] meets the requests.

mod chief;
mod hook;
mod hooks;

pub use chief::{Chief, Term, collect_save};
pub use hook::{Hook, Requests, Start};
pub use hooks::check_hook_names;
