"""Learn from Kafka and serve under load, through random kills and one poisoned stretch.

Prints one JSON object. It fails unless each good message is learnt once, no request fails, no
poisoned model answers, no process ends by itself and memory is flat. It needs an xdl with the
feature `kafka`, and tests/peers/requirements.txt.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness.mock_kafka import MockKafka
from soak import figures, stored
from soak.clicks import PARTITIONS, TALLIES, TOPIC, Clicks
from soak.clients import KNOWN_ROWS, POISONED_ERROR, CanaryWatch, Client, Load, error_of
from soak.supervisor import Supervisor
from soak.system import System

POISON_SECONDS = 10
TARGET_SECONDS = 5
# Each wait of the script fails after this long.
PATIENCE_SECONDS = 120
# The load begins once the model is this near to the true rates.
TRAINED_ERROR = 0.1

Report = dict[str, Any]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--messages", type=int, default=1000, help="a second")
    parser.add_argument("--requests", type=int, default=100, help="a second")
    parser.add_argument("--kill-seconds", type=float, default=30, help="the mean between two kills")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="a new folder, for the run and the logs")
    return parser.parse_args()


class Soak:
    def __init__(self, args: argparse.Namespace, folder: Path, brokers: str) -> None:
        self.args = args
        self.folder = folder
        self.run = folder / "run"
        self.supervisor = Supervisor(folder)
        self.system = System(self.supervisor, brokers, self.run)
        self.clicks = Clicks(brokers, args.messages, args.seed)
        self.load = Load(self.system.server)
        self.watch = CanaryWatch(self.system.server)
        self.threads = ThreadPoolExecutor(8)
        self.tasks: list[tuple[threading.Event, Future]] = []

    def start(self, work: Callable[..., None], *args: object) -> Callable[[], None]:
        """Runs `work` on a thread. Returns the function that ends it."""
        is_done = threading.Event()
        task = self.threads.submit(work, is_done, *args)
        self.tasks.append((is_done, task))

        def end() -> None:
            is_done.set()
            task.result()

        return end

    def wait_for(self, what: str, condition: Callable[[], object], more_seconds: float = 0) -> None:
        print(f"waiting for {what}", file=sys.stderr)
        deadline = time.monotonic() + PATIENCE_SECONDS + more_seconds
        while not condition():
            for _, task in self.tasks:
                if task.done():
                    task.result()
            if self.supervisor.exits or time.monotonic() > deadline:
                cause = "; ".join(self.supervisor.exits) or "the time is up"
                raise SystemExit(f"error: waiting for {what}: {cause}; see {self.folder}/*.log")
            time.sleep(0.1)

    def wait_until(self, what: str, moment: float) -> None:
        self.wait_for(what, lambda: time.monotonic() >= moment, moment - time.monotonic())

    def warm_up(self) -> None:
        self.wait_for("a first checkpoint", lambda: stored.newest_manifest(self.run))
        self.system.start_serving()
        self.wait_for("the table servers", self.system.are_replicas_up)
        client = Client(self.system.server)

        def is_trained() -> bool:
            scores = client.scores(KNOWN_ROWS)
            return scores is not None and error_of(scores) < TRAINED_ERROR

        self.wait_for("a model that knows the items", is_trained)
        self.clicks.canaries.clear()

    def error_at(self, step: int) -> float:
        pq.write_table(pa.Table.from_pylist(KNOWN_ROWS), self.folder / "known.parquet")
        checkpoint = f"--checkpoint={stored.step_folder(self.run, step)}"
        self.xdl("predict", checkpoint, "--data=known.parquet", "--output=scores.parquet")
        return error_of(pq.read_table(self.folder / "scores.parquet")["click"].to_pylist())

    def xdl(self, *words: str) -> None:
        subprocess.run(["xdl", *words], cwd=self.folder, stdout=sys.stderr, check=True)

    def poison_and_roll_back(self) -> float:
        """Acts as the operator. Returns the error of a model that was held back."""
        clicks = self.clicks
        clicks.poison(POISON_SECONDS)

        def has_learnt_it() -> bool:
            manifest = stored.newest_manifest(self.run)
            return stored.is_held_back(manifest) and manifest["samples"] >= clicks.poisoned.stop

        self.wait_for("the poisoned stretch to be held back", has_learnt_it)
        error = self.error_at(stored.newest_manifest(self.run)["step"])
        self.xdl("rollback", str(self.run), "--without", *clicks.poisoned_offsets())
        return error

    def perform(self) -> Report:
        args = self.args
        clicks = self.clicks
        end_processes = self.start(self.supervisor.run_until)
        end_clicks = self.start(clicks.send_until)
        self.warm_up()
        began = time.monotonic()
        end_load = self.start(self.load.ask_until, args.requests)
        end_watch = self.start(self.watch.watch_until, clicks.canaries)
        end_kills = self.start(self.system.kill_until, args.kill_seconds, args.seed)

        self.wait_until("the time to poison", began + args.minutes * 30)
        poisoned_at = time.monotonic()
        held_back_error = self.poison_and_roll_back()
        held = len(clicks.canaries)
        self.wait_for("fresh scores", lambda: any(own.seen_at for own in clicks.canaries[held:]))
        recovered_at = time.monotonic()

        self.wait_until("the end", began + args.minutes * 60)
        end_kills()
        end_clicks()
        good = clicks.sent - len(clicks.poisoned)
        self.wait_for("the last messages", lambda: self.learnt_samples() >= good)
        # Anything that is learnt twice, or served late, gets the time to show.
        time.sleep(TARGET_SECONDS)
        end_watch()
        end_load()
        end_processes()
        return self.report(held_back_error, poisoned_at, recovered_at)

    def learnt_samples(self) -> int:
        return stored.newest_manifest(self.run).get("samples", 0)

    def close(self) -> None:
        for is_done, _ in self.tasks:
            is_done.set()
        self.threads.shutdown()

    def report(self, held_back_error: float, poisoned_at: float, recovered_at: float) -> Report:
        clicks = self.clicks
        step = stored.newest_manifest(self.run)["step"]
        miscounted = 0
        for name, ids in TALLIES.items():
            counted = stored.counts(self.run, step, name, ids)
            miscounted += int((counted != clicks.good_tallies(name)).sum())
        good = [own for own in clicks.canaries if not own.is_poisoned]
        held = [own for own in good if own.was_waiting_between(poisoned_at, recovered_at)]
        others = [own for own in good if not own.was_waiting_between(poisoned_at, recovered_at)]
        bad = [own for own in clicks.canaries if own.is_poisoned]
        return {
            "messages": {
                "sent": clicks.sent,
                "poisoned": len(clicks.poisoned),
                "learnt": self.learnt_samples(),
                "miscounted_ids": miscounted,
                "canaries_never_served": sum(own.seen_at is None for own in good),
            },
            "requests": {
                "sent": self.load.requests + self.watch.requests,
                "failures": dict(self.load.failures + self.watch.failures),
                "slowest_seconds": round(self.load.slowest_seconds, 3),
                "versions": self.load.versions,
            },
            "poison": {
                "poisoned_answers": self.load.poisoned_answers,
                "worst_served_error": round(self.load.worst_error, 3),
                "held_back_error": round(held_back_error, 3),
                "canaries": len(bad),
                "canaries_served": sum(own.seen_at is not None for own in bad),
                "seconds_to_recover": round(recovered_at - poisoned_at, 1),
            },
            "seconds_to_a_changed_score": {
                "target_p99": TARGET_SECONDS,
                "all": figures.freshness(good),
                "while_held_back": figures.freshness(held),
                "at_other_times": figures.freshness(others),
            },
            "kills": {pod.name: pod.kills for pod in self.supervisor.pods},
            "exits": self.supervisor.exits,
            "memory": {pod.name: figures.memory(pod) for pod in self.supervisor.pods},
        }


def faults_of(report: Report) -> list[str]:
    messages = report["messages"]
    poison = report["poison"]
    checks = {
        "a message was not learnt once": messages["miscounted_ids"] > 0,
        "a message never changed a score": messages["canaries_never_served"] > 0,
        "a request failed": bool(report["requests"]["failures"]),
        "a poisoned model answered": poison["poisoned_answers"] > 0,
        "the poison was too weak to be seen": poison["held_back_error"] <= POISONED_ERROR,
        "a process ended by itself": bool(report["exits"]),
        "memory grew": not all(map(figures.is_flat, report["memory"].values())),
    }
    return [fault for fault, has_happened in checks.items() if has_happened]


def main() -> None:
    args = parse_args()
    folder = args.output.absolute() if args.output else Path(tempfile.mkdtemp(prefix="soak-"))
    folder.mkdir(parents=True, exist_ok=args.output is None)
    print(f"the run and the logs are in {folder}", file=sys.stderr)
    with MockKafka() as kafka:
        kafka.create_topic(TOPIC, PARTITIONS)
        soak = Soak(args, folder, kafka.address)
        try:
            report = soak.perform()
        finally:
            soak.close()
    print(json.dumps(report, indent=2))
    if faults := faults_of(report):
        raise SystemExit(f"error: {'; '.join(faults)}")
