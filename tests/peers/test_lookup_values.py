"""Keys, times and weights in their other spellings, against values worked out here."""

import json
import shutil
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import ROOT, run, succeed
from serving import serving
from shop import scores

ROWS = 40


def model(sections, inputs="x"):
    return f"""
        name = "m"
        data.train = "log"
        layers.logit = {{ type = "mlp", inputs = {json.dumps(inputs)}, output_units = 1 }}
        tasks.click = {{}}
        {sections}
    """


def write(folder, name, **columns):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name)


def write_log(folder, name="log/rows.parquet", **columns):
    """Repeats each column's values."""
    places = {name: np.arange(ROWS) % len(values) for name, values in columns.items()}
    repeated = {name: pa.array(values).take(places[name]) for name, values in columns.items()}
    write(folder, name, label=np.arange(ROWS) % 3 == 0, **repeated)


def train(folder, text):
    (folder / "m.toml").write_text(text)
    return run(folder, "xdl-train", "--model=m.toml", "--output=run")


def kept(folder, text, column):
    done = train(folder, text)
    assert done.returncode == 0, done.stderr
    scores(folder, "run", "log", f"--keep={column}")
    return pq.read_table(folder / "scores.parquet")[column].to_pylist()


def seconds(day):
    return int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())


SPELLINGS = {
    "dates": lambda day: day,
    "text": lambda day: day.isoformat(),
    "digits": lambda day: int(f"{day:%Y%m%d}"),
    "digits of hours": lambda day: int(f"{day:%Y%m%d}00"),
    "seconds": seconds,
    "milliseconds": lambda day: seconds(day) * 1000,
    "float nanoseconds": lambda day: seconds(day) * 1e9,
}
AGE = """
    lookups.users = { path = "users.parquet", key = "user" }
    elapsed.x = { from = "born", to = "time", unit = "days" }
    dense.x = { scale = 0.0001 }
"""
PRICES = """
    lookups.prices = { path = "prices.parquet", key = "item", valid_from = "since", time = "time" }
    dense.x = {}
"""


@pytest.mark.parametrize("of_log", ["dates", "digits", "digits of hours", "seconds"])
@pytest.mark.parametrize("of_table", SPELLINGS)
def test_times_of_any_two_spellings_are_compared_as_dates(tmp_path, of_table, of_log):
    born = [date(1960, 5, 1), date(1968, 2, 29), date(1971, 1, 9), date(1990, 12, 31)]
    days = [date(2024, 1, 15), date(2024, 6, 1)] * 2
    write(tmp_path, "users.parquet", user=range(4), born=list(map(SPELLINGS[of_table], born)))
    since = map(SPELLINGS[of_table], [date(2024, 1, 1), date(2024, 6, 1)])
    write(tmp_path, "prices.parquet", item=[1, 1], since=list(since), price=[5, 9])
    write_log(tmp_path, user=range(4), item=[1], time=list(map(SPELLINGS[of_log], days)))
    both = model(AGE + PRICES.replace("dense.x", "dense.price"), ["x", "price"])
    assert kept(tmp_path, both, "x")[:4] == [(day - own).days for day, own in zip(days, born)]
    assert kept(tmp_path, both, "price")[:4] == [5, 9, 5, 9]


@pytest.mark.parametrize("of_log", ["dates", "milliseconds"])
def test_later_rows_may_spell_a_time_otherwise_or_are_refused(tmp_path, of_log):
    day = date(2024, 1, 15)
    write(tmp_path, "users.parquet", user=[0], born=[date(2024, 1, 5)])
    write_log(tmp_path, user=[0], time=[SPELLINGS[of_log](day)])
    assert kept(tmp_path, model(AGE), "x")[0] == 10
    for name in ["text", "digits", "seconds", "milliseconds"]:
        write(tmp_path, "later.parquet", user=[0], time=[SPELLINGS[name](day)])
        assert scores(tmp_path, "run", "later.parquet") == scores(tmp_path, "run", "log")[:1]
    write(tmp_path, "years.parquet", user=[0], born=[1980])
    flags = ["--checkpoint=run", "--data=log", "--lookup=users=years.parquet"]
    done = run(tmp_path, "xdl", "eval", *flags)
    assert done.returncode == 1 and "1980 is not a date" in done.stderr


