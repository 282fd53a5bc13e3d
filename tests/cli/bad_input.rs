//! Bad data, and what the programs say of it.

use std::fs;

use arrow_array::types::Int64Type;
use arrow_array::{Float32Array, Float64Array, ListArray, StringArray, TimestampSecondArray};

use crate::harness::*;

fn one_bad(good: f32, bad: f32, rows: usize, at: usize) -> Float32Array {
    Float32Array::from_iter_values((0..rows).map(|row| if row == at { bad } else { good }))
}

#[test]
fn what_schemas_and_first_rows_show_is_refused_before_training() {
    let project = Project::new();
    let long =
        ListArray::from_iter_primitive::<Int64Type, _, _>([None, Some(vec![Some(1); 100_001])]);
    let mut renamed = clicks(2, 1);
    renamed[2].0 = "Seen";
    let cases = [
        (
            renamed,
            "sparse.seen: column \"seen\" is not in",
            "the file has \"Seen\"; for a column that only some files have, set `optional = true`",
        ),
        (
            with(clicks(2, 1), "user", TimestampSecondArray::from(vec![1, 2])),
            "column \"user\" of",
            "boundaries",
        ),
        (
            with(clicks(2, 1), "user", Float64Array::from(vec![1.0, 1.5])),
            "row 1 (counting from 0): 1.5 is not a whole number",
            "boundaries",
        ),
        (
            with(clicks(2, 1), "user", one_bad(1.0, 16_777_217.0, 2, 0)),
            "too large for Float32",
            "write ids as integers",
        ),
        (
            with(clicks(2, 1), "price", StringArray::from(vec!["1.5", "cheap"])),
            "the string \"cheap\" is not a number",
            "[sparse]",
        ),
        (
            with(clicks(2, 1), "price", one_bad(1.0, f32::INFINITY, 2, 1)),
            "holds an infinity",
            "model.toml:13",
        ),
        (
            with(clicks(2, 1), "label", one_bad(1.0, -1.0, 2, 1)),
            "row 1 (counting from 0): the label -1 is outside",
            "0 for a negative",
        ),
        (with(clicks(2, 1), "seen", long), "has 100001 ids", "max_length"),
    ];
    for (columns, says, help) in cases {
        let mut reordered = columns;
        reordered.rotate_left(1);
        project.write("train/z.parquet", reordered);
        project.train("run", "").exits(1, says).exits(1, help).exits(1, "z.parquet");
        assert!(!project.path("run").exists());
    }
    fs::remove_file(project.path("train/z.parquet")).unwrap();
    project.train("run", "--set tasks.click.label=labels").exits(2, "the file has \"label\"");
    project.train("run", "--set data.train=trian").exits(1, "trian: no such file or folder");
    project
        .train("run", "--set data.train=hdfs://lab/train")
        .exits(1, "is not a store that xdl knows");
    project.train("train/run", "").exits(2, "would be read as data");
    project
        .run("xdl check --model model.toml --set layers.logit.l2_normalize=true")
        .exits(0, "cannot take every value");
    project.train("run", "--set data.holdout=0.00001").exits(2, "none to evaluate on");
    project.run("xdl check --model model.toml --set dense.price.scale=1e6 --set layers.logit.activation=relu").exits(0, "a `transform` or a `scale`");
    project
        .run("xdl check --model model.toml --set 'dense.price={column=\"prize\", optional=true}'")
        .exits(0, "no file has the optional column \"prize\"");
    project.train("run", "--threads 0").exits(2, "--threads");
    project.run("xdl-train --model absent.toml").exits(2, "absent.toml");
    project.write("empty.parquet", clicks(0, 1));
    project.train("run", "--set data.train=empty.parquet").exits(1, "the files hold no rows");
}

#[test]
fn a_bad_row_deep_in_the_data_loses_nothing_and_the_mended_file_resumes() {
    let project = Project::new();
    // Long enough that the bad row is not in the first window.
    let columns = clicks(300_000, 5);
    project.write(
        "train/d.parquet",
        with(columns.clone(), "label", one_bad(0.0, 2.0, 300_000, 299_999)),
    );
    let flags =
        "--set data.shuffle=false --set data.batch_size=5000 --set 'layers.logit.units=[4]'";
    project.train("run", flags).exits(1, "d.parquet, row 299999 (counting from 0): the label 2");
    let steps = project.summary("run")["steps"].as_u64().unwrap();
    project.write("train/d.parquet", with(columns, "label", one_bad(0.0, 1.0, 300_000, 299_999)));
    project.train("run", flags).exits(0, &format!("resuming at step {steps}"));
    assert_eq!(project.summary("run")["samples"], TRAIN_ROWS + 300_000);
}

#[test]
fn a_cut_or_damaged_file_is_named_and_never_crashes() {
    let project = Project::new();
    let (file, mut rng) = (project.path("train/b.parquet"), fastrand::Rng::with_seed(1));
    let whole = fs::read(&file).unwrap();
    for bytes in [&whole[..whole.len() / 2], b"", b"user,item\n1,2\n"] {
        fs::write(&file, bytes).unwrap();
        project.train("run", "").exits(1, "b.parquet: cannot be read as Parquet");
    }
    let mut refused = 0;
    for _ in 0..60 {
        let (mut bytes, at) = (whole.clone(), rng.usize(4..whole.len() - 40));
        bytes[at..at + 32].fill_with(|| rng.u8(..));
        fs::write(&file, bytes).unwrap();
        // Without page checksums, some damage is just other numbers.
        let outcome = project.run("xdl check --model model.toml");
        if outcome.code != Some(0) {
            outcome.exits(1, "b.parquet");
            refused += 1;
        }
    }
    assert!(refused > 10, "{refused}");
}
