//! What a run learns, and what it writes.

use std::fs;

use arrow_array::{Float32Array, ListArray, types::Float32Type};
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn the_shipped_models_learn_movielens() {
    for model in ["din", "deepctr"] {
        let project = Project::empty();
        project
            .run(&format!("xdl-train --model {}", shipped(&format!("models/{model}.toml"))))
            .succeeds();
        let summary = project.summary(&format!("runs/{model}-1"));
        assert_eq!((&summary["status"], &summary["samples"]), (&json!("finished"), &json!(80_251)));
        assert!(summary["eval"]["click"]["auc"].as_f64().unwrap() >= 0.76, "{summary}");
    }
}

#[test]
fn the_number_of_threads_changes_no_bit_and_the_seed_does() {
    let project = Project::new();
    let [one, two, five, reseeded] = ["--threads 1", "--threads 2", "--threads 5", "--set seed=2"]
        .map(|flags| {
            let run = flags.replace([' ', '-'], "");
            project.train(&run, &format!("--set train.epochs=2 {flags}")).succeeds();
            project.weights(&run)
        });
    assert!(one == two && one == five && one != reseeded);
}

#[test]
fn a_run_logs_evaluates_and_prunes_on_schedule() {
    let project = Project::new();
    let flags = "--set train.max_steps=50 --set train.log_every_steps=20 --set train.eval_every_steps=30 --set checkpoint.every_steps=7 --set checkpoint.keep=2";
    project.train("run", flags).exits(0, "step 50/50  epoch 3");
    let points = project.metrics("run");
    let kinds: Vec<_> = points
        .iter()
        .map(|point| (point["step"].as_u64().unwrap(), point["eval"].is_object()))
        .collect();
    assert_eq!(kinds, [(20, false), (30, true), (40, false), (50, false), (50, true)]);
    let summary = project.summary("run");
    assert_eq!(
        (&summary["samples"], &summary["eval"]),
        (&json!(2 * TRAIN_ROWS + 800), &points[4]["eval"])
    );
    assert_eq!(
        (&summary["tables"]["item"]["rows"], &summary["tables"]["user"]["rows"]),
        (&json!(40), &json!(50))
    );
    assert!(summary["eval"]["click"]["auc"].as_f64().unwrap() > 0.8);
    assert_eq!(
        project.step_folders("run"),
        [49, 50].map(|step| project.path(format!("run/checkpoints/step-{step:012}")))
    );

    // The resolved file is a model file like any other.
    project.run("xdl-train --model run/model.toml --output again").succeeds();
    assert!(project.weights("again") == project.weights("run"));
}

#[test]
fn a_holdout_is_the_last_rows_and_is_not_trained_on() {
    let project = Project::new();
    project.train("held", "--set data.train=train/[ab].parquet --set data.holdout=0.4").succeeds();
    project
        .train("split", "--set data.train=train/a.parquet --set data.eval=train/b.parquet")
        .succeeds();
    assert!(project.weights("held") == project.weights("split"));
    assert_eq!(project.summary("held")["eval"], project.summary("split")["eval"]);
}

#[test]
fn early_stopping_keeps_and_reports_the_best_checkpoint() {
    let project = Project::new();
    let flags = "--set train.epochs=99 --set train.eval_every_steps=5 --set checkpoint.keep=1 --set 'train.early_stopping={metric=\"logloss\", patience=4}'";
    project.train("run", flags).exits(0, "has not improved in 4 evaluations");
    let loss = |point: &Value| point["eval"]["click"]["logloss"].as_f64();
    let best = project
        .metrics("run")
        .into_iter()
        .filter(|point| loss(point).is_some())
        .min_by(|a, b| loss(a).partial_cmp(&loss(b)).unwrap())
        .unwrap();
    let summary = project.summary("run");
    assert_eq!(
        (&summary["eval"], &summary["best_step"], &summary["stopped_early"]),
        (&best["eval"], &best["step"], &json!(true))
    );
    assert_eq!(summary["steps"], best["step"].as_u64().unwrap() + 20);
    assert_eq!(
        project.run("xdl eval --checkpoint run --data test.parquet --json").succeeds().json(),
        best["eval"]
    );
    assert_eq!(project.step_folders("run").len(), 2);
    project.train("run", flags).exits(0, "already finished");
}

#[test]
fn null_labels_zero_weights_and_one_class_give_no_nan() {
    let project = Project::new();
    let tasks = "[tasks.unlabelled]\nlabel = 'never'\n[tasks.weightless]\nweight_column = 'zero'\n[tasks.one_class]\nlabel = 'zero'\nloss_weight = 0\n";
    fs::write(project.path("model.toml"), format!("{MODEL}{tasks}")).unwrap();
    for (name, seed) in [("odd.parquet", 1), ("odd-test.parquet", 2)] {
        let rows = with(clicks(300, seed), "never", Float32Array::new_null(300));
        project.write(name, with(rows, "zero", Float32Array::from_value(0.0, 300)));
    }
    project
        .train("all", "--set data.train=odd.parquet --set data.eval=odd-test.parquet")
        .succeeds();
    let summary = project.summary("all");
    assert_eq!(
        summary["null_labels"],
        json!({"click": 0, "unlabelled": 300, "weightless": 0, "one_class": 0})
    );
    for task in ["unlabelled", "weightless"] {
        assert_eq!(
            summary["eval"][task],
            json!({"auc": null, "logloss": null, "calibration": null})
        );
    }
    assert!(
        summary["eval"]["one_class"]["auc"].is_null()
            && summary["eval"]["one_class"]["logloss"].is_f64()
    );

    // None of the three has anything to teach.
    fs::write(project.path("model.toml"), MODEL).unwrap();
    project.train("one", "--set data.train=odd.parquet").succeeds();
    assert!(project.weights("all") == project.weights("one"));
}

#[test]
fn a_list_of_labels_trains_several_outputs() {
    let project = Project::new();
    let columns = clicks(2000, 1);
    let labels =
        arrow_array::cast::as_primitive_array::<Float32Type>(&columns[4].1).values().clone();
    let pairs = ListArray::from_iter_primitive::<Float32Type, _, _>(
        labels.iter().map(|label| Some([Some(*label), Some(1.0 - label)])),
    );
    project.write("pairs.parquet", with(columns, "label", pairs));
    let flags = "--set data.train=pairs.parquet --set data.holdout=0.2 --set train.epochs=3";
    project.train("narrow", flags).exits(1, "has a length of 2, where 1 is needed");
    project.train("run", &format!("{flags} --set layers.logit.output_units=2")).succeeds();
    assert!(project.summary("run")["eval"]["click"]["auc"].as_f64().unwrap() > 0.8);
}

#[test]
fn a_diverging_run_stops_and_its_last_checkpoint_is_good() {
    let project = Project::new();
    let model = MODEL.replace("clip_norm = 0.2", "").replace("\"dice\"", "\"relu\"");
    fs::write(project.path("model.toml"), model).unwrap();
    let rising = "'optimizer.dense={type=\"sgd\", lr=1e4, schedule={warmup_steps=100}}'";
    project
        .train("run", &format!("--set {rising} --set checkpoint.every_steps=1"))
        .exits(1, "training diverged after step");
    assert_eq!(project.summary("run")["status"], "failed");
    project.run("xdl inspect run --verify").succeeds();
    assert!(project.scores("run", "test.parquet").iter().all(|score| score.is_finite()));
    project
        .train("sudden", "--set optimizer.sparse.lr=1e30 --set train.max_steps=1")
        .exits(1, "diverged");
    assert!(!project.has_checkpoint("sudden"));
}
