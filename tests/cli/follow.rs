//! `data.follow`.

use std::fs;
use std::os::unix::fs::symlink;

use arrow_array::Float32Array;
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
    project.run(&format!("{line} --set data.train=train/../inbox")).exits(0, "no new file");
    project.run(&format!("{line} --set train.epochs=2")).exits(2, "each file once");

    project.write("inbox/c.parquet", clicks(77, 3));
    project
        .run(&format!("{} --init-from run", line.replace("--output run", "--output next")))
        .succeeds();
    assert_eq!(project.summary("next")["samples"], 77);
}

const CATCH_UP: &str = "--set data.follow=true --set train.max_idle_seconds=0";

#[test]
fn the_files_around_one_that_goes_or_is_mended_are_learnt_once() {
    let bad = || {
        let labels = (2000..2100).map(|row| if row == 2099 { 7.0 } else { 0.0 });
        with(numbered(2000..2100), "label", Float32Array::from_iter_values(labels))
    };
    let project = Project::counting();
    project.write("data/a.parquet", numbered(0..100));
    project.write("data/b.parquet", numbered(100..200));
    project.write("data/c.parquet", numbered(200..300));
    project.train("run", &format!("{CATCH_UP} --set train.max_steps=7")).succeeds();
    let begun = project.times_learnt("run").into_keys().filter(|row| (100..200).contains(row));
    let wanted = once((0..100).chain(begun).chain(200..300).chain(1000..1100));
    project.write("data/b.parquet", numbered(1000..1100));
    fs::rename(project.path("data/c.parquet"), project.path("data/d.parquet")).unwrap();
    project.train("run", CATCH_UP).exits(0, "b.parquet has gone or changed");
    assert_eq!(project.times_learnt("run"), wanted);

    project.write("data/e.parquet", numbered(300..400));
    project.write("data/f.parquet", bad());
    project.train("run", CATCH_UP).exits(1, "f.parquet, row 99");
    fs::remove_file(project.path("data/f.parquet")).unwrap();
    project.train("run", CATCH_UP).succeeds();
    assert_eq!(project.times_learnt("run"), once(wanted.into_keys().chain(300..400)));
}

#[test]
fn a_file_is_known_by_its_bytes_under_any_spelling_and_from_an_export() {
    let project = Project::counting();
    project.write("data/a.parquet", numbered(0..100));
    project.write("data/b.parquet", numbered(100..200));
    project.train("run", &format!("{CATCH_UP} --set train.max_steps=5")).succeeds();
    project.run("xdl export --checkpoint run --output export").succeeds();
    symlink("data", project.path("link")).unwrap();
    symlink("nowhere", project.path("data/latest")).unwrap();
    for name in ["a.parquet", "b.parquet"] {
        fs::create_dir_all(project.path("moved")).unwrap();
        fs::copy(project.path("data").join(name), project.path("moved").join(name)).unwrap();
    }
    for (at, train) in ["data", "link", "moved", "data/*.parquet"].into_iter().enumerate() {
        let flags = format!("{CATCH_UP} --set data.train={train} --set data.batch_size=7");
        project.train(&format!("next-{at}"), &format!("{flags} --init-from run")).succeeds();
        assert_eq!(project.times_learnt(&format!("next-{at}")), once(0..200), "{train}");
        project.train(&format!("served-{at}"), &format!("{flags} --init-from export")).succeeds();
        assert_eq!(project.summary(&format!("served-{at}"))["samples"], 120, "{train}");
    }

    project.train("run", CATCH_UP).succeeds();
    project.write("data/a.parquet", numbered(0..100));
    fs::rename(project.path("data/b.parquet"), project.path("data/c.parquet")).unwrap();
    project.train("run", CATCH_UP).exits(0, "there is no new file");
    project.write("data/a.parquet", numbered(200..300));
    project.train("run", CATCH_UP).succeeds();
    project.train("run", &format!("{CATCH_UP} --set data.train=link")).exits(0, "no new file");
    assert_eq!(project.times_learnt("run"), once(0..300));
}

#[test]
fn files_that_wait_are_never_said_to_be_none() {
    let project = Project::counting();
    project.write("data/a.parquet", numbered(0..32));
    let limited = format!("{CATCH_UP} --set train.max_steps=2");
    project.train("run", &limited).succeeds();
    project.train("run", &limited).exits(0, "there is no new file");
    fs::write(project.path("data/b.parquet"), "PAR1").unwrap();
    project.train("run", &limited).exits(0, "1 new file(s) cannot be read yet");
    project.write("data/b.parquet", numbered(32..64));
    project.train("run", &limited).exits(2, "b.parquet waits to be learnt");
    project.train("run", CATCH_UP).succeeds();
    assert_eq!(project.times_learnt("run"), once(0..64));
}

