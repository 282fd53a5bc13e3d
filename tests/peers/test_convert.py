"""`xdl convert` on files as Python's libraries, spreadsheets and other trainers write them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import tarfile
import tomllib
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run, succeed

PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def converted(folder, *words):
    succeed(folder, "xdl", "convert", *words, "--output=out.parquet")
    return pq.ParquetFile(folder / "out.parquet").read().to_pydict()


def read(folder, content, *flags):
    return converted(folder, write(folder, "rows", content), *flags)


def refusal(folder, *words):
    done = run(folder, "xdl", "convert", *words, "--output=refused.parquet")
    assert done.returncode != 0 and not (folder / "refused.parquet").exists()
    return done.stderr


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def numbered(rows):
    return "".join(f"{row},{row * row % 1009}\n" for row in rows).encode()


@pytest.mark.parametrize("packer", PACKERS)
def test_joined_streams_read_whole_and_cut_ones_are_refused(tmp_path, packer):
    pack = PACKERS[packer]
    packed = pack(b"a,b\n" + numbered(range(3000))) + pack(numbered(range(3000, 6000)))
    assert read(tmp_path, packed)["a"] == list(range(6000))
    for kept in (9, len(packed) // 3, len(packed) - 300, len(packed) - 2):
        assert "cut short" in refusal(tmp_path, write(tmp_path, "cut", packed[:kept]))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_zip_archive_reads_as_its_folder_would(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w", method) as archive:
        archive.writestr("logs/", "")
        archive.writestr("logs/day=10/part.csv.gz", gzip.compress(b"a,b\n3,4\n"))
        archive.writestr("logs/day=2/part.csv", "a,b\n1,2\n")
        archive.writestr("logs/README.txt", "Two days of clicks")
        archive.writestr("__MACOSX/logs/._part.csv", b"\0\5\x16\7")
    assert converted(tmp_path, "logs.zip") == {"a": [1, 3], "b": [2, 4], "day": [2, 10]}
    assert converted(tmp_path, "logs.zip/logs/day=10") == {"a": [3], "b": [4], "day": [10]}
    assert "logs/day=2/part.csv" in refusal(tmp_path, "logs.zip/other.csv")
    whole = (tmp_path / "logs.zip").read_bytes()
    assert "cut short" in refusal(tmp_path, write(tmp_path, "cut.zip", whole[:-30]))
    if method == zipfile.ZIP_STORED:
        changed = whole.replace(b"a,b\n1,2", b"a,b\n1,3")
        assert "checksum" in refusal(tmp_path, write(tmp_path, "changed.zip", changed))


def test_other_kinds_of_file_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    assert "is a workbook" in refusal(tmp_path, "book.xlsx")
    with tarfile.open(tmp_path / "rows.tgz", "w:gz") as tar:
        tar.add(tmp_path / "book.xlsx", "rows.csv")
    assert "is a tar archive" in refusal(tmp_path, "rows.tgz")
    for text, says in [
        (f"{ {'asin': '01'} }\n" * 2, "Python dict"),
        ("<!DOCTYPE html>\n<p>Gone</p>\n", "HTML"),
        ("A1X,B007,view\nA2Y,B008,buy\n", "--names"),
        ("ann,book,view\nbob,pen,buy\ncy,ink,view\n", "--names"),
    ]:
        assert says in refusal(tmp_path, write(tmp_path, "rows", text))
    assert list(read(tmp_path, "user,click\nu1,click\nu2,none\n")) == ["user", "click"]


def test_different_tables_are_not_stacked(tmp_path):
    write(tmp_path, "data/ratings.dat", "user::movie::rating\n1::7::5\n")
    write(tmp_path, "data/users.dat", "user::age::job\n1::30::4\n")
    assert "next to no columns in common" in refusal(tmp_path, "data")
    write(tmp_path, "later.csv", "movie,user,device\n8,2,tv\n")
    stacked = converted(tmp_path, "data/ratings.dat", "later.csv")
    assert stacked == {"user": [1, 2], "movie": [7, 8], "rating": [5, None], "device": [None, "tv"]}


def test_folders_give_columns_unless_the_file_has_them(tmp_path):
    write(tmp_path, "d/hour=07/city=New%20York/a.csv", "y\n1\n")
    write(tmp_path, "d/hour=12/city=__HIVE_DEFAULT_PARTITION__/a.csv", "y,hour\n0,13\n")
    write(tmp_path, "d/README", "What these are")
    assert converted(tmp_path, "d") == {"y": [1, 0], "hour": [7, 13], "city": ["New York", None]}
    assert list(converted(tmp_path, "d", "--drop=city")) == ["y", "hour"]


@pytest.mark.parametrize(
    ("separator", "flag"),
    [("::", None), (" ", None), ("   ", None), ("\t", r"\t"), ("\t", "tab"), ("~|~", "~|~")],
)
def test_any_separator_reads(tmp_path, separator, flag):
    text = '1,"a b",0.5\n2,c,7\n'.replace(",", separator)
    flags = [f"--separator={flag}"] if flag else []
    want = {"u": [1, 2], "t": ["a b", "c"], "r": [0.5, 7]}
    assert read(tmp_path, text, "--names=u,t,r", *flags) == want
    assert read(tmp_path, separator.join("utr") + "\n" + text, *flags) == want


def test_titles_keep_their_commas_bars_and_quotes_between_double_colons(tmp_path):
    rows = [["1", "Heat, The", "A|B"], ["2", '"Live" Cats', "C|D"]]
    text = "".join("::".join(row) + "\n" for row in rows)
    assert read(tmp_path, text, "--names=id,title,genres")["title"] == [row[1] for row in rows]


@pytest.mark.parametrize("dialect", [{}, {"doublequote": False, "escapechar": "\\"}])
def test_quotes_read_as_the_csv_module_wrote_them(tmp_path, dialect):
    chance = random.Random(1)
    # The first quote comes long after the lines that show the layout.
    values = ["c:\\logs\\"] * 500 + ['The "Blue" Door']
    values += ["x" + "".join(chance.choices('a,"\\ ', k=5)) + "x" for _ in range(500)]
    values += ["two\nlines"]
    text = as_csv([["n", "t"], *enumerate(values)], quoting=csv.QUOTE_ALL, **dialect)
    assert read(tmp_path, text)["t"] == values


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("latin-1", "Café"), ("cp1251", "Чай"), ("shift_jis", "表示"), ("utf-16-le", "é")],
)
def test_an_encoding_is_named_and_never_guessed(tmp_path, encoding, word):
    text = f"id,title\n1,{word}\n"
    assert "--encoding" in refusal(tmp_path, write(tmp_path, "rows", text.encode(encoding)))
    assert converted(tmp_path, "rows", f"--encoding={encoding}")["title"] == [word]
    marked = text.encode("utf-8-sig")
    assert read(tmp_path, marked, f"--encoding={encoding}") == {"id": [1], "title": [word]}


def test_a_wrong_encoding_is_an_error(tmp_path):
    write(tmp_path, "rows", b"id,title\n1,\x81\n")
    assert "line 2: it is not Shift_JIS" in refusal(tmp_path, "rows", "--encoding=sjis")
    assert "not an encoding" in refusal(tmp_path, "rows", "--encoding=auto")


@pytest.mark.parametrize(
    ("cells", "want"),
    [
        (["1.5", "-", "\u2013", "\u2014", "--", "\uff0d"], [1.5, None, None, None, None, None]),
        (["7", "#DIV/0!", "#NAME?", "#####", "Err:502"], [7, None, None, None, None]),
        (["$5", "-$5", "$-5", "($1,200.50)", "$ -"], [5.0, -5.0, -5.0, -1200.5, None]),
        (["$1,200", "$15"], [1200.0, 15.0]),
        (["5,50 €", "1 200,00 €", "\u22123 €"], [5.5, 1200.0, -3.0]),
        (["USD 5", "6.5 USD"], [5.0, 6.5]),
        (["(5.00)", "(1,200.00)"], [-5.0, -1200.0]),
        (["12%", "1.1 %", "-100%", "0.5"], [0.12, 0.011, -1.0, 0.5]),
        (["\uff11\uff12", "3"], [12, 3]),
        (["\uff11\uff0e\uff15", "\uffe5300"], [1.5, 300.0]),
        (["+1", "-1"], [1, -1]),
        (["+44", "+1"], None),
        (["(415)", "(212)"], None),
        (["042", "7", "-"], None),
        (["$", "$$", "$$$"], None),
        (["USD5", "USD6"], None),
        (["10-20", "20-30"], None),
        (["#12", "#13"], None),
    ],
)
def test_amounts_are_numbers_and_ids_stay_ids(tmp_path, cells, want):
    got = read(tmp_path, as_csv([["n", "v"], *enumerate(cells)]))["v"]
    assert repr(got) == repr(want or cells)


def test_json_amounts_and_gaps_are_numbers(tmp_path):
    rows = [{"a": 1.5, "b": "$5.00", "c": 'a "NaN"'}, {"a": "-", "b": float("nan"), "c": "-"}]
    got = read(tmp_path, "".join(json.dumps(row) + "\n" for row in rows))
    assert got == {"a": [1.5, None], "b": [5.0, None], "c": ['a "NaN"', "-"]}


def test_only_words_among_numbers_draw_a_warning(tmp_path):
    for usual, other, is_warned in [("7801e8d9", "d9b5648e", False), ("1.5", "unknown", True)]:
        write(tmp_path, "rows", "v,y\n" + f"{usual},0\n" * 40 + f"{other},1\n")
        log = run(tmp_path, "xdl", "convert", "rows", "--output=out.parquet").stderr
        assert ("stays strings" in log) == is_warned


@pytest.mark.parametrize(
    ("table", "margin", "at"),
    [
        ("id,kg|1,2.5|2,4|3,1", "Total,7.5", 4),
        ("id,kg|1,2.5|2,4|3,1", "Subtotal,6.5", 3),
        ("id,kg|1,2.5|2,4|3,1", ",7.5", 4),
        ("id,kg|1,2.5|2,4|3,1", "Exported on Monday,", 4),
        ("id,kg|1,2.5|2,4|3,1", "(3 rows)", 4),
        ("id,mass|1,2.5|2,4|3,1", ",kg", 1),
        ("shop,kg|a,2.5|b,4|c,1", "TOTAL:,7.5", 4),
        ("shop,kg|a,2.5|b,4|c,3.1", "Average,3.2", 4),
        ("shop,kg|a,2.5|a,4|c,1", "a Total,6.5", 3),
        ("kg,shop|2.5,a|4,b|1,c", "7.5,Total", 4),
        ("shop,item,kg|a,x,2|b,y,4", "Total,,99", 3),
        ("shop,mass,price|a,2,3|b,4,5", "name,stone,pounds", 1),
    ],
)
def test_totals_units_and_notes_are_left_out_and_reported(tmp_path, table, margin, at):
    lines = table.split("|")
    want = read(tmp_path, "\n".join(lines))
    assert repr(read(tmp_path, "\n".join([*lines[:at], margin, *lines[at:]]))) == repr(want)
    log = run(tmp_path, "xdl", "convert", "rows", "--output=out.parquet").stderr
    assert log.count(f"line {at + 1}: left out") == 1


@pytest.mark.parametrize(
    "table",
    [
        "brand,y|Shell,1|Esso,0|Total,1",
        "brand,litres|Shell,10|Esso,20|Total,45",
        "title,genre,r|Heat,crime,4|Total Recall,,5|Up,family,3|Mean Girls,,4",
        "user,y|a,1|b,0|c,0|,1",
        "user,age|ann,unknown|bob,30|cy,40",
        "size,y|1,0|2,1|all,0|3,1",
    ],
)
def test_rows_that_only_resemble_totals_or_units_stay(tmp_path, table):
    got = read(tmp_path, table.replace("|", "\n"))
    assert {len(values) for values in got.values()} == {table.count("|")}


def test_joined_files_may_repeat_their_units_and_a_header_with_an_unnamed_index(tmp_path):
    assert read(tmp_path, ",mass\n,kg\n0,2.5\n" * 2) == {"column_1": [0, 0], "mass": [2.5, 2.5]}


def test_lists_read_as_python_and_numpy_print_them(tmp_path):
    ids, cities = np.arange(40) * 1000, ["New York", "it's", 'a "b", c']
    rows = [
        [ids, np.array(cities)],
        [list(ids), list(np.array(cities))],
        [repr(ids), repr(np.array(cities))],
        [tuple(ids.tolist()), json.dumps(cities)],
    ]
    got = read(tmp_path, as_csv([["ids", "cities"], *rows]))
    assert got == {"ids": [ids.tolist()] * 4, "cities": [cities] * 4}
    write(tmp_path, "cut", as_csv([["n", "ids"], [1, ids[:2]], [2, np.arange(2000)]]))
    assert 'line 3: column "ids" has a list that was cut short' in refusal(tmp_path, "cut")
    assert converted(tmp_path, "cut", "--drop=ids") == {"n": [1, 2]}


def test_a_json_key_that_cannot_be_read_is_dropped_or_kept_as_json(tmp_path):
    values = [[], [["A", "B"]], None, ["C"]]
    lines = [json.dumps({"n": at, "in": {"paths": own}}) for at, own in enumerate(values)]
    assert "--drop" in refusal(tmp_path, write(tmp_path, "rows", "\n".join(lines)))
    for key in ("in", "in.paths"):
        assert converted(tmp_path, "rows", f"--drop={key}") == {"n": [0, 1, 2, 3]}
    kept = converted(tmp_path, "rows", "--text=in.paths")["in.paths"]
    assert [json.loads(text or "null") for text in kept] == values
    assert 'did you mean "n"' in refusal(tmp_path, "rows", "--drop=in", "--drop=N")


def test_like_keeps_another_days_types(tmp_path):
    monday = "item,code,flag,price,seen,day,note\n7,a,true,0.5,[1],2024-03-25,x\n"
    read(tmp_path, monday)
    (tmp_path / "out.parquet").rename(tmp_path / "monday.parquet")
    like = "--like=monday.parquet"
    got = read(tmp_path, "code,item,flag,price,seen,day\n7.0,7.0,1,2,[],\n", like)
    assert pq.read_schema(tmp_path / "out.parquet") == pq.read_schema(tmp_path / "monday.parquet")
    assert list(got.values()) == [[7], ["7.0"], [True], [2], [[]], [None], [None]]
    for column, value in [("item", "7.5"), ("item", "042"), ("flag", "maybe"), ("seen", "3")]:
        write(tmp_path, "rows", f"code,{column}\na,\nb,{value}\n")
        assert f'line 3: "{value}" does not fit column "{column}"' in refusal(
            tmp_path, "rows", like
        )
    write(tmp_path, "rows", '{"code": "a", "item": [1, 2]}')
    assert "a list does not fit" in refusal(tmp_path, "rows", like)
    assert "next to no" in refusal(tmp_path, write(tmp_path, "rows", "a,b\n1,2\n"), like)


def test_sparse_formats_give_a_pair_of_lists_for_each_field(tmp_path):
    assert read(tmp_path, "1.000000\n-1.000000 3:1\n")["label"] == [1, 0]
    assert read(tmp_path, "1 0:3:0.5 2:9:1 0:4:2\n0 2:8:0.25\n") == {
        "label": [1, 0],
        "field_0": [[3, 4], None],
        "field_0_weight": [[0.5, 2], None],
        "field_2": [[9], [8]],
        "field_2_weight": [[1], [0.25]],
    }
    text = "-1 |user u1 | 7\n+1 2.5 first|user:2 u2 age:0.25 |tag x |user u3\n'last |user u1\n"
    assert read(tmp_path, text) == {
        "label": [0, 1, None],
        "user": [["u1"], ["u2", "age", "u3"], ["u1"]],
        "user_weight": [[1], [2, 0.5, 1], [1]],
        "features": [[7], None, None],
        "features_weight": [[1], None, None],
        "sample_weight": [1, 2.5, 1],
        "tag": [None, "first", "last"],
        "tag_features": [None, ["x"], None],
        "tag_features_weight": [None, [1], None],
    }


@pytest.mark.parametrize("line", ["{y} 0:{user}:1 1:{item}:0.5", "{y} |u u{user} |i i{item}:0.5"])
def test_sparse_formats_train_as_init_describes_them(tmp_path, line):
    chance = random.Random(2)
    pairs = [(chance.randrange(50), chance.randrange(50)) for _ in range(20_000)]
    lines = [line.format(y=1 if item % 2 else -1, user=user, item=item) for user, item in pairs]
    read(tmp_path, "\n".join(lines))
    model = succeed(tmp_path, "xdl", "init", "out.parquet", "--label=label")
    sparse = tomllib.loads(model)["sparse"].values()
    assert len({own["weight_column"] for own in sparse if "weight_column" in own}) == 2
    write(tmp_path, "model.toml", model)
    succeed(tmp_path, "xdl-train", "--model=model.toml", "--output=run")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    [task] = summary["eval"].values()
    assert task["auc"] > 0.99
