//! What befalls a run's folder while the run goes on, and after it.

use std::fs;
use std::path::Path;

use crate::harness::*;

const ENDLESS: &str = "xdl-train --model model.toml --output run --set train.epochs=100000";

fn has_manifest(folder: &Path) -> bool {
    folder.join("manifest.json").exists()
}

#[test]
fn no_increment_is_saved_on_what_has_gone() {
    let harms: [fn(&[std::path::PathBuf]); 3] = [
        |steps| fs::remove_dir_all(&steps[0]).unwrap(),
        |steps| fs::remove_dir_all(steps[0].join("tables/item")).unwrap(),
        |steps| fs::remove_file(steps[1].join("manifest.json")).unwrap(),
    ];
    for harm in harms {
        let project = Project::new();
        let running =
            project.start(&format!("{ENDLESS} --set checkpoint={{every_steps=5,full_every=9999}}"));
        assert!(comes_true(|| project.step_folders("run").len() > 4));
        harm(&project.step_folders("run"));
        assert!(comes_true(|| running.stderr().contains("the next checkpoint is a full one")));
        running.signal("TERM");
        running.wait().exits(143, "to resume");
        let said = project.run("xdl eval --checkpoint run --data test.parquet").succeeds().stderr;
        assert!(!said.contains("warning"), "{said}");
    }
}

#[test]
fn a_missing_last_manifest_and_a_damaged_list_of_files_are_named() {
    let project = Project::new();
    project.train("run", "--set checkpoint.every_steps=10").succeeds();
    let weights = project.weights("run");
    fs::remove_file(project.step_folders("run").pop().unwrap().join("manifest.json")).unwrap();
    let missing = "step-000000000021/manifest.json is missing";
    for line in [
        "xdl inspect run --verify",
        "xdl export --checkpoint run --output export",
        "xdl eval --checkpoint run --data test.parquet",
        "xdl-train --model model.toml --output next --init-from run",
    ] {
        project.run(line).exits(1, missing);
    }
    project.train("run", "--set checkpoint.every_steps=10").exits(0, missing);
    assert_eq!(project.weights("run"), weights);

    let list = fs::read_to_string(project.path("run/data.json")).unwrap();
    fs::write(project.path("run/data.json"), list.replace("1200", "1201")).unwrap();
    project.run("xdl inspect run --verify").exits(1, "data.json is damaged");
}

#[test]
fn a_job_whose_folder_was_replaced_stops_and_leaves_the_new_run_alone() {
    let project = Project::new();
    let old = project.start(&format!("{ENDLESS} --set checkpoint.every_steps=30"));
    assert!(comes_true(|| project.has_checkpoint("run")));
    old.signal("STOP");
    fs::remove_dir_all(project.path("run")).unwrap();
    project.train("run", "--set seed=5").succeeds();
    let stored = (project.summary("run"), project.scores("run", "test.parquet"));
    old.signal("CONT");
    old.wait().exits(1, "was removed or replaced");
    assert_eq!((project.summary("run"), project.scores("run", "test.parquet")), stored);
}

#[test]
fn an_export_is_whole_beside_a_run_that_prunes_at_every_step() {
    let project = Project::new();
    let running = project.start(&format!("{ENDLESS} --set checkpoint={{every_steps=1,keep=1}}"));
    assert!(comes_true(|| project.step_folders("run").iter().any(|step| has_manifest(step))));
    for at in 0..10 {
        let said =
            project.run(&format!("xdl export --checkpoint run --output export-{at}")).succeeds();
        assert!(!said.stderr.contains("damaged"), "{}", said.stderr);
        project.run(&format!("xdl inspect export-{at} --verify")).succeeds();
    }
    drop(running);
}
