//! The way to one table server, for `xdl serve` and for the shard's other replicas.

use std::time::Duration;

use tonic::Status;
use xdl_rpc::proto::refusal::Kind;
use xdl_rpc::{CallFailure, Client, Rpc, Security, Timeouts, root_cause};
use xdl_weights::Error;

/// The job that every call to a table server names.
pub(crate) const SERVING_JOB: &str = "serving";
/// A connection that is silent for this long is given up, and its name is resolved anew.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct TableClient {
    client: Client,
    /// What messages call the server.
    pub name: String,
}

impl TableClient {
    /// A call fails after `timeout`.
    pub fn new(
        shard: usize,
        address: &str,
        security: &Security,
        timeout: Duration,
    ) -> Result<TableClient, xdl_rpc::Error> {
        let timeouts = Timeouts { connection: CONNECTION_TIMEOUT, call: timeout };
        let client = Client::new(&[address.to_owned()], security, SERVING_JOB, timeouts)?;
        Ok(TableClient { client, name: format!("table server {shard} ({address})") })
    }

    pub async fn ask<R: Rpc>(&self, request: R) -> Result<R::Response, Error> {
        self.client.ask(0, request).await.map_err(|status| self.error_of(&status))
    }

    pub fn error_of(&self, status: &Status) -> Error {
        match CallFailure::of(status, &self.name) {
            CallFailure::Refused { kind: Kind::Damaged, message } => Error::Damaged(message),
            CallFailure::Refused { message, .. } => Error::Failed(message),
            CallFailure::Unreachable => Error::Failed(format!(
                "{} does not answer: {}\n  help: start it with `xdl serve-tables`; --watch waits for it",
                self.name,
                root_cause(status)
            )),
        }
    }
}
