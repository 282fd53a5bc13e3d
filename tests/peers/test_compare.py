"""`xdl compare` against scikit-learn, DeLong's variance, a plain jackknife and a bootstrap."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run, succeed
from scipy import stats
from sklearn import metrics as sk
from test_next_item import MODEL as NEXT_ITEM
from test_next_item import TWO_TOWERS, rows_of

MODEL = """
data = {{ train = "train.parquet", batch_size = 100 }}
dense.{feature} = {{}}
layers.logit = {{ type = "mlp", inputs = ["{feature}"], output_units = 1 }}
layers.amount = {{ type = "mlp", inputs = ["{feature}"], output_units = 1 }}
layers.classes = {{ type = "mlp", inputs = ["{feature}"], output_units = 3 }}
layers.pair = {{ type = "mlp", inputs = ["{feature}"], output_units = 2 }}
optimizer.dense = {{ type = "adam", lr = 0.05 }}
[tasks.click]
input = "logit"
label = "clicked"
weight_column = "weight"
group_by = "user"
metrics = ["auc", "gauc", "logloss", "calibration", "accuracy"]
[tasks.spend]
input = "amount"
label = "spent"
loss = "mse"
metrics = ["mse", "mae"]
[tasks.kind]
input = "classes"
label = "kind"
loss = "softmax"
[tasks.both]
input = "pair"
label = "both"
metrics = ["auc"]
"""
LONE_TASK = """
data = { train = "train.parquet", batch_size = 100, request_column = "user" }
dense.a = {}
layers.logit = { type = "mlp", inputs = ["a"], output_units = 1 }
tasks.click = { label = "clicked" }
"""
Columns = dict[str, np.ndarray]


def log(seed: int, users: int, rows_each: int = 8) -> Columns:
    """`a` and `b` are equally good views of a row's appeal, whose errors a user's rows share."""
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), rng.geometric(1 / rows_each, users))

    def noise(scale: float) -> np.ndarray:
        return scale * (rng.normal(size=users)[user] + rng.normal(size=len(user)))

    appeal = noise(1)
    clicked = rng.random(len(user)) < 1 / (1 + np.exp(0.5 - appeal))
    spent = appeal + noise(0.5)
    return {
        "user": user,
        # Rounding makes ties.
        "a": np.round(appeal + noise(0.7), 1),
        "b": np.round(appeal + noise(0.7), 1),
        "poor": np.round(appeal + noise(3), 1),
        "clicked": np.where(rng.random(len(user)) < 0.05, np.nan, clicked),
        "weight": rng.integers(0, 4, len(user)).astype(float),
        "spent": spent,
        "kind": np.digitize(spent, [-0.5, 0.5]),
        "both": np.stack([clicked, spent > 0], axis=1).astype(float),
        "country": rng.choice(["de", "fr", "mt"], len(user), p=[0.6, 0.39, 0.01]),
    }


def write(path: Path, columns: Columns) -> None:
    arrays = {
        name: pa.array(list(own) if own.ndim > 1 else own, from_pandas=True)
        for name, own in columns.items()
    }
    pq.write_table(pa.table(arrays), path)


def train(folder: Path, name: str, model: str, *flags: str) -> None:
    (folder / f"{name}.toml").write_text(model)
    succeed(folder, "xdl-train", f"--model={name}.toml", f"--output={name}", *flags)


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The run `b` is `a` with the column `b` in place of `a`, so the two are truly as good."""
    own = tmp_path_factory.mktemp("compare")
    rows = log(0, 1500)
    write(own / "train.parquet", rows | {"b": rows["a"]})
    write(own / "small.parquet", log(1, 60))
    write(own / "test.parquet", log(2, 500))
    for feature in ("a", "b", "poor"):
        train(own, feature, MODEL.format(feature=feature))
    train(own, "lone", LONE_TASK)
    return own


def compare(folder: Path, words: str, code: int | None = None) -> dict:
    done = run(folder, "xdl", "compare", *words.split(), "--json")
    assert done.returncode in ([0, 3] if code is None else [code]), done.stderr
    result = json.loads(done.stdout)
    assert (done.returncode == 0) == all(own["passed"] for own in result["runs"])
    return result


def scored(folder: Path, name: str, data: str, rows: Columns) -> Columns:
    flags = [f"--checkpoint={name}", f"--data={data}", "--output=scores.parquet"]
    succeed(folder, "xdl", "predict", *flags)
    table = pq.read_table(folder / "scores.parquet")
    return rows | {
        f"{task}_score": np.array(table[task].to_pylist()) for task in table.column_names
    }


def take(rows: Columns, which: np.ndarray) -> Columns:
    return {name: column[which] for name, column in rows.items()}