def test_a_row_ends_at_its_valid_to(tmp_path):
    never = seconds(date(9999, 12, 31))
    start = 1_700_000_000
    periods = {"since": [start, start + 20, start], "until": [start + 10, never, None]}
    write(tmp_path, "prices.parquet", item=[1, 1, 2], x=[5, 6, 7], **periods)
    times = [start + offset for offset in (-1, 0, 9, 10, 19, 20, 999, 999)]
    write_log(tmp_path, item=[1] * 7 + [2], time=times)
    text = model(PRICES.replace('"since",', '"since", valid_to = "until",'))
    assert kept(tmp_path, text, "x")[:8] == [None, 5, 5, None, None, 6, 6, 7]


def sequences(folder, log, *flags):
    roles = ["--by=user", "--time=time", "--columns=item", "--counts"]
    succeed(folder, "xdl", "sequences", log, *roles, *flags, f"--output={log}-out")
    return pq.read_table(folder / f"{log}-out/train.parquet")


def test_a_window_of_popularity_spans_the_end_of_a_month_in_digits(tmp_path):
    days = [date.fromordinal(date(2024, 1, 20).toordinal() + day) for day in range(20)]
    write_log(
        tmp_path, "log/rows.parquet", user=[1], item=[1], time=list(map(SPELLINGS["digits"], days))
    )
    rows = sequences(tmp_path, "log", "--recent=7d", "--test-from=20240208")
    assert rows["popularity_item"].to_pylist()[:19] == [2 * min(day, 7) for day in range(19)]


def test_a_clock_that_starts_anew_for_each_user_gives_no_popularity(tmp_path):
    orders = [(user, order) for user in range(60) for order in range(1, 3 + user % 9)]
    users, numbers = zip(*orders)
    write(tmp_path, "own", user=users, time=numbers, item=[1] * len(users))
    write(tmp_path, "shared", user=users, time=range(len(users)), item=[1] * len(users))
    assert {"count_item", "popularity_item"} & set(sequences(tmp_path, "own").column_names) == {
        "count_item"
    }
    assert "popularity_item" in sequences(tmp_path, "shared").column_names


def test_a_state_in_a_named_zone_takes_text_and_names_its_times(tmp_path):
    times = pa.array([1_700_000_000], pa.timestamp("s", "America/New_York"))
    write(tmp_path, "log", user=[1], item=[1], time=times)
    sequences(tmp_path, "log")
    done = run(tmp_path, "xdl", "sequences", "log", "--update=log-out")
    assert done.returncode == 1 and "begin at 2023-11-14T22:13:20" in done.stderr, done.stderr
    write(tmp_path, "day", user=[1], item=[1], time=["2023-11-14T22:13:21Z"])
    assert sequences(tmp_path, "day", "--update=log-out")["count_item"].to_pylist() == [1]


def test_a_count_and_a_date_are_not_compared(tmp_path):
    write(tmp_path, "users.parquet", user=[0], born=[12])
    write(tmp_path, "prices.parquet", item=[1], since=[12], x=[5])
    write_log(tmp_path, user=[0], item=[1], time=[1_700_000_000])
    for sections in (AGE, PRICES):
        done = train(tmp_path, model(sections))
        assert done.returncode != 0 and "only counts" in done.stderr, done.stderr
    stated = model(AGE + 'times.born = "seconds"')
    assert kept(tmp_path, stated, "x")[0] == (1_700_000_000 - 12) / 86_400


def test_a_model_of_order_numbers_takes_no_date_as_a_number(tmp_path):
    write(tmp_path, "users.parquet", user=[0], born=[2])
    write_log(tmp_path, user=[0], time=[3, 9])
    assert train(tmp_path, model(AGE)).returncode == 0
    for time, status in [(500, 0), (20260101, 1), (1_777_507_200, 1)]:
        write(tmp_path, "later.parquet", user=[0], time=[time])
        flags = ["--checkpoint=run", "--data=later.parquet", "--output=o.parquet"]
        done = run(tmp_path, "xdl", "predict", *flags)
        assert done.returncode == status and ("only counts" in done.stderr) == status


def test_a_tables_dates_are_not_compared_with_a_days_number(tmp_path):
    write(tmp_path, "prices.parquet", item=[1], since=[20240301], x=[5])
    write_log(tmp_path, item=[1], time=[3, 99])
    done = train(tmp_path, model(PRICES))
    assert done.returncode != 0 and '"time" only counts' in done.stderr, done.stderr
    assert kept(tmp_path, model(PRICES + 'times.time = "count"'), "x")[0] is None


