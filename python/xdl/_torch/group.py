"""The workers of one generation, as a process group of `torch.distributed`.

It is gloo on CPUs and NCCL on GPUs. The group is an object and not the process's default, so
workers may be threads, a lost group can be replaced, and the user's own is left alone.
"""

import ipaddress
import os
import socket
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from xdl import _native

# All workers are known to be there by then, so only one that has just died takes longer.
CONNECT_TIMEOUT = timedelta(seconds=60)


class Group:
    def __init__(self, rendezvous: _native.Rendezvous, device: torch.device) -> None:
        self.store = meet(rendezvous)
        new_backend = nccl_backend if device.type == "cuda" else gloo_backend
        self.backend = new_backend(self.store, rendezvous)
        # Once this is through, every worker has read the rendezvous.
        probe = torch.zeros(1, device=device)
        self.sum(probe)
        probe.item()
        if rendezvous.rank == 0:
            rendezvous.clear()

    def sum(self, tensor: Tensor) -> None:
        """On a GPU it returns at once, and the device's stream waits."""
        self.backend.allreduce([tensor]).wait()

    def close(self) -> None:
        self.backend.abort()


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
