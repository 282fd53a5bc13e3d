//! Kills, full disks and damage.

use std::fs;
use std::process::Command;
use std::time::Duration;

use xdl_checkpoint::Checked;

use crate::harness::*;

#[test]
fn kills_at_random_moments_and_during_saves_change_no_bit() {
    let project = Project::new();
    let flags = "--set train.epochs=12 --set train.log_every_steps=1 --set checkpoint.every_steps=3 --set train.eval_every_steps=20 --set train.early_stopping=99";
    project.train("whole", flags).succeeds();

    let (mut rng, mut kills, mut torn_saves) = (fastrand::Rng::with_seed(1), 0, 0);
    let is_saving = || {
        project
            .step_folders("run")
            .last()
            .is_some_and(|folder| !folder.join("manifest.json").exists())
    };
    while kills < 30 {
        let mut running = project.start(&format!(
            "xdl-train --model model.toml --output run --threads {} {flags}",
            rng.usize(1..4)
        ));
        assert!(comes_true(|| running.stderr().contains("training") || running.has_ended()));
        std::thread::sleep(Duration::from_micros(rng.u64(0..25_000)));
        assert!(comes_true(|| kills % 2 == 0 || is_saving() || running.has_ended()));
        if running.has_ended() {
            running.wait().succeeds();
            break;
        }
        drop(running);
        (kills, torn_saves) = (kills + 1, torn_saves + usize::from(is_saving()));
        if project.has_checkpoint("run") {
            project.run("xdl inspect run --verify").succeeds();
        }
    }
    assert!(kills >= 4 && torn_saves >= 1, "{kills} kills, {torn_saves} of them in a save");

    project.train("run", flags).succeeds();
    assert!(project.weights("run") == project.weights("whole"));
    for key in ["samples", "eval", "best_step"] {
        assert_eq!(project.summary("run")[key], project.summary("whole")[key]);
    }
    let curve = |run| {
        project
            .metrics(run)
            .into_iter()
            .map(|point| ["step", "loss", "eval"].map(|key| point[key].clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(curve("run"), curve("whole"));
}

#[test]
fn damage_to_any_file_is_named_and_costs_only_that_checkpoint() {
    let project = Project::new();
    let flags = "--set checkpoint.every_steps=10";
    project.train("run", flags).succeeds();
    let (weights, last) = (project.weights("run"), project.step_folders("run").pop().unwrap());
    let earlier = project.scores("run/checkpoints/step-000000000020", "test.parquet");
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(bytes.len() - 9),
        |bytes| bytes.clear(),
        |bytes| *bytes.iter_mut().rfind(|byte| **byte == b'1').unwrap() = b'2',
    ];
    for (kind, damage) in ["manifest", "dense", "tables/item/part"]
        .into_iter()
        .flat_map(|kind| damages.map(|damage| (kind, damage)))
    {
        let file = [entries(&last), entries(&last.join("tables/item"))]
            .concat()
            .into_iter()
            .find(|file| file.to_str().unwrap().contains(kind))
            .unwrap();
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();

        let says = format!("{} is damaged", file.file_name().unwrap().display());
        project.run("xdl inspect run --verify").exits(1, &says);
        project
            .run("xdl eval --checkpoint run/checkpoints/step-000000000021 --data test.parquet")
            .exits(1, &says);
        project.run("xdl eval --checkpoint run --data test.parquet").exits(0, &says);
        assert_eq!(project.scores("run", "test.parquet"), earlier);
        project.train("run", flags).exits(0, &says);
        assert!(project.weights("run") == weights);
    }
    assert_eq!(entries(&project.path("run/damaged")).len(), 9);
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let project = Project::new();
    project.train("run", "").succeeds();
    let folder = xdl_checkpoint::Folder::open(&project.step_folders("run")[0]).unwrap();
    let manifest = folder.path("manifest.json");
    folder.write_json("manifest.json", &serde_json::json!({ "format_version": 99 })).unwrap();
    project.train("run", "").exits(1, "has format version 99");
    project.run("xdl inspect run").exits(1, "install a newer release");
    assert!(manifest.exists());
}

#[test]
fn a_save_that_runs_out_of_room_leaves_the_earlier_checkpoint_whole() {
    let project = Project::new();
    project.train("whole", "--set train.epochs=2").succeeds();
    project.train("run", "").succeeds();
    let script = "trap '' XFSZ; ulimit -f 16; exec \"$0\" --model model.toml --output run --set train.epochs=2";
    let mut limited = Command::new("sh");
    limited.args(["-c", script, env!("CARGO_BIN_EXE_xdl-train")]).current_dir(project.path(""));
    Running::start(limited).wait().exits(1, "cannot write run/checkpoints/step-000000000042/dense");
    project.run("xdl inspect run --verify").succeeds();
    project.train("run", "--set train.epochs=2").exits(0, "resuming at step 21");
    assert!(project.weights("run") == project.weights("whole"));
}
