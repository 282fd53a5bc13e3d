//! Reads the weights that a simulated run has left.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use xdl_checkpoint::RunFolder;
use xdl_rpc::Rpc;
use xdl_rpc::proto::PullRequest;
use xdl_rpc::tensors::copy_to_bytes;

use super::trial::{ROWS, Setup};
use super::world::World;
use crate::wire::version::write_version;

/// The weights of the table `row`, by id. Every dense weight and the other table bear on them.
pub fn row_weights(run: &RunFolder, step: u64) -> BTreeMap<u64, f32> {
    let checkpoint = run.required(step).unwrap();
    let mut by_id = BTreeMap::new();
    for part in checkpoint.manifest.files.iter().filter(|part| part.table.as_deref() == Some("row"))
    {
        for block in ParquetRecordBatchReader::try_new(checkpoint.read(part).unwrap(), 100).unwrap()
        {
            let block = block.unwrap();
            let ids = block["id"].as_primitive::<Int64Type>().values();
            let embeddings = block["embedding"].as_fixed_size_list().values();
            for (id, weight) in ids.iter().zip(embeddings.as_primitive::<Float32Type>().values()) {
                by_id.insert(id.cast_unsigned(), *weight);
            }
        }
    }
    by_id
}

/// How far the dense weight of each row has moved.
pub fn dense_changes(setup: &Setup, step: u64) -> Vec<f32> {
    let checkpoint = setup.run.required(step).unwrap();
    let mut by_partition = BTreeMap::new();
    for part in checkpoint.manifest.files.iter().filter(|part| part.table.is_none()) {
        let bytes = checkpoint.read(part).unwrap();
        let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        for (name, tensor) in tensors.iter() {
            if name.starts_with("logit.output.weight") {
                by_partition.insert(part.partitions.start, tensor.data().to_vec());
            }
        }
    }
    let stored = by_partition.into_values().collect::<Vec<_>>().concat();
    let stored = stored.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    let layout = &setup.job.network.graph.layout;
    let initial = &layout.initial_weights()[layout.parameters()[0].range.clone()];
    stored.zip(initial).take(ROWS as usize).map(|(now, first)| now - first).collect()
}

/// Each living server's tower output for an id that it holds, once the run has ended.
pub fn tower_outputs(world: &World) -> Vec<Vec<u8>> {
    let Some(first) = &world.servers[0] else { return Vec::new() };
    let version = Some(write_version(&first.coordinator.as_ref().unwrap().version()));
    let table = first.network.model.tables.iter().position(|table| table.tower.is_some()).unwrap();
    let mut outputs = Vec::new();
    for server in world.servers.iter().flatten() {
        let partitions = server.place.partitions();
        let is_own = |&id: &u64| partitions.contains(&xdl_batch::id::partition(id));
        let mut ids = vec![Bytes::new(); 3];
        ids[table] = copy_to_bytes(&[(0..ROWS as u64).find(is_own).unwrap()]);
        let pull = PullRequest { version: version.clone(), ids, ..PullRequest::default() };
        if let Ok(answer) = server.answer(pull.into(), Duration::ZERO) {
            outputs.push(PullRequest::response(answer).rows[table].to_vec());
        }
    }
    outputs
}
