"""A tower's dense weights with their optimiser state and their average, all on its device.

It is the `DeviceWeights` of `crates/backend/src/device.rs`, which says what each method must do.
"""

import json

import numpy as np
import torch
from numpy.typing import NDArray

from xdl import _native
from xdl._torch import optimizer
from xdl._torch.group import Group
from xdl._torch.tower import Tower
from xdl.errors import Error, Fault


class Replica:
    def __init__(self, tower: Tower, has_average: bool) -> None:
        self.tower = tower
        self.trained: int = tower.layout["trained_floats"]
        self.average = tower.weights.new_zeros(len(tower.weights) if has_average else 0)
        self.states = tower.weights.new_zeros(0)
        self.ages = torch.zeros(0, dtype=torch.int64)
        self.workers = 1
        self.group: Group | None = None

    def load(self, state: NDArray[np.float32], ages: NDArray[np.int64]) -> None:
        weights = self.tower.weights
        sizes = [len(weights), len(state) - len(weights) - len(self.average), len(self.average)]
        loaded, self.states, self.average = torch.from_numpy(state).to(weights.device).split(sizes)
        weights.copy_(loaded)
        self.ages = torch.from_numpy(ages).to(weights.device)

    def state(self) -> NDArray[np.float32]:
        return torch.cat(
            [own.cpu() for own in [self.tower.weights, self.states, self.average]]
        ).numpy()

    def connect(self, rendezvous: _native.Rendezvous) -> str | None:
        """Returns why not, if these workers can never form a group."""
        self.workers = rendezvous.workers
        if self.workers > 1:
            try:
                self.group = Group(rendezvous, self.tower.weights.device)
            except Fault as fault:
                return str(fault)
        return None

    def disconnect(self) -> None:
        group = self.group
        self.group = None
        if group:
            group.close()

    def all_reduce(self, samples: int, statistics_weight: float) -> None:
        gradient = self.tower.gradient
        if statistics_weight < 1:
            gradient[self.trained : -1].lerp_(
                self.tower.weights[self.trained :], 1 - statistics_weight
            )
        if self.workers == 1:
            return
        if self.group is None:
            raise Error("this worker has left its group")
        if samples:
            gradient[-1:].fill_(1)
            gradient.mul_(samples)
        else:
            gradient.zero_()
        try:
            self.group.sum(gradient)
        except RuntimeError as error:
            # The others may be waiting for this worker, and not for the one that is lost.
            self.disconnect()
            raise Error(str(error).splitlines()[0]) from None
        gradient[:-1].div_(gradient[-1].clone())

    def squared_norm(self) -> float:
        return self.tower.gradient[: self.trained].double().square().sum().item()

    def last_squared_norm(self) -> float:
        return self.tower.last_squared_norm

    def update(self, updates: str, average_rate: float) -> None:
        weights = self.tower.weights
        gradient = self.tower.gradient
        trained = self.trained
        if trained:
            states = self.states.view(-1, trained).unbind()
            optimizer.apply(
                json.loads(updates), self.ages, weights[:trained], gradient[:trained], states
            )
        if trained < len(weights):
            weights[trained:].lerp_(gradient[trained:-1], self.tower.momentum)
        if len(self.average):
            self.average.lerp_(weights, average_rate)
