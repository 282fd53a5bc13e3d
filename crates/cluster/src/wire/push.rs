//! One server's share of a batch's gradient.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use xdl_batch::{Deduplicator, Distinct, Unique};
use xdl_inference::Network;
use xdl_kernels::Isa;
use xdl_model_server::Push;
use xdl_protocol::Version;
use xdl_rpc::tensors::{copy_to_bytes, read_ids, read_values};
use xdl_rpc::{Invalid, proto, require};
use xdl_weights::dense_span;

use super::precision::Rounding;
use super::version::{read_mandate, read_scale, write_mandate, write_version};

/// Lends some of a push's gradients to a message, so that they are not copied.
struct GradientSlice {
    push: Arc<Push>,
    /// Without a table, the gradients are those of the dense weights.
    table: Option<usize>,
    floats: Range<usize>,
}

impl AsRef<[u8]> for GradientSlice {
    fn as_ref(&self) -> &[u8] {
        let all = match self.table {
            Some(table) => &self.push.gradients.tables[table],
            None => &self.push.gradients.dense,
        };
        bytemuck::cast_slice(&all[self.floats.clone()])
    }
}

/// The dense weights that a push has gradients for. There are none where workers train replicas.
fn pushed_span(network: &Network, partitions: Range<usize>) -> Range<usize> {
    if network.model.train.has_replicas() {
        0..0
    } else {
        dense_span(&network.graph.layout, partitions)
    }
}

/// Makes the request for the server that holds `partitions`.
pub(crate) fn write_push(
    network: &Network,
    version: &Version,
    push: &Arc<Push>,
    partitions: Range<usize>,
) -> proto::PushRequest {
    let lend =
        |table, floats| Bytes::from_owner(GradientSlice { push: push.clone(), table, floats });
    let tables = &network.model.tables;
    let mut ids = Vec::with_capacity(tables.len());
    let mut gradients = Vec::with_capacity(tables.len());
    let mut counts = Vec::with_capacity(tables.len());
    for (index, (distinct, table)) in push.unique.tables.iter().zip(tables).enumerate() {
        let span = distinct.span(partitions.clone());
        let floats = span.start * table.gradient_dim()..span.end * table.gradient_dim();
        let own_counts = push.counts.get(index).and_then(|all| all.get(span.clone()));
        ids.push(copy_to_bytes(&distinct.ids[span]));
        gradients.push(Rounding::of_row_gradients(network).write(lend(Some(index), floats)));
        counts.push(copy_to_bytes(own_counts.unwrap_or(&[])));
    }
    let span = pushed_span(network, partitions);
    proto::PushRequest {
        version: Some(write_version(version)),
        batch: push.batch,
        samples: push.samples,
        ids,
        gradients,
        counts,
        dense: Rounding::of_dense_gradients(network, &span).write(lend(None, span)),
        apply_now: push.apply_now,
        mandate: push.mandate.as_ref().map(write_mandate),
        next: None,
    }
}

/// Reads all of a request but its version and its pull.
pub(crate) fn read_push(
    network: &Network,
    partitions: &Range<usize>,
    isa: Isa,
    request: &proto::PushRequest,
) -> Result<Push, Invalid> {
    let model = &network.model;
    require(
        (1..=model.data.batch_size as u64).contains(&request.samples),
        "its number of samples is out of range",
    )?;
    require(
        request.apply_now.is_some() == model.train.mode.is_async(),
        "it is for another `train.mode`",
    )?;
    let apply_now = request.apply_now.map(read_scale).transpose()?;
    let mandate = request.mandate.clone().map(read_mandate).transpose()?;
    if let Some(mandate) = &mandate {
        let is_its_own = apply_now.is_none() && mandate.batches.contains(&request.batch);
        require(is_its_own, "its mandate is for another step")?;
    }
    require(
        request.gradients.len() == request.ids.len(),
        "it has gradients for another number of tables",
    )?;
    let ids = read_ids(&model.tables, partitions, &request.ids)?;
    require_distinct(&ids)?;

    let mut push = Push {
        batch: request.batch,
        samples: request.samples,
        apply_now,
        mandate,
        ..Push::default()
    };
    let span = pushed_span(network, partitions.clone());
    let rounding = Rounding::of_dense_gradients(network, &span);
    push.gradients.dense = rounding.read_finite(isa, &request.dense, span.len())?;

    let rounding = Rounding::of_row_gradients(network);
    for (index, table) in model.tables.iter().enumerate() {
        let rows = ids[index].ids.len();
        let counts: Vec<u32> = match request.counts.get(index) {
            Some(bytes) => read_values(bytes)?,
            None => Vec::new(),
        };
        let counted_rows = if table.bounds.count() { rows } else { 0 };
        require(counts.len() == counted_rows, "its counts do not fit its ids")?;
        push.counts.push(counts);
        let floats = rows * table.gradient_dim();
        push.gradients.tables.push(rounding.read_finite(isa, &request.gradients[index], floats)?);
    }
    push.unique = Arc::new(Unique { tables: ids, ..Unique::default() });
    Ok(push)
}

fn require_distinct(tables: &[Distinct]) -> Result<(), Invalid> {
    let mut deduplicator = Deduplicator::default();
    let mut distinct = Distinct::default();
    let mut slots = Vec::new();
    for table in tables {
        deduplicator.merge(&[&table.ids], &mut distinct, &mut slots);
        require(distinct.ids.len() == table.ids.len(), "it has an id twice")?;
    }
    Ok(())
}