#[test]
fn files_that_have_left_the_folder_leave_the_checkpoint_too() {
    let project = Project::counting();
    project.write("one.parquet", numbered(0..1));
    let mut sizes = Vec::new();
    for day in 0..4 {
        // The first day has no folder to remove.
        let _ = fs::remove_dir_all(project.path("data"));
        fs::create_dir(project.path("data")).unwrap();
        for file in 0..200 {
            fs::copy(project.path("one.parquet"), project.path(format!("data/{day}-{file}")))
                .unwrap();
        }
        project.train("run", CATCH_UP).succeeds();
        let files = entries(&project.step_folders("run").pop().unwrap());
        let ledger = files.iter().find(|file| file.extension().is_some_and(|kind| kind == "bin"));
        sizes.push(fs::metadata(ledger.unwrap()).unwrap().len());
    }
    assert_eq!(project.times_learnt("run")[&0], 800);
    assert_eq!(sizes[3], sizes[1]);
}

#[test]
fn a_folder_that_is_away_or_half_copied_back_is_not_learnt_again() {
    let project = Project::counting();
    for file in 0..200 {
        project.write(&format!("data/{file}.parquet"), numbered(file..file + 1));
    }
    project.train("run", &format!("{CATCH_UP} --set train.max_steps=5")).succeeds();
    fs::rename(project.path("data"), project.path("away")).unwrap();
    project.train("run", CATCH_UP).exits(1, "no such file or folder");
    fs::rename(project.path("away"), project.path("data")).unwrap();
    project.train("run", CATCH_UP).succeeds();

    fs::rename(project.path("data"), project.path("away")).unwrap();
    fs::create_dir(project.path("data")).unwrap();
    for (file, path) in entries(&project.path("away")).iter().enumerate() {
        fs::copy(path, project.path("data").join(path.file_name().unwrap())).unwrap();
        if file == 0 {
            let waiting = format!("{CATCH_UP} --set train.max_steps=1000");
            project.train("run", &waiting).succeeds();
        }
    }
    project.train("run", CATCH_UP).succeeds();
    assert_eq!(project.times_learnt("run"), once(0..200));
}

#[test]
fn following_goes_on_from_a_run_of_epochs_and_evaluates_on_no_file_that_it_has_learnt() {
    let project = Project::counting();
    project.write("data/a.parquet", numbered(0..50));
    project.train("epochs", "").succeeds();
    project.write("data/b.parquet", numbered(50..70));
    project.train("run", &format!("{CATCH_UP} --init-from epochs")).succeeds();
    assert_eq!(project.times_learnt("run"), once(0..70));
    project.train("afresh", &format!("{CATCH_UP} --init-from run --reset '*'")).succeeds();
    assert_eq!(project.times_learnt("afresh"), once(0..70));

    project.write("data/c.parquet", numbered(70..90));
    let learnt = format!("{CATCH_UP} --set data.eval=data/b.parquet");
    project.train("run", &learnt).exits(2, "b.parquet has been learnt");
    project
        .train("all", &format!("{CATCH_UP} --set data.eval=data"))
        .exits(1, "all that is followed");
}

#[test]
fn a_padded_folder_that_comes_late_is_remembered() {
    let project = Project::counting();
    let flags = format!("{CATCH_UP} --set sparse.row.column=hour");
    for hour in ["23", "07"] {
        project.write(&format!("data/hour={hour}/a.parquet"), numbered(0..20));
        project.train("run", &flags).succeeds();
    }
    let hours = arrow_array::StringArray::from(vec!["7", "07", "99"]);
    project.write("asked.parquet", with(Vec::new(), "hour", hours));
    let scores = project.scores("run", "asked.parquet");
    assert!(scores[0] == scores[1] && scores[0] != scores[2], "{scores:?}");
}

#[test]
#[cfg(not(feature = "kafka"))]
fn a_build_without_kafka_says_how_to_get_it() {
    let project = Project::counting();
    let topic = "--set \"data.train={kafka='127.0.0.1:1', topic='clicks'}\" --set data.follow=true";
    let outcome = project.train("run", topic);
    assert!(outcome.code != Some(0) && outcome.stderr.contains("--features kafka"));
}

#[test]
fn the_log_of_a_followed_run_is_thinned_and_that_of_another_is_whole() {
    let project = Project::counting();
    project.write("data/1.parquet", numbered(0..16_000));
    let flags = "--threads 1 --set data.batch_size=1 --set train.log_every_steps=1";
    let steps_of = |run: &str| -> Vec<u64> {
        project.metrics(run).iter().map(|point| point["step"].as_u64().unwrap()).collect()
    };
    project.train("epoch", flags).succeeds();
    assert_eq!(steps_of("epoch"), (1..=16_000).collect::<Vec<_>>());

    let follows = "--set data.follow=true --set train.max_idle_seconds=0";
    project.train("followed", &format!("{flags} {follows}")).succeeds();
    let steps = steps_of("followed");
    assert!(steps.len() < 6000 && steps.is_sorted(), "{}", steps.len());
    assert_eq!(steps[0], 1);
    assert!(steps.ends_with(&(13_501..=16_000).collect::<Vec<_>>()));
}
