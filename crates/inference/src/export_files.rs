//! A copy of a checkpoint for serving: weights only, converted a file at a time.

use std::ops::Range;

use xdl_batch::Precision;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checkpoint, Folder, Manifest, Part, Tensor};
use xdl_kernels::Pool;
use xdl_table::{SnapshotRows, Table};
use xdl_weights::{
    DenseWeights, Error, RecordFormat, TableToLoad, each_piece, load_dense, load_tables, parts_of,
    plan_files, stored_precision,
};

use crate::Network;
use crate::layer_changes::{LayerChanges, load_changes};
use crate::server_tower_outputs::ServerTowerOutputs;

/// Writes the copy into the empty folder `to`, its manifest last, and returns that manifest.
pub(crate) fn write_export(
    network: &Network,
    pool: &Pool,
    from: &Checkpoint,
    to: &Folder,
    precision: Precision,
    towers: Vec<ServerTowerOutputs>,
) -> Result<Manifest, Error> {
    let model = &network.model;
    // Rounded weights have not been evaluated.
    let eval = if precision == Precision::F32 { from.manifest.eval.clone() } else { None };
    let mut manifest = Manifest {
        export: Some(precision),
        best_step: None,
        eval,
        cursor: Default::default(),
        hooks: Default::default(),
        files: Vec::new(),
        parent: None,
        gate: None,
        format_version: xdl_checkpoint::FORMAT_VERSION,
        ..from.manifest.clone()
    };
    let mut dense = DenseWeights::new(network.graph.layout.clone(), 0..PARTITIONS, Vec::new());
    load_dense(from, [&mut dense])?;
    let whole = Part { partitions: 0..PARTITIONS, ..parts_of(from, None)?[0].clone() };
    let write = |format: &RecordFormat, table: &Table, partitions: Range<usize>| {
        let mut contents = SnapshotRows::default();
        let mut rounded = Vec::new();
        for partition in partitions.clone() {
            while !table.read_snapshot(partition, &mut contents) {}
        }
        if table.precision() != format.precision {
            format.convert(table.precision(), &contents.rows.words, 0, &mut rounded);
            contents.rows.words = rounded;
        }
        format.write(to, &Part { partitions, ..whole.clone() }, &contents)
    };
    let formats: Vec<_> = model
        .tables
        .iter()
        .map(|spec| {
            RecordFormat::of(
                &spec.name,
                &Table::for_scoring(spec, stored_precision(&manifest, spec)),
            )
        })
        .collect();

    let mut tensors = dense.tensors()?;
    for ServerTowerOutputs { place: at, mut table, network, .. } in towers {
        // With its weights, the export can take more content later.
        tensors.extend(network.dense.tensors()?);
        manifest.tables.entry(formats[at].name.clone()).or_default().rows =
            table.rows_in(0..PARTITIONS) as u64;
        table.snapshot(true);
        for file in plan_files(&table, 0..PARTITIONS, true) {
            manifest.files.extend(write(&formats[at], &table, file.partitions)?);
        }
    }
    manifest.files.push(whole.clone().write(to, Tensor::encode(&tensors))?);

    // With it, a run that starts from the export knows which files have been learnt.
    if let Some(part) = from.followed_part() {
        manifest.files.push(part.clone().write(to, from.read(part)?.into())?);
    }

    let chain = from.chain(None)?;
    for (spec, format) in model.tables.iter().zip(&formats).filter(|(spec, _)| spec.tower.is_none())
    {
        let empty = || Table::for_scoring(spec, stored_precision(&from.manifest, spec));
        let mut changed = empty();
        for increment in &chain[1..] {
            each_piece(
                pool,
                increment,
                &mut [TableToLoad::for_scoring(&mut changed, spec, from)],
                0..PARTITIONS,
                load_changes,
            )?;
        }
        let written =
            pool.map(parts_of(&chain[0], Some(&spec.name))?, |Part { partitions, .. }| {
                let mut table = empty();
                load_tables(
                    pool,
                    &chain[..1],
                    &mut [TableToLoad::for_scoring(&mut table, spec, from)],
                    partitions.clone(),
                    false,
                )?;
                for partition in partitions.clone() {
                    let changes = LayerChanges::of(&changed, partition);
                    for slice in 0..changes.slices() {
                        let applied = changes.apply(slice, &mut table, true);
                        applied.map_err(|_| Error::Full(spec.name.clone()))?;
                    }
                }
                table.snapshot(true);
                write(format, &table, partitions.clone())
            });
        for files in written {
            manifest.files.extend(files?);
        }
    }
    for (spec, format) in model.tables.iter().zip(&formats) {
        if let Some(size) = manifest.tables.get_mut(&spec.name) {
            size.bytes =
                size.rows.saturating_mul(Table::scoring_row_bytes(spec, format.precision) as u64);
        }
    }
    manifest.write(to)?;
    Ok(manifest)
}
