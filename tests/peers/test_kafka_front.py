"""What the mock cluster cannot show by itself: TLS, SASL, aborted transactions, new partitions."""

import ssl
import subprocess

import pytest
from kafka_front import fronted_kafka
from programs import run
from topics import (
    UNTIL_IDLE,
    Topic,
    once,
    refusal,
    train,
    training,
    visits,
    wait_for_samples,
    write_model,
)


@pytest.fixture
def fronted(tmp_path):
    with fronted_kafka() as (kafka, front):
        write_model(tmp_path, kafka)
        yield kafka, front


def certificate(folder, name):
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
    words += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    words += ["-out", f"{name}.pem", "-keyout", f"{name}.key"]
    subprocess.run(["openssl", *words], cwd=folder, check=True, capture_output=True)
    return str(folder / f"{name}.pem"), str(folder / f"{name}.key")


def test_tls_and_sasl_admit_and_refuse_and_no_secret_is_kept(fronted, tmp_path):
    kafka, front = fronted
    Topic(kafka, 1).send_clicks(range(50))
    broker = certificate(tmp_path, "broker")
    client = certificate(tmp_path, "client")
    front.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client[0])
    front.tls.verify_mode = ssl.CERT_REQUIRED
    front.tls.load_cert_chain(*broker)
    front.login = b"\0ann\0hunter2"
    right = {
        "XDL_KAFKA_SASL_USERNAME": "ann",
        "XDL_KAFKA_SASL_PASSWORD": "hunter2",
        "XDL_KAFKA_SSL_CA_LOCATION": broker[0],
        "XDL_KAFKA_SSL_CERTIFICATE_LOCATION": client[0],
        "XDL_KAFKA_SSL_KEY_LOCATION": client[1],
    }
    done = run(tmp_path, "xdl-train", "--model=m.toml", "--output=run", *UNTIL_IDLE, **right)
    assert done.returncode == 0 and "hunter" not in done.stderr + done.stdout
    assert visits(tmp_path / "run") == once(range(50))

    for wrong, words in [
        ({"XDL_KAFKA_SASL_PASSWORD": "hunter3"}, "wrong: ***"),
        ({"XDL_KAFKA_SSL_CA_LOCATION": ""}, "certificate verify failed"),
        ({"XDL_KAFKA_SECURITY_PROTOCOL": "SSL"}, "has no effect"),
        ({"XDL_KAFKA_SASL_MECHANISM": "GSSAPI"}, "is not supported"),
        ({"XDL_KAFKA_SASL_PASWORD": "hunter2"}, "XDL_KAFKA_SASL_PASWORD is no setting"),
        ({"XDL_KAFKA_SSL_KEY_PEM": "hunter2"}, "ssl.key.pem"),
    ]:
        error = refusal(tmp_path, **(right | wrong))
        assert words in error and "hunter" not in error
    files = (path for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert not any(b"hunter" in path.read_bytes() for path in files)


def test_aborted_transactions_are_not_learnt(fronted, tmp_path):
    kafka, front = fronted
    topic = Topic(kafka, 1, **{"transactional.id": "t"})
    topic.producer.init_transactions()
    commit, abort = topic.producer.commit_transaction, topic.producer.abort_transaction
    end = 0

    def send(rows, finish):
        nonlocal end
        topic.producer.begin_transaction()
        topic.send_clicks(rows)
        finish()
        if finish == abort:
            front.aborted.append(range(end, end + len(rows) + 1))
        end += len(rows) + 1

    send(range(1000, 1005), abort)
    send(range(50), commit)
    send(range(2000, 2400), abort)
    send(range(50, 60), commit)
    send(range(3000, 3005), abort)
    assert train(tmp_path, "--workers=2")["samples"] == 60
    assert visits(tmp_path / "run") == once(range(60))


def test_partitions_that_are_added_are_learnt_from_their_start(fronted, tmp_path):
    kafka, front = fronted
    topic = Topic(kafka, 3)
    topic.send_clicks(range(300))
    front.shown = (3, 1)
    with training(tmp_path):
        wait_for_samples(tmp_path, 100)
        front.shown = (3, 2)
        wait_for_samples(tmp_path, 200)
    front.shown = None
    train(tmp_path)
    assert visits(tmp_path / "run") == once(range(300))
