//! Admission, expiry, `max_rows`, precision, frozen and pretrained tables, and the memory's limit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type, UInt32Type};
use arrow_array::{Int64Array, ListArray};

use crate::harness::*;

/// Users come and go, and every fifth row is of one of five regulars.
pub fn users(rows: usize) -> Vec<i64> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..rows as i64)
        .map(|row| if row % 5 == 0 { -rng.i64(1..6) } else { row / 3 + rng.i64(0..150) })
        .collect()
}

/// With [`users`] in one file.
pub fn changing_users(rows: usize) -> Project {
    let project = Project::new();
    std::fs::remove_dir_all(project.path("train")).unwrap();
    project.write("train/a.parquet", with(clicks(rows, 1), "user", Int64Array::from(users(rows))));
    project
}

/// The ids in a folder of the last checkpoint, each with its `count` if it has one.
fn stored(project: &Project, run: &str, folder: &str) -> BTreeMap<i64, u32> {
    let files = entries(&project.step_folders(run).pop().unwrap().join(folder));
    let pairs = files.iter().flat_map(|file| read(file)).flat_map(|block| {
        let count = |row| {
            block
                .column_by_name("count")
                .map_or(0, |all| all.as_primitive::<UInt32Type>().value(row))
        };
        let ids = block["id"].as_primitive::<Int64Type>().values();
        (0..ids.len()).map(|row| (ids[row], count(row))).collect::<Vec<_>>()
    });
    pairs.collect()
}

#[test]
fn an_id_gets_its_row_at_its_nth_occurrence_in_every_mode() {
    let (project, mut counts) = (changing_users(2000), BTreeMap::new());
    users(2000).into_iter().for_each(|id| *counts.entry(id).or_insert(0) += 1);
    let (rows, pending): (BTreeMap<_, _>, _) =
        counts.into_iter().partition(|(_, count)| *count >= 3);
    let ways = ["", "--workers 3 --servers 2", "--workers 2 --servers 2 --set train.mode=async"];
    for (run, way) in ["a", "b", "c"].into_iter().zip(ways) {
        project.train(run, &format!("--set sparse.user.admit_after=3 {way}")).succeeds();
        assert_eq!(stored(&project, run, "tables/user"), rows);
        assert_eq!(stored(&project, run, "pending/user"), pending);
        assert_eq!(project.summary(run)["tables"]["user"]["rows"], rows.len());
    }
}

#[test]
fn a_checkpoint_has_the_ids_of_the_last_steps_and_no_others() {
    let project = changing_users(2000);
    project.train("run", "--set data.shuffle=false --set tables.expire_after_steps=9").succeeds();
    let recent: BTreeSet<_> = users(2000)[1100..].iter().copied().collect();
    assert!(stored(&project, "run", "tables/user").keys().eq(&recent));
    assert_eq!(project.summary("run")["tables"]["user"]["rows"], recent.len());
}

#[test]
fn max_rows_keeps_the_regulars_and_may_be_lowered_on_a_resume() {
    let project = changing_users(9000);
    for (epochs, most) in [(1, 1024), (2, 512)] {
        let flags = format!(
            "--set data.shuffle=false --set sparse.user.max_rows={most} --set train.epochs={epochs}"
        );
        project.train("run", &flags).succeeds();
        let rows = stored(&project, "run", "tables/user");
        assert!(
            (most * 9 / 10..=most).contains(&rows.len())
                && (-5..0).all(|id| rows[&id] > 300 * epochs)
        );
    }
}

#[test]
fn bounded_f16_tables_give_the_same_bits_on_any_servers_and_through_a_resume() {
    let project = changing_users(4000);
    let model = "--workers 2 --set data.shuffle=false --set checkpoint.every_steps=3 --set checkpoint.full_every=3 \
        --set 'tables={precision=\"f16\", admit_after=2, expire_after_steps=6, max_rows=300, optimizer=\"rowwise_adagrad\"}'";
    project.train("whole", &format!("{model} --set train.max_steps=20 --threads 1")).succeeds();
    project.train("parts", &format!("{model} --set train.max_steps=7 --servers 2")).succeeds();
    project.train("parts", &format!("{model} --set train.max_steps=20 --servers 3")).succeeds();
    assert!(project.weights("whole") == project.weights("parts"));
    assert_eq!(
        stored(&project, "whole", "pending/user"),
        stored(&project, "parts", "pending/user")
    );
    let (rows, weights) =
        (stored(&project, "whole", "tables/user").len(), project.weights("whole"));
    assert!(rows > 50 && weights["user:sum"].len() == rows);
    project.run("xdl export --checkpoint whole --output copy").succeeds();
    assert_eq!(project.scores("copy", "train"), project.scores("parts", "train"));
    let eval =
        project.run("xdl eval --checkpoint whole --data test.parquet --json").succeeds().json();
    assert_eq!(eval, project.summary("whole")["eval"]);
}

fn write_vectors(project: &Project, ids: &[i64], dim: usize) {
    let vectors =
        ids.iter().map(|&id| Some((0..dim).map(move |at| Some(id as f32 + at as f32 / 8.0))));
    let vectors = ListArray::from_iter_primitive::<Float32Type, _, _>(vectors);
    project.write(
        "items.parquet",
        vec![("id", Arc::new(Int64Array::from(ids.to_vec()))), ("embedding", Arc::new(vectors))],
    );
}