@pytest.mark.parametrize("of_log", ["dates", "text", "digits", "seconds"])
def test_a_model_of_whole_days_counts_no_hours_but_finds_the_hours_version(tmp_path, of_log):
    write(tmp_path, "users.parquet", user=[0], born=[date(2024, 1, 5)])
    since = ["2024-01-01 00:00", "2024-01-15 12:00"]
    write(tmp_path, "prices.parquet", item=[1, 1], since=since, price=[5, 9])
    write_log(tmp_path, user=[0], item=[1], time=[SPELLINGS[of_log](date(2024, 1, 15))])
    both = model(AGE + PRICES.replace("dense.x", "dense.price"), ["x", "price"])
    assert kept(tmp_path, both, "x")[0] == 10
    write(tmp_path, "later.parquet", user=[0], item=[1], time=["2024-01-15T20:00:00Z"])
    scores(tmp_path, "run", "later.parquet", "--keep=x", "--keep=price")
    [row] = pq.read_table(tmp_path / "scores.parquet").to_pylist()
    assert (row["x"], row["price"]) == (10, 9)


def test_a_minus_one_among_milliseconds_does_not_fix_their_unit(tmp_path):
    noon = seconds(date(2024, 1, 15)) + 43_200
    write(tmp_path, "users.parquet", user=[0], born=[date(2024, 1, 5)])
    write_log(tmp_path, user=[0], time=[1000 * noon, -1])
    assert kept(tmp_path, model(AGE), "x")[0] == 10.5
    write(tmp_path, "later.parquet", user=[0], time=[noon])
    assert scores(tmp_path, "run", "later.parquet") == scores(tmp_path, "run", "log")[:1]


def test_a_name_that_one_file_in_the_middle_has_too_is_refused(tmp_path):
    write(tmp_path, "prices.parquet", item=[1], since=[1], x=[5])
    for name, more in {"a": {}, "b": {"x": [7]}, "c": {}}.items():
        write_log(tmp_path, f"log/{name}.parquet", item=[1], time=[3], **more)
    for holdout in ("", "data.holdout = 0.2"):
        done = train(tmp_path, model(PRICES + holdout))
        assert done.returncode != 0 and 'b.parquet: has the column "x"' in done.stderr, done.stderr


def test_an_error_shows_no_value_that_is_worked_out_from_a_stored_one(tmp_path):
    write(tmp_path, "users.parquet", user=[0], last=[49])
    write_log(tmp_path, user=[0], day=[60])
    sections = """
        lookups.users = { path = "users.parquet", key = "user" }
        elapsed.x = { from = "last", to = "day" }
        sparse.x = {}
    """
    assert train(tmp_path, model(sections)).returncode == 0
    with serving(tmp_path / "run") as server:

        def error(**row):
            status, answer = server.ask("/v1/models/m:predict", {"instances": [row]})
            assert status == 400
            return answer["error"]

        assert '"x"' in error(user=0, day=200.5) and "151" not in error(user=0, day=200.5)
        assert "2.5 is not a whole number" in error(x=2.5)


def test_a_folders_number_is_a_key_on_either_side(tmp_path):
    sections = 'lookups.stores = { path = "stores", key = "store" }\nsparse.x = {}'
    for store in ("07", "11"):
        write_log(tmp_path / "in_log", f"log/store={store}/rows.parquet")
        write(tmp_path / "in_table", f"stores/store={store}/rows.parquet", x=[f"x{store}"])
    write(tmp_path / "in_log", "stores/rows.parquet", store=["07", "11"], x=["x07", "x11"])
    write_log(tmp_path / "in_table", store=["07", "11"])
    assert kept(tmp_path / "in_log", model(sections), "x") == ["x07"] * ROWS + ["x11"] * ROWS
    assert kept(tmp_path / "in_table", model(sections), "x")[:2] == ["x07", "x11"]


def test_a_layer_reads_a_list_of_keys_as_the_whole_model_does(tmp_path):
    write(tmp_path, "items.parquet", item=[1, 2, 3], kind=list("abc"))
    write_log(tmp_path, hist_item=["1|2|3", "2"])
    write(tmp_path, "spelt.parquet", hist_kind=[list("abc"), ["b"]])
    sections = """
        lookups.items = { path = "items.parquet", key = "item" }
        sparse = { hist_item = { separator = "|" }, hist_kind = {} }
        layers.tower = { type = "concat", inputs = "hist_kind" }
    """
    assert train(tmp_path, model(sections, ["hist_item", "tower"])).returncode == 0
    values = []
    for data in ("log", "spelt.parquet"):
        flags = ["--checkpoint=run", f"--data={data}", "--layer=tower", "--output=out.parquet"]
        succeed(tmp_path, "xdl", "predict", *flags)
        values.append(pq.read_table(tmp_path / "out.parquet")["tower"].to_pylist()[:2])
    assert values[0] == values[1] and any(values[0][0])


