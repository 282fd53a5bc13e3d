//! Logs written here from the protocol's text. `tests/peers/test_delta.py` has those of `deltalake`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::builder::{MapBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int32Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, Date32Array, Int64Array, RecordBatch, StringArray, StructArray};
use arrow_schema::DataType;
use parquet::arrow::ArrowWriter;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Entry, Table, changes_since, read_log};

/// The protocol's portable encoding of rows 3, 4, 7, 11, 18 and 29, in Z85.
const INLINE: &str = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L";

fn column(name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": kind.into(), "nullable": true, "metadata": {}})
}

fn mapped(name: &str, kind: impl Into<Value>, id: i32) -> Value {
    let mut column = column(name, kind);
    column["metadata"] =
        json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("c{id}")});
    column
}

fn structure(fields: &[Value]) -> Value {
    json!({"type": "struct", "fields": fields})
}

fn protocol(features: &[&str]) -> Value {
    json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}})
}

fn metadata(columns: &[Value], partitions: &[&str], mapping: &str) -> Value {
    json!({"metaData": {"id": "t", "format": {"provider": "parquet", "options": {}},
        "schemaString": structure(columns).to_string(), "partitionColumns": partitions,
        "configuration": {"delta.columnMapping.mode": mapping}}})
}

fn plain() -> Value {
    metadata(&[column("id", "long")], &[], "none")
}

fn add(path: &str) -> Value {
    json!({"add": {"path": path, "size": 9, "modificationTime": 5, "partitionValues": {}, "dataChange": true}})
}

fn remove(path: &str) -> Value {
    json!({"remove": {"path": path, "dataChange": true}})
}

fn with(mut action: Value, key: &str, value: Value) -> Value {
    action.as_object_mut().unwrap().values_mut().next().unwrap()[key] = value;
    action
}

struct Log(TempDir);

impl Log {
    fn new(commits: &[&[Value]]) -> Log {
        let log = Log(tempfile::Builder::new().prefix("a %20#?").tempdir().unwrap());
        fs::create_dir_all(log.file("_sidecars")).unwrap();
        for (version, actions) in commits.iter().enumerate() {
            log.write(&format!("{version:020}.json"), actions);
        }
        log
    }

    fn root(&self) -> &Path {
        self.0.path()
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        self.root().join("_delta_log").join(name)
    }

    fn write(&self, name: &str, actions: &[Value]) {
        let lines: Vec<String> = actions.iter().map(Value::to_string).collect();
        fs::write(self.file(name), lines.join("\n")).unwrap();
    }

    /// A part of a checkpoint that holds only `add` actions.
    fn write_adds(&self, name: &str, paths: &[String]) {
        let mut partitions = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for _ in paths {
            partitions.append(true).unwrap();
        }
        let numbers: ArrayRef = Arc::new(Int64Array::from_value(9, paths.len()));
        let adds = StructArray::try_from(vec![
            ("path", Arc::new(StringArray::from(paths.to_vec())) as ArrayRef),
            ("partitionValues", Arc::new(partitions.finish())),
            ("size", numbers.clone()),
            ("modificationTime", numbers),
        ]);
        let batch = RecordBatch::try_from_iter([("add", Arc::new(adds.unwrap()) as _)]).unwrap();
        let file = fs::File::create(self.file(name)).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }

    /// Through JSON, as a resumed run has them.
    fn read(&self) -> (Table, Vec<Entry>) {
        let read = read_log(self.root(), None).unwrap();
        let stored = serde_json::from_str(&serde_json::to_string(&read).unwrap()).unwrap();
        assert_eq!(read, stored);
        stored
    }

    fn names(&self, version: Option<u64>) -> Vec<String> {
        let (_, entries) = read_log(self.root(), version).unwrap();
        let names = entries.iter().map(|entry| {
            entry.path.strip_prefix(self.root()).unwrap_or(&entry.path).display().to_string()
        });
        let names: BTreeSet<String> = names.collect();
        assert_eq!(names.len(), entries.len());
        names.into_iter().collect()
    }

    #[track_caller]
    fn refuses(&self, version: Option<u64>, words: &str) {
        let text = read_log(self.root(), version).unwrap_err().to_string();
        assert!(text.contains(words) && text.contains("\n  help: "), "{text}");
    }
}

#[test]
fn each_version_has_the_files_that_were_added_and_not_removed() {
    let log = Log::new(&[
        &[protocol(&[]), plain(), add("a"), add("b")],
        &[remove("a"), add("k=x%2520y/c%20d")],
        &[remove("b"), add("file:/other/e%20f"), add("s3://bucket/g%20h"), add("a")],
    ]);
    assert_eq!(log.names(Some(0)), ["a", "b"]);
    assert_eq!(log.names(Some(1)), ["b", "k=x%20y/c d"]);
    assert_eq!(log.names(None), ["/other/e f", "a", "k=x%20y/c d", "s3://bucket/g h"]);
    assert_eq!(log.read().0.version, 2);
    log.refuses(Some(3), "version 3");
}

