"""`xdl init --next` writes a model that trains as it stands."""

import json
import random
import shlex
import tomllib
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run, succeed

USERS = 150
ITEMS = 120
SEQUENCES = ["xdl", "sequences", "log.parquet", "--by=user", "--time=at", "--output=data"]
START = datetime(2024, 1, 1, tzinfo=UTC)


def write_log(folder, cycle=ITEMS):
    """Each user walks along the items, and comes round after `cycle` of them."""
    draw = random.Random(1)
    log = []
    for user in range(USERS):
        first = draw.randrange(ITEMS)
        for step in range(draw.randrange(8, 20)):
            item = (first + step % cycle) % ITEMS
            event = {"user": f"u{user}", "item": f"i{item}", "at": START + timedelta(hours=step)}
            event |= {"genres": f"g{item % 5}|h{item % 3}", "price": item % 9 + 0.5}
            event |= {"device": draw.choice("abc"), "liked": draw.random() < 0.9}
            log.append(event | {"amount": draw.choice([-1, 1, 2, 2, 3, 3, 4, 5])})
    pq.write_table(pa.Table.from_pylist(log), folder / "log.parquet")
    return log


def init(folder, *flags, data="data"):
    text = succeed(folder, "xdl", "init", data, "--next=item", *flags)
    (folder / "model.toml").write_text(text)
    return text, tomllib.loads(text)


def train(folder, *flags):
    model = ["--model=model.toml", "--output=run", "--set=train.epochs=1"]
    succeed(folder, "xdl-train", *model, *flags)
    return json.loads((folder / "run/summary.json").read_text())


def refusal(folder, *words):
    done = run(folder, "xdl", "init", *words)
    assert done.returncode != 0
    return done.stderr


def test_the_output_of_sequences_gives_a_model_with_its_state_and_features(tmp_path):
    log = write_log(tmp_path)
    columns = "--columns=item,genres,price,device"
    succeed(tmp_path, *SEQUENCES, columns, "--leave-last-out", "--max-length=6")
    text, model = init(tmp_path)
    assert f"{len(log) - 3 * USERS} predicted events of {USERS} users and {ITEMS} items" in text
    assert model["data"]["train"] == str(tmp_path / "data/_sequences/train.parquet")
    assert model["data"]["eval"] == str(tmp_path / "data/valid.parquet")
    assert model["data"]["test"] == str(tmp_path / "data/test.parquet")
    assert set(model["lookups"]) == {"seen", "latest_users"}
    assert model["sparse"]["hist_item"]["max_length"] == 6
    assert model["sparse"]["genres"]["separator"] == "|"
    task = model["tasks"]["next"]
    assert task["seen"] == {"items": "seen_item", "times": "seen_at", "before": "at"}
    assert task["item_features"] == ["genres"]
    assert '"device": it is not constant' in text and "keep_seen" not in text
    assert init(tmp_path, data="data/train.parquet")[1]["lookups"] == model["lookups"]

    _, model = init(tmp_path, "--keep=price", "--drop=genres")
    assert model["tasks"]["next"]["item_features"] == ["price"]
    init(tmp_path, "--keep=price")
    train(tmp_path)


@pytest.mark.parametrize("spell", [lambda time: time, str], ids=["timestamps", "text"])
def test_hstu_reads_the_times_and_repeats_are_pointed_out(tmp_path, spell):
    log = [event | {"at": spell(event["at"])} for event in write_log(tmp_path, cycle=3)]
    pq.write_table(pa.Table.from_pylist(log), tmp_path / "log.parquet")
    succeed(tmp_path, *SEQUENCES, "--columns=item,at")
    assert "dense" not in init(tmp_path, "--arch=sasrec")[1]
    assert "dense" not in init(tmp_path, "--arch=hstu", "--drop=at")[1]
    assert "cannot use" in refusal(tmp_path, "data", "--next=item", "--arch=sasrec", "--keep=at")
    text, model = init(tmp_path)
    assert model["layers"]["states"]["times"] == "hist_at"
    assert model["dense"]["hist_at"] == {"transform": "gaps", "shape": 50}
    assert "holdout" in model["data"] and "`keep_seen = true`" in text
    assert "early_stopping" not in model["train"]
    train(tmp_path)


