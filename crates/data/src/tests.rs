use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::builder::{Float64Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::*;
use arrow_schema::{DataType, Field};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use xdl_batch::{Batch, id};
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;

use crate::*;

fn encoder(features: &str, inputs: &str, paired: &[Vec<usize>]) -> Encoder {
    let text = format!(
        "data.train = '/unread'\ntasks.t = {{}}\nlayers.l = {{ type = 'mlp', inputs = [{inputs}] }}\n{features}"
    );
    Encoder::new(
        Arc::new(Model::parse(&text, Path::new("m.toml"), &[]).unwrap()),
        Purpose::Score,
        paired,
        vec![1],
    )
}

fn encode(encoder: &Encoder, columns: Vec<(&str, ArrayRef)>) -> Result<Batch, String> {
    encoder
        .encode(&RecordBatch::try_from_iter(columns).unwrap())
        .map_err(|fault| fault.in_file(&encoder.model, Path::new("f"), 0).to_string())
}

fn rows(sparse: &xdl_batch::Sparse) -> Vec<Vec<(i64, f32)>> {
    (0..sparse.segments.len() - 1)
        .map(|row| {
            sparse.span(row..row + 1).map(|at| (sparse.ids[at] as i64, sparse.value(at))).collect()
        })
        .collect()
}

/// The ids that a feature with these `keys` makes of the column `x`.
fn ids(keys: &str, x: impl Array + 'static) -> Vec<Vec<i64>> {
    let batch =
        encode(&encoder(&format!("sparse.x = {{ {keys} }}"), "'x'", &[]), vec![("x", Arc::new(x))])
            .unwrap();
    rows(&batch.sparse[0])
        .into_iter()
        .map(|row| row.into_iter().map(|(id, _)| id).collect())
        .collect()
}

fn lists(rows: &[Option<&[Option<i64>]>]) -> ListArray {
    ListArray::from_iter_primitive::<Int64Type, _, _>(rows.iter().map(|row| row.map(<[_]>::to_vec)))
}

#[test]
fn an_integer_is_one_id_in_every_type() {
    use DataType::*;
    let source = Int64Array::from(vec![Some(7), Some(-7), Some(0), None]);
    let dictionary = |values| Dictionary(Box::new(Int8), Box::new(values));
    for kind in [
        Int8,
        Int32,
        Int64,
        Float16,
        Float32,
        Float64,
        Utf8,
        LargeUtf8,
        Utf8View,
        Decimal128(9, 2),
        Decimal256(50, 0),
        dictionary(Utf8),
        dictionary(Int32),
    ] {
        assert_eq!(
            ids("", arrow_cast::cast(&source, &kind).unwrap()),
            [vec![7], vec![-7], vec![0], vec![]],
            "{kind}"
        );
    }
    assert_eq!(ids("", BooleanArray::from(vec![true, false])), [[1], [0]]);
    let edges = [0, -1, (1 << 24) + 1, (1 << 53) + 1, i64::MIN];
    assert_eq!(ids("", Int64Array::from(edges.to_vec())), edges.map(|id| [id]));
    assert_eq!(
        ids("", StringArray::from_iter_values(edges.map(|id| id.to_string()))),
        edges.map(|id| [id])
    );
    assert_eq!(ids("", UInt64Array::from(vec![u64::MAX, 1 << 63])), [[-1], [i64::MIN]]);
}

#[test]
fn other_strings_bytes_and_dates_are_hashed_and_blanks_are_no_id() {
    let hash = |text: &str| vec![id::of_bytes(text.as_bytes()) as i64];
    assert_eq!(
        ids("", StringArray::from(vec!["042", "", "né"])),
        [hash("042"), vec![], hash("né")]
    );
    assert_eq!(ids("", BinaryArray::from_vec(vec![b"042"])), [hash("042")]);
    assert_eq!(ids("", Date32Array::from(vec![19_782])), [hash("2024-02-29")]);
    assert_eq!(ids("", Date64Array::from(vec![19_782 * 86_400_000])), [hash("2024-02-29")]);
    assert_eq!(ids("", Float64Array::from(vec![f64::NAN])), [[0i64; 0]; 1]);
    assert_eq!(ids("", NullArray::new(2)), [[0i64; 0]; 2]);
    // A dictionary's unused values do no harm.
    assert_eq!(
        ids(
            "",
            DictionaryArray::<Int8Type>::new(
                vec![1].into(),
                Arc::new(Float32Array::from(vec![0.5, 3.0]))
            )
        ),
        [[3]]
    );
}

#[test]
fn lists_of_every_kind_and_struct_fields_read_as_what_they_hold() {
    let list =
        lists(&[Some(&[Some(9)]), Some(&[Some(1), None, Some(2), Some(3)]), None, Some(&[])])
            .slice(1, 3);
    let item = Arc::new(Field::new("item", DataType::Utf8, true));
    for kind in [list.data_type().clone(), DataType::LargeList(item)] {
        assert_eq!(
            ids("", arrow_cast::cast(&list, &kind).unwrap()),
            [vec![1, 2, 3], vec![], vec![]]
        );
    }
    assert_eq!(ids("max_length = 2", list.clone()), [vec![2, 3], vec![], vec![]]);
    let fixed = FixedSizeListArray::from_iter_primitive::<Int64Type, _, _>(
        [Some([Some(1), Some(2)]), None],
        2,
    );
    assert_eq!(ids("", fixed), [vec![1, 2], vec![]]);
    let fields = vec![Field::new("b", DataType::Int64, false)];
    let structs = StructArray::new(
        fields.into(),
        vec![Arc::new(Int64Array::from(vec![4, 5]))],
        Some(vec![false, true].into()),
    );
    assert_eq!(ids("column = 'x.absent', optional = true", structs.clone()), [[0i64; 0]; 2]);
    assert_eq!(ids("column = 'x.b'", structs), [vec![], vec![5]]);
    assert_eq!(
        ids("separator = '|'", StringArray::from(vec![Some("1| 2||3"), Some(""), None])),
        [vec![1, 2, 3], vec![], vec![]]
    );
}

#[test]
fn a_boundary_belongs_to_the_bucket_above_it() {
    let keys = "boundaries = [0.7, 18]";
    assert_eq!(
        ids(keys, Float32Array::from(vec![0.6, 0.7, 18.0, f32::INFINITY, f32::NAN])),
        [vec![0], vec![1], vec![2], vec![2], vec![]]
    );
    assert_eq!(ids(keys, TimestampMillisecondArray::from(vec![17_999, 18_000])), [[1], [2]]);
}

#[test]
fn weights_come_from_a_column_a_string_or_a_map() {
    let weighted = encoder(
        "sparse.x = { weight_column = 'w', separator = ',', max_length = 3, optional = true }",
        "'x'",
        &[],
    );
    let x: ArrayRef = Arc::new(lists(&[Some(&[Some(1), Some(2), Some(3), Some(4)])]));
    let with = |w: ArrayRef| {
        encode(&weighted, vec![("x", x.clone()), ("w", w)]).map(|batch| rows(&batch.sparse[0]))
    };
    assert_eq!(
        with(Arc::new(lists(&[Some(&[Some(9), Some(5), Some(0), None])]))).unwrap(),
        [[(2, 5.0), (4, 1.0)]]
    );
    assert_eq!(with(Arc::new(StringArray::from(vec!["9,5,0,"]))).unwrap(), [[(2, 5.0), (4, 1.0)]]);
    assert!(
        with(Arc::new(lists(&[Some(&[Some(9)])])))
            .unwrap_err()
            .contains("column \"w\" of f, row 0 (counting from 0): has 1 weights for the 4 ids")
    );

    let mut map = MapBuilder::new(None, StringBuilder::new(), Float64Builder::new());
    map.keys().append_value("7");
    map.values().append_value(0.5);
    map.append(true).and_then(|()| map.append(false)).unwrap();
    assert_eq!(
        rows(&encode(&weighted, vec![("x", Arc::new(map.finish()))]).unwrap().sparse[0]),
        [vec![(7, 0.5)], vec![]]
    );
}

#[test]
fn a_cross_is_every_pair_of_its_parts_ids() {
    let crossed = encoder(
        "sparse.age = { boundaries = [18] }\nsparse.x = { cross = ['age', 'tags'] }",
        "'x'",
        &[],
    );
    let tags = lists(&[Some(&[Some(5), Some(6)]), None]);
    let batch = encode(
        &crossed,
        vec![("age", Arc::new(Float32Array::from(vec![30.5, 3.0]))), ("tags", Arc::new(tags))],
    )
    .unwrap();
    assert_eq!(
        rows(&batch.sparse[0]),
        [[5, 6].map(|tag| (id::of_pair(1, tag) as i64, 1.0)).to_vec(), vec![]]
    );
}

#[test]
fn sequences_that_pair_up_stay_aligned() {
    let paired = encoder(
        "sparse.a = { pool = 'none' }\nsparse.b = { pool = 'none' }",
        "'a', 'b'",
        &[vec![0, 1]],
    );
    let a = lists(&[Some(&[Some(1), None, None, Some(4)]), Some(&[Some(1)])]);
    let b = lists(&[Some(&[Some(5), Some(6), None, Some(8)]), None]);
    let batch = encode(&paired, vec![("a", Arc::new(a.clone())), ("b", Arc::new(b))]).unwrap();
    assert_eq!(rows(&batch.sparse[0]), [vec![(1, 1.0), (0, 0.0), (4, 1.0)], vec![(1, 1.0)]]);
    assert_eq!(rows(&batch.sparse[1]), [vec![(5, 1.0), (6, 1.0), (8, 1.0)], vec![(0, 0.0)]]);
    let short = encode(
        &paired,
        vec![("a", Arc::new(a)), ("b", Arc::new(lists(&[Some(&[Some(5)]), None])))],
    );
    assert!(short.unwrap_err().contains("has 1 ids, but pairs up with \"a\", which has 4"));
}

#[test]
fn dense_values_are_filled_then_transformed() {
    let dense = encoder(
        "dense.x = { shape = 2, default = -3, transform = 'log1p', scale = 2, offset = 1 }",
        "'x'",
        &[],
    );
    let values = |x: ListArray| {
        encode(&dense, vec![("x", Arc::new(x))]).map(|batch| batch.dense[0].values.clone())
    };
    let [three, default] = [1.0, -1.0].map(|sign: f64| (sign * 2.0 * 4f64.ln() + 1.0) as f32);
    assert_eq!(
        values(lists(&[Some(&[Some(3), None]), None])).unwrap(),
        [three, default, default, default]
    );
    assert!(
        values(lists(&[Some(&[Some(3)])]))
            .unwrap_err()
            .contains("has a length of 1, where 2 is needed")
    );
}

fn write_ids(path: &Path, ids: std::ops::Range<i64>, group_rows: usize) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let rows = RecordBatch::try_from_iter([(
        "x",
        Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef,
    )])
    .unwrap();
    let properties =
        WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), rows.schema(), Some(properties)).unwrap();
    writer.write(&rows).and_then(|()| writer.close()).unwrap();
}

