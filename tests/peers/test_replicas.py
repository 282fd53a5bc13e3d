"""Replicas of table servers: real processes, killed, frozen and cut off while requests go on."""

import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from programs import eventually, free_addresses, publish, run, running, step, succeed
from serving import Server, serving
from test_daily import EVERYONE, PREDICT, TRAIN, predicted, prepare, served

# Longer than a client waits, so no request can have waited a timeout out.
PATIENT = "--max-wait=600"
WATCH = "--watch=0.02"
Place = tuple[int, int]


@pytest.fixture(scope="module")
def runs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Two runs with the same steps and other weights. Most checkpoints are increments."""
    folder = prepare(tmp_path_factory.mktemp("runs"))
    succeed(folder, *TRAIN, "--output=first")
    succeed(folder, *TRAIN, "--output=second", "--set=seed=2")
    return folder


@pytest.fixture
def stack() -> Iterator[ExitStack]:
    with ExitStack() as own:
        yield own


def hosts_flag(shards: list[list[str]]) -> str:
    return f"--ps-hosts={','.join('+'.join(replicas) for replicas in shards)}"


class Tables:
    """Two replicas of each shard. A place is a shard and one of its replicas."""

    def __init__(self, stack: ExitStack, folder: Path, shards: int) -> None:
        self.stack = stack
        self.folder = folder
        free = free_addresses(2 * shards)
        self.addresses = [free[2 * shard : 2 * shard + 2] for shard in range(shards)]
        self.places = [(shard, replica) for shard in range(shards) for replica in range(2)]
        self.processes: dict[Place, subprocess.Popen] = {}
        self.logs: dict[Place, Callable[[], str]] = {}

    def start(self, place: Place, *more: str, folder: Path | None = None) -> None:
        flags = [f"--checkpoint={folder or self.folder}", hosts_flag(self.addresses), *more]
        flags += [f"--task-index={place[0]}", f"--replica={place[1]}", "--threads=1"]
        process, log = self.stack.enter_context(running(".", "xdl", "serve-tables", *flags))
        eventually(lambda: "listening on" in log() or process.poll() is not None)
        assert process.poll() is None, log()
        self.processes[place] = process
        self.logs[place] = log

    def start_all(self, *more: str) -> "Tables":
        for place in self.places:
            self.start(place, *more)
        return self

    def kill(self, place: Place) -> None:
        self.processes[place].kill()
        self.processes[place].wait()

    def serve(self, *flags: str) -> Server:
        flags = (hosts_flag(self.addresses), PATIENT, *flags)
        server = self.stack.enter_context(serving(self.folder, *flags))
        eventually(lambda: all(self.metric(server, "replica_up", own) for own in self.processes))
        return server

    def metric(self, server: Server, name: str, place: Place) -> float:
        shard, replica = place
        return server.metrics()[f"table_{name}", str(shard), self.addresses[shard][replica]]

    def is_healthy(self, place: Place, service: str = "") -> bool:
        with grpc.insecure_channel(self.addresses[place[0]][place[1]]) as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=60)
        return answer.status == health_pb2.HealthCheckResponse.SERVING


class Load:
    """Requests without a pause. Each must get `xdl predict`'s scores for its version."""

    def __init__(self, checkpoints: list[Path]) -> None:
        self.wanted = {own: (int(own.name[5:]), predicted(own)) for own in checkpoints}
        self.latest: dict[Server, Path] = {}
        self.is_done = threading.Event()
        self.clients: list[Future] = []

    def ask_on(self, server: Server) -> None:
        while not self.is_done.is_set():
            got = served(server)
            (self.latest[server],) = [own for own, want in self.wanted.items() if want == got]

    def until(self, condition: Callable[[], object]) -> None:
        eventually(lambda: any(client.done() for client in self.clients) or condition())
        for client in self.clients:
            if client.done():
                client.result()

    def until_served(self, checkpoint: Path, *servers: Server) -> None:
        self.until(lambda: all(self.latest.get(server) == checkpoint for server in servers))

    def until_used(self, tables: Tables, server: Server, place: Place) -> None:
        self.until(lambda: tables.metric(server, "replica_up", place))
        before = tables.metric(server, "lookups_total", place)
        self.until(lambda: tables.metric(server, "lookups_total", place) > before + 10)


@contextmanager
def under_load(checkpoints: list[Path], *servers: Server) -> Iterator[Load]:
    load = Load(checkpoints)
    with ThreadPoolExecutor(2 * len(servers)) as threads:
        load.clients = [threads.submit(load.ask_on, server) for server in 2 * servers]
        try:
            load.until(lambda: len(load.latest) == len(servers))
            yield load
        finally:
            load.is_done.set()
    for client in load.clients:
        client.result()


