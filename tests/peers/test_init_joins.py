"""`xdl init` with side tables, counters and the latest state."""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from programs import run, succeed
from serving import serving

ROWS = 6000
ITEMS = 300
USERS = 120
START = pd.Timestamp("2026-01-01")
Model = dict[str, Any]


def shop() -> tuple[pd.DataFrame, pd.DataFrame]:
    """A log, and the items whose category decides its label. All ids count from 0."""
    random = np.random.default_rng(0)
    items = pd.DataFrame({"item_id": np.arange(ITEMS)})
    items["category"] = random.choice(list("abcdef"), ITEMS)
    items["price"] = random.uniform(1, 50, ITEMS).round(2)
    log = pd.DataFrame({"user_id": random.integers(0, USERS, ROWS)})
    log["item_id"] = random.integers(0, ITEMS, ROWS)
    log["time"] = START + pd.to_timedelta(np.arange(ROWS) * 20, "min")
    is_liked = items["category"].isin(["a", "b"]).to_numpy()[log["item_id"]]
    log["label"] = random.random(ROWS) < np.where(is_liked, 0.75, 0.2)
    return log, items


def write(folder: Path, **tables: pd.DataFrame) -> None:
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)


def init(folder: Path, *flags: str, data: str = "log.parquet") -> Model:
    text = succeed(folder, "xdl", "init", data, "--label=label", *flags)
    (folder / "model.toml").write_text(text)
    return tomllib.loads(text)


def refusal(folder: Path, *flags: str) -> str:
    done = run(folder, "xdl", "init", "log.parquet", "--label=label", *flags)
    assert done.returncode != 0 and not done.stdout
    return done.stderr


def offered(message: str) -> list[str]:
    """The value of each flag that a refusal lists."""
    return [shlex.split(flag)[0] for flag in re.findall(r"^ +--join (.*?) +#", message, re.M)]


def train(folder: Path) -> float:
    succeed(folder, "xdl-train", "--model=model.toml", "--output=run")
    return json.loads((folder / "run/summary.json").read_text())["eval"]["click"]["auc"]


def comment(folder: Path) -> str:
    return (folder / "model.toml").read_text().split("[data]")[0]


def key_of(lookup: Model) -> Model:
    return {key: lookup[key] for key in ("key", "on", "valid_from", "time") if key in lookup}


def sequences(folder: Path, *flags: str) -> None:
    roles = "--by=user_id", "--time=time", "--columns=item_id"
    succeed(folder, "xdl", "sequences", "log.parquet", *roles, *flags, "--output=data")


def test_a_tables_columns_are_learnt_from(tmp_path: Path) -> None:
    log, items = shop()
    # The last rows' items are new, so only their category can tell.
    late = log.index >= 0.9 * ROWS
    log.loc[late, "item_id"] += ITEMS
    items = pd.concat([items, items.assign(item_id=items["item_id"] + ITEMS)])
    write(tmp_path, log=log, items=items.assign(item_id=items["item_id"].astype(str)))
    model = init(tmp_path, "--join=items.parquet")
    assert key_of(model["lookups"]["items"]) == {"key": "item_id"}
    assert "category" in model["sparse"] and "price" in model["dense"]
    assert train(tmp_path) > 0.7


@pytest.mark.parametrize("key", ["id", "ID", "ItemId", "item"])
def test_a_near_name_is_the_key_although_other_ids_overlap_too(tmp_path: Path, key: str) -> None:
    log, items = shop()
    write(
        tmp_path,
        log=log.assign(id=log["user_id"] % 7),
        items=items.rename(columns={"item_id": key}),
    )
    model = init(tmp_path, "--join=items.parquet")
    assert key_of(model["lookups"]["items"]) == {"key": key, "on": "item_id"}
    succeed(tmp_path, "xdl", "check", "--model=model.toml")


def test_dense_ids_alone_decide_nothing_and_the_offered_flag_works(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log, catalog=items.rename(columns={"item_id": "id"}))
    flags = offered(refusal(tmp_path, "--join=catalog.parquet"))
    assert flags == ["catalog.parquet:item_id=id", "catalog.parquet:user_id=id"]
    model = init(tmp_path, "--join", flags[0])
    assert key_of(model["lookups"]["catalog"]) == {"key": "id", "on": "item_id"}


