//! A table server's answers to calls and scrapes. None of them waits for a load.

use std::sync::Arc;
use std::time::Instant;

use tonic::Status;
use xdl_inference::{Found, Lookup, RowPage};
use xdl_kernels::Pool;
use xdl_rpc::proto::{self, CheckpointId};
use xdl_rpc::tensors::{copy_to_bytes, into_bytes, read_ids};
use xdl_rpc::{
    Answer, Call, Handler, MetricSource, Scrape, ServerPlace, invalid_request, require,
    run_blocking,
};

use super::error::Error;
use super::holdings::{Caller, Holdings, LoadedVersion, Wanted};

/// A caller needs the version that it serves, the one before and the next.
const MOST_WISHES: usize = 16;

pub(super) struct TableServer {
    pub place: ServerPlace,
    pub pool: Arc<Pool>,
    pub holdings: Arc<Holdings>,
}

#[tonic::async_trait]
impl Handler for TableServer {
    async fn handle(self: Arc<Self>, call: Call) -> Result<Answer, Status> {
        // A heartbeat must not queue behind lookups, or a busy server would seem lost.
        if let Call::Hold(request) = call {
            return Ok(Answer::Hold(self.hold(request)?));
        }
        run_blocking(move || match call {
            Call::Lookup(request) => Ok(Answer::Lookup(self.look_up(request)?)),
            Call::Describe(request) => Ok(Answer::Describe(self.describe(request)?)),
            Call::CopyRows(request) => Ok(Answer::CopyRows(self.copy_rows(request)?)),
            _ => Err(Status::unimplemented("this is a table server")),
        })
        .await
    }
}

impl MetricSource for TableServer {
    fn collect(&self, scrape: &mut Scrape) {
        let help = "Whether it holds the version that each `xdl serve` is serving";
        scrape.add("tables_ready", help, &[], self.holdings.is_ready().into());
        let help = "The versions of its shard that it holds";
        scrape.add("tables_versions", help, &[], self.holdings.versions_held() as f64);
    }
}

fn named(version: Option<CheckpointId>) -> Result<CheckpointId, Status> {
    version.ok_or_else(|| invalid_request("it names no version".into()))
}

impl TableServer {
    fn check_place(&self, server: u32, servers: u32) -> Result<(), Error> {
        let taken_for = ServerPlace { index: server as usize, servers: servers as usize };
        if taken_for == self.place { Ok(()) } else { Err(Error::OtherPlace(self.place)) }
    }

    fn version(&self, version: Option<CheckpointId>) -> Result<Arc<LoadedVersion>, Status> {
        Ok(self.holdings.use_version(&named(version)?).ok_or(Error::NotLoaded)?)
    }

    fn hold(&self, request: proto::HoldRequest) -> Result<proto::HoldResponse, Status> {
        self.check_place(request.server, request.servers)?;
        require(!request.caller.is_empty(), "it names no caller; is `xdl serve` of this release?")
            .map_err(invalid_request)?;
        require(request.wishes.len() <= MOST_WISHES, "it asks for too many versions")
            .map_err(invalid_request)?;
        let mut wishes = Vec::new();
        for wish in request.wishes {
            wishes.push(Wanted { version: named(wish.version)?, is_in_use: wish.is_in_use });
        }
        let caller = Caller { sequence: request.sequence, wishes, heard_at: Instant::now() };
        Ok(self.holdings.hear(request.caller, caller))
    }

    fn look_up(&self, request: proto::LookupRequest) -> Result<proto::LookupResponse, Status> {
        let version = self.version(request.version)?;
        let ids = read_ids(&version.model.tables, &self.place.partitions(), &request.ids)
            .map_err(invalid_request)?;
        let mut found = Found::default();
        version.rows.read(&self.pool, &ids, &mut found).map_err(Error::from)?;
        let to_bytes = |unseen: Vec<bool>| unseen.into_iter().map(u8::from).collect();
        Ok(proto::LookupResponse {
            rows: found.rows.into_iter().map(into_bytes).collect(),
            unseen: found.unseen.into_iter().map(to_bytes).collect(),
        })
    }

    fn describe(&self, request: proto::DescribeRequest) -> Result<proto::DescribeResponse, Status> {
        self.check_place(request.server, request.servers)?;
        let version = self.version(request.version)?;
        let precisions = version.rows.precisions();
        Ok(proto::DescribeResponse {
            model: version.model_text.clone(),
            precisions: precisions.iter().map(|precision| precision.name().into()).collect(),
        })
    }

    fn copy_rows(
        &self,
        request: proto::CopyRowsRequest,
    ) -> Result<proto::CopyRowsResponse, Status> {
        let version = self.version(request.version)?;
        let table = request.table as usize;
        let partition = request.partition as usize;
        require(table < version.model.tables.len(), "the model has no such table")
            .map_err(invalid_request)?;
        require(self.place.partitions().contains(&partition), "its partition is another shard's")
            .map_err(invalid_request)?;
        let RowPage { rows, next_id } = version.rows.page(table, partition, request.first_id);
        Ok(proto::CopyRowsResponse {
            ids: copy_to_bytes(&rows.ids),
            rows: into_bytes(rows.words),
            next_id,
        })
    }
}
