"""Replay real logs in time order through a followed run, clean and then with one bad file.

usage: run.py gate DOWNLOADS [--logs NAME...] [--file-rows N...] [--eval]

DOWNLOADS holds online-retail.parquet and kuairand.tsv. Each log is cut into files, and the run is
started once for each file, as cron would, so each file ends in a checkpoint. A false alarm is a
clean file whose checkpoint is held back; it is then promoted. At several places the run is copied,
and the copy gets the next file with one kind of damage. That is caught if the copy's checkpoint is
held back.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from harness.paths import ROOT
from harness.real_sets import converted, xdl
from harness.repeat_sets import retail_again, retail_next

HELD_BACK = 3
# The damaged files come after these shares of the log.
PLACES = 0.2, 0.4, 0.6, 0.8
# With --eval, every so-manieth row of the log is taken out for evaluation.
EVAL_EVERY = 25


@dataclass
class Log:
    rows: Callable[[Path, Path], pd.DataFrame]
    label: str
    # The column that goes null, and the one whose ids are respelt.
    nulled: str
    respelt: str
    # Without one, `xdl init` writes the model file from the log's first fifth.
    model: Path | None = None


@dataclass
class Outcome:
    checkpoints: int = 0
    false_alarms: int = 0
    caught: dict[str, int] = field(default_factory=dict)


def movielens(_: Path, __: Path) -> pd.DataFrame:
    folder = ROOT / "datasets/movielens"
    rows = pd.concat(pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "test"))
    return rows.sort_values("timestamp", kind="stable").drop(columns=["rating", "loved"])


def movielens_plain(downloads: Path, scratch: Path) -> pd.DataFrame:
    return movielens(downloads, scratch).drop(columns=["hist_movie_id", "hist_genre", "timestamp"])


def retail_with_negatives(downloads: Path, scratch: Path) -> pd.DataFrame:
    log = scratch / "purchases.parquet"
    retail_next(downloads).to_parquet(log, index=False)
    roles = "--by=CustomerID", "--time=InvoiceDate", "--columns=StockCode", "--negatives=1"
    xdl("sequences", log, *roles, "--output", scratch / "sequences")
    rows = pd.concat(map(pd.read_parquet, sorted((scratch / "sequences").glob("*.parquet"))))
    return rows.sort_values("InvoiceDate", kind="stable").drop(columns="InvoiceDate")


def retail_repeats(downloads: Path, _: Path) -> pd.DataFrame:
    return retail_again(downloads).drop(columns="InvoiceDate")


def retail_returns(downloads: Path, _: Path) -> pd.DataFrame:
    """The whole log, with its sales to nobody in particular. One line in 50 is a return."""
    log = pd.read_parquet(downloads / "online-retail.parquet")
    log["label"] = (log["Quantity"] < 0).astype("int8")
    return log[["StockCode", "UnitPrice", "CustomerID", "Country", "label"]]


def kuairand(downloads: Path, scratch: Path) -> pd.DataFrame:
    log = converted(downloads / "kuairand.tsv", scratch).sort_by("time_ms").to_pandas()
    return log[["user_id", "video_id", "hourmin", "duration_ms", "is_click"]]


LOGS = {
    "movielens-din": Log(movielens, "liked", "genre", "movie_id", ROOT / "models/din.toml"),
    "movielens": Log(movielens_plain, "liked", "movie_id", "movie_id"),
    "retail-next": Log(retail_with_negatives, "label", "CustomerID", "StockCode"),
    "retail-again": Log(retail_repeats, "label", "UnitPrice", "StockCode"),
    "retail-returns": Log(retail_returns, "label", "StockCode", "StockCode"),
    "kuairand": Log(kuairand, "is_click", "user_id", "video_id"),
}


def respelt(ids: pd.Series) -> pd.Series:
    return ids + 10**9 if pd.api.types.is_numeric_dtype(ids) else "item-" + ids


def damaged_copies(log: Log, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    labels = rows[log.label].astype("int8")
    return {
        "flipped": rows.assign(**{log.label: 1 - labels}),
        "zeroed": rows.assign(**{log.label: 0 * labels}),
        "null": rows.assign(**{log.nulled: rows[log.nulled].convert_dtypes().mask(labels >= 0)}),
        "respelt": rows.assign(**{log.respelt: respelt(rows[log.respelt])}),
    }


def model_file(log: Log, rows: pd.DataFrame, scratch: Path) -> Path:
    if log.model:
        return log.model
    sample = scratch / "sample.parquet"
    rows[: len(rows) // 5].to_parquet(sample, index=False)
    text = xdl("init", sample, "--label", log.label)
    # A followed run has no epochs to stop early in, and no rows to hold out.
    batch_keys = "holdout", "epochs", "early_stopping", "eval_every_steps"
    lines = [line for line in text.splitlines() if not line.startswith(batch_keys)]
    (scratch / "model.toml").write_text("\n".join(lines))
    return scratch / "model.toml"


def is_held_back(command: list[str], run: Path) -> bool:
    ended = subprocess.run([*command, "--output", run], capture_output=True, text=True, check=False)
    if ended.returncode not in (0, HELD_BACK):
        raise SystemExit(ended.stderr)
    return ended.returncode == HELD_BACK


def replay(log: Log, rows: pd.DataFrame, model: Path, file_rows: int, has_eval: bool) -> Outcome:
    outcome = Outcome()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        inbox = scratch / "inbox"
        inbox.mkdir()
        evaluation = "[]"
        if has_eval:
            evaluation = str(scratch / "eval.parquet")
            rows[::EVAL_EVERY].to_parquet(evaluation, index=False)
            rows = rows[rows.index % EVAL_EVERY > 0]
        command = ["xdl-train", "--model", str(model), "--set", f"data.train={inbox}"]
        for setting in f"data.eval={evaluation}", "data.follow=true", "train.max_idle_seconds=0":
            command += ["--set", setting]
        starts = range(0, len(rows), file_rows)
        places = {starts[int(share * len(starts))] for share in PLACES}
        for start in starts:
            file = inbox / f"{start:07}.parquet"
            clean = rows[start : start + file_rows]
            for kind, bad in damaged_copies(log, clean).items() if start in places else ():
                bad.to_parquet(file, index=False)
                copy = shutil.copytree(scratch / "run", scratch / "copy")
                outcome.caught[kind] = outcome.caught.get(kind, 0) + is_held_back(command, copy)
                shutil.rmtree(copy)
            clean.to_parquet(file, index=False)
            outcome.checkpoints += 1
            if is_held_back(command, scratch / "run"):
                outcome.false_alarms += 1
                summary = json.loads((scratch / "run/summary.json").read_text())
                print("false alarm:", *summary["gate"]["reasons"], file=sys.stderr)
                xdl("promote", scratch / "run")
            file.unlink()
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--file-rows", nargs="+", type=int, default=[2000, 10000])
    parser.add_argument("--eval", action="store_true", help="give the runs evaluation data")
    flags = parser.parse_args()
    for name in flags.logs:
        log = LOGS[name]
        with tempfile.TemporaryDirectory() as folder:
            rows = log.rows(flags.downloads, Path(folder)).reset_index(drop=True)
            model = model_file(log, rows, Path(folder))
            for file_rows in flags.file_rows:
                outcome = replay(log, rows, model, file_rows, flags.eval)
                caught = ", ".join(f"{kind} {count}" for kind, count in outcome.caught.items())
                print(
                    f"{name}, files of {file_rows} rows: {outcome.false_alarms} false alarms in",
                    f"{outcome.checkpoints} checkpoints; of {len(PLACES)} each, caught {caught}",
                    flush=True,
                )
