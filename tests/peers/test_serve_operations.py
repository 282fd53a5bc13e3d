"""`xdl serve` under swaps, overload, slow clients and signals, and behind a token and TLS."""

import http.client
import json
import shutil
import signal
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import tritonclient.grpc as triton_grpc
from programs import ROOT, eventually, publish, run, step, succeed
from serving import serving
from tritonclient.utils import InferenceServerException

PREDICT = "/v1/models/din:predict"
USER = {"user_id": 1, "hist_movie_id": [2105, 1953], "hist_genre": ["Action", "Action"]}
RANKING = {"shared": USER, "instances": [{"movie_id": n, "genre": "Drama"} for n in range(1, 9)]}
LONG = {"user_id": 1, "hist_movie_id": list(range(50)), "hist_genre": ["Drama"] * 50}
HEAVY = json.dumps({"shared": LONG, "instances": [{"movie_id": 1, "genre": "Drama"}] * 20_000})


def version(server):
    return server.ask("/v1/models/din")[1].get("model_version")


def test_swaps_fail_no_request_and_bad_checkpoints_leave_the_old_one_serving(din, tmp_path):
    want = {}
    for number in (100, 200, 300, 314):
        with serving(step(din, number)) as server:
            want[str(number)] = server.ask(PREDICT, RANKING)[1]
    folder, done, seen = tmp_path / "run", threading.Event(), set()

    def load():
        while not done.is_set():
            status, answer = server.ask(PREDICT, RANKING)
            assert status == 200 and answer == want[answer["model_version"]]
            seen.add(answer["model_version"])

    with serving(folder, "--watch", "0.02", ready=False) as server, ThreadPoolExecutor() as threads:
        statuses = [server.ask(f"/v2/health/{probe}")[0] for probe in ("live", "ready")]
        assert statuses + [server.ask(PREDICT, RANKING)[0]] == [200, 503, 503]
        publish(step(din, 100), step(folder, 100))
        eventually(lambda: server.ask("/v2/health/ready")[0] == 200)
        clients = [threads.submit(load) for _ in range(3)]
        try:
            eventually(lambda: "100" in seen)
            publish(step(din, 200), step(folder, 200))
            eventually(lambda: "200" in seen)

            # Half written, then damaged, then with a file pruned; and the served one is removed.
            shutil.copytree(step(din, 300), tmp_path / "next")
            part = next((tmp_path / "next/tables/movie_id").iterdir())
            whole, part = part.read_bytes(), step(folder, 300) / part.relative_to(tmp_path / "next")
            (tmp_path / "next/manifest.json").unlink()
            (tmp_path / "next").rename(step(folder, 300))
            part.write_bytes(whole[:-1] + b"?")
            shutil.copy(step(din, 300) / "manifest.json", step(folder, 300))
            eventually(lambda: f"{part} is damaged: its checksum" in server.log.read_text())
            part.unlink()
            shutil.rmtree(step(folder, 200))
            eventually(lambda: f"{part} is damaged: the file is missing" in server.log.read_text())
            assert version(server) == "200"
            assert server.metrics()["model_load_failures_total",] >= 2

            part.write_bytes(whole)
            eventually(lambda: "300" in seen)
            publish(step(din, 314), step(folder, 314))
            eventually(lambda: "314" in seen)
        finally:
            done.set()
        for client in clients:
            client.result()
        assert server.metrics()["model_version",] == 314

        shutil.rmtree(step(folder, 314))
        eventually(lambda: version(server) == "300")


def test_a_checkpoint_with_other_inputs_is_not_taken_up(din, tmp_path):
    model = ["--model", ROOT / "models/deepctr.toml", "--set", "name=din", "--output", "other"]
    succeed(tmp_path, "xdl-train", *model)
    link = tmp_path / "current"
    link.symlink_to(din)
    with serving(link, "--watch", "0.02") as server:
        (tmp_path / "next").symlink_to(tmp_path / "other")
        (tmp_path / "next").rename(link)
        eventually(lambda: "would break clients" in server.log.read_text())
        assert server.ask(PREDICT, RANKING)[1]["model_version"] == "314"


def test_without_watch_a_missing_checkpoint_is_an_error(tmp_path):
    ports = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]
    done = run(tmp_path, "xdl", "serve", "--checkpoint", ".", *ports)
    assert done.returncode == 1 and "holds no checkpoint" in done.stderr


