"""Labels, lists and numbers as people write them, against the same rows written plainly."""

import json
import re
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run, succeed
from serving import serving

ROWS, WIDTH = 2000, 12
MODEL = """
name = "m"
data = { train = "train.parquet", batch_size = 100 }
dense = { vector = {} }
tasks = { click = {} }

[sparse]
item = { dim = 4 }
kind = { dim = 4 }
items = { share = "item", pool = "none", max_length = 4 }
kinds = { share = "kind", pool = "none", max_length = 4 }
bag = { column = "kinds", dim = 2, pool = "mean", weight_column = "weights", max_length = 5 }
pairs = { cross = ["kind", "tags"], dim = 2 }

[layers]
seen = { type = "din_attention", query = ["item", "kind"], keys = ["items", "kinds"], units = [4] }
logit = { type = "mlp", inputs = ["item", "seen", "bag", "pairs", "vector"], output_units = 1 }
"""


def plain_rows():
    """Items count from 1. Kinds count from 0, which is therefore a real id."""
    random = np.random.default_rng(1)
    item = random.integers(1, 200, ROWS)
    items = [random.integers(1, 200, random.integers(WIDTH + 1)).tolist() for _ in range(ROWS)]
    return {
        "item": item.tolist(),
        "kind": (item % 5).tolist(),
        "items": items,
        "kinds": [[own % 5 for own in row] for row in items],
        "weights": [[own / 64 for own in row] for row in items],
        "tags": [random.integers(1, 40, random.integers(4)).tolist() for _ in range(ROWS)],
        "vector": (random.integers(0, 64, (ROWS, 3)) / 8).tolist(),
        "label": (random.random(ROWS) < 0.2 + 0.6 * (item % 2)).astype(int).tolist(),
    }


PLAIN = plain_rows()
LISTS = ["items", "kinds", "weights", "tags"]


def write(path, columns):
    pq.write_table(pa.table(columns), path)


def train(folder, columns, *flags, output="run"):
    write(folder / "train.parquet", columns)
    (folder / "model.toml").write_text(MODEL)
    return run(folder, "xdl-train", "--model=model.toml", f"--output={output}", *flags)


def scores(folder, columns, *flags, output="run"):
    done = train(folder, columns, *flags, output=output)
    assert done.returncode == 0, done.stderr
    words = f"predict --checkpoint={output} --data=train.parquet --output={output}.parquet"
    succeed(folder, "xdl", *words.split())
    return pq.read_table(folder / f"{output}.parquet")["click"].to_pylist()


def resolved(folder, output="run"):
    return tomllib.loads((folder / output / "model.toml").read_text())


def init(folder, columns, *flags):
    write(folder / "rows.parquet", columns)
    text = succeed(folder, "xdl", "init", "rows.parquet", "--label=label", *flags)
    return tomllib.loads(text), dict(re.findall(r'^#   "(.*?)": (.*)', text, re.M))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    found = scores(folder, PLAIN)
    assert "padding" not in (folder / "run/model.toml").read_text()
    return found


def padded(value, is_left=False):
    def pad(row):
        filler = [value] * (WIDTH - len(row))
        return filler + row if is_left else row + filler

    return PLAIN | {name: [pad(row) for row in PLAIN[name]] for name in LISTS}


def spelt(columns, spell, names=(*LISTS, "vector")):
    return columns | {name: [spell(row) for row in columns[name]] for name in names}


def marked():
    rows = spelt(padded(-1), lambda row: [str(own) for own in row], ["items", "kinds", "tags"])
    mark = {"-1": "<pad>"}
    return spelt(rows, lambda row: [mark.get(own, own) for own in row], ["items", "kinds", "tags"])


FORMS = {
    "0 after": lambda: padded(0),
    "0 before": lambda: padded(0, is_left=True),
    "-1 after": lambda: padded(-1),
    "-1 before": lambda: padded(-1, is_left=True),
    "nulls": lambda: padded(None),
    "a mark": marked,
    "python": lambda: spelt(PLAIN, str),
    "numpy": lambda: spelt(PLAIN, lambda row: str(np.array(row))),
    "floats": lambda: spelt(PLAIN, lambda row: str([float(own) for own in row])),
    "quoted": lambda: spelt(PLAIN, lambda row: str([str(own) for own in row]), ["items", "tags"]),
    "padded text": lambda: spelt(padded(0), json.dumps),
}