def auc(label: np.ndarray, score: np.ndarray, weight: np.ndarray) -> float:
    """By counting all pairs."""
    above = np.sign(score[label == 1][:, None] - score[label == 0]) / 2 + 0.5
    return np.average(above, weights=np.outer(weight[label == 1], weight[label == 0]))


def all_metrics(rows: Columns) -> dict[tuple[str, str], float]:
    known = take(rows, ~np.isnan(rows["clicked"]) & (rows["weight"] > 0))
    label, score, weight = known["clicked"], known["click_score"], known["weight"]
    users = [known["user"] == user for user in np.unique(known["user"])]
    users = [own for own in users if len(set(label[own])) == 2]
    of_users = [auc(label[own], score[own], weight[own]) for own in users]
    chances = rows["kind_score"][np.arange(len(rows["kind"])), rows["kind"]]
    return {
        ("click", "auc"): sk.roc_auc_score(label, score, sample_weight=weight),
        ("click", "gauc"): np.average(of_users, weights=[weight[own].sum() for own in users]),
        ("click", "logloss"): sk.log_loss(label, score, sample_weight=weight),
        ("click", "calibration"): weight @ score / (weight @ label),
        ("click", "accuracy"): np.average((score > 0.5) == label, weights=weight),
        ("spend", "mse"): np.mean((rows["spent"] - rows["spend_score"]) ** 2),
        ("spend", "mae"): np.mean(abs(rows["spent"] - rows["spend_score"])),
        ("kind", "accuracy"): np.mean(rows["kind_score"].argmax(1) == rows["kind"]),
        ("kind", "logloss"): -np.mean(np.log(chances)),
        ("both", "auc"): sk.roc_auc_score(rows["both"], rows["both_score"]),
    }


def assert_is_jackknife(got: dict, units: np.ndarray, measure: Callable) -> None:
    """`measure` gives the baseline's metrics and the run's on some rows."""
    baseline, own = measure(np.full(len(units), True))
    assert {(task, metric) for task in got for metric in got[task]} == set(baseline)
    without = [measure(units != unit) for unit in np.unique(units)]
    for key in baseline:
        found = got[key[0]][key[1]]
        differences = [run[key] - first[key] for first, run in without]
        error = np.sqrt((len(without) - 1) * np.var(differences))
        assert found["baseline"] == pytest.approx(baseline[key], rel=1e-5), key
        assert found["value"] == pytest.approx(own[key], rel=1e-5), key
        assert found["standard_error"] == pytest.approx(error, rel=1e-4), key
        want = stats.t.interval(0.95, found["degrees_of_freedom"], own[key] - baseline[key], error)
        assert found["interval"] == pytest.approx(want, abs=1e-5), key


def test_every_metric_has_the_error_of_leaving_each_user_out(folder: Path) -> None:
    rows = log(1, 60)
    sides = [scored(folder, name, "small.parquet", rows) for name in ("a", "b")]
    result = compare(folder, "a b --data small.parquet --by country")
    assert result["unit"] == "user" and result["rows"] == len(rows["user"])
    (got,) = result["runs"]
    assert [own["value"] for own in got["slices"]] == ["de", "fr", "mt"]
    assert got["slices"][2]["eval"]["click"]["logloss"]["verdict"] == "untested"
    for found, part in [
        (got["eval"], rows["user"] >= 0),
        (got["slices"][0]["eval"], rows["country"] == "de"),
    ]:
        parts = [take(side, part) for side in sides]
        assert_is_jackknife(
            found,
            rows["user"][part],
            lambda kept, parts=parts: [all_metrics(take(own, kept)) for own in parts],
        )
    assert compare(folder, "a b --data small.parquet --by country --threads 1") == result


def test_independent_rows_have_delongs_error_however_many_there_are(folder: Path) -> None:
    rows = log(3, 20_000)
    rows["weight"][:] = 1
    rows["row"] = np.arange(len(rows["user"]))
    write(folder / "large.parquet", rows)
    label = rows["clicked"]

    def placements(name: str) -> list[np.ndarray]:
        score = scored(folder, name, "large.parquet", rows)["click_score"]
        classes = [score[label == 1], score[label == 0]]
        ranks = np.split(stats.rankdata(np.concatenate(classes)), [len(classes[0])])
        return [(ranks[at] - stats.rankdata(classes[at])) / len(classes[1 - at]) for at in range(2)]

    pairs = zip(placements("a"), placements("b"), strict=True)
    want = np.sqrt(sum(np.var(one - other, ddof=1) / len(one) for one, other in pairs))
    for unit in ("--independent-rows", "--unit row"):
        result = compare(folder, f"a b --data large.parquet --metric click.auc {unit}")
        found = result["runs"][0]["eval"]["click"]["auc"]
        assert found["standard_error"] == pytest.approx(want, rel=0.015)
        reach = stats.t.ppf(0.975, found["degrees_of_freedom"]) * found["standard_error"]
        assert found["interval"][1] - found["difference"] == pytest.approx(reach, rel=1e-4)


