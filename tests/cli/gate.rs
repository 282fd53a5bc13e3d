//! The gate, `xdl promote` and `xdl rollback`.

use std::fs;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{Float32Array, Int64Array};
use serde_json::Value;

use crate::harness::*;

const FOLLOW: &str = "--set data.follow=true --set data.train=inbox";
const CATCH_UP: &str =
    "--set data.follow=true --set data.train=inbox --set train.max_idle_seconds=0";
const NO_EVAL: &str = "--set data.eval=[]";

fn relabelled(columns: Columns, label: fn(f32) -> f32) -> Columns {
    let labels = columns[4].1.as_primitive::<Float32Type>().unary::<_, Float32Type>(label);
    with(columns, "label", labels)
}

/// Each kind of damage to some sound rows, with what the gate says of it.
fn damaged(rows: usize) -> [(Columns, &'static str); 5] {
    let sound = || clicks(rows, 77);
    let items = sound()[1].1.as_primitive::<Int64Type>().unary::<_, Int64Type>(|item| item + 1000);
    [
        (relabelled(sound(), |_| 0.0), "tasks.click: the mean label was 0.0000"),
        (relabelled(sound(), |label| 1.0 - label), "the higher scores went with the lower labels"),
        (with(sound(), "user", Int64Array::new_null(rows)), "sparse.user: the share with no value"),
        (with(sound(), "price", Float32Array::new_null(rows)), "dense.price: the share with no"),
        (with(sound(), "item", items), "sparse.item: the share of unseen ids"),
    ]
}

fn zeroed(rows: usize) -> Columns {
    relabelled(clicks(rows, 78), |_| 0.0)
}

fn newest_manifest(project: &Project, run: &str) -> Value {
    let newest_first = project.step_folders(run).into_iter().rev();
    let mut texts = newest_first.filter_map(|folder| fs::read(folder.join("manifest.json")).ok());
    texts.next().map_or(Value::Null, |text| serde_json::from_slice(&text).unwrap())
}

fn names(portions: &Value) -> Vec<&str> {
    let paths = portions.as_array().unwrap().iter().map(|own| own["path"].as_str().unwrap());
    paths.map(|path| path.rsplit('/').next().unwrap()).collect()
}

#[test]
fn each_kind_of_damage_is_held_back_and_the_run_stands_for_the_checkpoint_before() {
    for (at, (rows, reason)) in damaged(1500).into_iter().enumerate() {
        let project = Project::new();
        let flags = format!("{CATCH_UP} --set checkpoint.keep=1 {}", [NO_EVAL, ""][at % 2]);
        project.write("inbox/1.parquet", clicks(6000, 1));
        project.train("run", &flags).succeeds();
        project.write("inbox/2.parquet", clicks(1000, 2));
        project.train("run", &flags).succeeds();
        let sound = project.scores("run", "test.parquet");

        project.write("inbox/3.parquet", rows);
        let outcome = project.train("run", &flags).exits(3, reason);
        assert!(outcome.stdout.contains(reason) && outcome.stdout.contains("3.parquet"));
        project.train("run", &flags).exits(3, "already finished");
        let summary = project.summary("run");
        assert_eq!(summary["checkpoint"], "checkpoints/step-000000000070");
        assert_eq!(names(&summary["gate"]["learnt"]), ["3.parquet"]);
        assert_eq!(names(&summary["gate"]["suspects"]), ["3.parquet"]);
        assert_eq!(project.metrics("run").pop().unwrap()["gate"]["verdict"], "held");
        assert!(fs::read_to_string(project.path("run/report.html")).unwrap().contains(reason));

        project.run("xdl export --checkpoint run --output export").exits(0, "holds back");
        for stand_in in ["run", "export"] {
            assert_eq!(project.scores(stand_in, "test.parquet"), sound);
        }
        project.train("next", "--init-from run --set train.max_steps=1").succeeds();
        assert_eq!(project.summary("next")["origin"]["step"], 70);
    }
}

#[test]
fn a_warm_start_that_is_held_back_stands_for_its_origin_until_it_is_promoted() {
    let project = Project::new();
    project.write("monday.parquet", clicks(8000, 1));
    project.train("monday", "--set data.train=monday.parquet").succeeds();
    let sound = project.scores("monday", "test.parquet");
    project.train("sound", "--init-from monday").succeeds();
    assert_eq!(project.summary("sound")["gate"]["verdict"], "passed");

    for (at, (rows, reason)) in damaged(3000).into_iter().enumerate() {
        project.write("tuesday.parquet", rows);
        let run = format!("tuesday-{at}");
        // A holdout is as damaged as the training rows, and so speaks for the damaged model.
        let flags = "--init-from monday --set data.train=tuesday.parquet --set data.holdout=0.2";
        project.train(&run, flags).exits(3, reason);
        assert_eq!(project.summary(&run)["checkpoint"], Value::Null);
        assert_eq!(project.scores(&run, "test.parquet"), sound);
        project.train(&format!("wednesday-{at}"), &format!("--init-from {run}")).succeeds();

        project.run(&format!("xdl promote {run}")).succeeds();
        assert_ne!(project.scores(&run, "test.parquet"), sound);
        project.train(&run, flags).exits(0, "already finished");
        project.run(&format!("xdl promote {run}")).exits(2, "is not held back");
    }

    let flags = "--init-from monday --set data.train=tuesday.parquet";
    project.train("unjudged", &format!("{flags} --set gate.enabled=false")).succeeds();
    project.train("released", flags).exits(3, "");
    project.train("released", &format!("{flags} --set gate.enabled=false")).succeeds();
    project.train("orphan", flags).exits(3, "");
    project.run("xdl compare monday orphan --data test.parquet").exits(1, "holds back all");
    fs::remove_dir_all(project.path("monday")).unwrap();
    project.write("monday.parquet", zeroed(8000));
    project.train("monday", "--set data.train=monday.parquet").succeeds();
    let predict = "xdl predict --checkpoint orphan --data test.parquet --output scores.parquet";
    project.run(predict).exits(1, "none of the run's own has passed");
    project.run("xdl rollback orphan").exits(2, "which has gone");
}

#[test]
fn tighter_bounds_hold_back_what_the_default_lets_pass() {
    let project = Project::new();
    project.write("monday.parquet", clicks(8000, 1));
    project
        .train("monday", "--set data.train=monday.parquet --set data.calibrate=false")
        .succeeds();
    let mut random = fastrand::Rng::with_seed(5);
    let rows = clicks(6000, 2);
    let labels = rows[4].1.as_primitive::<Float32Type>().values().iter();
    let fewer: Vec<_> = labels.map(|label| label * f32::from(random.f32() < 0.7)).collect();
    let users = Int64Array::from_iter((0..6000).map(|_| (random.f32() < 0.7).then_some(8)));
    let items = rows[1].1.as_primitive::<Int64Type>().values().iter().zip(0..);
    let items = items.map(|(&item, row)| if row % 3 == 0 { 1000 + row } else { item });
    let items = Int64Array::from_iter_values(items);
    let drifted = with(with(rows, "label", Float32Array::from(fewer)), "user", users);
    project.write("tuesday.parquet", drifted);
    project.write("new-items.parquet", with(clicks(6000, 2), "item", items));

    let start = "--init-from monday --set data.train=tuesday.parquet --set data.calibrate=false";
    project.train("default", start).succeeds();
    for (at, (bound, reason)) in [
        ("max_loss_increase=0.02", "logloss on the evaluation rows"),
        (&format!("max_loss_increase=0.02 {NO_EVAL}"), "the loss was"),
        ("max_label_factor=1.3", "the mean label was"),
        ("max_calibration_factor=1.2", "calibration on the evaluation rows is off"),
        ("max_null_increase=0.1", "sparse.user: the share with no value"),
    ]
    .into_iter()
    .enumerate()
    {
        project
            .train(&format!("run-{at}"), &format!("{start} --set gate.{bound}"))
            .exits(3, reason);
    }
    let unmeasured = format!("{start} {NO_EVAL} --set gate.max_auc_drop=0.01");
    project.train("unmeasured", &unmeasured).exits(2, "has no evaluation data");
    let start = "--init-from monday --set data.train=new-items.parquet";
    project.train("new-items", start).succeeds();
    let bounded = format!("{start} --set gate.max_unseen_increase=0.1");
    project.train("bounded", &bounded).exits(3, "sparse.item: the share of unseen ids");
}

#[test]
fn evaluation_rows_catch_damage_that_the_training_rows_do_not_show() {
    let project = Project::new();
    project.write("monday.parquet", clicks(8000, 1));
    project.train("monday", "--set data.train=monday.parquet").succeeds();
    // Too few rows for a running signal, learnt far too fast.
    project.write("few.parquet", relabelled(clicks(200, 9), |label| 1.0 - label));
    let flags = "--init-from monday --set data.train=few.parquet --set optimizer.sparse.lr=30";
    let outcome = project.train("run", flags).exits(3, "auc on the evaluation rows");
    let before = project.summary("monday")["eval"]["click"]["auc"].as_f64().unwrap();
    assert!(outcome.stderr.contains(&format!("where step 80 had {before:.4}")));
}

#[test]
fn sound_rows_end_a_hold_only_where_they_show_that_the_damage_has_ended() {
    let [zeroed, flipped, ..] = damaged(1500);
    for (poison, more, flags, code) in [
        (&zeroed.0, clicks(25_000, 3), NO_EVAL, 0),
        (&zeroed.0, clicks(2000, 3), NO_EVAL, 3),
        (&flipped.0, clicks(6000, 3), "", 0),
        // A model that has learnt flipped labels has its usual loss on more of them.
        (&flipped.0, relabelled(clicks(25_000, 3), |label| 1.0 - label), NO_EVAL, 3),
        (&flipped.0, relabelled(clicks(6000, 3), |label| 1.0 - label), "", 3),
    ] {
        let project = Project::new();
        let flags = format!("{CATCH_UP} {flags}");
        for (name, rows, code) in
            [("1", clicks(6000, 1), 0), ("2", poison.clone(), 3), ("3", more, code)]
        {
            project.write(&format!("inbox/{name}.parquet"), rows);
            project.train("run", &flags).exits(code, "");
        }
    }
}

/// For [`COUNTING`], with all labels 0.
fn bad_numbered(rows: Range<i64>) -> Columns {
    let zeros = Float32Array::from_iter_values(rows.clone().map(|_| 0.0));
    with(numbered(rows), "label", zeros)
}

#[test]
fn a_rollback_leaves_the_named_files_out_and_learns_all_others_once() {
    let project = Project::counting();
    let flags = format!("{CATCH_UP} --set data.batch_size=100");
    for (name, rows, code) in [
        ("1", numbered(0..3000), 0),
        ("2", numbered(3000..3500), 0),
        ("3", bad_numbered(3500..4500), 3),
        ("4", numbered(4500..5000), 3),
        ("5", numbered(5000..5300), 3),
    ] {
        project.write(&format!("inbox/{name}.parquet"), rows);
        project.train("run", &flags).exits(code, "");
    }
    assert_eq!(names(&project.summary("run")["gate"]["suspects"]), ["3.parquet"]);

    fs::rename(project.path("inbox/4.parquet"), project.path("aside")).unwrap();
    project.write("inbox/other/4.parquet", numbered(9000..9010));
    for (flags, says) in [
        ("--without 3.parquet", "4.parquet"),
        ("--without inbox/6.parquet", "is no part of the run's data"),
        ("--without clicks/0:1-5", "reads no topic"),
        ("--without inbox/1.parquet", "even the oldest good checkpoint"),
        ("--to 35 --without inbox/2.parquet", "has learnt"),
        ("--to 45", "is held back"),
        ("--to 36", "there is no checkpoint of step 36"),
    ] {
        project.run(&format!("xdl rollback run {flags}")).exits(2, says);
        assert_eq!(newest_manifest(&project, "run")["step"], 53);
    }
    fs::rename(project.path("aside"), project.path("inbox/other/4.parquet")).unwrap();

    let done = project.run("xdl rollback run --without inbox/3.parquet inbox/2.parquet").succeeds();
    assert!(done.stdout.contains("back at the checkpoint of step 30"), "{}", done.stdout);
    for (run, start) in [("next", "--init-from run"), ("run", "")] {
        project.train(run, &format!("{flags} {start}")).exits(0, "3.parquet is left out");
        assert_eq!(project.times_learnt(run), once((0..3000).chain(4500..5300)));
    }

    fs::rename(project.path("inbox/3.parquet"), project.path("inbox/3-bad.parquet")).unwrap();
    project.run("xdl rollback run --to 30").succeeds();
    project.write("inbox/3.parquet", numbered(3500..4500));
    project.train("run", &flags).succeeds();
    assert_eq!(project.times_learnt("run"), once((0..3000).chain(3500..5300)));
}

#[test]
fn a_warm_start_that_is_rolled_back_begins_again_without_the_named_file() {
    let project = Project::counting();
    project.write("data/1.parquet", numbered(0..3000));
    project.train("monday", "").succeeds();
    project.write("tuesday/1.parquet", bad_numbered(3000..4000));
    project.write("tuesday/2.parquet", numbered(4000..4020));
    let flags = "--init-from monday --set data.train=tuesday";
    project.train("run", flags).exits(3, "the mean label");
    project.run("xdl rollback run --without tuesday/1.parquet").succeeds();
    assert_eq!(project.scores("run", "data"), project.scores("monday", "data"));
    project.run("xdl compare monday run --data data").exits(1, "holds no checkpoint");
    project.train("run", "--set data.train=tuesday").exits(2, "pass --init-from");
    project.train("run", flags).exits(0, "1 file(s) of data.train are left out");
    assert_eq!(project.times_learnt("run"), once((0..3000).chain(4000..4020)));
}

#[test]
fn a_live_run_takes_a_rollback_and_a_promotion() {
    for way in ["", "--workers 2 --servers 2"] {
        let project = Project::counting();
        let saving = "--set checkpoint={every_seconds=0.05,full_every=4} --set data.batch_size=100";
        let line = format!("xdl-train --model model.toml --output run {FOLLOW} {saving} {way}");
        let arrive = |name: &str, rows: Columns| {
            project.write("next", rows);
            fs::rename(project.path("next"), project.path("inbox").join(name)).unwrap();
        };
        fs::create_dir(project.path("inbox")).unwrap();
        arrive("1.parquet", numbered(0..3000));
        let running = project.start(&line);
        let comes_to = |samples: u64, verdict: &str| {
            let is_there = || {
                let manifest = newest_manifest(&project, "run");
                manifest["samples"] == samples && manifest["gate"]["verdict"] == verdict
            };
            assert!(comes_true(is_there), "{samples} {verdict}:\n{}", running.stderr());
        };
        comes_to(3000, "passed");
        arrive("2.parquet", bad_numbered(3000..4000));
        comes_to(4000, "held");
        arrive("3.parquet", numbered(4000..4600));
        comes_to(4600, "held");
        project.run("xdl rollback run --without-suspects").succeeds();
        comes_to(3600, "passed");

        arrive("4.parquet", bad_numbered(4600..5600));
        comes_to(4600, "held");
        project.run("xdl promote run").succeeds();
        arrive("5.parquet", bad_numbered(5600..6600));
        comes_to(5600, "passed");
        running.signal("INT");
        running.wait().exits(130, "to resume");
        project.train("run", &format!("{CATCH_UP} --set data.batch_size=100")).succeeds();
        assert_eq!(project.times_learnt("run"), once((0..3000).chain(4000..6600)));
    }
}

#[test]
fn a_crash_does_not_end_a_hold() {
    let project = Project::new();
    let flags =
        format!("{CATCH_UP} {NO_EVAL} --set checkpoint={{every_steps=5,keep=2,full_every=3}}");
    project.write("inbox/1.parquet", clicks(6000, 1));
    project.train("run", &flags).succeeds();
    let sound = project.scores("run", "test.parquet");
    project.write("inbox/2.parquet", zeroed(30_000));
    let running = project.start(&format!("xdl-train --model model.toml --output run {flags}"));
    assert!(comes_true(|| running.stderr().contains("the gate holds back")));
    drop(running);
    assert_eq!(project.scores("run", "test.parquet"), sound);
    project.train("run", &flags).exits(3, "2.parquet");
    assert_eq!(project.scores("run", "test.parquet"), sound);
    project.run("xdl inspect run --verify").succeeds();
}

#[test]
fn a_file_that_turns_bad_after_many_checkpoints_can_be_left_out() {
    let project = Project::counting();
    let saving = "--set checkpoint={every_steps=2,keep=1} --set data.batch_size=100";
    let flags = format!("{CATCH_UP} {saving} --set data.shuffle=false");
    project.write("inbox/1.parquet", numbered(0..3000));
    project.train("run", &flags).succeeds();
    let labels = (3000..6000).map(|row| f32::from(row < 5000 && row % 3 == 0));
    let turns_bad = with(numbered(3000..6000), "label", Float32Array::from_iter_values(labels));
    project.write("inbox/2.parquet", turns_bad);
    project.train("run", &flags).exits(3, "2.parquet");
    project.run("xdl rollback run --without-suspects").succeeds();
    project.train("run", &flags).succeeds();
    assert_eq!(project.times_learnt("run"), once(0..3000));
}

#[test]
fn a_rollback_that_was_cut_off_is_completed_by_the_next_start() {
    let project = Project::counting();
    for (name, rows) in [("1", 0..100), ("2", 100..200), ("3", 200..300)] {
        project.write(&format!("inbox/{name}.parquet"), numbered(rows));
        project.train("run", CATCH_UP).succeeds();
    }
    // The summary cannot be removed, which comes after the file has been noted as left out.
    let summary = project.path("run/summary.json");
    let stored = fs::read(&summary).unwrap();
    fs::remove_file(&summary).and_then(|()| fs::create_dir_all(summary.join("in"))).unwrap();
    project.run("xdl rollback run --without inbox/2.parquet").exits(1, "summary.json");
    assert!(project.path("run/left_out.json").exists());
    fs::remove_dir_all(&summary).and_then(|()| fs::write(&summary, stored)).unwrap();
    project.train("run", CATCH_UP).exits(0, "back at the checkpoint of step 7");
    assert_eq!(project.times_learnt("run"), once((0..100).chain(200..300)));
}

#[test]
fn damaged_classes_are_held_back() {
    let classes = "--set tasks.click.loss=softmax --set layers.logit.output_units=2";
    let [zeroed, flipped, ..] = damaged(3000);
    for (rows, reason) in [(zeroed.0, "labels that differ"), (flipped.0, "constant score")] {
        let project = Project::new();
        let flags = format!("{CATCH_UP} {NO_EVAL} {classes}");
        for (name, seed) in [("1", 1), ("2", 2)] {
            project.write(&format!("inbox/{name}.parquet"), clicks(5000, seed));
            project.train("run", &flags).succeeds();
        }
        project.write("inbox/3.parquet", rows);
        project.train("run", &flags).exits(3, reason);
    }
}

#[test]
fn amounts_that_are_mostly_zero_pass_with_their_outliers_until_all_are_zero() {
    let project = Project::new();
    let flags = format!("{CATCH_UP} {NO_EVAL} --set tasks.click.loss=mse");
    let mut random = fastrand::Rng::with_seed(3);
    for file in 0..8 {
        let amount = |row| match random.f32() {
            _ if file == 3 && row == 0 => 3000.0,
            draw if draw < 0.03 && file < 7 => (6.0 * random.f32() - 3.0).exp(),
            _ => 0.0,
        };
        let amounts = Float32Array::from_iter_values((0..8000).map(amount));
        project.write(&format!("inbox/{file}.parquet"), with(clicks(8000, file), "label", amounts));
        project.train("run", &flags).exits(if file < 7 { 0 } else { 3 }, "");
    }
}

#[test]
fn a_rollback_says_when_the_gate_had_more_suspects_than_it_lists() {
    let project = Project::counting();
    project.write("inbox/0.parquet", numbered(0..3000));
    project.train("run", CATCH_UP).succeeds();
    for file in 1..=1100 {
        let rows = bad_numbered(3000 + 4 * file..3004 + 4 * file);
        project.write(&format!("inbox/{file}.parquet"), rows);
    }
    project.train("run", CATCH_UP).exits(3, "the mean label");
    let outcome = project.run("xdl rollback run --without-suspects").succeeds();
    assert!(outcome.stdout.contains("more suspects than it lists"), "{}", outcome.stderr);
}

#[test]
fn a_run_from_a_warm_start_that_is_back_at_its_start_leaves_out_the_same_file() {
    for first in [CATCH_UP, "--set data.train=inbox"] {
        let project = Project::counting();
        project.write("inbox/1.parquet", numbered(0..3000));
        project.train("first", first).succeeds();
        project.write("inbox/2.parquet", bad_numbered(3000..4000));
        project.train("second", &format!("{CATCH_UP} --init-from first")).exits(3, "mean label");
        project.run("xdl rollback second --without-suspects").succeeds();
        project.write("inbox/3.parquet", numbered(4000..4020));
        project.train("third", &format!("{CATCH_UP} --init-from second")).succeeds();
        assert_eq!(project.times_learnt("third"), once((0..3000).chain(4000..4020)));
    }
}

#[test]
fn a_rollback_cannot_take_out_what_the_origin_has_learnt() {
    let project = Project::counting();
    project.write("inbox/1.parquet", numbered(0..100));
    project.train("first", CATCH_UP).succeeds();
    project.write("inbox/2.parquet", numbered(100..200));
    project.train("second", &format!("{CATCH_UP} --init-from first")).succeeds();
    let rollback = "xdl rollback second --to 0 --without inbox/1.parquet";
    project.run(rollback).exits(2, "roll that run back");
    assert_eq!(project.times_learnt("second"), once(0..200));
}