def test_padding_gets_no_zero_and_an_absent_key_does(tmp_path):
    write(tmp_path, "items.parquet", item=[0, 1], units=[3, 4])
    write_log(tmp_path, hist_item=[[1, 9, 0, 0]])
    sections = """
        lookups.items = { path = "items.parquet", key = "item", zero_if_absent = "units" }
        sparse = { hist_item = { padding = 0 }, hist_units = {} }
    """
    text = model(sections, ["hist_item", "hist_units"])
    assert kept(tmp_path, text, "hist_units")[0] == [4, 0, None, None]


def test_labels_of_minus_one_and_one_may_come_from_a_table(tmp_path):
    write(tmp_path, "labels.parquet", x=[0, 1], label=[-1, 1])
    write(tmp_path, "log/rows.parquet", x=[0, 1] * ROWS)
    sections = 'lookups.labels = { path = "labels.parquet", key = "x" }\nsparse.x = {}'
    assert train(tmp_path, model(sections)).returncode == 0
    assert "negative = -1" in (tmp_path / "run/model.toml").read_text()


LATEST = """
    lookups.latest = { path = "_latest/users.parquet", key = "user", scoring_only = true }
    sparse.x = { weight_column = "w" }
"""


def test_a_given_history_never_gets_the_stored_weights(tmp_path):
    write(tmp_path, "_latest/users.parquet", user=[1], x=[[5, 6, 7]], w=[[1.0, 2.0, 3.0]])
    write_log(tmp_path, user=[1], x=[[5]], w=[[1.0]])
    assert train(tmp_path, model(LATEST)).returncode == 0
    with serving(tmp_path / "run") as server:
        for history in ([1, 2, 3], [1]):
            body = {"instances": [{"user": 1, "x": history}]}
            status, answer = server.ask("/v1/models/m:predict", body)
            assert status == 400 and 'pairs up with "w", so give both' in answer["error"]


@pytest.mark.parametrize(
    ("users", "weight", "edit", "wanted"),
    [
        ([1, 1], 1.0, "", "user = 1 occurs twice"),
        ([1, 2], np.inf, "", "a weight is infinite"),
        ([1, 2], 1.0, ", scoring_only = true", "would leak the future"),
    ],
)
def test_a_latest_state_is_checked_before_training(tmp_path, users, weight, edit, wanted):
    write(tmp_path, "_latest/users.parquet", user=users, x=[[5]] * 2, w=[[weight]] * 2)
    write_log(tmp_path, user=[1], x=[[5]], w=[[1.0]])
    done = train(tmp_path, model(LATEST.replace(edit, "")))
    assert done.returncode != 0 and wanted in done.stderr, done.stderr


def test_sequences_removes_no_file_of_the_users(tmp_path):
    write_log(tmp_path, user=[1, 2], item=[3], time=range(5))
    write(tmp_path, "out/_latest/users.parquet", user=[1])
    flags = ["--by=user", "--time=time", "--columns=item", "--output=out"]
    done = run(tmp_path, "xdl", "sequences", "log", *flags)
    assert done.returncode == 2 and "is not empty" in done.stderr
    assert pq.read_table(tmp_path / "out/_latest/users.parquet").to_pydict() == {"user": [1]}


def test_a_latest_state_of_format_1_is_updated(tmp_path):
    """Its events are rows 0 to 47, each of the user `row % 5` and with the label `row % 3 == 0`."""
    shutil.copytree(ROOT / "tests/fixtures/format-4-runs/state", tmp_path / "state")
    write(tmp_path, "day.parquet", row=[50], label=pa.array([1], pa.int8()), x=[0])
    succeed(tmp_path, "xdl", "sequences", "day.parquet", "--update=state", "--output=day")
    [row] = pq.read_table(tmp_path / "day/train.parquet").to_pylist()
    assert row["hist_label"] == [int(own % 3 == 0) for own in range(0, 48, 5)]
    counters = ["count_x", "count_label", "last_time_label", "popularity_label"]
    assert [row[name] for name in counters] == [10, 4, 45, 16]
