//! `xdl export`.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use xdl_batch::Precision;
use xdl_checkpoint::{Checkpoint, Manifest};
use xdl_inference::Network;
use xdl_spec::HISTORY_PREFIX;

use crate::error::Error;
use crate::flags::{Export, ExportFormat};
use crate::host::Host;
use crate::meter;
use crate::text::{self, count};

pub fn export(flags: Export, host: &Host) -> Result<(), Error> {
    match flags.format {
        ExportFormat::Checkpoint => export_checkpoint(flags),
        ExportFormat::Onnx => export_onnx(flags, host),
    }
}

fn export_onnx(flags: Export, host: &Host) -> Result<(), Error> {
    if flags.precision != Precision::F32 {
        return Err(Error::Usage(
            "--precision: ONNX holds the tables in f32\n  help: leave it out".into(),
        ));
    }
    if !flags.content.is_empty() {
        let help = "export a checkpoint with it first, and then export that one to ONNX";
        return Err(Error::Usage(format!(
            "--content does not go with --format onnx\n  help: {help}"
        )));
    }
    if !flags.side_tables.lookups.is_empty() {
        return Err(Error::Usage(
            "--lookup: ONNX holds no side tables\n  help: leave it out".into(),
        ));
    }
    let Export { checkpoint, output, code, .. } = flags;
    text::print(meter::watch("exporting", |_| {
        (host.export_onnx)(&checkpoint, &output, code.allow_code)
    })?)
}

fn export_checkpoint(flags: Export) -> Result<(), Error> {
    let pool = flags.compute.pool()?;
    let [from, copy] = meter::watch("exporting", |_| {
        xdl_inference::export(
            &flags.checkpoint,
            &flags.output,
            flags.precision,
            &flags.content,
            &flags.side_tables.lookups,
            &pool,
        )
    })?;
    let size = |checkpoint: &Checkpoint| {
        let Manifest { files, lookups, .. } = &checkpoint.manifest;
        let of_tables: BTreeMap<_, _> =
            lookups.values().map(|table| (table.path(), table.bytes)).collect();
        HumanBytes(files.iter().map(|file| file.bytes).chain(of_tables.into_values()).sum())
    };
    let precision = flags.precision.name();
    text::print(format!(
        "exported {} ({}) to {} ({}, {precision})",
        from.folder,
        size(&from),
        copy.folder,
        size(&copy)
    ))?;
    describe_side_tables(&copy)?.into_iter().try_for_each(text::print)
}

/// Whoever gets an export can read its side tables, so the user is told what they hold.
fn describe_side_tables(export: &Checkpoint) -> Result<Vec<String>, Error> {
    let mut lines = Vec::new();
    let mut holds_histories = false;
    for lookup in Network::stored_model(export)?.lookups {
        let Some(table) = export.manifest.lookups.get(&lookup.name) else { continue };
        let columns = lookup.value_columns();
        lines.push(format!(
            "it holds the side table {}: {} rows of {} by {}",
            lookup.name,
            count(table.stats.rows),
            columns.join(", "),
            lookup.key.join(", ")
        ));
        holds_histories |=
            lookup.as_of.is_some() || columns.iter().any(|name| name.starts_with(HISTORY_PREFIX));
    }
    if holds_histories {
        lines.push(
            "this export holds users' stored histories or counters; guard it as you do the log"
                .into(),
        );
    }
    Ok(lines)
}
