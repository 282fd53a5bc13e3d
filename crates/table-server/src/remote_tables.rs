//! Tables for scoring that lie on table servers.
//!
//! Every lookup names its version, and a version is used only once all servers hold it, so no request
//! sees two. Asking for it every second keeps it there, and has a restarted server restore it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tonic::Status;
use xdl_batch::Distinct;
use xdl_checkpoint::Checkpoint;
use xdl_inference::{Found, Lookup, Network, Tables};
use xdl_kernels::Pool;
use xdl_rpc::proto::{self, refusal::Kind};
use xdl_rpc::tensors::{copy_to_bytes, read_into};
use xdl_rpc::{
    CallFailure, Client, Invalid, Rpc, Security, Timeouts, Transport, invalid_answer,
    partitions_of, require, root_cause,
};
use xdl_spec::Model;
use xdl_weights::Error;

use crate::server::SERVING_JOB;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct RemoteTables {
    client: Arc<Client>,
    addresses: Arc<[String]>,
}

/// One checkpoint's tables, which the servers hold until this is dropped.
struct RemoteVersion {
    servers: RemoteTables,
    fingerprint: String,
    /// One for each of the checkpoint's tables. It is `None` for a table that scoring does not read.
    tables: Vec<Option<WantedTable>>,
    /// Whether all servers held it when they were last asked.
    is_available: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
struct WantedTable {
    /// Its index among the tables of the model that is scored with.
    index: usize,
    dim: usize,
}

impl RemoteTables {
    /// A lookup fails after `timeout`.
    pub fn new(
        addresses: &[String],
        security: &Security,
        timeout: Duration,
    ) -> Result<RemoteTables, xdl_rpc::Error> {
        let timeouts = Timeouts { connection: timeout, call: timeout };
        let client = Client::new(addresses, security, SERVING_JOB, timeouts)?;
        Ok(RemoteTables { client: Arc::new(client), addresses: addresses.into() })
    }

    /// Sends every server the request that `request` makes for its index.
    fn ask_all<R: Rpc>(&self, request: impl Fn(usize) -> R) -> Result<Vec<R::Response>, Error> {
        let calls = (0..self.addresses.len()).map(|server| (server, request(server).into()));
        let mut responses = Vec::with_capacity(self.addresses.len());
        for (server, result) in self.client.call(calls.collect()).into_iter().enumerate() {
            let answer = result.map_err(|status| self.error_of(server, &status))?;
            responses.push(R::response(answer));
        }
        Ok(responses)
    }

    fn error_of(&self, server: usize, status: &Status) -> Error {
        let name = format!("table server {server} ({})", self.addresses[server]);
        match CallFailure::of(status, &name) {
            CallFailure::Refused { kind: Kind::Damaged, message } => Error::Damaged(message),
            CallFailure::Refused { message, .. } => Error::Failed(message),
            CallFailure::Unreachable => Error::Failed(format!(
                "{name} does not answer: {}\n  help: start it with `xdl serve-tables`; --watch waits for it",
                root_cause(status)
            )),
        }
    }

    /// Has every server load this version, or keep it for some more seconds.
    fn hold_everywhere(&self, step: u64, fingerprint: &str) -> Result<(), Error> {
        self.ask_all(|server| proto::HoldRequest {
            step,
            fingerprint: fingerprint.to_owned(),
            server: server as u32,
            servers: self.addresses.len() as u32,
        })?;
        Ok(())
    }

    /// Goes on until the version, which owns `is_available`, is dropped.
    fn keep_renewing(&self, step: u64, fingerprint: &str, is_available: &Weak<AtomicBool>) {
        while let Some(is_available) = is_available.upgrade() {
            let result = self.hold_everywhere(step, fingerprint);
            let was_available = is_available.swap(result.is_ok(), Ordering::Relaxed);
            match result {
                Err(error) if was_available => {
                    tracing::warn!("version {step} cannot be served: {error}")
                }
                Ok(()) if !was_available => {
                    tracing::info!("all table servers hold version {step} again")
                }
                _ => {}
            }
            drop(is_available);
            std::thread::sleep(RENEWAL_INTERVAL);
        }
    }
}

impl Tables for RemoteTables {
    fn hold(
        &self,
        _: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<dyn Lookup>, Error> {
        let step = checkpoint.manifest.step;
        let fingerprint = checkpoint.manifest.fingerprint();
        self.hold_everywhere(step, &fingerprint)?;

        let is_available = Arc::new(AtomicBool::new(true));
        std::thread::spawn({
            let servers = self.clone();
            let fingerprint = fingerprint.clone();
            let is_available = Arc::downgrade(&is_available);
            move || servers.keep_renewing(step, &fingerprint, &is_available)
        });

        let stored =
            Network::stored_model(checkpoint).map_err(|error| Error::Damaged(error.to_string()))?;
        let wanted = |table: &xdl_spec::Table| {
            let index = model.tables.iter().position(|own| own.name == table.name)?;
            Some(WantedTable { index, dim: table.dim })
        };
        let tables = stored.tables.iter().map(wanted).collect();
        Ok(Arc::new(RemoteVersion { servers: self.clone(), fingerprint, tables, is_available }))
    }
}

impl RemoteVersion {
    /// The positions of the ids that this server holds.
    fn span_of(&self, server: usize, ids: &Distinct) -> Range<usize> {
        ids.span(partitions_of(server, self.servers.addresses.len()))
    }

    fn request(&self, server: usize, ids: &[Distinct]) -> proto::LookupRequest {
        let own_ids = |table: WantedTable| {
            let distinct = &ids[table.index];
            copy_to_bytes(&distinct.ids[self.span_of(server, distinct)])
        };
        proto::LookupRequest {
            fingerprint: self.fingerprint.clone(),
            ids: self.tables.iter().map(|table| table.map(own_ids).unwrap_or_default()).collect(),
        }
    }

    /// Adds one server's rows to `found`, after those of the servers before it.
    fn read_response(
        &self,
        server: usize,
        ids: &[Distinct],
        proto::LookupResponse { rows, unseen }: proto::LookupResponse,
        found: &mut Found,
    ) -> Result<(), Invalid> {
        require(
            rows.len() == self.tables.len() && unseen.len() == self.tables.len(),
            "it has rows for another number of tables",
        )?;
        for ((table, rows), unseen) in self.tables.iter().zip(rows).zip(unseen) {
            let Some(WantedTable { index, dim }) = *table else { continue };
            let span = self.span_of(server, &ids[index]);
            require(unseen.len() == span.len(), "it has rows for another number of ids")?;
            found.rows[index].resize(ids[index].ids.len() * dim, 0.0);
            read_into(&mut found.rows[index][span.start * dim..span.end * dim], &rows)?;
            found.unseen[index].extend(unseen.iter().map(|&byte| byte != 0));
        }
        Ok(())
    }
}

impl Lookup for RemoteVersion {
    fn read(&self, _: &Pool, ids: &[Distinct], found: &mut Found) -> Result<(), Error> {
        let responses = self.servers.ask_all(|server| self.request(server, ids))?;
        found.rows.resize_with(ids.len(), Vec::new);
        found.unseen.resize_with(ids.len(), Vec::new);
        for unseen in &mut found.unseen {
            unseen.clear();
        }
        for (server, response) in responses.into_iter().enumerate() {
            self.read_response(server, ids, response, found)
                .map_err(|what| Error::Failed(invalid_answer(what)))?;
        }
        Ok(())
    }

    fn is_available(&self) -> bool {
        self.is_available.load(Ordering::Relaxed)
    }
}
