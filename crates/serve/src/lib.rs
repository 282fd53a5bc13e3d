//! The HTTP and gRPC faces of a `Predictor`. `docs/serving.md` describes them.
//!
//! ```text
//! network threads   connection -> token, body limits -> route -> bounded queue
//! compute threads   decode -> Arrow -> training's encoder -> merge the small, slice the large -> score -> answer
//! ```
//!
//! A request is decoded, scored and answered with one version of the model. The network's threads
//! never compute, so health and refusals stay prompt under any load.

mod body;
mod call;
mod column;
mod grpc;
mod health;
mod http;
mod instances;
mod limits;
mod listener;
mod metrics;
mod misspelt;
mod queue;
mod refusal;
mod scoring;
mod server;
mod signature;
mod tensors;
#[cfg(test)]
mod tests;
mod watch;

pub use server::{Server, Settings};
pub use xdl_net::Tls;

#[allow(clippy::all)]
mod proto {
    tonic::include_proto!("inference");
}
