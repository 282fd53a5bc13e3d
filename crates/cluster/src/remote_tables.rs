//! Tables for scoring that lie on read-only servers.
//!
//! Every lookup names its version, and a version is used only once all servers hold it, so no request
//! sees two. Asking for it every second keeps it there, and has a restarted server restore it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use xdl_batch::Distinct;
use xdl_checkpoint::Checkpoint;
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_model_server::{Error, Found, Lookup, Tables};
use xdl_spec::Model;

use crate::layout::partitions_of;
use crate::remote::{innermost, inside, unreadable};
use crate::table_server::SERVING_JOB;
use crate::wire::{require, tensors, understand};
use crate::{Answer, Call, Client, Security, Transport, proto};

const RENEW_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct RemoteTables {
    client: Arc<Client>,
    addresses: Arc<[String]>,
}

struct Version {
    servers: RemoteTables,
    fingerprint: String,
    /// For each of the checkpoint's tables, its place among those that are read, and its width.
    tables: Vec<Option<(usize, usize)>>,
    is_available: Arc<AtomicBool>,
}

impl RemoteTables {
    /// A lookup fails after `timeout`.
    pub fn new(
        addresses: &[String],
        security: &Security,
        timeout: Duration,
    ) -> Result<RemoteTables, xdl_worker::Error> {
        let client = Client::new(addresses, security, SERVING_JOB, [timeout; 2])?;
        Ok(RemoteTables { client: Arc::new(client), addresses: addresses.into() })
    }

    fn ask_all(&self, call: impl Fn(usize) -> Call) -> Result<Vec<Answer>, Error> {
        let answers = self
            .client
            .call((0..self.addresses.len()).map(|server| (server, call(server))).collect());
        let judged = answers.into_iter().zip(&*self.addresses).enumerate().map(|(server, (answer, address))| {
            answer.map_err(|status| {
                let name = format!("table server {server} ({address})");
                match understand(&status, &name) {
                    Error::Unreachable => {
                        let why = std::error::Error::source(&status).map_or(status.message().to_owned(), innermost);
                        Error::Failed(format!("{name} does not answer: {why}\n  help: start it with `xdl serve-tables`; --watch waits for it"))
                    }
                    other => other,
                }
            })
        });
        judged.collect()
    }
}

impl Tables for RemoteTables {
    fn hold(
        &self,
        _: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<dyn Lookup>, Error> {
        let (step, fingerprint, all) =
            (checkpoint.manifest.step, checkpoint.manifest.fingerprint(), self.clone());
        let request = proto::HoldRequest {
            step,
            fingerprint: fingerprint.clone(),
            server: 0,
            servers: self.addresses.len() as u32,
        };
        let hold = move || {
            all.ask_all(|server| {
                Call::Hold(proto::HoldRequest { server: server as u32, ..request.clone() })
            })
        };
        hold()?;
        let is_available = Arc::new(AtomicBool::new(true));
        let flag = Arc::downgrade(&is_available);
        std::thread::spawn(move || {
            while let Some(flag) = flag.upgrade() {
                let held = hold();
                match (flag.swap(held.is_ok(), Ordering::Relaxed), held) {
                    (true, Err(error)) => {
                        tracing::warn!("version {step} cannot be served: {error}")
                    }
                    (false, Ok(_)) => tracing::info!("all table servers hold version {step} again"),
                    _ => {}
                }
                drop(flag);
                std::thread::sleep(RENEW_EVERY);
            }
        });
        let stored =
            Network::stored_model(checkpoint).map_err(|error| Error::Damaged(error.to_string()))?;
        let place = |table: &xdl_spec::Table| {
            Some((model.tables.iter().position(|own| own.name == table.name)?, table.dim))
        };
        Ok(Arc::new(Version {
            servers: self.clone(),
            fingerprint,
            tables: stored.tables.iter().map(place).collect(),
            is_available,
        }))
    }
}

impl Lookup for Version {
    fn read(&self, _: &Pool, ids: &[Distinct], found: &mut Found) -> Result<(), Error> {
        let span = |server: usize, table: usize| {
            ids[table].span(partitions_of(server, self.servers.addresses.len()))
        };
        let answers = self.servers.ask_all(|server| {
            let own = |&(table, _): &(usize, usize)| {
                tensors::copied(&ids[table].ids[span(server, table)])
            };
            let ids = self
                .tables
                .iter()
                .map(|table| table.as_ref().map(own).unwrap_or_default())
                .collect();
            Call::Lookup(proto::LookupRequest { fingerprint: self.fingerprint.clone(), ids })
        })?;
        found.rows.resize_with(ids.len(), Vec::new);
        found.unseen.resize_with(ids.len(), Vec::new);
        found.unseen.iter_mut().for_each(Vec::clear);
        for (server, answer) in answers.into_iter().enumerate() {
            let proto::LookupResponse { rows, unseen } = inside!(Lookup, answer);
            require(
                [rows.len(), unseen.len()] == [self.tables.len(); 2],
                "it has rows for another number of tables",
            )
            .map_err(unreadable)?;
            for ((place, rows), unseen) in self.tables.iter().zip(rows).zip(unseen) {
                let Some((table, dim)) = *place else { continue };
                let span = span(server, table);
                require(unseen.len() == span.len(), "it has rows for another number of ids")
                    .map_err(unreadable)?;
                found.rows[table].resize(ids[table].ids.len() * dim, 0.0);
                tensors::fill(&mut found.rows[table][span.start * dim..span.end * dim], &rows)
                    .map_err(unreadable)?;
                found.unseen[table].extend(unseen.iter().map(|&byte| byte != 0));
            }
        }
        Ok(())
    }

    fn is_available(&self) -> bool {
        self.is_available.load(Ordering::Relaxed)
    }
}
