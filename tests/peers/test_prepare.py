"""`xdl sequences` against plain references, `xdl init` on tricky columns, and the tutorial."""

import itertools
import json
import os
import re
import shutil
import subprocess
import tomllib
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from programs import BIN, ROOT, free_addresses, run, succeed

MOVIELENS = ROOT / "datasets/movielens"


@pytest.mark.parametrize("memory", ["512", "1"])
def test_histories_are_those_of_the_shipped_movielens(tmp_path, memory):
    flags = "--by=user_id --time=timestamp --columns=movie_id,genre --when=liked --output=out"
    log = MOVIELENS / "ratings.parquet"
    succeed(tmp_path, "xdl", "sequences", log, *flags.split(), f"--memory-mib={memory}")
    got = pq.read_table(tmp_path / "out")
    want = pa.concat_tables(pq.read_table(MOVIELENS / f"{n}.parquet") for n in ("train", "test"))
    want = want.sort_by([(key, "ascending") for key in ("user_id", "timestamp", "movie_id")])
    assert got.column_names == want.column_names
    for name in want.column_names:
        assert got[name].to_pylist() == want[name].to_pylist(), name


def shop_log(folder, rows=20_000):
    random = np.random.default_rng(1)
    items = random.zipf(1.3, rows) % 500
    users = random.integers(0, 400, rows).astype(float)
    users[::97] = np.nan
    hours = random.integers(0, 240, rows)
    log = {
        "line": np.arange(rows),
        "user": users,
        "item": pa.array([f"i{item}" for item in items]).dictionary_encode(),
        "price": items / 4,
        "info": [{"size": int(item)} for item in items],
        "at": [datetime(2024, 3, 1) + timedelta(hours=int(hour)) for hour in hours],
    }
    (folder / "log").mkdir()
    pq.write_table(pa.table(log)[:7000], folder / "log/a.parquet")
    pq.write_table(pa.table(log)[7000:], folder / "log/b.parquet")
    return pa.table(log).to_pylist()


SHOP = "xdl sequences log --by=user --time=at --columns=item --max-length=5".split()


def test_an_unsorted_log_of_positives_gets_histories_negatives_and_a_split(tmp_path):
    log = shop_log(tmp_path)
    flags = ["--negatives=2", "--test-from=2024-03-09", "--memory-mib=1"]
    succeed(tmp_path, *SHOP, *flags, "--output=out")
    train, test = (pq.read_table(tmp_path / f"out/{name}.parquet") for name in ("train", "test"))
    assert max(train["at"].to_pylist()) < datetime(2024, 3, 9) == min(test["at"].to_pylist())
    assert train["line"].to_pylist() == sorted(train["line"].to_pylist())
    events = {}
    for event in sorted(log, key=lambda event: event["at"]):
        events.setdefault(event["user"], []).append(event)
    rows = train.to_pylist() + test.to_pylist()
    assert sorted(row["line"] for row in rows) == sorted(list(range(len(log))) * 3)
    assert [row["label"] for row in rows] == [1, 0, 0] * len(log)
    for row in rows:
        own = events.get(row["user"], [])
        assert row["hist_item"] == [e["item"] for e in own if e["at"] < row["at"]][-5:]
        assert row["price"] * 4 == int(row["item"][1:]) == row["info"]["size"]
        assert (row["item"] == log[row["line"]]["item"]) == row["label"]
    for part in (train, test):
        events, negatives = (part.filter(pc.field("label") == label)["item"] for label in (1, 0))
        assert sorted(negatives.to_pylist()) == sorted(events.to_pylist() * 2)


@pytest.mark.parametrize("test_from", [["--test-from=2024-03-09"], []])
def test_validation_rows_lie_between_the_training_and_the_test_rows(tmp_path, test_from):
    log = shop_log(tmp_path, 8000)
    succeed(tmp_path, *SHOP, "--valid-from=2024-03-07", *test_from, "--output=out")
    want = {}
    for event in log:
        day = event["at"].day
        part = "test" if test_from and day >= 9 else "valid" if day >= 7 else "train"
        want.setdefault(part, []).append(event["line"])
    files = [file for file in tmp_path.glob("out/*") if file.name not in ("_latest", "_sequences")]
    got = {file.stem: pq.read_table(file)["line"].to_pylist() for file in files}
    assert got == want


