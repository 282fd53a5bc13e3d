//! A copy of a checkpoint for serving: weights only, converted a file at a time.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::Precision;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checkpoint, Folder, Manifest, Part, Tensor};
use xdl_graph::Layout;
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_table::{Contents, Table};

use crate::files::{Form, parts, stored_precision};
use crate::library::{Changes, load_changes};
use crate::load::{Target, each_piece, load_dense, load_tables, parts_of};
use crate::{DenseWeights, Error, ServerTowerOutputs};

/// Writes the copy into the empty folder `to`, its manifest last, and returns that. `towers` has
/// each server tower's table and outputs.
pub fn export(
    (model, layout): (Arc<Model>, Arc<Layout>),
    pool: &Pool,
    from: &Checkpoint,
    to: &Folder,
    precision: Precision,
    towers: Vec<(usize, ServerTowerOutputs)>,
) -> Result<Manifest, Error> {
    let mut manifest = Manifest {
        export: Some(precision),
        best_step: None,
        // Rounded weights have not been evaluated.
        eval: from.manifest.eval.clone().filter(|_| precision == Precision::F32),
        cursor: Default::default(),
        hooks: Default::default(),
        files: Vec::new(),
        parent: None,
        format_version: xdl_checkpoint::FORMAT_VERSION,
        ..from.manifest.clone()
    };
    let mut dense = DenseWeights::new(layout, 0..PARTITIONS, Vec::new());
    load_dense(from, [&mut dense])?;
    let whole = Part { partitions: 0..PARTITIONS, ..parts_of(from, None)?[0].clone() };
    let write = |form: &Form, table: &Table, partitions: Range<usize>| {
        let (mut contents, mut rounded) = (Contents::default(), Vec::new());
        partitions.clone().for_each(|partition| while !table.read_cut(partition, &mut contents) {});
        if table.precision() != form.precision {
            form.convert(table.precision(), &contents.rows.words, 0, &mut rounded);
            contents.rows.words = rounded;
        }
        form.write(to, &Part { partitions, ..whole.clone() }, &contents)
    };
    let forms: Vec<_> = model
        .tables
        .iter()
        .map(|spec| {
            Form::of(&spec.name, &Table::for_scoring(spec, stored_precision(&manifest, spec)))
        })
        .collect();

    let mut tensors = dense.tensors()?;
    for (at, ServerTowerOutputs { mut table, network, .. }) in towers {
        // With its weights, the export can take more content later.
        tensors.extend(network.dense.tensors()?);
        manifest.tables.entry(forms[at].name.clone()).or_default().rows =
            table.rows_in(0..PARTITIONS) as u64;
        table.cut(true);
        for (partitions, _) in parts(&table, 0..PARTITIONS, true) {
            manifest.files.extend(write(&forms[at], &table, partitions)?);
        }
    }
    manifest.files.push(whole.clone().write(to, Tensor::encode(&tensors))?);

    // With it, a run that starts from the export knows which files have been learnt.
    if let Some(part) = from.followed_part() {
        manifest.files.push(part.clone().write(to, from.read(part)?.into())?);
    }

    let chain = from.chain(None)?;
    for (spec, form) in model.tables.iter().zip(&forms).filter(|(spec, _)| spec.tower.is_none()) {
        let empty = || Table::for_scoring(spec, stored_precision(&from.manifest, spec));
        let mut changed = empty();
        for increment in &chain[1..] {
            each_piece(
                pool,
                increment,
                &mut [Target::for_scoring(&mut changed, spec, from)],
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
                    &mut [Target::for_scoring(&mut table, spec, from)],
                    partitions.clone(),
                    false,
                )?;
                for changes in partitions.clone().map(|partition| Changes::of(&changed, partition))
                {
                    (0..changes.slices())
                        .try_for_each(|slice| changes.apply(slice, &mut table, true))
                        .map_err(|_| Error::Full(spec.name.clone()))?;
                }
                table.cut(true);
                write(form, &table, partitions.clone())
            });
        manifest.files.extend(written.into_iter().collect::<Result<Vec<_>, Error>>()?.concat());
    }
    for (spec, form) in model.tables.iter().zip(&forms) {
        if let Some(size) = manifest.tables.get_mut(&spec.name) {
            size.bytes =
                size.rows.saturating_mul(Table::scoring_row_bytes(spec, form.precision) as u64);
        }
    }
    manifest.write(to)?;
    Ok(manifest)
}