@pytest.mark.parametrize("form", FORMS)
def test_lists_train_alike_however_they_are_written(tmp_path, expected, form):
    assert scores(tmp_path, FORMS[form]()) == expected


def test_joined_strings_lose_their_padding(tmp_path, expected):
    rows = spelt(padded(0), lambda row: "|".join(map(str, row)), LISTS[:3])
    flags = [f"--set=sparse.{name}.separator=|" for name in ("items", "kinds", "bag")]
    assert scores(tmp_path, rows, *flags) == expected


def test_a_request_may_send_text_or_lists_with_or_without_padding(tmp_path, expected):
    forms = [spelt(padded(0), str), padded(0, is_left=True), PLAIN, spelt(PLAIN, str)]
    scores(tmp_path, forms[0])
    instances = [{name: forms[row % 4][name][row] for name in PLAIN} for row in range(80)]
    with serving(tmp_path / "run") as server:
        assert server.predict("m", instances) == pytest.approx(expected[:80], abs=1e-6)
        for row in range(4):
            alone = server.predict("m", [instances[row]])
            assert alone == pytest.approx([expected[row]], abs=1e-6)


def test_a_padded_run_says_so_and_resumes_and_can_be_told_otherwise(tmp_path, expected):
    assert "`padding = 0`" in train(tmp_path, padded(0)).stderr
    sparse = resolved(tmp_path)["sparse"]
    assert sparse["items"]["padding"] == 0 and sparse["pairs"]["padding"] == {"tags": 0}
    assert sparse["bag"]["padding_column"] == "items"
    longer = scores(tmp_path, padded(0), "--set=train.epochs=2")
    assert longer == scores(tmp_path, PLAIN, "--set=train.epochs=2", output="plain")
    kept = [f"--set=sparse.{name}.padding=false" for name in ("items", "kinds", "bag")]
    assert scores(tmp_path, padded(0), *kept, output="kept") != expected


def test_weights_that_were_trained_with_padding_keep_it(tmp_path):
    kept = [f"--set=sparse.{name}.padding=false" for name in ("items", "kinds", "bag")]
    scores(tmp_path, padded(0), *kept)
    done = train(tmp_path, padded(0), "--init-from=run", output="next")
    assert done.returncode == 0 and "seems to need `padding = 0`" in done.stderr
    assert "padding" not in resolved(tmp_path, "next")["sparse"]["items"]


def test_a_real_0_is_no_padding(tmp_path):
    random = np.random.default_rng(2)
    lists = {
        "popular": (random.zipf(1.5, (ROWS, 8)) % 500 - 1).tolist(),
        "ranked": [sorted(random.integers(0, 6, 1 + row % 9).tolist()) for row in range(ROWS)],
        "bursts": np.repeat(random.integers(0, 30, (ROWS, 4)), 3, axis=1).tolist(),
        "begun": [[0, *random.integers(1, 99, 5).tolist()] for _ in range(ROWS)],
    }
    model, _ = init(tmp_path, lists | {"label": PLAIN["label"]})
    assert all("padding" not in model["sparse"][name] for name in lists)


@pytest.mark.parametrize("form", ["0 after", "-1 before", "a mark", "numpy", "padded text"])
def test_init_finds_histories_however_they_are_written(tmp_path, form):
    names = {"items": "hist_item", "kinds": "hist_kind", "weights": "tags_unrelated"}
    rows = {names.get(name, name): values for name, values in FORMS[form]().items()}
    model, _ = init(tmp_path, rows, "--arch=din")
    history = model["sparse"]["hist_item"]
    paddings = {"-1 before": -1, "a mark": "<pad>", "numpy": None}
    assert history["share"] == "item" and history.get("padding") == paddings.get(form, 0)
    assert history.get("text_lists", False) == (form in ("numpy", "padded text"))
    assert "vector" in model["dense"]


def labelled(no, yes):
    return PLAIN | {"label": [yes if label else no for label in PLAIN["label"]]}


