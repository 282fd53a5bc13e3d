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

#[test]
fn a_setting_that_changes_what_weights_mean_is_refused_until_they_are_reset() {
    let project = Project::new();
    let model = r#"
        data = { train = "train", batch_size = 100 }
        dense = { price = { scale = 0.1 }, cost = { column = "price" } }
        tasks.click = {}
        [sparse]
        user = { dim = 2 }
        item = { dim = 2 }
        seen = { share = "item" }
        both = { dim = 2, cross = ["user", "item"] }
        [layers]
        bend = { type = "mlp", inputs = ["cost"], units = [2] }
        mix = { type = "add", fields = ["user", "bend"] }
        logit = { type = "mlp", inputs = ["price", "item", "seen", "both", "mix"], units = [3], output_units = 1 }
        "#;
    fs::write(project.path("model.toml"), model).unwrap();
    project.train("old", "").succeeds();
    let cases = [
        ("dense.price.scale=1", "price"),
        ("dense.price.offset=1", "price"),
        ("dense.price.transform=log1p", "price"),
        ("dense.price.default=-1", "price"),
        ("dense.cost.scale=2", "cost"),
        ("sparse.seen.pool=mean", "seen"),
        ("sparse.seen.share=user", "seen"),
        ("sparse.seen.boundaries=[0]", "seen"),
        ("sparse.item.weight_column=price", "item"),
        ("sparse.both.cross=['item','user']", "both"),
        ("layers.bend.activation=tanh", "bend"),
        ("layers.mix.type=multiply", "mix"),
        ("tasks.click.loss=mse", "logit.output"),
    ];
    let still = "--init-from old --set optimizer.dense.lr=0 --set optimizer.sparse.lr=0 --set train.max_steps=1";
    for (run, (setting, reset)) in cases.into_iter().enumerate() {
        let flags = format!("{still} --set \"{setting}\"");
        let key = setting.split('=').next().unwrap();
        project.train(&run.to_string(), &flags).exits(2, key).exits(2, &format!("--reset {reset}"));
        let more = if reset == "item" { "--reset both" } else { "" };
        project.train(&run.to_string(), &format!("{flags} --reset {reset} {more}")).succeeds();
    }
    let mut want = project.weights("old").remove("logit.0.weight").unwrap();
    want.iter_mut().step_by(9).for_each(|of_price| *of_price = 0.0);
    assert_eq!(project.weights("0")["logit.0.weight"], want);

    // A column that has only been renamed is the same feature.
    let mut rows = clicks(100, 1);
    rows[0].0 = "customer";
    project.write("renamed.parquet", rows);
    let renamed = "--set data.train=renamed.parquet --set sparse.user.column=customer";
    project.train("renamed", &format!("{still} {renamed}")).exits(0, "dropped: nothing");
}