def test_each_replica_in_turn_is_killed_and_comes_back_while_versions_advance(
    runs: Path, tmp_path: Path, stack: ExitStack
) -> None:
    checkpoints = [step(runs / "first", number) for number in range(2, 19, 2)]
    coming = iter(checkpoints)

    def publish_next() -> Path:
        checkpoint = next(coming)
        publish(checkpoint, tmp_path / "checkpoints" / checkpoint.name)
        return checkpoint

    publish_next()
    tables = Tables(stack, tmp_path, shards=2).start_all()
    servers = [tables.serve(WATCH), tables.serve(WATCH)]
    with under_load(checkpoints, *servers) as load:
        for place in tables.places:
            tables.kill(place)
            load.until(lambda place=place: not tables.metric(servers[0], "replica_up", place))
            load.until_served(publish_next(), *servers)
            tables.start(place)
            for server in servers:
                load.until_used(tables, server, place)
            # The next kill follows a swap at once.
            load.until_served(publish_next(), *servers)
    assert servers[0].metrics()["model_load_failures_total",] == 0
    assert "is back, and holds version" in servers[0].log.read_text()

    def versions_held(address: str) -> str:
        with urllib.request.urlopen(f"http://{address}/metrics") as page:
            return re.search(r"^xdl_tables_versions (\d+)", page.read().decode(), re.MULTILINE)[1]

    eventually(lambda: {versions_held(own) for own in tables.addresses[0]} == {"1"})


def test_a_frozen_replica_holds_up_neither_requests_nor_versions(
    runs: Path, tmp_path: Path, stack: ExitStack
) -> None:
    checkpoints = [step(runs / "first", number) for number in (2, 4)]
    publish(checkpoints[0], step(tmp_path, 2))
    tables = Tables(stack, tmp_path, shards=1).start_all()
    server = tables.serve(WATCH)
    with under_load(checkpoints, server) as load:
        tables.processes[0, 0].send_signal(signal.SIGSTOP)
        load.until(lambda: tables.metric(server, "failovers_total", (0, 0)))
        publish(checkpoints[1], step(tmp_path, 4))
        load.until_served(checkpoints[1], server)
        assert server.ask("/v2/health/ready")[0] == 200

        tables.processes[0, 0].send_signal(signal.SIGCONT)
        load.until_used(tables, server, (0, 0))
        tables.kill((0, 1))
        load.until_used(tables, server, (0, 0))


def test_a_replica_that_is_stuck_loading_is_alive_not_ready_and_left_behind(
    runs: Path, tmp_path: Path, stack: ExitStack
) -> None:
    checkpoints = [step(runs / "first", number) for number in (2, 4, 6)]
    for checkpoint in checkpoints:
        publish(checkpoint, tmp_path / "stuck/checkpoints" / checkpoint.name)
    # Opening a pipe waits for a writer.
    manifest = step(tmp_path / "stuck", 2) / "manifest.json"
    manifest.unlink()
    os.mkfifo(manifest)
    folder = tmp_path / "run"
    publish(checkpoints[0], step(folder, 2))
    tables = Tables(stack, folder, shards=1)
    tables.start((0, 0))
    tables.start((0, 1), folder=tmp_path / "stuck")
    assert tables.is_healthy((0, 0), "liveness") and not tables.is_healthy((0, 0))
    server = stack.enter_context(serving(folder, hosts_flag(tables.addresses), PATIENT, WATCH))
    with under_load(checkpoints, server) as load:
        for checkpoint in checkpoints[1:]:
            publish(checkpoint, folder / "checkpoints" / checkpoint.name)
            load.until_served(checkpoint, server)
        assert tables.is_healthy((0, 0))
        assert tables.is_healthy((0, 1), "liveness") and not tables.is_healthy((0, 1))
        assert not tables.metric(server, "replica_up", (0, 1))

        manifest.open("wb").close()
        load.until_used(tables, server, (0, 1))
        assert tables.is_healthy((0, 1))


@pytest.mark.parametrize("precision", [None, "int8"])
def test_a_version_that_was_pruned_passes_from_replica_to_replica(
    runs: Path, tmp_path: Path, stack: ExitStack, precision: str | None
) -> None:
    folder = tmp_path / "run"
    checkpoint = step(runs / "first", 6)
    if precision:
        flags = [f"--checkpoint={checkpoint}", f"--precision={precision}"]
        checkpoint = tmp_path / checkpoint.name
        succeed(tmp_path, "xdl", "export", *flags, f"--output={checkpoint}")
        shutil.copytree(checkpoint, folder)
    else:
        for number in (2, 4, 6):
            publish(step(runs / "first", number), step(folder, number))
    tables = Tables(stack, folder, shards=2).start_all()
    server = tables.serve()
    shutil.rmtree(folder)
    with under_load([checkpoint], server) as load:
        for place in [(1, 0), (1, 1)]:
            tables.kill(place)
            load.until(lambda place=place: not tables.metric(server, "replica_up", place))
            tables.start(place)
            load.until_used(tables, server, place)
            assert "copied from table server 1" in tables.logs[place]()

    for place in [(1, 0), (1, 1)]:
        tables.kill(place)
    tables.start((1, 0))
    eventually(lambda: "nor could it be copied" in server.log.read_text())
    assert server.ask(PREDICT, {"instances": EVERYONE})[0] == 503
    assert server.ask("/v2/health/ready")[0] == 503 and not tables.is_healthy((1, 0))


