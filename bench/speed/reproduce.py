"""Run the whole race, print the tables of docs/performance.md, and draw docs/speed.svg."""

import argparse
import json
import re
import shlex
import subprocess
import tempfile
from html import escape
from pathlib import Path
from typing import Any

from harness.paths import BENCH, ROOT, command_of, model_file
from speed.multiply_adds import counts

DATA = {"din": "din", "deepctr": "criteo", "dlrm": "criteo"}
TORCH = shlex.join(command_of("peer_torch"))
CLUSTER = "xdl-train --workers 2 --servers 2 --set train.mode=async"
STAGES = "compute", "pull", "push", "read", "wait"
# A name, xdl's samples a second, and each peer's name and speed.
Bar = tuple[str, float, list[tuple[str, float]]]


def output(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def race(name: str, peers: list[str], *command: object) -> Bar:
    result = json.loads(output(*command))
    sides = [result["xdl"], *result["peers"]]
    ours, *theirs = speeds = [side["samples_per_s"] for side in sides]
    row(
        name,
        *(f"{round(speed, -2):,.0f}" for speed in speeds),
        *(f"{ours / speed:.2f}" for speed in theirs),
        *("; ".join(str(side[key]) for side in sides) for key in ("auc", "peak_mib")),
    )
    return name, ours, list(zip(peers, theirs))


def train(model: str, data: Path, *flags: str) -> dict[str, Any] | None:
    """The summary with the log's points, or None where this CPU cannot follow the flags."""
    with tempfile.TemporaryDirectory() as run:
        command = ["xdl-train", f"--model={model_file(model)}", f"--output={run}", *flags]
        command += [f"--set=data.train={data}/train", f"--set=data.eval={data}/test"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode == 2:
            return None
        done.check_returncode()
        points = [json.loads(line) for line in Path(run, "metrics.jsonl").open()]
        return json.loads(Path(run, "summary.json").read_text()) | {"points": points[:-1]}


def limits(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        output("gcc", "-O2", "-march=native", BENCH / "speed/peak.c", "-o", f"{folder}/peak")
        peak = max(float(output(f"{folder}/peak")) for _ in range(3))
    print(f"\nOne core peaks at {peak} GFLOP/s.")
    row("model", "limit", "reached", *STAGES, "serial", "1 thread", "AVX2", "bf16", "its AUC")
    for model, kind in DATA.items():
        forward, saved = counts(39.9)["din_folded" if model == "din" else model]
        limit = peak * 1e9 / (3 * forward - saved)
        ways = "--threads=2", "--threads=1", "--isa=avx2", "--set=train.precision=bf16"
        plain, *others = [train(model, data / kind, way) for way in ways]
        assert plain
        speed = plain["samples_per_second"]
        points = plain["points"]
        seconds = [sum(point["stage_seconds"][stage] for point in points) for stage in STAGES]
        serial = sum(point["serial_seconds"] for point in points)
        row(
            model,
            f"{round(limit, -3):,.0f}",
            f"{speed / limit:.0%}",
            *(f"{own / sum(seconds):.1%}" for own in [*seconds, serial]),
            *(f"{own['samples_per_second'] / speed:.2f}" if own else "" for own in others),
            f"{others[2]['eval']['click']['auc']:.4f}" if others[2] else "",
        )


def chart(bars: list[Bar], hardware: str) -> str:
    parts = []
    y = 58

    def text(x: float, y: float, words: str, style: str = "") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>')

    text(16, 26, "Training samples a second, in f32", 'font-size="15" font-weight="600"')
    text(16, 44, hardware, 'fill="#647082"')
    scale = 380 / max(speed for _, ours, peers in bars for _, speed in [("", ours), *peers])
    for name, ours, peers in bars:
        text(16, y + 13, name, 'font-weight="600"')
        for side, speed in [("xdl", ours), *peers]:
            colour = "#2f6fde" if side == "xdl" else "#b6bfcc"
            size = f'width="{speed * scale:.0f}" height="16"'
            parts.append(f'<rect x="130" y="{y}" {size} rx="3" fill="{colour}"/>')
            ratio = "" if side == "xdl" else f"; xdl is {ours / speed:.1f}\N{MULTIPLICATION SIGN}"
            text(136 + speed * scale, y + 13, f"{side} {round(speed, -2):,.0f}{ratio}")
            y += 19
        y += 12
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y}" fill="#1c2430" '
    head += 'font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect width="700" height="{y}" fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=BENCH / "data")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tensorflow", type=Path, default=BENCH / ".tf/bin/python")
    parser.add_argument("--cpu", help="its name in the chart, where the system's is vague")
    args = parser.parse_args()
    for kind in set(DATA.values()):
        if not (args.data / kind).exists():
            output(*command_of("workloads"), kind, args.data / kind)
    start = [*command_of("race"), f"--rounds={args.rounds}"]
    peers = {"PyTorch, oneDNN": TORCH, "PyTorch, MKL": f"{TORCH} --gemm stock"}
    flags = [f"--peer={command}" for command in peers.values()]
    row("model", "xdl", *peers, "ratios", "", "AUCs", "peak MiB")
    bars = [race(m, list(peers), *start, m, args.data / kind, *flags) for m, kind in DATA.items()]
    # TensorFlow's servers take no credentials, so they get a network of their own.
    private = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    peer = shlex.join([*command_of("peer_tf", args.tensorflow), "--mode=ps"])
    cluster = ["deepctr", args.data / "criteo", f"--xdl={CLUSTER}", f"--peer={peer}"]
    bars.append(race("deepctr, cluster", ["TensorFlow"], *private, *start, *cluster))
    cpu = args.cpu or re.findall("model name.*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    (ROOT / "docs/speed.svg").write_text(chart(bars, f"2 cores of an {cpu}"))
    limits(args.data)
