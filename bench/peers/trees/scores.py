"""LightGBM, CatBoost and logistic regression, each tuned or stopped on the validation rows.

Each takes the three parts and gives its scores for the validation and the test rows. Trees read a
list as its length and its last three entries, and logistic regression as a bag.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

from harness.real_sets import PARTS, RealSet

Scores = list[np.ndarray]
LAST_ENTRIES = 3
PATIENCE = 50
BINS = 32


@dataclass
class Parts:
    """The training, the validation and the test rows."""

    ids: list[pd.DataFrame]
    numbers: list[pd.DataFrame]
    lists: list[pd.DataFrame]
    labels: list[np.ndarray]


def read(folder: Path, real: RealSet) -> Parts:
    frames = [pd.read_parquet(folder / f"{part}.parquet") for part in PARTS]
    labels = [frame.pop(real.label).to_numpy(float) for frame in frames]
    for frame in frames:
        for name in frame.select_dtypes("datetime"):
            frame[name] = frame[name].astype("int64")
    first = frames[0].dropna(axis=1, how="all")
    lists = [name for name in first if isinstance(first[name].dropna().iloc[0], np.ndarray)]
    numbers = [name for name in first.select_dtypes(["number", "bool"]) if name not in real.ids]
    ids = [name for name in first if name not in lists + numbers]
    return Parts(
        [frame[ids].astype(str).fillna("") for frame in frames],
        [frame[numbers].astype(float) for frame in frames],
        [frame[lists] for frame in frames],
        labels,
    )


def for_trees(parts: Parts) -> tuple[list[pd.DataFrame], list[str]]:
    """The frames, and the names of their categorical columns."""
    frames = []
    for ids, numbers, lists in zip(parts.ids, parts.numbers, parts.lists):
        ids = ids.copy()
        numbers = numbers.copy()
        for name in lists:
            numbers[f"{name}_length"] = lists[name].map(len)
            for back in range(1, LAST_ENTRIES + 1):
                ids[f"{name}_{back}"] = [
                    str(x[-back]) if len(x) >= back else "" for x in lists[name]
                ]
        frames.append(pd.concat([ids, numbers], axis=1))
    return frames, list(ids)


def lightgbm_scores(parts: Parts, seed: int) -> Scores:
    """The best of four settings: small or large trees, and the usual or heavy smoothing of ids."""
    frames, names = for_trees(parts)
    for name in names:
        known = pd.Index(frames[0][name].unique())
        for frame in frames:
            frame[name] = known.get_indexer(frame[name])
    tried = []
    for leaves, smoothing in product((15, 63), (10, 100)):
        train, valid = (
            lightgbm.Dataset(frame, labels, categorical_feature=names)
            for frame, labels in zip(frames[:2], parts.labels)
        )
        settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": leaves}
        settings |= {"cat_smooth": smoothing, "cat_l2": smoothing, "seed": seed, "verbose": -1}
        settings |= {"feature_fraction": 0.8, "bagging_fraction": 0.8, "bagging_freq": 1}
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        tried.append(lightgbm.train(settings, train, 2000, [valid], callbacks=[stop]))
    best = min(tried, key=lambda trees: trees.best_score["valid_0"]["binary_logloss"])
    return [np.asarray(best.predict(frame)) for frame in frames[1:]]


def catboost_scores(parts: Parts, seed: int) -> Scores:
    """Its defaults, which choose the rate by the data's size and cross the ids by themselves."""
    frames, names = for_trees(parts)
    trees = catboost.CatBoostClassifier(
        cat_features=names, random_seed=seed, verbose=False, allow_writing_files=False
    )
    valid = frames[1], parts.labels[1]
    trees.fit(frames[0], parts.labels[0], eval_set=valid, early_stopping_rounds=PATIENCE)
    return [trees.predict_proba(frame)[:, 1] for frame in frames[1:]]


def for_regression(parts: Parts) -> list[sparse.csr_matrix]:
    """One-hot ids, each number as its share of each quantile bin, and bags of length 1."""
    encoder = OneHotEncoder(handle_unknown="ignore").fit(parts.ids[0])
    blocks = [[encoder.transform(ids)] for ids in parts.ids]
    for name in parts.numbers[0]:
        known = parts.numbers[0][name].dropna()
        rare = known[known != known.mode()[0]]
        edges = np.unique(np.quantile(rare if len(rare) else known, np.linspace(0, 1, BINS + 1)))
        edges = np.union1d(edges, known.mode()[:1])
        for own, numbers in zip(blocks, parts.numbers):
            x = numbers[name].to_numpy()[:, None]
            shares = np.nan_to_num(np.clip((x - edges[:-1]) / np.diff(edges), 0, 1))
            own.append(sparse.csr_matrix(np.hstack([shares, np.isnan(x)])))
    for name in parts.lists[0]:
        bags = TfidfVectorizer(analyzer=list, use_idf=False).fit(parts.lists[0][name])
        for own, lists in zip(blocks, parts.lists):
            own.append(bags.transform(lists[name]))
    return [sparse.hstack(own, "csr") for own in blocks]


def regression_scores(parts: Parts, _: int) -> Scores:
    """The best of seven strengths of L2. It has no seed."""
    train, valid, test = for_regression(parts)
    model = LogisticRegression(max_iter=500, warm_start=True)
    tried = []
    for inverse in 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3:
        model.set_params(C=inverse).fit(train, parts.labels[0])
        tried.append([model.predict_proba(rows)[:, 1] for rows in (valid, test)])
    return min(tried, key=lambda scores: log_loss(parts.labels[1], scores[0]))


PEERS: dict[str, Callable[[Parts, int], Scores]] = {
    "LightGBM": lightgbm_scores,
    "CatBoost": catboost_scores,
    "logistic regression": regression_scores,
}
