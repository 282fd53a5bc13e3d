//! Ids, rows and gradients.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;
use half::bf16;
use xdl_batch::{Deduplicator, Distinct, Unique, id};
use xdl_inference::Network;
use xdl_kernels::Isa;
use xdl_model_server::{Push, dense_span};
use xdl_spec::Float;

use super::{Invalid, MESSAGE_BYTES, require};
use crate::proto;

pub(crate) fn copied<T: Pod>(values: &[T]) -> Bytes {
    Bytes::copy_from_slice(bytemuck::cast_slice(values))
}

/// Hands the values over with no copy.
pub(crate) fn owned(values: Vec<f32>) -> Bytes {
    struct Floats(Vec<f32>);
    impl AsRef<[u8]> for Floats {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }
    Bytes::from_owner(Floats(values))
}

/// How many of a tensor's first floats travel as `bf16`: of a table's, or of the `dense` weights in a
/// span. Evaluation's never do, and neither do running statistics, whose error would not average out.
pub(crate) fn rounded(network: &Network, is_training: bool, dense: Option<&Range<usize>>) -> usize {
    match dense {
        _ if !is_training || network.model.train.wire_precision == Float::F32 => 0,
        Some(span) => network.graph.layout.trained_floats().saturating_sub(span.start),
        None => usize::MAX,
    }
}

/// The same for a table's pulled rows. A server tower's outputs may vary as little as its content does.
pub(crate) fn rounded_rows(network: &Network, is_training: bool, table: &xdl_spec::Table) -> usize {
    rounded(network, is_training && table.tower.is_none(), None)
}

/// With no copy, unless some are rounded.
pub(crate) fn sent(floats: Bytes, rounded: usize) -> Bytes {
    if rounded == 0 {
        return floats;
    }
    let (head, tail) = floats.split_at(floats.len().min(rounded.saturating_mul(4)));
    let halves = head
        .as_chunks()
        .0
        .iter()
        .map(|bytes| bf16::from_f32(f32::from_le_bytes(*bytes)).to_le_bytes());
    let mut bytes = halves.collect::<Vec<_>>().into_flattened();
    bytes.extend_from_slice(tail);
    bytes.into()
}

/// Fills `out` with what [`sent`] has made.
pub(crate) fn receive(out: &mut [f32], bytes: &[u8], rounded: usize) -> Result<(), Invalid> {
    let (head, tail) = out.split_at_mut(rounded.min(out.len()));
    let (halves, rest) =
        bytes.split_at_checked(2 * head.len()).ok_or("a tensor has the wrong length")?;
    head.iter_mut()
        .zip(halves.as_chunks().0)
        .for_each(|(out, half)| *out = bf16::from_le_bytes(*half).to_f32());
    fill(tail, rest)
}

pub(crate) fn values<T: Pod>(bytes: &[u8]) -> Result<Vec<T>, Invalid> {
    require(bytes.len().is_multiple_of(size_of::<T>()), "a tensor ends in the middle of a value")?;
    Ok(bytemuck::pod_collect_to_vec(bytes))
}

pub(crate) fn fill(out: &mut [f32], bytes: &[u8]) -> Result<(), Invalid> {
    require(bytes.len() == size_of_val(out), "a tensor has the wrong length")?;
    bytemuck::cast_slice_mut(out).copy_from_slice(bytes);
    Ok(())
}

/// Exactly `len` floats, all finite.
pub(crate) fn floats(
    isa: Isa,
    bytes: &[u8],
    len: usize,
    rounded: usize,
) -> Result<Vec<f32>, Invalid> {
    let mut floats = vec![0.0; len];
    receive(&mut floats, bytes, rounded)?;
    require(isa.all_finite(&floats), "a gradient is not finite").map(|()| floats)
}

/// The dense weights that a push has gradients for.
fn pushed_span(network: &Network, partitions: Range<usize>) -> Range<usize> {
    network
        .model
        .train
        .mode
        .replicas()
        .map_or_else(|| dense_span(&network.graph.layout, partitions), |_| 0..0)
}

