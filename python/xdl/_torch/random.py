"""Random numbers that depend on the seed and the batch alone, so a resumed run draws the same."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

# PyTorch has one generator for each device, which the workers of a process share.
GENERATOR_LOCK = threading.RLock()


def signed(bits: int) -> int:
    return bits - (bits >> 63 << 64)


def shifted_right(x: Tensor, places: int) -> Tensor:
    """As if `x` had no sign."""
    return (x >> places) & ((1 << (64 - places)) - 1)


def uniform_draws(seeds: Tensor, count: int) -> Tensor:
    """`[seeds, count]` from SplitMix64, the very numbers that `Random::unit` gives the executor."""
    steps = torch.arange(1, count + 1, device=seeds.device)
    x = seeds[:, None] + steps * signed(0x9E3779B97F4A7C15)
    x = (x ^ shifted_right(x, 30)) * signed(0xBF58476D1CE4E5B9)
    x = (x ^ shifted_right(x, 27)) * signed(0x94D049BB133111EB)
    # The last mixing step changes none of the 24 bits that are kept.
    return shifted_right(x, 40) / (1 << 24)


@contextlib.contextmanager
def seeded(device: torch.device, *purpose: object) -> Iterator[None]:
    """Seeds PyTorch's own generator for the user's code, and then puts it back as it was."""
    seed = int.from_bytes(hashlib.blake2b(repr(purpose).encode(), digest_size=7).digest())
    is_gpu = device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if is_gpu else torch.default_generator
    with GENERATOR_LOCK:
        state = generator.get_state()
        generator.manual_seed(seed)
        try:
            yield
        finally:
            generator.set_state(state)
