"""Keeps processes running as Kubernetes would, and notes their memory."""

import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness.processes import resident_bytes

# About what a kubelet takes to start a container again.
RESTART_SECONDS = 1.0


@dataclass(eq=False)
class Pod:
    name: str
    command: list[str]
    process: subprocess.Popen | None = None
    ended_at: float = 0
    kills: int = 0
    is_killed: bool = False
    # For each of its processes, the anonymous resident bytes of every second.
    lives: list[list[int]] = field(default_factory=list)

    def is_running(self) -> bool:
        return self.process is not None and not self.is_killed

    def kill(self) -> None:
        if process := self.process:
            self.kills += 1
            self.is_killed = True
            process.kill()


class Supervisor:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pods: list[Pod] = []
        # Each process that has ended without being killed.
        self.exits: list[str] = []

    def add(self, name: str, command: list[str]) -> Pod:
        pod = Pod(name, command)
        self.pods.append(pod)
        return pod

    def run_until(self, is_done: threading.Event) -> None:
        """All processes end with it."""
        sampled_at = time.monotonic()
        try:
            while not is_done.wait(0.05):
                for pod in self.pods:
                    self.tend(pod)
                if time.monotonic() - sampled_at >= 1:
                    sampled_at = time.monotonic()
                    self.sample_memory()
        finally:
            for process in [pod.process for pod in self.pods if pod.process]:
                process.kill()
                process.wait()

    def tend(self, pod: Pod) -> None:
        now = time.monotonic()
        if pod.process is None and now - pod.ended_at >= RESTART_SECONDS:
            with (self.folder / f"{pod.name}.log").open("a") as log:
                pod.process = subprocess.Popen(pod.command, cwd=self.folder, stdout=log, stderr=log)
            pod.lives.append([])
        elif pod.process and (code := pod.process.poll()) is not None:
            if not pod.is_killed:
                self.exits.append(f"{pod.name} has exited with {code}")
            pod.process = None
            pod.is_killed = False
            pod.ended_at = now

    def sample_memory(self) -> None:
        for pod in self.pods:
            if pod.process and (size := resident_bytes(pod.process.pid, "RssAnon")):
                pod.lives[-1].append(size)
