"""Each message of a topic is learnt once, on librdkafka's mock cluster with its faults."""

import json
import signal
import time
import urllib.request
from contextlib import ExitStack

import pyarrow as pa
import pytest
from confluent_kafka import KafkaError
from programs import eventually, free_addresses, run, succeed
from topics import (
    FETCH,
    LIST_OFFSETS,
    METADATA,
    UNTIL_IDLE,
    MockKafka,
    Topic,
    advised_flag,
    as_arrow,
    click,
    manifests,
    once,
    refusal,
    train,
    training,
    visits,
    wait_for_samples,
)

ARROW = "--set=data.train.format=arrow"


def arrow_clicks(rows):
    return as_arrow(pa.Table.from_pylist([click(row) for row in rows]))


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_reads_and_a_finished_run_goes_on_with_more(kafka, tmp_path, codec):
    topic = Topic(kafka, 3, **{"compression.type": codec})
    topic.send_clicks(range(500))
    assert train(tmp_path, "--workers=3")["samples"] == 500
    assert train(tmp_path)["generation"] == 1
    topic.send_clicks(range(500, 700))
    assert train(tmp_path, "--workers=2")["samples"] == 700
    assert visits(tmp_path / "run") == once(range(700))


@pytest.mark.parametrize("flags", [[], [ARROW], ["--set=data.shuffle=false"]])
def test_a_half_learnt_round_resumes_with_other_workers(kafka, tmp_path, flags):
    topic = Topic(kafka, 4)
    cuts = [0, 1, 4, 300, 310, 700, 701, 990, 1000]
    if ARROW in flags:
        topic.send(arrow_clicks(range(*ends)) for ends in zip(cuts, cuts[1:]))
    else:
        topic.send_clicks(range(1000))
    train(tmp_path, *flags, "--workers=3", "--set=train.max_steps=5")
    assert "has been reached" in refusal(tmp_path, *flags, "--set=train.max_steps=5")
    train(tmp_path, *flags, "--workers=2", "--set=train.max_steps=11")
    train(tmp_path, *flags, "--init-from=run", "--set=train.mode=async", output="later")
    assert visits(tmp_path / "later") == once(range(1000))


def test_kills_and_broker_faults_under_steady_traffic(kafka, tmp_path):
    topic = Topic(kafka, 4)
    sent = 0
    for workers in (1, 3, 2):
        with training(tmp_path, f"--workers={workers}") as (process, _):
            saved = manifests(tmp_path / "run")
            while len(set(manifests(tmp_path / "run")) - set(saved)) < 2:
                topic.send_clicks(range(sent, sent + 40))
                sent += 40
                time.sleep(0.05)
            kafka.set_leader("clicks", 0, workers)
            faults = [KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError._TRANSPORT]
            for request in (FETCH, LIST_OFFSETS):
                kafka.fail_requests(request, [*faults, KafkaError.KAFKA_STORAGE_ERROR])
            kafka.fail_requests(METADATA, [KafkaError._TRANSPORT])
            topic.send_clicks(range(sent, sent + 2000))
            sent += 2000
            wait_for_samples(tmp_path, sent - 1999)
            assert process.poll() is None
    train(tmp_path)
    assert visits(tmp_path / "run") == once(range(sent))


def test_a_cluster_shows_its_lag_and_survives_a_lost_worker(kafka, tmp_path):
    topic = Topic(kafka, 4)
    topic.send_clicks(range(3000))
    address = free_addresses(1)[0]
    flags = [f"--ps-hosts={address}", "--workers=2", "--threads=1", "--set=train.lease_seconds=1"]
    roles = [("server", 0), ("worker", 0), ("worker", 1)]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                training(tmp_path, *flags, f"--job-name={job}", f"--task-index={at}")
            )
            for job, at in roles
        ]
        wait_for_samples(tmp_path, 3000)
        processes[2][0].kill()
        topic.send_clicks(range(3000, 3100))
        wait_for_samples(tmp_path, 3100)
        page = urllib.request.urlopen(f"http://{address}/metrics").read().decode()
        assert "\nxdl_lag_messages 0" in page and "\nxdl_skipped_rows 0" in page
    assert visits(tmp_path / "run") == once(range(3100))


def test_the_log_has_the_lag(kafka, tmp_path):
    Topic(kafka, 2).send_clicks(range(320))
    train(tmp_path, "--set=train.log_every_steps=5")
    points = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert [point["lag_messages"] for point in points if "loss" in point] == [240, 160, 80, 0]


@pytest.mark.parametrize("flags", [[], [ARROW]])
def test_transactions_markers_and_tombstones_are_passed_over(kafka, tmp_path, flags):
    """The mock does not tell a consumer which transactions were aborted."""
    topic = Topic(kafka, 2, **{"transactional.id": "t"})
    topic.producer.init_transactions()

    def send(rows, tombstones):
        topic.producer.begin_transaction()
        messages = [arrow_clicks([row]) if flags else click(row) for row in rows]
        topic.send(messages + [None] * tombstones)
        topic.producer.commit_transaction()

    send(range(50), 400)
    send(range(50, 60), 0)
    summary = train(tmp_path, *flags)
    assert (summary["samples"], summary["skipped_rows"]) == (60, 0)
    assert summary["null_labels"] == {"click": 0}
    send(range(60, 70), 1)
    train(tmp_path, *flags)
    assert visits(tmp_path / "run") == once(range(70))


