"""The soak test's figures of freshness and memory."""

import numpy as np

from soak.clicks import Canary
from soak.supervisor import Pod

MIB = 1 << 20
# A shorter series of samples, one a second, shows only a process that is warming up.
FEWEST_SAMPLES = 40
# Memory is flat if it grows by no more than this, or than this share of itself.
FLAT_MIB = 8
FLAT_SHARE = 0.1


def freshness(canaries: list[Canary]) -> dict[str, float]:
    """Of the seconds from each message to its changed score."""
    delays = [own.seen_at - own.sent_at for own in canaries if own.seen_at is not None]
    if not delays:
        return {"canaries": 0}
    percentiles = {"p50": 50, "p99": 99, "max": 100}
    found = {name: round(float(np.percentile(delays, at)), 2) for name, at in percentiles.items()}
    return {"canaries": len(delays), **found}


def growth_mib(samples: list[int]) -> float:
    """From the second quarter to the last, by their medians."""
    if len(samples) < FEWEST_SAMPLES:
        return 0.0
    quarters = np.array_split(samples, 4)
    return float(np.median(quarters[3]) - np.median(quarters[1])) / MIB


def memory(pod: Pod) -> dict[str, float]:
    """A restart hides a leak, and growing state outlives one. So the growth is the greatest within
    one process or across all of them."""
    whole = [size for life in pod.lives for size in life]
    return {
        "median_mib": round(float(np.median(whole)) / MIB, 1),
        "peak_mib": round(max(whole) / MIB, 1),
        "growth_mib": round(max(map(growth_mib, [whole, *pod.lives])), 1),
    }


def is_flat(figures: dict[str, float]) -> bool:
    return figures["growth_mib"] <= max(FLAT_MIB, FLAT_SHARE * figures["median_mib"])