@pytest.mark.parametrize(
    "flag, says",
    [
        ("--test-from=2025-01-01", "leaves no rows to test on"),
        ("--test-from=01/02/2024", "is not a time of this column"),
        ("--valid-from=2025-01-01", "--valid-from leaves no rows to validate on"),
        ("--valid-from=2020-01-01 --test-from=2024-03-09", "--valid-from leaves no rows to train"),
        ("--valid-from=2024-03-08T23:30 --test-from=2024-03-09", "no rows to validate on"),
        ("--valid-from=2024-03-09 --test-from=2024-03-08", "must be earlier than --test-from"),
        ("--valid-from=soon", '--valid-from: "soon" is not a time'),
        ("--negatives=1 --item-columns=user", "is the user, the time or the item"),
        ("--negatives=1 --item-columns=price --blank-columns=price", "by another flag too"),
        ("--when=prize", 'did you mean "price"'),
        ("--negatives=1 --label=price", "which the log has already"),
    ],
)
def test_a_wrong_flag_of_sequences_is_named_and_leaves_no_file(tmp_path, flag, says):
    shop_log(tmp_path, 8000)
    done = run(tmp_path, *SHOP, *flag.split(), "--output=out")
    assert done.returncode == 2 and says in done.stderr, done.stderr
    assert not list(tmp_path.glob("out/*"))


def cut_at(folder, times, moment):
    log = {"user": [1] * len(times), "item": range(len(times)), "at": times}
    pq.write_table(pa.table(log), folder / "log.parquet")
    flags = "--by=user", "--time=at", "--columns=item", f"--test-from={moment}", "--output=out"
    return run(folder, "xdl", "sequences", "log.parquet", *flags)


@pytest.mark.parametrize("moment", ["2024-03-02", "20240302"])
def test_digits_among_dates_are_dates(tmp_path, moment):
    times = ["2024-02-28", "20240305", "2024-03-01", "20240307", "2024-03-09", "9999-12-31"]
    done = cut_at(tmp_path, times, moment)
    assert done.returncode == 0, done.stderr
    assert pq.read_table(tmp_path / "out/train.parquet")["item"].to_pylist() == [0, 2]
    assert pq.read_table(tmp_path / "out/test.parquet")["item"].to_pylist() == [1, 3, 4, 5]


def test_a_zero_does_not_turn_digits_into_seconds(tmp_path):
    done = cut_at(tmp_path, [2024010112, 0, 2024060112, 2024060212], "2024-06-01")
    assert done.returncode == 1 and '0 in column "at" is not a date' in done.stderr, done.stderr


