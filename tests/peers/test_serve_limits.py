"""`xdl serve` beside huge requests, short of files and of memory, and on an open network."""

import json
import resource
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from programs import BIN, eventually, publish, run, step, succeed
from serving import serving

PREDICT = "/v1/models/m:predict"
QUOTED = 'a "b" \\c'
MODEL = f"""
name = "m"
data.train = "rows.parquet"
sparse.item = {{ dim = 32 }}
sparse.seen = {{ share = "item", pool = "none" }}
sparse.'{QUOTED}' = {{ optional = true }}
layers.encoded = {{ type = "transformer", inputs = ["seen"] }}
layers.past = {{ type = "pool", inputs = ["encoded"] }}
layers.wide = {{ type = "mlp", inputs = ["item", "past", '{QUOTED}'], units = [8192] }}
layers.logit = {{ type = "mlp", inputs = ["wide"], output_units = 1 }}
tasks.click = {{}}
"""
SMALL = {"instances": [{"item": 1, "seen": [1]}]}
# Minutes of work.
HUGE = json.dumps({"instances": [{"item": 1, "seen": [1] * 4000}] * 2000})


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder, item = tmp_path_factory.mktemp("limits"), np.arange(500)
    rows = {"item": item, "seen": [[1, 2, 3]] * 500, QUOTED: item, "label": item % 2}
    pq.write_table(pa.table(rows), folder / "rows.parquet")
    (folder / "m.toml").write_text(MODEL)
    succeed(folder, "xdl-train", "--model=m.toml", "--output=run")
    return folder / "run"


def test_huge_requests_starve_no_other_and_none_waits_past_max_wait(model: Path) -> None:
    ranking = {"shared": {"seen": [1]}, "instances": [{"item": n} for n in range(4000)]}
    with serving(model, "--threads=1", "--max-wait=5") as server, ExitStack() as connections:
        want = [server.ask(PREDICT, body) for body in (SMALL, ranking)]
        assert [status for status, _ in want] == [200, 200]

        def begin_a_huge_one() -> None:
            begun = server.metrics()["queue_wait_seconds_count",]
            connection = server.connect()
            connections.callback(connection.close)
            connection.request("POST", PREDICT, HUGE)
            eventually(lambda: server.metrics()["queue_wait_seconds_count",] > begun)

        begin_a_huge_one()
        assert [server.ask(PREDICT, body) for body in (SMALL, ranking)] == want
        begin_a_huge_one()
        assert server.ask(PREDICT, SMALL) == want[0]
        status, answer = server.ask(PREDICT, ranking)
        assert status == 503 and "has waited for over 5s" in answer["error"]

        # Nobody waits for the huge ones any more, so they are dropped.
        connections.close()
        eventually(lambda: server.metrics()["body_bytes",] == 0)
        assert server.ask(PREDICT, ranking) == want[1]


def test_slices_change_no_score_and_count_each_id_once(model: Path) -> None:
    rows = [{"item": n % 500, QUOTED: n % 7} for n in range(3000)]
    with serving(model) as server:
        whole = server.predict("m", rows, {"seen": [1, 2]})
        metrics = server.metrics()
        assert metrics["batch_rows_count",] > 2
        assert [metrics["ids_total", name] for name in ("seen", "item", QUOTED)] == [2, 3000, 3000]
        assert whole == server.predict("m", [row | {"seen": [1, 2]} for row in rows])
        assert whole[2990:] == server.predict("m", rows[2990:], {"seen": [1, 2]})


def test_limits_hold_within_two_gibibytes(model: Path) -> None:
    def tensors(*inputs: str, outputs: str = "") -> str:
        return f'{{"inputs": [{",".join(inputs)}], "outputs": [{outputs}]}}'

    # Scored whole, these rows would take 3 GiB in the wide layer.
    many = {"shared": {"seen": [1]}, "instances": [{"item": 1}] * 100_000}
    infer, nameless = "/v2/models/m/infer", '{"name":"","shape":[],"datatype":""}'
    past_limits = [
        (infer, tensors(*[nameless] * 800_000)),
        (infer, tensors(outputs=",".join(['{"name":""}'] * 2_700_000))),
        (infer, tensors(nameless.replace("[]", f"[{'1,' * 16_000_000}1]"))),
        (PREDICT, f'{{"instances": [{{"item": 1, "seen": [{"1," * 16_000_000}1]}}]}}'),
        (PREDICT, f'{{"instances": [{"{}," * 11_000_000}{{}}]}}'),
    ]
    with serving(model, "--threads=2", "--max-wait=100") as server, ThreadPoolExecutor() as threads:
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (2 << 30, 2 << 30))
        for status, answer in threads.map(lambda request: server.ask(*request), past_limits * 2):
            assert status == 400 and "limit" in answer["error"]
        assert len(server.predict("m", **many)) == 100_000
    with serving(model, "--layer=wide") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (2 << 30, 2 << 30))
        status, answer = server.ask(PREDICT, many)
        assert status == 400 and "the answer for 100000 rows would pass" in answer["error"]