@pytest.mark.parametrize(
    "no, yes, positive",
    [
        (-1, 1, None),
        ("-1", "+1", None),
        (" No", "YES ", None),
        ("f", "t", None),
        ("False", "true", None),
        (1, 2, "2"),
        (3.5, 4.0, ">=4"),
        (" <=50K.", " >50K.", ">50K"),
        ("none", "buy", "!=none"),
    ],
)
def test_labels_train_alike_however_they_are_spelt(tmp_path, expected, no, yes, positive):
    rows = labelled(no, yes)
    rows["label"] = pa.array(rows["label"]).dictionary_encode()
    flags = [f"--set=tasks.click.positive={positive}"] if positive else []
    assert scores(tmp_path, rows, *flags) == expected
    model, _ = init(tmp_path, rows, *([f"--positive={positive}"] if positive else []))
    task = model["tasks"]["click"]
    assert "loss" not in task
    assert task.get("positive") == resolved(tmp_path)["tasks"]["click"].get("positive")


def test_holdout_and_negatives_kept_go_by_the_class(tmp_path):
    order = np.argsort(PLAIN["label"], kind="stable")[::-1].copy()
    flags = ["--set=data.holdout=0.2", '--set=data.negatives_kept={label="click",train=0.5}']
    ratings = [1 + row % 3 + 3 * label for row, label in enumerate(PLAIN["label"])]
    runs = {
        "plain": (PLAIN, []),
        "signed": (labelled(-1, 1), []),
        "rated": (PLAIN | {"label": ratings}, ["--set=tasks.click.positive=>3"]),
    }
    found = []
    for name, (rows, more) in runs.items():
        scores(tmp_path, pa.table(rows).take(order), *flags, *more, output=name)
        found.append(json.loads((tmp_path / name / "summary.json").read_text())["eval"])
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    "labels, positive, says",
    [
        ([-1, 0, 1], None, "unknown"),
        ([1, 2], None, "positive"),
        (["cat", "dog", "eel"], None, "positive"),
        (["<=50K", ">50K"], ">60K", 'no row.*"<=50K", ">50K"'),
        ([1, 2, 3], ">0", "every row.*1, 2, 3"),
    ],
)
def test_labels_that_are_open_to_doubt_are_refused(tmp_path, labels, positive, says):
    rows = PLAIN | {"label": [labels[row % len(labels)] for row in range(ROWS)]}
    done = train(tmp_path, rows, *([f"--set=tasks.click.positive={positive}"] if positive else []))
    assert done.returncode == 1 and re.search(says, done.stderr), done.stderr
    flags = [f"--positive={positive}"] if positive else []
    done = run(tmp_path, "xdl", "init", "train.parquet", "--label=label", *flags)
    assert done.returncode == 1 and re.search(says, done.stderr), done.stderr


def test_a_followed_run_keeps_what_its_first_files_showed(tmp_path):
    (tmp_path / "model.toml").write_text(MODEL.replace('"train.parquet"', '"days", follow = true'))
    found = []
    signed = padded(0) | {"label": labelled(-1, 1)["label"]}
    for name, rows in [("plain", PLAIN), ("signed", signed)]:
        (tmp_path / name / "days").mkdir(parents=True)
        flags = ["--model=../model.toml", "--output=run", "--set=data.train=days"]
        # The second day has full histories and positives only, and so shows neither.
        is_full = [len(row) == WIDTH for row in PLAIN["items"]]
        second = pa.table(PLAIN).filter(np.array(is_full) & np.array(PLAIN["label"], bool))
        for day, table in enumerate([pa.table(rows), second]):
            pq.write_table(table, tmp_path / name / f"days/{day}.parquet")
            succeed(tmp_path / name, "xdl-train", *flags, "--set=train.max_idle_seconds=1")
            (tmp_path / name / f"days/{day}.parquet").unlink()
        write(tmp_path / name / "rows.parquet", rows)
        words = "eval --checkpoint=run --data=rows.parquet --json".split()
        found.append(succeed(tmp_path / name, "xdl", *words))
    assert found[0] == found[1]


def test_a_late_0_among_signed_labels_is_refused(tmp_path):
    rows = pa.concat_tables([pa.table(labelled(-1, 1))] * 5 + [pa.table(PLAIN)])
    done = train(tmp_path, rows)
    assert done.returncode == 1 and "the label 0 is among labels of -1 and 1" in done.stderr


