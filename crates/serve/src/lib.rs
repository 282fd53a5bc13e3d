//! The HTTP and gRPC faces of a `Predictor`. `docs/serving.md` describes them.
//!
//! ```text
//! network threads   connection -> token, body limits -> route -> bounded queue
//! compute threads   decode -> Arrow -> training's encoder -> merge small requests -> score -> answer
//! ```
//!
//! A request is decoded, scored and answered with one version of the model. The network's threads
//! never compute, so health and refusals stay prompt under any load.

mod body;
mod column;
mod grpc;
mod http;
mod instances;
mod limits;
mod listener;
mod metrics;
mod queue;
mod refusal;
mod server;
mod signature;
mod tensors;
#[cfg(test)]
mod tests;
mod watch;

pub use listener::Tls;
pub use server::{Server, Settings};

#[allow(clippy::all)]
mod proto {
    tonic::include_proto!("inference");
}