#[test]
fn a_checkpoint_with_sidecars_stands_for_the_commits_before_it() {
    let log = Log::new(&[]);
    let names: Vec<String> = (0..5000).map(|file| format!("{file:04}")).collect();
    log.write_adds("_sidecars/one.parquet", &names[..4500]);
    log.write_adds("_sidecars/two.parquet", &names[4500..]);
    let sidecar =
        |path| json!({"sidecar": {"path": path, "sizeInBytes": 1, "modificationTime": 1}});
    log.write(
        "00000000000000000007.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json",
        &[
            json!({"checkpointMetadata": {"version": 7}}),
            protocol(&["v2Checkpoint"]),
            plain(),
            sidecar("one.parquet"),
            sidecar("two.parquet"),
        ],
    );
    log.write("00000000000000000008.json", &[remove("0000")]);
    assert_eq!(log.names(Some(7)), names);
    assert_eq!(log.names(None), names[1..]);
    log.refuses(Some(3), "version 3");

    let whole = fs::read(log.file("_sidecars/two.parquet")).unwrap();
    for length in [0, 3, whole.len() / 2] {
        fs::write(log.file("_sidecars/two.parquet"), &whole[..length]).unwrap();
        log.refuses(None, "two.parquet: this part of a Delta table is damaged");
    }
    fs::remove_file(log.file("_sidecars/two.parquet")).unwrap();
    log.refuses(None, "two.parquet: this part of a Delta table is missing");
}

#[test]
fn a_checkpoint_in_parts_counts_only_when_it_is_whole() {
    let log = Log::new(&[]);
    let part = |part: u32| format!("{:020}.checkpoint.{part:010}.{:010}.parquet", 4, 2);
    log.write_adds(&part(1), &["a".into()]);
    log.write("00000000000000000005.json", &[protocol(&[]), plain(), add("c")]);
    log.refuses(None, "is missing");
    log.write_adds(&part(2), &["b".into()]);
    assert_eq!(log.names(None), ["a", "b", "c"]);
}

#[test]
fn a_damaged_or_incomplete_log_is_named() {
    let second = "00000000000000000001.json";
    let log = Log::new(&[&[protocol(&[]), plain()], &[add("a")], &[add("b")]]);
    let no_size = with(add("a"), "size", Value::Null).to_string();
    for text in ["", "{\"add\": {\"pa", "[1]", "{\"remove\": {}}", "{\"add\": 1}", &no_size] {
        fs::write(log.file(second), text).unwrap();
        log.refuses(None, &format!("{second}: this part of a Delta table is damaged"));
    }
    fs::remove_file(log.file(second)).unwrap();
    log.refuses(None, &format!("{second}: this part of a Delta table is missing"));
    Log::new(&[]).refuses(None, "_delta_log");
    Log::new(&[&[add("a")]]).refuses(None, "No table metadata");
}

#[test]
fn an_unsupported_feature_is_refused_by_name() {
    Log::new(&[&[protocol(&["timeMachine"]), plain()]]).refuses(None, "timeMachine");
    let managed = protocol(&["catalogManaged"]);
    let managed = with(managed, "writerFeatures", json!(["catalogManaged", "inCommitTimestamp"]));
    Log::new(&[&[managed, plain()]]).refuses(None, "catalogManaged");
    let future = json!({"protocol": {"minReaderVersion": 9, "minWriterVersion": 9}});
    Log::new(&[&[future, plain()]]).refuses(None, "version 9");
}

