//! `xdl export`.

use indicatif::HumanBytes;
use xdl_batch::Precision;
use xdl_checkpoint::Checkpoint;

use crate::error::Error;
use crate::flags::{Export, ExportFormat};
use crate::host::Host;
use crate::{meter, text};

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
            &pool,
        )
    })?;
    let size = |checkpoint: &Checkpoint| {
        HumanBytes(checkpoint.manifest.files.iter().map(|file| file.bytes).sum())
    };
    let precision = flags.precision.name();
    text::print(format!(
        "exported {} ({}) to {} ({}, {precision})",
        from.folder,
        size(&from),
        copy.folder,
        size(&copy)
    ))
}