def test_an_id_that_only_numbers_the_rows_is_not_taken(tmp_path: Path) -> None:
    log, items = shop()
    log["item_id"] += 100
    items = items.rename(columns={"item_id": "id"})
    write(tmp_path, log=log, items=items.assign(article=items["id"] + 100))
    assert "items.parquet:item_id=article" in offered(refusal(tmp_path, "--join=items.parquet"))


def test_words_in_common_are_a_key_unless_two_columns_have_them(tmp_path: Path) -> None:
    log, items = shop()
    log["thing"] = "sku-" + log.pop("item_id").astype(str)
    items["article"] = "sku-" + items["item_id"].astype(str)
    write(tmp_path, log=log, catalog=items.rename(columns={"item_id": "id"}))
    model = init(tmp_path, "--join=catalog.parquet")
    assert key_of(model["lookups"]["catalog"]) == {"key": "article", "on": "thing"}
    write(tmp_path, log=log.assign(beside=log["thing"].to_numpy()[::-1]))
    flags = offered(refusal(tmp_path, "--join=catalog.parquet"))
    assert {"catalog.parquet:thing=article", "catalog.parquet:beside=article"} <= set(flags)


def test_two_keys_that_disagree_are_asked_about_unless_the_name_tells(tmp_path: Path) -> None:
    log, items = shop()
    items["user_id"] = np.random.default_rng(1).permutation(ITEMS)
    write(tmp_path, log=log, extra=items, items=items)
    flags = offered(refusal(tmp_path, "--join=extra.parquet"))
    assert flags[:2] == ["extra.parquet:item_id=item_id", "extra.parquet:user_id=user_id"]
    lookup = init(tmp_path, "--join=items.parquet")["lookups"]["items"]
    assert key_of(lookup) == {"key": "item_id"} and lookup["prefix"] == "items_"


def test_a_key_of_two_columns(tmp_path: Path) -> None:
    log, _ = shop()
    pairs = log[["user_id", "item_id"]].drop_duplicates()
    pairs["affinity"] = np.random.default_rng(1).random(len(pairs))
    write(tmp_path, log=log, pairs=pairs)
    model = init(tmp_path, "--join=pairs.parquet")
    assert key_of(model["lookups"]["pairs"]) == {"key": ["user_id", "item_id"]}


def test_a_key_in_a_later_table(tmp_path: Path) -> None:
    log, items = shop()
    brands = pd.DataFrame({"id": np.arange(ITEMS), "sector": items.pop("category")})
    write(tmp_path, log=log, items=items.assign(brand_id=items["item_id"]), brands=brands)
    model = init(tmp_path, "--join=brands.parquet", "--join=items.parquet", "--drop=item_id")
    assert key_of(model["lookups"]["brands"]) == {"key": "id", "on": "brand_id"}
    assert train(tmp_path) > 0.7


def versions(items: pd.DataFrame, time: str) -> pd.DataFrame:
    later = items.assign(price=items["price"] + 1, **{time: START + pd.Timedelta(days=40)})
    return pd.concat([items.assign(**{time: START}), later])


@pytest.mark.parametrize("time", ["valid_from", "updated_at", "start_date"])
def test_a_time_tells_versions_apart(tmp_path: Path, time: str) -> None:
    log, items = shop()
    write(tmp_path, log=log, items=versions(items, time))
    model = init(tmp_path, "--join=items.parquet")
    want = {"key": "item_id", "valid_from": time, "time": "time"}
    assert key_of(model["lookups"]["items"]) == want
    assert train(tmp_path) > 0.7


def test_a_row_that_holds_from_a_time_is_not_given_to_earlier_rows(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log, items=items.assign(valid_from=START + pd.Timedelta(days=9)))
    assert init(tmp_path, "--join=items.parquet")["lookups"]["items"]["valid_from"] == "valid_from"


def test_a_time_of_another_meaning_is_asked_about(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log, items=versions(items, "release_date"))
    [flag] = offered(refusal(tmp_path, "--join=items.parquet"))
    assert flag == "items.parquet:item_id=item_id@time=release_date"
    assert init(tmp_path, "--join", flag)["lookups"]["items"]["valid_from"] == "release_date"


def test_a_category_and_a_time_that_are_unique_by_chance_are_no_key(tmp_path: Path) -> None:
    log, items = shop()
    log = log.merge(items[["item_id", "category"]], how="left")
    items["updated_at"] = START + pd.to_timedelta(np.arange(ITEMS), "s")
    write(tmp_path, log=log, catalog=items.rename(columns={"item_id": "id"}))
    assert "catalog.parquet:item_id=id" in offered(refusal(tmp_path, "--join=catalog.parquet"))


