//! A copy of a checkpoint for serving: weights only, converted a file at a time.

use std::sync::Arc;

use xdl_batch::Precision;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checked, Checkpoint, Folder, Manifest, Part, TableRows, Tensor};
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_tower::Graph;

use crate::load::parts_of;
use crate::{Error, Parameters};

/// Writes the copy into the empty folder `to`, its manifest last, and returns that.
pub fn export(
    (model, graph): (Arc<Model>, Arc<Graph>),
    pool: &Pool,
    from: &Checkpoint,
    to: &Folder,
    precision: Precision,
) -> Result<Manifest, Error> {
    let mut dense =
        Parameters::with(model.clone(), graph, 0..PARTITIONS, Vec::new(), Default::default());
    dense.load_dense(from)?;
    let whole = Part { partitions: 0..PARTITIONS, ..parts_of(from, None)?[0].clone() };
    let mut files = vec![whole.write(to, Tensor::encode(&dense.tensors()?))?];

    let mut jobs = Vec::new();
    for table in &model.tables {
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
