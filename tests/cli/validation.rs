//! What validation rows decide, and what test rows do not.

use std::fs;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{BooleanArray, RecordBatch};

use crate::harness::*;

/// Rows like the training rows, with two in three of the positives gone. Returns their mean label.
fn write_rarer(project: &Project, name: &'static str, seed: u64) -> f32 {
    let columns = clicks(12_000, seed);
    let rows = RecordBatch::try_from_iter(columns.clone()).unwrap();
    let labels = rows["label"].as_primitive::<Float32Type>().values();
    let is_kept = |(row, label): (usize, &f32)| Some(*label == 0.0 || row % 3 == 0);
    let kept: BooleanArray = labels.iter().enumerate().map(is_kept).collect();
    let rows = arrow_select::filter::filter_record_batch(&rows, &kept).unwrap();
    project.write(name, columns.iter().map(|(name, _)| (*name, rows[*name].clone())).collect());
    mean(rows["label"].as_primitive::<Float32Type>().values())
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

#[test]
fn a_calibration_from_validation_rows_holds_on_new_rows_wherever_they_are_scored() {
    let project = Project::new();
    write_rarer(&project, "valid.parquet", 11);
    let rate = write_rarer(&project, "new.parquet", 12);
    let flags = "--set data.eval=valid.parquet --set data.test=new.parquet";
    project.train("run", flags).succeeds();
    project.train("plain", &format!("{flags} --set data.calibrate=false")).succeeds();
    assert_eq!(project.weights("run"), project.weights("plain"));

    let (scores, plain) =
        (project.scores("run", "new.parquet"), project.scores("plain", "new.parquet"));
    assert!((mean(&scores) / rate - 1.0).abs() < 0.04, "{} for {rate}", mean(&scores));
    assert!(mean(&plain) / rate > 1.3);
    let [test, plain] = ["run", "plain"].map(|run| project.summary(run)["test"]["click"].clone());
    let figure = |metrics: &serde_json::Value, name: &str| metrics[name].as_f64().unwrap();
    assert!((figure(&test, "calibration") - f64::from(mean(&scores) / rate)).abs() < 1e-4);
    assert!((figure(&test, "auc") - figure(&plain, "auc")).abs() < 1e-5);
    assert!(figure(&test, "logloss") < figure(&plain, "logloss") - 0.02);

    project.run("xdl export --checkpoint run --output export").succeeds();
    assert_eq!(project.scores("export", "new.parquet"), scores);
    let online = xdl::Predictor::load(project.path("export")).unwrap();
    let online = online.predict(&read(&project.path("new.parquet"))[0]).unwrap();
    assert_eq!(online["click"].as_primitive::<Float32Type>().values().to_vec(), scores);
    let eval =
        project.run("xdl eval --checkpoint run --data valid.parquet --json").succeeds().json();
    assert_eq!(eval, project.summary("run")["eval"]);

    // The next day's weights need a fit of their own.
    project.train("next", "--init-from run --set 'data.eval=[]'").succeeds();
    assert!(mean(&project.scores("next", "new.parquet")) / rate > 1.3);
}

#[test]
fn test_rows_change_nothing_and_are_scored_once_with_the_best_checkpoint() {
    let project = Project::new();
    write_rarer(&project, "new.parquet", 12);
    let stopping = "--set train.epochs=30 --set train.early_stopping=2";
    let tested = format!("{stopping} --set data.test=new.parquet");
    project.train("plain", stopping).succeeds();
    let said = project.train("run", &tested).succeeds();
    assert_eq!(said.stderr.matches("rows of data.test").count(), 1);
    assert!(said.stdout.contains("test click:"));
    assert_eq!(project.scores("run", "new.parquet"), project.scores("plain", "new.parquet"));

    let summary = project.summary("run");
    assert!(summary["best_step"].as_u64() < summary["steps"].as_u64());
    let eval = project.run("xdl eval --checkpoint run --data new.parquet --json").succeeds().json();
    assert_eq!(summary["test"], eval);
    let report = fs::read_to_string(project.path("run/report.html")).unwrap();
    assert!(report.contains(&format!("{:.4}", eval["click"]["logloss"].as_f64().unwrap())));
    assert!(!project.train("run", &tested).succeeds().stderr.contains("rows of data.test"));
    assert_eq!(project.summary("run"), summary);

    project.train("run", stopping).succeeds();
    assert_eq!(project.summary("run")["test"], serde_json::json!({}));

    // As after a crash while they were being scored.
    project.train("plain", &tested).exits(0, "rows of data.test");
    assert_eq!(project.summary("plain")["test"], eval);
    project.train("cluster", &format!("{tested} --servers 2")).succeeds();
    assert_eq!(project.summary("cluster")["test"], eval);
}

#[test]
fn test_rows_are_never_trained_or_validated_on() {
    let project = Project::new();
    project.train("same", "--set data.test=test.parquet").exits(2, "every file of `data.eval`");
    fs::copy(project.path("train/b.parquet"), project.path("copy.parquet")).unwrap();
    project.train("run", "--set data.test=copy.parquet").exits(0, "count only there");
    assert_eq!(project.summary("run")["samples"], TRAIN_ROWS - 800);
    project.train("all", "").succeeds();
    project.train("all", "--set data.test=copy.parquet").exits(2, "trains on");
    project.train("live", "--set data.test=copy.parquet --set data.follow=true").exits(2, "no end");
}

#[test]
fn a_bad_test_row_fails_the_command_and_keeps_the_run() {
    let project = Project::new();
    // Past the first rows, which are checked before training.
    let labels = (0..20_000).map(|row| if row < 19_999 { (row % 2) as f32 } else { 7.0 });
    let labels = arrow_array::Float32Array::from_iter_values(labels);
    project.write("bad.parquet", with(clicks(20_000, 9), "label", labels));
    for (run, flags) in [("run", ""), ("cluster", "--servers 1")] {
        project
            .train(run, &format!("--set data.test=bad.parquet {flags}"))
            .exits(1, "has finished and is saved");
        assert_eq!(project.summary(run)["status"], "finished");
    }
}

#[test]
fn an_excerpt_of_the_tables_scores_as_all_of_them_do() {
    let project = Project::new();
    let flags = "--set tables.admit_after=50 --set checkpoint={every_steps=10,full_every=9}";
    project.train("run", flags).succeeds();
    let pool = std::sync::Arc::new(xdl_kernels::Pool::new(2, xdl_kernels::Isa::best()).unwrap());
    let files =
        xdl_data::list_files(&[project.path("test.parquet").display().to_string()]).unwrap();
    for folder in project.step_folders("run") {
        let predict = |most_bytes| {
            let checkpoint =
                xdl_checkpoint::Checkpoint::load(&folder, Ok, xdl_inference::Error::is_damage);
            let predictor = xdl_inference::Predictor::for_files(
                checkpoint.unwrap(),
                &Default::default(),
                &files,
                most_bytes,
                &pool,
            );
            predictor.unwrap().evaluate(&files, &|_, _| ()).unwrap()
        };
        let whole = predict(u64::MAX);
        assert!(whole.ids.iter().any(|ids| ids.unseen > 0));
        assert_eq!(predict(3000), whole);
    }
}
