//! Answers the calls that restore, measure and save a shard. `remote.rs` is their other end.

use tonic::Status;
use xdl_model_server::Store;
use xdl_rpc::{invalid_request, proto};

use super::state::Server;
use crate::wire::errors::write_error;
use crate::wire::saves::{read_save, write_saved};
use crate::wire::version::{read_batches, read_version};

impl Server {
    pub(super) fn restore(&self, request: proto::RestoreRequest) -> Result<proto::Empty, Status> {
        let proto::RestoreRequest { generation, step, total_steps } = request;
        self.shard.restore(generation, step, total_steps).map_err(write_error)?;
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
