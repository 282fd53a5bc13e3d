"""What `python/src/torch/engine.rs` calls."""

import json

import torch

from xdl._torch import modules, probes
from xdl._torch.losses import UserLoss
from xdl._torch.random import seeded
from xdl._torch.replica import Replica
from xdl._torch.tower import Tower, has_bf16
from xdl.errors import Fault

__all__ = ["Replica", "check", "new_tower", "probe_loss", "trace"]

USUAL_THREADS = torch.get_num_threads()


def check(settings_json: str) -> None:
    settings = json.loads(settings_json)
    if settings["device"] == "cuda":
        if not torch.cuda.is_available():
            help = 'install a build of PyTorch for CUDA, and check `nvidia-smi`; or set it to "cpu"'
            raise Fault("train.device", f"PyTorch {torch.__version__} finds no GPU", help)
        if settings["is_bf16"] and settings["states_precision"] and not has_bf16():
            raise Fault("train.precision", "this GPU has no bf16", 'set it to "f32"')
    for task in settings["tasks"]:
        if task["function"]:
            UserLoss(settings, task)


def trace(settings_json: str, call_json: str) -> modules.Trace:
    return modules.trace(json.loads(settings_json), json.loads(call_json))


def probe_loss(settings_json: str, task_index: int) -> list[float]:
    settings = json.loads(settings_json)
    task = settings["tasks"][task_index]
    with seeded(modules.CPU):
        return probes.probe_loss(UserLoss(settings, task).function, task["loss"] == "softmax")


def new_tower(description_json: str, worker: int, threads: int) -> Tower:
    description = json.loads(description_json)
    device = torch.device("cpu")
    if description["device"] == "cuda":
        device = torch.device("cuda", worker % torch.cuda.device_count())
        torch.cuda.set_device(device)
    torch.set_num_threads(min(threads, USUAL_THREADS))
    return Tower(description, device)
