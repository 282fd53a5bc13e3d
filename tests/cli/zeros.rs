//! Inputs that read as zeros are noticed, and limits are met before memory is.

use std::process::Command;
use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::{Float32Array, Int64Array, ListArray, StringArray};

use crate::harness::*;

#[test]
fn an_optional_column_under_another_spelling_is_refused_and_a_typo_is_named() {
    let project = Project::new();
    let optional = "--set dense.price.optional=true";
    let renamed = |name| {
        let mut columns = clicks(10, 9);
        columns[3].0 = name;
        project.write("train/d.parquet", columns);
    };
    renamed("Price");
    project.train("run", optional).exits(1, "d.parquet, which has \"Price\"");
    renamed("prise");
    project.train("run", optional).exits(0, "d.parquet, which has \"prise\"");
    renamed("PRICE");
    let predict = "xdl predict --checkpoint run --data train/d.parquet --output scores.parquet";
    project.run(predict).exits(1, "which has \"PRICE\"");
}

#[test]
fn an_id_is_unseen_if_it_has_no_row_whatever_its_weights() {
    let project = Project::new();
    let zeroed =
        "--set sparse.user.optimizer={type='\"ftrl\"',l1=1e9} --set sparse.user.init=zeros";
    for (run, way) in [("alone", ""), ("cluster", "--servers 2")] {
        project.train(run, &format!("{zeroed} {way}")).succeeds();
        assert!(project.weights(run)["user"].iter().all(|weight| *weight == 0.0));
        assert_eq!(project.summary(run)["features"]["user"]["unseen_share"], 0.0);
    }
    let users = StringArray::from_iter_values((0..50).map(|user| format!("u{user}")));
    project.write("other.parquet", with(clicks(50, 1), "user", users));
    for command in ["eval", "predict --output scores.parquet"] {
        let run = |data| project.run(&format!("xdl {command} --checkpoint alone --data {data}"));
        let said = run("other.parquet").exits(0, "100.0% of the ids of `user` are unseen").stderr;
        assert!(!said.contains("`item`") && !run("test.parquet").stderr.contains("unseen"));
    }
}

#[test]
fn a_table_that_admission_has_left_empty_is_named_and_one_that_must_stay_so_is_refused() {
    let project = Project::counting();
    project.write("data/a.parquet", numbered(0..50));
    project.train("run", "--set sparse.row.admit_after=2").exits(0, "the table `row` has no rows");
    let frozen = "--set 'sparse.row={frozen=true}'";
    project.train("frozen", frozen).exits(2, "is frozen, and has no rows");
}

#[test]
fn eval_takes_its_data_as_whole_unless_it_is_told_the_share() {
    let project = Project::new();
    let kept = "--set data.negatives_kept={label='\"click\"',train=0.5,eval=0.5}";
    project.train("run", kept).succeeds();
    let logloss = |flags: &str| {
        let line = format!("xdl eval --checkpoint run --data test.parquet --json {flags}");
        project.run(&line).succeeds().json()["click"]["logloss"].as_f64().unwrap()
    };
    let labels = clicks(555, 4).pop().unwrap().1;
    let labels = labels.as_any().downcast_ref::<Float32Array>().unwrap().values();
    let scores = project.scores("run", "test.parquet");
    let by_hand = |negative: f64| {
        let rows = scores.iter().zip(labels).map(|(&score, &label)| match label {
            0.0 => (negative, -(1.0 - f64::from(score)).ln()),
            _ => (1.0, -f64::from(score).ln()),
        });
        let sums =
            rows.fold([0.0; 2], |[all, sum], (weight, loss)| [all + weight, sum + weight * loss]);
        sums[1] / sums[0]
    };
    assert!((logloss("") - by_hand(1.0)).abs() < 1e-5);
    assert!((logloss("--negatives-kept 0.25") - by_hand(4.0)).abs() < 1e-5);
}

#[test]
fn a_batch_or_a_list_past_its_limit_is_refused_within_2_gib() {
    let project = Project::counting();
    let lists = |rows: usize, length: usize| {
        let list = || Some(std::iter::repeat_n(Some(0), length));
        ListArray::from_iter_primitive::<Int8Type, _, _>((0..rows).map(|_| list()))
    };
    let capped = |flags: &str| {
        let script =
            format!("ulimit -v 2097152; exec \"$0\" --model model.toml --threads 1 {flags}");
        let mut command = Command::new("sh");
        command
            .args(["-c", &script, env!("CARGO_BIN_EXE_xdl-train")])
            .current_dir(project.path(""));
        Running::start(command).wait()
    };
    let crossed = with(with(numbered(0..3100), "a", lists(3100, 300)), "b", lists(3100, 300));
    project.write("data/a.parquet", crossed);
    capped(r#"--set 'sparse.row={cross=["a","b"]}' --set data.batch_size=3100"#)
        .exits(1, "a batch has more than the limit");

    let labels = ("label", Arc::new(Int64Array::from(vec![1])) as _);
    project.write("data/a.parquet", with(vec![labels], "row", lists(1, (1 << 24) + 1)));
    capped("--set sparse.row.max_length=5").exits(1, "has a list of more than the limit");
}
