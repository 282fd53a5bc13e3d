"""List the benchmarks, or run one by its name with its own flags.

usage: run.py [NAME [FLAGS]]

`run.py NAME --help` gives a program's flags. xdl and xdl-train must be on the PATH.
"""

import importlib
import sys
from dataclasses import dataclass


@dataclass
class Program:
    """A module whose `main` reads the command line. It is imported only when it is run, since no
    environment has the packages of every peer."""

    name: str
    module: str
    summary: str


SUBJECTS = {
    "Workloads": [
        Program("workloads", "workloads", "writes the data sets `din`, `criteo` and `feed`"),
        Program("mock_kafka", "harness.mock_kafka", "serves librdkafka's mock cluster on loopback"),
    ],
    "Training speed": [
        Program("race", "race", "samples a second, AUC and memory of one model, beside a peer"),
        Program("reproduce", "speed.reproduce", "the whole race, its tables and docs/speed.svg"),
        Program("gpu", "gpu", "a GPU's agreement with the CPU, and its speed beside PyTorch"),
        Program("frames", "frames", "training from pyarrow and pandas, beside Parquet"),
        Program(
            "next_item_race", "speed.next_item", "an epoch of SASRec and HSTU, beside RecTools"
        ),
        Program("kafka", "speed.kafka", "training from JSON and Arrow messages, beside Parquet"),
        Program("lookups", "speed.lookups", "side tables: training, memory and requests by ids"),
        Program("multiply_adds", "speed.multiply_adds", "each model's arithmetic for one sample"),
        Program("big_tables", "speed.big_tables", "a large table's memory, steps, saves, restore"),
        Program("sorted_data", "speed.sorted_data", "speed and AUC on rows in several orders"),
        Program("object_store", "speed.object_store", "training from MinIO, beside a local disk"),
        Program("convert", "speed.convert", "time and memory of `xdl convert`, beside pyarrow"),
    ],
    "Clusters": [
        Program("cluster_costs", "cluster.cluster_costs", "the bytes and CPU time of one batch"),
        Program("slow_network", "cluster.slow_network", "speed and AUC over a network with delay"),
        Program("modes", "cluster.modes", "accuracy, time and traffic in each training mode"),
        Program("server_towers", "cluster.server_towers", "the traffic that a server tower saves"),
    ],
    "Serving": [
        Program("serve_race", "serving.serve_race", "latency, and throughput beside PyTorch"),
        Program("serve_memory", "serving.serve_memory", "a row's bytes and the AUC, by precision"),
        Program("serve_soak", "serving.serve_soak", "answers and memory as checkpoints change"),
        Program("recommend", "serving.recommend", "latency and recall of the top 100 items"),
        Program("freshness", "serving.freshness", "the time from a new file to a changed score"),
        Program("soak", "soak.main", "20 minutes from Kafka to scores, with kills and poison"),
    ],
    "Quality": [
        Program("untouched", "quality.untouched", "`xdl init`'s models on real data, beside trees"),
        Program("counters", "quality.counters", "repeat purchases with counters, beside LightGBM"),
        Program(
            "next_item", "quality.next_item", "NDCG and hit rate of `xdl init --next`'s models"
        ),
        Program("gate", "quality.gate", "the gate's false alarms and catches on real logs"),
        Program("zoo", "quality.zoo", "the AUC of each MovieLens model, beside PyTorch"),
        Program("calibration", "quality.calibration", "calibration after negatives are dropped"),
        Program("final_weights", "quality.final_weights", "last, decayed and averaged weights"),
        Program("quality_torch", "quality.quality_torch", "AUC of PyTorch's DIN and sum pooling"),
    ],
    "Peers alone": [
        Program("peer_torch", "peers.pytorch.train", "PyTorch's training speed, AUC and memory"),
        Program("peer_torch_forward", "peers.pytorch.forward", "PyTorch's scoring speed on DIN"),
        Program("peer_tf", "peers.tensorflow.train", "TensorFlow's training speed, AUC and memory"),
        Program("peer_vw", "peers.vowpal_wabbit.train", "Vowpal Wabbit's seconds and AUC"),
        Program("peer_rectools", "peers.rectools.train", "an epoch of RecTools's SASRec or HSTU"),
        Program("peer_xdl", "peers.older_xdl", "an older xdl-train's speed, AUC and memory"),
    ],
}
PROGRAMS = {program.name: program for programs in SUBJECTS.values() for program in programs}


def print_programs() -> None:
    print(__doc__, end="")
    width = max(map(len, PROGRAMS))
    for subject, programs in SUBJECTS.items():
        print(f"\n{subject}:")
        for program in programs:
            print(f"  {program.name:{width}}  {program.summary}")


def main() -> None:
    if len(sys.argv) == 1 or sys.argv[1] in ("-h", "--help"):
        return print_programs()
    name, *flags = sys.argv[1:]
    if name not in PROGRAMS:
        raise SystemExit(f"error: no benchmark is named {name!r}; run.py alone lists them")
    # The flags are set before the import, because the PyTorch peer reads --plain as it loads.
    sys.argv = [f"run.py {name}", *flags]
    importlib.import_module(PROGRAMS[name].module).main()


if __name__ == "__main__":
    main()
