//! `--init-from`: where schedules go on, and what fresh optimiser state does.

use std::f64::consts::PI;
use std::fs;

use crate::harness::*;

const LR: f64 = 0.01;

/// A day is 21 steps.
const ADAM: &str = r#"
data = { train = "train", batch_size = 100 }
sparse = { user = { dim = 4 }, item = { dim = 4 } }
layers.logit = { type = "mlp", inputs = ["user", "item"], units = [8], activation = "tanh", output_units = 1 }
tasks.click = {}
train.log_every_steps = 1
optimizer = { dense = { type = "adam", lr = 0.01, eps = 1e-12 }, sparse = { type = "adam", lr = 0.01, eps = 1e-12 } }
"#;

fn project() -> Project {
    let project = Project::new();
    fs::write(project.path("model.toml"), ADAM).unwrap();
    project
}

/// Checks the last step of `after`, which is the one step since `before`, against Adam's formula as
/// Kingma and Ba give it. `age` is the number of updates in the state of the weight at a position.
#[track_caller]
fn assert_adam_step(
    project: &Project,
    [before, after]: [&str; 2],
    name: &str,
    lr: f64,
    age: impl Fn(usize) -> i32,
) {
    let before = project.weights(before);
    let after = project.weights(after);
    let mut moved = 0;
    for (at, (&old, &new)) in before[name].iter().zip(&after[name]).enumerate() {
        let state = |kind: &str| f64::from(after[&format!("{name}:{kind}")][at]);
        let first = state("exp_avg") / (1.0 - 0.9f64.powi(age(at)));
        let second = state("exp_avg_sq") / (1.0 - 0.999f64.powi(age(at)));
        let got = f64::from(old - new);
        let want = lr * first / (second.sqrt() + 1e-12);
        // A row that the step has not touched stays as it is.
        if got != 0.0 {
            assert!((got - want).abs() < 1e-6, "{name}[{at}] moved by {got}, and not {want}");
            moved += 1;
        }
    }
    assert!(2 * moved > before[name].len(), "{name} has hardly moved");
}

#[test]
fn a_schedule_starts_anew_unless_it_can_go_on() {
    let cosine = |step: f64, steps: f64| (1.0 + (PI * step / steps).cos()) / 2.0;
    // Each with the share of the rate in the second day's third step.
    let cases = [
        ("type='cosine', decay_steps=15", cosine(2.0, 15.0)),
        ("type='cosine'", cosine(2.0, 3.0)),
        ("type='cosine', warmup_steps=4", 0.75),
        ("type='exponential', decay_rate=0.5, decay_steps=2", 0.5),
        ("type='exponential', decay_rate=0.5, decay_steps=23", 0.5),
        ("warmup_steps=4", 1.0),
    ];
    for (schedule, share) in cases {
        let project = project();
        let flags = ["dense", "sparse"]
            .map(|own| format!("--set \"optimizer.{own}.schedule={{{schedule}}}\""));
        let flags = flags.join(" ");
        project.train("monday", &flags).succeeds();
        let tuesday = format!("{flags} --init-from monday --set train.max_steps=3");
        project.train("tuesday", &format!("{tuesday} --set checkpoint.every_steps=1")).succeeds();
        let rates = &project.metrics("tuesday")[2]["learning_rate"];
        for own in ["dense", "sparse"] {
            assert!(
                (rates[own].as_f64().unwrap() - LR * share).abs() < 1e-9,
                "{schedule}: {rates}"
            );
        }
        // The same run, cut off before its last step.
        project.train("cut", &format!("{tuesday} --set checkpoint.every_steps=1")).succeeds();
        fs::remove_dir_all(project.step_folders("cut").pop().unwrap()).unwrap();
        fs::remove_file(project.path("cut/summary.json")).unwrap();
        for name in ["logit.0.weight", "item"] {
            assert_adam_step(&project, ["cut", "tuesday"], name, LR * share, |_| 24);
        }
        project.train("cut", &tuesday).exits(0, "resuming at step 23");
        assert!(project.weights("cut") == project.weights("tuesday"), "{schedule}");
    }
}

