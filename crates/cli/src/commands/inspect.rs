//! `xdl inspect`.

use crate::error::Error;
use indicatif::HumanBytes;
use serde_json::json;
use xdl_checkpoint::{Checkpoint, Folder, RunFolder, Verdict};
use xdl_inference::Network;

use crate::flags::Inspect;
use crate::text::{self, count};

/// Such as "full, held back".
fn kind(Checkpoint { manifest, .. }: &Checkpoint) -> String {
    let parent = manifest.parent.as_ref();
    let kind = parent.map_or("full".into(), |parent| format!("increment on {}", parent.step));
    match manifest.gate.as_ref().map(|judgement| judgement.verdict) {
        Some(Verdict::Held) => format!("{kind}, held back"),
        Some(Verdict::Promoted) => format!("{kind}, promoted"),
        Some(_) => format!("{kind}, passed"),
        None => kind,
    }
}

pub fn inspect(flags: Inspect) -> Result<(), Error> {
    let folder = Folder::open(&flags.run)?;
    let run = RunFolder::new(folder.clone());
    let mut all = Vec::from_iter(Checkpoint::open(folder)?);
    let mut damage = Vec::new();
    if all.is_empty() && flags.verify && run.generation()? > 0 {
        damage.extend(xdl_job::verify_plans(&run).err());
    }
    for step in run.steps()? {
        match run.checkpoint(step) {
            Ok(found) => all.extend(found),
            Err(error) => damage.push(error),
        }
    }
    crate::meter::watch("verifying", |progress| {
        for (done, checkpoint) in (1..).zip(&all).filter(|_| flags.verify) {
            damage.extend(checkpoint.verify());
            let side_tables = checkpoint.manifest.copies();
            damage.extend(side_tables.filter_map(|table| checkpoint.side_table(table).err()));
            progress(done, all.len() as u64);
        }
    });

    let held_back = all.last().and_then(|newest| newest.manifest.held_back());
    let chosen = match all.last() {
        Some(newest) if held_back.is_some_and(|held| held.passed_step.is_none()) => newest.clone(),
        _ => Checkpoint::load(&flags.run, Ok, xdl_job::Error::is_damage)?,
    };
    let manifest = &chosen.manifest;
    let network = Network::compile(Network::stored_model(&chosen)?)?;
    let model = &network.model;
    let status = match xdl_job::stored_summary(&run)? {
        Some(summary) => summary.status,
        None if manifest.export.is_some() => "export".into(),
        None if manifest.finished => "finished".into(),
        None => "unfinished".into(),
    };
    let bytes = |checkpoint: &Checkpoint| {
        checkpoint.manifest.files.iter().map(|file| file.bytes).sum::<u64>()
    };

    let parent =
        |checkpoint: &Checkpoint| checkpoint.manifest.parent.as_ref().map(|parent| parent.step);

    if flags.json {
        let listed = all.iter().map(|checkpoint| {
            let manifest = &checkpoint.manifest;
            json!({ "path": checkpoint.folder.to_string(), "step": manifest.step, "samples": manifest.samples, "bytes": bytes(checkpoint), "parent": parent(checkpoint), "eval": manifest.eval, "gate": manifest.gate })
        });
        let report = json!({
            "name": model.name,
            "status": status,
            "checkpoint": chosen.folder.to_string(),
            "format_version": manifest.format_version,
            "step": manifest.step,
            "samples": manifest.samples,
            "eval": manifest.eval,
            "dense_parameters": network.graph.layout.trained_floats(),
            "tables": manifest.tables,
            "features": manifest.features,
            "lookups": manifest.lookups,
            "origin": manifest.origin,
            "held_back": held_back,
            "checkpoints": listed.collect::<Vec<_>>(),
            "verified": flags.verify && damage.is_empty(),
            "damage": damage.iter().map(ToString::to_string).collect::<Vec<_>>(),
        });
        text::print(format!("{report:#}"))?;
    } else {
        let mut head = vec![
            format!("{}: {status}", model.name),
            format!("checkpoint {}", chosen.folder),
            format!(
                "step {}, {} samples, {} dense parameters",
                count(manifest.step),
                count(manifest.samples),
                count(network.graph.layout.trained_floats())
            ),
        ];
        head.extend(manifest.eval.iter().flat_map(text::metrics));
        head.extend(held_back.map(|held| held.notice(&flags.run.to_string_lossy())));
        let tables = model.tables.iter().map(|table| {
            let size = manifest.tables.get(&table.name).copied().unwrap_or_default();
            [
                table.name.clone(),
                table.dim.to_string(),
                count(size.rows),
                HumanBytes(size.bytes).to_string(),
            ]
        });
        let listed = all.iter().map(|checkpoint| {
            [
                checkpoint.folder.to_string(),
                count(checkpoint.manifest.samples),
                HumanBytes(bytes(checkpoint)).to_string(),
                kind(checkpoint),
            ]
        });
        crate::warnings::warn_of_idle_features(&manifest.features);
        crate::warnings::warn_of_empty_tables(&manifest.tables);
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let features = manifest.features.iter().map(|(name, stats)| {
            [
                name.clone(),
                format!("{:.2}", stats.mean_length),
                percent(stats.null_share),
                stats.unseen_share.map(percent).unwrap_or_default(),
            ]
        });
        let mut sections = vec![
            head.join("\n"),
            text::table(["feature", "length", "null", "unseen"], features),
            text::table(["table", "dim", "rows", "memory"], tables),
            text::table(["checkpoint", "samples", "size", "kind"], listed),
        ];
        if !manifest.lookups.is_empty() {
            let lookups = manifest.lookups.iter().map(|(name, table)| {
                let absent = table.stats.absent_share.map(percent).unwrap_or_default();
                [name.clone(), count(table.stats.rows), absent, HumanBytes(table.bytes).to_string()]
            });
            sections.push(text::table(["lookup", "rows", "absent", "size"], lookups));
        }
        if flags.verify && damage.is_empty() {
            sections.push(format!(
                "verified: all {} files are whole",
                all.iter().map(|checkpoint| checkpoint.manifest.files.len()).sum::<usize>()
            ));
        }
        text::print(sections.join("\n\n"))?;
    }
    let last = damage.pop();
    for error in &damage {
        tracing::error!("{error}");
    }
    last.map_or(Ok(()), |error| Err(error.into()))
}