#[test]
fn every_row_comes_once_an_epoch_and_a_batch_depends_only_on_its_number() {
    let folder = tempfile::tempdir().unwrap();
    let mut total = 0;
    for (file, (rows, group_rows)) in
        [(9000, 9000), (0, 1), (1, 1), (700, 30)].into_iter().chain([(2, 2); 150]).enumerate()
    {
        write_ids(&folder.path().join(format!("part-{file:04}")), total..total + rows, group_rows);
        total += rows;
    }
    write_ids(&folder.path().join("_temporary/part"), 0..5, 5);
    ["_SUCCESS", ".part-0000.crc"]
        .iter()
        .for_each(|name| std::fs::write(folder.path().join(name), "").unwrap());
    let files = list_files(&[folder.path().display().to_string()]).unwrap();
    assert_eq!(files, list_files(&[folder.path().join("*").display().to_string()]).unwrap());

    let (pool, encoder) = (
        Arc::new(Pool::new(3, Isa::best()).unwrap()),
        Arc::new(encoder("sparse.x = {}", "'x'", &[])),
    );
    let mut plan = Plan::new(&pool, &files, &encoder).unwrap();
    // As if rows were large, so that windows end inside row groups and hold many small files.
    plan.spans.iter_mut().for_each(|span| span.row_bytes = 60_000);
    let plan = Arc::new(plan);
    for shuffle_seed in [None, Some(1)] {
        let new_feed = || {
            Feed::new(
                pool.clone(),
                plan.clone(),
                encoder.clone(),
                Order { batch_size: 97, shuffle_seed },
                2,
            )
        };
        let (mut feed, mut jumping) = (new_feed(), new_feed());
        let per_epoch = feed.batches_per_epoch();
        let get = |feed: &mut Feed, number: u64| {
            feed.get(number, &(number + 1..2 * per_epoch).take(2).collect::<Vec<_>>())
                .unwrap()
                .batch
                .sparse
                .remove(0)
                .ids
        };
        let batches: Vec<_> = (0..2 * per_epoch).map(|number| get(&mut feed, number)).collect();
        for epoch in batches.chunks(per_epoch as usize) {
            assert!(epoch[..epoch.len() - 1].iter().all(|batch| batch.len() == 97));
            let mut ids = epoch.concat();
            assert_eq!(ids.is_sorted(), shuffle_seed.is_none());
            ids.sort_unstable();
            assert!(ids.into_iter().eq(0..total as u64));
        }
        assert_eq!(batches[0] == batches[per_epoch as usize], shuffle_seed.is_none());
        (0..2 * per_epoch)
            .rev()
            .step_by(17)
            .for_each(|number| assert_eq!(get(&mut jumping, number), batches[number as usize]));
    }
}
