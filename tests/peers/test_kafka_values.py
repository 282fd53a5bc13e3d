"""A message's values mean what a Parquet file's and a request's do, and a bad one is named."""

import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import succeed
from serving import serving
from shop import replace, scores, weights, write_shop
from topics import (
    Topic,
    advised_flag,
    as_arrow,
    click,
    manifests,
    once,
    refusal,
    train,
    training,
    visits,
    wait_for_samples,
)

ARROW = "--set=data.train.format=arrow"
IN_ORDER = ["--set=data.shuffle=false", "--set=data.follow=true"]

KINDS = """
data = { train = "rows.parquet", batch_size = 512 }
tasks.click = { weight_column = "weight", positive = "yes" }

[sparse]
big = { dim = 2 }
mixed = { dim = 2 }
flag = { dim = 2 }
tags = { dim = 2 }
scored = { dim = 2 }
late = { dim = 2 }
rare = { dim = 2, optional = true }
city = { dim = 2, column = "user.city" }

[dense]
price = {}
vector = {}
time = { scale = 1e-9 }

[layers.logit]
type = "mlp"
inputs = [
  "big", "mixed", "flag", "tags", "scored", "late", "rare", "city", "price", "vector", "time",
]
output_units = 1
"""


def kinds_row(at):
    """The sample ends before row 4,096."""
    is_late = at >= 4200
    return {
        "big": 2**64 - 1 - at % 5,
        "mixed": f"m{at % 3}" if is_late else str(2**53 + at % 3),
        "flag": at % 3 == 0,
        "tags": [None, [], ["a", None], ["b", "7", "é\n"]][at % 4],
        "scored": [("x", 0.5), ("y", float(at % 3))],
        "late": [at % 4, 9] if is_late else None,
        "rare": at % 6 if at % 5 == 0 else None,
        "user": {"city": f"c{at % 4}"} if at % 9 else None,
        "price": at % 7 + 0.1 if is_late else at % 7,
        "vector": [at % 2, 0.25],
        "time": datetime.datetime(2026, 1, 1 + at % 28, tzinfo=datetime.UTC),
        "weight": None if at % 10 == 0 else 1 + at % 2,
        "label": ["yes", "no", None][at % 3],
    }


def kinds_message(at):
    row = kinds_row(at) | {"extra": {"deep": [[1], {}]}}
    row["time"] = row["time"].isoformat()
    row["scored"] = dict(row["scored"])
    if row["mixed"].isdigit():
        row["mixed"] = int(row["mixed"])
    if row["rare"] is None:
        del row["rare"]
    return row if at % 2 else dict(reversed(row.items()))


def train_on_topic(kafka, folder, *flags):
    topic = f"--set=data.train={{kafka='{kafka.address}', topic='clicks'}}"
    words = ["--model=m.toml", "--output=run", "--set=train.max_idle_seconds=0.1"]
    succeed(folder, "xdl-train", *words, topic, *IN_ORDER, *flags)


def train_on_file(folder, *flags):
    words = ["--model=m.toml", "--output=file", "--set=train.max_idle_seconds=0.1"]
    succeed(folder, "xdl-train", *words, *flags)


def test_json_of_every_kind_gives_the_weights_and_scores_of_parquet(kafka, tmp_path):
    rows = [kinds_row(at) for at in range(4608)]
    types = {"big": pa.uint64(), "scored": pa.map_(pa.string(), pa.float64())}
    columns = {name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    (tmp_path / "m.toml").write_text(KINDS)
    Topic(kafka, 1).send(map(kinds_message, range(4608)))
    train_on_file(tmp_path, *IN_ORDER)
    train_on_topic(kafka, tmp_path)
    assert weights(tmp_path / "run") == weights(tmp_path / "file")

    expected = scores(tmp_path, "run", "rows.parquet")
    places = [0, 1, 2, 3, 4300, 4301]
    with serving(tmp_path / "run") as server:
        answered = server.predict("m", [kinds_message(at) for at in places])
    assert answered == pytest.approx([expected[at] for at in places], abs=1e-7)


@pytest.mark.parametrize("flags", [[], [ARROW]])
@pytest.mark.parametrize("requests", [[], ["--set=data.request_column=request"]])
def test_side_tables_and_requests_give_the_weights_of_parquet(kafka, tmp_path, flags, requests):
    write_shop(tmp_path, rows=1024, request_rows=8)
    (tmp_path / "ids.toml").replace(tmp_path / "m.toml")
    log = pq.read_table(tmp_path / "log.parquet")
    in_arrow = [as_arrow(log.slice(at, 300), compression="zstd") for at in range(0, 1024, 300)]
    Topic(kafka, 1).send(in_arrow if flags else log.to_pylist())
    train_on_file(tmp_path, *IN_ORDER, *requests)
    train_on_topic(kafka, tmp_path, *flags, *requests)
    assert weights(tmp_path / "run") == weights(tmp_path / "file")


def test_a_warm_start_keeps_the_types_of_its_files(kafka, tmp_path):
    """0.1 is above the boundary as a float32, and below it as a float64."""
    rows = [click(row) | {"price": 0.1} for row in range(32)]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table.set_column(1, "price", table["price"].cast("f4")), tmp_path / "r.parquet")
    buckets = ["--set=sparse.price={dim=1, boundaries=[0.1000000005]}", "--set=dense={}"]
    train_on_file(tmp_path, "--set=data.train=r.parquet", *buckets)
    Topic(kafka, 1).send(rows)
    summary = train(tmp_path, "--init-from=file", *buckets)
    assert summary["tables"]["price"]["rows"] == 1