#[test]
fn a_deletion_vector_replaces_the_file_without_one() {
    let vector = |rows| json!({"storageType": "i", "pathOrInlineDv": INLINE, "sizeInBytes": 44, "cardinality": rows});
    let log = Log::new(&[
        &[protocol(&["deletionVectors"]), plain(), add("a")],
        &[remove("a"), with(add("a"), "deletionVector", vector(6))],
    ]);
    let (table, entries) = log.read();
    assert_eq!((entries.len(), entries[0].deleted_count()), (1, 6));
    assert_eq!(table.deleted_rows(&entries[0]).unwrap(), [3, 4, 7, 11, 18, 29]);

    let in_file = json!({"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1, "sizeInBytes": 40, "cardinality": 6});
    let lost = "ab/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin: this part";
    for (vector, words) in [(vector(5), "has 6 rows, and the log says 5"), (in_file, lost)] {
        let add = with(add("a"), "deletionVector", vector);
        log.write("00000000000000000001.json", &[remove("a"), add]);
        let (table, entries) = log.read();
        let text = table.deleted_rows(&entries[0]).unwrap_err().to_string();
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn partition_values_have_their_declared_types() {
    let columns = [
        mapped("id", "long", 1),
        mapped("hour", "string", 2),
        mapped("day", "date", 3),
        mapped("shop", "integer", 4),
        mapped("at", "timestamp_ntz", 5),
        mapped("none", "string", 6),
    ];
    let values = json!({"c2": "07", "c3": "1970-02-01", "c4": "-3", "c5": "1970-01-01 00:00:01.5", "c6": null});
    let log = Log::new(&[&[
        protocol(&["columnMapping", "timestampNtz"]),
        metadata(&columns, &["day", "hour", "shop", "at", "none"], "name"),
        with(add("a"), "partitionValues", values),
    ]]);
    let (table, entries) = log.read();
    assert_eq!(entries[0].partition[1], ("hour".into(), Some("07".into())));
    let column = |name| table.partition_column(&entries[0], name, 2).unwrap().unwrap();
    assert_eq!(column("hour").as_string::<i32>().value(1), "07");
    assert_eq!(column("day").as_primitive::<Date32Type>().values(), &[31, 31]);
    assert_eq!(column("shop").as_primitive::<Int32Type>().values(), &[-3, -3]);
    assert_eq!(column("at").as_primitive::<TimestampMicrosecondType>().value(0), 1_500_000);
    assert_eq!(column("none").data_type(), &DataType::Null);
    assert!(table.partition_column(&entries[0], "id", 2).unwrap().is_none());
}

#[test]
fn stored_columns_get_the_names_that_the_table_has_now() {
    let list = |item| json!({"type": "array", "elementType": item, "containsNull": true});
    let map = |value| json!({"type": "map", "keyType": "string", "valueType": value, "valueContainsNull": true});
    let columns = [
        mapped("user", structure(&[mapped("age", "integer", 2), mapped("new", "long", 20)]), 1),
        mapped("seen", list(structure(&[mapped("item", "long", 5)])), 4),
        mapped("old", list(structure(&[mapped("item", "long", 7)])), 6),
        mapped("tags", map(structure(&[mapped("weight", "float", 9)])), 8),
        mapped("day", "string", 10),
    ];
    let stored = "message m {
        optional group c1 = 1 { optional int32 c2 = 2; optional int32 c3 = 3; }
        optional group c4 (LIST) = 4 { repeated group list { optional group element { optional int64 c5 = 5; } } }
        optional group c6 (LIST) = 6 { repeated group array { optional int64 c7 = 7; } }
        optional group c8 (MAP) = 8 { repeated group key_value { required binary key (UTF8); optional group value { optional float c9 = 9; } } }
        optional binary c10 (UTF8) = 10;
        optional int64 user = 11;
    }";
    // By id, the stored names mean nothing.
    for (mode, prefix) in [("name", "c"), ("id", "x")] {
        let log = Log::new(&[&[protocol(&["columnMapping"]), metadata(&columns, &["day"], mode)]]);
        let (table, _) = log.read();
        let stored = parse_message_type(&stored.replace(" c", &format!(" {prefix}"))).unwrap();
        let logical = table.logical_schema(&SchemaDescriptor::new(stored.into())).unwrap();
        let paths: Vec<_> = logical.columns().iter().map(|leaf| leaf.path().string()).collect();
        let expected = [
            "user.age",
            &format!("user.\0{prefix}3"),
            "seen.list.element.item",
            "old.array.item",
            "tags.key_value.key",
            "tags.key_value.value.weight",
            &format!("\0{prefix}10"),
            "\0user",
        ];
        assert_eq!(paths, expected);
        assert_eq!(table.column_names(), ["user", "seen", "old", "tags", "day"]);
        assert!(["user.new", "seen.item", "tags.key", "day"].iter().all(|name| table.has(name)));
        assert!(!["user.c3", "use", "age", "day.x"].iter().any(|name| table.has(name)));
    }
}

#[test]
fn an_older_file_is_read_in_the_widened_type() {
    let mut at = column("at", "timestamp_ntz");
    at["metadata"] =
        json!({"delta.typeChanges": [{"fromType": "date", "toType": "timestamp_ntz"}]});
    let features = protocol(&["typeWidening", "timestampNtz"]);
    let (table, _) = Log::new(&[&[features, metadata(&[at], &[], "none")]]).read();
    let days = RecordBatch::try_from_iter([("at", Arc::new(Date32Array::from(vec![2])) as _)]);
    let wide = table.widen(days.unwrap()).unwrap();
    let micros = wide.column(0).as_primitive::<TimestampMicrosecondType>();
    assert_eq!(micros.value(0), 2 * 86_400_000_000);
}

#[test]
fn a_follower_is_given_new_rows_and_told_of_rewrites() {
    let moved = |action| with(action, "dataChange", false.into());
    let log = Log::new(&[
        &[protocol(&[]), plain(), add("a")],
        &[add("b")],
        &[moved(remove("a")), moved(remove("b")), moved(add("ab"))],
        &[add("c"), remove("ab")],
    ]);
    let (table, _) = log.read();
    let crate::Changes { added, removed } = changes_since(&table, 0).unwrap();
    assert_eq!(Vec::from_iter(removed.into_values()), [3]);
    let added: Vec<_> =
        added.into_iter().map(|file| (file.version, file.rewrites, file.entry.path)).collect();
    assert_eq!(added, [(1, false, log.root().join("b")), (3, true, log.root().join("c"))]);
    assert!(changes_since(&table, 3).unwrap().added.is_empty());
    fs::remove_file(log.file("00000000000000000001.json")).unwrap();
    assert!(changes_since(&table, 0).unwrap_err().to_string().contains("01.json: this commit"));
}
