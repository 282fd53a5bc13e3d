//! One server's share of the weights that a batch needs.

use std::ops::Range;

use bytes::Bytes;
use xdl_batch::Distinct;
use xdl_inference::Network;
use xdl_model_server::{Pull, PullPurpose};
use xdl_protocol::Version;
use xdl_rpc::tensors::{copy_to_bytes, into_bytes, read_ids};
use xdl_rpc::{Invalid, proto, require};
use xdl_weights::dense_span;

use super::precision::Rounding;
use super::version::{read_version, write_version};

/// A request that has passed its checks.
pub(crate) struct CheckedPull {
    pub version: Version,
    pub ids: Vec<Distinct>,
    pub purpose: PullPurpose,
    pub wants_dense: bool,
    pub is_ahead: bool,
}

/// Makes the request for the server that holds `partitions`.
pub(crate) fn write_pull(
    version: &Version,
    pull: &Pull,
    partitions: Range<usize>,
) -> proto::PullRequest {
    let own_ids =
        |distinct: &Distinct| copy_to_bytes(&distinct.ids[distinct.span(partitions.clone())]);
    proto::PullRequest {
        version: Some(write_version(version)),
        ids: pull.ids.iter().map(own_ids).collect(),
        training: pull.purpose == PullPurpose::Training,
        wants_dense: pull.dense.is_some(),
        is_ahead: false,
    }
}

pub(crate) fn read_pull(
    network: &Network,
    partitions: &Range<usize>,
    request: proto::PullRequest,
) -> Result<CheckedPull, Invalid> {
    require(request.training || !request.is_ahead, "only training pulls ahead")?;
    Ok(CheckedPull {
        ids: read_ids(&network.model.tables, partitions, &request.ids)?,
        version: read_version(request.version)?,
        purpose: if request.training { PullPurpose::Training } else { PullPurpose::Evaluation },
        wants_dense: request.wants_dense,
        is_ahead: request.is_ahead,
    })
}

pub(crate) fn write_rows(
    network: &Network,
    purpose: PullPurpose,
    rows: Vec<Vec<f32>>,
) -> Vec<Bytes> {
    let write =
        |(rows, table)| Rounding::of_pulled_rows(network, purpose, table).write(into_bytes(rows));
    rows.into_iter().zip(&network.model.tables).map(write).collect()
}

pub(crate) fn write_dense(
    network: &Network,
    purpose: PullPurpose,
    partitions: Range<usize>,
    dense: Vec<f32>,
) -> Bytes {
    let span = dense_span(&network.graph.layout, partitions);
    Rounding::of_pulled_dense(network, purpose, &span).write(into_bytes(dense))
}

/// Puts the response of the server that holds `partitions` into its places in `pull`.
pub(crate) fn read_weights(
    network: &Network,
    partitions: Range<usize>,
    response: &proto::PullResponse,
    pull: &mut Pull,
) -> Result<(), Invalid> {
    let Pull { ids, purpose, rows, dense } = pull;
    require(response.rows.len() == ids.len(), "it has rows for another number of tables")?;
    rows.resize_with(ids.len(), Vec::new);
    for (index, (distinct, table)) in ids.iter().zip(&network.model.tables).enumerate() {
        let span = distinct.span(partitions.clone());
        rows[index].resize(distinct.ids.len() * table.dim, 0.0);
        let out = &mut rows[index][span.start * table.dim..span.end * table.dim];
        Rounding::of_pulled_rows(network, *purpose, table).read_into(out, &response.rows[index])?;
    }
    if let Some(dense) = dense {
        let layout = &network.graph.layout;
        dense.resize(layout.floats(), 0.0);
        let span = dense_span(layout, partitions);
        let rounding = Rounding::of_pulled_dense(network, *purpose, &span);
        rounding.read_into(&mut dense[span], &response.dense)?;
    }
    Ok(())
}