@pytest.mark.parametrize("spelling", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_init_knows_a_time_in_digits_of_any_precision(tmp_path, spelling):
    random = np.random.default_rng(0)
    moments = [datetime(2024, 3, 1) + timedelta(hours=row // 8) for row in range(4000)]
    times = [int(moment.strftime(spelling)) for moment in moments]
    items, labels = random.integers(0, 40, 4000), random.integers(0, 2, 4000)
    rows = pa.table({"event_time": times, "item": items, "label": labels})
    pq.write_table(rows, tmp_path / "log.parquet")
    model = tomllib.loads(succeed(tmp_path, "xdl", "init", "log.parquet", "--label=label"))
    assert "item" in model["sparse"] and "event_time" not in json.dumps(model)


@pytest.fixture(scope="module")
def tricky(tmp_path_factory):
    folder, rows, random = tmp_path_factory.mktemp("tricky"), 6000, np.random.default_rng(2)
    items, price = random.integers(0, 60, rows), random.lognormal(3, 1.5, rows)
    label = (random.random(rows) < 0.1 + 0.5 * (items % 2) + 0.3 * (price > 20)).astype(int)
    words = "the a of cheap red shoe good bad very box".split()
    columns = {
        "request": [f"r{row}" for row in range(rows)],
        "item_id": items,
        "hist_item_id": [random.integers(0, 60, row % 7).tolist() for row in range(rows)],
        'odd "name"\n.x': [f"c{code}" for code in random.integers(0, 5, rows)],
        "logit": random.random(rows),
        "tags": ["|".join(random.choice(words, 1 + row % 3)) for row in range(rows)],
        "price": price,
        "vector": random.random((rows, 3)).tolist(),
        "review": [" ".join(random.choice(words, 9)) for _ in range(rows)],
        "outcome": np.where(label, "won", "lost"),
        "spent": label * (1 + random.random(rows)),
        "ts": 1_700_000_000 + np.arange(rows) // 3,
        "version": [3] * rows,
        "bought": [[int(item)] * int(won) for item, won in zip(items, label)],
        "Label": label,
    } | {f"C{at}": [f"{code:x}x" for code in random.integers(0, 30, rows)] for at in (1, 2, 3)}
    pq.write_table(pa.table(columns), folder / "rows.parquet")
    return folder


@pytest.mark.parametrize("arch", ["deepctr", "deepfm", "dcn-v2", "dlrm", "din"])
def test_init_prints_a_model_that_trains_and_says_what_it_leaves_out(tricky, tmp_path, arch):
    text = succeed(tricky, "xdl", "init", "rows.parquet", "--label=label", f"--arch={arch}")
    reasons = dict(re.findall(r'^#   "(\w+)": (.*)', text, re.M))
    expected = {
        "request": "row id",
        "review": "free text",
        "outcome": "copy of the label",
        "spent": "copy of the label",
        "ts": "a time",
        "version": "same in every row",
        "bought": "whether it is empty",
    }
    assert list(reasons) == list(expected) and all(expected[n] in reasons[n] for n in expected)
    model = tomllib.loads(text)
    assert model["sparse"]["hist_item_id"]["share"] == "item_id"
    assert model["sparse"]["tags"]["separator"] == "|"
    assert model["sparse"]["C"]["columns"] == ["C{1..3}"]
    assert model["layers"]["price_curve"]["type"] == "piecewise_linear"
    assert {"price", "vector"} <= set(model["dense"])
    (tmp_path / "model.toml").write_text(text)
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run")
    # On the held-out rows the true probabilities give 0.82, and the item alone 0.73.
    assert (
        0.77
        < json.loads((tmp_path / "run/summary.json").read_text())["eval"]["click"]["auc"]
        < 0.87
    )


def test_init_takes_advice_and_other_labels(tricky):
    flags = ["--label=price", "--keep=review", "--drop=tags"]
    model = tomllib.loads(succeed(tricky, "xdl", "init", "rows.parquet", *flags))
    assert model["tasks"]["score"]["loss"] == "mse"
    assert "review" in model["sparse"] and "tags" not in model["sparse"]
    done = run(tricky, "xdl", "init", "rows.parquet", "--label=outcome")
    assert done.returncode == 1 and "--positive" in done.stderr


def test_data_that_is_sorted_by_its_label_is_held_out_from_all_over(tricky, tmp_path):
    rows = pq.read_table(tricky / "rows.parquet", columns=["item_id", "Label"]).sort_by("Label")
    pq.write_table(rows, tmp_path / "rows.parquet")
    text = succeed(tmp_path, "xdl", "init", "rows.parquet", "--label=Label")
    (tmp_path / "model.toml").write_text(text)
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run", "--set=train.epochs=1")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    # The last tenth of each hundredth of each label's rows.
    sizes = np.unique(rows["Label"], return_counts=True)[1]
    is_held = []
    for size in sizes:
        for start, end in itertools.pairwise(size * np.arange(101) // 100):
            held = int(end * 0.1 + 0.5) - int(start * 0.1 + 0.5)
            is_held += [False] * (end - start - held) + [True] * held
    pq.write_table(rows.filter(is_held), tmp_path / "held.parquet")
    held = succeed(tmp_path, "xdl", "eval", "--checkpoint=run", "--data=held.parquet", "--json")
    assert summary["samples"] == 5400 and summary["eval"] == json.loads(held)


def test_text_that_is_handed_to_training_names_the_command_that_converts_it(tmp_path):
    rows = "".join(f"{row % 7},{row % 2}\n" for row in range(99))
    (tmp_path / "my rows.csv").write_text("item,label\n" + rows)
    flags = ["--model", ROOT / "models/din.toml", "--set=data.train=my rows.csv"]
    advice = re.search("`(xdl convert .*?)`", run(tmp_path, "xdl-train", *flags).stderr)[1]
    subprocess.run(f"{BIN}/{advice}", shell=True, cwd=tmp_path, check=True)
    assert pq.read_table(tmp_path / "data.parquet")["item"].to_pylist() == [*range(7)] * 14 + [0]


def test_the_tutorials_commands_give_a_served_model(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    http, grpc = free_addresses(2)
    script = script.replace("xdl serve", f"xdl serve --http {http} --grpc {grpc}")
    shutil.copytree(MOVIELENS, tmp_path / "datasets/movielens")
    done = subprocess.run(
        [
            "bash",
            "-ec",
            "trap 'jobs -p | xargs -r kill' EXIT\n" + script.replace("localhost:8080", http),
        ],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "runs/movies/summary.json").read_text())
    promised = float(re.search(r"AUC of (0\.\d+)", page)[1])
    assert summary["test"]["click"]["auc"] == pytest.approx(promised, abs=0.01)
    answer = json.loads(done.stdout.splitlines()[-1])
    assert len({row["click"] for row in answer["predictions"]}) == 2


def test_the_flags_of_convert_settle_what_the_text_leaves_open(tmp_path):
    (tmp_path / "dump").write_text('2024\tnote,s\n1\t"a\n2\tb"\n')
    flags = ["--format=tsv", "--header", "--no-quotes", "--output=rows.parquet"]
    succeed(tmp_path, "xdl", "convert", "dump", *flags)
    want = {"2024": [1, 2], "note,s": ['"a', 'b"']}
    assert pq.read_table(tmp_path / "rows.parquet").to_pydict() == want
