"""The update rules of `crates/optim/src/rule.rs`, on the flat vector and in place.

The engine works out all that depends on the step alone, and sends it as an *update*.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from xdl._torch.description import Json


def sgd(update: Json, w: Tensor, g: Tensor, states: Sequence[Tensor]) -> None:
    w.sub_(g, alpha=update["lr"])


def momentum(update: Json, w: Tensor, g: Tensor, states: Sequence[Tensor]) -> None:
    [buffer] = states
    buffer.mul_(update["momentum"]).add_(g)
    direction = g.add_(buffer, alpha=update["momentum"]) if update["nesterov"] else buffer
    w.sub_(direction, alpha=update["lr"])


def adagrad(update: Json, w: Tensor, g: Tensor, states: Sequence[Tensor]) -> None:
    [squares] = states
    squares.addcmul_(g, g)
    w.addcdiv_(g, squares.sqrt().add_(update["eps"]), value=-update["lr"])


def rmsprop(update: Json, w: Tensor, g: Tensor, states: Sequence[Tensor]) -> None:
    [squares] = states
    squares.mul_(update["alpha"]).addcmul_(g, g, value=update["rest"])
    w.addcdiv_(g, squares.sqrt().add_(update["eps"]), value=-update["lr"])


def adam(update: Json, w: Tensor, g: Tensor, states: Sequence[Tensor]) -> None:
    means, squares = states
    means.lerp_(g, update["rest"][0])
    squares.mul_(update["beta2"]).addcmul_(g, g, value=update["rest"][1])
    divisors = squares.sqrt().mul_(update["correction"]).add_(update["eps"])
    if isinstance(update["step_size"], Tensor):
        w.addcdiv_(means * update["step_size"], divisors, value=-1)
    else:
        w.addcdiv_(means, divisors, value=-update["step_size"])


def ftrl(update: Json, w: Tensor, g: Tensor, states: Sequence[Tensor]) -> None:
    squares, linear = states
    lr = update["lr"]
    root_before = squares.sqrt()
    root = squares.addcmul_(g, g).sqrt()
    linear.add_(g, alpha=lr).sub_((root - root_before) * w)
    shrunk = linear.clamp(-lr * update["l1"], lr * update["l1"]) - linear
    w.copy_(torch.where(squares > 0, shrunk / (update["beta"] + root + lr * update["l2"]), w))


RULES: dict[str, Callable[[Json, Tensor, Tensor, Sequence[Tensor]], None]] = {
    "Sgd": sgd,
    "Momentum": momentum,
    "Adagrad": adagrad,
    "Rmsprop": rmsprop,
    "Adam": adam,
    "Ftrl": ftrl,
}


def apply(
    updates: list[Json], ages: Tensor, w: Tensor, g: Tensor, states: Sequence[Tensor]
) -> None:
    """It uses the gradient `g` up. Weight `i` takes `updates[ages[i]]`, or all take the first."""
    update = updates[0]
    # After a warm start, state differs in age. Only Adam's formula depends on that.
    if update["rule"] == "Adam" and len(updates) > 1 and len(ages):
        for name in ["step_size", "correction"]:
            update = update | {name: w.new_tensor([own[name] for own in updates])[ages]}
    if update["scale"] != 1:
        g.mul_(update["scale"])
    if update["l2"] and update["rule"] != "Ftrl":
        g.add_(w, alpha=update["l2"])
    RULES[update["rule"]](update, w, g, states)
