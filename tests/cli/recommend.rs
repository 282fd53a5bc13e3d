//! `xdl recommend` and the library's `Recommender`, against a sort of what `xdl predict` gives every pair.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use xdl::{Recommender, Top};

use crate::harness::{Columns, Project, read};

const ITEMS: i64 = 30;
const NEXT_ITEM: &str = r#"
[data]
train = "walks.parquet"
batch_size = 16

[sparse]
item = { dim = 8 }
seen = { share = "item", pool = "none", max_length = 3 }

[layers]
states = { type = "sasrec", inputs = ["seen"], depth = 1, heads = 1 }

[tasks.click]
loss = "next_item"
query = "states"
candidate = "item"
"#;

fn lists(rows: impl IntoIterator<Item = Vec<i64>>) -> ArrayRef {
    let rows = rows.into_iter().map(|row| Some(row.into_iter().map(Some)));
    Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(rows))
}

fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn histories() -> Vec<Vec<i64>> {
    vec![vec![3], vec![1, 2, 3, 4, 5, 6, 7], vec![9, 99, 8]]
}

fn users() -> Columns {
    vec![
        ("user", integers([8, 16, 24])),
        ("seen", lists(histories())),
        ("price", integers([1, 2, 3])),
    ]
}

/// With the run `next`, and with [`users`] in `users.parquet`.
fn trained() -> Project {
    let project = Project::new();
    let walk = |start: i64| (start..start + 4).map(|item| item % ITEMS).collect();
    let items = integers((0..200).map(|start| (start + 4) % ITEMS));
    project.write("walks.parquet", vec![("item", items), ("seen", lists((0..200).map(walk)))]);
    project.write("users.parquet", users());
    std::fs::write(project.path("next.toml"), NEXT_ITEM).unwrap();
    project.run("xdl-train --model next.toml --output next").succeeds();
    project
}

/// The `candidates` for one of [`users`], by falling score.
fn sorted(project: &Project, run: &str, user: usize, candidates: &[i64]) -> Vec<(i64, f32)> {
    let copies = arrow_array::UInt32Array::from_value(user as u32, candidates.len());
    let copy = |(name, values)| (name, arrow_select::take::take(&values, &copies, None).unwrap());
    let mut pairs: Columns = users().into_iter().map(copy).collect();
    pairs.push(("item", integers(candidates.iter().copied())));
    project.write("pairs.parquet", pairs);
    let scores = project.scores(run, "pairs.parquet");
    let mut scored: Vec<_> = candidates.iter().copied().zip(scores).collect();
    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    scored
}

fn list_of(rows: &RecordBatch, row: usize) -> Vec<(i64, f32)> {
    let items = rows["items"].as_list::<i32>().value(row);
    let scores = rows["scores"].as_list::<i32>().value(row);
    let items = items.as_primitive::<Int64Type>().values().iter().copied();
    items.zip(scores.as_primitive::<Float32Type>().values().iter().copied()).collect()
}

#[track_caller]
fn assert_close(found: &[(i64, f32)], wanted: &[(i64, f32)]) {
    let is_close = |(a, b): (&(i64, f32), &(i64, f32))| a.0 == b.0 && (a.1 - b.1).abs() < 1e-5;
    let all_close = found.iter().zip(wanted).all(is_close);
    assert!(found.len() == wanted.len() && all_close, "{found:?} {wanted:?}");
}

fn recommended(project: &Project, flags: &str) -> RecordBatch {
    let line = "xdl recommend --checkpoint next --data users.parquet --output top.parquet";
    project.run(&format!("{line} {flags}")).succeeds();
    read(&project.path("top.parquet")).remove(0)
}

#[test]
fn the_command_and_the_library_give_the_best_unseen_items() {
    let project = trained();
    let written = recommended(&project, "--top 5 --keep user --threads 3");
    assert_eq!(&written["user"], &users()[0].1);
    let everything = recommended(&project, "--top 1000 --keep-seen");
    let recommender = Recommender::builder(project.path("next")).threads(1).load().unwrap();
    let rows = RecordBatch::try_from_iter(users()).unwrap();
    let returned = recommender.recommend(&rows, &Top::new(5)).unwrap();
    let top = Top::new(5).filter("item", [3, 4, 10, 11, 12]).exclude(integers([11, 500]));
    let narrowed = recommender.recommend(&rows, &top).unwrap();
    for (user, history) in histories().iter().enumerate() {
        let mut wanted = sorted(&project, "next", user, &Vec::from_iter(0..ITEMS));
        assert_close(&list_of(&everything, user), &wanted);
        wanted.retain(|(item, _)| !history.contains(item));
        assert_close(&list_of(&written, user), &wanted[..5]);
        assert_eq!(list_of(&returned, user), list_of(&written, user));
        wanted.retain(|(item, _)| [3, 4, 10, 12].contains(item));
        assert_close(&list_of(&narrowed, user), &wanted);
    }
}

#[test]
fn a_ranking_model_orders_the_best_candidates() {
    let project = trained();
    project.train("ranker", "").succeeds();
    let candidates = recommended(&project, "--top 12");
    let written = recommended(&project, "--top 4 --rank ranker --candidates 12");
    let builder = Recommender::builder(project.path("next")).rank(project.path("ranker"));
    let recommender = builder.candidates(12).load().unwrap();
    let rows = RecordBatch::try_from_iter(users()).unwrap();
    let returned = recommender.recommend(&rows, &Top::new(4)).unwrap();
    for user in 0..3 {
        let items: Vec<_> = list_of(&candidates, user).iter().map(|own| own.0).collect();
        assert_eq!(list_of(&written, user), sorted(&project, "ranker", user, &items)[..4]);
        assert_eq!(list_of(&returned, user), list_of(&written, user));
    }
}

#[test]
fn a_mistake_in_recommending_is_named_and_writes_nothing() {
    let project = trained();
    project.train("ranker", "").succeeds();
    project.write("misspelt.parquet", vec![("sen", lists(histories()))]);
    project.write("histories.parquet", vec![("seen", lists(histories()))]);
    for (flags, code, says) in [
        ("next --data misspelt.parquet", 1, "rename \"sen\" to \"seen\""),
        ("next --data users.parquet --top 0", 2, "--top"),
        ("next --data users.parquet --filter colour=red", 2, "no column \"colour\""),
        ("next --data users.parquet --filter item", 2, "genre=Comedy,Drama"),
        ("next --data users.parquet --candidates 5", 2, "--rank"),
        ("next --data users.parquet --keep nobody", 1, "nobody"),
        ("next --data users.parquet --rank ranker --rank-task buy", 2, "[\"click\"]"),
        ("next --data histories.parquet --rank ranker", 1, "ranking model's input"),
        ("ranker --data users.parquet", 2, "no task that retrieves items"),
    ] {
        let line = format!("xdl recommend --output top.parquet --checkpoint {flags}");
        project.run(&line).exits(code, says);
        assert!(!project.path("top.parquet").exists());
    }
}
