//! Requests stay together through an epoch, and each row still comes once.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;

use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use xdl_batch::id;
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;

use crate::{Encoder, Feed, Order, Plan, PreparedBatch, Purpose, list_files};

const ROWS: u64 = 90_000;
const FILES: u64 = 3;
const WINDOWS: u64 = 6;
const BATCH_ROWS: usize = 500;
const ORDER: Order = Order { batch_size: BATCH_ROWS, shuffle_seed: Some(3) };
const MODEL: &str = "sparse = { row = {}, user = {}, seen = {} }\ntasks.click = {}\n\
    layers.logit = { type = 'mlp', inputs = ['row', 'user', 'seen'], output_units = 1 }\n\
    [data]\ntrain = 'x'\nbatch_size = 500\nrequest_column = 'request'\n";

/// Requests of 1 to 19 rows, two in each 20.
fn request_of(row: u64) -> u64 {
    2 * (row / 20) + u64::from(row % 20 > id::hash(row / 20) % 19)
}

fn scattered_user(row: u64) -> u64 {
    id::hash(request_of(row)) % 1000
}

fn seen_by(user: u64) -> Vec<u64> {
    (user..user + user % 5).collect()
}

struct Data {
    _folder: tempfile::TempDir,
    pool: Arc<Pool>,
    encoder: Arc<Encoder>,
    plan: Plan,
}

impl Data {
    fn new(request: impl Fn(u64) -> u64, user: impl Fn(u64) -> u64, keys: &str) -> Data {
        let folder = tempfile::tempdir().unwrap();
        for file in 0..FILES {
            let rows = file * ROWS / FILES..(file + 1) * ROWS / FILES;
            let column = |value: &dyn Fn(u64) -> u64| -> ArrayRef {
                Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| value(row) as i64)))
            };
            let seen = |row| Some(seen_by(user(row)).into_iter().map(|id| Some(id as i64)));
            let seen = ListArray::from_iter_primitive::<Int64Type, _, _>(rows.clone().map(seen));
            let rows = RecordBatch::try_from_iter([
                ("row", column(&|row| row)),
                ("request", column(&request)),
                ("user", column(&user)),
                ("seen", Arc::new(seen)),
                ("label", column(&|row| id::hash(row) % 2)),
            ])
            .unwrap();
            let file = File::create(folder.path().join(format!("{file}.parquet"))).unwrap();
            let properties = WriterProperties::builder().set_max_row_group_row_count(Some(7001));
            let mut writer =
                ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
            writer.write(&rows).unwrap();
            writer.close().unwrap();
        }
        let model = Model::parse(&format!("{MODEL}{keys}"), "model.toml".as_ref(), &[]).unwrap();
        let encoder = Arc::new(
            Encoder::new(Arc::new(model), Purpose::Train, &[], vec![1]).for_training_files(),
        );
        let pool = Arc::new(Pool::new(2, Isa::best()).unwrap());
        let files = list_files(&[folder.path().display().to_string()]).unwrap();
        let mut plan = Plan::new(&pool, &files, &encoder).unwrap();
        // As if the rows were wide.
        for span in &mut plan.spans {
            span.row_bytes = (64 << 20) * WINDOWS / ROWS;
        }
        plan.detect_sorting(&pool, &encoder);
        Data { _folder: folder, pool, encoder, plan }
    }

    fn feed(&self) -> Feed {
        Feed::new(self.pool.clone(), Arc::new(self.plan.clone()), self.encoder.clone(), ORDER, 1)
    }

    fn batches(&self) -> Vec<PreparedBatch> {
        let mut feed = self.feed();
        (0..feed.batches_per_epoch()).map(|number| feed.get(number, &[]).unwrap()).collect()
    }

    /// Each batch's rows, once it has checked what holds for any data.
    fn epoch(&self, user: impl Fn(u64) -> u64) -> Vec<Vec<u64>> {
        let batches = self.batches();
        for number in [37, 95, 179] {
            let resumed = self.feed().get(number as u64, &[]).unwrap();
            assert!(resumed.batch == batches[number].batch);
            assert!(resumed.shared == batches[number].shared);
        }
        for PreparedBatch { batch, shared, .. } in &batches {
            assert_eq!(batch.rows, BATCH_ROWS);
            for (at, &row) in batch.sparse[0].ids.iter().enumerate() {
                let sample = match shared {
                    Some(shared) if shared.sparse[2] => shared.groups[at] as usize,
                    _ => at,
                };
                let seen = &batch.sparse[2];
                assert_eq!(seen.ids[seen.span(sample..sample + 1)], seen_by(user(row)));
            }
        }
        let epoch = rows_of(&batches);
        let mut all = epoch.concat();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..ROWS));
        epoch
    }
}

fn rows_of(batches: &[PreparedBatch]) -> Vec<Vec<u64>> {
    batches.iter().map(|prepared| prepared.batch.sparse[0].ids.clone()).collect()
}

/// How many runs of one request the batches have, for each request.
fn runs_for_each_request(epoch: &[Vec<u64>]) -> f64 {
    let runs = |rows: &Vec<u64>| rows.chunk_by(|&a, &b| request_of(a) == request_of(b)).count();
    epoch.iter().map(runs).sum::<usize>() as f64 / (ROWS / 10) as f64
}

/// The length of the longest run of rows that were adjacent in the files.
fn longest_run(epoch: &[Vec<u64>]) -> usize {
    let runs = epoch.iter().flat_map(|rows| rows.chunk_by(|a, b| a + 1 == *b));
    runs.map(<[_]>::len).max().unwrap()
}

#[test]
fn requests_are_shuffled_whole_and_are_no_sign_of_sorting() {
    let data = Data::new(request_of, scattered_user, "");
    assert_eq!(data.plan.mixing.passes, 1);
    let epoch = data.epoch(scattered_user);
    assert!(runs_for_each_request(&epoch) < 1.05);
    assert!(longest_run(&epoch) < 60);
    for rows in &epoch {
        assert_eq!(rows.iter().map(|row| row * FILES / ROWS).collect::<HashSet<_>>().len(), 3);
    }
    for prepared in data.batches() {
        assert_eq!(prepared.shared.unwrap().sparse, [false, true, true]);
    }
}

#[test]
fn the_requests_of_a_user_are_spread_over_the_windows_and_mostly_stay_whole() {
    let user = |row| row / 400;
    let data = Data::new(request_of, user, "");
    assert_eq!(data.plan.mixing.passes, WINDOWS);
    let epoch = data.epoch(user);
    assert!(runs_for_each_request(&epoch) < 1.6);
    for window in epoch.chunks(epoch.len() / WINDOWS as usize) {
        let users: HashSet<_> = window.concat().into_iter().map(user).collect();
        assert!(users.len() > 215, "{}", users.len());
    }
}

#[test]
fn a_column_with_long_runs_does_not_defeat_the_shuffle() {
    let user = |row| id::hash(row) % 1000;
    assert!(longest_run(&Data::new(|_| 7, user, "").epoch(user)) < 5);
    assert!(longest_run(&Data::new(|row| row / 320, user, "").epoch(user)) <= 96);
}

#[test]
fn the_other_rows_keep_their_batches_when_a_followed_file_has_gone() {
    let mut data = Data::new(request_of, scattered_user, "follow = true");
    let mut epoch = data.epoch(scattered_user);
    assert!(runs_for_each_request(&epoch) < 1.1);
    data.plan.files[1].is_gone = true;
    for rows in &mut epoch {
        rows.retain(|row| row * FILES / ROWS != 1);
    }
    assert!(rows_of(&data.batches()) == epoch);
}
