//! What earlier releases have stored. The files in `tests/fixtures/format-N` never change.

use std::process::Command;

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
