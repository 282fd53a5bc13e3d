"""Moves a batch to the device and its results back, through buffers that are used again.

On a GPU the buffers are pinned, and uploads have a stream of their own. So the next batch's rows
travel while the device is still at the last step's all-reduce and update.
"""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

# A buffer that must grow gets this much more than is asked, so that it seldom grows again.
GROWTH = 1.25


class Buffer:
    def __init__(self, dtype: torch.dtype, is_pinned: bool) -> None:
        self.memory = torch.empty(0, dtype=dtype)
        self.used = self.memory
        self.is_pinned = is_pinned

    def take(self, size: int) -> Tensor:
        if size > len(self.memory):
            grown = int(GROWTH * size)
            self.memory = torch.empty(grown, dtype=self.memory.dtype, pin_memory=self.is_pinned)
        self.used = self.memory[:size]
        return self.used


class Transfer:
    """Each batch ends in a download that waits for the device. So no buffer is filled too early."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        is_gpu = device.type == "cuda"
        self.integers = Buffer(torch.int64, is_gpu)
        self.floats = Buffer(torch.float32, is_gpu)
        self.results = Buffer(torch.float32, is_gpu)
        self.upload_stream = torch.cuda.Stream(device) if is_gpu else None

    def upload(self) -> list[Tensor]:
        """The integers and the floats, as they were last filled."""
        staged = [self.integers.used, self.floats.used]
        if self.upload_stream is None:
            return staged
        with torch.cuda.stream(self.upload_stream):
            uploaded = [tensor.to(self.device, non_blocking=True) for tensor in staged]
        compute_stream = torch.cuda.current_stream(self.device)
        compute_stream.wait_stream(self.upload_stream)
        for tensor in uploaded:
            tensor.record_stream(compute_stream)
        return uploaded

    def download(self, tensors: list[Tensor]) -> list[NDArray[Any]]:
        """Flat arrays, which hold until the next download."""
        flat = [tensor.detach().flatten().contiguous() for tensor in tensors]
        if self.upload_stream is None:
            return [tensor.numpy() for tensor in flat]
        sizes = [len(tensor) for tensor in flat]
        pieces = self.results.take(sum(sizes)).split(sizes)
        for piece, tensor in zip(pieces, flat):
            piece.copy_(tensor, non_blocking=True)
        torch.cuda.current_stream(self.device).synchronize()
        return [piece.numpy() for piece in pieces]