def test_a_column_that_is_unique_in_a_small_table_waits_for_the_real_key(tmp_path: Path) -> None:
    log, items = shop()
    countries = ["de", "fr", "it", "uk"]
    log["country"] = np.array(countries)[log["user_id"] % 4]
    brands = pd.DataFrame({"brand_id": range(4), "country": countries})
    write(tmp_path, log=log, items=items.assign(brand_id=items["item_id"] % 4), brands=brands)
    model = init(tmp_path, "--join=brands.parquet", "--join=items.parquet")
    assert key_of(model["lookups"]["brands"]) == {"key": "brand_id"}


def test_one_table_serves_two_columns_and_a_list(tmp_path: Path) -> None:
    log, items = shop()
    log["beside"] = log["item_id"].to_numpy()[::-1]
    log["basket_ids"] = [[item, (item + 1) % ITEMS][: 1 + item % 2] for item in log["beside"]]
    write(tmp_path, log=log, items=items)
    flags = [
        f"--join=items.parquet:{column}=item_id" for column in ("item_id", "beside", "basket_ids")
    ]
    model = init(tmp_path, *flags)
    assert {"category", "beside_category", "basket_ids_category"} <= set(model["sparse"])
    assert train(tmp_path) > 0.7


def test_a_table_of_any_columns_beside_a_padded_history_trains(tmp_path: Path) -> None:
    log, items = shop()
    random = np.random.default_rng(1)
    lengths = random.integers(0, 7, ROWS)
    log["hist_item_id"] = [[*random.integers(1, ITEMS, n), *[0] * (6 - n)] for n in lengths]
    items["vector"] = list(random.random((ITEMS, 4)))
    items["tags"] = [[f"t{tag}" for tag in range(item % 4)] for item in range(ITEMS)]
    items["box"] = [{"colour": f"c{item % 5}", "width": item / 7} for item in range(ITEMS)]
    items["released"] = START - pd.to_timedelta(np.arange(ITEMS), "D")
    items["shelf"] = pd.Categorical(random.choice(["top", "low", "mid"], ITEMS))
    items["nothing"] = None
    write(tmp_path, log=log, items=items[:-20])
    model = init(tmp_path, "--join=items.parquet")
    assert {"tags", "box_colour", "shelf", "hist_category"} <= set(model["sparse"])
    assert {"vector", "box_width"} <= set(model["dense"])
    assert "days_since_released" in model["dense"]
    assert train(tmp_path) > 0.7


def test_the_label_may_be_in_a_table(tmp_path: Path) -> None:
    log, items = shop()
    log["event_id"] = np.arange(ROWS)
    write(tmp_path, log=log.drop(columns="label"), items=items, events=log[["event_id", "label"]])
    init(tmp_path, "--join=items.parquet", "--join=events.parquet")
    assert train(tmp_path) > 0.7


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("twice.parquet", 'item_id = "7" occurs twice'),
        ("twice.parquet:item_id", 'item_id = "7" occurs twice'),
        ("padded.parquet", "none of the data's keys"),
        ("empty.parquet", "has no rows"),
        ("missing.parquet", "missing.parquet"),
        ("items.parquet:itme_id=item_id", 'did you mean "item_id"'),
        ("items.parquet:itm", 'there is no column "itm"'),
        ("items.parquet:item_id,item_id", "has a column twice"),
        ("items.parquet:item_id=price", '"price" holds no ids'),
        ("items.parquet:item_id=", "PATH:DATA_COLUMN=TABLE_COLUMN"),
    ],
)
def test_a_table_that_cannot_be_joined_is_named(tmp_path: Path, flag: str, said: str) -> None:
    log, items = shop()
    padded = items.assign(item_id=items["item_id"].map("{:05}".format))
    twice = pd.concat([items, items[7:8]])
    write(tmp_path, log=log, items=items, twice=twice, padded=padded, empty=items[:0])
    message = refusal(tmp_path, "--join", flag)
    assert said in message and flag.split(":")[0] in message and "help:" in message


def test_the_comment_has_the_absent_share(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log, items=items[:100])
    init(tmp_path, "--join=items.parquet")
    assert f"{(log['item_id'] >= 100).mean():.1%} of the keys are absent" in comment(tmp_path)


