"""The workers of one generation, as a process group of `torch.distributed`.

It is gloo on CPUs and NCCL on GPUs. The group is an object and not the process's default, so
workers may be threads, a lost group can be replaced, and the user's own is left alone.
"""

import contextlib
import ipaddress
import os
import socket
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from xdl import _native
from xdl.errors import Error, Fault

# All workers are known to be there by then, so only one that has just died takes longer.
CONNECT_TIMEOUT = timedelta(seconds=60)
WATCH_SECONDS = 3.0


class Group:
    def __init__(self, rendezvous: _native.Rendezvous, device: torch.device) -> None:
        if device.type == "cuda":
            check_one_gpu_each(rendezvous, str(torch.cuda.get_device_properties(device).uuid))
        self.store = meet(rendezvous)
        new_backend = nccl_backend if device.type == "cuda" else gloo_backend
        self.backend = new_backend(self.store, rendezvous)
        # Once this is through, every worker has read the rendezvous.
        probe = torch.zeros(1, device=device)
        self.backend.allreduce([probe]).wait()
        probe.item()
        self.watch = Watch(rendezvous, self.backend) if device.type == "cuda" else None
        if rendezvous.rank == 0:
            rendezvous.clear()

    def sum(self, tensor: Tensor) -> None:
        """On a GPU it returns at once, and the device's stream waits."""
        self.backend.allreduce([tensor]).wait()

    def close(self) -> None:
        if self.watch:
            self.watch.stop()
        self.backend.abort()


class Watch:
    """NCCL may not notice a dead peer, and leaves the device waiting for it. This ends the wait
    once the run has gone back to a checkpoint, when nothing that the group computes counts."""

    def __init__(self, rendezvous: _native.Rendezvous, backend: Any) -> None:
        self.stopped = threading.Event()
        self.thread = threading.Thread(target=self.watch, args=(rendezvous, backend), daemon=True)
        self.thread.start()

    def watch(self, rendezvous: _native.Rendezvous, backend: Any) -> None:
        while not self.stopped.wait(WATCH_SECONDS):
            # Storage that fails now is asked again.
            with contextlib.suppress(Error):
                if rendezvous.is_outdated():
                    backend.abort()
                    return

    def stop(self) -> None:
        self.stopped.set()
        self.thread.join()


def check_one_gpu_each(rendezvous: _native.Rendezvous, gpu: str) -> None:
    """NCCL refuses two ranks on one GPU."""
    rendezvous.set(f"gpu{rendezvous.rank}", gpu)
    gpus = {rendezvous.get(f"gpu{rank}") for rank in range(rendezvous.workers)}
    if len(gpus) < rendezvous.workers:
        cause = f"{rendezvous.workers} workers need a GPU each, and have {len(gpus)} among them"
        raise Fault("train.device", cause, "start one worker for each GPU")


def meet(rendezvous: _native.Rendezvous) -> dist.Store:
    """Waits for all workers, and returns their way to the store that worker 0 hosts."""
    host = rendezvous.host
    store = None
    port = 0
    if rendezvous.rank == 0:
        # Left to itself, the store would listen on every interface.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family)
        port = listener.getsockname()[1]
        store = dist.TCPStore(
            host,
            port,
            is_master=True,
            timeout=CONNECT_TIMEOUT,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
    rendezvous.set(f"worker{rendezvous.rank}", f"{host} {port}")
    addresses = [rendezvous.get(f"worker{rank}") for rank in range(rendezvous.workers)]
    first_host, first_port = addresses[0].split()
    return store or dist.TCPStore(first_host, int(first_port), timeout=CONNECT_TIMEOUT)


def gloo_backend(store: dist.Store, rendezvous: _native.Rendezvous) -> Any:
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(hostname=rendezvous.host)]
    options._timeout = CONNECT_TIMEOUT
    backend = dist.ProcessGroupGloo(store, rendezvous.rank, rendezvous.workers, options)
    backend.set_timeout(timedelta(seconds=rendezvous.timeout_seconds))
    return backend


def nccl_backend(store: dist.Store, rendezvous: _native.Rendezvous) -> Any:
    if ipaddress.ip_address(rendezvous.host).is_loopback:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = timedelta(seconds=rendezvous.timeout_seconds)
    return dist.ProcessGroupNCCL(store, rendezvous.rank, rendezvous.workers, options)