def test_waiting_requests_share_a_batch_and_each_gets_its_own_answer(din):
    bodies = [
        {"shared": USER | {"user_id": n}, "instances": RANKING["instances"][: n % 3 + 1]}
        for n in range(24)
    ]
    bodies[5] = {"instances": [USER | {"movie_id": 0.5, "genre": None}]}
    with (
        serving(din, "--threads", "1", "--max-wait", "600") as server,
        ThreadPoolExecutor(32) as threads,
    ):
        want = [server.ask(PREDICT, body) for body in bodies]
        assert [status for status, _ in want].count(400) == 1
        assert (
            server.metrics()["batch_requests_bucket", "1.0"]
            == server.metrics()["batch_requests_count",]
        )

        def has_batched():
            threads.submit(server.ask, PREDICT, HEAVY)
            assert list(threads.map(lambda body: server.ask(PREDICT, body), bodies)) == want
            metrics = server.metrics()
            return metrics["batch_requests_sum",] > metrics["batch_requests_count",]

        eventually(has_batched)


def test_overload_is_refused_while_health_still_answers(din):
    with (
        serving(din, "--threads", "1", "--max-wait", "0.02") as server,
        ThreadPoolExecutor(12) as threads,
    ):
        answers = []

        def has_met_both_guards():
            answers.extend(threads.map(server.ask, [PREDICT] * 24, [HEAVY] * 24))
            return {status for status, _ in answers} >= {429, 503}

        loaded = threads.submit(eventually, has_met_both_guards)
        assert server.ask("/v2/health/ready")[0] == 200
        assert loaded.result() and {status for status, _ in answers} == {200, 429, 503}
        assert all("overloaded" in answer["error"] for status, answer in answers if status != 200)
        assert server.metrics()["body_bytes",] == 0


def test_unseen_ids_are_counted_and_add_no_row(din):
    with serving(din) as server:
        rows = [{"movie_id": movie, "genre": "Drama"} for movie in (1, 2, 3, -5)]
        assert server.predict("din", rows, USER) == server.predict("din", rows, USER)
        metrics = server.metrics()
        assert metrics["unseen_ids_total", "movie_id"] == 2
        assert [metrics["unseen_id_ratio", name] for name in ("movie_id", "genre")] == [0.25, 0]
        assert metrics["request_duration_seconds_count", "predict"] == 2


def dial(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def test_large_and_slow_requests_hold_nothing(din):
    head = f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\n".encode()
    with serving(din, "--client-timeout", "1") as server:
        status, answer = server.ask(PREDICT, b" " * (33 << 20))
        assert status == 413 and "32 MiB" in answer["error"]
        for path, body, headers, code in [
            ("/v1/models/nope:predict", HEAVY, {}, 404),
            (PREDICT, None, {}, 405),
            (PREDICT, "{", {}, 400),
            (PREDICT, "[" * 100_000, {}, 400),
            (PREDICT, "{}", {"Content-Encoding": "gzip"}, 415),
        ]:
            assert server.ask(path, body, headers)[0] == code

        starts = [
            b"",
            head,
            head + b"Content-Length: 99\r\n\r\n{",
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        ]
        slow = [dial(server.http) for _ in starts]
        for connection, start in zip(slow, starts):
            connection.sendall(start)
        assert server.ask(PREDICT, RANKING)[0] == 200
        last_words = [connection.makefile("rb").read() for connection in slow]
        assert last_words[2].startswith(b"HTTP/1.1 408")
        assert server.metrics()["body_bytes",] == 0


def test_sigterm_finishes_what_has_begun(din):
    body = json.dumps(RANKING).encode()
    with serving(din) as server, closing(server.connect()) as connection:
        connection.putrequest("POST", PREDICT)
        connection.putheader("Content-Length", len(body))
        connection.endheaders(body[:9])
        eventually(lambda: server.metrics()["body_bytes",] == 9)
        server.process.send_signal(signal.SIGTERM)

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex((connection.host, connection.port)) != 0

        eventually(is_closed)
        connection.send(body[9:])
        assert len(json.load(connection.getresponse())["predictions"]) == 8
        assert server.process.wait(60) == 143


def test_a_token_and_tls_guard_both_ports(din, tmp_path):
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    with serving(din, "--tls-cert", cert, "--tls-key", key, XDL_TOKEN="secret\n") as server:
        with pytest.raises((OSError, http.client.HTTPException)):
            server.ask("/v2/health/live")
        trust = ssl.create_default_context(cafile=cert)
        server.connect = lambda: http.client.HTTPSConnection(server.http, context=trust)
        assert server.ask("/v2/health/ready")[0] == 200
        for headers, status in [
            ({}, 401),
            ({"Authorization": "Bearer secre"}, 401),
            ({"Authorization": "Bearer secret"}, 200),
        ]:
            assert server.ask(PREDICT, RANKING, headers)[0] == status
            assert server.ask("/metrics", None, headers)[0] == status

        client = triton_grpc.InferenceServerClient(server.grpc, ssl=True, root_certificates=cert)
        assert client.is_server_ready()
        assert (
            client.get_model_metadata("din", headers={"authorization": "Bearer secret"}).name
            == "din"
        )
        with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
            client.get_model_metadata("din")
        assert "secret" not in server.log.read_text()
