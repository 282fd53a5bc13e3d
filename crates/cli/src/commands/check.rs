//! `xdl check`.

use indicatif::HumanBytes;
use xdl_data::Plan;
use xdl_job::Job;
use xdl_trainer::DryRun;

use crate::error::Error;
use crate::flags::Check;
use crate::text::{self, count};

/// What the first batch's requests share.
fn describe_sharing(job: &Job, column: &str, found: &DryRun) -> String {
    let Some(shared) = &found.shared else {
        return format!(
            "shared: nothing, since too little repeats in adjacent rows with one \"{column}\""
        );
    };
    let model = job.model();
    let sparse = model.sparse.iter().map(|feature| &feature.name).zip(&shared.sparse);
    let dense = model.dense.iter().map(|feature| &feature.name).zip(&shared.dense);
    let features = sparse.chain(dense).filter(|(_, is_shared)| **is_shared);
    let names: Vec<_> = features.map(|(name, _)| name.as_str()).collect();
    let rows = found.batch_rows as f64 / shared.group_count() as f64;
    format!("shared by {rows:.1} rows on average: {}", names.join(", "))
}

/// What each side table gives, and what it takes.
fn describe_lookups(job: &Job) -> String {
    let used = job.model().lookups.iter().filter(|lookup| !lookup.is_unused());
    let rows = used.map(|lookup| {
        let columns = lookup.columns.iter().flatten().map(|column| lookup.name_of(column));
        let histories = lookup.history_columns.iter().flatten();
        let names: Vec<_> =
            columns.chain(histories.map(|column| lookup.history_name_of(column))).collect();
        let size = job.network.joins.sizes().find(|(own, _)| own.name == lookup.name);
        let [rows, memory] = match size {
            Some((_, size)) => [count(size.rows), HumanBytes(size.bytes).to_string()],
            None => [String::new(), "for scoring".into()],
        };
        let absent =
            job.absent_shares.get(&lookup.name).map(|share| format!("{:.1}%", 100.0 * share));
        [lookup.name.clone(), rows, memory, absent.unwrap_or_default(), names.join(", ")]
    });
    text::table(["lookup", "rows", "memory", "absent", "gives"], rows)
}

pub fn check(flags: Check) -> Result<(), Error> {
    let pool = flags.compute.pool()?;
    let job = Job::new(flags.model.load()?, &pool)?.with_origin()?;
    let found = crate::meter::watch("checking", |_| xdl_trainer::dry_run(&job, &pool))?;
    let model = job.model();
    let graph = &job.network.graph;
    crate::warnings::warn_of_likely_mistakes(model);
    crate::warnings::warn_of_idle_features(&job.features);
    crate::warnings::warn_of_large_losses(&model.tasks, &found.losses);
    let shape = |width: usize, is_sequence: bool| {
        if is_sequence { format!("sequence x {width}") } else { width.to_string() }
    };
    let bytes = |bytes: usize| HumanBytes(bytes as u64).to_string();

    let size =
        |plan: &Plan| format!("{} rows in {} file(s)", count(plan.rows()), count(plan.files.len()));
    let train = job.source.describe_steps(&size(&job.train), &count(found.total_steps));
    let mut sections = vec![format!(
        "model {}\ntrain {train} of up to {} rows\neval  {}",
        model.name,
        count(model.data.batch_size),
        job.eval.as_deref().map_or("none".into(), size),
    )];
    sections.extend(job.origin.as_ref().map(xdl_job::describe_origin));
    let sparse = model.sparse.iter().zip(&found.batch_ids).map(|(feature, &ids)| {
        let table = &model.tables[feature.table];
        [
            feature.name.clone(),
            shape(table.dim, feature.pooling.is_none()),
            table.name.clone(),
            format!("{:.1}", ids as f64 / found.batch_rows as f64),
        ]
    });
    let dense = model.dense.iter().map(|feature| {
        [
            feature.name.clone(),
            shape(feature.width.unwrap_or(0), false),
            String::new(),
            String::new(),
        ]
    });
    sections.push(text::table(["feature", "shape", "table", "ids a row"], sparse.chain(dense)));
    if let Some(column) = &model.data.request_column {
        sections.push(describe_sharing(&job, column, &found));
    }
    if !job.side_tables.is_empty() {
        sections.push(describe_lookups(&job));
    }
    let layers = graph.layers.iter().map(|layer| {
        [layer.name.clone(), shape(layer.width, layer.is_sequence), count(layer.parameters)]
    });
    sections.push(text::table(
        ["layer", "shape", "parameters"],
        layers.chain([["total".into(), String::new(), count(graph.layout.trained_floats())]]),
    ));

    let towers = model.server_towers.iter().zip(&graph.server_towers).zip(&found.content);
    let towers = towers.map(|((tower, graph), content)| {
        let shape =
            format!("{} to {}", tower.content.vector.width.unwrap_or(0), tower.output_width());
        [
            tower.name.clone(),
            shape,
            count(graph.layout.floats()),
            count(content.rows),
            bytes(content.bytes),
        ]
    });
    if !found.content.is_empty() {
        sections.push(text::table(
            ["server tower", "shape", "parameters", "content rows", "memory"],
            towers,
        ));
    }

    let tables =
        model.tables.iter().zip(&found.row_bytes).filter(|(table, _)| table.tower.is_none());
    let tables = tables.map(|(table, row)| {
        [format!("table {}, for each million ids", table.name), bytes(row * 1_000_000)]
    });
    let fixed = [
        ["dense weights and their state".into(), bytes(found.dense_bytes)],
        ["one batch in the network, at most".into(), bytes(found.batch_bytes)],
    ];
    sections.push(text::table(["memory", ""], tables.chain(fixed)));
    let losses = model
        .tasks
        .iter()
        .zip(&found.losses)
        .map(|(task, loss)| format!("{} {loss:.4}", task.name));
    sections.push(format!(
        "ok: the first batch trains, with loss {}",
        losses.collect::<Vec<_>>().join(", ")
    ));
    text::print(sections.join("\n\n"))
}
