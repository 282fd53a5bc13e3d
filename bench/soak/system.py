"""The processes under test: a training cluster, replicated table servers and `xdl serve`."""

import random
import re
import sys
import threading
from contextlib import closing
from pathlib import Path

from harness.paths import ROOT
from harness.serve_load import Server
from soak.supervisor import Pod, Supervisor

sys.path.append(str(ROOT / "tests/peers"))
from programs import free_addresses

SERVERS = 2
WORKERS = 2
SHARDS = 2
REPLICAS = 2
WATCH_SECONDS = 0.2


class System:
    def __init__(self, supervisor: Supervisor, brokers: str, run: Path) -> None:
        self.supervisor = supervisor
        self.run = run
        http, grpc, *others = free_addresses(2 + SERVERS + SHARDS * REPLICAS)
        self.server = Server(0, http)
        self.ports = [f"--http={http}", f"--grpc={grpc}"]
        self.table_addresses = others[SERVERS:]
        train = ["xdl-train", f"--model={Path(__file__).with_name('model.toml')}"]
        train += [f"--set=data.train.kafka={brokers}", f"--output={run}", "--threads=1"]
        train += [f"--ps-hosts={','.join(others[:SERVERS])}", f"--workers={WORKERS}"]
        self.trainers = [
            supervisor.add(f"{job}-{index}", [*train, f"--job-name={job}", f"--task-index={index}"])
            for job, count in [("server", SERVERS), ("worker", WORKERS)]
            for index in range(count)
        ]
        self.table_servers: list[Pod] = []

    def start_serving(self) -> None:
        addresses = self.table_addresses
        shards = [addresses[at : at + REPLICAS] for at in range(0, len(addresses), REPLICAS)]
        hosts = ",".join("+".join(replicas) for replicas in shards)
        common = [f"--checkpoint={self.run}", f"--ps-hosts={hosts}", "--threads=1"]
        for shard in range(SHARDS):
            for replica in range(REPLICAS):
                place = [f"--task-index={shard}", f"--replica={replica}"]
                command = ["xdl", "serve-tables", *common, *place]
                self.table_servers.append(self.supervisor.add(f"table-{shard}-{replica}", command))
        watch = f"--watch={WATCH_SECONDS}"
        self.supervisor.add("serve", ["xdl", "serve", *common, *self.ports, watch])

    def are_replicas_up(self) -> bool:
        try:
            with closing(self.server.connect()) as connection:
                connection.request("GET", "/metrics")
                text = connection.getresponse().read().decode()
        except OSError:
            return False
        states = re.findall(r"^xdl_serve_table_replica_up\{.*\} (\S+)", text, re.M)
        is_running = all(pod.is_running() for pod in self.table_servers)
        return is_running and sum(map(float, states)) == SHARDS * REPLICAS

    def kill_until(self, is_done: threading.Event, mean_seconds: float, seed: int) -> None:
        """Kills all in turn, in a random order and at random times. As under a disruption budget,
        a table server's turn waits until all the others are up."""
        chance = random.Random(seed)
        victims = self.trainers + self.table_servers
        while True:
            for pod in chance.sample(victims, len(victims)):
                if is_done.wait(chance.uniform(0, 2 * mean_seconds)):
                    return
                is_table = pod in self.table_servers
                while not (self.are_replicas_up() if is_table else pod.is_running()):
                    if is_done.wait(0.1):
                        return
                pod.kill()