def test_a_newer_side_table_and_other_evaluation_rows_are_taken_up(kafka, tmp_path):
    def write_items(categories):
        replace(tmp_path / "items.parquet", pa.table({"row": range(99), "category": categories}))

    def write_eval(name, label):
        rows = [click(row) | {"label": label} for row in range(8)]
        pq.write_table(pa.Table.from_pylist(rows + [click(0), click(1)]), tmp_path / name)

    flags = [
        "--set=lookups.items={path='items.parquet', key='row'}",
        "--set=sparse.category={dim=1}",
        "--set=layers.logit.inputs=['row', 'price', 'category']",
    ]
    write_items([0] * 99)
    write_eval("zeros.parquet", 0)
    write_eval("ones.parquet", 1)
    topic = Topic(kafka, 1)
    topic.send_clicks(range(20))
    with training(tmp_path, *flags, "--set=data.eval=zeros.parquet"):
        wait_for_samples(tmp_path, 20)
        write_items(range(99))
        topic.send_clicks(range(20, 25))
        wait_for_samples(tmp_path, 25)
    summary = train(tmp_path, *flags, "--set=data.eval=ones.parquet")
    assert summary["tables"]["category"]["rows"] == 6
    words = ["eval", "--checkpoint=run", "--data=ones.parquet", "--json"]
    assert summary["eval"] == json.loads(succeed(tmp_path, "xdl", *words))


BAD = [
    (b'{"row": 1, "pri', "it is not JSON"),
    (b"\x00\x00\x00\x00\x01avro", "schema registry"),
    (b'{"row": "\xff"}', "it is not UTF-8"),
    ([1, 2], "expected an object"),
    ({"row": 1, "price": 1}, 'it has no key "label"'),
    (b'{"row": 1, "row": 2}', "given twice"),
    (click(1) | {"row": 1.5}, "1.5 is not a whole number"),
    (click(1) | {"price": [1, 2]}, '"price"'),
    (click(1) | {"label": 7}, 'column "label"'),
]


def test_each_bad_message_is_named_and_can_be_left_out(kafka, tmp_path):
    topic = Topic(kafka, 2)
    topic.send_clicks(range(100), partition=0)
    train(tmp_path)
    flags = []
    for at, (message, words) in enumerate(BAD):
        topic.send([message, click(100 + at)], partition=1)
        error = refusal(tmp_path, *flags)
        assert f"partition 1, offset {2 * at}: " in error and words in error
        flags = [advised_flag(error)]
    train(tmp_path, *flags)
    assert visits(tmp_path / "run") == once(range(100 + len(BAD)))


def test_a_bounded_share_is_skipped_and_counted(kafka, tmp_path):
    topic = Topic(kafka, 1)
    topic.send(message for message, _ in BAD)
    topic.send_clicks(range(500))
    share = "--set=data.train.max_bad_share=0.01"
    summary = train(tmp_path, share, "--workers=2")
    assert (summary["samples"], summary["skipped_rows"]) == (500, len(BAD))
    assert f'"skipped_rows":{len(BAD)}' in (tmp_path / "run/metrics.jsonl").read_text()
    topic.send([b"broken"] * 100)
    for _ in range(2):
        assert "more than 0.01 of the recent rows are bad" in refusal(tmp_path, share)
    assert json.loads(manifests(tmp_path / "run")[-1].read_text())["skipped_rows"] == len(BAD)


def test_bad_arrow_messages_and_rows_are_named_or_skipped(kafka, tmp_path):
    def message(rows):
        return as_arrow(pa.Table.from_pylist(rows))

    topic = Topic(kafka, 1)
    good = message([click(row) for row in range(40)])
    topic.send([good, message([click(40), click(41) | {"label": 7}, click(42)])])
    assert 'offset 1, row 1 (counting from 0): column "label"' in refusal(tmp_path, ARROW)
    topic.send([good[:-30], click(1), message([{"row": 1}]), message([click(43) | {"row": "43"}])])
    summary = train(tmp_path, ARROW, "--set=data.train.max_bad_share=0.01")
    assert summary["skipped_rows"] == 4
    assert visits(tmp_path / "run") == once(range(41), [42, 43])


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("data.follow=false", "set `data.follow = true`"),
        ("data.train.kafka=ann:hunter2@host:9092", "is not a list of HOST:PORT"),
        ("data.train.topic=^cl.*", "is not a topic's name"),
        ("data.train.start=yesterday", "is not a place in a topic"),
        ("data.train.leave_out=['views/0:1-2']", "is no offsets of clicks"),
        ("data.train.format=arrow", "for JSON, remove"),
        ("sparse.row.column=Row", 'has "row"'),
    ],
)
def test_a_wrong_key_is_refused_before_a_folder_is_made(kafka, tmp_path, flag, words):
    Topic(kafka, 1).send_clicks(range(10))
    assert words in refusal(tmp_path, f"--set={flag}")
    assert not (tmp_path / "run").exists()