def test_a_name_in_both_is_used_once_or_gets_a_prefix(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log.merge(items[["item_id", "category"]], how="left"), items=items)
    assert init(tmp_path, "--join=items.parquet")["lookups"]["items"]["columns"] == ["price"]
    succeed(tmp_path, "xdl", "check", "--model=model.toml")
    write(tmp_path, log=log.assign(price=np.random.default_rng(1).random(ROWS)))
    model = init(tmp_path, "--join=items.parquet")
    assert set(model["dense"]) == {"price", "items_price"}
    assert train(tmp_path) > 0.7


def test_joined_columns_are_checked_kept_and_dropped(tmp_path: Path) -> None:
    log, items = shop()
    log["event_id"] = np.arange(ROWS)
    events = pd.DataFrame({"event_id": log["event_id"], "outcome": log["label"] + 0.5})
    items["title"] = "title-" + items["item_id"].astype(str)
    write(tmp_path, log=log, items=items, events=events)
    joins = "--join=items.parquet", "--join=events.parquet"
    assert set(init(tmp_path, *joins)["lookups"]) == {"items"}
    assert '"outcome": it looks like a copy of the label' in comment(tmp_path)
    assert '"title": it is only another name for "item_id"' in comment(tmp_path)
    model = init(tmp_path, *joins, "--keep=outcome", "--keep=title", "--drop=price")
    assert set(model["dense"]) == {"outcome"} and "title" in model["sparse"]


def test_odd_names_stay_text(tmp_path: Path) -> None:
    log, items = shop()
    odd = 'the "item"\n[id]'
    log = log.rename(columns={"item_id": odd})
    write(tmp_path, log=log, items=items.rename(columns={"item_id": odd}))
    roles = "--by=user_id", "--time=time", f"--columns={odd}", "--counts"
    succeed(tmp_path, "xdl", "sequences", "log.parquet", *roles, "--output=data")
    model = init(tmp_path, "--join=items.parquet", data="data")
    assert model["lookups"]["items"]["key"] == odd
    assert f"last_time_{odd}" in [entry["from"] for entry in model["elapsed"].values()]
    assert train(tmp_path) > 0.7


def test_a_history_of_keys_brings_one_of_categories(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log, items=items)
    sequences(tmp_path)
    model = init(tmp_path, "--join=items.parquet", data="data")
    attention = model["layers"]["interest"]
    assert attention["query"] == ["item_id", "category"]
    assert attention["keys"] == ["hist_item_id", "hist_category"]
    assert train(tmp_path) > 0.7
    with serving(tmp_path / "run") as server:
        shared = {"user_id": 3, "time": "2026-06-01T00:00:00Z"}
        scores = server.predict("model", [{"item_id": item} for item in range(ITEMS)], shared)
    by_category = pd.Series(scores).groupby(items["category"]).mean()
    assert set(by_category.nlargest(2).index) == {"a", "b"}
    model = init(tmp_path, "--join=items.parquet", "--drop=hist_category", data="data")
    assert "hist_category" not in model["sparse"]


def repeats() -> pd.DataFrame:
    """The label is whether the user has had the item, which the counters give away."""
    log, _ = shop()
    log["item_id"] %= 40
    return log.assign(label=log.duplicated(["user_id", "item_id"]))


@pytest.mark.parametrize("data", ["data", "data/train.parquet"])
def test_counters_are_amounts_and_elapsed_times_however_strong(tmp_path: Path, data: str) -> None:
    write(tmp_path, log=repeats())
    sequences(tmp_path, "--counts", "--valid-from=2026-03-10")
    model = init(tmp_path, data=data)
    counts = {"count_item_id", "count_user_id", "popularity_item_id"}
    assert set(model["dense"]) == counts | {"days_since_item_id", "days_since_user_id"}
    want = {"from": "last_time_item_id", "to": "time", "unit": "days"}
    assert model["elapsed"]["days_since_item_id"] == want
    assert "lookups" in model
    assert train(tmp_path) > 0.99


