//! Sorted rows come out of an epoch as mixed as shuffled ones, each of them once.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;

use crate::{Encoder, Feed, Order, Plan, Purpose, list_files};

const ROWS: i64 = 240_000;
const WINDOWS: usize = 12;
const MODEL: &str = "data.train = 'x'\nsparse = { row = {}, user = {} }\ntasks.click = {}\n\
    layers.logit = { type = 'mlp', inputs = ['row', 'user'], output_units = 1 }";

/// The plan of one row group, and the rows that each of its windows has in the second epoch.
fn windows(user: impl Fn(i64) -> i64, label: impl Fn(i64) -> bool) -> (Plan, Vec<Vec<i64>>) {
    let folder = tempfile::tempdir().unwrap();
    let column = |value: &dyn Fn(i64) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values((0..ROWS).map(value)))
    };
    let labels = column(&|row| label(row).into());
    let columns = [("row", column(&|row| row)), ("user", column(&user)), ("label", labels)];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let file = File::create(folder.path().join("a.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), None).unwrap();
    writer.write(&rows).and_then(|()| writer.close()).unwrap();

    let model = Arc::new(Model::parse(MODEL, "model.toml".as_ref(), &[]).unwrap());
    let encoder = Arc::new(Encoder::new(model, Purpose::Train, &[], vec![1]));
    let pool = Arc::new(Pool::new(2, Isa::best()).unwrap());
    let files = list_files(&[folder.path().display().to_string()]).unwrap();
    let mut plan = Plan::new(&pool, &files, &encoder).unwrap();
    // As if the rows were wide.
    plan.spans[0].row_bytes = (64 << 20) * WINDOWS as u64 / ROWS as u64;
    plan.detect_sorting(&pool, &encoder);

    let order = Order { batch_size: 1000, shuffle_seed: Some(3) };
    let new_feed = || Feed::new(pool.clone(), Arc::new(plan.clone()), encoder.clone(), order, 2);
    let get = |feed: &mut Feed, number| feed.get(number, &[]).unwrap().batch.sparse.remove(0).ids;
    let mut feed = new_feed();
    let batches: Vec<_> = (240..480).map(|number| get(&mut feed, number)).collect();
    assert_eq!(get(&mut new_feed(), 240 + 137), batches[137], "a resumed run sees the same");
    let mut all = batches.concat();
    let windows = all.chunks(all.len() / WINDOWS);
    let windows = windows.map(|rows| rows.iter().map(|&row| row as i64).collect()).collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..ROWS as u64));
    (plan, windows)
}

fn scattered(row: i64) -> i64 {
    (xdl_batch::id::hash(row as u64) % 3000) as i64
}

fn assert_share(windows: &[Vec<i64>], holds: impl Fn(i64) -> bool, tolerance: f64) {
    let wanted = (0..ROWS).filter(|&row| holds(row)).count() as f64 / WINDOWS as f64;
    for rows in windows {
        let share = rows.iter().filter(|&&row| holds(row)).count() as f64 / wanted;
        assert!((share - 1.0).abs() < tolerance, "{share}");
    }
}

#[test]
fn each_window_has_rows_of_all_times_and_unsorted_rows_are_read_once() {
    let (plan, windows) = windows(scattered, |row| scattered(row + ROWS) < 900);
    assert_eq!((plan.mixing.passes, plan.strata().len()), (1, 1));
    for quarter in 0..4 {
        assert_share(&windows, |row| row * 4 / ROWS == quarter, 0.2);
    }
}

#[test]
fn each_window_has_its_share_of_a_rare_label_that_comes_last() {
    let labels: [fn(i64) -> bool; 2] = [|row| row >= ROWS - 2400, |row| row % 60_000 >= 58_000];
    for label in labels {
        assert_share(&windows(scattered, label).1, label, 0.03);
    }
}

#[test]
fn each_window_has_most_users_and_no_pattern_falls_into_step_with_the_passes() {
    let user = |row| row / 80;
    let label = |row| row % 4 == 0;
    let (_, windows) = windows(user, label);
    assert_share(&windows, label, 0.05);
    for rows in &windows {
        assert!(rows.iter().map(|&row| user(row)).collect::<HashSet<_>>().len() > 2950);
    }
}

#[test]
fn a_few_popular_ids_among_many_rare_ones_are_no_grouping() {
    let user = |row| if scattered(row) < 1500 { scattered(row) % 20 } else { row };
    assert_eq!(windows(user, |row| scattered(row + ROWS) < 900).0.mixing.passes, 1);
}
