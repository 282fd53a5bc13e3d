"""Measure what `xdl serve` holds for a row, and each precision's AUC; print one JSON line each.

A row's cost is the server's whole resident memory, less that for the same model after one step,
over the rows that it has more.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from harness.serve_load import serve


def resident_and_rows(checkpoint: Path) -> tuple[int, int]:
    about = json.loads(subprocess.check_output(["xdl", "inspect", checkpoint, "--json"]))
    with serve(checkpoint) as server:
        time.sleep(2)
        return server.resident_bytes(), sum(table["rows"] for table in about["tables"].values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("small_run", type=Path, help="of the same model, after one step")
    parser.add_argument("test_data", type=Path)
    args = parser.parse_args()
    base, base_rows = resident_and_rows(args.small_run)
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("run", "f32", "f16", "int8"):
            path = args.run
            if precision != "run":
                path = Path(scratch, precision)
                export = ["--checkpoint", args.run, "--output", path, "--precision", precision]
                subprocess.run(["xdl", "export", *export], check=True, stdout=subprocess.DEVNULL)
            resident, rows = resident_and_rows(path)
            scoring = ["xdl", "eval", "--checkpoint", path, "--data", args.test_data, "--json"]
            about = json.loads(subprocess.check_output(["xdl", "inspect", path, "--json"]))
            figures = {
                "rows": rows,
                "bytes_a_row": round((resident - base) / (rows - base_rows), 1),
                "disk_mib": about["checkpoints"][-1]["bytes"] >> 20,
                "auc": round(json.loads(subprocess.check_output(scoring))["click"]["auc"], 6),
            }
            print(json.dumps({"precision": precision} | figures))