@pytest.mark.parametrize(
    "columns, flags, data",
    [
        ("rating", [], "data"),
        ("rating", [], "copy.parquet"),
        ("label", [], "data"),
        ("mood", ["--drop=mood"], "data"),
    ],
)
def test_counters_of_an_outcome_are_left_out(
    tmp_path: Path, columns: str, flags: list[str], data: str
) -> None:
    """Ratings are random, so the honest AUC is a half."""
    log, _ = shop()
    random = np.random.default_rng(2)
    rating = random.integers(1, 6, ROWS)
    log["label"] = rating >= 4
    if columns == "rating":
        log["rating"] = rating
    elif columns == "mood":
        log["mood"] = np.where(random.random(ROWS) < 0.8, rating, 3)
    write(tmp_path, log=log)
    when = [] if columns == "label" else ["--when=label"]
    roles = "--by=user_id", "--time=time", f"--columns=item_id,{columns}", "--counts"
    succeed(tmp_path, "xdl", "sequences", "log.parquet", *roles, *when, "--output=data")
    shutil.copy(tmp_path / "data/train.parquet", tmp_path / "copy.parquet")
    model = init(tmp_path, *flags, data=data)
    assert "count_item_id" in model["dense"]
    assert not [name for name in model["dense"] if f"_{columns}" in name.replace("id_label", "")]
    assert not any(columns in lookup["key"] for lookup in model.get("lookups", {}).values())
    assert "share" not in model["sparse"].get(f"hist_{columns}", {})
    assert train(tmp_path) < 0.6


def test_a_state_that_was_made_again_with_other_flags_is_refused(tmp_path: Path) -> None:
    log, _ = shop()
    write(tmp_path, log=log, asked=log.tail(1).assign(time=START + pd.Timedelta(days=200)))
    sequences(tmp_path, "--counts")
    init(tmp_path, data="data")
    train(tmp_path)
    ask = "predict", "--checkpoint=run", "--data=asked.parquet", "--output=out.parquet"
    for flag in "--when=label", "--recent=3d", "--max-length=5", "--recent=none", None:
        shutil.rmtree(tmp_path / "data")
        sequences(tmp_path, "--counts", flag or "--recent=672h")
        for words in ask, ("export", "--checkpoint=run", "--output=export"):
            done = run(tmp_path, "xdl", *words)
            assert done.returncode == (flag is not None), done.stderr
            assert flag in (None, "--recent=none") or flag.replace("=", " ") in done.stderr


@pytest.mark.parametrize("flags, says", [([], "is older than"), (["--max-length=3"], "length 3")])
def test_training_rows_must_go_with_the_models_state(
    tmp_path: Path, flags: list[str], says: str
) -> None:
    log, _ = shop()
    write(tmp_path, log=log[:4000], day=log[4000:5000], whole=log)
    sequences(tmp_path, "--counts")
    init(tmp_path, data="data")
    roles = "--by=user_id", "--time=time", "--columns=item_id", "--counts"
    succeed(tmp_path, "xdl", "sequences", "whole.parquet", *roles, *flags, "--output=again")
    done = run(tmp_path, "xdl", "check", "--model=model.toml", "--set=data.train=again")
    assert done.returncode != 0 and says in done.stderr, done.stderr
    succeed(tmp_path, "xdl", "sequences", "day.parquet", "--update=data", "--output=day")
    for rows in "data", "day":
        succeed(tmp_path, "xdl", "check", "--model=model.toml", f"--set=data.train={rows}")


@pytest.mark.parametrize("day", ["d", "date_block_num"])
def test_daily_totals_under_a_days_number_of_any_name_are_asked_about(
    tmp_path: Path, day: str
) -> None:
    log, _ = shop()
    log[day] = (log.pop("time") - START).dt.days
    totals = log.groupby(["item_id", day])["label"].agg(views="size", rate="mean").reset_index()
    write(tmp_path, log=log, totals=totals)
    assert "each row sees its own day's labels" in refusal(tmp_path, "--join=totals.parquet")


def test_only_a_strong_counter_holds_the_embeddings_back(tmp_path: Path) -> None:
    penalties = []
    for log in shop()[0], repeats():
        write(tmp_path, log=log)
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        sequences(tmp_path, "--counts")
        noisy = pd.read_parquet(tmp_path / "data")
        noisy["label"] ^= np.random.default_rng(1).random(ROWS) < 0.1
        write(tmp_path, noisy=noisy)
        penalties.append(init(tmp_path, data="noisy.parquet")["tables"]["l2"])
    assert penalties[1] == pytest.approx(20 * penalties[0], rel=0.05)


