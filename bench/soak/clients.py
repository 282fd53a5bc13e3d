"""The server's clients. They know the truth, and judge the model by its scores alone."""

import http.client
import json
import threading
import time
from collections import Counter

import numpy as np

from harness.serve_load import Server
from soak.clicks import RATES, STRANGER, Canary

PREDICT = "/v1/models/soak:predict"
KNOWN_ROWS = [{"item": item, "user": STRANGER} for item in range(len(RATES))]
# A model that knows nothing is 0.4 from the true rates.
POISONED_ERROR = 0.15
CANARY_PAUSE_SECONDS = 0.05
MOST_CANARIES_ASKED = 1000


def error_of(scores: list[float]) -> float:
    """The mean distance of the known rows' scores from their true rates."""
    return float(np.abs(np.subtract(scores, RATES)).mean())


class Client:
    """One connection. A request that fails is counted, and is not tried again."""

    def __init__(self, server: Server) -> None:
        self.connection = server.connect()
        self.requests = 0
        self.failures: Counter[str] = Counter()

    def scores(self, rows: list[dict[str, int]]) -> list[float] | None:
        self.requests += 1
        try:
            self.connection.request("POST", PREDICT, json.dumps({"instances": rows}))
            response = self.connection.getresponse()
            body = response.read()
            if response.status == 200:
                return [own["click"] for own in json.loads(body)["predictions"]]
            self.failures[f"{response.status} {body[:200].decode(errors='replace')}"] += 1
        except (OSError, http.client.HTTPException) as error:
            self.connection.close()
            self.failures[repr(error)] += 1
        return None


class Load(Client):
    """Asks for the known rows at a steady rate, and judges every answer."""

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self.versions = 0
        self.worst_error = 0.0
        self.poisoned_answers = 0
        self.slowest_seconds = 0.0

    def ask_until(self, is_done: threading.Event, rate: int) -> None:
        began = time.monotonic()
        last = None
        while not is_done.wait(max(began + self.requests / rate - time.monotonic(), 0)):
            asked_at = time.monotonic()
            scores = self.scores(KNOWN_ROWS)
            self.slowest_seconds = max(self.slowest_seconds, time.monotonic() - asked_at)
            if scores is None:
                continue
            self.versions += scores != last
            last = scores
            error = error_of(scores)
            self.worst_error = max(self.worst_error, error)
            self.poisoned_answers += error > POISONED_ERROR


class CanaryWatch(Client):
    """Notes when each canary's score first differs from that of a user who has no row."""

    def watch_until(self, is_done: threading.Event, canaries: list[Canary]) -> None:
        while not is_done.wait(CANARY_PAUSE_SECONDS):
            unseen = [own for own in canaries if own.seen_at is None][:MOST_CANARIES_ASKED]
            users = [STRANGER] + [canary.user for canary in unseen]
            scores = self.scores([{"item": 0, "user": user} for user in users])
            if scores is None:
                continue
            now = time.monotonic()
            for canary, score in zip(unseen, scores[1:], strict=True):
                if score != scores[0]:
                    canary.seen_at = now
