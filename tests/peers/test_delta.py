"""The programs see in a Delta table the rows that `deltalake` reads from it."""

import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_tables import (
    actions,
    change_schema,
    clicks,
    commit,
    commits,
    delete_by_vector,
    live_rows,
    protocol,
)
from deltalake import DeltaTable, write_deltalake
from minio_server import minio_server
from programs import run, succeed

MODEL = """
data = { train = "table", batch_size = 32 }
sparse.item = { dim = 2 }
layers.logit = { type = "mlp", inputs = ["item"], output_units = 1 }
tasks.click = {}
"""
TRAIN = ["xdl-train", "--model=model.toml", "--output=run"]


@pytest.fixture
def table(tmp_path):
    (tmp_path / "model.toml").write_text(MODEL)
    return tmp_path / "table"


def samples(folder):
    return json.loads((folder / "run/summary.json").read_text())["samples"]


def by_row(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["row"])


def assert_reads(folder, want, data="table", flags=(), **variables):
    """Training learns from as many rows, and `predict` has these very ones."""
    succeed(folder, *TRAIN, f"--set=data.train={json.dumps(data)}", *flags, **variables)
    assert samples(folder) == want.num_rows
    predict = ["xdl", "predict", "--checkpoint=run", f"--data={data}", "--output=out.parquet"]
    succeed(folder, *predict, *[f"--keep={name}" for name in want.column_names], **variables)
    got = pq.read_table(folder / "out.parquet", columns=want.column_names)
    assert by_row(got) == by_row(want)


def overwrite(table):
    write_deltalake(table, clicks(1000, 70), mode="overwrite")


def delete(table):
    DeltaTable(table).delete("item = 3")


def update(table):
    DeltaTable(table).update(updates={"item": "item + 100"}, predicate="row < 150")


def optimize(table):
    DeltaTable(table).optimize.compact()


def restore(table):
    delete(table)
    DeltaTable(table).restore(1)


def checkpoint(table):
    delete(table)
    DeltaTable(table).create_checkpoint()
    write_deltalake(table, clicks(1000, 70), mode="append")
    for old in commits(table)[:-1]:
        old.unlink()
    DeltaTable(table).delete("row = 5")


@pytest.mark.parametrize("change", [overwrite, delete, update, optimize, restore, checkpoint])
def test_only_the_live_rows_are_read(table, change):
    for first in (0, 100, 200):
        write_deltalake(table, clicks(first, 100), mode="append")
    change(table)
    # A writer that failed before its commit.
    pq.write_table(clicks(5000, 9), table / "part-99999-orphan.parquet")
    assert_reads(table.parent, live_rows(table))


def test_partition_values_come_from_the_log_in_their_types(table):
    text = ["07", "7", None, "a b/c=d%20é", " x", "true"] * 10
    day = [datetime.date(2024, 1, 2), None, datetime.date(1969, 12, 31)] * 20
    rows = clicks(0, 60, text=text, day=day, shop=pa.array([-1, 10] * 30, pa.int32()))
    write_deltalake(table, rows, partition_by=["text", "day", "shop", "item"])
    assert by_row(live_rows(table)) == by_row(rows)
    assert_reads(table.parent, rows)


def test_a_partition_gives_the_ids_that_a_stored_column_would(table):
    rows = clicks(0, 60).set_column(1, "item", pa.array(["07", "7", "a b", None] * 15))
    write_deltalake(table, rows, partition_by=["item"])
    pq.write_table(rows, table.parent / "plain.parquet")
    succeed(table.parent, *TRAIN, "--set=data.train=plain.parquet")
    scores = []
    for data in ("table", "plain.parquet"):
        flags = [f"--data={data}", "--output=out.parquet", "--keep=row"]
        succeed(table.parent, "xdl", "predict", "--checkpoint=run", *flags)
        scores.append(by_row(pq.read_table(table.parent / "out.parquet")))
    assert scores[0] == scores[1]


def test_a_partitions_folder_stands_for_its_live_rows(table):
    write_deltalake(table, clicks(0, 200), partition_by=["item"])
    DeltaTable(table).delete("row < 50")
    rows = live_rows(table)
    rows = rows.filter(pa.array([item == 3 for item in rows["item"].to_pylist()]))
    assert_reads(table.parent, rows, data="table/item=3")


