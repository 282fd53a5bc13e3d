//! `xdl export`.

use std::fs;

use crate::harness::{Project, clicks, entries, read};

#[test]
fn an_export_scores_alone_and_holds_no_optimiser_state() {
    let project = Project::new();
    project.train("run", "--servers 3").succeeds();
    let want = project.scores("run", "test.parquet");
    for precision in ["f32", "F16", "int8"] {
        project
            .run(&format!(
                "xdl export --checkpoint run --output {precision} --precision {precision}"
            ))
            .succeeds();
    }
    ["run", "train"].iter().for_each(|folder| fs::remove_dir_all(project.path(folder)).unwrap());

    for (export, columns, errors) in
        [("f32", 2, 0.0..=0.0), ("F16", 2, 1e-8..=1e-3), ("int8", 3, 1e-5..=2e-2)]
    {
        let got = project.scores(export, "test.parquet");
        let error = got.iter().zip(&want).fold(0.0, |most, (a, b)| (a - b).abs().max(most));
        assert!(errors.contains(&error), "{export}: {error}");
        assert_eq!(
            read(&entries(&project.path(export).join("tables/item"))[0])[0].num_columns(),
            columns
        );
        let dense = fs::read(&entries(&project.path(export))[0]).unwrap();
        assert!(
            safetensors::SafeTensors::deserialize(&dense)
                .unwrap()
                .names()
                .iter()
                .all(|name| !name.contains([':', '[']))
        );
        project.run(&format!("xdl inspect {export} --verify")).succeeds();
    }
    project.write("train/a.parquet", clicks(9, 1));
    project.train("f32", "").exits(1, "is not a run's folder");
    project.run("xdl export --checkpoint f32 --output int8").exits(2, "int8 is not empty");
    project.run("xdl export --checkpoint int8 --output again").exits(2, "already been rounded");
}

#[test]
fn a_damaged_checkpoint_is_passed_over_and_leaves_nothing_in_the_export() {
    let project = Project::new();
    project.train("run", "--set checkpoint.every_steps=20").succeeds();
    let steps = project.step_folders("run");
    fs::write(&entries(&steps[1].join("tables/user"))[0], "damaged").unwrap();
    project
        .run("xdl export --checkpoint run --output copy")
        .exits(0, "using the earlier checkpoint of step 20");
    assert_eq!(project.scores("copy", "test.parquet"), project.scores("run", "test.parquet"));
}