def test_down_sampled_data_has_the_interval_of_a_bootstrap_over_users(folder: Path) -> None:
    rows = log(2, 500)
    one, other = (scored(folder, name, "test.parquet", rows) for name in ("lone", "b"))
    known = ~np.isnan(rows["clicked"])
    label = rows["clicked"][known]

    def difference(draws: np.ndarray) -> float:
        weight = draws[rows["user"][known]] * np.where(label == 0, 4, 1)
        losses = [-np.log(abs(1 - label - own["click_score"][known])) for own in (one, other)]
        return np.average(losses[1] - losses[0], weights=weight)

    draws = np.random.default_rng(0).multinomial(500, np.full(500, 1 / 500), 4000)
    want = np.quantile([difference(own) for own in draws], [0.025, 0.975])
    # `b` has other tasks, metrics and weights, and is held to the baseline's.
    result = compare(folder, "lone b --data test.parquet --negatives-kept 0.25")
    found = result["runs"][0]["eval"]
    assert list(found) == ["click"] and set(found["click"]) == {"auc", "logloss", "calibration"}
    assert found["click"]["logloss"]["difference"] == pytest.approx(difference(np.ones(500)), 1e-5)
    assert found["click"]["logloss"]["interval"] == pytest.approx(want, abs=0.08 * np.ptp(want))