def test_evaluation_data_that_is_spelt_otherwise_is_read_alike_or_refused(tmp_path):
    scores(tmp_path, labelled("<=50K", ">50K"), "--set=tasks.click.positive=>50K")
    write(tmp_path / "stops.parquet", labelled(" <=50K.", " >50K."))
    write(tmp_path / "words.parquet", labelled("low", "high"))
    own, stops, words = (
        run(tmp_path, "xdl", "eval", "--checkpoint=run", f"--data={name}.parquet", "--json")
        for name in ("train", "stops", "words")
    )
    assert own.returncode == 0 and own.stdout == stops.stdout
    assert words.returncode == 1 and '"high", "low"' in words.stderr


def test_init_takes_a_comparison_for_a_string_and_checks_leaks_against_the_class(tmp_path):
    days = [["<30", ">30", "NO"][row % 3] for row in range(ROWS)]
    rows = {"item": PLAIN["item"], "early": [own == "<30" for own in days], "label": days}
    model, reasons = init(tmp_path, rows, "--positive=<30")
    assert model["tasks"]["click"]["positive"] == ["<30"] and "copy" in reasons["early"]


def test_init_leaves_out_row_numbers_and_keeps_ids(tmp_path):
    random = np.random.default_rng(3)
    stacked = np.concatenate([np.arange(1400), np.arange(600)])
    indexes = {
        "__index_level_0__": random.permutation(stacked),
        "Unnamed: 0": random.integers(0, 900, ROWS),
        "index": random.integers(0, 900, ROWS),
        "": stacked,
        "counted": stacked,
        "filtered": 3 * stacked + random.integers(0, 3, ROWS),
        "shuffled": random.permutation(stacked),
    }
    ids = {"store_id": np.arange(ROWS) % 200, "position": np.arange(ROWS) % 20}
    _, reasons = init(tmp_path, indexes | ids | {"label": PLAIN["label"]})
    assert list(reasons) == list(indexes)


def test_init_makes_no_ids_of_numbers(tmp_path):
    values = np.random.default_rng(4).integers(1, 500_000, ROWS) / 100
    numbers = {
        "a": [f"{own}" if row % 50 else "-" for row, own in enumerate(values)],
        "b": [f"${own:,.2f}" for own in values],
        "rise": [f"{int(own) % 100}%" for own in values],
    }
    others = {
        "d": [*map(str, values[1:]), "Total"],
        "e": [f"{own:.2f} €".replace(".", ",") for own in values],
        "item_id": values // 10 * 2.0**54,
        "props": pa.array([[("os", "v1")]] * ROWS, pa.map_(pa.string(), pa.string())),
    }
    model, reasons = init(tmp_path, numbers | others | {"label": PLAIN["label"]})
    assert list(reasons) == list(others) and set(model["dense"]) == set(numbers)


def test_amounts_train_as_their_numbers(tmp_path):
    prices = [None if row % 9 == 0 else own[0] * 1000 for row, own in enumerate(PLAIN["vector"])]
    written = ["-" if own is None else f"${own:,.2f}" for own in prices]
    flag = "--set=dense.vector.transform=log1p"
    plain = scores(tmp_path, PLAIN | {"vector": prices}, flag, output="plain")
    assert scores(tmp_path, PLAIN | {"vector": written}, flag) == plain


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
def test_text_in_a_column_of_bytes_reads_as_in_one_of_strings(tmp_path, kind):
    model = """
    data = { train = "rows.parquet" }
    sparse.tags = { dim = 1, text_lists = true }
    layers.logit = { type = "mlp", inputs = ["tags"], output_units = 1 }
    tasks.click = { negative = "no" }
    """
    (tmp_path / "model.toml").write_text(model)
    tags = pa.array([b"[1, 2]", b"[2, 3]", b"NaT", b"[1]"] * 10, kind)
    labels = pa.array([b"yes", b"no", b"no", b"<NA>"] * 10, kind)
    pq.write_table(pa.table({"tags": tags, "label": labels}), tmp_path / "rows.parquet")
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run")
    rows = pq.read_table(max((tmp_path / "run/checkpoints").iterdir()) / "tables/tags")
    assert sorted(rows["id"].to_pylist()) == [1, 2, 3]
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["null_labels"] == {"click": 10}
