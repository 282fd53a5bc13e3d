//! `xdl check`, `eval`, `predict` and `inspect`.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int32Array, Int64Array};
use serde_json::json;

use crate::harness::*;

#[test]
fn check_shows_shapes_and_parameters_and_writes_nothing() {
    let project = Project::new();
    let before = entries(&project.path(""));
    let shown = project.run("xdl check --model model.toml").succeeds().stdout;
    let words = |start: &str| {
        shown
            .lines()
            .find(|line| line.starts_with(start))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    assert_eq!(words("interest"), ["interest", "4", &(16 * 8 + 8 + 8 + 1).to_string()]);
    assert!(
        shown.contains("2,001 rows in 3 file(s); 21 steps") && shown.contains("sequence x 4"),
        "{shown}"
    );
    assert_eq!(entries(&project.path("")), before);
}

#[test]
fn eval_and_inspect_agree_with_the_summary() {
    let project = Project::new();
    project.train("run", "").succeeds();
    let summary = project.summary("run");
    assert_eq!(
        project
            .run("xdl eval --checkpoint run --data test.parquet --json --threads 3")
            .succeeds()
            .json(),
        summary["eval"]
    );
    let shown = project.run("xdl inspect run --json --verify").succeeds().json();
    assert_eq!(
        [&shown["step"], &shown["tables"], &shown["eval"], &shown["verified"]],
        [&summary["steps"], &summary["tables"], &summary["eval"], &json!(true)]
    );
    project.run("xdl inspect train").exits(1, "train holds no checkpoint");
}

#[test]
fn predict_needs_no_labels_keeps_columns_and_scores_a_row_the_same_anywhere() {
    let project = Project::new();
    project.train("run", "").succeeds();
    let together = project.scores("run", "test.parquet");
    let mut columns = clicks(555, 4);
    columns.retain(|(name, _)| *name != "label");
    let part = |rows: std::ops::Range<usize>| {
        columns.iter().map(|(name, values)| (*name, values.slice(rows.start, rows.len()))).collect()
    };
    project.write("parts/day=1/a.parquet", with(part(0..1), "row", Int32Array::from(vec![0])));
    project.write(
        "parts/day=2/a.parquet",
        with(part(1..555), "row", Int64Array::from_iter_values(1..555)),
    );
    assert_eq!(project.scores("run", "parts"), together);

    project.run("xdl predict --checkpoint run --data parts --output out/kept.parquet --keep row --keep day --keep seen").succeeds();
    let kept = &read(&project.path("out/kept.parquet"))[0];
    assert!(kept["row"].as_primitive::<Int64Type>().values().iter().copied().eq(0..555));
    assert_eq!(
        (&kept["day"].as_primitive::<Int64Type>().values()[..2], &kept["seen"]),
        (&[1, 2][..], &Arc::clone(&columns[2].1))
    );
    project
        .run("xdl predict --checkpoint run --data parts --output x.parquet --keep rows")
        .exits(1, "it has \"row\"");
    project
        .run("xdl predict --checkpoint run --data test.parquet --output ./test.parquet")
        .exits(1, "it is one of the inputs");
    project
        .run("xdl predict --checkpoint run --data parts --output parts/x.parquet")
        .exits(2, "would be read as data");
    project
        .run("xdl predict --checkpoint run --data parts --output x.csv")
        .exits(1, "written as Parquet");
    assert!(!project.path("x.parquet").exists());
}

#[test]
fn ids_that_were_never_trained_all_score_as_no_id() {
    let project = Project::new();
    project.train("run", "").succeeds();
    let users = [Some(1), Some(i64::MIN), None, Some(8)].map(|user| {
        project.write("one.parquet", with(clicks(1, 4), "user", Int64Array::from(vec![user])));
        project.scores("run", "one.parquet")[0]
    });
    assert!(users[0] == users[1] && users[0] == users[2] && users[0] != users[3]);
}
