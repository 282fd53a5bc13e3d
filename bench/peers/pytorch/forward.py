"""Time PyTorch's DIN forward pass on ranking requests; print one JSON line of candidates a second.

`race` is the race's tuned model, with the history repeated for each candidate. `shared` is the
same function rewritten for ranking: it looks the history up once, and broadcasts it.
"""

import argparse
import json
import time
from pathlib import Path

# This import comes first, because it sets the environment up for torch.
from peers.pytorch.train import keep_freed_memory  # isort: skip

import numpy as np
import torch
from torch import Tensor

from harness.serve_load import CANDIDATES, HISTORY
from peers import common
from peers.pytorch import models

REQUESTS = 64
WARM_UP = 8


def shared_forward(net: models.Din, user: Tensor, q: Tensor, k: Tensor) -> Tensor:
    first = net.score[0]
    wq, wk, wdiff, wprod = first.weight.chunk(4, dim=1)
    hidden = first.apply_weights((q[:, None] * k).flatten(0, 1), wprod.contiguous(), None)
    hidden = hidden.view(len(q), len(k), -1) + k @ (wk - wdiff).T
    hidden = (hidden + (q @ (wq + wdiff).T + first.bias)[:, None]).flatten(0, 1)
    for layer in list(net.score)[1:]:
        hidden = layer(hidden)
    interest = hidden.view(len(q), -1).softmax(1) @ k
    columns = [user.expand(len(q), -1), q, interest, k.sum(0).expand(len(q), -1)]
    return net.top(torch.cat(columns, dim=1)).squeeze(1)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(args.threads)
    keep_freed_memory()

    sizes, _, test = common.load_din(args.data_dir)
    net = models.Din("folded")
    users = models.FlatTables(sizes[:1])
    items = models.FlatTables(sizes[1:])
    for layer in net.modules():
        if isinstance(layer, models.Linear):
            layer.tuned = True

    def rows(table: models.FlatTables, ids: Tensor) -> Tensor:
        return table.weight.index_select(0, ids.view(-1)).view(len(ids), -1)

    requests = []
    for number in range(REQUESTS):
        history = test["history"][number * HISTORY :][:HISTORY]
        split = {
            "label": np.zeros(CANDIDATES),
            "user": test["user"][[number] * CANDIDATES],
            "target": test["target"][number * CANDIDATES :][:CANDIDATES],
            "history": np.tile(history, (CANDIDATES, 1)),
            "offsets": np.arange(CANDIDATES + 1) * HISTORY,
        }
        batch = models.din_batch(split, np.arange(CANDIDATES), padded=False)
        requests.append((users.prepare(batch.ids[0]), items.prepare(batch.ids[1]), batch.inputs))

    repeated = torch.compile(net)
    broadcast = torch.compile(shared_forward)

    def race(user: Tensor, ids: Tensor, inputs: list[Tensor]) -> Tensor:
        return repeated(rows(users, user), rows(items, ids), *inputs).sigmoid()

    def shared(user: Tensor, ids: Tensor, _: list[Tensor]) -> Tensor:
        q, k = rows(items, ids[: CANDIDATES + HISTORY]).split([CANDIDATES, HISTORY])
        return broadcast(net, rows(users, user[:1]), q, k).sigmoid()

    torch.testing.assert_close(race(*requests[0]), shared(*requests[0]))
    result = {}
    for forward in (race, shared):
        for request in requests[:WARM_UP]:
            forward(*request)
        start = time.perf_counter()
        count = 0
        while (seconds := time.perf_counter() - start) < args.seconds:
            forward(*requests[count % REQUESTS])
            count += 1
        result[forward.__name__] = round(count * CANDIDATES / seconds)
    print(json.dumps(result))
