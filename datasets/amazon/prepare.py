"""Turn one category of Amazon reviews into train.parquet and test.parquet, as DIN's paper does.

Needs `pip install pyarrow`. Each review but a user's first is a positive row, beside a negative one
with a product that the user never reviewed. A user's last review is in the test set.
"""

import argparse
import ast
import gzip
import json
import random
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

MAX_HISTORY, ROW_GROUP = 100, 20_000
IDS = pa.list_(pa.string())
SCHEMA = pa.schema(
    dict.fromkeys(["user_id", "item_id", "category"], pa.string())
    | {"hist_item_id": IDS, "hist_category": IDS, "label": pa.bool_()}
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reviews", type=Path, help="such as reviews_Electronics_5.json.gz")
    parser.add_argument("meta", type=Path, help="such as meta_Electronics.json.gz")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()

    # The products' lines are Python literals, not JSON.
    products = map(ast.literal_eval, gzip.open(args.meta, "rt"))
    category = {p["asin"]: p["categories"][-1][-1] for p in products if p.get("categories")}
    users = defaultdict(list)
    for review in map(json.loads, gzip.open(args.reviews, "rt")):
        users[review["reviewerID"]].append((review["unixReviewTime"], review["asin"]))
    items, rng = sorted({item for own in users.values() for _, item in own}), random.Random(0)

    args.output.mkdir(parents=True, exist_ok=True)
    for split, wanted in (("train", slice(1, -1)), ("test", slice(-1, None))):
        with pq.ParquetWriter(args.output / f"{split}.parquet", SCHEMA) as writer:
            rows = []
            for user, reviews in users.items():
                own = [item for _, item in sorted(reviews, key=lambda review: review[0])]
                for at in range(len(own))[wanted] if 1 < len(set(own)) < len(items) else []:
                    while (negative := rng.choice(items)) in own:
                        pass
                    history = own[max(at - MAX_HISTORY, 0) : at]
                    shared = history, [category.get(item) for item in history]
                    for item, label in ((own[at], True), (negative, False)):
                        values = user, item, category.get(item), *shared, label
                        rows.append(dict(zip(SCHEMA.names, values)))
                if len(rows) >= ROW_GROUP:
                    writer.write(pa.Table.from_pylist(rows, SCHEMA))
                    rows = []
            writer.write(pa.Table.from_pylist(rows, SCHEMA))


if __name__ == "__main__":
    main()
