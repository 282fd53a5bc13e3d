"""A cluster as Python's own gRPC and Prometheus clients see it."""

import json
import os
import re
import resource
import ssl
import subprocess
import urllib.request
from contextlib import contextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from programs import BIN, ROOT, eventually, free_addresses, run
from prometheus_client.openmetrics.parser import text_string_to_metric_families

TOKEN = "a token for this test"
MODEL = ["--model", ROOT / "models/deepctr.toml", "--output", "run"]


@contextmanager
def started(folder, name, *flags):
    with (folder / f"{name}.log").open("w") as log:
        command = [BIN / "xdl-train", *MODEL, *flags]
        variables = os.environ | {"XDL_TOKEN": TOKEN}
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def scrape(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(f"http://{address}/metrics", timeout=30).read().decode()
    samples = (
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    )
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def is_serving(channel):
    answer = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(), timeout=60, wait_for_ready=True
    )
    return answer.status == health_pb2.HealthCheckResponse.SERVING


def test_every_process_has_health_and_metrics(tmp_path):
    flags = "--workers 2 --servers 2 --metrics 127.0.0.1:0 --set train.epochs=100000"
    with started(tmp_path, "all", *flags.split()):

        def addresses():
            log = (tmp_path / "all.log").read_text()
            found = dict(re.findall(r"(\w+ \d): metrics on http://(.*)/metrics", log))
            return found if len(found) == 4 else None

        ports = eventually(addresses)
        eventually(lambda: scrape(ports["server 0"])[("xdl_step",)] > 50)
        seen = {name: scrape(address) for name, address in ports.items()}
        assert all(is_serving(grpc.insecure_channel(address)) for address in ports.values())
    for name, values in seen.items():
        assert values["xdl_message_bytes_total", "sent"] > 1e6
        for cache in ["worker"] if name.startswith("worker") else ["forward", "backward"]:
            received = values["xdl_cache_ids_received_total", cache]
            assert 0 < values["xdl_cache_ids_distinct_total", cache] < 0.9 * received
    assert seen["worker 1"]["xdl_stage_seconds_total", "compute"] > 0
    assert 600 < sum(seen[f"server {i}"]["xdl_table_rows", "user_id"] for i in range(2)) <= 671
    assert seen["server 0"][("xdl_staleness_max",)] == 0


def test_processes_that_wait_for_first_rows_are_healthy(tmp_path):
    (tmp_path / "inbox").mkdir()
    addresses = free_addresses(5)
    flags = [f"--set=data.train={tmp_path}/inbox", "--set=data.follow=true", "--workers=1"]
    server = [*flags, f"--ps-hosts={','.join(addresses[:2])}", "--job-name=server"]
    (tmp_path / "alone").mkdir()
    with (
        started(tmp_path, "first", *server, "--task-index=0", f"--metrics={addresses[2]}"),
        started(tmp_path, "second", *server, "--task-index=1", f"--metrics={addresses[3]}"),
        started(tmp_path / "alone", "alone", *flags, f"--metrics={addresses[4]}"),
    ):
        assert all(is_serving(grpc.insecure_channel(address)) for address in addresses)
    assert "waiting for a first file" in (tmp_path / "first.log").read_text()


def refused_calls(channel, *services):
    """Makes every call of these services with a wrong token, and with the right one but no job."""
    proto = (ROOT / "proto/cluster.proto").read_text()
    bodies = dict(re.findall(r"^service (\w+) \{(.*?)^\}", proto, re.M | re.S))
    methods = [
        f"{name}/{rpc}" for name in services for rpc in re.findall(r"rpc (\w+)", bodies[name])
    ]
    for method in methods:
        for token, code in [("guess", "UNAUTHENTICATED"), (TOKEN, "PERMISSION_DENIED")]:
            with pytest.raises(grpc.RpcError) as refusal:
                call = channel.unary_unary(f"/xdl.cluster.v1.{method}")
                call(b"", metadata=[("authorization", f"Bearer {token}")], timeout=30)
            assert refusal.value.code().name == code
    return len(methods)


def test_a_workers_port_for_its_peers_asks_for_the_token(tmp_path):
    job = f"--workers 1 --task-index 0 --ps-hosts {free_addresses(1)[0]} --set train.mode=ako"
    job, address = [*job.split(), "--set=train.epochs=100000"], free_addresses(1)[0]
    with (
        started(tmp_path, "server", *job, "--job-name=server"),
        started(tmp_path, "worker", *job, "--job-name=worker", f"--listen={address}"),
    ):
        channel = grpc.insecure_channel(address)
        assert is_serving(channel) and refused_calls(channel, "Peer") == 1


def test_tls_and_the_token_guard_every_call(tmp_path):
    for name, more in [
        ("other", ""),
        ("ca", ""),
        ("server", "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"),
    ]:
        line = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} {more}"
        line += f" -addext basicConstraints=critical,CA:{'FALSE' if more else 'TRUE'}"
        line += f" -keyout {name}.key -out {name}.pem"
        subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)
    address = free_addresses(1)[0]
    role = f"--workers 1 --task-index 0 --ps-hosts {address} --set train.peer_timeout_seconds=60"
    tls = "--tls-ca ca.pem --tls-cert server.pem --tls-key server.key"
    with started(tmp_path, "server", *f"{role} --job-name server {tls}".split()) as server:
        trusting = grpc.ssl_channel_credentials((tmp_path / "ca.pem").read_bytes())
        channel = grpc.secure_channel(address, trusting)
        assert is_serving(channel)
        assert refused_calls(channel, "ModelServer", "Coordinator") == 13
        trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        trust.set_alpn_protocols(["http/1.1"])
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        assert b"xdl_step" in opener.open(f"https://{address}/metrics").read()

        worker = ["xdl-train", *MODEL, *f"{role} --job-name worker".split()]
        impatient = ["--set", "train.peer_timeout_seconds=0.5", "--tls-ca", "other.pem"]
        assert "certificate" in run(tmp_path, *worker, *impatient, XDL_TOKEN=TOKEN).stderr
        done = run(tmp_path, *worker, "--tls-ca", "ca.pem", XDL_TOKEN=TOKEN)
        assert (done.returncode, server.wait(60)) == (0, 0), done.stderr
    assert json.loads((tmp_path / "run/summary.json").read_text())["samples"] == 80_251


def test_a_server_raises_its_limit_on_files(tmp_path):
    address = free_addresses(1)[0]
    role = f"--workers 1 --task-index 0 --ps-hosts {address} --job-name server".split()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        with started(tmp_path, "server", *role) as server:
            assert is_serving(grpc.insecure_channel(address))
            assert resource.prlimit(server.pid, resource.RLIMIT_NOFILE) == (hard, hard)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_label_is_escaped_once(tmp_path):
    address, name = free_addresses(1)[0], 'a "b" \\c'
    flags = [f"--set=sparse={{'{name}'={{column='user_id'}}}}", f"--metrics={address}"]
    flags += [f"--set=layers.logit.inputs=['{name}', 'year']", "--set=train.epochs=100000"]
    with started(tmp_path, "all", *flags):
        assert is_serving(grpc.insecure_channel(address))
        rows = eventually(lambda: [key for key in scrape(address) if key[0] == "xdl_table_rows"])
        assert rows == [("xdl_table_rows", name)]
