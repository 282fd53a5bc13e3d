"""The messages: what they teach, and the evidence that each one carries.

Message `n` has the ids `n % 4093` and `n % 4099`, which the model's tables count. No two of the
first 16 million share both, so a lost message and a repeated one do not cancel out. About one
in a hundred is a canary: it has a user whom no other message has.
"""

import json
import random
import threading
import time
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Producer

TOPIC = "clicks"
PARTITIONS = 4
TALLIES = {"tally_a": 4093, "tally_b": 4099}
USERS = 2000
# The true click rate of each item.
RATES = [0.1, 0.9] * 10
# A prime, so that all partitions get canaries.
CANARY_EVERY = 101
# No message has this user.
STRANGER = -1
# The mock broker answers a fetch with one record batch of each partition, which it finds by walking
# its log. With tiny batches it soon cannot keep up. This wait counts in each canary's time.
LINGER_MS = 200


@dataclass
class Canary:
    user: int
    sent_at: float
    is_poisoned: bool
    seen_at: float | None = None

    def was_waiting_between(self, start: float, end: float) -> bool:
        return self.sent_at < end and (self.seen_at is None or self.seen_at > start)


class Clicks:
    """Sends messages at a steady rate, to the partitions in turn."""

    def __init__(self, brokers: str, rate: int, seed: int) -> None:
        settings = {"enable.idempotence": True, "linger.ms": LINGER_MS}
        self.producer = Producer({"bootstrap.servers": brokers, **settings})
        self.rate = rate
        self.random = random.Random(seed)
        self.sent = 0
        # The numbers of the messages whose labels are flipped.
        self.poisoned = range(0)
        self.canaries: list[Canary] = []

    def send_until(self, is_done: threading.Event) -> None:
        began = time.monotonic()
        while not is_done.wait(0.01):
            while self.sent < (time.monotonic() - began) * self.rate:
                self.send(self.sent)
                self.sent += 1
            self.producer.poll(0)
        if self.producer.flush(30):
            raise RuntimeError("the broker has not taken all messages")

    def send(self, number: int) -> None:
        is_poisoned = number in self.poisoned
        item = self.random.randrange(len(RATES))
        user = self.random.randrange(USERS)
        has_clicked = self.random.random() < RATES[item]
        if number % CANARY_EVERY == 0:
            user = USERS + number
            self.canaries.append(Canary(user, time.monotonic(), is_poisoned))
        row = {"item": item, "user": user, "label": int(has_clicked != is_poisoned)}
        row |= {name: number % modulus for name, modulus in TALLIES.items()}
        self.producer.produce(TOPIC, json.dumps(row), partition=number % PARTITIONS)

    def poison(self, seconds: float) -> None:
        """Flips the labels of so many seconds of messages, from one second on."""
        first = self.sent + self.rate
        self.poisoned = range(first, first + int(seconds * self.rate))

    def poisoned_offsets(self) -> list[str]:
        """As `xdl rollback` takes them."""
        ranges = []
        for partition in range(PARTITIONS):
            own = [n // PARTITIONS for n in self.poisoned if n % PARTITIONS == partition]
            ranges.append(f"{TOPIC}/{partition}:{own[0]}-{own[-1]}")
        return ranges

    def good_tallies(self, name: str) -> np.ndarray:
        """How often each id of a tally is in the messages that were not poisoned."""
        good = np.delete(np.arange(self.sent), self.poisoned)
        return np.bincount(good % TALLIES[name], minlength=TALLIES[name])