def test_retention_is_an_error_that_counts_and_has_a_way_on(kafka, tmp_path):
    topic = Topic(kafka, 2)
    topic.send_clicks(range(400), partition=0)
    train(tmp_path, "--set=train.max_steps=3")
    learnt = set(visits(tmp_path / "run"))
    topic.send_clicks(range(400, 450), partition=1)
    kafka.remove_before("clicks", 0, 100)
    kafka.remove_before("clicks", 1, 20)
    error = refusal(tmp_path)
    assert f"{len(set(range(100)) - learnt) + 20} message(s) of clicks were lost" in error
    train(tmp_path, advised_flag(error))
    assert visits(tmp_path / "run") == once(learnt, range(100, 400), range(420, 450))


def test_a_topic_that_was_made_anew_is_refused(kafka, tmp_path):
    Topic(kafka, 1).send_clicks(range(100))
    train(tmp_path)
    kafka.delete_topic("clicks")
    topic = Topic(kafka, 1)
    topic.send_clicks(range(1000, 1050))
    assert "ends at offset 50, and the run has come to 100" in refusal(tmp_path)
    topic.send_clicks(range(1050, 1200))
    assert "has another message at offset" in refusal(tmp_path)
    train(tmp_path, "--init-from=run", "--set=data.train.start=earliest", output="later")
    assert visits(tmp_path / "later") == once(range(100), range(1000, 1200))


def test_a_run_resumes_at_another_address_but_not_on_another_topic(kafka, tmp_path):
    Topic(kafka, 1).send_clicks(range(100))
    train(tmp_path)
    with MockKafka() as mirror:
        Topic(mirror, 2).send_clicks(range(150), partition=0)
        assert train(tmp_path, f"--set=data.train.kafka={mirror.address}")["samples"] == 150
    for change in ("topic=views", "format=arrow", "start=latest"):
        assert "has changed" in refusal(tmp_path, f"--set=data.train.{change}")


def test_the_latest_start_is_fixed_before_any_checkpoint(kafka, tmp_path):
    topic = Topic(kafka, 2)
    topic.send_clicks(range(100))
    latest = "--set=data.train.start=latest"
    with training(tmp_path, latest):
        eventually((tmp_path / "run/start.json").exists)
    topic.send_clicks(range(100, 150))
    train(tmp_path, latest)
    assert visits(tmp_path / "run") == once(range(100, 150))


def test_a_run_waits_for_its_topic_and_learns_the_first_messages(kafka, tmp_path):
    topic = Topic(kafka, 2)
    assert "clicks has no message" in run(tmp_path, "xdl", "check", "--model=m.toml").stderr
    kafka.hide_topic("clicks", True)
    assert "the topic does not exist" in refusal(tmp_path)
    with training(tmp_path, "--set=data.train.start=latest") as (_, log):
        eventually(lambda: "the topic does not exist" in log())
        kafka.hide_topic("clicks", False)
        eventually(lambda: "it has none" in log())
        topic.send_clicks([1, 2, 3])
        wait_for_samples(tmp_path, 3)
    assert "follows its topic" in succeed(tmp_path, "xdl", "check", "--model=m.toml")


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_broker_that_is_away_is_waited_for_and_ctrl_c_works(kafka, tmp_path, mode):
    topic = Topic(kafka, 2)
    topic.send_clicks(range(100))
    flags = [f"--set=train.mode={mode}", "--workers=2"]
    with training(tmp_path, *flags) as (process, log):
        wait_for_samples(tmp_path, 100)
        kafka.set_running(False)
        eventually(lambda: "waiting for clicks" in log())
        kafka.set_running(True)
        topic.send_clicks(range(100, 200))
        wait_for_samples(tmp_path, 200)
        # The round is planned, and its messages never come.
        kafka.fail_requests(FETCH, [KafkaError.KAFKA_STORAGE_ERROR] * 10_000)
        time.sleep(0.3)
        topic.send_clicks(range(200, 300))
        eventually(lambda: "waiting for clicks/" in log())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    kafka.set_running(False)
    assert "cannot read clicks" in refusal(tmp_path, "--set=train.peer_timeout_seconds=1")
    kafka.stop_failing(FETCH)
    kafka.set_running(True)
    train(tmp_path, *flags)
    assert visits(tmp_path / "run") == once(range(300))


def test_bad_labels_are_held_back_and_rolled_back_by_their_offsets(kafka, tmp_path):
    topic = Topic(kafka, 2)
    topic.send_clicks(range(3000))
    train(tmp_path)
    command = ["xdl-train", "--model=m.toml", "--output=run", *UNTIL_IDLE]
    topic.send({**click(row), "label": 0} for row in range(3000, 3600))
    assert run(tmp_path, *command).returncode == 3
    topic.send_clicks(range(3600, 4000))
    held = run(tmp_path, *command)
    assert held.returncode == 3
    assert "suspects: clicks/0:1500-1799, clicks/1:1500-1799" in held.stdout

    for offsets in "clicks/2:0-10", "clicks/0:1500-2000":
        refused = run(tmp_path, "xdl", "rollback", "run", "--without", offsets)
        assert refused.returncode == 2 and "are not there" in refused.stderr
    kafka.remove_before("clicks", 1, 1810)
    refused = run(tmp_path, "xdl", "rollback", "run", "--without-suspects")
    assert refused.returncode == 2
    assert "10 messages" in refused.stderr and "clicks/1:1800-1809" in refused.stderr
    succeed(
        tmp_path, "xdl", "rollback", "run", "--without-suspects", "--without=clicks/1:1800-1809"
    )
    train(tmp_path)
    lost = set(range(3601, 3620, 2))
    assert visits(tmp_path / "run") == once(range(3000), set(range(3600, 4000)) - lost)
