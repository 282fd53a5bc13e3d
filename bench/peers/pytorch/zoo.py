"""The layers and losses of a resolved model file, in plain PyTorch, as their papers write them.

Sequences are padded, and the GRU and the transformer are PyTorch's own. Parameters have xdl's
names, so that either side can start from the other's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

Spec = dict[str, Any]


@dataclass
class Rows:
    """Each sparse feature's [rows, length] mask and padded embeddings, and the other columns."""

    masks: dict[str, Tensor]
    embedded: dict[str, Tensor]
    columns: dict[str, Tensor]


@dataclass
class Value:
    x: Tensor
    mask: Tensor | None = None


def uniform(limit: float) -> Callable[[Tensor], Tensor]:
    return lambda weight: weight.uniform_(-limit, limit)


class Network:
    def __init__(self, model: Spec, weights: dict[str, Tensor] | None = None) -> None:
        self.model = model
        self.weights = weights or {}
        self.training = True
        self.values: dict[str, Value] = {}
        self.auxiliary: list[Tensor] = []
        self.rows = Rows({}, {}, {})

    def weight(
        self, name: str, shape: tuple[int, ...], start: Callable[[Tensor], Tensor]
    ) -> Tensor:
        if name not in self.weights:
            self.weights[name] = start(torch.empty(shape))
        assert self.weights[name].shape == shape, name
        return self.weights[name].requires_grad_("running" not in name)

    def product(
        self, name: str, outputs: int, inputs: int, limits: tuple[float, float]
    ) -> list[Tensor]:
        weight = self.weight(f"{name}.weight", (outputs, inputs), uniform(limits[0]))
        return [weight, self.weight(f"{name}.bias", (outputs,), uniform(limits[1]))]

    def linear(self, name: str, x: Tensor, units: int, bias: bool = True) -> Tensor:
        limit = x.shape[-1] ** -0.5
        if bias:
            return F.linear(x, *self.product(name, units, x.shape[-1], (limit, limit)))
        return F.linear(x, self.weight(f"{name}.weight", (units, x.shape[-1]), uniform(limit)))

    def hidden(self, name: str, x: Tensor, units: list[int], activation: str) -> Tensor:
        for index, width in enumerate(units):
            own = f"{name}.{index}"
            x = self.linear(own, x, width)
            if activation == "prelu":
                x = F.prelu(x, self.weight(f"{own}.slope", (1,), lambda w: w.fill_(0.25)))
            elif activation == "dice":
                mean = self.weight(f"{own}.dice.running_mean", (width,), Tensor.zero_)
                variance = self.weight(f"{own}.dice.running_var", (width,), nn.init.ones_)
                p = F.batch_norm(x, mean, variance, training=self.training, eps=1e-8).sigmoid()
                x = x * (p + (1 - p) * self.weight(f"{own}.dice.alpha", (width,), Tensor.zero_))
            else:
                x = getattr(F, activation)(x)
        return x

    def value(self, name: str) -> Value:
        if name not in self.values:
            if name in self.rows.embedded:
                sequence = Value(self.rows.embedded[name], self.rows.masks[name])
                self.values[name] = pool(sequence, self.model["sparse"][name]["pool"])
            elif name in self.model["dense"]:
                self.values[name] = Value(self.rows.columns[name])
            else:
                owner = name.split(".")[0]
                spec = self.model["layers"][owner]
                self.values[owner] = getattr(self, spec["type"])(owner, spec)
        return self.values[name]

    def inputs(self, names: list[str]) -> Value:
        values = [self.value(name) for name in names]
        return Value(torch.cat([value.x for value in values], -1), values[0].mask)

    def fields(self, spec: Spec) -> Tensor:
        return torch.stack([self.value(name).x for name in spec["fields"]])

    def mlp(self, name: str, spec: Spec) -> Value:
        value = self.inputs(spec["inputs"])
        x = self.hidden(name, value.x, spec["units"], spec["activation"])
        if "output_units" in spec:
            x = self.linear(f"{name}.output", x, spec["output_units"])
        return Value(F.normalize(x, dim=-1) if spec["l2_normalize"] else x, value.mask)

    def concat(self, _: str, spec: Spec) -> Value:
        return self.inputs(spec["inputs"])

    def pool(self, _: str, spec: Spec) -> Value:
        return pool(self.inputs(spec["inputs"]), spec["pool"])

    def sum(self, _: str, spec: Spec) -> Value:
        return Value(self.inputs(spec["inputs"]).x.sum(-1, keepdim=True))

    def add(self, _: str, spec: Spec) -> Value:
        return Value(self.fields(spec).sum(0))

    def multiply(self, _: str, spec: Spec) -> Value:
        return Value(self.fields(spec).prod(0))

    def dot_interaction(self, _: str, spec: Spec) -> Value:
        x = self.fields(spec)
        pairs = sorted((i, j) for j, i in combinations(range(len(x)), 2))
        return Value(torch.stack([(x[i] * x[j]).sum(-1) for i, j in pairs], -1))

    def fm(self, name: str, spec: Spec) -> Value:
        return Value(self.dot_interaction(name, spec).x.sum(-1, keepdim=True))

    def cross_net(self, name: str, spec: Spec) -> Value:
        x = first = self.inputs(spec["inputs"]).x
        for level in range(spec["depth"]):
            own = f"{name}.{level}"
            narrow = self.linear(f"{own}.down", x, spec["rank"], False) if "rank" in spec else x
            x = first * self.linear(own, narrow, x.shape[-1]) + x
        return Value(x)

    def piecewise_linear(self, name: str, spec: Spec) -> Value:
        bounds = torch.tensor(spec["boundaries"])
        shares = (self.inputs(spec["inputs"]).x[..., None] - bounds[:-1]) / bounds.diff()
        x = shares.clamp(0, 1).flatten(1)
        if "dim" in spec:
            x = F.linear(x, *self.product(f"{name}.embedding", spec["dim"], x.shape[1], (0, 0.01)))
        return Value(x)

    def feature_gate(self, name: str, spec: Spec) -> Value:
        x = self.inputs(spec["inputs"]).x
        hidden = self.hidden(f"{name}.gate", self.inputs(spec["context"]).x, spec["units"], "relu")
        return Value(2 * self.linear(f"{name}.gate.output", hidden, x.shape[1]).sigmoid() * x)

    def bilinear(self, name: str, spec: Spec) -> Value:
        left = self.inputs(spec["left"]).x
        right = self.inputs(spec["right"]).x
        y = self.linear(f"{name}.output", torch.cat([left, right], 1), 1)
        heads = zip(left.chunk(spec["heads"], 1), right.chunk(spec["heads"], 1))
        for head, (a, b) in enumerate(heads):
            shape = b.shape[1], a.shape[1]
            weight = self.weight(f"{name}.{head}.weight", shape, uniform(shape[1] ** -0.5))
            y = y + F.bilinear(b, a, weight[None])
        return Value(y)

    def conv2d(self, name: str, spec: Spec) -> Value:
        (source,) = spec["inputs"]
        x = self.value(source).x
        if source in self.model["dense"]:
            self.sides = self.model["dense"][source]["shape"][:2]
        x = x.unflatten(1, (*self.sides, -1))
        shape = spec["filters"], spec["kernel"], spec["kernel"], x.shape[-1]
        start = uniform((shape[1] * shape[2] * shape[3]) ** -0.5)
        weight = self.weight(f"{name}.conv.weight", shape, start).permute(0, 3, 1, 2)
        bias = self.weight(f"{name}.conv.bias", shape[:1], start)
        x = F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding="same")
        x = F.max_pool2d(getattr(F, spec["activation"])(x), spec["max_pool"])
        self.sides = x.shape[2:]
        return Value(x.permute(0, 2, 3, 1).flatten(1))

    def attention(self, name: str, spec: Spec, units: list[int], query: Tensor) -> Tensor:
        keys = self.inputs(spec["keys"])
        assert keys.mask is not None
        q = query[:, None].expand_as(keys.x)[keys.mask]
        k = keys.x[keys.mask]
        x = self.hidden(name, torch.cat([q, k, q - k, q * k], -1), units, spec["activation"])
        scores = torch.zeros(keys.mask.shape).masked_scatter(
            keys.mask, self.linear(f"{name}.output", x, 1)
        )
        if spec.get("softmax", True):
            scores = scores.masked_fill(~keys.mask, -1e9).softmax(1) * keys.mask
        return scores[..., None]

    def din_attention(self, name: str, spec: Spec) -> Value:
        weights = self.attention(name, spec, spec["units"], self.inputs(spec["query"]).x)
        return Value((weights * self.inputs(spec["keys"]).x).sum(1))

    def recurrent(self, name: str, inputs: int, units: int) -> list[Tensor]:
        limits = (units**-0.5,) * 2
        own = self.product(f"{name}.input", 3 * units, inputs, limits)
        return own + self.product(f"{name}.state", 3 * units, units, limits)

    def gru(self, name: str, spec: Spec) -> Value:
        items = self.inputs(spec["inputs"])
        x = items.x
        mask = items.mask
        width = items.x.shape[-1]
        assert mask is not None
        for level, units in enumerate(spec["units"] or [width]):
            names = "weight_ih_l0", "bias_ih_l0", "weight_hh_l0", "bias_hh_l0"
            weights = dict(zip(names, self.recurrent(f"{name}.{level}", x.shape[-1], units)))
            x, _ = functional_call(nn.GRU(x.shape[-1], units, batch_first=True), weights, x)
        if spec["aux_loss"] and self.training:
            states = x if x.shape[-1] == width else self.linear(f"{name}.aux", x, width, False)
            flat = items.x[mask]
            rolled = flat.roll(-(len(flat) // 2), 0)
            negatives = torch.zeros_like(items.x).masked_scatter(mask[..., None], rolled)
            right, wrong = ((states[:, :-1] * e[:, 1:]).sum(-1) for e in (items.x, negatives))
            losses = -F.logsigmoid(right) - F.logsigmoid(-wrong)
            self.auxiliary.append(spec["aux_loss"] * losses[mask[:, 1:]].mean())
        return Value(x, mask)

    def augru(self, name: str, spec: Spec) -> Value:
        query = self.inputs(spec["query"]).x
        keys = self.inputs(spec["keys"]).x
        width = keys.shape[-1]
        if query.shape[-1] != width:
            query = self.linear(f"{name}.query", query, width, False)
        scores = self.attention(f"{name}.attention", spec, spec["attention_units"], query)
        (units,) = spec["units"] or [width]
        wx, bx, wh, bh = self.recurrent(f"{name}.0", width, units)
        h = torch.zeros(len(keys), units)
        for x, score in zip(F.linear(keys, wx, bx).unbind(1), scores.unbind(1)):
            xr, xz, xn = x.chunk(3, 1)
            hr, hz, hn = F.linear(h, wh, bh).chunk(3, 1)
            update = score * (1 - (xz + hz).sigmoid())
            h = (1 - update) * h + update * (xn + (xr + hr).sigmoid() * hn).tanh()
        return Value(h)

    def transformer(self, name: str, spec: Spec) -> Value:
        items = self.inputs(spec["inputs"])
        x = items.x
        mask = items.mask
        width = items.x.shape[-1]
        assert mask is not None
        count = self.model["sparse"][spec["inputs"][0]].get("max_length", 128)
        distance = mask.sum(1, keepdim=True) - 1 - torch.arange(mask.shape[1])
        table = self.weight(f"{name}.positions", (count, width), Tensor.zero_)
        x = x + table[distance.clamp(0, count - 1)]
        (units,) = spec["units"] or [4 * width]
        block = nn.TransformerEncoderLayer(
            width, spec["heads"], units, spec["dropout"], spec["activation"], batch_first=True
        )
        padding = ~mask
        padding[:, 0] = False  # An empty history must attend to something.
        for level in range(spec["depth"]):
            parts = {
                "self_attn.in_proj_": ("attention.input", 3 * width, width, 1.5, 0),
                "self_attn.out_proj.": ("attention.output", width, width, 1, 0),
                "linear1.": ("mlp.0", units, width, 1, 1),
                "linear2.": ("mlp.output", width, units, 1, 1),
            }
            weights: dict[str, Tensor] = {}
            for theirs, (ours, outputs, inputs, *spreads) in parts.items():
                limits = (spreads[0] / inputs) ** 0.5, (spreads[1] / inputs) ** 0.5
                own = self.product(f"{name}.{level}.{ours}", outputs, inputs, limits)
                weights |= {f"{theirs}weight": own[0], f"{theirs}bias": own[1]}
            for theirs, ours in (("norm1", "attention"), ("norm2", "mlp")):
                for kind, start in (("weight", nn.init.ones_), ("bias", nn.init.zeros_)):
                    own_name = f"{name}.{level}.{ours}.norm.{kind}"
                    weights[f"{theirs}.{kind}"] = self.weight(own_name, (width,), start)
            x = functional_call(block, weights, x, {"src_key_padding_mask": padding})
        return Value(x, mask)

    def mmoe(self, name: str, spec: Spec) -> Value:
        return self.ple(name, spec | {"task_experts": 0, "depth": 1})

    def ple(self, name: str, spec: Spec) -> Value:
        counts = {f"gates.{gate}": spec["task_experts"] for gate in spec["gates"]}
        counts["shared"] = spec["experts"]
        x = dict.fromkeys(counts, self.inputs(spec["inputs"]).x)
        for level in range(spec["depth"]):
            shape = spec["units"], spec["activation"]
            experts = {
                own: [self.hidden(f"{name}.{level}.{own}.{i}", x[own], *shape) for i in range(n)]
                for own, n in counts.items()
            }
            for own in list(counts)[: -1 if level + 1 == spec["depth"] else None]:
                owners = counts if own == "shared" else (own, "shared")
                seen = torch.stack([expert for other in owners for expert in experts[other]], 1)
                gate = self.linear(f"{name}.{level}.{own}", x[own], seen.shape[1], False)
                x[own] = (gate.softmax(1)[..., None] * seen).sum(1)
        self.values |= {f"{name}.{gate}": Value(x[f"gates.{gate}"]) for gate in spec["gates"]}
        return Value(torch.empty(0))

    def begin(self, rows: Rows) -> None:
        self.rows = rows
        self.values = {}
        self.auxiliary = []

    def probability(self, name: str) -> Tensor:
        task = self.model["tasks"][name]
        own = self.value(task["input"]).x.double().sigmoid()
        return own * self.probability(task["given"]) if "given" in task else own

    def loss(self, rows: Rows) -> Tensor:
        """A retrieval task needs the column `frequency`."""
        self.begin(rows)
        total = torch.zeros(())
        for name, task in self.model["tasks"].items():
            label = rows.columns[task.get("label") or task["candidate_id"]]
            if task["loss"] == "in_batch_softmax":
                logits = self.value(task["query"]).x @ self.value(task["candidate"]).x.T
                logits = logits / task["temperature"] - rows.columns["frequency"].log().T
                twins = (label == label.T).fill_diagonal_(False)
                classes = torch.arange(len(label))
                loss = F.cross_entropy(logits.masked_fill(twins, -torch.inf), classes)
            elif task["loss"] == "softmax":
                loss = F.cross_entropy(self.value(task["input"]).x, label[:, 0].long())
            elif task["loss"] == "mse":
                loss = F.mse_loss(self.value(task["input"]).x, label)
            else:
                loss = F.binary_cross_entropy(self.probability(name), label.double()).float()
            total = total + task["loss_weight"] * loss
        return total + sum(self.auxiliary)


def pool(value: Value, kind: str) -> Value:
    assert value.mask is not None
    if kind == "none":
        return value
    power = {"sum": 0, "mean": 1, "sqrtn": 0.5}[kind]
    count = value.mask.sum(1, keepdim=True).clamp_min(1)
    return Value((value.x * value.mask[..., None]).sum(1) / count**power)