#[test]
fn pretrained_rows_stay_as_they_are_when_frozen_and_train_otherwise() {
    let project = Project::new();
    let pretrained = "--set sparse.item.pretrained=items.parquet";
    write_vectors(&project, &[-1, 2, 77], 4);
    let want = [-1.0, -0.875, -0.75, -0.625, 2.0, 2.125, 2.25, 2.375, 77.0, 77.125, 77.25, 77.375];
    project
        .train(
            "frozen",
            &format!("{pretrained} --set sparse.item.frozen=true --workers 2 --servers 2"),
        )
        .succeeds();
    let weights = project.weights("frozen");
    assert!(weights["item"] == want && !weights.contains_key("item:sum"));
    project
        .train("free", &format!("{pretrained} --set sparse.item.optimizer.type=momentum"))
        .succeeds();
    let weights = project.weights("free");
    assert!(weights["item"].len() == 41 * 4 && weights["item"].ends_with(&want[8..]));
    assert!(weights["item"][22 * 4] != 2.0 && (weights["item"][22 * 4] - 2.0).abs() < 0.1);
    assert!(weights.contains_key("item:momentum_buffer") && weights.contains_key("user:sum"));

    write_vectors(&project, &[1, 2], 3);
    project.run(&format!("xdl check --model model.toml {pretrained}")).exits(1, "items.parquet");
    project.train("short", pretrained).exits(1, "sparse.item.pretrained");
    write_vectors(&project, &[1, 2, 1], 4);
    project.train("twice", pretrained).exits(1, "row 2 (counting from 0): its id has had a vector");
    project.train("x", "--set sparse.seen.max_rows=9").exits(2, "move `max_rows` to `item`");
    project
        .train("x", "--set sparse.item.frozen=true --set sparse.item.max_rows=9")
        .exits(2, "never changes");
}

#[test]
fn near_the_memorys_limit_a_run_saves_and_stops_and_goes_on_with_smaller_tables() {
    let project = Project::new();
    project.write(
        "train/a.parquet",
        with(clicks(20_000, 1), "user", Int64Array::from_iter_values(0..20_000)),
    );
    let flags =
        "--set sparse.user.dim=2048 --set layers.logit.units=[4] --set train.memory_limit_mib=300";
    for (run, way) in [("one", ""), ("many", "--workers 2 --servers 1 --set train.mode=async")] {
        project.train(run, &format!("{flags} {way}")).exits(1, "the largest tables are `user` (");
        let summary = project.summary(run);
        assert!((2_000..16_000).contains(&summary["samples"].as_u64().unwrap()), "{summary}");
        project.train(run, &format!("{flags} {way} --set sparse.user.max_rows=1000")).succeeds();
        assert_eq!(project.summary(run)["samples"], 20_801);
    }
}

#[test]
fn pretrained_rows_neither_expire_nor_give_way_to_others() {
    let project = changing_users(4000);
    // Some are trained on early and never again, and the others never.
    let ids: Vec<i64> = (100..120).chain(50_000..50_080).collect();
    write_vectors(&project, &ids, 4);
    let model = "--set sparse.user.pretrained=items.parquet --set data.shuffle=false --set sparse.user.dim=4";
    let bounds = "--set sparse.user.expire_after_steps=5";
    project.train("bounded", &format!("{model} {bounds} --set train.max_steps=9")).succeeds();
    project.train("bounded", &format!("{model} {bounds} --servers 2")).succeeds();
    project.train("late", &format!("{model} --set train.max_steps=9")).succeeds();
    project.train("late", &format!("{model} {bounds}")).succeeds();
    project.run("xdl export --checkpoint late --output copy").succeeds();
    project.train("next", &format!("{model} {bounds} --init-from copy")).succeeds();
    let want: BTreeSet<_> = users(4000)[3500..].iter().chain(&ids).copied().collect();
    for run in ["bounded", "late", "next"] {
        assert!(stored(&project, run, "tables/user").keys().eq(&want), "{run}");
    }
    project.train("capped", &format!("{model} --set sparse.user.max_rows=1024")).succeeds();
    let rows = stored(&project, "capped", "tables/user");
    assert!(rows.len() <= 1024 && ids.iter().all(|id| rows.contains_key(id)));
    project.train("full", &format!("{model} --set sparse.user.max_rows=50")).exits(1, "no room");
}

#[test]
fn a_pretrained_vector_that_lacks_a_number_is_named() {
    let project = Project::new();
    let pretrained = "--set sparse.item.pretrained=items.parquet";
    let cases = [(Some(f32::NAN), "NaN"), (None, "null"), (Some(f32::NEG_INFINITY), "-inf")];
    for (bad, says) in cases {
        let vectors = [None, Some([Some(1.0); 4]), Some([Some(1.0), Some(1.0), bad, Some(1.0)])];
        let vectors = ListArray::from_iter_primitive::<Float32Type, _, _>(vectors);
        let ids = with(Vec::new(), "id", Int64Array::from(vec![1, 2, 777]));
        project.write("items.parquet", with(ids, "embedding", vectors));
        for command in ["xdl check", "xdl-train", "xdl-train --servers 2"] {
            let outcome = project.run(&format!("{command} --model model.toml {pretrained}"));
            outcome.exits(1, "items.parquet, row 2 (counting").exits(1, says);
        }
    }
}