@pytest.mark.parametrize(
    "flags, weight",
    [
        (["--negatives=2"], "label"),
        (["--when=liked"], "liked"),
        (["--when=amount"], "_is_target"),
        (["--when=liked", "--negatives=2"], "_is_target"),
    ],
)
def test_only_targets_are_evaluated(tmp_path, flags, weight):
    write_log(tmp_path)
    succeed(tmp_path, *SEQUENCES, "--columns=item", "--leave-last-out", *flags)
    _, model = init(tmp_path)
    assert model["tasks"]["next"].get("weight_column") == weight
    assert pq.read_metadata(tmp_path / "data/valid.parquet").num_rows > USERS
    for name in ["eval", "test"]:
        rows = pq.ParquetFile(model["data"][name]).read().to_pylist()
        assert sum(row[weight] for row in rows) == USERS
    assert model["data"]["test"] == str(tmp_path / "data/test.parquet")
    train(tmp_path)


def test_a_joined_table_gives_the_items_and_their_categories(tmp_path):
    write_log(tmp_path)
    succeed(tmp_path, *SEQUENCES, "--columns=item,genres", "--leave-last-out")
    items = [
        {"id": f"i{at}", "title": f"t{at}", "brand": at % 7, "tags": [at % 2, 5], "price": at / 3}
        for at in range(ITEMS + 10)
    ]
    pq.write_table(pa.Table.from_pylist(items), tmp_path / "items.parquet")
    text, model = init(tmp_path, "--join=items.parquet")
    assert init(tmp_path, "--join=items.parquet:item=id")[0] == text
    task = model["tasks"]["next"]
    assert task["items"] == {"path": str(tmp_path / "items.parquet"), "key": "id"}
    assert task["item_features"] == ["genres", "brand", "tags"]
    train(tmp_path)

    pq.write_table(pa.table({"user": ["u1"], "age": [3]}), tmp_path / "users.parquet")
    assert '"item" alone' in refusal(tmp_path, "data", "--next=item", "--join=users.parquet")


def test_other_rows_with_a_history_are_used_as_they_are(tmp_path):
    rows = [{"item": at % 50, "recent": [(at + 48) % 50, (at + 49) % 50]} for at in range(400)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    _, model = init(tmp_path, data="rows.parquet")
    assert model["data"]["train"] == str(tmp_path / "rows.parquet")
    assert model["sparse"]["recent"] == {"share": "item", "pool": "none", "max_length": 2}
    assert "lookups" not in model
    train(tmp_path)


@pytest.mark.parametrize("has_user", [True, False])
@pytest.mark.parametrize("basket", [1, 3])
def test_rows_for_each_event_are_told_from_rows_for_each_user(tmp_path, has_user, basket):
    draw = random.Random(2)
    events, lasts = [], []
    for user in range(100):
        items = [f"a{item}|b{item % 7}" for item in draw.sample(range(500), 24)]
        for at, item in enumerate(items):
            row = {"item": item, "hist_item": items[: at - at % basket][-10:]}
            events.append(row | {"user": user} if has_user else row)
        lasts.append(events[-1])
    draw.shuffle(events)
    for rows, positions in [(lasts, "all"), (events, "last")]:
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
        _, model = init(tmp_path, data="rows.parquet")
        assert model["tasks"]["next"]["positions"] == positions
        assert "separator" not in model["sparse"]["item"]
    # The items are random, so a hit rate far above 10 in 500 would be a leak.
    assert train(tmp_path, "--set=train.epochs=12")["eval"]["next"]["hit_rate@10"] < 0.08


def test_a_raw_log_is_refused_with_the_commands_to_run(tmp_path):
    write_log(tmp_path)
    commands = refusal(tmp_path, "log.parquet", "--next=item").split("`")[1::2]
    assert len(commands) == 2
    for command in commands:
        succeed(tmp_path, *shlex.split(command))


@pytest.mark.parametrize(
    "flags, says",
    [
        ([], "--label"),
        (["--next=item", "--label=item"], "cannot be used with"),
        (["--next=item", "--positive=1"], "cannot be used with"),
        (["--next=item", "--arch=din"], "--arch din predicts a label"),
        (["--label=liked", "--arch=hstu"], "--arch hstu predicts the next item"),
        (["--next=itme"], 'did you mean "item"'),
        (["--next=hist_item"], "one id in each row"),
        (["--next=item", "--drop=hist_item"], 'needs "hist_item"'),
        (["--next=item", "--keep=user"], 'cannot use "user"'),
        (["--next=item", "--join=a.parquet", "--join=b.parquet"], "reads one table"),
    ],
)
def test_flags_that_cannot_apply_are_refused(tmp_path, flags, says):
    write_log(tmp_path)
    succeed(tmp_path, *SEQUENCES, "--columns=item", "--leave-last-out")
    assert says in refusal(tmp_path, "data", *flags)