def test_intervals_cover_the_truth_and_many_of_them_raise_no_alarm(folder: Path) -> None:
    rows = log(4, 400 * 100)
    write(folder / "worlds.parquet", rows | {"world": rows["user"] // 100})

    def coverages(flags: str, code: int) -> list[float]:
        result = compare(folder, f"a b --data worlds.parquet --by world {flags}", code)
        worlds = [own["eval"] for own in result["runs"][0]["slices"]]
        keys = [(task, metric) for task in worlds[0] for metric in worlds[0][task]]
        ends = np.array([[own[task][name]["interval"] for own in worlds] for task, name in keys])
        return list(np.mean((ends[..., 0] <= 0) & (ends[..., 1] >= 0), axis=1))

    # Of 400 worlds, the share that is covered has a standard deviation of 0.011.
    found = coverages("", 0)
    assert len(found) == 10 and min(found) > 0.92 and np.mean(found) < 0.97, found
    assert coverages("--independent-rows --metric mse", 3)[0] < 0.85


def test_ranking_metrics_have_the_error_of_evaluating_without_each_unit(tmp_path: Path) -> None:
    rng = np.random.default_rng(0)
    sequences = [((rng.integers(60) + np.arange(9)) % 60).tolist() for _ in range(300)]
    for cut, part in enumerate(["test", "valid", "train"]):
        pq.write_table(rows_of(sequences, cut), tmp_path / f"{part}.parquet")
    listed = '--set=tasks.next.metrics=["ndcg@10", "hit_rate@5", "mrr", "coverage@1"]'
    train(tmp_path, "sasrec", NEXT_ITEM, listed)
    train(tmp_path, "towers", TWO_TOWERS, listed)
    units = np.arange(120) % 12
    rows = rows_of(sequences[:120], 0).append_column("user", [units])
    pq.write_table(rows, tmp_path / "rows.parquet")

    def measure(kept: np.ndarray) -> list[dict]:
        pq.write_table(rows.filter(kept), tmp_path / "kept.parquet")
        flags = ["xdl", "eval", "--data=kept.parquet", "--json", "--checkpoint"]
        sides = [json.loads(succeed(tmp_path, *flags, name)) for name in ("sasrec", "towers")]
        names = [name for name in sides[0]["next"] if "popularity" not in name]
        return [{("next", name): side["next"][name] for name in names} for side in sides]

    result = compare(tmp_path, "sasrec towers --data rows.parquet --unit user")
    assert_is_jackknife(result["runs"][0]["eval"], units, measure)

    recalling = '--set=tasks.next.metrics=["recall@5"]'
    train(tmp_path, "early", TWO_TOWERS, recalling, "--set=train.max_steps=1")
    train(tmp_path, "late", TWO_TOWERS, recalling)
    found = compare(tmp_path, "early late --data test.parquet")["runs"][0]["eval"]["next"]
    vectors = {}
    for name in ("early", "late"):
        for layer in ("user", "thing"):
            flags = [f"--checkpoint={name}", "--data=test.parquet", "--output=vectors.parquet"]
            succeed(tmp_path, "xdl", "predict", *flags, f"--layer={layer}")
            own = np.array(pq.read_table(tmp_path / "vectors.parquet")[layer].to_pylist())
            vectors[name, layer] = own
    _, first, item = np.unique([own[-1] for own in sequences], True, True)
    hits = []
    for name in ("early", "late"):
        scores = vectors[name, "user"] @ vectors[name, "thing"][first].T
        hits.append((scores > scores[np.arange(300), item][:, None]).sum(1) < 5)
    gains = hits[1].astype(float) - hits[0]
    assert found["recall@5"]["difference"] == pytest.approx(gains.mean())
    assert found["recall@5"]["standard_error"] == pytest.approx(stats.sem(gains))


@pytest.mark.parametrize(
    ("words", "code", "verdicts"),
    [
        ("a a", 0, ["unclear"]),
        ("a b poor", 3, ["unclear", "worse"]),
        ("poor a --require-better", 0, ["better"]),
        ("a b --require-better", 3, ["unclear"]),
        ("a poor --metric auc --tolerance 0.3", 0, ["tolerated"]),
        ("a poor --metric auc --tolerance 0.3 --tolerance click.auc=1%", 3, ["worse"]),
        ("a poor --metric spend --tolerance mse=200% --tolerance mae=1", 0, ["tolerated"]),
    ],
)
def test_the_exit_code_follows_the_verdicts(
    folder: Path, words: str, code: int, verdicts: list[str]
) -> None:
    result = compare(folder, f"{words} --data test.parquet", code)
    assert [own["verdict"] for own in result["runs"]] == verdicts


def test_a_calibration_is_judged_by_its_distance_from_1(folder: Path) -> None:
    rows = log(2, 500)
    for shift, verdict in [(0.0, "worse"), (-2.5, "better"), (2.5, "better")]:
        # The run's scores are too high, and the baseline's are right, far too low or far too high.
        moved = rows | {"a": rows["a"] + shift, "b": rows["a"] + 1}
        write(folder / "moved.parquet", moved)
        result = compare(folder, "a b --data moved.parquet --metric calibration")
        assert result["runs"][0]["verdict"] == verdict, result


def test_a_trifling_change_of_calibration_decides_nothing(folder: Path) -> None:
    rows = log(2, 500)
    write(folder / "nudged.parquet", rows | {"a": rows["a"] + 1, "b": rows["a"] + 1.01})
    flags = "--data nudged.parquet --metric click.auc --metric calibration"
    for words, code, verdict in [
        ("a b", 0, "tolerated"),
        ("a b --tolerance calibration=0", 3, "worse"),
        ("b a --require-better", 3, "better"),
    ]:
        (got,) = compare(folder, f"{words} {flags}", code)["runs"]
        assert got["eval"]["click"]["calibration"]["verdict"] == verdict


def test_a_slice_that_got_worse_is_found_and_shown(folder: Path) -> None:
    rows = log(2, 500)
    write(folder / "hurt.parquet", rows | {"a": np.where(rows["country"] == "fr", 0, rows["a"])})
    succeed(folder, "xdl", "export", "--checkpoint=a", "--output=exported")
    words = "compare poor exported --data hurt.parquet --by country --metric click.auc"
    done = run(folder, "xdl", *words.split())
    lines = [line.split() for line in done.stdout.splitlines()]
    assert done.returncode == 3 and lines[0] == ["exported", "is", "worse", "than", "poor"]
    assert {line[0]: line[-1] for line in lines[3:5]} == {"de": "better", "fr": "worse"}


@pytest.mark.parametrize(
    ("words", "code", "says"),
    [
        ("a other", 2, "has other labels, first in row"),
        ("a b --metric auc --metric acu", 2, '"acu" names nothing that is compared'),
        ("a b --metric auc --tolerance mse=1", 2, '"mse" names nothing that is compared'),
        ("a b --tolerance auc=-1", 2, "an amount of 0 or more"),
        ("a lone --metric spend", 2, "shares no metric of --metric"),
        ("a b --unit country", 1, 'needs 10 values of "country"'),
        ("a b --unit both", 2, "does not hold one id for each row"),
        ("a b --unit nobody", 1, "nobody"),
        ("a b --lookup items", 2, "no run has a side table"),
        ("a nowhere", 1, "nowhere"),
    ],
)
def test_what_does_not_compare_is_refused(folder: Path, words: str, code: int, says: str) -> None:
    if "other" in words:
        train(
            folder,
            "other",
            LONE_TASK,
            "--set=tasks.click.label=kind",
            "--set=tasks.click.positive=[2]",
        )
    done = run(folder, "xdl", "compare", *words.split(), "--data=small.parquet")
    assert done.returncode == code and says in done.stderr, done.stderr
