//! `xdl eval` and `xdl predict`.

use xdl_predictor::{Error, Predictor};
use xdl_spec::NegativesKept;

use crate::flags::{Eval, Predict, Scoring};
use crate::text::{self, count};

fn load(flags: &Scoring, layer: Option<&str>) -> Result<Predictor, Error> {
    let predictor = Predictor::load(&flags.checkpoint, layer, flags.compute.pool()?)?;
    tracing::info!("loaded {}", predictor.checkpoint.folder);
    Ok(predictor)
}

pub fn eval(flags: Eval) -> Result<(), Error> {
    let predictor = load(&flags.scoring, None)?;
    let (tally, tasks) = (predictor.evaluate(&flags.scoring.data)?, &predictor.network.model.tasks);
    for (task, rows) in tasks.iter().zip(tally.null_labels()).filter(|(_, rows)| *rows > 0) {
        tracing::info!(
            "{}: {} of {} rows have a null label and are left out",
            task.name,
            count(rows),
            count(tally.rows.rows)
        );
    }
    if let Some(NegativesKept { label, eval: Some(share), .. }) =
        &predictor.network.model.data.negatives_kept
    {
        tracing::warn!(
            "the model's `negatives_kept.eval` takes this data to hold {share} of the rows whose {label} is 0, and weighs them up"
        );
    }
    let metrics = tally.metrics(tasks);
    text::print(if flags.json {
        serde_json::json!(metrics).to_string()
    } else {
        text::metrics(&metrics).join("\n")
    })
}

pub fn predict(flags: Predict) -> Result<(), Error> {
    let replaces = flags.output.exists();
    let rows = load(&flags.scoring, flags.layer.as_deref())?.predict(
        &flags.scoring.data,
        &flags.keep,
        &flags.output,
    )?;
    tracing::info!(
        "wrote {} rows to {}{}",
        count(rows),
        flags.output.display(),
        if replaces { ", replacing what was there" } else { "" }
    );
    Ok(())
}
