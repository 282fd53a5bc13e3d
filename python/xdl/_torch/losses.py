"""Each task's loss: a mean over all of a batch's rows, whatever their weights and missing labels.

`crates/executor/src/loss.rs` and `in_batch_softmax.rs` have the same formulas.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from xdl._code import find, raised
from xdl._torch.description import Json
from xdl.errors import Fault


@dataclass
class Targets:
    labels: Tensor
    """`[rows, outputs]`, NaN where one is missing. For retrieval, the candidates' frequencies."""
    weights: Tensor | None
    """`[rows, 1]`."""
    candidates: Tensor
    """For retrieval, each row's candidate's id."""


Loss = Callable[[Tensor, Targets], Tensor]


def weighted_sum(terms: Tensor, targets: Targets) -> Tensor:
    return (terms if targets.weights is None else terms * targets.weights).sum()


def with_offset(
    logits: Tensor, labels: Tensor, negatives_kept: float | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The logits and labels of the down-sampled rows, and what undoes their negatives' weights."""
    if negatives_kept is None:
        return logits, labels, None
    shares = labels + negatives_kept * (1 - labels)
    return logits - math.log(negatives_kept), labels / shares, shares


def built_in_loss(function: Json, logits: Tensor, targets: Targets) -> Tensor:
    if function["type"] == "InBatchSoftmax":
        return in_batch_softmax(logits, targets, function["temperature"])
    labels = targets.labels.nan_to_num(0.0)
    count = logits.numel()
    if function["type"] == "Softmax":
        terms = -labels * logits.log_softmax(1)
        count = len(logits)
    elif function["type"] == "Mse":
        terms = ((logits - labels) / function["scale"]).square()
    else:
        logits, labels, shares = with_offset(logits, labels, function["negatives_kept"])
        terms = functional.binary_cross_entropy_with_logits(
            logits, labels, weight=shares, reduction="none"
        )
    return weighted_sum(torch.where(targets.labels.isnan(), 0.0, terms), targets) / count


def in_batch_softmax(pairs: Tensor, targets: Targets, temperature: float) -> Tensor:
    queries, candidates = pairs.chunk(2, 1)
    log_frequencies = targets.labels[:, 0]
    has_none = log_frequencies.isnan()
    logits = queries @ candidates.T / temperature - log_frequencies.nan_to_num(0.0)
    is_left_out = (targets.candidates[:, None] == targets.candidates) | has_none
    is_left_out.fill_diagonal_(False)
    terms = -logits.masked_fill(is_left_out, -torch.inf).log_softmax(1).diagonal()
    return weighted_sum(torch.where(has_none, 0.0, terms)[:, None], targets) / len(pairs)


class UserLoss:
    """A task's `loss_function`. It is shown only the rows that have a label."""

    def __init__(self, settings: Json, task: Json, negatives_kept: float | None = None) -> None:
        self.negatives_kept = negatives_kept
        self.key = f"tasks.{task['name']}.loss_function"
        self.name = task["function"]
        self.function = find(self.name, settings["code_folder"], self.key)
        if inspect.isclass(self.function):
            try:
                self.function = self.function()
            except Exception as error:
                raise self.fault(raised(error), "a class is made with no arguments") from error
        if not callable(self.function):
            raise self.fault("is no function", "name a function of the outputs and the labels")
        if isinstance(self.function, nn.Module) and self.function.state_dict():
            help = 'a loss has no state; put those tensors into a layer of `type = "torch"`'
            raise self.fault("has parameters or buffers", help)

    def fault(self, cause: str, help: str) -> Fault:
        return Fault(self.key, f"{self.name} {cause}", help)

    def __call__(self, logits: Tensor, targets: Targets) -> Tensor:
        is_missing = targets.labels.isnan()
        rows = (~is_missing).any(1).nonzero()[:, 0]
        if len(rows) == 0:
            return logits[rows].sum()
        is_missing = is_missing[rows]
        labels = targets.labels[rows].nan_to_num(0.0)
        outputs, labels, shares = with_offset(logits[rows], labels, self.negatives_kept)
        terms = self.terms(outputs, labels)
        weights = None if targets.weights is None else targets.weights[rows]
        if shares is not None:
            shares = shares.mean(1, keepdim=True)
            weights = shares if weights is None else weights * shares

        if terms.shape == is_missing.shape:
            terms = torch.where(is_missing, 0.0, terms).mean(1, keepdim=True)
        elif is_missing.any():
            help = "return one loss for each output, so that missing labels can be left out"
            raise self.fault(f"returns {list(terms.shape)}, and some rows lack some labels", help)
        elif terms.dim() == 0 and weights is None:
            return terms * len(rows) / len(logits)
        elif terms.dim() > 0 and terms.numel() == len(rows) == len(terms):
            terms = terms.reshape(-1, 1)
        else:
            help = (
                "return one loss for each row or output; a mean will do where rows have no weights"
            )
            raise self.fault(f"returns {list(terms.shape)} for {len(rows)} rows", help)
        return (terms if weights is None else terms * weights).sum() / len(logits)

    def terms(self, logits: Tensor, labels: Tensor) -> Tensor:
        help = "it gets the outputs and the labels, both [rows, outputs], and returns their losses"
        try:
            terms = self.function(logits, labels)
        except Exception as error:
            raise self.fault(raised(error), help) from error
        if not isinstance(terms, Tensor) or (logits.requires_grad and not terms.requires_grad):
            raise self.fault("returns no tensor that has a gradient", help)
        return terms
