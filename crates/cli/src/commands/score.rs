//! `xdl eval` and `xdl predict`.

use serde_json::json;
use xdl_inference::{LoadOptions, Predictions, Predictor};

use crate::error::Error;
use crate::flags::{Eval, Predict, Scoring};
use crate::meter;
use crate::text::{self, count};

fn load(flags: &Scoring, layer: Option<&str>) -> Result<Predictor, Error> {
    let pool = flags.compute.pool()?;
    let options = LoadOptions {
        layer: layer.map(String::from),
        allows_code: flags.code.allow_code,
        lookups: flags.side_tables.lookups.clone(),
        ..LoadOptions::default()
    };
    let predictor =
        meter::watch("loading", |_| Predictor::load(&flags.checkpoint, &options, pool))?;
    tracing::info!("loaded {}", predictor.checkpoint.folder);
    Ok(predictor)
}

pub fn eval(flags: Eval) -> Result<(), Error> {
    let mut predictor = load(&flags.scoring, None)?;
    if let Some(share) = flags.negatives_kept {
        predictor.set_negatives_kept(share)?;
    }
    let files = xdl_data::list_files(&flags.scoring.data)?;
    let tasks = &predictor.network.model.tasks;
    let (predictions, slices) = meter::watch("scoring", |progress| match &flags.by {
        Some(column) => predictor.evaluate_by(&files, column, progress),
        None => Ok((predictor.evaluate(&files, progress)?, Vec::new())),
    })?;
    for (task, rows) in tasks.iter().zip(predictions.null_labels()).filter(|(_, rows)| *rows > 0) {
        tracing::info!(
            "{}: {} of {} rows have a null label and are left out",
            task.name,
            count(rows),
            count(predictions.rows())
        );
    }
    let metrics = predictions.metrics(tasks);
    if flags.importance {
        return super::importance::show(&predictor, &flags, &metrics);
    }
    let Some(column) = &flags.by else {
        return text::print(if flags.json {
            json!(metrics).to_string()
        } else {
            text::metrics(&metrics).join("\n")
        });
    };
    // A slice has few candidates, and its recall among them would say nothing.
    let of_slice = |own: &Predictions| {
        let mut metrics = own.metrics(tasks);
        let ranked = metrics.values_mut().flatten().filter(|(name, _)| name.starts_with("recall@"));
        ranked.for_each(|(_, value)| *value = None);
        metrics
    };
    let slices = slices.iter().map(|(value, own)| (value, own.rows(), of_slice(own)));
    if flags.json {
        let slices: Vec<_> = slices
            .map(|(value, rows, own)| json!({ "value": value, "rows": rows, "eval": own }))
            .collect();
        return text::print(
            json!({ "by": column, "rows": predictions.rows(), "eval": metrics, "slices": slices }),
        );
    }
    let names = metrics
        .iter()
        .flat_map(|(task, own)| own.keys().map(move |metric| format!("{task} {metric}")));
    let header = [column.clone(), "rows".into()].into_iter().chain(names).collect();
    let slices = slices.map(|(value, rows, own)| (text::slice_name(value.as_deref()), rows, own));
    let lines = [("(all)".into(), predictions.rows(), metrics.clone())]
        .into_iter()
        .chain(slices)
        .map(|(value, rows, own)| {
            let figures = own.into_values().flat_map(|own| own.into_values()).map(text::figure);
            [value, count(rows)].into_iter().chain(figures).collect()
        });
    text::print(text::aligned([header].into_iter().chain(lines).collect()))
}

pub fn predict(flags: Predict) -> Result<(), Error> {
    let replaces = flags.output.exists();
    let predictor = load(&flags.scoring, flags.layer.as_deref())?;
    let rows = meter::watch("scoring", |progress| {
        predictor.predict(&flags.scoring.data, &flags.keep, &flags.output, progress)
    })?;
    tracing::info!(
        "wrote {} rows to {}{}",
        count(rows),
        flags.output.display(),
        if replaces { ", replacing what was there" } else { "" }
    );
    Ok(())
}