def test_a_days_number_is_a_time_too(tmp_path: Path) -> None:
    log = repeats()
    write(tmp_path, log=log.assign(time=(log["time"] - START).dt.days))
    sequences(tmp_path, "--counts")
    model = init(tmp_path, "--drop=last_time_user_id", data="data")
    assert model["elapsed"] == {"time_since_item_id": {"from": "last_time_item_id", "to": "time"}}
    assert "time" not in model["dense"] and "time" not in model["sparse"]
    succeed(tmp_path, "xdl", "check", "--model=model.toml")


def test_ids_and_a_time_score_as_the_next_rows_of_the_log_would(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log, items=items)
    sequences(tmp_path, "--counts", "--when=label")
    model = init(tmp_path, "--join=items.parquet", data="data")
    latest = [lookup for name, lookup in model["lookups"].items() if name != "items"]
    assert latest and all(lookup["scoring_only"] for lookup in latest)
    train(tmp_path)

    # The last user and the last item are new.
    asked = pd.DataFrame({"user_id": [0, 1, 2, USERS, 3], "item_id": [5, 6, 7, 8, ITEMS]})
    asked.loc[0, ["user_id", "item_id"]] = log.loc[ROWS - 1, ["user_id", "item_id"]].to_list()
    asked["time"] = log["time"].max() + pd.Timedelta(seconds=1)
    write(tmp_path, asked=asked, longer=pd.concat([log, asked.assign(label=False)]))
    roles = "--by=user_id", "--time=time", "--columns=item_id", "--counts", "--when=label"
    succeed(tmp_path, "xdl", "sequences", "longer.parquet", *roles, "--output=longer")
    scores = []
    for data in "asked.parquet", "longer":
        succeed(
            tmp_path, "xdl", "predict", "--checkpoint=run", "--data", data, "--output=out.parquet"
        )
        scores.append(pd.read_parquet(tmp_path / "out.parquet")["click"].to_numpy()[-len(asked) :])
    np.testing.assert_allclose(scores[0], scores[1], atol=1e-3)


