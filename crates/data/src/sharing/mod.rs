//! Sharing: the features that are the same all through a request are kept once for it.
//!
//! `encode.rs` finds them in Arrow rows, and encodes those as a [`RequestBlock`]. `gather.rs` makes
//! a batch of some blocks' rows. Both leave it to `choice.rs` which features are shared.
//!
//! Where blocks begin and end depends on where reading began, so what a block shares only saves
//! work. What a batch shares is decided anew, from the values of its rows alone.

mod block;
mod choice;
mod encode;
mod equality;
mod gather;
mod runs;
#[cfg(test)]
mod tests;

pub(crate) use block::{BlockRows, RequestBlock};
pub(crate) use gather::gather;
pub(crate) use runs::{NO_REQUEST, requests_in};
