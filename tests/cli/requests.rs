//! `data.request_column`: rows that come in requests, and what those share.

use std::fs;
use std::sync::Arc;

use arrow_array::{Int64Array, StringArray, UInt32Array};

use crate::harness::*;

const KEY: &str = "--set data.request_column=request";

/// Rows in runs of 1 to `most_rows`, which share their user, history and price, but for a few rows
/// with a user of their own. The column `name` tells the runs apart.
fn runs(name: &'static str, count: u32, most_rows: usize, seed: u64) -> Columns {
    let mut rng = fastrand::Rng::with_seed(seed);
    let owners: Vec<u32> = (0..count).flat_map(|run| vec![run; rng.usize(1..=most_rows)]).collect();
    let of_runs = clicks(count as usize, seed + 100);
    let mut columns = clicks(owners.len(), seed);
    for ((column, values), (_, of_runs)) in columns.iter_mut().zip(of_runs) {
        let mut sources = owners.clone();
        if *column == "user" {
            for source in sources.iter_mut().step_by(200) {
                *source = 0;
            }
        }
        if ["user", "seen", "price"].contains(column) {
            *values =
                arrow_select::take::take(&of_runs, &UInt32Array::from(sources), None).unwrap();
        }
    }
    let ids = owners.iter().map(|run| format!("r{seed}x{run}"));
    with(columns, name, StringArray::from_iter_values(ids))
}

/// Its evaluation file has no request column.
fn project() -> Project {
    let project = Project::empty();
    fs::write(project.path("model.toml"), MODEL).unwrap();
    project.write("train/a.parquet", runs("request", 150, 15, 1));
    project.write("train/b.parquet", runs("request", 100, 15, 2));
    project.write("test.parquet", clicks(300, 3));
    project
}

#[test]
fn sharing_learns_and_counts_what_the_flat_rows_do() {
    let project = project();
    let flags = "--set data.shuffle=false --set tables.admit_after=40 \
        --set optimizer.sparse={type='\"sgd\"',lr=0.5} --set optimizer.dense={type='\"sgd\"',lr=0.1}";
    project.train("flat", flags).succeeds();
    project.train("shared", &format!("{flags} {KEY}")).succeeds();
    let shared = project.weights("shared");
    for (name, flat) in project.weights("flat") {
        let is_close = |(flat, shared): (&f32, &f32)| (flat - shared).abs() < 1e-4;
        assert_eq!(flat.len(), shared[&name].len(), "{name}");
        assert!(flat.iter().zip(&shared[&name]).all(is_close), "{name}");
    }
    assert_eq!(project.scores("shared", "test.parquet").len(), 300);
    let report = project.run(&format!("xdl check --model model.toml {KEY}")).succeeds().stdout;
    assert!(report.contains("rows on average: seen, user, price\n"), "{report}");
}

#[test]
fn a_kill_a_resume_and_a_cluster_change_no_bit() {
    let project = project();
    let flags = format!("{KEY} --workers 2 --set train.epochs=4 --set checkpoint.every_steps=3");
    project.train("whole", &flags).succeeds();
    project.train("cluster", &format!("{flags} --servers 2")).succeeds();
    assert!(project.weights("cluster") == project.weights("whole"));

    let running = project.start(&format!(
        "xdl-train --model model.toml --output run {flags} --set train.max_steps=14"
    ));
    assert!(comes_true(|| project.has_checkpoint("run")));
    drop(running);
    project.train("run", &format!("{flags} --threads 3")).exits(0, "resuming at step");
    assert!(project.weights("run") == project.weights("whole"));

    let without_key = flags.replace(KEY, "");
    project.train("run", &without_key).exits(2, "data.request_column");
    project.train("warm", "--init-from run").succeeds();
}

#[test]
fn each_row_of_a_request_is_learnt_once() {
    let project = Project::counting();
    let requests = (0..900).map(|row| (row % 50 > 4).then_some(row / 7));
    project.write(
        "data/a.parquet",
        with(numbered(0..900), "request", Int64Array::from_iter(requests)),
    );
    project.train("run", &format!("{KEY} --set data.holdout=0.1")).succeeds();
    assert_eq!(project.times_learnt("run"), once(0..810));
}

#[test]
fn a_training_file_without_the_column_is_named() {
    let project = project();
    project.write("train/c.parquet", clicks(10, 4));
    let outcome =
        project.train("run", KEY).exits(1, "data.request_column: column \"request\" is not in");
    assert!(outcome.stderr.contains("c.parquet"), "{}", outcome.stderr);
}

#[test]
fn init_proposes_requests_but_not_users_days_or_ids_that_share_nothing() {
    let project = Project::empty();
    let proposal = |columns: Columns| {
        project.write("rows.parquet", columns);
        let text = project.run("xdl init rows.parquet --label label").succeeds().stdout;
        let line = text.lines().find(|line| line.starts_with("request_column"))?;
        line.split('"').nth(1).map(str::to_owned)
    };
    assert_eq!(proposal(runs("request_id", 300, 15, 1)).as_deref(), Some("request_id"));
    // Its name says nothing, but each user has several of its runs.
    assert_eq!(proposal(runs("token", 300, 15, 1)).as_deref(), Some("token"));

    let without_user = |mut columns: Columns| {
        columns.retain(|(name, _)| *name != "user");
        columns
    };
    assert_eq!(proposal(without_user(runs("user_id", 300, 15, 1))), None);
    assert_eq!(proposal(without_user(runs("day", 30, 200, 1))), None);
    let mut unshared = clicks(2000, 1);
    unshared
        .push(("request_id", Arc::new(Int64Array::from_iter_values((0..2000).map(|row| row / 8)))));
    assert_eq!(proposal(unshared), None);
}
