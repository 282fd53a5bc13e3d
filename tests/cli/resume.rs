//! The same command again.

use std::fs;

use crate::harness::*;

#[test]
fn a_finished_run_says_so_and_goes_on_when_it_is_made_longer() {
    let project = Project::new();
    project.train("whole", "--set train.epochs=3").succeeds();
    project.train("run", "--set train.max_steps=8").succeeds();
    let summary = project.summary("run");
    fs::remove_file(project.path("run/summary.json")).unwrap();
    project.train("run", "--set train.max_steps=8").exits(0, "already finished");
    assert_eq!(project.summary("run"), summary);

    project.train("run", "--set train.epochs=3").exits(0, "resuming at step 8");
    assert_eq!(project.summary("run")["samples"], 3 * TRAIN_ROWS);
    assert!(project.weights("run") == project.weights("whole"));
}

#[test]
fn a_change_that_the_run_cannot_follow_is_refused_by_key() {
    let project = Project::new();
    project.train("run", "--set train.epochs=2").succeeds();
    let before = (project.summary("run"), project.weights("run"));
    for (flag, says) in [
        ("sparse.user.dim=8", "sparse.user.dim: was 4 and is now 8"),
        ("data.batch_size=50", "data.batch_size: was 100 and is now 50"),
        ("seed=2", "seed: was 1 and is now 2"),
        ("optimizer.sparse.type=adam", "optimizer.sparse.type"),
        ("optimizer.dense.lr=0.5", "has finished"),
        ("train.epochs=1", "has already reached 2"),
        ("data.train=train/a.parquet", "b.parquet, which is no longer among its files"),
    ] {
        project.train("run", &format!("--set train.epochs=2 --set {flag}")).exits(2, says);
    }
    assert!(before == (project.summary("run"), project.weights("run")));
    project
        .train("run", "--set train.epochs=3 --set optimizer.dense.lr=0.002")
        .exits(0, "optimizer.dense.lr was 0.01 and is now 0.002");
}

#[test]
fn the_data_may_move_or_gain_files_but_not_change() {
    let project = Project::new();
    project.train("whole", "--set train.epochs=3").succeeds();
    project.train("run", "").succeeds();
    fs::rename(project.path("train"), project.path("moved")).unwrap();
    project.train("run", "--set data.train=moved --set train.epochs=2").succeeds();
    project.write("moved/a0.parquet", clicks(10, 9));
    project
        .train("run", "--set data.train=moved --set train.epochs=3")
        .exits(0, "1 files that the run did not begin with");
    assert!(project.weights("run") == project.weights("whole"));
    project.write("moved/b.parquet", clicks(800, 9));
    project
        .train("run", "--set data.train=moved --set train.epochs=4")
        .exits(2, "b.parquet, which has changed since");
}

#[test]
fn each_run_without_an_output_gets_a_folder_and_nobodys_files_are_overwritten() {
    let project = Project::new();
    fs::create_dir(project.path("models")).unwrap();
    fs::write(project.path("models/shop.toml"), MODEL.replace("\"t", "\"../t")).unwrap();
    (0..2).for_each(|_| drop(project.run("xdl train --model shop.toml").succeeds()));
    assert_eq!(
        entries(&project.path("runs")),
        ["runs/shop-1", "runs/shop-2"].map(|run| project.path(run))
    );
    project.train(".", "").exits(1, "its model.toml would be overwritten");
    assert_eq!(fs::read_to_string(project.path("model.toml")).unwrap(), MODEL);
}

#[test]
fn a_signal_saves_and_says_how_to_resume_and_a_second_job_is_refused() {
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let project = Project::new();
        let running = project.start(
            "xdl-train --model model.toml --set train.epochs=1000000 --set train.log_every_steps=1",
        );
        assert!(comes_true(|| fs::metadata(project.path("runs/model-1/metrics.jsonl"))
            .is_ok_and(|log| log.len() > 0)));
        project.train("runs/model-1", "").exits(1, "in use by another job");
        running.signal(signal);
        running.wait().exits(code, "--output runs/model-1");
        let summary = project.summary("runs/model-1");
        assert_eq!(summary["status"], "interrupted");

        let length = format!("--set train.max_steps={}", summary["steps"].as_u64().unwrap() + 5);
        project
            .train("runs/model-1", &length)
            .exits(0, &format!("resuming at step {}", summary["steps"]));
        project.train("whole", &length).succeeds();
        assert!(project.weights("runs/model-1") == project.weights("whole"));
    }
}

#[test]
fn a_holdout_stays_the_same_rows_when_files_are_added() {
    let project = Project::new();
    project.train("whole", "--set data.holdout=0.2 --set train.epochs=2").succeeds();
    project.train("run", "--set data.holdout=0.2").succeeds();
    project.write("train/0.parquet", clicks(3000, 9));
    project.train("run", "--set data.holdout=0.2 --set train.epochs=2").succeeds();
    assert_eq!(project.summary("run")["eval"], project.summary("whole")["eval"]);
}

#[test]
fn an_evaluation_that_bad_data_stopped_is_done_on_the_resume() {
    let project = Project::new();
    let flags = "--set train.eval_every_steps=10";
    project.train("whole", flags).succeeds();
    let labels = arrow_array::Float32Array::from_iter_values(
        (0..555).map(|row| if row == 500 { 2.0 } else { 0.0 }),
    );
    project.write("test.parquet", with(clicks(555, 4), "label", labels));
    project.train("run", flags).exits(1, "test.parquet, row 500");
    project.write("test.parquet", clicks(555, 4));
    project.train("run", flags).exits(0, "resuming at step 10");
    let evaluations = |run| {
        project
            .metrics(run)
            .into_iter()
            .filter(|point| point["eval"].is_object())
            .collect::<Vec<_>>()
    };
    assert_eq!(evaluations("run"), evaluations("whole"));
}
