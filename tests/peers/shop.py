"""A seeded shop: a log of ids, its side tables, and the same joined by DuckDB."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from programs import succeed

DAY = 86_400
START = 1_700_000_000

LOOKUPS = """
[lookups.items]
path = "items.parquet"
key = "id"
on = "item"

[lookups.brands]
path = "brands.parquet"
key = "brand"

[lookups.stock]
path = "stock.parquet"
key = ["store", "item"]
zero_if_absent = "units"

[lookups.prices]
path = "prices.parquet"
key = "item"
valid_from = "since"
time = "time"

[elapsed]
age = { from = "launched", to = "time", unit = "days" }
"""

MODEL = """
name = "shop"

[data]
train = "log.parquet"
batch_size = 256

[sparse]
user = { dim = 4 }
item = { dim = 4 }
category = { dim = 4 }
tags = { dim = 4, separator = "|" }
sizes = { dim = 4 }
country = { dim = 4 }
hist_item = { share = "item", pool = "none", max_length = 6 }
hist_category = { share = "category", pool = "none", max_length = 6 }
user_x_category = { dim = 4, cross = ["user", "category"] }
units = { dim = 4, boundaries = [0, 1, 5] }

[dense]
price = { scale = 0.01 }
age = { scale = 0.01, default = -1 }
shape = {}

[layers.interest]
type = "din_attention"
query = ["item", "category"]
keys = ["hist_item", "hist_category"]
units = [8]

[layers.logit]
type = "mlp"
inputs = [
  "user", "item", "category", "tags", "sizes", "country", "user_x_category", "units", "price",
  "age", "shape", "interest",
]
units = [16]
output_units = 1

[tasks.click]
"""

JOIN = """
with numbered as (select *, row_number() over () as place from 'log.parquet'),
histories as (
  select place, list(category order by position) as hist_category
  from (select place, unnest(hist_item) as seen, generate_subscripts(hist_item, 1) as position
        from numbered)
  left join 'items.parquet' on id = seen::varchar
  group by place
)
select log.* exclude place, category, tags, sizes, shape, country, price, hist_category,
  coalesce(units, 0) as units, (log.time - epoch(launched)) / 86400 as age
from numbered log
left join 'items.parquet' items on items.id = log.item::bigint::varchar
left join 'brands.parquet' brands on brands.brand = items.brand
left join 'stock.parquet' stock on stock.store = log.store and stock.item = log.item
asof left join 'prices.parquet' prices on prices.item = log.item and log.time >= epoch(since)
left join histories using (place)
order by place
"""


def with_nulls(random, values, share=0.05):
    return pa.array(values, mask=random.random(len(values)) < share)


def write_tables(folder, random):
    """Of the log's 300 items, every tenth is in no table."""
    items = np.array([item for item in range(300) if item % 10])
    count = len(items)
    columns = {
        "id": items.astype(str),
        "category": with_nulls(random, [f"c{item % 13}" for item in items]).dictionary_encode(),
        "tags": ["|".join(f"t{tag}" for tag in range(item % 4)) for item in items],
        "sizes": [None if item % 7 == 0 else list(range(item % 3)) for item in items],
        "shape": pa.array([[item / 300, 1.0] for item in items], pa.list_(pa.float32())),
        "brand": [f"b{item % 17}" for item in items],
        "launched": with_nulls(
            random, (START - random.integers(0, 90 * DAY, count)).astype("M8[s]")
        ),
        "secret": ["never read"] * count,
    }
    pq.write_table(pa.table(columns), folder / "items.parquet")
    brands = {"brand": [f"b{n}" for n in range(16)], "country": list("abcd" * 4)}
    pq.write_table(pa.table(brands), folder / "brands.parquet")
    stock = [
        {"store": store, "item": int(item), "units": int(item) % 9}
        for store in ("north", "south")
        for item in random.choice(items, 150, replace=False)
    ]
    pq.write_table(pa.Table.from_pylist(stock), folder / "stock.parquet")
    days = [random.choice(20, 3, replace=False) for _ in items]
    prices = {
        "item": np.repeat(items, 3).astype(np.int32),
        "since": (START + np.concatenate(days) * DAY).astype("M8[s]"),
        "price": random.integers(1, 200, 3 * count).astype(float),
    }
    pq.write_table(pa.table(prices), folder / "prices.parquet")


def write_shop(folder, rows=3000, request_rows=1):
    """Times are whole days, so that many rows fall exactly on a price's start."""
    random = np.random.default_rng(1)
    write_tables(folder, random)
    requests = rows // request_rows
    lengths = random.integers(0, 9, requests)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    histories = pa.ListArray.from_arrays(offsets, random.integers(0, 300, offsets[-1]))
    request = np.repeat(np.arange(requests), request_rows)
    items = random.integers(0, 300, rows)
    log = {
        "request": request,
        "user": random.integers(0, 50, requests)[request],
        "store": random.choice(["north", "south", "west"], requests)[request],
        "time": (START + random.integers(0, 25, requests) * DAY)[request],
        "hist_item": histories.take(request),
        "item": with_nulls(random, items.astype(float), 0.02),
        "label": random.random(rows) < 0.2 + 0.04 * (items % 13),
    }
    pq.write_table(pa.table(log), folder / "log.parquet")
    with duckdb.connect(config={"file_search_path": str(folder)}) as database:
        pq.write_table(database.sql(JOIN).to_arrow_table(), folder / "joined.parquet")
    (folder / "ids.toml").write_text(MODEL + LOOKUPS)
    (folder / "joined.toml").write_text(MODEL.replace("log.parquet", "joined.parquet"))


def weights(run):
    """The checksums of the files of the checkpoint that a run stands for."""
    last = json.loads((run / "summary.json").read_text())["checkpoint"]
    files = json.loads((run / last / "manifest.json").read_text())["files"]
    return [file["xxh3"] for file in files if file["kind"] == "rows"]


def scores(folder, checkpoint, data, *flags, **variables):
    words = ["predict", f"--checkpoint={checkpoint}", f"--data={data}", "--output=scores.parquet"]
    succeed(folder, "xdl", *words, *flags, **variables)
    return pq.read_table(folder / "scores.parquet")["click"].to_pylist()


def replace(path, table):
    """Writes a table as a careful job does: under another name, and then renamed."""
    pq.write_table(table, path.with_name(".next"))
    path.with_name(".next").rename(path)
