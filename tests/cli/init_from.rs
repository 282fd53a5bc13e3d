//! `--init-from` and `--reset`.

use std::fs;

use crate::harness::*;

fn assert_close(got: &[f32], want: &[f32]) {
    assert!(got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() < 1e-6));
}

#[test]
fn two_days_as_two_runs_give_the_weights_of_one_run_over_both() {
    let project = Project::new();
    fs::remove_file(project.path("train/c.parquet")).unwrap();
    let model = "--workers 2 --set data.shuffle=false --set sparse.user.admit_after=30 --set sparse.user.expire_after_steps=3";
    project.train("both", model).succeeds();
    project
        .train("monday", &format!("{model} --set data.train=train/a.parquet --servers 2"))
        .succeeds();
    let tuesday =
        format!("{model} --set data.train=train/b.parquet --init-from monday --servers 3");
    project
        .train("tuesday", &format!("{tuesday} --set train.max_steps=1"))
        .exits(0, "starting at step 6 from");
    assert_eq!(project.summary("tuesday")["steps"], 7);
    fs::rename(project.path("monday"), project.path("gone")).unwrap();
    project.train("tuesday", &tuesday).succeeds();
    assert!(project.weights("tuesday") == project.weights("both"));
    let summary = project.summary("tuesday");
    assert!(
        summary["steps"] == 10
            && summary["samples"] == 800
            && summary["origin"]["dropped"] == serde_json::json!([])
    );
    project.train("tuesday", &tuesday.replace("monday", "both")).exits(2, "train.init_from");
}

#[test]
fn a_new_feature_starts_with_zero_weights_in_every_kind_of_layer() {
    let project = Project::new();
    let model = |more: &str, keys: &str, declared: &str| {
        let text = format!(
            r#"
            data = {{ train = "train", batch_size = 100 }}
            sparse = {{ user = {{ dim = 4 }}, item = {{ dim = 4 }}, seen = {{ share = "item", pool = "none" }} }}
            {declared}
            tasks.click = {{}}
            [layers]
            interest = {{ type = "din_attention", query = [{more} "item"], keys = [{keys} "seen"], units = [8] }}
            dots = {{ type = "dot_interaction", fields = ["user", {more} "item"] }}
            cross = {{ type = "cross_net", inputs = ["user", {more} "interest"], rank = 3 }}
            logit = {{ type = "mlp", inputs = [{more} "cross", "dots"], units = [9], batch_norm = true, output_units = 1 }}
            "#
        );
        fs::write(project.path("model.toml"), text).unwrap();
    };
    model("", "", "");
    project.train("old", "").succeeds();
    model("\"bend\",", "\"bends\",", "dense.price = {}");
    let new = "--set 'layers.bend={type=\"mlp\", inputs=[\"price\"], units=[4], activation=\"tanh\"}' \
        --set 'layers.bends={type=\"mlp\", inputs=[\"seen\"], units=[4], activation=\"tanh\"}' --init-from old";
    let checked = project.run(&format!("xdl check --model model.toml {new}")).succeeds();
    assert!(
        checked.stdout.contains("dropped: nothing") && checked.stdout.contains("for bend.0"),
        "{}",
        checked.stdout
    );
    // One step that learns nothing still moves the running statistics, so both take it.
    let still = "--set optimizer.dense.lr=0 --set optimizer.sparse.lr=0 --set train.max_steps=1";
    project.train("new", &format!("{new} {still} --servers 2")).succeeds();
    project.train("learning", new).succeeds();
    assert!(project.weights("learning")["logit.0.weight"][..4].iter().all(|weight| *weight != 0.0));
    model("", "", "");
    project.train("same", &format!("--init-from old {still}")).succeeds();
    assert_close(&project.scores("new", "test.parquet"), &project.scores("same", "test.parquet"));
}

#[test]
fn stored_weights_are_dropped_only_by_name() {
    let project = Project::new();
    project.train("old", "").succeeds();
    let (old, still) = (
        project.weights("old"),
        "--init-from old --set optimizer.dense.lr=0 --set optimizer.sparse.lr=0",
    );
    let wider = format!("{still} --set sparse.user.dim=6");
    project.train("a", &wider).exits(2, "drop that with --reset user");
    project.train("a", &format!("{wider} --reset usr")).exits(2, "did you mean \"user\"");
    project
        .train("a", &format!("{wider} --reset 'us*'"))
        .exits(0, "dropped: table user; logit.0.weight for user");
    let new = project.weights("a");
    assert!(new["item"] == old["item"] && new["user"].len() == 50 * 6);
    assert!(
        new["logit.0.weight"][..6] == [0.0; 6]
            && new["logit.0.weight"][6..15] == old["logit.0.weight"][4..13]
    );

    let smaller = format!("{still} --set layers.logit.units=[80,7]");
    project.train("b", &smaller).exits(2, "--reset logit.1");
    project
        .train(
            "b",
            &format!("{smaller} --reset logit.1 --reset logit.output --set tables.precision=f16"),
        )
        .succeeds();
    assert_eq!(project.weights("b")["logit.0.weight"], old["logit.0.weight"]);
    project
        .train("c", &format!("{still} --set optimizer.sparse.type=adam"))
        .exits(0, "dropped: optimiser state of table item; optimiser state of table user");
    assert_eq!(project.weights("c")["user"], old["user"]);

    project.train("d", "--init-from old --reset price").exits(2, "has no weights of its own");
    project.train("d", "--init-from old --set sparse.user.boundaries=[9]").exits(2, "--reset user");
    project
        .train("d", "--set tables.frozen=true --set sparse.user.max_rows=9")
        .exits(2, "freezes it");
    project.train("d", "--reset user").exits(2, "there is no `init_from`");
    project.train("d", "--init-from nowhere").exits(1, "nowhere");
    project.train("half", "--set checkpoint.every_steps=10").succeeds();
    fs::remove_dir_all(project.step_folders("half").pop().unwrap()).unwrap();
    fs::remove_file(project.path("half/summary.json")).unwrap();
    project.train("d", "--init-from half").exits(2, "has not finished");
    project.train("d", "--init-from half/checkpoints/step-000000000020").succeeds();
}
