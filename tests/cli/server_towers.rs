//! Networks on the model servers.

use std::collections::BTreeSet;
use std::fs;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{Int64Array, ListArray};

use crate::harness::*;
use crate::members::*;

/// Items below 0 have no content.
const TOWER: &str = r#"
data = { train = "train", eval = "test.parquet", batch_size = 100, shuffle = false }
sparse = { user = { dim = 4 }, item = { server_tower = "photo" }, seen = { share = "item", pool = "none" } }
server_towers.photo = { content = "content.parquet", id = "id", vector = "pixels", units = [9, 4], activation = "prelu" }
layers.interest = { type = "din_attention", query = ["item"], keys = ["seen"], units = [8] }
layers.logit = { type = "mlp", inputs = ["user", "item", "interest"], units = [8], output_units = 1 }
tasks.click = {}
optimizer.dense = { type = "adam", lr = 0.01 }
"#;

/// It shows whether the id is even, which the label follows.
fn pixels(ids: impl IntoIterator<Item = i64>) -> ListArray {
    let vector =
        |id: i64| [2, 3, 7].map(|base| Some(id.rem_euclid(base) as f32 / (base - 1) as f32));
    ListArray::from_iter_primitive::<Float32Type, _, _>(ids.into_iter().map(|id| Some(vector(id))))
}

fn content(ids: impl IntoIterator<Item = i64> + Clone) -> Columns {
    with(with(Vec::new(), "id", Int64Array::from_iter_values(ids.clone())), "pixels", pixels(ids))
}

fn project() -> Project {
    let project = Project::new();
    fs::write(project.path("model.toml"), TOWER).unwrap();
    project.write("content.parquet", content(0..20));
    project
}

fn items(columns: &Columns) -> Vec<i64> {
    columns[1].1.as_primitive::<Int64Type>().values().to_vec()
}

/// The reference is the same network as a layer of the workers', with the content in each row. A
/// parameter starts as a function of its name, so the layer takes the tower's.
#[test]
fn a_tower_learns_what_the_same_layers_learn_in_one_process() {
    let (project, rows) = (Project::empty(), clicks(2_000, 1));
    let ids: Vec<_> = items(&rows).iter().map(|item| item + 20).collect();
    let rows = with(with(rows, "pixels", pixels(ids.clone())), "item", Int64Array::from(ids));
    project.write("rows.parquet", rows);
    project.write("content.parquet", content(0..40));
    let common = r#"data = { train = "rows.parquet", shuffle = false, batch_size = 50 }
        tasks.click = {}
        optimizer.average_steps = 0
        optimizer.dense = { type = "momentum", lr = 0.1 }"#;
    let logit = |input| {
        format!("layers.logit = {{ type = 'mlp', inputs = ['{input}'], output_units = 1 }}")
    };
    let layers = "units = [9, 4], activation = 'tanh'";
    let tower = format!(
        "{common}\n{}\nsparse.item.server_tower = 'photo'
        server_towers.photo = {{ content = 'content.parquet', id = 'id', vector = 'pixels', {layers} }}",
        logit("item")
    );
    let plain = format!(
        "{common}\n{}\ndense.pixels = {{}}
        layers.'server_towers.photo' = {{ type = 'mlp', inputs = ['pixels'], {layers} }}",
        logit("server_towers.photo")
    );
    fs::write(project.path("model.toml"), plain).unwrap();
    project.train("plain", "--set data.batch_size=100").succeeds();
    fs::write(project.path("model.toml"), tower).unwrap();
    for (run, flags) in
        [("alone", "--set data.batch_size=100"), ("cluster", "--workers 2 --servers 3")]
    {
        project.train(run, flags).succeeds();
        let (want, got) = (project.weights("plain"), project.weights(run));
        assert!(
            want.keys().eq(got.keys())
                && want.contains_key("server_towers.photo.0.weight:momentum_buffer")
        );
        for (name, want) in want {
            assert!(
                want.iter().zip(&got[&name]).all(|(a, b)| (a - b).abs() < 1e-5),
                "{run}: {name}"
            );
        }
    }
}