/// One server's share of a push, borrowed from it with no copy.
pub(crate) fn share_of_push(
    network: &Network,
    push: &Arc<Push>,
    partitions: Range<usize>,
) -> proto::PushRequest {
    struct Piece(Arc<Push>, Option<usize>, Range<usize>);
    impl AsRef<[u8]> for Piece {
        fn as_ref(&self) -> &[u8] {
            let gradients = &self.0.gradients;
            bytemuck::cast_slice(
                &self.1.map_or(&gradients.dense, |table| &gradients.tables[table])[self.2.clone()],
            )
        }
    }
    let tables = push.unique.tables.iter().zip(&network.model.tables).enumerate().map(
        |(index, (distinct, table))| {
            let span = distinct.span(partitions.clone());
            let gradients = Piece(
                push.clone(),
                Some(index),
                span.start * table.gradient_dim()..span.end * table.gradient_dim(),
            );
            let counts =
                push.counts.get(index).and_then(|all| all.get(span.clone())).unwrap_or(&[]);
            (
                copied(&distinct.ids[span]),
                sent(Bytes::from_owner(gradients), rounded(network, true, None)),
                copied(counts),
            )
        },
    );
    let (ids, gradients, counts) = tables.collect();
    let span = pushed_span(network, partitions);
    let dense = sent(
        Bytes::from_owner(Piece(push.clone(), None, span.clone())),
        rounded(network, true, Some(&span)),
    );
    proto::PushRequest {
        version: None,
        batch: push.batch,
        samples: push.samples,
        ids,
        gradients,
        counts,
        dense,
        apply_now: push.apply_now,
    }
}

/// Each table's ids, which must all lie in `partitions`, in their order.
pub(crate) fn ids(
    network: &Network,
    partitions: &Range<usize>,
    tables: &[Bytes],
) -> Result<Vec<Distinct>, Invalid> {
    require(tables.len() == network.model.tables.len(), "it has ids for another number of tables")?;
    let row_bytes =
        tables.iter().zip(&network.model.tables).map(|(ids, table)| ids.len() / 2 * table.dim);
    require(row_bytes.sum::<usize>() <= MESSAGE_BYTES, "its rows would not fit in a message")?;
    let distinct = |bytes: &Bytes| {
        let ids: Vec<u64> = values(bytes)?;
        let last = ids
            .iter()
            .map(|&id| id::partition(id))
            .try_fold(partitions.start, |last, next| (next >= last).then_some(next));
        require(
            last.is_some_and(|last| last < partitions.end),
            "its ids are out of order, or belong to another server; is --ps-hosts the same everywhere?",
        )?;
        Ok(Distinct { ids })
    };
    tables.iter().map(distinct).collect()
}

pub(crate) fn push(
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
    require(request.apply_now.is_none_or(is_scale), "its scale is out of range")?;
    require(
        request.gradients.len() == request.ids.len(),
        "it has gradients for another number of tables",
    )?;
    let tables = ids(network, partitions, &request.ids)?;
    let (mut deduplicator, mut distinct, mut slots) = <(Deduplicator, Distinct, Vec<_>)>::default();
    for table in &tables {
        deduplicator.merge(&[&table.ids], &mut distinct, &mut slots);
        require(distinct.ids.len() == table.ids.len(), "it has an id twice")?;
    }
    let mut push = Push {
        batch: request.batch,
        samples: request.samples,
        apply_now: request.apply_now,
        ..Push::default()
    };
    let span = pushed_span(network, partitions.clone());
    push.gradients.dense =
        floats(isa, &request.dense, span.len(), rounded(network, true, Some(&span)))?;
    for ((bytes, distinct), table) in request.gradients.iter().zip(&tables).zip(&model.tables) {
        let counts: Vec<u32> =
            request.counts.get(push.counts.len()).map_or(Ok(Vec::new()), |bytes| values(bytes))?;
        require(
            counts.len() == if table.bounds.count() { distinct.ids.len() } else { 0 },
            "its counts do not fit its ids",
        )?;
        push.counts.push(counts);
        push.gradients.tables.push(floats(
            isa,
            bytes,
            distinct.ids.len() * table.gradient_dim(),
            rounded(network, true, None),
        )?);
    }
    Ok(Push { unique: Arc::new(Unique { tables, slots: Vec::new() }), ..push })
}

pub(crate) fn is_scale(scale: f32) -> bool {
    (0.0..=1.0).contains(&scale)
}
