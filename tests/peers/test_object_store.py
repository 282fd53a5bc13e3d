"""Data, runs and serving on a real S3 server."""

import io
import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from minio_server import SECRET, minio_server
from programs import BIN, ROOT, eventually, run, succeed
from serving import serving

MOVIES = ROOT / "datasets/movielens"
DEEPCTR = ["--model", ROOT / "models/deepctr.toml"]


@pytest.fixture(scope="module")
def minio():
    with minio_server() as server:
        yield server


def parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, **options)
    return out.getvalue()


def checksums(read, folder):
    last = json.loads(read(f"{folder}/summary.json"))["checkpoint"]
    manifest = json.loads(read(f"{folder}/{last}/manifest.json"))
    return [file["xxh3"] for file in manifest["files"]]


def test_a_killed_run_in_a_bucket_ends_with_the_weights_of_a_local_one(minio, tmp_path):
    table = pq.read_table(MOVIES / "train.parquet")
    # More than a page of a listing, in folders whose names need escaping, among Spark's leavings.
    for part in range(1100):
        name = f"data/day={part % 3} a%2Fb/part-{part}.parquet"
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(parquet(table.slice(part * 73, 73)))
    with ThreadPoolExecutor(8) as threads:
        files = list(tmp_path.rglob("*.parquet"))
        names = [f"lab/{file.relative_to(tmp_path)}" for file in files]
        list(threads.map(minio.put, names, [file.read_bytes() for file in files]))
    for junk in ("_SUCCESS", "_temporary/0/part-0.parquet", ".part.crc", "../data-2/other.parquet"):
        minio.put(os.path.normpath(f"lab/data/{junk}"), b"junk")
    minio.files.create_dir("lab/data/empty")

    flags = [*DEEPCTR, "--set=train.epochs=2", "--set=checkpoint={every_steps=40, keep=2}"]
    flags += ["--set=train.log_every_steps=7"]
    succeed(tmp_path, "xdl-train", *flags, "--set=data.train=data", "--output=local")
    remote = ["xdl-train", *flags, "--set=data.train=s3a://lab/data/", "--output=s3://lab/runs/a"]
    first = subprocess.Popen([BIN / remote[0], *remote[1:]], env=os.environ | minio.variables)
    eventually(lambda: any("manifest" in key for key in minio.keys("lab/runs/a")))
    first.kill()
    assert first.wait() == -signal.SIGKILL
    done = run(tmp_path, *remote, **minio.variables)
    assert done.returncode == 0 and "resuming at step" in done.stderr, done.stderr

    def local(name):
        return (tmp_path / name).read_bytes()

    assert checksums(minio.get, "lab/runs/a") != [] and (
        checksums(minio.get, "lab/runs/a") == checksums(local, "local")
    )
    logs = minio.get("lab/runs/a/metrics.jsonl"), local("local/metrics.jsonl")
    steps = [[json.loads(line)["step"] for line in log.splitlines()] for log in logs]
    assert steps[0] == steps[1]
    keys = minio.keys("lab/runs/a")
    assert len({key.split("/")[4] for key in keys if "/checkpoints/" in key}) == 2
    assert "lab/runs/a/.lock" not in keys
    assert not any(SECRET.encode() in minio.get(key) for key in keys)

    # A host name must be resolved while many readers wait for that, on a bucket of their own.
    minio.files.create_dir("runs")
    named = minio.variables["AWS_ENDPOINT_URL"].replace("127.0.0.1", "localhost")
    named = minio.variables | {"AWS_ENDPOINT_URL": named, "AWS_POOL_MAX_IDLE_PER_HOST": "0"}
    flags = [*DEEPCTR, "--set=data.train=s3://lab/data", "--output=s3://runs/named"]
    succeed(tmp_path, "xdl-train", *flags, **named)

    glob = ["--data", "s3://lab/data/day=1*/part-?.parquet", "--keep", "day"]
    scoring = ["--checkpoint", "s3://lab/runs/a", *glob, "--output", "s3://lab/scores.parquet"]
    succeed(tmp_path, "xdl", "predict", *scoring, **minio.variables)
    scores = pq.read_table(io.BytesIO(minio.get("lab/scores.parquet")))
    assert scores["day"].to_pylist() == ["1 a/b"] * 3 * 73


def test_large_files_go_in_ranges_and_in_parts(minio, tmp_path):
    rng, rows = np.random.default_rng(0), 60_000
    wide = pa.FixedSizeListArray.from_arrays(rng.random(rows * 256, np.float32), 256)
    table = pa.table({"id": rng.integers(99, size=rows), "x": wide, "label": np.arange(rows) % 2})
    content = parquet(table, use_dictionary=False)
    assert len(content) > 56 << 20
    minio.put("lab/large.parquet", content)
    (tmp_path / "large.parquet").write_bytes(content)
    (tmp_path / "model.toml").write_text("""
        data = { train = "large.parquet", batch_size = 20000 }
        sparse.id = {}
        dense.x = {}
        layers.logit = { type = "mlp", inputs = ["id", "x"], output_units = 1 }
        tasks.click = {}
    """)
    for name, place in (("local", ""), ("remote", "s3://lab/")):
        train = ["--model=model.toml", f"--set=data.train={place}large.parquet"]
        succeed(tmp_path, "xdl-train", *train, f"--output={place}{name}", **minio.variables)
        scoring = [f"--checkpoint={place}{name}", f"--data={place}large.parquet", "--keep=x"]
        succeed(
            tmp_path, "xdl", "predict", *scoring, f"--output={place}out.parquet", **minio.variables
        )
    uploaded = minio.get("lab/out.parquet")
    assert len(uploaded) > 48 << 20 and uploaded == (tmp_path / "out.parquet").read_bytes()