def test_many_requests_at_the_limits_fit_two_gibibytes(tmp_path: Path) -> None:
    pq.write_table(pa.table({"seen": [[1, 2]] * 10, "label": [0, 1] * 5}), tmp_path / "a.parquet")
    (tmp_path / "m.toml").write_text("""
        data.train = "a.parquet"
        sparse.seen = {}
        layers.logit = { type = "mlp", inputs = ["seen"], output_units = 1 }
        tasks.click = {}
    """)
    succeed(tmp_path, "xdl-train", "--model=m.toml", "--output=run")
    body = json.dumps({"instances": [{"seen": [1] * 100_000}] * 83}, separators=(",", ":"))
    with (
        serving(tmp_path / "run", "--threads=2", "--max-wait=100") as server,
        ThreadPoolExecutor(24) as threads,
    ):
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (2 << 30, 2 << 30))
        statuses = {status for status, _ in threads.map(server.ask, [PREDICT] * 24, [body] * 24)}
        assert {200} <= statuses <= {200, 429}


def test_the_soft_limit_on_files_is_raised_and_the_hard_one_is_logged(model: Path) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        server = stack.enter_context(serving(model))
        assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)

        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (40, 40))
        host, port = server.http.split(":")
        with ExitStack() as idle:
            for _ in range(50):
                idle.enter_context(socket.create_connection((host, int(port))))
            eventually(lambda: "this process may open 40 files" in server.log.read_text())
        assert server.ask(PREDICT, SMALL)[0] == 200
        assert server.log.read_text().count("cannot accept") == 1


@pytest.mark.parametrize("flag", ["--http", "--grpc"])
def test_beyond_loopback_it_needs_a_token_or_insecure(flag: str, tmp_path: Path) -> None:
    ports = {"--http": "127.0.0.1:0", "--grpc": "127.0.0.1:0", flag: "0.0.0.0:0"}
    serve = ["serve", "--checkpoint=.", *(f"{name}={address}" for name, address in ports.items())]
    done = run(tmp_path, "xdl", *serve)
    assert done.returncode == 2 and f"{flag} 0.0.0.0:0 can be reached" in done.stderr
    # In a network of its own, it listens and then finds nothing to serve.
    for start, end in [(["env", "XDL_TOKEN=secret"], []), ([], ["--insecure"])]:
        alone = ["unshare", "-n", "sh", "-c", 'ip link set lo up; exec "$@"', "-"]
        command = [*alone, *start, BIN / "xdl", *serve, *end]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert "0.0.0.0:" in done.stderr and "holds no checkpoint" in done.stderr, done.stderr


def test_grpc_health_follows_readiness_and_needs_no_token(din: Path, tmp_path: Path) -> None:
    answer = health_pb2.HealthCheckResponse
    with serving(tmp_path, "--watch=0.05", ready=False, XDL_TOKEN="secret") as server:
        health = health_pb2_grpc.HealthStub(grpc.insecure_channel(server.grpc))

        def check(service: str) -> int:
            return health.Check(health_pb2.HealthCheckRequest(service=service), timeout=60).status

        changes = health.Watch(health_pb2.HealthCheckRequest(), timeout=120)
        assert next(changes).status == check("") == answer.NOT_SERVING
        assert check("liveness") == answer.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check("other")
        publish(step(din, 100), step(tmp_path, 100))
        assert next(changes).status == check("") == answer.SERVING
        server.process.terminate()
        assert [change.status for change in changes] == [answer.NOT_SERVING]
