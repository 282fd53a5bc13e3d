"""Bounded tables, increments, followed data and table servers, as other programs see them."""

import io
import json
import shutil
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from minio_server import minio_server
from programs import eventually, free_addresses, publish, run, running, step, succeed
from serving import serving

BATCH, ADMIT_AFTER, EXPIRE_AFTER = 100, 2, 3
MODEL = f"""
name = "daily"
data = {{ train = "train.parquet", batch_size = {BATCH}, shuffle = false }}
sparse.user = {{ dim = 5, admit_after = {ADMIT_AFTER}, expire_after_steps = {EXPIRE_AFTER} }}
sparse.item = {{ dim = 5 }}
tables.init = {{ type = "uniform", limit = 0.1 }}
layers.logit = {{ type = "mlp", inputs = ["user", "item"], output_units = 1 }}
tasks.click = {{}}
checkpoint = {{ every_steps = 2, full_every = 4, keep = 99 }}
"""
TRAIN = ["xdl-train", "--model=model.toml"]
FOLLOW = [*TRAIN, "--set=data.follow=true"]
STEPS, FULL_STEPS = range(2, 21, 2), [2, 10, 18, 20]
PREDICT = "/v1/models/daily:predict"
EVERYONE = [{"user": user, "item": user % 20} for user in range(-5, 400)]


def clicks(rows, first_user=0):
    """Users come, go and come back, and every fifth row is of one of five regulars."""
    rng, row = np.random.default_rng(0), np.arange(rows)
    passing = first_user + row // 10 + rng.integers(200, size=rows)
    user = np.where(row % 5 == 0, -rng.integers(1, 6, rows), passing)
    return pa.table({"user": user, "item": rng.integers(20, size=rows), "label": user % 2})


def prepare(folder):
    (folder / "model.toml").write_text(MODEL)
    pq.write_table(clicks(BATCH * STEPS[-1]), folder / "train.parquet")
    return folder


@pytest.fixture
def project(tmp_path):
    return prepare(tmp_path)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder = prepare(tmp_path_factory.mktemp("chain"))
    succeed(folder, *TRAIN, "--output=run", "--servers=2")
    return folder / "run"


@cache
def predicted(checkpoint):
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.Table.from_pylist(EVERYONE), f"{folder}/in.parquet")
        flags = [f"--checkpoint={checkpoint}", "--data=in.parquet", "--output=out.parquet"]
        succeed(folder, "xdl", "predict", *flags)
        return pq.read_table(f"{folder}/out.parquet")["click"].to_pylist()


def served(server):
    """The version that answers, and its scores."""
    status, answer = server.ask(PREDICT, {"instances": EVERYONE})
    assert status == 200, answer
    scores = np.array([row["click"] for row in answer["predictions"]], np.float32)
    return int(answer["model_version"]), scores.tolist()


def stored(checkpoint, kind, table="user"):
    folder = checkpoint / kind / table
    rows = pq.read_table(folder).to_pylist() if folder.exists() else []
    by_id = {row.pop("id"): row for row in rows}
    assert len(by_id) == len(rows)
    return by_id


def merged(run_folder, number, table):
    """A table's rows and pending ids at a step, as an outside program would put them together."""
    checkpoint = step(run_folder, number)
    parent = json.loads((checkpoint / "manifest.json").read_text())["parent"]
    before = merged(run_folder, parent["step"], table) if parent else ({}, {})
    removed, rows, pending = (
        stored(checkpoint, k, table) for k in ("removed", "tables", "pending")
    )
    changed = removed | rows | pending
    kept = ({key: row for key, row in old.items() if key not in changed} for old in before)
    return tuple(old | new for old, new in zip(kept, (rows, pending)))


def notes_after(steps):
    """What the users' `last_seen` and `count` must be."""
    notes, users = {}, clicks(BATCH * STEPS[-1])["user"].to_numpy().reshape(-1, BATCH)
    for number, batch in enumerate(users[:steps].tolist(), 1):
        for user in batch:
            notes[user] = number, notes.get(user, (0, 0))[1] + 1
        notes = {user: note for user, note in notes.items() if note[0] > number - EXPIRE_AFTER}
    return notes


