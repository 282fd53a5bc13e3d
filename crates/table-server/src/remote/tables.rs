//! Tables for scoring that lie on table servers.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::watch;
use xdl_batch::Distinct;
use xdl_checkpoint::Checkpoint;
use xdl_inference::{Found, Lookup, Network, ReplicaStatus, Tables};
use xdl_kernels::Pool;
use xdl_rpc::tensors::{copy_to_bytes, read_into};
use xdl_rpc::{Invalid, Security, ServerPlace, invalid_answer, partitions_of, proto, require};
use xdl_spec::Model;
use xdl_weights::Error;

use super::replica::Replica;
use super::shard::{Progress, Shard};
use super::wishes::{Wish, WishHandle, Wishes};

/// Once every shard has a new version, its other replicas get at least this long to load it too.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);

pub struct RemoteTables {
    shards: Arc<[Shard]>,
    wishes: watch::Sender<Wishes>,
    /// It changes whenever a replica has been heard, or has failed to be.
    news: watch::Receiver<()>,
}

/// One checkpoint's tables, which the servers hold until this is dropped.
struct RemoteVersion {
    shards: Arc<[Shard]>,
    handle: WishHandle,
    /// One for each of the checkpoint's tables. It is `None` for a table that scoring does not read.
    tables: Vec<Option<WantedTable>>,
}

#[derive(Clone, Copy)]
struct WantedTable {
    /// Its index among the tables of the model that is scored with.
    index: usize,
    dim: usize,
}

impl RemoteTables {
    /// `addresses` has each shard's replicas. A call to one of them fails after `timeout`.
    pub fn new(
        addresses: &[Vec<String>],
        security: &Security,
        timeout: Duration,
    ) -> Result<RemoteTables, xdl_rpc::Error> {
        let wishes = watch::Sender::new(Wishes::new());
        let (news_sender, news) = watch::channel(());
        let mut shards = Vec::new();
        for (index, own) in addresses.iter().enumerate() {
            let place = ServerPlace { index, servers: addresses.len() };
            let mut replicas = Vec::new();
            for address in own {
                let replica = Arc::new(Replica::new(place, address, security, timeout)?);
                xdl_rpc::spawn(replica.clone().follow(wishes.subscribe(), news_sender.clone()));
                replicas.push(replica);
            }
            shards.push(Shard::new(replicas, timeout));
        }
        Ok(RemoteTables { shards: shards.into(), wishes, news })
    }
}

/// Waits until all replicas that are up hold the version, so that any one may then be lost. But once
/// each shard has it, the slower ones get only as long again, so that none can stop serving's advance.
async fn until_loaded(
    shards: Arc<[Shard]>,
    wish: Wish,
    mut news: watch::Receiver<()>,
) -> Result<(), Error> {
    let began = Instant::now();
    let mut deadline = None;
    loop {
        let mut least = Progress::Everywhere;
        for shard in shards.iter() {
            least = least.min(shard.progress(&wish)?);
        }
        if least == Progress::Everywhere {
            return Ok(());
        }
        if least == Progress::Somewhere {
            let grace = began.elapsed().max(SHORTEST_GRACE);
            if Instant::now() >= *deadline.get_or_insert(Instant::now() + grace) {
                for shard in shards.iter() {
                    shard.leave_stragglers_behind(&wish);
                }
                return Ok(());
            }
        }
        // The replicas that hold it are heard several times a second, so the deadline needs no timer.
        news.changed()
            .await
            .map_err(|_| Error::Failed("the table servers are not called".into()))?;
    }
}

impl Tables for RemoteTables {
    fn hold(
        &self,
        _: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<dyn Lookup>, Error> {
        let stored =
            Network::stored_model(checkpoint).map_err(|error| Error::Damaged(error.to_string()))?;
        let wanted = |table: &xdl_spec::Table| {
            let index = model.tables.iter().position(|own| own.name == table.name)?;
            Some(WantedTable { index, dim: table.dim })
        };
        let tables = stored.tables.iter().map(wanted).collect();

        let manifest = &checkpoint.manifest;
        let version =
            proto::CheckpointId { step: manifest.step, fingerprint: manifest.fingerprint() };
        let handle = WishHandle::new(&self.wishes, version);
        let shards = self.shards.clone();
        xdl_rpc::wait_for(until_loaded(shards.clone(), handle.wish.clone(), self.news.clone()))?;
        handle.put_in_use();
        Ok(Arc::new(RemoteVersion { shards, handle, tables }))
    }

    fn replicas(&self) -> Vec<ReplicaStatus> {
        let served = self.wishes.borrow().served().cloned();
        let replicas = self.shards.iter().flat_map(Shard::replicas);
        replicas.map(|replica| replica.status(served.as_ref())).collect()
    }
}

impl RemoteVersion {
    /// The positions of the ids that this server holds.
    fn span_of(&self, server: usize, ids: &Distinct) -> Range<usize> {
        ids.span(partitions_of(server, self.shards.len()))
    }

    fn request(&self, server: usize, ids: &[Distinct]) -> proto::LookupRequest {
        let own_ids = |table: WantedTable| {
            let distinct = &ids[table.index];
            copy_to_bytes(&distinct.ids[self.span_of(server, distinct)])
        };
        proto::LookupRequest {
            version: Some(self.handle.wish.version.clone()),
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
        let shards = self.shards.clone();
        let requests: Vec<_> = (0..shards.len()).map(|server| self.request(server, ids)).collect();
        let responses = xdl_rpc::wait_for(async move {
            let mut lookups = Vec::new();
            for (shard, request) in shards.iter().zip(requests) {
                lookups.push(shard.look_up(request));
            }
            try_join_all(lookups).await
        })?;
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
        self.shards.iter().all(|shard| shard.holds(&self.handle.wish.version))
    }
}
