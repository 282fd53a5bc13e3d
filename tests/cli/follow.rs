//! `data.follow`.

use std::fs;

use serde_json::Value;

use crate::harness::*;

const FOLLOW: &str =
    "xdl-train --model model.toml --output run --set data.follow=true --set data.train=inbox";

/// Waits for a checkpoint of this many samples.
#[track_caller]
fn has_saved(project: &Project, running: &Running, samples: u64) {
    let saved = || {
        let text = fs::read(project.step_folders("run").pop()?.join("manifest.json")).ok()?;
        serde_json::from_slice::<Value>(&text).ok()?["samples"].as_u64()
    };
    assert!(comes_true(|| saved() >= Some(samples)), "{}", running.stderr());
    assert_eq!(saved().unwrap_or(samples), samples);
}

#[test]
fn each_file_is_taken_once_when_it_is_complete_through_stops_and_crashes() {
    let cluster = "--workers 2 --servers 2";
    for way in [
        "",
        cluster,
        &format!("{cluster} --set train.mode=async"),
        "--workers 2 --set train.mode=ako",
    ] {
        let (project, line) = (
            Project::new(),
            format!("{FOLLOW} {way} --set checkpoint={{every_steps=5,full_every=3}}"),
        );
        let arrive = |from: &str, to: &str| {
            fs::copy(project.path(from), project.path("inbox").join(to)).unwrap()
        };
        let running = project.start(&line);
        assert!(comes_true(|| running.stderr().contains("waiting for a first file")));
        fs::create_dir(project.path("inbox")).unwrap();
        let whole = fs::read(project.path("train/b.parquet")).unwrap();
        fs::write(project.path("inbox/0.parquet"), &whole[..whole.len() / 2]).unwrap();
        arrive("train/a.parquet", "9.parquet.tmp");
        arrive("train/a.parquet", "1.parquet");
        has_saved(&project, &running, 1200);
        arrive("train/b.parquet", "0.parquet");
        has_saved(&project, &running, 2000);
        running.signal("TERM");
        running.wait().exits(143, "to resume");

        fs::remove_file(project.path("inbox/1.parquet")).unwrap();
        project.write("inbox/2.parquet", clicks(9_001, 7));
        let running = project.start(&line);
        assert!(comes_true(|| running.stderr().contains("saved")));
        running.signal(if way.contains("--servers") { "INT" } else { "KILL" });
        running.wait();
        let catch_up = format!("{line} --set train.max_idle_seconds=0");
        project.run(&catch_up).exits(0, "9.parquet.tmp");
        assert_eq!(project.summary("run")["samples"], 11_001);
        project.run(&catch_up).exits(0, "already finished");
        fs::rename(project.path("inbox/9.parquet.tmp"), project.path("inbox/9.parquet")).unwrap();
        project.run(&catch_up).succeeds();
        assert_eq!(project.summary("run")["samples"], 12_201);
    }
}

#[test]
fn running_metrics_are_those_of_the_weights_before_each_batch() {
    for plain in ["", "--set layers.logit.activation=relu --set layers.logit.dropout=0 --servers 1"]
    {
        let project = Project::new();
        let line =
            format!("{FOLLOW} {plain} --set train.max_idle_seconds=0 --set tables.init=zeros");
        project.write("inbox/a.parquet", clicks(1000, 1));
        project.run(&line).succeeds();
        project.write("inbox/b.parquet", clicks(100, 2));
        let want = project
            .run("xdl eval --checkpoint run --data inbox/b.parquet --json")
            .succeeds()
            .json();
        project.run(&line).exits(0, "step 11  running click");
        let point =
            project.metrics("run").into_iter().rfind(|point| point["running"].is_object()).unwrap();
        for metric in ["auc", "gauc", "logloss"] {
            let [got, want] =
                [&point["running"], &want].map(|all| all["click"][metric].as_f64().unwrap());
            assert!((got - want).abs() < 1e-6, "{metric}: {got} and {want}");
        }
    }
}

#[test]
fn a_bad_file_stops_the_run_with_nothing_lost_and_a_new_model_goes_on_with_the_next_file() {
    let (project, line) = (Project::new(), format!("{FOLLOW} --set checkpoint.every_seconds=0.1"));
    project.write("inbox/a.parquet", clicks(500, 1));
    let running = project.start(&line);
    has_saved(&project, &running, 500);
    project.write("inbox/b.parquet", clicks(300, 2)[1..].to_vec());
    running.wait().exits(1, "column \"user\" is not in");
    project.write("inbox/b.parquet", clicks(301, 2));
    let line = format!("{line} --set train.max_idle_seconds=0");
    project.run(&line).succeeds();
    assert_eq!(project.summary("run")["samples"], 801);
    project.run(&format!("{line} --set data.train=train")).exits(2, "data.train");
    project.run(&format!("{line} --set train.epochs=2")).exits(2, "each file once");

    project.write("inbox/c.parquet", clicks(77, 3));
    project
        .run(&format!("{} --init-from run", line.replace("--output run", "--output next")))
        .succeeds();
    assert_eq!(project.summary("next")["samples"], 77);
}

#[test]
fn files_that_vanish_and_folders_that_cannot_be_listed_neither_wedge_a_run_nor_go_unsaid() {
    let (project, line) = (Project::new(), format!("{FOLLOW} --set train.max_idle_seconds=0"));
    project.write("inbox/a.parquet", clicks(500, 1));
    project.write("inbox/b.parquet", clicks(300, 2));
    project.run(&format!("{line} --set train.max_steps=2")).succeeds();
    fs::remove_file(project.path("inbox/b.parquet")).unwrap();
    project.run(&line).exits(0, "b.parquet has gone");
    assert_eq!(project.summary("run")["samples"], 200 + 500);
    fs::remove_file(project.path("inbox/a.parquet")).unwrap();
    project.run(&line).exits(0, "already finished");

    project.write("inbox/a.parquet", clicks(500, 1));
    let waiting = project.start(FOLLOW);
    assert!(comes_true(|| waiting.stderr().contains("resuming")), "{}", waiting.stderr());
    drop(waiting);

    project.write("inbox/c.parquet", clicks(100, 3));
    let running = project.start(&format!(
        "{FOLLOW} --set train.max_idle_seconds=3 --set checkpoint.every_seconds=0.1"
    ));
    has_saved(&project, &running, 800);
    std::os::unix::fs::symlink("nowhere", project.path("inbox/d.parquet")).unwrap();
    running.wait().exits(1, "d.parquet");
}