def test_an_added_column_is_null_in_older_files(table):
    write_deltalake(table, clicks(0, 50))
    write_deltalake(table, clicks(50, 50, shop=[4] * 50), mode="append", schema_mode="merge")
    flags = ["--set=sparse.shop.dim=2", '--set=layers.logit.inputs=["item", "shop"]']
    assert_reads(table.parent, live_rows(table), flags=flags)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_found_after_a_rename_and_a_drop(table, mode):
    user = [{"age": row, "city": f"c{row % 3}"} for row in range(60)]
    rows = clicks(0, 60, other=range(100, 160), gone=[1] * 60, user=user, day=["a", "b"] * 30)
    mapping = {"delta.columnMapping.mode": mode}
    write_deltalake(table, rows, partition_by=["day"], configuration=mapping)

    def rename(fields):
        fields[:] = [field for field in fields if field["name"] != "gone"]
        for field in fields:
            field["name"] = {"item": "other", "other": "item"}.get(field["name"], field["name"])
            if field["name"] == "user":
                field["type"]["fields"][0]["name"] = "years"

    change_schema(table, rename)
    want = live_rows(table)
    assert min(want["item"].to_pylist()) == 100
    flags = ['--set=dense.years.column="user.years"', '--set=layers.logit.inputs=["item", "years"]']
    assert_reads(table.parent, want, flags=flags)
    flags = ["--output=other", "--set=sparse.item.column=gone"]
    refused = run(table.parent, "xdl-train", "--model=model.toml", *flags)
    assert refused.returncode != 0 and '"gone"' in refused.stderr


def test_a_widened_column_has_one_type_in_all_files(table):
    days = [datetime.date(2024, 1, 1 + row % 3) for row in range(40)]
    write_deltalake(table, clicks(0, 40, at=days))

    def widen(fields):
        change = {"fromType": "date", "toType": "timestamp_ntz"}
        fields[-1] |= {"type": "timestamp_ntz", "metadata": {"delta.typeChanges": [change]}}

    change_schema(table, widen, protocol("typeWidening", "timestampNtz"))
    times = pa.array(days).cast(pa.timestamp("us"))
    assert_reads(table.parent, clicks(0, 40, at=times))


@pytest.mark.parametrize("flags", [[], ["--workers=2", "--servers=2"]])
def test_rows_in_deletion_vectors_are_left_out(table, flags):
    for first in (0, 3000, 6000):
        write_deltalake(table, clicks(first, 3000), mode="append")
    one, other, emptied = actions(table, "add")
    commit(
        table,
        protocol("deletionVectors"),
        *delete_by_vector(table, one, [0, 1, 2, 1024, 2999], inline=True),
        *delete_by_vector(table, other, range(1, 3000, 3), inline=False),
        *delete_by_vector(table, emptied, range(3000), inline=False),
    )
    want = live_rows(table)
    assert want.num_rows == 6000 - 5 - 1000
    assert_reads(table.parent, want, flags=flags)


def test_an_unsupported_feature_and_a_gap_in_the_log_are_refused_by_name(table):
    for first in (0, 100, 200):
        write_deltalake(table, clicks(first, 100), mode="append")
    commit(table, protocol("timeMachine"))
    refused = run(table.parent, *TRAIN)
    assert refused.returncode != 0 and "timeMachine" in refused.stderr
    commits(table)[-1].unlink()
    lost = commits(table)[1]
    lost.unlink()
    refused = run(table.parent, *TRAIN)
    assert refused.returncode != 0 and lost.name in refused.stderr


def test_a_resumed_run_keeps_the_version_that_it_began_with(table):
    for first in (0, 100, 200):
        write_deltalake(table, clicks(first, 100), mode="append")
    whole = ["xdl-train", "--model=model.toml", "--output=whole", "--set=train.epochs=2"]
    succeed(table.parent, *whole)
    succeed(table.parent, *TRAIN, "--set=train.max_steps=4")
    delete(table)
    write_deltalake(table, clicks(1000, 70), mode="append")
    succeed(table.parent, *TRAIN, "--set=train.epochs=2")
    assert samples(table.parent) == 600

    def checksums(name):
        last = max((table.parent / name).glob("checkpoints/*/manifest.json"))
        return [file["xxh3"] for file in json.loads(last.read_text())["files"]]

    assert checksums("run") == checksums("whole")


def test_a_table_in_a_bucket(table):
    for first in (0, 100, 200):
        rows = clicks(first, 100, text=["a b", "c%2Fd"] * 50)
        write_deltalake(table, rows, mode="append", partition_by=["text"])
    DeltaTable(table).delete("item = 3")
    DeltaTable(table).create_checkpoint()
    live = actions(table, "add")[-1]
    vector = delete_by_vector(table, live, [0, 3], inline=False)
    commit(table, protocol("deletionVectors"), *vector)
    want = live_rows(table)
    for old in commits(table)[:-1]:
        old.unlink()
    with minio_server() as minio:
        for file in filter(lambda path: path.is_file(), table.rglob("*")):
            minio.put(f"lab/table/{file.relative_to(table)}", file.read_bytes())
        assert_reads(table.parent, want, data="s3://lab/table", **minio.variables)
