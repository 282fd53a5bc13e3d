//! Serves scores and recommendations over HTTP and gRPC. `docs/inference-api.md` describes both.
//!
//! ```text
//! network threads   listener -> route (`http`, `grpc`) -> token -> `body` limits -> bounded `queue`
//! compute threads   decode (`protocol`) -> Arrow -> training's encoder -> merge the small, slice the large -> score -> reply
//! loader thread     checkpoint (`loader`, `watch`) -> the current `model`
//! ```
//!
//! A request is decoded, scored and answered with one version of the model. The network's threads
//! never score, so health and refusals stay prompt under any load.

mod body;
mod decoded;
mod grpc;
mod health;
mod http;
mod instances;
mod limits;
mod loader;
mod memory;
mod metrics;
mod misspelt;
mod model;
mod protocol;
mod queue;
mod recommend;
mod refusal;
mod scoring;
mod server;
mod signature;
mod state;
mod tensors;
#[cfg(test)]
mod tests;
mod watch;
mod watch_side_tables;
mod work;

pub use server::{Ranking, Server, Settings};

#[allow(clippy::all)]
mod proto {
    tonic::include_proto!("inference");
}