def test_a_step_that_is_used_again_is_another_version(
    runs: Path, tmp_path: Path, stack: ExitStack
) -> None:
    first = [step(runs / "first", number) for number in (2, 4, 6)]
    again = step(runs / "second", 10)
    for checkpoint in [*first, step(runs / "first", 10)]:
        publish(checkpoint, tmp_path / "checkpoints" / checkpoint.name)
    tables = Tables(stack, tmp_path, shards=1).start_all()
    pinned = tables.serve()
    server = tables.serve(WATCH)
    with under_load([*first, step(runs / "first", 10), again], server, pinned) as load:
        # This replica sleeps through the rollback, and wakes with the old step 10.
        tables.processes[0, 1].send_signal(signal.SIGSTOP)
        (step(tmp_path, 10) / "manifest.json").unlink()
        load.until_served(first[-1], server)
        shutil.rmtree(step(tmp_path, 10))
        publish(again, step(tmp_path, 10))
        load.until_served(again, server)
        tables.processes[0, 1].send_signal(signal.SIGCONT)
        load.until_used(tables, server, (0, 1))

        # The old step 10 is now in memory only.
        tables.kill((0, 0))
        load.until(lambda: not tables.metric(pinned, "replica_up", (0, 0)))
        load.until(lambda: not tables.metric(server, "replica_up", (0, 0)))
        tables.start((0, 0))
        for own in (pinned, server):
            load.until_used(tables, own, (0, 0))
        assert load.latest == {server: again, pinned: step(runs / "first", 10)}


class Name:
    """An address that leads to another. Pointing it elsewhere silences its connections."""

    def __init__(self, stack: ExitStack, address: str, target: str) -> None:
        self.target = target
        self.stack = stack
        self.listener = stack.enter_context(socket.create_server(split(address)))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                near = self.stack.enter_context(self.listener.accept()[0])
                target = self.target
                far = self.stack.enter_context(socket.create_connection(split(target)))
                for ends in [(near, far), (far, near)]:
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pump, args=(*ends, target), daemon=True).start()

    def pump(self, source: socket.socket, sink: socket.socket, target: str) -> None:
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self.target == target:
                sink.sendall(data)


def split(address: str) -> tuple[str, int]:
    host, port = address.split(":")
    return host, int(port)


def test_a_replica_that_is_cut_off_comes_back_at_another_address(
    runs: Path, stack: ExitStack
) -> None:
    checkpoint = step(runs / "first", 20)
    tables = Tables(stack, checkpoint, shards=1)
    tables.start((0, 1))
    old, new = [own for own in free_addresses(4) if own not in tables.addresses[0]][:2]
    tables.start((0, 0), f"--listen={old}")
    name = Name(stack, tables.addresses[0][0], old)
    server = tables.serve()
    with under_load([checkpoint], server) as load:
        tables.start((0, 0), f"--listen={new}")
        name.target = new
        load.until(lambda: "holding its share" in tables.logs[0, 0]())
        load.until_used(tables, server, (0, 0))
        assert tables.metric(server, "failovers_total", (0, 0))
        tables.kill((0, 1))
        load.until_used(tables, server, (0, 0))


def test_replicas_copy_over_tls(runs: Path, tmp_path: Path, stack: ExitStack) -> None:
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    make += " -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    trust = f"--tls-ca={tmp_path / 'cert.pem'}"
    tls = [f"--tls-cert={tmp_path / 'cert.pem'}", f"--tls-key={tmp_path / 'key.pem'}", trust]
    tables = Tables(stack, step(runs / "first", 20), shards=1)
    tables.start((0, 0), *tls)
    tables.start((0, 1), *tls, folder=tmp_path / "nothing")
    tables.serve(trust)
    assert "copied from table server 0" in tables.logs[0, 1]()


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--ps-hosts={0}+{1}", "say which this is with --replica"),
        ("--ps-hosts={0}+{1} --replica=2", "gives shard 0 2 replica(s)"),
        ("--ps-hosts={0}+", "lacks an address"),
        ("--ps-hosts={0}+nowhere", "is not HOST:PORT"),
        ("--ps-hosts={0}+{1},{2}+{1} --replica=0", "is given twice"),
        ("--ps-hosts={0}+{1} --replica=0 --tls-cert=a --tls-key=b", "give it the --tls-ca"),
    ],
)
def test_wrong_replicas_are_refused(tmp_path: Path, flags: str, says: str) -> None:
    words = flags.format(*free_addresses(3)).split()
    done = run(tmp_path, "xdl", "serve-tables", "--checkpoint=.", "--task-index=0", *words)
    assert done.returncode == 2 and says in done.stderr, done.stderr
