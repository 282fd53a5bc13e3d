"""Run the race's parts, print the tables of docs/performance.md, and draw docs/speed.svg.

Each part's result is stored as PART.json as soon as the part ends. The tables and the chart come
from all that is stored, so the parts may be run one at a time.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness.paths import BENCH, ROOT, command_of, model_file
from harness.training import run_xdl, training_flags
from speed import race_report
from speed.race_report import Result

DATA = {"din": "din", "deepctr": "criteo", "dlrm": "criteo", "feed": "feed", "logistic": "criteo"}
CLUSTER = ["--workers=2", "--servers=2", "--set=train.mode=async"]
# TensorFlow's servers take no credentials, so they get a network of their own.
PRIVATE_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# These hold PyTorch's and TensorFlow's libraries to AVX2.
PEERS_ON_AVX2 = [
    "ONEDNN_MAX_CPU_ISA=AVX2",
    "MKL_ENABLE_INSTRUCTIONS=AVX2",
    "ATEN_CPU_CAPABILITY=avx2",
]
# Every workload gives far more, and a side that does not learn may be skipping work.
LEAST_AUC = 0.6
NEWER_THAN_BASELINE = ["--without=request_column", "--without=calibrate"]
RACES = [*race_report.PROFILED, "baseline", "cluster", "logistic"]
VARIANTS = {f"{model}-variants": model for model in race_report.PROFILED}
PARTS = [*RACES, *VARIANTS]


@dataclass
class Race:
    """A model against named peers. `flags` are for `run.py race`, which runs behind `prefix`."""

    model: str
    peers: dict[str, list[str]]
    flags: list[str] = field(default_factory=list)
    prefix: list[str] = field(default_factory=list)
    xdl_flags: list[str] = field(default_factory=list)


def output(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, check=False, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"{shlex.join(words)} failed")
    return done.stdout


def installed(program: Path, flag: str) -> Path:
    if not shutil.which(program):
        raise SystemExit(f"error: {program} is missing; see bench/README.md, or give {flag}")
    return program


def plan(part: str, args: argparse.Namespace) -> Race:
    torch = command_of("peer_torch")
    libraries = {"oneDNN": torch, "MKL": [*torch, "--gemm=stock"]}
    if part == "feed":
        flat = {f"PyTorch flat, {name}": command for name, command in libraries.items()}
        shared = {f"PyTorch shared, {name}": [*c, "--share"] for name, c in libraries.items()}
        return Race(part, shared | flat, ["--profile"])
    if part == "baseline":
        older = [*command_of("peer_xdl"), str(installed(args.baseline, "--baseline"))]
        if args.avx2:
            older.append("--isa=avx2")
        return Race("feed", {"older xdl": [*older, *NEWER_THAN_BASELINE]})
    if part == "cluster":
        tensorflow = command_of("peer_tf", installed(args.tensorflow, "--tensorflow"))
        peers = {"TensorFlow": [*tensorflow, "--mode=ps"]}
        return Race("deepctr", peers, prefix=PRIVATE_NETWORK, xdl_flags=CLUSTER)
    if part == "logistic":
        vw = command_of("peer_vw", installed(args.vowpal_wabbit, "--vowpal-wabbit"))
        peers = {"Vowpal Wabbit, cache": [*vw, "--cache"], "Vowpal Wabbit, text": vw}
        return Race(part, peers, ["--whole-process"])
    peers = {f"PyTorch, {name}": command for name, command in libraries.items()}
    return Race(part, peers, ["--profile"])


def on_avx2(race: Race, data: Path) -> Race:
    """The arithmetic limit is left out, since the peak is that of the CPU's widest vectors."""
    flags = [flag for flag in race.flags if flag != "--profile"]
    # PyTorch would take the code that it has compiled for AVX-512 from its cache, and not learn.
    cache = f"TORCHINDUCTOR_CACHE_DIR={data.resolve() / 'compiled-avx2'}"
    prefix = ["env", *PEERS_ON_AVX2, cache, *race.prefix]
    return Race(race.model, race.peers, flags, prefix, [*race.xdl_flags, "--isa=avx2"])


def data_of(model: str, data: Path) -> Path:
    """Return the folder of a model's workload, which is written if it is missing."""
    folder = data / DATA[model]
    if not folder.exists():
        output(*command_of("workloads"), DATA[model], folder)
    return folder