@pytest.mark.parametrize(
    ("precision", "number", "optimizer", "state"),
    [("f32", pa.float32(), "adagrad", 5), ("f16", pa.float16(), "rowwise_adagrad", 1)],
    ids=["f32", "f16"],
)
def test_increments_merged_in_python_equal_a_full_checkpoint(
    project, precision, number, optimizer, state
):
    train = [*TRAIN, f"--set=tables.precision={precision}", f"--set=tables.optimizer={optimizer}"]
    succeed(project, *train, "--output=chain", "--servers=2")
    succeed(project, *train, "--output=full", "--set=checkpoint.full_every=1")
    chain, full = project / "chain", project / "full"

    schema = pq.read_table(step(chain, 4) / "tables/user").schema
    assert dict(zip(schema.names, schema.types)) == {
        "id": pa.int64(),
        "embedding": pa.list_(pa.field("element", number, False), 5),
        "sum": pa.list_(pa.field("element", pa.float32(), False), state),
        "last_seen": pa.uint32(),
        "count": pa.uint32(),
    }
    assert pq.read_table(step(chain, 4) / "pending/user").column_names == ["id", *schema.names[3:]]
    assert pq.read_table(step(chain, 6) / "removed/user").column_names == ["id"]
    assert [at for at in STEPS if not stored(step(chain, at), "removed")] == FULL_STEPS

    for at in STEPS:
        for table in ("item", "user"):
            rows, pending = merged(chain, at, table)
            assert rows == stored(step(full, at), "tables", table)
            assert pending == stored(step(full, at), "pending", table)
        notes = {key: (row["last_seen"], row["count"]) for key, row in (rows | pending).items()}
        assert notes == notes_after(at)
        assert rows.keys() == {key for key, (_, count) in notes.items() if count >= ADMIT_AFTER}

    # Within one chain, some ids have lost a row and earned another, and some wait for it.
    lost = merged(chain, 10, "user")[0].keys() & stored(step(chain, 14), "removed").keys()
    assert all(lost & back.keys() for back in merged(chain, 16, "user"))


def test_an_int8_export_of_an_increment_holds_all_rows_rounded(chain, tmp_path):
    flags = [f"--checkpoint={step(chain, 16)}", "--output=copy", "--precision=int8"]
    succeed(tmp_path, "xdl", "export", *flags)
    schema = pq.read_table(tmp_path / "copy/tables/user").schema
    assert schema.names == ["id", "embedding", "scale"] and schema.types[1].value_type == pa.int8()
    assert not (tmp_path / "copy/pending").exists() and not (tmp_path / "copy/removed").exists()
    rounded, (rows, _) = stored(tmp_path / "copy", "tables"), merged(chain, 16, "user")
    assert rounded.keys() == rows.keys()
    for key, row in rounded.items():
        steps = np.array(rows[key]["embedding"]) / row["scale"]
        assert np.abs(steps - row["embedding"]).max() < 0.501 and np.abs(steps).max() > 126


def assert_follows_under_load(server, chain, folder, steps):
    """Publishes `steps` of the chain, and waits for all but 6, 10 and 12 to be served."""
    want = {at: predicted(step(chain, at)) for at in STEPS}
    assert len(set(map(tuple, want.values()))) == len(want)
    done, seen = threading.Event(), set()

    def load():
        last = 0
        while not done.is_set():
            version, scores = served(server)
            assert version >= last and scores == want[version]
            seen.add(last := version)

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(load) for _ in range(3)]
        try:
            for at in steps:
                publish(step(chain, at), step(folder, at))
                if at not in (6, 10, 12):
                    eventually(lambda at=at: at in seen or any(one.done() for one in clients))
        finally:
            done.set()
    for client in clients:
        client.result()


def test_each_answer_is_of_the_one_version_that_it_names(chain, tmp_path):
    publish(step(chain, 2), step(tmp_path, 2))
    with serving(tmp_path, "--watch=0.02") as server:
        assert_follows_under_load(server, chain, tmp_path, STEPS[1:])
        assert server.metrics()["model_load_failures_total",] == 0
        for at in STEPS[:2:-1]:
            shutil.rmtree(step(tmp_path, at))
        eventually(lambda: served(server) == (6, predicted(step(chain, 6))))


def test_a_file_dropped_into_a_followed_folder_changes_the_served_scores(project):
    def drop(name, table):
        pq.write_table(table, project / f"inbox/.{name}")
        (project / f"inbox/.{name}").rename(project / f"inbox/{name}")

    def scores_at(number):
        eventually(lambda: server.ask("/v1/models/daily")[1].get("model_version") == str(number))
        assert served(server) == (number, predicted(step(project / "run", number)))
        return served(server)[1]

    (project / "inbox").mkdir()
    with (
        running(project, *FOLLOW, "--set=data.train=inbox", "--output=run"),
        serving(project / "run", "--watch=0.02", ready=False) as server,
    ):
        drop("monday.parquet", clicks(4 * BATCH))
        before = scores_at(4)
        # Two users who were unknown, and so alike: one clicks on everything and one on nothing.
        fan, other = (EVERYONE.index({"user": user, "item": 0}) for user in (360, 380))
        rows = {"user": [360, 380] * BATCH, "item": [0, 0] * BATCH, "label": [1, 0] * BATCH}
        drop("tuesday.parquet", pa.table(rows))
        after = scores_at(6)
    assert before[fan] == before[other] and after[fan] > after[other]


