//! Answers the calls that every way of training makes to a shard. `remote.rs` is their other end.

use std::sync::Arc;

use tonic::Status;
use xdl_model_server::{Pull, PullPurpose, Store};
use xdl_rpc::tensors::{into_bytes, read_ids};
use xdl_rpc::{invalid_request, proto};
use xdl_weights::dense_span;

use super::state::Server;
use crate::wire::errors::write_error;
use crate::wire::precision::Rounding;
use crate::wire::push::read_push;
use crate::wire::saves::{read_save, write_saved};
use crate::wire::version::{read_batches, read_version};

impl Server {
    pub(super) fn restore(&self, request: proto::RestoreRequest) -> Result<proto::Empty, Status> {
        let proto::RestoreRequest { generation, step, total_steps } = request;
        self.shard.restore(generation, step, total_steps).map_err(write_error)?;
        Ok(proto::Empty {})
    }

    pub(super) fn pull(&self, request: proto::PullRequest) -> Result<proto::PullResponse, Status> {
        let network = &self.network;
        let tables = &network.model.tables;
        let partitions = self.place.partitions();
        let ids = read_ids(tables, &partitions, &request.ids).map_err(invalid_request)?;
        let version = read_version(request.version).map_err(invalid_request)?;
        let purpose =
            if request.training { PullPurpose::Training } else { PullPurpose::Evaluation };

        let mut rows = Vec::new();
        let mut dense = Vec::new();
        let wanted_dense = request.wants_dense.then_some(&mut dense);
        let pull = Pull { ids: &ids, purpose, rows: &mut rows, dense: wanted_dense };
        self.shard.pull(&version, pull).map_err(write_error)?;

        let write_rows = |(rows, table)| {
            Rounding::of_pulled_rows(network, purpose, table).write(into_bytes(rows))
        };
        let span = dense_span(&network.graph.layout, partitions);
        Ok(proto::PullResponse {
            rows: rows.into_iter().zip(tables).map(write_rows).collect(),
            dense: Rounding::of_pulled_dense(network, purpose, &span).write(into_bytes(dense)),
        })
    }

    pub(super) fn push(&self, request: proto::PushRequest) -> Result<proto::Empty, Status> {
        let partitions = self.place.partitions();
        let push =
            read_push(&self.network, &partitions, self.isa, &request).map_err(invalid_request)?;
        let version = read_version(request.version).map_err(invalid_request)?;
        self.shard.push(&version, Arc::new(push)).map_err(write_error)?;
        Ok(proto::Empty {})
    }

    pub(super) fn measure(
        &self,
        request: proto::MeasureRequest,
    ) -> Result<proto::MeasureResponse, Status> {
        let batches = read_batches(request.batches).map_err(invalid_request)?;
        let version = read_version(request.version).map_err(invalid_request)?;
        let squared_norms = self.shard.measure(&version, &batches).map_err(write_error)?;
        Ok(proto::MeasureResponse { squared_norms })
    }

    pub(super) fn count_rows(&self, version: proto::Version) -> Result<proto::RowCounts, Status> {
        let version = read_version(Some(version)).map_err(invalid_request)?;
        let rows = self.shard.count_rows(&version).map_err(write_error)?;
        Ok(proto::RowCounts { rows })
    }

    pub(super) fn begin_save(
        &self,
        request: proto::BeginSaveRequest,
    ) -> Result<proto::BeginSaveResponse, Status> {
        let version = read_version(request.version).map_err(invalid_request)?;
        let has_begun = self.shard.begin_save(&version, request.parent).map_err(write_error)?;
        Ok(proto::BeginSaveResponse { has_begun })
    }

    pub(super) fn finish_save(
        &self,
        request: proto::FinishSaveRequest,
    ) -> Result<proto::FinishSaveResponse, Status> {
        let save = read_save(request.save.unwrap_or_default());
        let saved =
            self.shard.finish_save(request.generation, save, request.waits).map_err(write_error)?;
        let saved = saved.map(|saved| write_saved(&self.network.model, &saved));
        Ok(proto::FinishSaveResponse { saved })
    }
}
