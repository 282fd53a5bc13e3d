//! Local SGD and Ako, where each worker trains its own dense weights.

use std::fs;

use crate::harness::*;
use crate::members::*;

const MODES: [&str; 2] = ["local_sgd", "ako"];

#[test]
fn one_worker_learns_what_it_learns_in_synchronous_mode() {
    let project = Project::new();
    project.train("sync", "").succeeds();
    for mode in MODES {
        project.train(mode, &format!("--servers 2 --set train.mode={mode}")).succeeds();
        for ((name, want), got) in
            project.weights("sync").into_iter().zip(project.weights(mode).into_values())
        {
            let is_near = |(a, b): (&f32, &f32)| (a - b).abs() < 1e-4;
            assert!(
                want.len() == got.len() && want.iter().zip(&got).all(is_near),
                "{mode}: {name}"
            );
        }
    }
}

#[test]
fn they_resume_and_go_on_when_a_worker_is_lost() {
    for mode in MODES {
        let project = Project::new();
        let flags = |epochs| {
            let logs = "--set train.log_every_steps=1 --set train.lease_seconds=1";
            format!(
                "--workers 3 {logs} --set train.mode={mode} --set train.epochs={epochs} --set optimizer.dense.schedule.type=exponential"
            )
        };
        project.train("run", &flags(1)).succeeds();
        let members = Members::new(&project, 2, &flags(40));
        let [doomed, others @ ..] = [
            members.worker(0),
            members.worker(1),
            members.worker(2),
            members.server(0),
            members.server(1),
        ];
        project.wait_for_step(100);
        drop(doomed);
        assert!(all_succeed(others).contains("worker 0 is lost"));
        let summary = project.summary("run");
        assert_eq!(summary["samples"], 40 * TRAIN_ROWS);
        assert!(summary["eval"]["click"]["auc"].as_f64().unwrap() > 0.75, "{summary}");
    }
}

#[test]
fn the_shipped_files_run_in_their_modes() {
    let project = Project::empty();
    for (model, task, metric, range) in
        [("regression", "y", "mse", 0.009..0.02), ("mnist-ako", "digit", "accuracy", 0.86..1.0)]
    {
        let file = shipped(&format!("models/{model}.toml"));
        project
            .run(&format!("xdl-train --model {file} --output {model} --workers 3 --servers 1"))
            .succeeds();
        let value = project.summary(model)["eval"][task][metric].as_f64().unwrap();
        assert!(range.contains(&value), "{model}: {value}");
        assert!(
            !fs::read_to_string(project.path(model).join("model.toml"))
                .unwrap()
                .contains("\"sync\"")
        );
    }
}
