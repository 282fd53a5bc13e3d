//! Another replica of this server's shard, which has the served version when no checkpoint does.

use std::sync::Arc;
use std::time::Duration;

use xdl_batch::{Precision, id};
use xdl_inference::{RowPage, ServingTables};
use xdl_kernels::Isa;
use xdl_rpc::proto::{self, CheckpointId};
use xdl_rpc::tensors::read_values;
use xdl_rpc::{Invalid, Rpc, Security, ServerPlace, invalid_answer, require};
use xdl_spec::Model;
use xdl_table::Records;
use xdl_weights::Error;

use super::holdings::LoadedVersion;
use crate::client::TableClient;

const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Sibling {
    place: ServerPlace,
    client: Arc<TableClient>,
}

fn invalid(what: Invalid) -> Error {
    Error::Failed(invalid_answer(what))
}

fn read_precisions(model: &Model, names: &[String]) -> Result<Vec<Precision>, Invalid> {
    require(names.len() == model.tables.len(), "it describes another number of tables")?;
    let named = |name: &String| {
        let known = Precision::ALL.into_iter().find(|precision| precision.name() == name);
        known.ok_or_else(|| format!("it has rows of the precision {name:?}"))
    };
    names.iter().map(named).collect()
}

/// Each row has `words`.
fn read_page(
    request: &proto::CopyRowsRequest,
    response: &proto::CopyRowsResponse,
    words: usize,
) -> Result<RowPage, Invalid> {
    let rows = Records { ids: read_values(&response.ids)?, words: read_values(&response.rows)? };
    require(rows.words.len() == rows.ids.len() * words, "it has rows for another number of ids")?;
    let is_own = |&own: &u64| id::partition(own) == request.partition as usize;
    require(rows.ids.iter().all(is_own), "it has ids of another partition")?;
    let next_id = response.next_id;
    require(next_id.is_none_or(|next| next > request.first_id), "its pages do not advance")?;
    Ok(RowPage { rows, next_id })
}

impl Sibling {
    pub fn new(
        place: ServerPlace,
        address: &str,
        security: &Security,
    ) -> Result<Sibling, xdl_rpc::Error> {
        let client = TableClient::new(place.index, address, security, PAGE_TIMEOUT)?;
        Ok(Sibling { place, client: Arc::new(client) })
    }

    pub fn name(&self) -> &str {
        &self.client.name
    }

    fn ask<R>(&self, request: R) -> Result<R::Response, Error>
    where
        R: Rpc<Response: Send> + Send + 'static,
    {
        let client = self.client.clone();
        xdl_rpc::wait_for(async move { client.ask(request).await })
    }

    /// Asks for one page at a time, which leaves the sibling's other cores to its lookups.
    pub fn copy(
        &self,
        tables: &ServingTables,
        isa: Isa,
        version: &CheckpointId,
    ) -> Result<LoadedVersion, Error> {
        let description = self.ask(proto::DescribeRequest {
            version: Some(version.clone()),
            server: self.place.index as u32,
            servers: self.place.servers as u32,
        })?;
        let model = Model::parse_stored(&description.model, "model.toml".as_ref())
            .map_err(|error| invalid(format!("its model does not read: {error}")))?;
        let precisions = read_precisions(&model, &description.precisions).map_err(invalid)?;
        let page = |table: usize, partition: usize, first_id| {
            let request = proto::CopyRowsRequest {
                version: Some(version.clone()),
                table: table as u32,
                partition: partition as u32,
                first_id,
            };
            let words = precisions[table].words(model.tables[table].dim);
            read_page(&request, &self.ask(request.clone())?, words).map_err(invalid)
        };
        let rows = tables.copy(isa, &model, &precisions, &version.fingerprint, page)?;
        Ok(LoadedVersion { model, model_text: description.model, rows })
    }
}
