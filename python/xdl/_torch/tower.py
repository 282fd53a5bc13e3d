"""One worker's dense tower on its device. `python/src/torch/tower.rs` gives it batches."""

import logging
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xdl._torch.batch import Batch, BatchLayout
from xdl._torch.context import Context, Training
from xdl._torch.description import Json, is_trained, parameter_views
from xdl._torch.losses import Loss, UserLoss, built_in_loss
from xdl._torch.lowering import Lowering
from xdl._torch.next_item import next_item_softmax
from xdl._torch.transfer import Transfer

# Compiling takes about this long. A run that has lasted as long will likely go on enough to gain.
SECONDS_BEFORE_COMPILING = 60


@dataclass
class Computed:
    losses: list[float]
    is_finite: bool
    stacks: list[NDArray[np.float32]]
    dense: NDArray[np.float32] | None


class Tower:
    def __init__(self, description: Json, device: torch.device) -> None:
        graph = description["graph"]
        self.layout = graph["layout"]
        self.momentum = description["statistics_momentum"]
        self.lowering = Lowering(description, device)
        self.batch_layout = BatchLayout(description)
        self.transfer = Transfer(device)
        self.may_round = device.type != "cuda" or has_bf16()

        self.weights = torch.zeros(self.layout["floats"], device=device)
        # After the flat gradient comes one more number, which the all-reduce sums with it.
        self.gradient = torch.zeros(self.layout["floats"] + 1, device=device)
        self.parameters = parameter_views(self.layout, self.weights)
        self.in_flat_order = sorted(
            range(len(self.parameters)),
            key=lambda at: self.layout["parameters"][at]["range"]["start"],
        )
        self.trained = [at for at in self.in_flat_order if is_trained(self.layout, at)]
        for at in self.trained:
            self.parameters[at] = self.parameters[at].detach().requires_grad_()

        self.losses: list[Loss] = [
            UserLoss(description, task, own["function"].get("negatives_kept"))
            if task["function"]
            else partial(built_in_loss, own["function"])
            for task, own in zip(description["tasks"], graph["task_losses"])
        ]
        self.loss_functions: list[Json] = [own["function"] for own in graph["task_losses"]]
        self.next_item_states: int | None = description["next_item_states"]
        self.auxiliary_nodes = [loss["node"] for loss in graph["auxiliary_losses"]]
        weights = [loss["weight"] for loss in graph["task_losses"] + graph["auxiliary_losses"]]
        self.loss_weights = torch.tensor(weights, device=device)

        self.last_squared_norm = 0.0
        self.last_outputs: list[Tensor] = []
        self.compiles_when_it_pays = description["compile"] is None and device.type == "cuda"
        self.compiles_at: float | None = None
        if description["compile"]:
            self.lowering.set_compiled(True)
        if self.compiles_when_it_pays:
            self.compiles_at = time.monotonic() + SECONDS_BEFORE_COMPILING

    def load(self, weights: NDArray[np.float32]) -> None:
        self.weights.copy_(torch.from_numpy(weights))

    def stage(self, integers: int, floats: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The buffers that the next batch is to be written into."""
        transfer = self.transfer
        return transfer.integers.take(integers).numpy(), transfer.floats.take(floats).numpy()

    @torch.no_grad()
    def logits(self, shape: Json) -> list[NDArray[np.float32]]:
        features = Batch(self.batch_layout, shape, self.transfer).take_features()
        context = Context({}, self.parameters, features=features)
        return self.transfer.download(self.lowering.run(context))

    def last_logits(self) -> list[NDArray[np.float32]]:
        return self.transfer.download(self.last_outputs)

    def gradients(
        self, shape: Json, batch_number: int, is_bf16: bool, wants_dense: bool
    ) -> Computed:
        """Leaves the dense gradient on the device, and returns a copy only if it is wanted."""
        if self.compiles_at is not None and time.monotonic() > self.compiles_at:
            self.compiles_at = None
            self.lowering.set_compiled(True)
        compute = partial(self.compute, shape, batch_number, is_bf16 and self.may_round)
        try:
            losses, stacks = compute()
        except torch._dynamo.exc.TorchDynamoException as error:
            if not self.compiles_when_it_pays:
                raise
            logging.getLogger("xdl").warning("warning: going on without torch.compile: %s", error)
            self.lowering.set_compiled(False)
            losses, stacks = compute()

        trained = self.layout["trained_floats"]
        parts = [self.gradient[:trained], self.gradient[trained:-1], *stacks]
        norms = torch.stack([torch.linalg.vector_norm(part) for part in parts])
        dense = [self.gradient[:-1]] if wants_dense else []
        host_losses, host_norms, *gradients = self.transfer.download(
            [losses, norms, *stacks, *dense]
        )
        self.last_squared_norm = float(host_norms[0]) ** 2
        return Computed(
            losses=host_losses.tolist(),
            is_finite=bool(np.isfinite(host_losses).all() and np.isfinite(host_norms).all()),
            stacks=gradients[: len(stacks)],
            dense=gradients[-1] if wants_dense else None,
        )

    @torch.enable_grad()
    def compute(self, shape: Json, batch_number: int, is_bf16: bool) -> tuple[Tensor, list[Tensor]]:
        """The losses, and each stack's gradient."""
        batch = Batch(self.batch_layout, shape, self.transfer)
        for stack in batch.stacks:
            stack.requires_grad_()
        features = batch.take_features()
        training = Training(batch_number, batch.take_dropout_seeds())
        context = Context({}, self.parameters, is_bf16, features, training)
        outputs = self.lowering.run(context)
        self.last_outputs = [output.detach() for output in outputs]

        terms = self.task_losses(batch, context, outputs)
        terms += [context.values[node].sum() for node in self.auxiliary_nodes]
        losses = torch.stack(terms).float()

        leaves = [self.parameters[at] for at in self.trained] + batch.stacks
        total = losses @ self.loss_weights
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
        self.store_gradient(gradients[: len(self.trained)], training)
        return losses, list(gradients[len(self.trained) :])

    def task_losses(self, batch: Batch, context: Context, outputs: list[Tensor]) -> list[Tensor]:
        targets = batch.take_targets()
        if self.next_item_states is None:
            return [loss(logits, own) for loss, logits, own in zip(self.losses, outputs, targets)]
        states = context.values[self.next_item_states]
        stack = batch.stack_of_width(states.shape[1])
        temperature = self.loss_functions[0]["temperature"]
        return [next_item_softmax(states, stack, batch.take_next_items(), temperature)]

    def store_gradient(self, gradients: tuple[Tensor, ...], training: Training) -> None:
        """A running statistic that the batch has not shown keeps its value."""
        statistics = self.in_flat_order[len(self.trained) :]
        observed = [training.statistics.get(at, self.parameters[at]) for at in statistics]
        if pieces := [piece.flatten() for piece in [*gradients, *observed]]:
            torch.cat(pieces, out=self.gradient[:-1])


def has_bf16() -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False)
