//! Incremental checkpoints, and saves beside training.

use std::fs;

use serde_json::Value;

use crate::harness::*;
use crate::tables::changing_users;

const BOUNDED: &str = "--set data.shuffle=false --set tables.admit_after=2 --set tables.expire_after_steps=2 \
    --set checkpoint.every_steps=2";

fn step(run: &str, step: u64) -> String {
    format!("{run}/checkpoints/step-{step:012}")
}

fn listed(project: &Project, run: &str) -> Vec<(u64, Option<u64>)> {
    let about = project.run(&format!("xdl inspect {run} --json --verify")).succeeds().json();
    let pair = |one: &Value| (one["step"].as_u64().unwrap(), one["parent"].as_u64());
    about["checkpoints"].as_array().unwrap().iter().map(pair).collect()
}

/// Makes a run look as if it had crashed after `last`.
fn cut_back(project: &Project, run: &str, last: u64) {
    let later = project
        .step_folders(run)
        .into_iter()
        .filter(|folder| *folder > project.path(step(run, last)));
    later.for_each(|folder| fs::remove_dir_all(folder).unwrap());
    fs::remove_file(project.path(run).join("summary.json")).unwrap();
}

#[test]
fn increments_with_ids_that_expired_and_came_back_equal_a_full_checkpoint() {
    let (project, all) = (changing_users(2000), format!("{BOUNDED} --set checkpoint.keep=99"));
    project.train("full", &all).succeeds();
    let chained = format!("{all} --set checkpoint.full_every=4");
    project.train("chain", &format!("{chained} --servers 2")).succeeds();
    let kinds = listed(&project, "chain");
    assert_eq!(kinds[..5], [(2, None), (4, Some(2)), (6, Some(4)), (8, Some(6)), (10, None)]);
    assert_eq!(kinds[9], (20, None));
    assert!(project.path(step("chain", 16)).join("removed/user").is_dir());
    let want = project.scores(&step("full", 16), "train");
    assert_eq!(project.scores(&step("chain", 16), "train"), want);
    project.run(&format!("xdl export --checkpoint {} --output copy", step("chain", 16))).succeeds();
    assert_eq!(project.scores("copy", "train"), want);
    let rows = |run: &str| {
        project.run(&format!("xdl inspect {run} --json")).json()["tables"]["user"]["rows"].clone()
    };
    assert_eq!(rows(&step("chain", 16)), rows(&step("full", 16)));

    for servers in [3, 1] {
        cut_back(&project, "chain", if servers == 3 { 12 } else { 16 });
        project.train("chain", &format!("{chained} --servers {servers}")).succeeds();
        assert!(
            listed(&project, "chain") == kinds
                && project.weights("chain") == project.weights("full")
        );
    }
}

#[test]
fn pruning_keeps_what_an_increment_builds_on_and_damage_there_is_named() {
    let (project, flags) = (
        changing_users(1800),
        format!("{BOUNDED} --set checkpoint.keep=2 --set checkpoint.full_every=4"),
    );
    project.train("run", &flags).succeeds();
    let (want, steps) =
        (project.weights("run"), listed(&project, "run").into_iter().map(|(step, _)| step));
    assert!(steps.eq([10, 12, 14, 16, 18]));
    cut_back(&project, "run", 16);
    fs::write(&entries(&project.path(step("run", 14)).join("tables/user"))[0], "x").unwrap();
    let eval = format!("xdl eval --checkpoint {} --data test.parquet", step("run", 16));
    project.run(&eval).exits(1, "step-000000000014/tables/user");
    project.train("run", &flags).exits(0, "resuming at step 12");
    assert!(project.weights("run") == want);
    fs::remove_dir_all(project.path(step("run", 12))).unwrap();
    project.run(&eval).exits(1, "the checkpoint that it builds on is not in");
}

#[test]
fn a_checkpoint_that_is_written_beside_training_is_that_of_its_step() {
    let (project, wide) = (
        changing_users(6000),
        "--set sparse.user.dim=2048 --set layers.logit.units=[4] --set data.batch_size=400 --set data.calibrate=false",
    );
    let saving = "--set checkpoint={every_steps=4,keep=9,full_every=2}";
    project.train("busy", &format!("{wide} {saving} --set train.max_steps=15")).succeeds();
    for last in [8, 12] {
        project.train("still", &format!("{wide} --set train.max_steps={last}")).succeeds();
        assert_eq!(project.scores(&step("busy", last), "train"), project.scores("still", "train"));
    }
    // The optimiser's state and the counts are of one step too, whoever adds ids meanwhile.
    let racing =
        "--workers 3 --servers 2 --set train.mode=async --set sparse.user.max_rows=1000000";
    project
        .train("async", &format!("{wide} {racing} --set checkpoint={{every_steps=4,keep=9}}"))
        .succeeds();
    for (at, folder) in project.step_folders("async").iter().enumerate() {
        let blocks = entries(&folder.join("tables/user")).into_iter().flat_map(|file| read(&file));
        let counts = blocks.map(|block| {
            let counts = arrow_array::cast::as_primitive_array::<arrow_array::types::UInt32Type>(
                &block["count"],
            );
            counts.values().iter().sum::<u32>()
        });
        assert_eq!(counts.sum::<u32>(), (1600 * (at as u32 + 1)).min(6000));
    }
}