def test_a_server_follows_a_run_and_a_second_job_is_refused(minio, tmp_path):
    train = [
        "xdl-train",
        *DEEPCTR,
        "--output=s3://lab/runs/b",
        "--set=checkpoint.every_seconds=0.2",
    ]
    with serving("s3://lab/runs/b", "--watch", "0.1", ready=False, **minio.variables) as server:
        command = [BIN / train[0], *train[1:], "--set=train.epochs=100000", "--threads=1"]
        first = subprocess.Popen(command, env=os.environ | minio.variables)
        try:
            eventually(lambda: server.metrics()["model_loads_total",] >= 2)
            second = run(tmp_path, *train, "--set=train.epochs=100000", **minio.variables)
            assert second.returncode == 1 and "in use by another job" in second.stderr
            minio.pause(2)
            first.terminate()
            assert first.wait(120) == 143
        finally:
            first.kill()
        last = json.loads(minio.get("lab/runs/b/summary.json"))["steps"]
        eventually(lambda: server.metrics()["model_version",] == last)

    export = ["--checkpoint=s3://lab/runs/b", "--output=s3://lab/export", "--precision=f16"]
    succeed(tmp_path, "xdl", "export", *export, **minio.variables)
    succeed(tmp_path, "xdl", "inspect", "s3://lab/export", "--verify", **minio.variables)

    part = minio.keys(f"lab/runs/b/checkpoints/step-{last:012}/tables")[0]
    minio.put(part, b"damaged")
    done = run(tmp_path, *train, f"--set=train.max_steps={last + 1}", **minio.variables)
    assert done.returncode == 0 and f"s3://{part} is damaged" in done.stderr, done.stderr
    assert b"damaged" in map(minio.get, minio.keys("lab/runs/b/damaged"))


@pytest.mark.parametrize(
    ("flag", "variables", "says"),
    [
        ("--output=s3://missing/run", {}, "NoSuchBucket"),
        ("--set=data.train=s3://missing/data", {}, "NoSuchBucket"),
        ("--set=data.train=s3://lab/nothing", {}, "s3://lab/nothing: holds no data files"),
        (
            "--output=s3://lab/x",
            {"AWS_SECRET_ACCESS_KEY": "hunter2hunter2"},
            "credentials are wrong",
        ),
        ("--output=s3://lab/x", {"AWS_ACCESS_KEY_ID": "nobody\n"}, "InvalidAccessKeyId"),
        (
            "--output=s3://lab/x",
            {"AWS_SESSION_TOKEN": "hunter2 hunter2"},
            "AWS_SESSION_TOKEN holds",
        ),
        ("--output=s3://lab/x", {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "not a plain URL"),
        ("--output=s3://key:hunter2/x@lab/x", {}, "a bucket's name"),
        ("--set=data.eval=s3://key:hunter2@lab/*", {}, "a bucket's name"),
        ("--output=s3://lab/x?X-Amz-Signature=hunter2", {}, "holds a signature"),
        ("--set=data.train=s3://lab/x?sv=1&sig=hunter2", {}, "holds a signature"),
        ("--output=s3:/lab/x", {}, "one slash"),
        ("--output=hdfs://lab/x", {}, "hdfs:// is not a store"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(minio, tmp_path, flag, variables, says):
    done = run(tmp_path, "xdl-train", *DEEPCTR, flag, **minio.variables | variables)
    assert done.returncode in (1, 2) and says in done.stderr, done.stderr
    assert "hunter2" not in done.stderr and SECRET not in done.stderr


def test_a_store_that_is_not_there_is_given_up_on(minio, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        done = run(tmp_path, "xdl", "inspect", "s3://lab/x", **minio.variables | endpoint)
    assert done.returncode == 1 and "cannot reach s3://lab/x: Connection refused" in done.stderr


def test_requests_that_time_out_in_mid_run_are_repeated(minio, tmp_path):
    flags = [*DEEPCTR, "--set=train.epochs=3", "--set=checkpoint={every_steps=10, keep=1}"]
    succeed(tmp_path, "xdl-train", *flags, "--output=local")
    command = [BIN / "xdl-train", *flags, "--output=s3://lab/runs/c"]
    remote = subprocess.Popen(command, env=os.environ | minio.variables | {"AWS_TIMEOUT": "500ms"})
    eventually(lambda: any("manifest" in key for key in minio.keys("lab/runs/c")))
    for _ in range(4):
        minio.pause(1.5)
        time.sleep(0.2)
    assert remote.wait(120) == 0
    want = checksums(lambda name: (tmp_path / name).read_bytes(), "local")
    assert checksums(minio.get, "lab/runs/c") == want
