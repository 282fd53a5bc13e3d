"""The counters of `xdl sequences` against DuckDB, its latest state, and the update of that."""

import fcntl
import io
import json
import shutil
import subprocess
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import random_logs
from minio_server import minio_server
from programs import BIN, run, succeed
from random_logs import DAY, START
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

ROLES = ["--by=user", "--time=time", "--columns=item,price,shop", "--max-length=4"]
COUNTS = [*ROLES, "--counts", "--when=liked"]
HOUR = 3600
# How each kind of clock writes seconds since 1970. Each keeps whole hours apart, except the dates.
CLOCKS = {
    "seconds": lambda seconds: seconds,
    "milliseconds": lambda seconds: pc.multiply(seconds, 1000),
    "timestamps": lambda seconds: seconds.cast(pa.timestamp("s")).cast(pa.timestamp("us", "UTC")),
    "text": lambda seconds: seconds.cast(pa.timestamp("s")).cast(pa.string()),
    "dates": lambda seconds: seconds.cast(pa.timestamp("s")).cast(pa.date32()),
    "floats": lambda seconds: pc.divide(pc.subtract(seconds, START).cast(pa.float64()), 4.0),
}


def make_log(seed, clock="seconds", rows=12_000, days=(0, 90)):
    """Unsorted, with many ties, missing values, and one item that has a third of the rows."""
    random = np.random.default_rng(seed)

    def with_nulls(values):
        return pa.array(values, mask=random.random(rows) < 0.03)

    step = 24 if clock == "dates" else 3
    hours = random.integers(24 * days[0], 24 * days[1], rows) // step * step
    seconds = with_nulls(START // DAY * DAY + HOUR * hours)
    users = (random.zipf(1.2, rows) % 300).astype(float)
    users[random.random(rows) < 0.05] = np.nan
    columns = {
        "line": seed * 10**6 + np.arange(rows),
        "user": users,
        "item": with_nulls([f"i{item}" for item in random.zipf(1.4, rows) % 400]),
        "shop": with_nulls(random.integers(0, 5, rows).astype(np.int16)),
        "price": random.integers(1, 50, rows) / 4,
        "liked": with_nulls(random.random(rows) < 0.4),
        "seconds": seconds,
        "time": CLOCKS[clock](seconds),
    }
    return pa.table(columns)


def sequences(folder, log, *flags, name="log.parquet"):
    """Returns what was logged."""
    pq.write_table(log, folder / name)
    done = run(folder, "xdl", "sequences", name, *flags)
    assert done.returncode == 0, done.stderr
    return done.stderr


def rows_of(folder, log, *flags, output="out"):
    sequences(folder, log, *flags, f"--output={output}")
    return pq.read_table(folder / output)


def query(text, **tables):
    database = duckdb.connect(config={"threads": 1})
    for name, table in tables.items():
        database.register(name, table)
    return pa.table(database.sql(text).arrow())


def reference(log, rows, window):
    """The counters of `rows` by their definition. A time is given as its column `seconds`."""
    rows = rows.append_column("place", pa.array(np.arange(len(rows))))
    earlier = "e.user = r.user and not isnan(e.user) and e.seconds < r.seconds"
    parts = {name: f"{earlier} and e.{name} = r.{name}" for name in ("item", "shop", "user")}
    columns = {}
    for name, condition in parts.items():
        found = query(
            f"""select count(e.line) count_{name}, max(e.seconds) last_time_{name},
                       count(e.line) filter (e.liked) count_{name}_liked,
                       max(e.seconds) filter (e.liked) last_time_{name}_liked
                from rows r left join log e on {condition} group by place order by place""",
            log=log,
            rows=rows,
        )
        columns |= found.to_pydict()
    found = query(
        f"""with times as (select distinct seconds from log where seconds is not null),
            anchored as (select r.*, t.seconds anchor
                         from rows r asof left join times t on t.seconds < r.seconds)
            select count(e.line) popularity_item,
                   count(e.line) filter (e.liked) popularity_item_liked
            from anchored r left join log e on e.item = r.item and r.seconds is not null
                 and e.seconds <= anchor and e.seconds > anchor - {window}
            group by place order by place""",
        log=log,
        rows=rows,
    )
    return columns | found.to_pydict()


def check(rows, want, clock="seconds"):
    for name, values in want.items():
        if name.startswith("last_time"):
            assert rows[name].type == rows["time"].type
            values = CLOCKS[clock](pa.array(values, pa.int64())).to_pylist()
        else:
            assert rows[name].type == pa.int32()
        assert rows[name].to_pylist() == values, name


@pytest.mark.parametrize(
    "clock, flags, window",
    [
        ("seconds", [], 28 * DAY),
        ("seconds", ["--memory-mib=1", f"--recent={6 * HOUR}"], 6 * HOUR),
        ("milliseconds", ["--memory-mib=1", "--recent=12h"], 12 * HOUR),
        ("timestamps", ["--memory-mib=1", "--recent=all"], 1000 * DAY),
        ("text", ["--memory-mib=1"], 28 * DAY),
        ("dates", ["--memory-mib=1", "--recent=1d"], DAY),
        ("floats", ["--memory-mib=1"], 1000 * DAY),
        ("floats", ["--recent=2700.25"], 3 * HOUR + 1),
    ],
)
def test_counters_are_those_of_duckdb(tmp_path, clock, flags, window):
    log = make_log(1, clock, rows=6000)
    rows = rows_of(tmp_path, log, *COUNTS, *flags)
    want = reference(log, log, window)
    histories = ["hist_item", "hist_price", "hist_shop"]
    assert sorted(rows.column_names) == sorted([*log.column_names, *histories, *want])
    check(rows, want, clock)


def test_without_when_there_are_no_columns_for_it_and_all_else_is_the_same(tmp_path):
    log = make_log(2, rows=4000)
    plain = rows_of(tmp_path, log, *ROLES, output="plain")
    rows = rows_of(tmp_path, log, *ROLES, "--counts")
    want = {name: own for name, own in reference(log, log, 28 * DAY).items() if "liked" not in name}
    check(rows, want)
    assert rows.drop_columns(list(want)).drop_columns("user") == plain.drop_columns("user")


def test_one_fraction_outside_the_sample_leaves_a_column_uncounted(tmp_path):
    rows = 140_000
    size = np.arange(rows) % 5.0
    size[8500] = 0.5
    log = {"user": np.arange(rows) % 999, "time": np.arange(rows), "item": size // 1, "size": size}
    flags = [*ROLES[:2], "--columns=item,size,time,user", "--max-length=1", "--counts"]
    said = sequences(tmp_path, pa.table(log), *flags, "--output=out")
    assert '"size" does not hold ids' in said and '"time" is the time' in said
    names = pq.read_schema(tmp_path / "out/train.parquet").names
    assert [name for name in names if name.startswith("count")] == ["count_user", "count_item"]


def test_a_negative_has_the_counters_of_its_own_values_without_its_donor(tmp_path):
    log = make_log(3, rows=4000)
    log = log.append_column("donor", log["line"])
    flags = ["--negatives=2", "--item-columns=donor,shop", "--context-columns=seconds,liked"]
    rows = rows_of(tmp_path, log, *COUNTS, *flags, "--memory-mib=1", "--recent=2d")
    want = reference(log, rows, 2 * DAY)
    events = {event["line"]: event for event in log.to_pylist()}
    times = np.unique(log["seconds"].drop_null())
    left_out = 0
    for place, row in enumerate(rows.select(["seconds", "item", "donor"]).to_pylist()):
        donor = events[row["donor"]]
        if None in (*row.values(), donor["seconds"]) or donor["seconds"] >= row["seconds"]:
            continue
        if donor["seconds"] > times[times < row["seconds"]][-1] - 2 * DAY:
            want["popularity_item"][place] -= 1
            want["popularity_item_liked"][place] -= bool(donor["liked"])
            left_out += 1
    assert len(rows) > 2.9 * len(log) and left_out > 1000
    check(rows, want)


@pytest.mark.parametrize("flag", ["--blank-columns=shop", "--context-columns=shop"])
def test_a_kept_column_has_the_events_counters_and_a_blank_one_those_of_a_null(tmp_path, flag):
    log = make_log(4, rows=3000)
    rows = rows_of(tmp_path, log, *COUNTS, "--negatives=1", "--context-columns=seconds", flag)
    want = {name: own for name, own in reference(log, rows, DAY).items() if "popular" not in name}
    assert any(want["count_shop"]) == ("context" in flag)
    check(rows, want)


def rare_items(seed):
    return random_logs.Shop(seed, items=20_000, skew=0.3).log()


def dates_only(seed):
    shop = random_logs.Shop(seed, items=5000, skew=0.5)
    shop.time = shop.time // DAY * DAY
    return shop.log()


@pytest.mark.parametrize(
    "make, flags",
    [
        *((make, []) for make in [*random_logs.LOGS, rare_items, dates_only]),
        (rare_items, ["--recent=12h"]),
        (rare_items, ["--recent=all", "--memory-mib=1"]),
        (dates_only, ["--recent=1d", "--memory-mib=1"]),
        (random_logs.single_events, ["--recent=3h", "--memory-mib=1"]),
        (random_logs.drift, ["--recent=1d", "--memory-mib=1"]),
    ],
)
def test_counters_do_not_tell_random_picks_from_their_negatives(tmp_path, make, flags):
    log = make(0)[0]
    log = log.append_column("chosen", pa.array(np.random.default_rng(0).random(len(log)) < 0.5))
    own = ["--columns=item", "--counts", "--when=chosen", "--negatives=1"]
    split = START + 70 * DAY
    rows = rows_of(tmp_path, log, *ROLES[:2], *own, *flags, f"--test-from={split}")
    times = rows["time"].to_numpy()
    features = []
    for name in rows.column_names:
        if name.startswith(("count_", "popularity_")):
            features.append(rows[name].to_numpy())
        elif name.startswith("last_time_"):
            features.append(times - rows[name].fill_null(0).to_numpy())
    assert len(features) == 10
    inputs, labels, is_test = np.stack(features, 1), rows["label"].to_numpy(), times >= split
    trees = HistGradientBoostingClassifier(max_iter=30, early_stopping=False, random_state=0)
    with threadpool_limits(1):
        trees.fit(inputs[~is_test], labels[~is_test])
        auc = roc_auc_score(labels[is_test], trees.predict_proba(inputs[is_test])[:, 1])
    assert auc == pytest.approx(0.5, abs=0.02)


def added(rows):
    prefixes = ("line", "hist_", "count_", "last_time_", "popularity_")
    return rows.select([name for name in rows.column_names if name.startswith(prefixes)])


def test_no_row_changes_with_the_future_or_with_the_other_rows_of_its_moment(tmp_path):
    log = make_log(5)
    now = START // DAY * DAY + 45 * DAY
    past = log.filter(pc.field("seconds") < now)
    present = log.filter(pc.field("seconds") == now).slice(0, 5)
    future = log.filter(pc.field("seconds") > now)
    for name in ("user", "item", "time"):
        shuffled = future[name].take(np.random.default_rng(len(name)).permutation(len(future)))
        future = future.set_column(future.column_names.index(name), name, shuffled[::-1])
    altered = pa.concat_tables([future, make_log(6, days=(45, 200)), past, present])
    known = pc.field("line").isin(pa.concat_tables([past, present])["line"].combine_chunks())
    before = added(rows_of(tmp_path, log, *COUNTS)).filter(known)
    after = added(rows_of(tmp_path, altered, *COUNTS, "--memory-mib=1", output="b")).filter(known)
    assert len(present) == 5 and before.sort_by("line") == after.sort_by("line")


def state_of(folder):
    """`state.json`, and each Parquet file's types and rows, in an order of their own."""
    latest = folder / "_latest"
    state = {"state.json": json.loads((latest / "state.json").read_text())}
    for path in latest.glob("*.parquet"):
        table = pq.ParquetFile(path).read()
        state[path.name] = (table.schema.types, sorted(map(str, table.to_pylist())))
    return state


@pytest.mark.parametrize(
    "clock, flags",
    [("seconds", ROLES), ("text", [*COUNTS, "--memory-mib=1"]), ("floats", COUNTS)],
)
def test_a_lookup_in_the_latest_state_gives_what_a_later_row_would_get(tmp_path, clock, flags):
    log = make_log(7, clock)
    probes = make_log(8, clock, rows=2000)
    later = CLOCKS[clock](pa.array([START + 400 * DAY] * len(probes)))
    probes = probes.set_column(probes.column_names.index("time"), "time", later)
    want = rows_of(tmp_path, pa.concat_tables([log, probes]), *flags, output="all")[len(log) :]
    sequences(tmp_path, log, *flags, "--output=out")

    state = state_of(tmp_path / "out")["state.json"]
    assert (state["format"], state["by"], state["max_length"]) == (1, "user", 4)
    names = ["users", "counts_0", "counts_2", "items"] if state["counts"] else ["users"]
    assert [table["name"] for table in state["tables"]] == [f"latest_{name}" for name in names]
    columns = [name for table in state["tables"] for name in table["columns"]]
    assert want.column_names == log.column_names + columns
    end = pc.max(log["time"]).as_py()
    for described in state["tables"]:
        table = pq.read_table(tmp_path / "out/_latest" / described["file"])
        key = described["key"]
        assert table.column_names == [*key, *described["columns"], "as_of"]
        assert all(table[name].type == log[name].type for name in key)
        newest = query(
            f"select {', '.join(key)}, arg_max(time, seconds) as_of from log group by all", log=log
        )
        newest = {tuple(row[name] for name in key): row["as_of"] for row in newest.to_pylist()}
        for row in table.to_pylist():
            is_of_all = key == ["item"]
            own = tuple(row[name] for name in key)
            assert row["as_of"] == (end if is_of_all else newest[own])
        found = {tuple(row[name] for name in key): row for row in table.to_pylist()}
        assert len(found) == len(table) and not any(None in own for own in found)
        absent = {name: [] if "hist" in name else None for name in described["columns"]}
        absent |= dict.fromkeys(described["counts"], 0)
        for probe in want.to_pylist():
            row = found.get(tuple(probe[name] for name in key), absent)
            assert all(row[name] == probe[name] for name in absent)


@pytest.mark.parametrize(
    "clock, flags",
    [
        ("seconds", ROLES),
        ("seconds", [*ROLES, "--counts", "--recent=3d"]),
        ("text", COUNTS),
        ("dates", [*COUNTS, "--recent=2d"]),
        ("timestamps", [*COUNTS, "--recent=all"]),
        ("floats", COUNTS),
    ],
)
def test_updates_equal_one_run_over_the_whole_log(tmp_path, clock, flags):
    spans = [(0, 40), (40, 41), (41, 43), (90, 91)]
    days = [make_log(at, clock, 8000 // (1 + 3 * at), span) for at, span in enumerate(spans)]
    sequences(tmp_path, days[0], *flags, "--output=out")
    for at, day in enumerate(days[1:], 1):
        whole = rows_of(tmp_path, pa.concat_tables(days[: at + 1]), *flags, output=f"whole{at}")
        if at == 2:
            sequences(tmp_path, day, "--update=out", *flags)
        else:
            rows = rows_of(tmp_path, day, "--update=out", "--memory-mib=1", output=f"day{at}")
            assert rows.drop_columns("user") == whole[-len(day) :].drop_columns("user")
        assert state_of(tmp_path / "out") == state_of(tmp_path / f"whole{at}")
    assert not (tmp_path / "out/_latest/_next").exists()


def test_an_update_draws_negatives_and_splits_as_its_flags_say(tmp_path):
    old, day = make_log(1, rows=4000), make_log(2, rows=2000, days=(90, 94))
    sequences(tmp_path, old, *COUNTS, "--output=out")
    split = START // DAY * DAY + 93 * DAY
    flags = ["--negatives=2", "--context-columns=seconds", f"--test-from={split}"]
    rows = rows_of(tmp_path, day, "--update=out", *flags, "--item-columns=shop", output="day")
    assert pc.min(pq.read_table(tmp_path / "day/test.parquet")["time"]).as_py() == split
    log = pa.concat_tables([old, day])
    want = reference(log, rows, 28 * DAY)
    donors = np.array(want.pop("popularity_item")) - rows["popularity_item"].to_numpy()
    assert set(donors[rows["label"].to_numpy() == 1]) == {0} and set(donors) == {0, 1}
    del want["popularity_item_liked"]
    check(rows, want)
    sequences(tmp_path, log, *COUNTS, "--output=whole")
    assert state_of(tmp_path / "out") == state_of(tmp_path / "whole")


def small_log(users, items, times):
    return pa.table({"user": users, "item": items, "time": times})


SMALL = ["--by=user", "--time=time", "--columns=item", "--counts"]


@pytest.mark.parametrize("old_ids", [[7, 8], [7.0, 8.0], ["7", "8"]])
@pytest.mark.parametrize("new_ids", [[7, None], [7.0, np.nan], ["7", None]])
def test_a_day_of_other_types_matches_by_the_id_rule(tmp_path, old_ids, new_ids):
    old_times = pa.array([1000 * START] * 2, pa.timestamp("ms"))
    new_times = pa.array([10**9 * (START + 1)] * 2, pa.timestamp("ns"))
    sequences(tmp_path, small_log(old_ids, old_ids, old_times), *SMALL, "--output=out")
    row = rows_of(tmp_path, small_log(new_ids, new_ids, new_times), "--update=out", output="day")
    row = row.to_pylist()[0]
    assert (row["count_item"], row["popularity_item"]) == (1, 1)
    assert row["hist_item"] == [row["item"]] and row["last_time_item"] == old_times[0].as_py()
    counts = pq.read_table(tmp_path / "out/_latest/counts_0.parquet").to_pylist()
    assert {int(row["user"]): row["count_item"] for row in counts} == {7: 2, 8: 1}


@pytest.mark.parametrize(
    "id_type, time_type",
    [
        (pa.uint64(), pa.timestamp("s")),
        (pa.decimal128(9, 2), pa.decimal128(12, 3)),
        (pa.float32(), pa.timestamp("ns", "Europe/Paris")),
        (pa.bool_(), pa.uint16()),
        (pa.date32(), pa.float32()),
        (pa.large_string(), pa.large_string()),
        (pa.string_view(), pa.string_view()),
        (pa.binary(), pa.date32()),
        (pa.dictionary(pa.int8(), pa.string()), pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_the_state_keeps_any_type_of_id_and_time(tmp_path, id_type, time_type):
    def typed(numbers, kind):
        values = pa.array(numbers, pa.int64() if pa.types.is_timestamp(kind) else pa.int32())
        if pa.types.is_decimal(kind) or not pa.types.is_primitive(kind):
            values = values.cast(pa.string())
        return values.cast(kind)

    def day(first):
        times = typed([first, first + 1, first + 1, None], time_type)
        return small_log(typed([0, 1, None, 1], id_type), typed([1, 1, 0, None], id_type), times)

    sequences(tmp_path, day(1), *SMALL, "--output=out")
    rows = rows_of(tmp_path, day(3), "--update=out", output="day")
    whole = rows_of(tmp_path, pa.concat_tables([day(1), day(3)]), *SMALL, output="whole")
    assert rows == whole[4:] and rows["popularity_item"].to_pylist() == [2, 3, 1, 0]
    assert state_of(tmp_path / "out") == state_of(tmp_path / "whole")


def test_tables_without_rows_can_be_updated(tmp_path):
    nobody = pa.array([None], pa.int64())
    sequences(tmp_path, small_log(nobody, nobody, [1]), *SMALL, "--output=out")
    assert state_of(tmp_path / "out")["users.parquet"][1] == []
    sequences(tmp_path, small_log([1], [2], [3]), "--update=out")
    sequences(tmp_path, small_log([None, 1], [None, 2], [1, 3]), *SMALL, "--output=whole")
    assert state_of(tmp_path / "out") == state_of(tmp_path / "whole")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "day, flags, says",
    [
        (small_log([1], [2], [START]), [], "would be counted twice"),
        (small_log([1, 1], [2, 2], [START + 9, START - 1]), [], "would be counted twice"),
        (small_log([1], [2.5], [START + 1]), [], "not an id"),
        (small_log([1], [2], [1000 * START]), [], "in another unit"),
        (small_log([1], [2], pa.array([START + 1], pa.timestamp("s"))), [], "cannot go on"),
        (small_log([1], [2], [START + 1]).drop_columns("item"), [], 'no column "item"'),
        (small_log([1], [2], [START + 1])[:0], [], "no rows"),
        (small_log([1], [2], [START + 1]), ["--by=item"], "made with --by user"),
        (small_log([1], [2], [START + 1]), ["--when=item"], "made without --when"),
        (small_log([1], [2], [START + 1]), ["--max-length=3"], "made with --max-length 50"),
        (small_log([1], [2], [START + 1]), ["--recent=1d"], "made with --recent 28d"),
        (small_log([1], [2], [START + 1]), ["--negatives=1"], "--output"),
        (small_log([1], [2], [START + 1]), ["--output=out"], "is not empty"),
    ],
)
def test_an_update_that_does_not_fit_is_refused_and_changes_nothing(tmp_path, day, flags, says):
    sequences(tmp_path, small_log([1], [2], [START]), *SMALL, "--output=out")
    before = contents(tmp_path / "out")
    pq.write_table(day, tmp_path / "day.parquet")
    done = run(tmp_path, "xdl", "sequences", "day.parquet", "--update=out", *flags)
    assert done.returncode != 0 and says in done.stderr, done.stderr
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("flags", [[], ["--counts"], ["--counts", "--recent=none"]])
def test_a_log_with_a_clock_for_each_user_is_updated_user_by_user(tmp_path, flags):
    random = np.random.default_rng(3)
    orders = random.integers(2, 30, 200)
    users = np.repeat(np.arange(200), 3 * orders)
    numbers = np.concatenate([np.repeat(np.arange(count), 3) for count in orders])
    log = small_log(users, random.integers(0, 40, len(users)), numbers)
    is_new = (numbers == orders[users] - 1) & (orders[users] < 20)
    old, day = log.filter(~is_new), log.filter(is_new)
    flags = [*SMALL[:3], *flags]

    whole = rows_of(tmp_path, pa.concat_tables([old, day]), *flags, output="whole")
    sequences(tmp_path, old, *flags, "--output=out")
    shutil.copytree(tmp_path / "out/_latest", tmp_path / "before")
    assert rows_of(tmp_path, day, "--update=out", output="day") == whole[len(old) :]
    assert state_of(tmp_path / "out") == state_of(tmp_path / "whole")
    assert "popularity_item" not in whole.column_names

    again = run(tmp_path, "xdl", "sequences", "log.parquet", "--update=out")
    assert again.returncode == 1 and "would be counted twice" in again.stderr
    assert state_of(tmp_path / "out") == state_of(tmp_path / "whole")
    # The newest time of all has not changed, and the earlier table is found out all the same.
    shutil.copy(tmp_path / "before/users.parquet", tmp_path / "out/_latest")
    again = run(tmp_path, "xdl", "sequences", "log.parquet", "--update=out")
    assert "users.parquet is of another time" in again.stderr


@pytest.mark.parametrize(
    "user, item, says",
    [
        ("u{}", "sku-{}", None),
        ("v{}", "mkt-{}", None),
        ("U{}", "sku-{}", '"U80" in "user"'),
        ("{}", "sku-{}", '"80" in "user"'),
        ("u{}", "sku-{:05}", '"sku-00080" in "item"'),
    ],
)
def test_an_update_takes_new_ids_and_refuses_ids_that_are_spelt_anew(tmp_path, user, item, says):
    def day(numbers, user, item):
        users, items = ([form.format(own) for own in numbers] for form in (user, item))
        return small_log(users, items, [START + numbers[0]] * len(numbers))

    sequences(tmp_path, day(range(100), "u{}", "sku-{}"), *SMALL, "--output=out")
    before = contents(tmp_path / "out")
    pq.write_table(day(range(80, 120), user, item), tmp_path / "day.parquet")
    done = run(tmp_path, "xdl", "sequences", "day.parquet", "--update=out")
    if says is None:
        users = pq.read_metadata(tmp_path / "out/_latest/users.parquet").num_rows
        assert users == (120 if user == "u{}" else 140)
    else:
        assert done.returncode == 1 and says in done.stderr, done.stderr
        assert contents(tmp_path / "out") == before


def test_seconds_among_milliseconds_are_refused(tmp_path):
    times = [1000 * START, START + 5, 1000 * (START + 9), 0]
    pq.write_table(small_log([1] * 4, [2] * 4, times), tmp_path / "log.parquet")
    done = run(tmp_path, "xdl", "sequences", "log.parquet", *SMALL, "--output=out")
    assert done.returncode == 1 and f'{START + 5} in column "time" is in another' in done.stderr


def test_a_few_times_long_after_all_others_are_refused(tmp_path):
    far = 4_070_908_800  # 2099
    times = [START + own for own in range(50)]
    sequences(tmp_path, small_log(range(50), range(50), times), *SMALL, "--output=out")
    before = contents(tmp_path / "out")
    later = [own + DAY for own in times]
    for day, flags, strays in [
        ([*later, far], [*SMALL, "--output=other"], 1),
        ([*later, far], ["--update=out"], 1),
        ([*later, START + 240 * DAY], ["--update=out"], 1),
        ([far] * 20, ["--update=out"], 20),
    ]:
        pq.write_table(small_log(range(len(day)), range(len(day)), day), tmp_path / "day.parquet")
        done = run(tmp_path, "xdl", "sequences", "day.parquet", *flags)
        says = f"{strays} row(s) are dated long after all others, up to {day[-1]}"
        assert done.returncode == 1 and says in done.stderr, done.stderr
    assert contents(tmp_path / "out") == before
    # A simulated log may well lie in the future.
    simulated = small_log(range(50), range(50), [far + own for own in range(50)])
    assert len(rows_of(tmp_path, simulated, *SMALL, output="simulated")) == 50


@pytest.mark.parametrize("flags", [[], ["--counts"]])
def test_an_updates_negatives_avoid_what_their_users_had_on_earlier_days(tmp_path, flags):
    random = np.random.default_rng(5)
    items = np.array([random.permutation(100)[:31] for _ in range(400)])
    users, days = np.indices(items.shape)
    log = small_log(users.ravel(), items.ravel(), START + DAY * days.ravel())
    is_last = days.ravel() == 30
    sequences(tmp_path, log.filter(~is_last), *SMALL[:3], *flags, "--output=out")
    rows = rows_of(tmp_path, log.filter(is_last), "--update=out", "--negatives=2", output="day")
    assert len(rows) == 1200
    assert not any(row["item"] in row["hist_item"] for row in rows.to_pylist())


def test_an_updates_negatives_hold_what_the_first_runs_did(tmp_path):
    def day(number):
        """Left to itself, xdl would give `brand` to the item and keep `device`."""
        users, items = np.random.default_rng(number).integers(0, 50, (2, 500))
        log = small_log(users, items, START + number * DAY + np.arange(500))
        columns = {"brand": items % 7, "device": users % 3, "note": users % 5}
        return pa.table(log.to_pydict() | columns)

    flags = ["--negatives=1", "--context-columns=brand", "--item-columns=device"]
    sequences(tmp_path, day(0), *SMALL, *flags, "--blank-columns=note", "--output=out")
    sequences(tmp_path, day(1), "--update=out")
    said = sequences(tmp_path, day(2), "--update=out", "--negatives=1", "--output=day")
    assert "takes item, device from another event, and keeps user, time, brand" in said
    rows = pq.read_table(tmp_path / "day")
    assert rows["note"].null_count == len(rows) == 1000
    assert rows["brand"].to_pylist()[::2] == rows["brand"].to_pylist()[1::2]


def test_a_state_that_is_newer_mixed_missing_or_locked_is_refused(tmp_path):
    sequences(tmp_path, small_log([1], [2], [1]), *SMALL, "--output=out")
    sequences(tmp_path, small_log([1], [2], [2]), *SMALL, "--output=other")
    pq.write_table(small_log([1], [2], [3]), tmp_path / "day.parquet")
    latest = tmp_path / "out/_latest"

    def refusal():
        done = run(tmp_path, "xdl", "sequences", "day.parquet", "--update=out")
        assert done.returncode != 0
        return done.stderr

    with open(latest / ".lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another `xdl sequences` is writing" in refusal()
    shutil.copy(tmp_path / "other/_latest/items.parquet", latest)
    assert "items.parquet is of another time" in refusal()
    (latest / "state.json").write_text('{"format": 2}')
    assert "has format 2" in refusal()
    shutil.rmtree(latest)
    assert "there is no out/_latest/state.json" in refusal()


@pytest.mark.parametrize(
    "extra, flags, says",
    [
        ("count_item", ["--counts"], '"count_item" already'),
        ("popularity_item", ["--counts"], '"popularity_item" already'),
        ("as_of", ["--counts", "--columns=as_of"], '"as_of" cannot be'),
        ("item_user", ["--counts", "--columns=item_user", "--when=user"], "two columns"),
        ("other", ["--counts", "--negatives=1", "--label=count_user"], "--label"),
        ("other", ["--recent=3"], "add --counts"),
        ("other", ["--counts", "--recent=28d"], "in the column's own unit"),
        ("other", ["--counts", "--recent=0"], "--recent"),
    ],
)
def test_a_name_or_a_window_that_cannot_be_is_refused(tmp_path, extra, flags, says):
    log = small_log([1, 2], [3, 4], [5, 6]).append_column(extra, [[7, 8]])
    pq.write_table(log, tmp_path / "log.parquet")
    done = run(tmp_path, "xdl", "sequences", "log.parquet", *SMALL[:3], *flags, "--output=out")
    assert done.returncode == 2 and says in done.stderr, done.stderr
    assert not list(tmp_path.glob("out/*"))


def two_days(folder):
    """Leaves the state `old`, the log `day.parquet`, and the state `whole` that should follow."""
    old, day = make_log(1, rows=300), make_log(2, rows=100, days=(90, 91))
    sequences(folder, pa.concat_tables([old, day]), *COUNTS, "--output=whole")
    sequences(folder, old, *COUNTS, "--output=old")
    pq.write_table(day, folder / "day.parquet")


def test_an_update_that_fails_at_any_point_is_completed_by_the_same_command(tmp_path):
    library, source = tmp_path / "failing.so", Path(__file__).with_name("failing_storage.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    two_days(tmp_path)
    old, new = state_of(tmp_path / "old"), state_of(tmp_path / "whole")
    want = added(pq.read_table(tmp_path / "whole"))[-100:]
    stored, counter = tmp_path / "stored", tmp_path / "counter"
    command = ["sequences", "day.parquet", f"--update={stored}/out", f"--output={stored}/day"]
    outcomes = set()
    for number in range(1, 1000):
        shutil.rmtree(stored, ignore_errors=True)
        shutil.copytree(tmp_path / "old", stored / "out")
        counter.write_bytes(bytes(8))
        settings = {"LD_PRELOAD": library, "FAIL_FOLDER": stored, "FAIL_COUNTER": counter}
        variables = {key: str(value) for key, value in settings.items()}
        failed = run(tmp_path, "xdl", *command, **variables, FAIL_AT=str(number)).returncode != 0
        left = state_of(stored / "out")
        assert all(left[name] in (old[name], new[name]) for name in new)
        outcomes.add("old" if left == old else "new" if left == new else "mixed")
        if failed:
            again = run(tmp_path, "xdl", *command)
            assert again.returncode == 0 or left == new, again.stderr
        assert state_of(stored / "out") == new
        assert added(pq.read_table(stored / "day")) == want
        if int.from_bytes(counter.read_bytes(), "little") < number:
            break
    assert outcomes == {"old", "mixed", "new"} and number < 999


def test_of_several_updates_at_once_one_counts(tmp_path):
    two_days(tmp_path)
    command = [BIN / "xdl", "sequences", "day.parquet", "--update=old"]
    updates = [subprocess.Popen(command, cwd=tmp_path) for _ in range(4)]
    assert sorted(update.wait(60) != 0 for update in updates) == [False, True, True, True]
    assert state_of(tmp_path / "old") == state_of(tmp_path / "whole")


def test_a_state_in_a_bucket_is_updated(tmp_path):
    two_days(tmp_path)
    with minio_server() as minio:
        first = ["sequences", "log.parquet", *COUNTS, "--output=s3://lab/out"]
        succeed(tmp_path, "xdl", *first, **minio.variables)
        update = ["sequences", "day.parquet", "--update=s3://lab/out"]
        succeed(tmp_path, "xdl", *update, "--output=s3://lab/day", **minio.variables)
        assert "counted twice" in run(tmp_path, "xdl", *update, **minio.variables).stderr
        (tmp_path / "copy/_latest").mkdir(parents=True)
        for key in minio.keys("lab/out/_latest"):
            name = key.removeprefix("lab/out/_latest/")
            (tmp_path / "copy/_latest" / name).write_bytes(minio.get(key))
        rows = pq.read_table(io.BytesIO(minio.get("lab/day/train.parquet")))
    assert state_of(tmp_path / "copy") == state_of(tmp_path / "whole")
    assert added(rows) == added(pq.read_table(tmp_path / "whole"))[-100:]