def peak_gflops() -> float:
    with tempfile.TemporaryDirectory() as folder:
        output("gcc", "-O2", "-march=native", BENCH / "speed/peak.c", "-o", f"{folder}/peak")
        return max(float(output(f"{folder}/peak")) for _ in range(3))


def run_race(race: Race, data: Path, rounds: int) -> Result:
    command = [*race.prefix, *command_of("race"), race.model, data_of(race.model, data)]
    peers = [f"--peer={shlex.join(peer)}" for peer in race.peers.values()]
    xdl = f"--xdl={shlex.join(['xdl-train', *race.xdl_flags])}"
    result = json.loads(output(*command, xdl, f"--rounds={rounds}", *race.flags, *peers))
    result["peers"] = dict(zip(race.peers, result["peers"]))
    for name, side in {"xdl": result["xdl"], **result["peers"]}.items():
        if side["auc"] < LEAST_AUC:
            raise SystemExit(f"error: {name} has an AUC of {side['auc']}, so it has not learnt")
    if "--profile" in race.flags:
        result["peak_gflops"] = peak_gflops()
    return result | {"rounds": rounds}


def run_variants(model: str, data: Path) -> Result:
    """Train once on two threads, and once in each other way that this CPU has."""
    features = Path("/proc/cpuinfo").read_text().split()
    ways = {"plain": ["--threads=2"], "one_thread": ["--threads=1"]}
    if "avx512f" in features:
        ways["avx2"] = ["--threads=2", "--isa=avx2"]
    if "avx512_bf16" in features:
        ways["bf16"] = ["--threads=2", "--set=train.precision=bf16"]
    command = ["xdl-train", *training_flags(model_file(model), data_of(model, data))]
    return {name: run_xdl([*command, *flags]) for name, flags in ways.items()}


def cpu_name() -> str:
    names = re.findall("model name.*: (.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else "unnamed CPU"


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"all of: {', '.join(PARTS)}")
    parser.add_argument("--report", action="store_true", help="run nothing; use what is stored")
    parser.add_argument("--rounds", type=int, default=3, help="of each race; the fastest counts")
    parser.add_argument("--avx2", action="store_true", help="hold all sides to it; draw no chart")
    parser.add_argument("--data", type=Path, default=BENCH / "data")
    parser.add_argument("--results", type=Path, help="their folder (DATA/results)")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/speed.svg")
    parser.add_argument("--cpu", help="its name in the chart, where the system's is vague")
    parser.add_argument("--tensorflow", type=Path, default=BENCH / ".tf/bin/python")
    parser.add_argument("--vowpal-wabbit", type=Path, default=BENCH / ".vw/bin/python")
    parser.add_argument("--baseline", type=Path, default=BENCH / ".baseline/bin/xdl-train")
    args = parser.parse_args()
    for part in args.parts:
        if part not in PARTS:
            parser.error(f"no part is named {part!r}; the parts are {', '.join(PARTS)}")
    if args.report and args.parts:
        parser.error("--report runs no part")
    if not args.report and not args.parts:
        args.parts = RACES if args.avx2 else PARTS
    args.results = args.results or args.data / ("results-avx2" if args.avx2 else "results")
    return args


def main() -> None:
    args = parse_args()
    # Planning finds a missing peer before any time is spent.
    races = {part: plan(part, args) for part in args.parts if part in RACES}
    for part in args.parts:
        start = time.perf_counter()
        if part in races:
            race = on_avx2(races[part], args.data) if args.avx2 else races[part]
            result = run_race(race, args.data, args.rounds)
        else:
            result = run_variants(VARIANTS[part], args.data)
        args.results.mkdir(parents=True, exist_ok=True)
        text = json.dumps(result | {"cpu": cpu_name()}, indent=2)
        (args.results / f"{part}.json").write_text(text + "\n")
        print(f"{part} took {time.perf_counter() - start:.0f} s", file=sys.stderr)

    paths = [args.results / f"{part}.json" for part in PARTS]
    results = {path.stem: json.loads(path.read_text()) for path in paths if path.exists()}
    if not results:
        raise SystemExit(f"error: {args.results} has no results; run a part first")
    race_report.print_tables(results)
    if args.avx2:
        return
    missing = [part for part in race_report.CHARTED if part not in results]
    if missing:
        print(f"The chart is not drawn, since it needs {', '.join(missing)}.", file=sys.stderr)
        return
    cpu = args.cpu or " and ".join(sorted({results[part]["cpu"] for part in race_report.CHARTED}))
    args.chart.write_text(race_report.chart(results, f"2 cores of an {cpu}"))
