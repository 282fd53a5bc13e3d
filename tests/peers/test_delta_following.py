"""A followed Delta table gives each appended row once and in order, whatever `deltalake` does."""

import random
import shutil

import pyarrow.parquet as pq
import pytest
from delta_tables import actions, clicks, commits
from deltalake import DeltaTable, write_deltalake
from programs import eventually, run, running, succeed

MODEL = """
data = { train = "table", batch_size = 8, follow = true }
sparse.row = { dim = 1, max_rows = 100000 }
layers.logit = { type = "mlp", inputs = ["row"], output_units = 1 }
tasks.click = {}
train.max_idle_seconds = 0
"""


class Lake:
    def __init__(self, folder):
        self.folder, self.path = folder, folder / "table"
        (folder / "model.toml").write_text(MODEL)

    def append(self, first, day=1):
        rows = clicks(first, 20, day=[day] * 20)
        write_deltalake(self.path, rows, mode="append", partition_by=["day"])

    @property
    def table(self):
        return DeltaTable(self.path)

    def start(self, *flags, output="run"):
        return run(self.folder, "xdl-train", "--model=model.toml", f"--output={output}", *flags)

    def learnt(self, *flags, output="run"):
        """Catches up, and returns the rows that have been learnt, each as often as it was."""
        done = self.start(*flags, output=output)
        assert done.returncode == 0, done.stderr
        return rows_of(max((self.folder / output / "checkpoints").iterdir()))

    def order(self):
        """Catches up, and returns the number of the append that each step has learnt from."""
        self.learnt("--set=checkpoint.every_steps=1", "--set=checkpoint.keep=1000")
        known, order = set(), []
        for checkpoint in sorted((self.folder / "run/checkpoints").iterdir()):
            rows = rows_of(checkpoint)
            assert len(rows) == len(set(rows))
            order.append({row // 20 for row in set(rows) - known})
            known = set(rows)
        return order

    def vacuum(self):
        self.table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)


def rows_of(checkpoint):
    rows = pq.read_table(checkpoint / "tables/row").to_pylist()
    return sorted(row["id"] for row in rows for _ in range(row["count"]))


def one_by_one(appends):
    """An append's 20 rows are three steps."""
    return [{append} for append in appends for _ in range(3)]


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


def test_compaction_and_a_move_bring_no_rows_and_lose_none(lake):
    lake.append(0)
    lake.append(20)
    lake.start("--set=train.max_steps=2")
    lake.append(40)
    lake.table.optimize.compact()
    assert lake.learnt() == list(range(60))
    lake.append(60)
    lake.table.optimize.compact()
    assert lake.learnt() == list(range(80))
    lake.path = lake.path.rename(lake.folder / "moved")
    lake.append(80)
    assert lake.learnt("--set=data.train=moved") == list(range(100))


def test_the_history_and_a_backlog_are_learnt_commit_by_commit(lake):
    for append, day in enumerate([3, 1, 3, 2, 1]):
        lake.append(20 * append, day)
    lake.table.optimize.compact()
    lake.append(100, day=1)
    assert lake.order() == one_by_one(range(6))
    for append, day in enumerate([3, 2, 1, 3], start=6):
        lake.append(20 * append, day)
    lake.table.optimize.z_order(["item"])
    assert lake.order() == one_by_one(range(10))


def test_a_compacted_file_takes_the_place_of_its_oldest_rows_once_they_are_vacuumed(lake):
    for append, day in enumerate([3, 2, 2, 1]):
        lake.append(20 * append, day)
    lake.table.optimize.compact()
    lake.vacuum()
    order = lake.order()
    assert order[:3] + order[8:] == one_by_one([0, 3]) and set.union(*order[3:8]) == {1, 2}


def test_files_from_before_the_log_come_first(lake):
    lake.append(0, day=4)
    lake.append(20, day=3)
    lake.table.create_checkpoint()
    commits(lake.path)[0].unlink()
    lake.append(40, day=2)
    lake.append(60, day=1)
    assert lake.order() == one_by_one(range(4))


def test_history_that_was_compacted_and_then_deleted_or_evaluated_on_is_not_learnt(lake):
    for append, day in enumerate([1, 1, 2, 2]):
        lake.append(20 * append, day)
    lake.table.optimize.compact()
    assert lake.learnt("--set=data.eval=table/day=1", output="other") == list(range(40, 80))
    lake.table.delete("day = 2")
    assert lake.learnt() == list(range(40))


def test_a_file_that_cannot_be_read_holds_later_commits_back(lake):
    for append in range(3):
        lake.append(20 * append)
    second = lake.path / actions(lake.path, "add")[1]["path"]
    whole = second.read_bytes()
    second.write_bytes(bytes(len(whole)))
    assert lake.learnt() == list(range(20))
    second.write_bytes(whole)
    assert lake.learnt() == list(range(60))


def test_a_commit_that_is_rolled_back_does_not_return_in_a_compaction(lake):
    for append in range(3):
        lake.append(20 * append)
        lake.learnt()
    bad = lake.path / actions(lake.path, "add")[1]["path"]
    lake.table.optimize.compact()
    lake.append(60)
    lake.learnt()
    succeed(lake.folder, "xdl", "rollback", "run", "--to=0", f"--without={bad}")
    assert lake.learnt() == [*range(20), *range(40, 80)]
    lake.table.optimize.compact()
    lake.append(80)
    assert lake.learnt() == [*range(20), *range(40, 100)]


@pytest.mark.parametrize("rewrite", ["delete", "vacuum"])
def test_a_new_start_is_refused_if_rows_that_are_left_out_have_been_rewritten(lake, rewrite):
    for append in range(3):
        lake.append(20 * append)
        lake.learnt()
    appended = [lake.path / add["path"] for add in actions(lake.path, "add")]
    succeed(lake.folder, "xdl", "rollback", "run", f"--without={appended[1]}")
    lake.table.optimize.compact()
    assert lake.learnt() == [*range(20), *range(40, 60)]
    flags = []
    if rewrite == "delete":
        lake.table.delete("row = 3")
    else:
        lake.vacuum()
        flags = ["--without", appended[0], appended[2]]
    done = run(lake.folder, "xdl", "rollback", "run", "--to=0", *flags)
    assert done.returncode == 2 and "has rewritten it" in done.stderr, done.stderr


def test_a_compacted_file_cannot_be_left_out(lake):
    for append in range(3):
        lake.append(20 * append)
        lake.learnt()
    lake.table.optimize.compact()
    compacted = lake.path / actions(lake.path, "add")[-1]["path"]
    done = run(lake.folder, "xdl", "rollback", "run", "--to=3", f"--without={compacted}")
    assert done.returncode == 2 and "written by a compaction" in done.stderr, done.stderr


def test_a_rollback_to_before_a_cleaned_log_is_refused_and_deletes_nothing(lake):
    for append in range(4):
        lake.append(20 * append)
        lake.learnt("--set=checkpoint.keep=9")
    lake.table.create_checkpoint()
    for commit in commits(lake.path)[:3]:
        commit.unlink()
    done = run(lake.folder, "xdl", "rollback", "run", "--to=3")
    assert done.returncode == 2 and "could not go on from step 3" in done.stderr, done.stderr
    assert lake.learnt("--set=checkpoint.keep=9") == list(range(80))


def test_kills_among_appends_and_compactions_teach_nothing_twice_and_lose_nothing(lake):
    rng = random.Random(0)
    train = ["xdl-train", "--model=model.toml", "--output=run", "--set=train.max_idle_seconds=99"]
    lake.append(0)
    for life in range(6):
        with running(lake.folder, *train, "--set=checkpoint.every_steps=2") as (_, log):
            for append in range(4 * life + 1, 4 * life + 5):
                lake.append(20 * append, day=rng.randint(1, 2))
                if rng.random() < 0.3:
                    lake.table.optimize.compact()
                elif rng.random() < 0.3:
                    lake.table.optimize.z_order(["item"])
            eventually(lambda: "saved" in log())
    assert lake.learnt() == list(range(500))


def test_a_partition_that_is_followed_later_is_learnt_whole(lake):
    lake.append(0, day=1)
    lake.append(20, day=2)
    first_day = "--set=data.train=table/day=1"
    assert lake.learnt(first_day) == list(range(20))
    lake.append(40, day=2)
    lake.table.delete("row = 59")
    lake.append(60, day=1)
    assert lake.learnt(first_day) == [*range(20), *range(60, 80)]
    assert lake.learnt() == [row for row in range(80) if row != 59]


def test_rows_that_are_deleted_before_they_are_learnt_never_are(lake):
    lake.append(0)
    lake.learnt()
    lake.append(20, day=2)
    lake.append(40, day=3)
    lake.table.delete("day = 2")
    assert lake.learnt() == [*range(20), *range(40, 60)]


def rewrite(lake):
    lake.table.update(updates={"item": "item + 1"}, predicate="row = 3")


def vacuum(lake):
    lake.append(100)
    lake.table.optimize.compact()
    lake.vacuum()


def roll_back(lake):
    shutil.rmtree(lake.path)
    shutil.copytree(lake.folder / "backup", lake.path)


@pytest.mark.parametrize(
    ("harm", "cause"), [(rewrite, "rewritten"), (vacuum, "vacuumed"), (roll_back, "at version 0")]
)
def test_what_cannot_be_followed_is_named_and_a_new_run_goes_on_past_it(lake, harm, cause):
    lake.append(0)
    shutil.copytree(lake.path, lake.folder / "backup")
    lake.append(20)
    lake.learnt()
    harm(lake)
    done = lake.start()
    assert done.returncode == 1 and cause in done.stderr and "--init-from" in done.stderr
    assert lake.learnt("--init-from=run", output="next") == list(range(40))
    lake.append(40)
    assert lake.learnt(output="next") == list(range(60))


@pytest.mark.parametrize("train", ["table", "table/day=*"])
@pytest.mark.parametrize("lost", ["_delta_log/*", "day=2/*"])
def test_a_half_copied_table_is_refused(lake, train, lost):
    lake.append(0, day=1)
    lake.append(20, day=2)
    (lake.folder / "model.toml").write_text(MODEL.replace("true", "false").split("train.max")[0])
    for path in lake.path.glob(lost):
        path.unlink()
    assert lake.start(f"--set=data.train={train}").returncode == 1