def test_the_day_after_a_bad_one_starts_from_the_model_that_passed(project):
    """With the two commands of the chart's daily pod."""

    def day(name, rows):
        pq.write_table(rows, project / f"inbox/{name}.parquet")
        said = succeed(project, "xdl", "rollback", "run", "--if-held", "--without-suspects")
        flags = ["--set=data.train=inbox", "--output=run", "--set=train.max_idle_seconds=0"]
        return said, run(project, *FOLLOW, *flags, "--set=checkpoint={}").returncode

    (project / "inbox").mkdir()
    good = clicks(100 * BATCH)
    good = good.set_column(0, "user", [good["user"].to_numpy() % 50])
    assert day("1", good) == day("2", good) == ("nothing is held back in run\n", 0)
    assert day("3", good.set_column(2, "label", [np.zeros(len(good), int)]))[1] == 3
    said, status = day("4", good)
    assert status == 0 and "step 200" in said and "3.parquet" in said, said
    assert json.loads((project / "run/summary.json").read_text())["samples"] == 3 * len(good)


@contextmanager
def table_server(folder, hosts, index):
    flags = ["--checkpoint=.", f"--ps-hosts={','.join(hosts)}", f"--task-index={index}"]
    with running(folder, "xdl", "serve-tables", *flags, XDL_TOKEN="for-tables") as (process, log):
        eventually(lambda: "listening on" in log() or process.poll() is not None)
        assert process.poll() is None, log()
        yield process


@pytest.mark.parametrize("count", [2, 3])
def test_table_servers_follow_a_run_and_outlive_a_restart(chain, tmp_path, count):
    publish(step(chain, 2), step(tmp_path, 2))
    hosts = free_addresses(count)
    # Longer than the client waits, so a refusal cannot have come from waiting this out.
    flags = [f"--ps-hosts={','.join(hosts)}", "--watch=0.02", "--max-wait=600"]
    with ExitStack() as stack:
        tables = [stack.enter_context(table_server(tmp_path, hosts, at)) for at in range(count)]
        server = stack.enter_context(serving(tmp_path, *flags, XDL_TABLES_TOKEN="for-tables"))
        assert served(server) == (2, predicted(step(chain, 2)))
        assert_follows_under_load(server, chain, tmp_path, range(4, 15, 2))

        tables[1].kill()
        tables[1].wait()
        status, answer = server.ask(PREDICT, {"instances": EVERYONE})
        assert status == 503 and f"table server 1 ({hosts[1]})" in answer["error"], answer
        eventually(lambda: server.ask("/v2/health/ready")[0] == 503)
        assert server.ask("/v2/health/live")[0] == 200

        stack.enter_context(table_server(tmp_path, hosts, 1))
        eventually(lambda: server.ask("/v2/health/ready")[0] == 200)
        assert served(server) == (14, predicted(step(chain, 14)))
        assert_follows_under_load(server, chain, tmp_path, range(16, 21, 2))


@pytest.mark.parametrize("token", [{"XDL_TABLES_TOKEN": "hunter2"}, {}], ids=["wrong", "none"])
def test_a_table_server_asks_for_its_token(chain, token):
    hosts = free_addresses(1)
    flags = ["--checkpoint=.", f"--ps-hosts={hosts[0]}", "--http=127.0.0.1:0", "--grpc=127.0.0.1:0"]
    with table_server(chain, hosts, 0):
        done = run(chain, "xdl", "serve", *flags, **token)
    assert done.returncode == 1 and f"table server 0 ({hosts[0]}) refused" in done.stderr
    assert "TOKEN" in done.stderr, done.stderr
    assert "hunter2" not in done.stderr and "for-tables" not in done.stderr


def test_a_followed_bucket_gives_each_file_once_through_a_kill_and_a_stop(project):
    follow = [*FOLLOW, "--set=data.train=s3://lab/inbox", "--output=run"]
    follow += ["--set=sparse.user={dim=5, max_rows=1000000}", "--set=checkpoint.every_steps=7"]
    arrived = []

    def arrive(name, batches):
        arrived.append(clicks(batches * BATCH, first_user=1000 * len(arrived)))
        pq.write_table(arrived[-1], out := io.BytesIO())
        minio.put(f"lab/inbox/{name}.parquet", out.getvalue())

    def has_saved(number):
        return (step(project / "run", number) / "manifest.json").exists()

    with minio_server() as minio:
        # Each save falls in the middle of a file, and later files have earlier names.
        for name, saved, how, status in [("d", 7, "SIGKILL", -9), ("c", 14, "SIGTERM", 143)]:
            with running(project, *follow, **minio.variables) as (process, log):
                arrive(name, 10)
                eventually(lambda at=saved: has_saved(at) or process.poll() is not None)
                process.send_signal(signal.Signals[how])
                assert process.wait(120) == status, log()
        arrive("b", 3)
        arrive("a", 2)
        minio.put("lab/inbox/_SUCCESS", b"")
        catch_up = [*follow, "--set=train.max_idle_seconds=0"]
        succeed(project, *catch_up, **minio.variables)
        assert "already finished" in run(project, *catch_up, **minio.variables).stderr

    users, counts = np.unique(pa.concat_tables(arrived)["user"], return_counts=True)
    summary = json.loads((project / "run/summary.json").read_text())
    rows, _ = merged(project / "run", summary["steps"], "user")
    assert {key: row["count"] for key, row in rows.items()} == dict(zip(users, counts))
    assert summary["samples"] == counts.sum() == 25 * BATCH
