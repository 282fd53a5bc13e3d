//! `xdl recommend`.

use std::sync::Arc;

use xdl_inference::{LoadOptions, Predictor, RecommendJob, Recommender, Wishes};

use crate::error::Error;
use crate::flags::{Recommend, Scoring};
use crate::meter;
use crate::text::count;

pub fn recommend(flags: Recommend) -> Result<(), Error> {
    let replaces = flags.output.exists();
    let recommender = meter::watch("loading", |_| load(&flags))?;
    let wishes = &Wishes {
        top: flags.top as usize,
        keep_seen: flags.keep_seen,
        exclude: None,
        filters: flags.filters.clone(),
    };
    let rows = meter::watch("recommending", |progress| {
        let job = RecommendJob { data: &flags.scoring.data, keep: &flags.keep, wishes, progress };
        recommender.write(&job, &flags.output)
    })?;
    let replacing = if replaces { ", replacing what was there" } else { "" };
    tracing::info!("wrote {} rows to {}{replacing}", count(rows), flags.output.display());
    Ok(())
}

fn load(flags: &Recommend) -> Result<Recommender, Error> {
    let Scoring { checkpoint, side_tables, code, compute, .. } = &flags.scoring;
    let pool = compute.pool()?;
    let load = |path, options: LoadOptions| {
        let predictor = Predictor::load(path, &options, pool.clone())?;
        tracing::info!("loaded {}", predictor.checkpoint.folder);
        Ok::<_, Error>(Arc::new(predictor))
    };
    let options = LoadOptions {
        layer: None,
        allows_code: code.allow_code,
        lookups: side_tables.lookups.clone(),
        items: flags.recommending.items.clone(),
    };
    let recommender = Recommender::new(load(checkpoint, options)?)?;
    let Some(path) = &flags.recommending.rank else { return Ok(recommender) };
    let ranking = load(path, flags.recommending.rank_load_options(code.allow_code))?;
    Ok(recommender.ranked_by(ranking.into(), &flags.recommending.rank_options())?)
}
