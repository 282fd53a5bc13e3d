"""Stores and volumes that differ from the textbook: slow, impatient, private or lacking a call."""

import json
import os
import ssl
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import pytest
from mock_store import Store, mock_store
from programs import BIN, ROOT, eventually, run, succeed

STEPS = ["xdl-train", "--model", ROOT / "tests/fixtures/steps.toml", "--threads=1"]
ENDLESS = ["--set=train.epochs=1000000", "--set=checkpoint.every_seconds=0.2"]


def test_a_slow_link_is_no_timeout_and_a_silent_store_is(tmp_path: Path) -> None:
    large, hung = 200_000, []

    class Slow(Store):
        def receive(self) -> bytes:
            time.sleep(2 * (int(self.headers["Content-Length"]) > large))
            return super().receive()

        def put(self, body: bytes) -> None:
            if self.key().endswith("manifest.json") and not hung:
                hung.append(self.key())
                time.sleep(1000)
            super().put(body)

        def send(self, body: bytes) -> None:
            for start in range(0, len(body), large // 8):
                time.sleep(0.25 * (len(body) > large))
                super().send(body[start : start + large // 8])

    with mock_store(Slow) as variables:
        variables["AWS_TIMEOUT"] = "1s"
        model = [f"--model={ROOT}/models/deepctr.toml", "--set=train.max_steps=1"]
        model += ["--set=layers.logit.units=[256,128]"]
        succeed(tmp_path, "xdl-train", *model, "--output=s3://lab/run", **variables)
        assert hung and max(map(len, Slow.objects.values())) > large
        succeed(tmp_path, "xdl", "inspect", "s3://lab/run", "--verify", **variables)


def test_a_request_timeout_with_the_status_400_is_tried_again(tmp_path: Path) -> None:
    refused = set()

    class Impatient(Store):
        def put(self, body: bytes) -> None:
            if self.key() in refused:
                return super().put(body)
            refused.add(self.key())
            self.refuse(400, "RequestTimeout")

    with mock_store(Impatient) as variables:
        succeed(tmp_path, *STEPS, "--output=s3://lab/run", **variables)
        succeed(tmp_path, "xdl", "inspect", "s3://lab/run", "--verify", **variables)


def check_that_a_second_job_is_refused(folder: Path, output: str, saves, **variables: str) -> None:
    train = [*STEPS, *ENDLESS, f"--output={output}"]
    first = subprocess.Popen([BIN / train[0], *train[1:]], cwd=folder, env=os.environ | variables)
    try:
        eventually(lambda: saves() or first.poll() is not None)
        second = run(folder, *train, "--set=train.max_steps=1", **variables)
        assert second.returncode == 1 and "in use by another job" in second.stderr, second.stderr
        first.terminate()
        assert first.wait(120) == 143
    finally:
        first.kill()
    succeed(folder, "xdl", "inspect", output, "--verify", **variables)


@pytest.mark.parametrize("habit", ["ignores", "refuses"])
def test_a_store_without_conditional_writes_keeps_its_lock(habit: str, tmp_path: Path) -> None:
    class Unconditional(Store):
        def put(self, body: bytes) -> None:
            if habit == "refuses" and "If-None-Match" in self.headers:
                return self.refuse(501, "NotImplemented")
            del self.headers["If-None-Match"]
            super().put(body)

    def saves() -> bool:
        return any(key.endswith("manifest.json") for key in list(Unconditional.objects))

    with mock_store(Unconditional) as variables:
        check_that_a_second_job_is_refused(tmp_path, "s3://lab/run", saves, **variables)


@pytest.mark.parametrize(("error", "calls"), [("EPERM", "linkat"), ("ENOSYS", "linkat flock")])
def test_a_volume_without_hard_links_holds_a_run(error: str, calls: str, tmp_path: Path) -> None:
    source = "#include <errno.h>\n"
    source += "".join(f"int {call}() {{ errno = {error}; return -1; }}\n" for call in calls.split())
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-o", tmp_path / "lacking.so", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)

    def saves() -> bool:
        return any(tmp_path.glob("run/checkpoints/*/manifest.json"))

    lacking = str(tmp_path / "lacking.so")
    check_that_a_second_job_is_refused(tmp_path, "run", saves, LD_PRELOAD=lacking)
    assert not list(tmp_path.glob("run/**/*#*"))


def test_a_private_authority_is_trusted_through_aws_ca_bundle(tmp_path: Path) -> None:
    for name, more in [("ca", ""), ("store", "-CA ca.pem -CAkey ca.key")]:
        line = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} {more}"
        line += f" -addext basicConstraints=critical,CA:{'FALSE' if more else 'TRUE'}"
        line += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "store.pem", tmp_path / "store.key")
    train = [*STEPS, "--output=s3://lab/run"]
    with mock_store(Store, tls) as variables:
        untrusted = run(tmp_path, *train, **variables).stderr
        assert "UnknownIssuer" in untrusted and "AWS_CA_BUNDLE" in untrusted
        wrong = run(tmp_path, *train, **variables, AWS_CA_BUNDLE="ca.key").stderr
        assert "AWS_CA_BUNDLE is ca.key: it holds no certificate" in wrong
        succeed(tmp_path, *train, **variables, AWS_CA_BUNDLE="ca.pem")


@pytest.mark.parametrize("source", ["file", "url", "executable", "aws", "expired"])
def test_an_external_google_account_is_exchanged_for_a_token(source: str, tmp_path: Path) -> None:
    exchanges, impersonates = [], source == "url"

    class Google(Store):
        def do_POST(self) -> None:
            body = self.receive().decode()
            if self.path == "/impersonate":
                assert self.headers["Authorization"] == "Bearer federated"
                return self.answer(200, b'{"accessToken": "impersonated"}')
            exchanges.append(dict(parse_qsl(body)))
            if len(exchanges) == 1:
                return self.answer(503)
            if source == "expired":
                return self.answer(400, b'{"error_description": "It is stale.", "x": "hunter2"}')
            self.answer(200, b'{"access_token": "federated", "expires_in": 3600}')

        def do_GET(self) -> None:
            if self.path == "/subject" and self.headers["Metadata"] == "True":
                return self.answer(200, b'{"id_token": "hunter2"}')
            wanted = "Bearer impersonated" if impersonates else "Bearer federated"
            if self.headers["Authorization"] != wanted:
                return self.refuse(401, "Unauthorized")
            super().do_GET()

    with mock_store(Google) as variables:
        base = variables.pop("AWS_ENDPOINT_URL")
        (tmp_path / "token").write_text("hunter2\n")
        said = {"version": 1, "success": True, "id_token": "hunter2"}
        (tmp_path / "provider.py").write_text(f"print({json.dumps(said)!r})")
        sources = {
            "url": {
                "url": f"{base}/subject",
                "headers": {"Metadata": "True"},
                "format": {"type": "json", "subject_token_field_name": "id_token"},
            },
            "executable": {"executable": {"command": f"{sys.executable} provider.py"}},
            "aws": {
                "environment_id": "aws1",
                "regional_cred_verification_url": f"{base}/{{region}}?Action=GetCallerIdentity",
            },
        }
        account = {
            "type": "external_account",
            "audience": "//pools/mine",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{base}/exchange",
            "credential_source": sources.get(source, {"file": "token"}),
            "service_account_impersonation_url": f"{base}/impersonate" if impersonates else None,
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        variables["GOOGLE_BASE_URL"] = base
        variables["GOOGLE_APPLICATION_CREDENTIALS"] = "account.json"
        variables["GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES"] = "1"
        done = run(tmp_path, *STEPS, "--output=gs://lab/run", **variables)

    assert "hunter2" not in done.stderr
    if source == "expired":
        assert done.returncode == 1 and "It is stale." in done.stderr, done.stderr
        return
    assert done.returncode == 0 and "run/summary.json" in Google.objects, done.stderr
    assert len(exchanges) <= 3 and exchanges[-1]["audience"] == "//pools/mine"
    subject = exchanges[-1]["subject_token"]
    if source == "aws":
        signed = json.loads(unquote(subject))
        headers = {header["key"]: header["value"] for header in signed["headers"]}
        assert signed["url"] == f"{base}/us-east-1?Action=GetCallerIdentity"
        assert "/us-east-1/sts/aws4_request" in headers["Authorization"]
        assert "x-goog-cloud-target-resource" in headers["Authorization"]
    else:
        assert subject == "hunter2"


def test_a_temporary_folder_that_cannot_be_written_is_named(din: Path, tmp_path: Path) -> None:
    (tmp_path / "taken").touch()
    data = [f"--checkpoint={din}", f"--data={ROOT}/datasets/movielens/test.parquet"]
    with mock_store(Store) as variables:
        variables["TMPDIR"] = "taken"
        done = run(tmp_path, "xdl", "predict", *data, "--output=s3://lab/a.parquet", **variables)
    assert "cannot write taken" in done.stderr and "TMPDIR" in done.stderr, done.stderr
