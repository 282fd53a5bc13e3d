"""Real data sets, each cut into train.parquet, valid.parquet and test.parquet for all contenders.

A column that is another label, or is known only after the event, is dropped here for all of them.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.paths import ROOT

PARTS = "train", "valid", "test"


@dataclass
class RealSet:
    # Its file or folder among the downloads, and where that comes from.
    source: Path
    origin: str
    cut: Callable[[Path, Path], None]
    label: str
    # The columns of whole numbers that name things. The peers are told; xdl has to find out.
    ids: tuple[str, ...] = ()


def xdl(*words: str | Path) -> str:
    return subprocess.run(["xdl", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def write(folder: Path, *parts: pa.Table) -> None:
    for name, part in zip(PARTS, parts, strict=True):
        pq.write_table(part, folder / f"{name}.parquet")


def converted(source: Path, folder: Path) -> pa.Table:
    whole = folder / "_whole.parquet"
    xdl("convert", source, "--output", whole)
    table = pq.read_table(whole)
    whole.unlink()
    return table


def write_in_order(folder: Path, table: pa.Table) -> None:
    """The first 70% to train on, 10% to validate on, and the last 20% to test on."""
    valid = int(0.7 * len(table))
    test = int(0.8 * len(table))
    write(folder, table[:valid], table[valid:test], table[test:])


def census(source: Path, folder: Path) -> None:
    known, test = (
        pq.read_table(source / f"{name}.parquet").drop(["never_married", "instance_weight"])
        for name in ("train", "test")
    )
    valid = int(0.9 * len(known))
    write(folder, known[:valid], known[valid:], test)


def criteo(source: Path, folder: Path) -> None:
    write_in_order(folder, converted(source, folder))


def kuairand(source: Path, folder: Path) -> None:
    table = converted(source, folder).sort_by("time_ms")
    columns = ["user_id", "video_id", "hourmin", "duration_ms", "is_click"]
    write_in_order(folder, table.select(columns))


def movielens(source: Path, folder: Path) -> None:
    """The last eighth of each user's training rows is for validation."""
    known, test = (
        pq.read_table(source / f"{name}.parquet").drop(["rating", "loved", "timestamp"])
        for name in ("train", "test")
    )
    _, first, own, counts = np.unique(known["user_id"], True, True, True)
    is_late = np.arange(len(known)) - first[own] >= 0.875 * counts[own]
    write(folder, known.filter(~is_late), known.filter(is_late), test)


def retail(source: Path, folder: Path) -> None:
    """Purchases, each with one drawn negative, cut by date. It takes every fifth customer, since
    on all of them one seed of the trees takes over ten minutes."""
    sales = pq.read_table(source).drop(["InvoiceNo", "Description"])
    is_sale = (sales["Quantity"].to_numpy() > 0) & (sales["CustomerID"].to_numpy() % 5 == 0)
    log = folder.parent / "retail-log.parquet"
    pq.write_table(sales.filter(is_sale), log)
    roles = "--by=CustomerID", "--time=InvoiceDate", "--columns=StockCode", "--negatives=1"
    dates = "--valid-from=2011-11-01", "--test-from=2011-11-15"
    xdl("sequences", log, *roles, *dates, "--output", folder)


def all_sets(downloads: Path) -> dict[str, RealSet]:
    codes = "detailed_industry_recode", "detailed_occupation_recode"
    codes_too = "own_business_or_self_employed", "veterans_benefits"
    return {
        "census": RealSet(
            downloads / "census",
            "UCI's Census-Income (KDD), as train.parquet and test.parquet",
            census,
            "over_50k",
            codes + codes_too,
        ),
        "criteo": RealSet(
            downloads / "criteo-10k.tsv",
            "the 10,000 rows of Criteo's log in datamllab/AutoRec",
            criteo,
            "label",
        ),
        "kuairand": RealSet(
            downloads / "kuairand.tsv",
            "41,828 impressions of Kuaishou's KuaiRand, with its column names",
            kuairand,
            "is_click",
            ("user_id", "video_id"),
        ),
        "movielens": RealSet(
            ROOT / "datasets/movielens",
            "this checkout",
            movielens,
            "liked",
            ("user_id", "movie_id"),
        ),
        "retail": RealSet(
            downloads / "online-retail.parquet",
            "UCI's Online Retail, as pandas saves it",
            retail,
            "label",
            ("CustomerID",),
        ),
    }
