"""Logs of purchases, in which customers come back for the same items."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

HORIZON_DAYS = 28


@dataclass
class RepeatSet:
    """A log, and what `xdl sequences` is told of it."""

    log: Callable[[Path], pd.DataFrame]
    user: str
    item: str
    time: str
    valid_from: str
    test_from: str
    # With negatives, the log has no label of its own.
    negatives: int = 0


def with_label(log: pd.DataFrame, user: str, item: str, days: pd.Series) -> pd.DataFrame:
    """`label` is whether the user buys the item again on one of the next 28 days. The last rows,
    for which the log ends too soon to tell, are left out."""
    bought = log[[user, item]].assign(day=days)
    visits = bought.drop_duplicates().sort_values("day")
    visits["next_day"] = visits.groupby([user, item])["day"].shift(-1)
    next_days = bought.merge(visits, how="left")["next_day"].to_numpy()
    labelled = log.assign(label=(next_days - days.to_numpy() <= HORIZON_DAYS).astype(np.int8))
    # The log may end in the middle of its last day.
    return labelled[days + HORIZON_DAYS < days.max()]


def retail_purchases(downloads: Path) -> pd.DataFrame:
    """Returns, and sales to nobody in particular, are no purchases."""
    sales = pd.read_parquet(downloads / "online-retail.parquet")
    is_purchase = (sales["Quantity"] > 0) & sales["CustomerID"].notna()
    return sales[is_purchase].drop(columns=["InvoiceNo", "Description"])


def retail_again(downloads: Path) -> pd.DataFrame:
    log = retail_purchases(downloads)
    days = (log["InvoiceDate"] - pd.Timestamp("1970-01-01")).dt.days
    return with_label(log, "CustomerID", "StockCode", days)


def retail_next(downloads: Path) -> pd.DataFrame:
    """Every fifth customer, since each purchase becomes five rows."""
    log = retail_purchases(downloads)
    return log[log["CustomerID"] % 5 == 0]


def grocery_again(_: Path) -> pd.DataFrame:
    """A made-up year of 500 households. Each has staples that run out after its own number of
    days, takes them up and drops them over the year, and buys other things on a whim."""
    random = np.random.default_rng(1)
    items = 8000
    shares = 1 / (np.arange(items) + 20)
    shares = random.permutation(shares / shares.sum())
    usual_cycles = np.exp(random.normal(3.2, 0.7, items))
    prices = np.round(np.exp(random.normal(1, 0.6, items)), 2)
    baskets = []
    for household in range(500):
        staples = random.choice(items, random.integers(10, 120), replace=False, p=shares)
        cycles = usual_cycles[staples] * np.exp(random.normal(0, 0.5, len(staples)))
        starts = random.uniform(-300, 330, len(staples))
        ends = starts + random.exponential(400, len(staples))
        due = np.maximum(starts, 0) + random.uniform(0, cycles)
        whims = random.uniform(1, 8)
        for day in np.flatnonzero(random.random(365) < random.uniform(0.04, 0.3)):
            is_bought = (due <= day) & (day < ends) & (random.random(len(staples)) < 0.7)
            due[is_bought] = day + cycles[is_bought] * random.gamma(6, 1 / 6, is_bought.sum())
            others = random.choice(items, random.poisson(whims), p=shares)
            basket = np.union1d(staples[is_bought], others)
            baskets.append(np.stack(np.broadcast_arrays(household, basket, day), axis=1))
    log = pd.DataFrame(np.concatenate(baskets), columns=["household", "product", "day"])
    log = log.sort_values("day", kind="stable", ignore_index=True)
    log["price"] = prices[log["product"]]
    return with_label(log, "household", "product", log["day"])


RETAIL = "CustomerID", "StockCode", "InvoiceDate"
SETS = {
    "retail-again": RepeatSet(retail_again, *RETAIL, "2011-09-16", "2011-10-14"),
    "retail-next": RepeatSet(retail_next, *RETAIL, "2011-11-01", "2011-11-15", negatives=4),
    "grocery-again": RepeatSet(grocery_again, "household", "product", "day", "280", "308"),
}
