//! A batch that shares features holds exactly the rows of the flat one.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{
    ArrayRef, Float32Array, Int64Array, ListArray, RecordBatch, StringArray, UInt32Array,
};
use arrow_schema::{DataType, TimeUnit};
use xdl_batch::{Batch, Dense, Random, Sparse};
use xdl_spec::Model;

use super::{BlockRows, gather};
use crate::{Encoder, PreparedBatch, Purpose};

const MODEL: &str = "
    data = { train = 'x', request_column = 'request' }
    tasks.click = {}
    [sparse]
    user = {}
    city = {}
    tags = { weight_column = 'weights' }
    seen = { pool = 'none' }
    seen_kinds = { pool = 'none' }
    item = {}
    user_city = { cross = ['user', 'city'] }
    user_item = { cross = ['user', 'item'] }
    absent = { optional = true }
    [dense]
    age = { shape = 1 }
    price = { shape = 1 }
    [layers.logit]
    type = 'mlp'
    inputs = ['user', 'city', 'tags', 'seen', 'seen_kinds', 'item', 'user_city', 'user_item', 'absent', 'age', 'price']
";

fn encoder() -> Encoder {
    let model = Model::parse(MODEL, "model.toml".as_ref(), &[]).unwrap();
    let place = |name| model.sparse.iter().position(|feature| feature.name == name).unwrap();
    let paired = [vec![place("seen"), place("seen_kinds")]];
    Encoder::new(Arc::new(model), Purpose::Train, &paired, vec![1]).for_training_files()
}