def test_the_state_of_another_log_is_not_wired_in(tmp_path: Path) -> None:
    log, _ = shop()
    write(tmp_path, log=log)
    sequences(tmp_path, "--counts")
    other = log.rename(columns={"user_id": "visitor"}).assign(
        hist_item_id=[[1, 2], [3]] * (ROWS // 2)
    )
    write(tmp_path / "data", other=other)
    assert "lookups" not in init(tmp_path, data="data/other.parquet")


@pytest.mark.parametrize("path", ["items", "items/*.parquet"])
def test_a_folder_or_a_glob_is_a_table(tmp_path: Path, path: str) -> None:
    log, items = shop()
    (tmp_path / "items").mkdir()
    write(tmp_path, log=log)
    write(tmp_path / "items", first=items[:100], rest=items[100:])
    [lookup] = init(tmp_path, f"--join={path}")["lookups"].values()
    assert key_of(lookup) == {"key": "item_id"}
    assert train(tmp_path) > 0.7


def test_a_dates_digits_are_a_clock_of_days(tmp_path: Path) -> None:
    log, _ = shop()
    write(tmp_path, log=log.assign(time=log["time"].dt.strftime("%Y%m%d").astype(int)))
    sequences(tmp_path, "--counts")
    elapsed = init(tmp_path, data="data")["elapsed"]
    assert elapsed["days_since_item_id"]["unit"] == "days"


@pytest.mark.parametrize("day", ["date", "dt", "time", "snapshot_date"])
def test_daily_totals_are_asked_about(tmp_path: Path, day: str) -> None:
    log, _ = shop()
    days = log["time"].dt.normalize().rename(day)
    totals = log.groupby(["item_id", days])["label"].mean().rename("ctr").reset_index()
    write(tmp_path, log=log, item_daily=totals)
    message = refusal(tmp_path, "--join=item_daily.parquet")
    assert f"item_daily.parquet:item_id=item_id@time={day}" in offered(message)
    assert "only from the next day" in message


def test_a_column_that_the_table_is_named_after_is_a_rival(tmp_path: Path) -> None:
    log, _ = shop()
    log["author_id"] = log["user_id"].to_numpy()[::-1]
    authors = pd.DataFrame({"user_id": np.arange(USERS), "fans": np.arange(USERS) / 7})
    write(tmp_path, log=log, authors=authors)
    flags = offered(refusal(tmp_path, "--join=authors.parquet"))
    assert flags == ["authors.parquet:author_id=user_id", "authors.parquet:user_id=user_id"]


def test_a_tables_own_id_that_finds_more_is_a_rival(tmp_path: Path) -> None:
    log, items = shop()
    owners = np.random.default_rng(1).permutation(ITEMS) + USERS // 3
    listings = items.rename(columns={"item_id": "id"}).assign(user_id=owners)
    write(tmp_path, log=log, listings=listings)
    flags = offered(refusal(tmp_path, "--join=listings.parquet"))
    assert {"listings.parquet:item_id=id", "listings.parquet:user_id=user_id"} <= set(flags)


def test_counters_that_no_state_lists_are_checked_for_leaks(tmp_path: Path) -> None:
    log, _ = shop()
    log["count_click"] = log["label"].astype(int)
    log["last_time_click"] = (log["time"] - pd.Timedelta(seconds=1)).where(log["label"])
    write(tmp_path, log=log)
    assert "dense" not in init(tmp_path)
    for name in "count_click", "days_since_click":
        assert f'"{name}": it looks like a copy of the label' in comment(tmp_path)
    assert set(init(tmp_path, "--keep=count_click")["dense"]) == {"count_click"}


def test_a_copy_of_honest_counters_is_read_as_the_original(tmp_path: Path) -> None:
    write(tmp_path, log=shop()[0])
    sequences(tmp_path, "--counts")
    shutil.copy(tmp_path / "data/train.parquet", tmp_path / "copy.parquet")
    original = init(tmp_path, data="data")
    copy = init(tmp_path, data="copy.parquet")
    assert "lookups" not in copy
    assert copy["elapsed"] == original["elapsed"] and copy["dense"] == original["dense"]


def test_a_weekday_is_not_the_counters_clock(tmp_path: Path) -> None:
    log, _ = shop()
    log["day"] = log.pop("time").dt.day_of_week
    log["order_number"] = log.groupby("user_id").cumcount() + 1
    write(tmp_path, log=log)
    roles = "--by=user_id", "--time=order_number", "--columns=item_id", "--counts"
    succeed(tmp_path, "xdl", "sequences", "log.parquet", *roles, "--output=data")
    shutil.copy(tmp_path / "data/train.parquet", tmp_path / "copy.parquet")
    elapsed = init(tmp_path, data="copy.parquet")["elapsed"]
    assert {entry["to"] for entry in elapsed.values()} == {"order_number"}


def test_a_signup_beside_a_counted_day_is_not_taken_for_the_rows_time(tmp_path: Path) -> None:
    log, items = shop()
    log["day"] = (log["time"] - START).dt.days
    write(tmp_path, log=log, items=versions(items, "valid_from"))
    assert init(tmp_path, "--join=items.parquet")["lookups"]["items"]["time"] == "time"
    log["signup_date"] = START + pd.to_timedelta(log["user_id"], "D")
    write(tmp_path, log=log.drop(columns="time"))
    assert "which times to compare" in refusal(tmp_path, "--join=items.parquet")


def test_rows_that_hold_from_a_time_need_a_clock(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log.drop(columns="time"), items=items.assign(valid_from=START))
    message = refusal(tmp_path, "--join=items.parquet")
    assert 'its rows hold from "valid_from"' in message and "help:" in message


def test_two_times_that_could_end_a_row_are_asked_about(tmp_path: Path) -> None:
    log, items = shop()
    table = versions(items, "valid_from")
    end = table["valid_from"] + pd.Timedelta(days=30)
    write(tmp_path, log=log, items=table.assign(end_date=end, expiry_date=end))
    assert "may end a row" in refusal(tmp_path, "--join=items.parquet")


@pytest.mark.parametrize("end", ["valid_to", "end_date"])
def test_a_versions_end_is_written(tmp_path: Path, end: str) -> None:
    log, items = shop()
    table = versions(items, "valid_from")
    table[end] = table["valid_from"] + pd.Timedelta(days=30)
    write(tmp_path, log=log, items=table)
    assert init(tmp_path, "--join=items.parquet")["lookups"]["items"]["valid_to"] == end
    assert f'rows that end at their "{end}"' in comment(tmp_path)


def test_a_column_named_as_of_trains_beside_the_latest_state(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log, items=items.assign(as_of=items["category"] + "x"))
    sequences(tmp_path, "--counts")
    assert "as_of" in init(tmp_path, "--join=items.parquet", data="data")["sparse"]
    assert train(tmp_path) > 0.7


@pytest.mark.parametrize("drop", ["price", "offers", "offers.shop"])
def test_a_list_of_structs_is_passed_over(tmp_path: Path, drop: str) -> None:
    log, items = shop()
    items["offers"] = [[{"shop": item % 4}] for item in range(ITEMS)]
    write(tmp_path, log=log, items=items)
    flags = "--label=label", "--join=items.parquet", f"--drop={drop}"
    done = run(tmp_path, "xdl", "init", "log.parquet", *flags)
    assert 'passing over "offers.shop"' in done.stderr
    assert f'"{drop}": --drop names it' in done.stdout
    assert "category" in tomllib.loads(done.stdout)["sparse"]


def test_rows_before_their_keys_first_version_are_absent(tmp_path: Path) -> None:
    log, items = shop()
    first = START + pd.Timedelta(days=9)
    write(tmp_path, log=log, items=items.assign(valid_from=first))
    init(tmp_path, "--join=items.parquet")
    assert f"{(log['time'] < first).mean():.1%} of the keys are absent" in comment(tmp_path)


def test_a_date_is_read_as_the_days_since_unless_it_is_yet_to_come(tmp_path: Path) -> None:
    log, items = shop()
    log["birth_date"] = START - pd.to_timedelta(9000 + log["user_id"], "D")
    is_liked = items.pop("category").isin(["a", "b"])
    items["released"] = START - pd.to_timedelta(items["item_id"] + 2000 * is_liked, "D")
    items["last_sold"] = START + pd.to_timedelta(items["item_id"], "D")
    write(tmp_path, log=log, items=items)
    model = init(tmp_path, "--join=items.parquet", "--drop=item_id")
    want = {"from": "released", "to": "time", "unit": "days"}
    assert model["elapsed"] == {"days_since_released": want}
    assert '"last_sold": it is later than some rows' in comment(tmp_path)
    assert '[elapsed] days_since_birth_date = { from = "birth_date"' in comment(tmp_path)
    assert train(tmp_path) > 0.7
    assert "elapsed" not in init(tmp_path, "--join=items.parquet", "--drop=released")


@pytest.mark.parametrize("key", ["", ":brand_id"])
def test_a_key_that_got_a_prefix_is_found(tmp_path: Path, key: str) -> None:
    log, items = shop()
    log["price"] = np.random.default_rng(1).random(ROWS)
    brands = pd.DataFrame({"brand_id": np.arange(ITEMS), "sector": items.pop("category")})
    write(tmp_path, log=log, items=items.assign(brand_id=items["item_id"]), brands=brands)
    model = init(tmp_path, "--join=items.parquet", f"--join=brands.parquet{key}")
    assert key_of(model["lookups"]["brands"]) == {"key": "brand_id", "on": "items_brand_id"}
    assert train(tmp_path) > 0.7


def test_counters_are_not_offered_as_keys(tmp_path: Path) -> None:
    log, items = shop()
    write(tmp_path, log=log, catalog=items.rename(columns={"item_id": "id"}))
    sequences(tmp_path, "--counts")
    shutil.copy(tmp_path / "data/train.parquet", tmp_path / "log.parquet")
    flags = offered(refusal(tmp_path, "--join=catalog.parquet"))
    assert flags == ["catalog.parquet:item_id=id", "catalog.parquet:user_id=id"]


def test_a_wide_table_makes_the_sample_smaller(tmp_path: Path) -> None:
    log, items = shop()
    items["vector"] = list(np.random.default_rng(1).random((ITEMS, 2048), dtype=np.float32))
    write(tmp_path, log=log, items=items)
    init(tmp_path, "--join=items.parquet")
    [sampled] = re.findall(r"from (\d+) of the data's", comment(tmp_path))
    assert int(sampled) * 2048 <= 2**23


def test_a_copys_counter_that_gives_the_label_away_needs_keep(tmp_path: Path) -> None:
    write(tmp_path, log=repeats())
    sequences(tmp_path, "--counts")
    shutil.copy(tmp_path / "data/train.parquet", tmp_path / "copy.parquet")
    assert "count_item_id" not in init(tmp_path, data="copy.parquet")["dense"]
    init(tmp_path, "--keep=count_item_id", "--keep=days_since_item_id", data="copy.parquet")
    assert train(tmp_path) > 0.99
