"""Train with an older xdl-train, and print one JSON line of speed, memory and test AUC."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from harness.paths import model_file
from harness.training import run_xdl, training_flags
from peers.common import MODELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the older xdl-train")
    parser.add_argument("model", choices=[*MODELS, "logistic"])
    parser.add_argument("data_dir", type=Path)
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="KEY",
        help="leave out the model file's line for a key that the program does not know",
    )
    parser.add_argument("--isa", help="its instruction set")
    args = parser.parse_args()
    if not shutil.which(args.program):
        parser.error(f"{args.program} is not a program; bench/README.md says how to build it")

    lines = model_file(args.model).read_text().splitlines(keepends=True)
    known = [line for line in lines if line.partition("=")[0].strip() not in args.without]
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, f"{args.model}.toml")
        model.write_text("".join(known))
        isa = [f"--isa={args.isa}"] if args.isa else []
        figures = run_xdl([args.program, *isa, *training_flags(model, args.data_dir)])
    result = {
        "peer": "xdl",
        "samples_per_s": round(figures["samples_per_s"]),
        "wall_s": round(figures["wall_s"], 3),
        "test_auc": round(figures["auc"], 4),
        "peak_rss_mb": figures["peak_mib"],
    }
    print(json.dumps(result))
