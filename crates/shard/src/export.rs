//! A copy of a checkpoint for serving: weights only, converted a file at a time.

use std::sync::Arc;

use xdl_batch::Precision;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checked, Checkpoint, Folder, Manifest, Part, TableRows, Tensor};
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_tower::Graph;

use crate::load::{load_dense, parts_of};
use crate::{DenseWeights, Error, Outputs, save};

/// Writes the copy into the empty folder `to`, its manifest last, and returns that. `towers` has
/// each server tower's table and outputs.
pub fn export(
    (model, graph): (Arc<Model>, Arc<Graph>),
    pool: &Pool,
    from: &Checkpoint,
    to: &Folder,
    precision: Precision,
    towers: &[(usize, Outputs)],
) -> Result<Manifest, Error> {
    let mut dense = DenseWeights::new(graph, 0..PARTITIONS, Vec::new());
    load_dense(from, [&mut dense])?;
    let whole = Part { partitions: 0..PARTITIONS, ..parts_of(from, None)?[0].clone() };
    let (mut tensors, mut files, mut tables) =
        (dense.tensors()?, Vec::new(), from.manifest.tables.clone());
    for (table, outputs) in towers {
        let xdl_spec::Table { name, dim, .. } = &model.tables[*table];
        // With its weights, the export can take more content later.
        tensors.extend(outputs.network.dense.tensors()?);
        tables.entry(name.clone()).or_default().rows = outputs.table.rows_in(0..PARTITIONS) as u64;
        for partitions in save::parts(&outputs.table, 0..PARTITIONS) {
            let rows =
                save::rows(name, &outputs.table, &[("embedding", *dim)], partitions.clone())?;
            files.push(
                Part { table: Some(name.clone()), partitions, ..whole.clone() }
                    .write(to, rows.encode(precision))?,
            );
        }
    }
    files.push(whole.write(to, Tensor::encode(&tensors))?);

    let mut jobs = Vec::new();
    for table in model.tables.iter().filter(|table| table.tower.is_none()) {
        jobs.extend(parts_of(from, Some(&table.name))?.into_iter().map(|part| (table.dim, part)));
    }
    let converted = pool.map(jobs, |(dim, part)| {
        let (columns, damaged) =
            ([("embedding", dim)], |reason| from.folder.damaged(&part.path(), reason));
        let mut rows = TableRows::empty(&columns, 0);
        for block in TableRows::decode(from.read(part)?, &columns).map_err(damaged)? {
            let block = block.map_err(damaged)?;
            rows.ids.extend(block.ids);
            rows.columns[0].values.extend(&block.columns[0].values);
        }
        part.clone().write(to, rows.encode(precision))
    });
    files.extend(converted.into_iter().collect::<Result<Vec<_>, _>>()?);

    let mut manifest = Manifest {
        export: Some(precision),
        best_step: None,
        // Rounded weights have not been evaluated.
        eval: from.manifest.eval.clone().filter(|_| precision == Precision::F32),
        cursor: Default::default(),
        hooks: Default::default(),
        files,
        tables,
        ..from.manifest.clone()
    };
    for table in &model.tables {
        if let Some(size) = manifest.tables.get_mut(&table.name) {
            size.bytes = size
                .rows
                .saturating_mul(xdl_table::Table::scoring_row_bytes(table, precision) as u64);
        }
    }
    manifest.write(to)?;
    Ok(manifest)
}
