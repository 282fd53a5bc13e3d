"""Requests by ids, against the fully spelt ones."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tritonclient.grpc as triton
from minio_server import minio_server
from programs import eventually, free_addresses, run, running, succeed
from serving import serving
from shop import DAY, START, replace, scores, write_shop

LATEST = """
[lookups.latest]
path = "_latest/users.parquet"
key = "user"
scoring_only = true
as_of = "as_of"
time = "time"
"""
AS_OF = START + 25 * DAY
NOW = AS_OF + 3600
PREDICT = "/v1/models/shop:predict"
SPELT = ["user", "item", "category", "tags", "sizes", "country", "hist_item", "hist_category"]
SPELT += ["units", "price", "age", "shape"]


def latest(history):
    return pa.table({"user": ["3", "4"], "hist_item": [history, []], "as_of": [AS_OF] * 2})


@pytest.fixture
def shop(tmp_path):
    write_shop(tmp_path, rows=1000, request_rows=20)
    (tmp_path / "_latest").mkdir()
    replace(tmp_path / "_latest/users.parquet", latest([271, 282, 293]))
    with (tmp_path / "ids.toml").open("a") as model:
        model.write(LATEST)
    succeed(tmp_path, "xdl-train", "--model=ids.toml", "--output=run")
    return tmp_path


def as_floats(values):
    return [float(np.float32(value)) for value in values]


def test_a_request_by_ids_has_the_bits_of_the_spelt_one_and_of_predict(shop):
    wanted = scores(shop, "run", "joined.parquet")
    joined = pq.read_table(shop / "joined.parquet").to_pylist()
    with serving(shop / "run") as server:
        for first in range(0, 400, 20):
            rows = joined[first : first + 20]
            spelt = server.predict("shop", [{name: row[name] for name in SPELT} for row in rows])
            assert as_floats(spelt) == wanted[first : first + 20]
            shared = {name: rows[0][name] for name in ["user", "store", "time", "hist_item"]}
            items = [{"item": row["item"]} for row in rows]
            moment = datetime.fromtimestamp(shared["time"], UTC)
            for time in (shared["time"], shared["time"] * 1000, moment.isoformat()):
                assert server.predict("shop", items, shared | {"time": time}) == spelt
            assert server.predict("shop", [shared | item for item in items]) == spelt
            assert server.predict("shop", items[:1], shared) == spelt[:1]
        assert 0.05 < server.metrics()["absent_key_ratio", "items"] < 0.15


def test_the_latest_history_serves_json_tensors_and_files_alike(shop):
    shared = {"user": 3, "store": "north", "time": NOW}
    items = [{"item": item} for item in (1, 2, 10)]
    with serving(shop / "run") as server:
        wanted = server.predict("shop", items, shared | {"hist_item": [271, 282, 293]})
        assert server.predict("shop", items, shared) == wanted
        no_history = server.predict("shop", items, shared | {"hist_item": []})
        assert server.predict("shop", items, shared | {"hist_item": None}) == no_history != wanted
        stranger = shared | {"user": 9}
        assert server.predict("shop", items, stranger) == server.predict(
            "shop", items, stranger | {"hist_item": []}
        )
        inputs = []
        for name, values in {
            "user": [3],
            "store": ["north"],
            "time": [NOW],
            "item": [1, 2, 10],
        }.items():
            is_text = name == "store"
            inputs.append(triton.InferInput(name, [len(values)], "BYTES" if is_text else "INT64"))
            inputs[-1].set_data_from_numpy(np.array(values, object if is_text else np.int64))
        answer = triton.InferenceServerClient(server.grpc).infer("shop", inputs)
        assert answer.as_numpy("click").tolist() == as_floats(wanted)
        assert server.metrics()["as_of_seconds", "latest"] == AS_OF
        described = server.ask("/v1/models/shop")[1]["inputs"]
        needed = {input["name"] for input in described if not input["optional"]}
        assert needed == {"user", "item", "store", "time"}

    pq.write_table(pa.Table.from_pylist([shared | item for item in items]), shop / "ask.parquet")
    assert scores(shop, "run", "ask.parquet") == as_floats(wanted)
    said = succeed(shop, "xdl", "export", "--checkpoint=run", "--output=export")
    assert "stored histories" in said
    replace(shop / "_latest/users.parquet", latest([]))
    assert scores(shop, "run", "ask.parquet") == as_floats(no_history)
    assert scores(shop, "export", "ask.parquet") == as_floats(wanted)
    (shop / "_latest/users.parquet").unlink()
    assert scores(shop, "run", "ask.parquet") == as_floats(wanted)


def test_a_latest_state_that_cannot_be_reached_is_not_replaced_by_an_old_copy(shop):
    row = {"user": [3], "store": ["north"], "time": [NOW], "item": [1]}
    pq.write_table(pa.table(row), shop / "ask.parquet")
    wanted = scores(shop, "run", "ask.parquet")
    with minio_server() as minio:
        minio.put("lab/_latest/users.parquet", (shop / "_latest/users.parquet").read_bytes())
        remote = ["--set=lookups.latest.path=s3://lab/_latest/users.parquet", "--output=remote"]
        succeed(shop, "xdl-train", "--model=ids.toml", *remote, **minio.variables)
        denied = minio.variables | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}
        flags = ["--checkpoint=remote", "--data=ask.parquet", "--output=o.parquet"]
        done = run(shop, "xdl", "predict", *flags, **denied)
        assert done.returncode == 1, done.stderr
        mend = done.stderr.split("pass --lookup ")[1].split()[0]
        assert scores(shop, "remote", "ask.parquet", f"--lookup={mend}", **denied) == wanted


def test_rows_from_before_the_latest_state_are_not_scored_with_it(shop):
    pq.write_table(pq.read_table(shop / "log.parquet").drop("hist_item"), shop / "old.parquet")
    for words in (["eval"], ["predict", "--output=o.parquet"]):
        done = run(shop, "xdl", *words, "--checkpoint=run", "--data=old.parquet")
        assert done.returncode == 1 and "is not after the table's `as_of`" in done.stderr
    assert not (shop / "o.parquet").exists()
    done = run(
        shop, "xdl-train", "--model=ids.toml", "--output=leak", "--set=data.train=old.parquet"
    )
    assert done.returncode != 0 and '"hist_item" is not in' in done.stderr


def test_a_request_by_ids_is_answered_with_table_servers_too(shop):
    shared = {"user": 3, "store": "north", "time": NOW}
    items = [{"item": item} for item in (1, 2, 10)]
    with serving(shop / "run") as server:
        wanted = server.predict("shop", items, shared)
    hosts = f"--ps-hosts={free_addresses(1)[0]}"
    words = ["serve-tables", "--checkpoint=run", hosts, "--task-index=0"]
    with running(shop, "xdl", *words) as (_, log):
        eventually(lambda: "listening on" in log())
        with serving(shop / "run", hosts) as server:
            assert server.predict("shop", items, shared) == wanted


def test_each_row_is_held_against_its_own_users_as_of(shop):
    users = latest([271]).set_column(2, "as_of", [[AS_OF - 9 * DAY, AS_OF]])
    replace(shop / "_latest/users.parquet", users)

    def predict(user, time):
        row = {"user": [user], "store": ["north"], "time": [time], "item": [1]}
        pq.write_table(pa.table(row), shop / "ask.parquet")
        flags = ["--checkpoint=run", "--data=ask.parquet", "--output=o.parquet"]
        return run(shop, "xdl", "predict", *flags).returncode

    cases = [(3, AS_OF - DAY), (9, START), (4, AS_OF + 1), (4, AS_OF), (3, AS_OF - 9 * DAY)]
    assert [predict(*case) for case in cases] == [0, 0, 0, 1, 1]
    with serving(shop / "run") as server:
        late = {"user": 3, "store": "north", "time": START}
        spelt = server.predict("shop", [{"item": 1}], late | {"hist_item": [271]})
        assert server.predict("shop", [{"item": 1}], late) == spelt


def test_a_table_whose_keys_are_spelt_anew_is_not_taken_up(shop):
    shared = {"user": 3, "store": "north", "time": NOW}
    items = pq.read_table(shop / "items.parquet")
    respelt = items.set_column(0, "id", [[f"SKU-{own}" for own in items["id"].to_pylist()]])
    says = 'such as "SKU-1", where it had "1"'
    with serving(shop / "run", "--watch=0.02") as server:
        wanted = server.predict("shop", [{"item": 1}], shared)
        replace(shop / "items.parquet", respelt)
        eventually(lambda: says in server.log.read_text())
        assert server.predict("shop", [{"item": 1}], shared) == wanted
    with serving(shop / "run", "--watch=0.02") as server:
        assert server.predict("shop", [{"item": 1}], shared) == wanted
        # Keys that are all new, in the old spelling, are a newer catalogue.
        renewed = [str(1000 + int(own)) for own in items["id"].to_pylist()]
        replace(shop / "items.parquet", items.set_column(0, "id", [renewed]))
        eventually(lambda: server.predict("shop", [{"item": 1}], shared) != wanted)
    replace(shop / "items.parquet", respelt)
    done = run(shop, "xdl", "eval", "--checkpoint=run", "--data=log.parquet", "--lookup=items")
    assert done.returncode == 1 and says in done.stderr


def test_a_value_in_one_instance_wins_there_and_nowhere_else(shop):
    shared = {"user": 3, "store": "north", "time": NOW}
    changes = [
        {"category": "c5"},
        {"category": None},
        {"tags": "t9|t1"},
        {"tags": ["t2"]},
        {"sizes": [1]},
        {"shape": [2.0, 0.5]},
        {"price": 900},
        {"units": 7},
        {"brand": "b2"},
        {"launched": "2020-01-01"},
        {"age": 900.5},
        {"hist_item": [7, 8]},
        {},
    ]
    rows = [{"item": 1} | change for change in changes]
    with serving(shop / "run") as server:
        alone = [server.predict("shop", [row], shared)[0] for row in rows]
        assert len(set(alone)) == len(rows)
        assert server.predict("shop", rows, shared) == alone


def test_bad_requests_are_named_and_show_no_stored_value(shop):
    shared = {"user": 3, "store": "north", "time": NOW}
    item = {"item": 1}
    cases = [
        ({"user": 3, "time": NOW}, [item], '"store" is missing'),
        ({"user": 3, "store": "north"}, [item], '"time" is missing'),
        ({"user": 3, "time": NOW}, [item | {"store": "a"}, item], '"store", row 1: is missing'),
        (shared | {"time": "noon"}, [item], "is not a time"),
        (shared | {"Category": "c1"}, [item], '"Category" is no input'),
        (shared | {"hist_category": ["c1"]}, [item], "hist_"),
        (shared | {"hist_category": ["c1"] * 3}, [item], "hist_"),
        (shared | {"store": 1.5}, [item], "not a whole number"),
    ]
    with serving(shop / "run") as server:
        answers = [server.ask(path)[1] for path in ("/v1/models/shop", "/v2/models/shop")]
        for common, instances, wanted in cases:
            status, answer = server.ask(PREDICT, {"shared": common, "instances": instances})
            assert status == 400 and wanted in answer["error"], answer
            answers.append(answer)
        assert not any(secret in json.dumps(answers) for secret in ("271", "282", "293", "has 3"))


def test_watch_takes_up_a_refreshed_table_and_fails_no_request(shop):
    shared = {"user": 3, "store": "north", "time": NOW}
    items = [{"item": 1}, {"item": 2}]
    histories = [[271, 282, 293], [1], [2, 3], [4, 5, 6]]
    path = shop / "_latest/users.parquet"
    done = threading.Event()
    seen = []

    def load():
        while not done.is_set():
            seen.append(wanted.index(server.predict("shop", items, shared)))

    with serving(shop / "run", "--watch=0.02") as server, ThreadPoolExecutor() as threads:
        wanted = [server.predict("shop", items, shared | {"hist_item": own}) for own in histories]
        client = threads.submit(load)
        try:
            eventually(lambda: seen)
            replace(path, latest(histories[1]))
            eventually(lambda: seen[-1] == 1)
            path.write_bytes(b"half a file")
            eventually(lambda: "cannot be read as Parquet" in server.log.read_text())
            replace(path, pa.concat_tables([latest([9])] * 2))
            eventually(lambda: "occurs twice" in server.log.read_text())
            path.unlink()
            replace(path, latest(histories[2]))
            eventually(lambda: seen[-1] == 2)
            replace(path, latest(histories[3]))
            eventually(lambda: seen[-1] == 3)
        finally:
            done.set()
        client.result()
        assert seen == sorted(seen)

        # A newer checkpoint is served with the refreshed table too, and so is one of training's.
        succeed(shop, "xdl-train", "--model=ids.toml", "--output=run", "--set=train.epochs=2")
        eventually(lambda: server.ask("/v1/models/shop")[1]["model_version"] == "8")
        spelt = server.predict("shop", items, shared | {"hist_item": histories[3]})
        assert server.predict("shop", items, shared) == spelt
        renamed = server.predict("shop", items, shared | {"country": "z"})
        replace(shop / "brands.parquet", pa.table({"brand": ["b1", "b2"], "country": ["z", "z"]}))
        eventually(lambda: server.predict("shop", items, shared) == renamed)