#[test]
fn fresh_adam_state_is_corrected_by_its_own_age_in_every_mode() {
    let project = project();
    project.train("adam", "").succeeds();
    project.run("xdl export --checkpoint adam --output copy").succeeds();
    project.train("sgd", "--set 'optimizer={dense=\"sgd\"}'").succeeds();
    let ways = [
        "--init-from sgd",
        "--init-from copy",
        "--init-from copy --workers 2 --servers 3",
        "--init-from copy --servers 2 --set train.mode=async",
        "--init-from copy --servers 2 --set train.mode=local_sgd",
    ];
    for (number, way) in ways.into_iter().enumerate() {
        let [one, resumed] = ["one", "resumed"].map(|run| format!("{run}{number}"));
        for (run, steps) in [(&one, 1), (&resumed, 1), (&resumed, 2)] {
            project.train(run, &format!("{way} --set train.max_steps={steps}")).succeeds();
        }
        for name in ["logit.0.weight", "logit.output.bias", "user"] {
            let origin = if number == 0 { "sgd" } else { "adam" };
            assert_adam_step(&project, [origin, &one], name, LR, |_| 1);
            assert_adam_step(&project, [&one, &resumed], name, LR, |_| 2);
        }
    }
}

#[test]
fn added_parts_keep_their_own_ages_from_day_to_day() {
    let project = project();
    project.train("monday", "").succeeds();
    let wider = r#"--set sparse.seen.dim=2 --set 'layers.logit.inputs=["user", "seen", "item"]'"#;
    let steps = |steps: u32| format!("{wider} --set train.max_steps={steps} --servers 3");
    project.train("tuesday", &format!("--init-from monday {}", steps(2))).succeeds();
    let anew = "--init-from tuesday --reset logit.output";
    project.train("first", &format!("{anew} {}", steps(1))).succeeds();
    project.train("second", &format!("{anew} {}", steps(1))).succeeds();
    project.train("second", &format!("{anew} {}", steps(2))).succeeds();
    let runs = ["first", "second"];
    let of_input = |at: usize| if (4..6).contains(&(at % 10)) { 4 } else { 25 };
    assert_adam_step(&project, runs, "logit.0.weight", LR, of_input);
    for (name, age) in [("logit.0.bias", 25), ("logit.output.weight", 2), ("seen", 4), ("item", 25)]
    {
        assert_adam_step(&project, runs, name, LR, |_| age);
    }
}

#[test]
fn fresh_ftrl_state_keeps_the_weights() {
    let project = project();
    project.train("adam", "").succeeds();
    let ftrl = "{type='ftrl', lr=0.001, beta=1, initial_accumulator_value=0.1, l1=0.5, l2=2}";
    let flags =
        format!("--set \"optimizer={{dense={ftrl}, sparse={ftrl}}}\" --set train.max_steps=1");
    project.train("ftrl", &format!("--init-from adam {flags}")).succeeds();
    let before = project.weights("adam");
    let after = project.weights("ftrl");
    for name in ["logit.0.weight", "item"] {
        assert!(before[name] != after[name]);
        assert!(before[name].iter().zip(&after[name]).all(|(old, new)| (old - new).abs() < 1e-3));
    }
}

/// Adam's first step moves each weight by the learning rate.
#[test]
fn several_workers_with_weights_of_their_own_begin_with_adams_first_step() {
    let project = project();
    project.train("sgd", "--set 'optimizer={dense=\"sgd\"}'").succeeds();
    let before = project.weights("sgd").remove("logit.0.weight").unwrap();
    let flags = "--init-from sgd --workers 3 --servers 2 --set train.max_steps=1";
    project.train("run", &format!("{flags} --set train.mode=local_sgd")).succeeds();
    let after = &project.weights("run")["logit.0.weight"];
    assert!(before.iter().zip(after).all(|(a, b)| (f64::from(a - b).abs() - LR).abs() < 1e-5));
}
