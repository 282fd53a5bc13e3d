"""Print matrix multiply-adds per training sample; element-wise work and lookups are not counted.

Training costs three products per layer (output, input gradient, weight gradient), less the
input gradient of raw dense features, which nothing needs. These plain counts are what a general
framework does. xdl does fewer, and logs how many: give it RUN folders to print those instead.
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path

from harness.training import profile

MEAN_HISTORY = 39.9
MEAN_CANDIDATES = 16


def layers(*widths: int) -> int:
    return sum(a * b for a, b in pairwise(widths))


def counts(history: float) -> dict[str, tuple[float, int]]:
    """Forward multiply-adds, and those that have no input gradient, per model."""
    top = layers(112, 200, 80, 1)
    position = layers(128, 80, 40, 1) + 32  # Score and weighted sum for one history row.
    return {
        "deepctr": (layers(429, 256, 128, 64, 1), 13 * 256),
        "dlrm": (layers(13, 512, 256, 64, 16) + 351 * 16 + layers(367, 512, 256, 1), 13 * 512),
        "din_padded": (top + 100 * position, 0),
        "din_jagged": (top + history * position, 0),
        "din_folded": (top + 32 * 80 + history * (position - 64 * 80), 0),
        "feed_flat": (layers(912, 256, 128, 64, 1), 0),
        "feed_shared": (704 * 256 / MEAN_CANDIDATES + layers(208, 256, 128, 64, 1), 0),
    }


def plain_count(model: str) -> int:
    """Return a training sample's multiply-adds in a model of the race, if no repeat is left out."""
    form = {"din": "din_folded", "feed": "feed_flat"}.get(model, model)
    forward, saved = counts(MEAN_HISTORY)[form]
    return round(3 * forward - saved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN", help="trained in one process")
    parser.add_argument("--history", type=float, default=MEAN_HISTORY, help="mean history length")
    args = parser.parse_args()
    for run in args.runs:
        if not (run / "metrics.jsonl").exists():
            parser.error(f"{run} is not a run's folder: it has no metrics.jsonl")
        print(json.dumps({"run": str(run), "forward_backward": profile(run)["multiply_adds"]}))
    if args.runs:
        return
    for model, (forward, saved) in counts(args.history).items():
        total = round(3 * forward - saved)
        print(json.dumps({"model": model, "forward": round(forward), "forward_backward": total}))
