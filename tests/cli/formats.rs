//! What earlier releases have stored. The files in `tests/fixtures/format-N` never change.

use std::process::Command;

use arrow_array::Int64Array;
use serde_json::Value;

use crate::harness::*;

#[test]
fn a_checkpoint_an_increment_and_an_export_of_format_1_give_their_scores_and_train_on() {
    let (project, stored) =
        (Project::empty(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/."));
    assert!(
        Command::new("cp").arg("-r").arg(stored).arg(project.path("")).status().unwrap().success()
    );
    let wanted: Value =
        serde_json::from_slice(&std::fs::read(project.path("scores.json")).unwrap()).unwrap();
    let check = |name: &str| {
        let (got, want) = (project.scores(name, "rows.parquet"), wanted[name].as_array().unwrap());
        assert_eq!(got.len(), want.len());
        let is_close = got
            .iter()
            .zip(want)
            .all(|(got, want)| (f64::from(*got) - want.as_f64().unwrap()).abs() < 1e-4);
        assert!(is_close, "{name}: {got:?}");
    };
    ["run/checkpoints/step-000000000002", "run/checkpoints/step-000000000004", "export"]
        .into_iter()
        .for_each(check);
    project.run("xdl inspect run --verify").succeeds();
    // The run was cut off after its increment, so the optimiser's state, the counts and the shuffle show here.
    project.train("run", "").exits(0, "resuming at step 4");
    check("run");
    project.train("next", "--init-from export").succeeds();
}

/// `tests/fixtures/make_runs.py` has stored them.
#[cfg(target_os = "linux")]
fn stored_runs_score_as_they_did_and_go_on_with_each_row_once(fixture: &str) {
    let project = Project::empty();
    let stored = format!("{}/tests/fixtures/{fixture}/.", env!("CARGO_MANIFEST_DIR"));
    assert!(
        Command::new("cp").arg("-r").arg(stored).arg(project.path("")).status().unwrap().success()
    );
    let wanted: Value =
        serde_json::from_slice(&std::fs::read(project.path("scores.json")).unwrap()).unwrap();
    let check = |name: &str, checkpoint: &str, data: &str| {
        let got = project.scores(checkpoint, data);
        let want = wanted[name].as_array().unwrap();
        let mut gaps =
            got.iter().zip(want).map(|(got, want)| f64::from(*got) - want.as_f64().unwrap());
        assert!(
            got.len() >= want.len() && gaps.all(|gap| gap.abs() < 1e-5),
            "{checkpoint}: {got:?}"
        );
    };
    if wanted["calibrated"].is_array() {
        check("calibrated", "calibrated", "days/day=2");
    }
    let train = |name: &str, flags: &str| {
        project.run(&format!("xdl-train --model {name}.toml {flags}")).succeeds()
    };
    let days = "days/day=2";
    for (name, data) in [
        ("finished", days),
        ("increments", days),
        ("followed", days),
        ("stopped", "long.parquet"),
        ("uuids", "uuids.parquet"),
        ("padded", "hours"),
    ] {
        project.run(&format!("xdl inspect {name} --verify")).succeeds();
        check(name, name, data);
        project.run(&format!("xdl export --checkpoint {name} --output {name}-export")).succeeds();
        check(name, &format!("{name}-export"), data);
    }

    if wanted["joined"].is_array() {
        project.run("xdl inspect joined --verify").succeeds();
        project.run("xdl export --checkpoint joined --output joined-export").succeeds();
        for checkpoint in ["joined", "joined-export"] {
            check("joined", checkpoint, "asked.parquet");
        }
        train("joined", "--output joined --set train.epochs=2");
        assert!(project.times_learnt("joined").into_iter().eq((0..48).map(|row| (row, 2))));
    }

    if wanted["recommending"].is_array() {
        project.run("xdl inspect recommending --verify").succeeds();
        project.run("xdl export --checkpoint recommending --output next-export").succeeds();
        for checkpoint in ["recommending", "next-export"] {
            check("recommending", checkpoint, "later.parquet");
            let eval = format!("xdl eval --checkpoint {checkpoint} --data later.parquet --json");
            let stored = &project.summary("recommending")["eval"]["click"];
            let metrics = &project.run(&eval).succeeds().json()["click"];
            assert_eq!(metrics["popularity_mrr"], stored["popularity_mrr"]);
        }
        train("recommending", "--output recommending --set train.epochs=2 --servers 2");
        assert_eq!(project.summary("recommending")["samples"], 96);
    }

    if wanted["held"].is_array() {
        check("held", "held", days);
        let catch_up = "xdl-train --model held.toml --output held --set train.max_idle_seconds=0";
        let more = with(numbered(2800..2900), "x", Int64Array::from_value(1, 100));
        project.write("live/3.parquet", more);
        project.run(catch_up).exits(3, "the mean label was 0.0000");
        project.run("xdl rollback held --without-suspects").succeeds();
        project.run(catch_up).succeeds();
        assert_eq!(project.times_learnt("held"), once((0..2400).chain(2800..2900)));
    }

    train("finished", "--output finished").exits(0, "already finished");
    train("finished", "--output finished --set train.epochs=2");
    assert!(project.times_learnt("finished").into_iter().eq((0..96).map(|row| (row, 2))));
    let model = std::fs::read_to_string(project.path("finished/model.toml")).unwrap();
    let is_recent = !["format-1-runs", "format-2-runs"].contains(&fixture);
    for default in ["average_steps = 100", "calibrate = true", "\"calibration\""] {
        assert_eq!(model.contains(default), is_recent, "{default}");
    }
    train("finished", "--output finished --set train.epochs=3 --servers 2");
    assert_eq!(project.weights("finished").contains_key("logit.0.bias:last"), is_recent);
    train("increments", "--output increments").exits(0, "resuming at step 3");
    assert_eq!(project.times_learnt("increments"), once(0..96));
    train("stopped", "--output stopped").exits(0, "resuming at step 6");
    assert_eq!(project.times_learnt("stopped"), once(0..200));

    project.write("inbox/4.parquet", with(numbered(192..200), "x", Int64Array::from_value(1, 8)));
    let catch_up = "--set train.max_idle_seconds=0";
    train(
        "followed",
        &format!("--output next --init-from followed-export --set data.train=inbox {catch_up}"),
    );
    assert_eq!(project.summary("next")["samples"], 200 - 8 * 16);
    train("followed", &format!("--output followed {catch_up}"));
    assert_eq!(project.times_learnt("followed"), once(0..200));
    project.write("inbox/0.parquet", with(numbered(200..208), "x", Int64Array::from_value(1, 8)));
    train("followed", &format!("--output followed {catch_up}"));
    assert_eq!(project.times_learnt("followed"), once(0..208));

    // Their tables have no row for a new spelling, so none may be added.
    for (name, ids) in [("uuids", 5), ("padded", 2)] {
        train(name, &format!("--output {name}-next --init-from {name}"));
        train(name, &format!("--output {name} --set train.epochs=2"));
        for run in [name, &format!("{name}-next")] {
            assert_eq!(project.summary(run)["tables"]["x"]["rows"], ids, "{run}");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn runs_of_format_1_score_as_they_did_and_go_on_with_each_row_once() {
    stored_runs_score_as_they_did_and_go_on_with_each_row_once("format-1-runs");
}

#[test]
#[cfg(target_os = "linux")]
fn runs_of_format_2_score_as_they_did_and_go_on_with_each_row_once() {
    stored_runs_score_as_they_did_and_go_on_with_each_row_once("format-2-runs");
}

#[test]
#[cfg(target_os = "linux")]
fn runs_of_format_3_score_as_they_did_and_go_on_with_each_row_once() {
    stored_runs_score_as_they_did_and_go_on_with_each_row_once("format-3-runs");
}

#[test]
#[cfg(target_os = "linux")]
fn runs_of_format_4_score_as_they_did_and_go_on_with_each_row_once() {
    stored_runs_score_as_they_did_and_go_on_with_each_row_once("format-4-runs");
}

#[test]
#[cfg(target_os = "linux")]
fn runs_of_format_5_score_as_they_did_and_go_on_with_each_row_once() {
    stored_runs_score_as_they_did_and_go_on_with_each_row_once("format-5-runs");
}

#[test]
#[cfg(target_os = "linux")]
fn runs_of_format_6_score_as_they_did_and_go_on_with_each_row_once() {
    stored_runs_score_as_they_did_and_go_on_with_each_row_once("format-6-runs");
}