#[test]
fn a_tower_runs_once_for_each_distinct_id_of_a_step() {
    let (project, rows) = (project(), clicks(400, 1));
    let flags = "--workers 2 --servers 2 --set data.train=rows.parquet --set data.eval=[] --set data.batch_size=10";
    let alone = "--set layers.interest.keys=item2 --set 'sparse.item2={column=\"item\", share=\"item\", pool=\"none\"}'";
    fs::write(
        project.path("model.toml"),
        TOWER.replace(r#", seen = { share = "item", pool = "none" }"#, ""),
    )
    .unwrap();
    project.write("rows.parquet", rows.clone());
    project.train("run", &format!("{flags} {alone}")).succeeds();
    let distinct = |rows_at_a_time: usize, has_content: bool| -> usize {
        let items = items(&rows);
        let own = |ids: &[i64]| {
            ids.iter().filter(|&&id| (id >= 0) == has_content).collect::<BTreeSet<_>>().len()
        };
        items.chunks(rows_at_a_time).map(own).sum()
    };
    let counts = &project.summary("run")["server_towers"]["photo"];
    assert_eq!(counts["content_rows"], 20);
    assert_eq!(counts["runs"], distinct(20, true));
    assert_eq!(counts["ids_without_content"], distinct(10, false));
}

#[test]
fn towers_end_at_the_same_bits_through_a_lost_worker_and_a_lost_server() {
    let (project, flags) =
        (project(), format!("--workers 2 {LONG} --set checkpoint.every_steps=100"));
    let members = Members::new(&project, 2, &flags);
    let [first, server, worker, doomed] =
        [members.server(0), members.server(1), members.worker(0), members.worker(1)];
    project.wait_for_step(130);
    drop(server);
    let server = members.server(1);
    project.wait_for_step(300);
    drop(doomed);
    assert!(all_succeed([first, server, worker]).contains("replays"));
    project.assert_undisturbed(&format!("{flags} --servers 2"));
}

#[test]
fn two_towers_learn_the_same_with_one_worker_in_every_mode() {
    let project = project();
    let second = "server_towers.second = { content = 'content.parquet', id = 'id', vector = 'pixels', units = [4] }";
    let model = TOWER.replace(r#"share = "item""#, r#"server_tower = "second""#) + second;
    fs::write(project.path("model.toml"), model).unwrap();
    project.train("still", "--set optimizer.dense.lr=0").succeeds();
    project.train("alone", "").succeeds();
    let (first, want) = (project.weights("still"), project.weights("alone"));
    for mode in ["sync", "async", "local_sgd", "ako"] {
        project.train(mode, &format!("--servers 3 --set train.mode={mode}")).succeeds();
        let got = project.weights(mode);
        for name in ["server_towers.photo.0.weight", "server_towers.second.0.weight"] {
            let distance = |other: &[f32]| {
                other.iter().zip(&got[name]).fold(0.0, |most, (a, b)| (a - b).abs().max(most))
            };
            assert!(
                distance(&want[name]) < 1e-4 && distance(&first[name]) > 1e-2,
                "{mode}: {name}"
            );
        }
    }
    project.write("other.parquet", content(0..20));
    project.train("apart", "--set server_towers.second.content=other.parquet").succeeds();
    project
        .run("xdl export --checkpoint apart --output copy --content other.parquet")
        .exits(2, "--content photo=other.parquet");
    project
        .run("xdl export --checkpoint apart --output copy --content second=other.parquet")
        .succeeds();
}

#[test]
fn an_export_needs_no_content_and_takes_new_items() {
    let project = project();
    project.train("run", "--servers 2").succeeds();
    let known = project.scores("run", "test.parquet");
    // These have the content of the ids that are 42 less.
    let rows = clicks(555, 4);
    let renamed = items(&rows).into_iter().map(|item| if item < 0 { item } else { item + 42 });
    project.write("new.parquet", with(rows, "item", Int64Array::from_iter_values(renamed)));
    project.write("more.parquet", content(42..62));
    project.run("xdl export --checkpoint run --output old").succeeds();
    project.run("xdl export --checkpoint old --output new --content more.parquet").succeeds();
    fs::remove_file(project.path("content.parquet")).unwrap();
    assert_eq!(project.scores("old", "test.parquet"), known);
    assert_eq!(project.scores("new", "new.parquet"), known);
    assert_ne!(project.scores("old", "new.parquet"), known);
    project.run("xdl eval --checkpoint run --data test.parquet").exits(1, "content.parquet");
    project
        .run("xdl export --checkpoint old --output bad --content test.parquet")
        .exits(1, "test.parquet");
}

#[test]
fn bad_content_is_named_by_every_process() {
    let project = project();
    let short = ListArray::from_iter_primitive::<Float32Type, _, _>([
        Some(vec![Some(1.0); 3]),
        Some(vec![Some(1.0)]),
    ]);
    let holed = [[Some(1.0); 3], [Some(1.0), Some(f32::NAN), Some(1.0)]].map(Some);
    let holed = ListArray::from_iter_primitive::<Float32Type, _, _>(holed);
    for (rows, says) in [
        (with(content(0..2), "pixels", holed), "row 1 (counting from 0): its vector holds a NaN"),
        (content([1, 2, 1]), "row 2 (counting"),
        (with(content(0..2), "pixels", short), "row 1 (counting"),
    ] {
        project.write("content.parquet", rows);
        for flags in ["", "--servers 3"] {
            project
                .run(&format!("xdl-train --model model.toml {flags}"))
                .exits(1, "content.parquet")
                .exits(1, says);
        }
    }
}

#[test]
fn crossmedia_beats_its_frozen_towers_on_images_that_it_never_saw() {
    let project = Project::empty();
    let frozen =
        "--set server_towers.user_graph.frozen=true --set server_towers.ad_graph.frozen=true";
    let [trained, frozen] = [("trained", ""), ("frozen", frozen)].map(|(run, flags)| {
        project
            .run(&format!(
                "xdl-train --model {} --output {run} {flags}",
                shipped("models/crossmedia.toml")
            ))
            .succeeds();
        project.summary(run)["eval"]["click"]["auc"].as_f64().unwrap()
    });
    assert!(trained > frozen + 0.05, "{trained}, {frozen}");
}

#[test]
fn content_that_changes_under_a_checkpoint_is_refused_unless_it_is_named() {
    let project = project();
    project.train("run", "--servers 2 --set train.max_steps=5").succeeds();
    let known = project.scores("run", "test.parquet");
    project.write("content.parquet", content((0..20).rev()));
    assert_eq!(project.scores("run", "test.parquet"), known);
    project.train("run", "--servers 3 --set train.max_steps=6").exits(0, "resuming");

    let commands = [
        "xdl-train --model model.toml --output run --set train.max_steps=7",
        "xdl-train --model model.toml --output run --set train.max_steps=7 --servers 2",
        "xdl predict --checkpoint run --data test.parquet --output out.parquet",
        "xdl eval --checkpoint run --data test.parquet",
        "xdl export --checkpoint run --output copy",
        "xdl serve --checkpoint run --http 127.0.0.1:0 --grpc 127.0.0.1:0",
    ];
    let swapped = with(content(0..20), "pixels", pixels([1, 0].into_iter().chain(2..20)));
    for rows in [swapped, content(-20..20)] {
        project.write("content.parquet", rows);
        for command in commands {
            project.run(command).exits(1, "content.parquet has changed since");
        }
    }
    project.run("xdl export --checkpoint run --output copy --content content.parquet").succeeds();
    project.train("next", "--init-from run").succeeds();
    assert_eq!(project.summary("next")["server_towers"]["photo"]["content_rows"], 40);
    project
        .train("scaled", "--init-from run --set server_towers.photo.scale=2")
        .exits(2, "--reset server_towers.photo");
    project.write("content.parquet", content(0..20));
    project.train("run", "--set train.max_steps=7").exits(0, "resuming at step 6");
}

/// Adam's first step moves each weight by the learning rate.
#[test]
fn a_tower_that_was_frozen_begins_with_adams_first_step() {
    let project = project();
    project.train("frozen", "--set server_towers.photo.frozen=true").succeeds();
    let before = project.weights("frozen").remove("server_towers.photo.0.weight").unwrap();
    let flags = "--init-from frozen --set train.max_steps=1 --set optimizer.dense.eps=1e-14";
    for (run, way) in [("one", ""), ("many", "--workers 2 --servers 2 --set train.mode=async")] {
        project.train(run, &format!("{flags} {way}")).succeeds();
        let after = &project.weights(run)["server_towers.photo.0.weight"];
        assert!(
            before.iter().zip(after).all(|(a, b)| ((a - b).abs() - 0.01).abs() < 1e-5),
            "{run}"
        );
    }
}

#[test]
fn a_16_bit_wire_leaves_a_towers_outputs_whole() {
    let project = project();
    let model = r#"
        data = { train = "train", batch_size = 100 }
        sparse.item.server_tower = "photo"
        server_towers.photo = { content = "content.parquet", id = "id", vector = "pixels", offset = 1000, output_units = 1 }
        layers.logit = { type = "sum", inputs = ["item"] }
        tasks.click.loss = "mse"
        train.max_steps = 1
        "#;
    fs::write(project.path("model.toml"), model).unwrap();
    let [whole, halved] = ["f32", "bf16"].map(|wire| {
        project.train(wire, &format!("--servers 2 --set train.wire_precision={wire}")).succeeds();
        project.metrics(wire)[0]["loss"].as_f64().unwrap()
    });
    assert_eq!(whole, halved);
}
