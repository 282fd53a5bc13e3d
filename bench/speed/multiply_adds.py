"""Print matrix multiply-adds per training sample; element-wise work and lookups are not counted.

Training costs three products per layer (output, input gradient, weight gradient), less the
input gradient of raw dense features, which nothing needs.
"""

import argparse
import json
from itertools import pairwise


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
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history", type=float, default=39.9, help="mean history length")
    for model, (forward, saved) in counts(parser.parse_args().history).items():
        total = round(3 * forward - saved)
        print(json.dumps({"model": model, "forward": round(forward), "forward_backward": total}))