/// Every column's value is a function of a number for each row. `noise` gives, for a column's name,
/// the share of the rows whose number is not their request's.
fn rows(random: &mut Random, noise: impl Fn(&str) -> f32) -> RecordBatch {
    let mut requests = Vec::new();
    for request in 0..40 {
        requests.extend(vec![request; 1 + random.bits() as usize % 15]);
    }
    let salt = *random;
    let mut numbers = |name: &str| -> Vec<u64> {
        let number = |&request: &u64| {
            let is_odd = random.unit() < noise(name);
            if is_odd { random.bits() % 1000 } else { salt.fork(request).bits() % 1000 }
        };
        requests.iter().map(number).collect()
    };
    let id = |number: u64| (!number.is_multiple_of(7)).then_some(number as i64);
    let list = |number: u64, first: u64| id(number).map(|_| (first..first + number % 6).map(id));
    let lists = |lengths: &[u64], firsts: &[u64]| -> ArrayRef {
        let rows = lengths.iter().zip(firsts).map(|(&length, &first)| list(length, first));
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(rows))
    };
    let ids = |numbers: Vec<u64>| Arc::new(Int64Array::from_iter(numbers.into_iter().map(id)));
    let floats = |numbers: Vec<u64>| {
        Arc::new(Float32Array::from_iter(numbers.into_iter().map(|n| Some(id(n)? as f32))))
    };
    let tags = numbers("tags");
    let seen = numbers("seen");
    let weights = tags.iter().zip(numbers("weights")).map(|(&length, first)| {
        Some(list(length, first)?.map(|weight| Some((weight? % 3) as f32)))
    });
    let weights = ListArray::from_iter_primitive::<Float32Type, _, _>(weights);
    let cities = numbers("city").into_iter().map(|number| Some(format!("city {}", id(number)?)));
    let labels = Float32Array::from_iter_values(numbers("item").iter().map(|n| (n % 2) as f32));
    let columns: [(&str, ArrayRef); 11] = [
        ("user", ids(numbers("user"))),
        ("city", Arc::new(StringArray::from_iter(cities))),
        ("tags", lists(&tags, &tags)),
        ("weights", Arc::new(weights)),
        ("seen", lists(&seen, &seen)),
        ("seen_kinds", lists(&seen, &numbers("seen_kinds"))),
        ("item", Arc::new(Int64Array::from_iter_values(numbers("item").iter().map(|&n| n as i64)))),
        ("age", floats(numbers("age"))),
        ("price", floats(numbers("item"))),
        ("label", Arc::new(labels)),
        ("request", ids(requests.clone())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn only_items_differ(name: &str) -> f32 {
    f32::from(name == "item")
}

fn prepare(encoder: &Encoder, rows: &RecordBatch, block_rows: usize) -> PreparedBatch {
    let mut blocks = Vec::new();
    for first in (0..rows.num_rows()).step_by(block_rows) {
        let own = rows.slice(first, block_rows.min(rows.num_rows() - first));
        let flow = encoder.encode_requests(&own, &mut |block| {
            blocks.push(block);
            ControlFlow::Continue(())
        });
        assert!(flow.unwrap().is_continue());
    }
    let sources: Vec<_> =
        blocks.iter().map(|block| BlockRows { block, rows: 0..block.batch.rows }).collect();
    let mut prepared = PreparedBatch::default();
    prepared.shared = gather(encoder, &sources, &mut prepared.batch).unwrap();
    prepared.deduplicate(encoder, 0).unwrap();
    prepared
}

/// The batch with a sample of each feature for each row.
fn expanded(prepared: &PreparedBatch) -> Batch {
    let mut flat = prepared.batch.clone();
    let Some(shared) = &prepared.shared else { return flat };
    let samples = || shared.groups.iter().map(|&group| group as usize..group as usize + 1);
    for (sparse, _) in flat.sparse.iter_mut().zip(&shared.sparse).filter(|(_, is)| **is) {
        let once = std::mem::take::<Sparse>(sparse);
        assert_eq!(once.segments.len(), shared.group_count() + 1);
        for sample in samples() {
            sparse.append(&once, sample);
        }
    }
    for (dense, _) in flat.dense.iter_mut().zip(&shared.dense).filter(|(_, is)| **is) {
        let once = std::mem::take::<Dense>(dense);
        for sample in samples() {
            dense.append(&once, sample);
        }
    }
    flat
}

fn shared_names(encoder: &Encoder, prepared: &PreparedBatch) -> Vec<String> {
    let shared = prepared.shared.as_ref().unwrap();
    let sparse = encoder.model.sparse.iter().map(|own| &own.name).zip(&shared.sparse);
    let dense = encoder.model.dense.iter().map(|own| &own.name).zip(&shared.dense);
    sparse.chain(dense).filter(|(_, is)| **is).map(|(name, _)| name.clone()).collect()
}

#[test]
fn a_shared_batch_expands_to_the_flat_one_however_its_blocks_were_cut() {
    let encoder = encoder();
    let mut shared_batches = 0;
    for seed in 0..200 {
        let random = &mut Random::new(seed, "test");
        let noise = |name: &str| {
            let choice = Random::new(seed, name).bits() as usize % 6;
            only_items_differ(name).max([0.0, 0.0, 0.0, 0.01, 0.1, 0.9][choice])
        };
        let rows = rows(random, noise);
        let mut flat = PreparedBatch::default();
        flat.batch = encoder.encode(&rows).unwrap();
        flat.deduplicate(&encoder, 0).unwrap();

        let whole = prepare(&encoder, &rows, usize::MAX);
        assert_eq!(expanded(&whole), flat.batch, "seed {seed}");
        assert_eq!(whole.feature_ids(), flat.feature_ids());
        assert_eq!(whole.unique.tables, flat.unique.tables);
        for (table, features) in encoder.features_by_table.iter().enumerate() {
            let [ours, theirs] = [&whole, &flat].map(|own| {
                let mut counts = Vec::new();
                own.unique.count(&own.batch, own.shared.as_ref(), table, features, &mut counts);
                counts
            });
            assert_eq!(ours, theirs, "seed {seed}");
        }
        for block_rows in [1, 5, 70] {
            let cut = prepare(&encoder, &rows, block_rows);
            assert_eq!((&cut.batch, &cut.shared), (&whole.batch, &whole.shared), "seed {seed}");
        }
        shared_batches += usize::from(whole.shared.is_some());
    }
    assert!(shared_batches > 150, "{shared_batches}");
}

fn with(rows: &RecordBatch, name: &str, values: ArrayRef) -> RecordBatch {
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    let pick = |(own, old): (&String, &ArrayRef)| {
        (own.clone(), if own == name { values.clone() } else { old.clone() })
    };
    RecordBatch::try_from_iter(names.zip(rows.columns()).map(pick)).unwrap()
}

#[test]
fn a_rare_exception_splits_its_request_and_a_common_one_ends_its_features_sharing() {
    let encoder = encoder();
    let prepared = |noise: &dyn Fn(&str) -> f32| {
        let rows = rows(&mut Random::new(1, "test"), |name| only_items_differ(name) + noise(name));
        prepare(&encoder, &rows, 100)
    };
    let groups = |prepared: &PreparedBatch| prepared.shared.as_ref().unwrap().group_count();
    let all = ["user", "city", "tags", "seen", "seen_kinds", "user_city", "absent", "age"];
    let clean = prepared(&|_| 0.0);
    assert_eq!(shared_names(&encoder, &clean), all);

    let rare = prepared(&|name| if name == "city" { 0.01 } else { 0.0 });
    assert_eq!(shared_names(&encoder, &rare), all);
    assert!((1..12).contains(&(groups(&rare) - groups(&clean))));

    let common = prepared(&|name| f32::from(name == "seen_kinds"));
    let rest = ["user", "city", "tags", "user_city", "absent", "age"];
    assert_eq!(shared_names(&encoder, &common), rest);
    assert_eq!(groups(&common), groups(&clean));
}

#[test]
fn a_request_may_have_any_type_of_id_and_nulls_share_nothing() {
    let encoder = encoder();
    let rows = rows(&mut Random::new(1, "test"), only_items_differ);
    let wanted = prepare(&encoder, &rows, 100).shared;
    let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let time = DataType::Timestamp(TimeUnit::Millisecond, None);
    for kind in [DataType::Utf8, DataType::Float64, DataType::Decimal128(9, 2), dictionary, time] {
        let requests = arrow_cast::cast(&rows["request"], &kind).unwrap();
        assert_eq!(prepare(&encoder, &with(&rows, "request", requests), 100).shared, wanted);
    }
    let count = rows.num_rows();
    for requests in [UInt32Array::new_null(count), UInt32Array::from_iter_values(0..count as u32)] {
        assert_eq!(
            prepare(&encoder, &with(&rows, "request", Arc::new(requests)), 100).shared,
            None
        );
    }
    let fault = encoder.request_ids(&with(&rows, "request", rows["tags"].clone())).unwrap_err();
    assert_eq!((&*fault.key, &*fault.message), ("data.request_column", "holds lists"));
}

#[test]
fn a_bad_value_of_a_shared_feature_is_reported_at_its_own_row() {
    let encoder = encoder();
    let rows = rows(&mut Random::new(1, "test"), only_items_differ);
    let ages = (0..rows.num_rows()).map(|row| if row < 200 { 1.0 } else { f32::INFINITY });
    let rows = with(&rows, "age", Arc::new(Float32Array::from_iter_values(ages)));
    let fault = encoder.encode_requests(&rows, &mut |_| ControlFlow::Continue(())).unwrap_err();
    assert_eq!((&*fault.column, fault.row), ("age", Some(200)));
}
