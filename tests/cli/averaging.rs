//! The dense weights that score are a moving average of those that train.

use crate::harness::*;

/// 81 steps an epoch.
const SHORT_BATCHES: &str = "--set data.batch_size=25 --set data.calibrate=false";

#[test]
fn the_average_follows_its_formula_through_resumes_and_leaves_training_alone() {
    let project = Project::new();
    let train = |run: &str, steps: u64, flags: &str| {
        project
            .train(run, &format!("{SHORT_BATCHES} --set train.max_steps={steps} {flags}"))
            .succeeds();
        project.weights(run)
    };
    let names = ["logit.0.weight", "logit.output.bias", "logit.1.dice.running_mean"];
    let mut want = train("plain", 62, "--set optimizer.average_steps=0");
    let mut before = train("run", 62, "--set optimizer.average_steps=4");
    assert!(want.keys().all(|name| !name.ends_with(":last")));
    // The window is a quarter of the steps after the 48th, and here at most 4.
    for (steps, window) in [(63, 3.0), (64, 4.0), (65, 4.0), (100, 0.0), (101, 4.0)] {
        want = train("plain", steps, "--set optimizer.average_steps=0");
        let got = train("run", steps, "--set optimizer.average_steps=4");
        for name in names {
            assert_eq!(got[&format!("{name}:last")], want[name]);
            assert_ne!(got[name], want[name]);
            for ((got, before), last) in got[name].iter().zip(&before[name]).zip(&want[name]) {
                assert!(window == 0.0 || (got - (before + (last - before) / window)).abs() < 1e-6);
            }
        }
        assert_eq!(got["item"], want["item"]);
        before = got;
    }
    assert_eq!(train("whole", 101, "--set optimizer.average_steps=4 --servers 2"), before);
    let off = "--set optimizer.average_steps=0";
    assert_eq!(train("run", 102, off), train("plain", 102, off));
}

#[test]
fn evaluation_and_exports_score_with_the_average_in_every_mode() {
    let project = Project::new();
    for mode in ["sync", "async", "local_sgd", "ako"] {
        let flags =
            format!("{SHORT_BATCHES} --workers 2 --set train.epochs=3 --set train.mode={mode}");
        project.train(mode, &flags).succeeds();
        let eval = format!("xdl eval --checkpoint {mode} --data test.parquet --json");
        assert_eq!(project.run(&eval).succeeds().json(), project.summary(mode)["eval"], "{mode}");
        project.run(&format!("xdl export --checkpoint {mode} --output {mode}-export")).succeeds();
        let exported = project.scores(&format!("{mode}-export"), "test.parquet");
        assert_eq!(exported, project.scores(mode, "test.parquet"));
        let weights = project.weights(mode);
        // Ako merges so seldom that its average is all but the last merge.
        assert!(
            mode == "ako" || weights["logit.0.weight"] != weights["logit.0.weight:last"],
            "{mode}"
        );
        assert!(project.summary(mode)["eval"]["click"]["auc"].as_f64() > Some(0.75), "{mode}");
    }
}

#[test]
fn the_next_day_goes_on_with_the_average() {
    let project = Project::new();
    let day = "--set data.shuffle=false --set data.batch_size=10 --set data.calibrate=false";
    project.train("monday", &format!("{day} --set data.train=train/a.parquet")).succeeds();
    let tuesday = format!("{day} --set data.train=train/b.parquet --init-from monday");
    project.train("tuesday", &tuesday).succeeds();
    let both = format!("{day} --set 'data.train=[\"train/a.parquet\", \"train/b.parquet\"]'");
    project.train("both", &both).succeeds();
    assert_eq!(project.weights("tuesday"), project.weights("both"));
}
