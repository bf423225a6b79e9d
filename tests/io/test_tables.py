"""Delimited text as people and programs write it."""

import bz2
import csv
import gzip
import io
import lzma
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from driftwork import InputError
from driftwork.core.options import Held
from driftwork.io import rows, scan, text
from driftwork.io.files import read_records
from driftwork.io.reading import Reading

often = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
DELIMITERS = st.sampled_from(",;\t|")


def read(content, name="t.csv", **how):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_records(name, Reading(**how))


def columns(records):
    """Text as text, numbers as floats, and None where a cell is missing."""

    def cell(name, value):
        levels = records.levels.get(name)
        return None if np.isnan(value) else levels[int(value)] if levels else value

    values = records.values(slice(None)).T.tolist()
    return {n: [cell(n, v) for v in each] for n, each in zip(records.names, values, strict=True)}


def written(table, delimiter=",", **options):
    csv.writer(file := io.StringIO(), delimiter=delimiter, **options).writerows(table)
    return file.getvalue()


def cells_of(pool):
    return st.lists(st.sampled_from(pool), min_size=12, max_size=12)


POOLS = [
    ["1.250", "2.375", "14.500"],
    ["1,250", "2,375", "14,500"],
    ["0.5", "1.25", "-3e-4", "", "NA"],
    ["0,5", "1,25", "1.000,75"],
    ["1", "2", "300"],
    ["01234", "90210"],
    ["+", "-"],
    ["NA", "EMEA", "APAC"],
    ["a;b", "c;d", "e|f", "g,h"],
    ["New York", "São Paulo", "Los Angeles"],
    ['5" pipe', "it's", "#red", "@home", "two\nlines"],
    ["$1.50", "$20"],
    [""],
]
COLUMN = st.sampled_from(POOLS).flatmap(cells_of)


@often
@given(COLUMN, COLUMN, COLUMN, DELIMITERS, st.booleans())
def test_what_one_column_holds_never_changes_how_another_is_read(own, one, other, delimiter, first):
    found = []
    for beside in (one, other):
        table = [("t", "T", "n"), *zip(own, beside, range(12), strict=True)]
        content = written([row if first else row[::-1] for row in table], delimiter)
        try:
            found.append(columns(read(content))["t"])
        except InputError as error:
            assert "data.decimal" in str(error)
        # An ignored column does not even raise a question.
        try:
            found.append(columns(read(content, skipped=["T"]))["t"])
        except InputError as error:
            assert "column 't'" in str(error)
    assert all(each == found[0] for each in found)


@often
@given(
    st.lists(
        st.sampled_from(["a", "b c", '"', '"d', 'e"', '"f"', '"g" h', '""', "'i", '"j,k"', "#"]),
        min_size=6,
        max_size=10,
    ),
    DELIMITERS,
    st.permutations(range(3)),
)
def test_every_line_is_used_or_named_whatever_its_quotes(words, delimiter, order):
    table = [("n", "word", "x"), *((str(i), word, "0.5") for i, word in enumerate(words, 2))]
    content = "".join(delimiter.join(row[i] for i in order) + "\n" for row in table)
    try:
        records = read(content)
    except InputError as error:
        assert re.search(r"line \d", str(error))
        return
    named = {int(n) for note in records.notes for n in re.findall(r"\d+", note)}
    for line, number in zip(records.lines, columns(records)["n"], strict=True):
        assert line == number or line in named
    assert {*records.lines, *named} >= {*range(2, len(words) + 2)}


def r_table(frame, delimiter, header_gap=False):
    """As R's write.table does, or write.csv with `header_gap`."""
    table = [[""] * header_gap + [*frame], *([str(i), *row] for i, *row in frame.itertuples())]
    return written(table, delimiter, quoting=csv.QUOTE_NONNUMERIC)


def savetxt(frame, between=" ", **options):
    np.savetxt(file := io.StringIO(), frame, header=between.join(frame), **options)
    return file.getvalue()


WRITERS = {
    "pandas": lambda f: f.to_csv(),
    "pandas, no index": lambda f: f.to_csv(index=False),
    "pandas, tabs": lambda f: f.to_csv(sep="\t"),
    "pandas, spaces": lambda f: f.to_csv(sep=" "),
    "pandas, two indices": lambda f: f.set_index([f.index, f.index]).to_csv(),
    "pandas, printed": lambda f: f.to_string(),
    "write.table": lambda f: r_table(f, " "),
    "write.table, tabs": lambda f: r_table(f, "\t"),
    "write.table, commas": lambda f: r_table(f, ","),
    "write.csv": lambda f: r_table(f, ",", True),
    "write.csv2": lambda f: r_table(f, ";", True).replace(".", ","),
    "Excel": lambda f: f.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "Excel, German": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "Excel, Unicode": lambda f: f.to_csv(index=False, sep="\t").encode("utf-16"),
    "Excel, with a title": lambda f: (
        "Trial 7,,,,,\n,,,,,\n" + f.to_csv(index=False).replace("\n", "," * (6 - f.shape[1]) + "\n")
    ),
    "savetxt": savetxt,
    "savetxt, commas": lambda f: savetxt(f, ",", delimiter=","),
    "savetxt, commas in the header": lambda f: savetxt(f, ", "),
}


@pytest.mark.parametrize("writer", WRITERS)
@settings(often, max_examples=15)
@given(st.lists(st.sampled_from("fiw"), min_size=1, max_size=4), st.integers(0, 99), st.booleans())
def test_a_header_is_never_shifted_against_its_rows(writer, kinds, seed, named_rows):
    random, n = np.random.RandomState(seed), 5 + seed
    kinds = [k for k in kinds if k != "w" or "savetxt" not in writer] or ["f"]
    kinds += ["f"] * ("title" in writer)
    make = {
        "f": lambda: random.randn(n).round(5) * 4,
        "i": lambda: random.randint(500, size=n),
        "w": lambda: random.choice(["red", "green"], n),
    }
    frame = pd.DataFrame({"abcde"[i]: make[kind]() for i, kind in enumerate(kinds)}).round(5)
    frame.index = [f"car{i}" for i in range(n)] if named_rows and {*kinds} != {"w"} else frame.index
    assert columns(read(WRITERS[writer](frame))) == frame.to_dict("list")


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("index", [False, True])
def test_pandas_numbers_its_columns_and_numpy_does_not(width, index):
    x = np.random.RandomState(0).randn(30, width)
    np.testing.assert_array_equal(read(pd.DataFrame(x).to_csv(index=index)).values(slice(None)), x)
    np.savetxt("x.txt", x, delimiter="," if index else " ")
    np.testing.assert_array_equal(read_records("x.txt", Reading()).values(slice(None)), x)


@often
@given(st.lists(st.tuples(*[st.floats(allow_nan=False)] * 3), min_size=2, max_size=20), DELIMITERS)
def test_numbers_survive_a_round_trip(table, delimiter):
    found = read(written([("a", "b", "c"), *table], delimiter))
    assert found.values(slice(None)).tolist() == [*map(list, table)]


@pytest.mark.parametrize(
    ("content", "how", "expected"),
    [
        ("kg\n25,38\n20,5\n7\n", {}, {"kg": [25.38, 20.5, 7]}),
        ("25,38\n20,09\n7,15\n", {}, {"x0": [25.38, 20.09, 7.15]}),
        ("a,b\n25,38\n20,09\n", {}, {"a": [25, 20], "b": [38, 9]}),
        ("25,38\n20,9\n7,150\n", {}, {"x0": [25, 20, 7], "x1": [38, 9, 150]}),
        ("25,3\n20,9\n7,1\n", {"decimal": ","}, {"x0": [25.3, 20.9, 7.1]}),
        ("kg\n1 250,5\n2 100,25\n", {}, {"kg": [1250.5, 2100.25]}),
        ("city\nNew York\nLos Angeles\n", {}, {"city": ["New York", "Los Angeles"]}),
        ("a;b\n1.250;0,5\n2.500;1\n", {"decimal": ","}, {"a": [1250, 2500], "b": [0.5, 1]}),
        ('a,b\n"1,250",0.5\n980,1\n', {}, {"a": [1250, 980], "b": [0.5, 1]}),
        ("a;b\n1,250;0,5\n2;1\n", {}, {"a": [1.25, 2], "b": [0.5, 1]}),
        ("k,19,20\nuk,1.5,2\nus,3,4\n", {}, {"k": ["uk", "us"], "19": [1.5, 3], "20": [2, 4]}),
        ("p1,0.5\np2,0.25\np3,1\n", {}, {"x0": ["p1", "p2", "p3"], "x1": [0.5, 0.25, 1]}),
        ("c,x\n#f00,1\n#0f0,2\n@me,3\n", {}, {"c": ["#f00", "#0f0", "@me"], "x": [1, 2, 3]}),
        ("#,x\n1,5\n# a remark\n2,6\n", {}, {"#": [1, 2], "x": [5, 6]}),
        ("# by me, in 2020\na,b\n1,2\n3,4\n", {}, {"a": [1, 3], "b": [2, 4]}),
        ("#! FIELDS t d\n#! SET a b\n 0 5\n#! FIELDS t d\n 1 2\n", {}, {"t": [0, 1], "d": [5, 2]}),
        ('"net\nkg",b\n1,2\n3,4\n', {}, {"net\nkg": [1, 3], "b": [2, 4]}),
        ("a,b\n1,2\n,\n\n3,4\n\n", {"aligned": True}, {"a": [1, None, 3], "b": [2, None, 4]}),
        ('a\n1\n\n3\n""\n\n', {"aligned": True}, {"a": [1, None, 3, None]}),
        ("a,b\n1,2\n#N/A,3\n4,5\n", {}, {"a": [1, None, 4], "b": [2, 3, 5]}),
        ("k,x\na,1\na,2\na,2\nSumme,5\n", {}, {"k": ["a", "a", "a"], "x": [1, 2, 2]}),
        ("k,x\na,1\na,2\nb,3\n", {}, {"k": ["a", "a", "b"], "x": [1, 2, 3]}),
        ("g,a\nu,1\nu,2\nu,2\nAll,5\nSource: us,\n", {}, {"g": ["u"] * 3, "a": [1, 2, 2]}),
        ("a\n1\n1\n1\n3\n", {}, {"a": [1, 1, 1, 3]}),
        ("nan\n1.5\n2.5\n", {}, {"x0": [None, 1.5, 2.5]}),
        ("nan nan\n1.5 2\n2.5 3\n", {}, {"x0": [None, 1.5, 2.5], "x1": [None, 2, 3]}),
        ("0,20\n0.1,20.5\n", {}, {"x0": [0, 0.1], "x1": [20, 20.5]}),
        (",2.5\n1.1,2.2\n2.1,1.2\n", {}, {"x0": [None, 1.1, 2.1], "x1": [2.5, 2.2, 1.2]}),
        (",\n0.1,5\n0.2,6\n", {"aligned": True}, {"x0": [None, 0.1, 0.2], "x1": [None, 5, 6]}),
        (",700,600\n0,1.5,2\n1,3,4\n", {}, {"700": [1.5, 3], "600": [2, 4]}),
        ("19\t20\nUK\t1\t2\nUS\t3\t4\nEU\t5\t6\n", {}, {"19": [1, 3, 5], "20": [2, 4, 6]}),
        ('"n" "a"\n"1" "5\\" x" 2.5\n"2" "y" 3\n', {}, {"n": ['5" x', "y"], "a": [2.5, 3]}),
        ("Gain,10\n\nk,x,y\na,1,2\nb,3,4\n", {}, {"k": ["a", "b"], "x": [1, 3], "y": [2, 4]}),
        ("Sales,2024,\nk,x,y\na,1,2\nb,3,4\n", {}, {"k": ["a", "b"], "x": [1, 3], "y": [2, 4]}),
        ("t,T\ns,K\n1,2\n3,.\n5,6\n", {}, {"t": [1, 3, 5], "T": [2, None, 6]}),
        ("# b a\n# units: m\n5 0.1\n6 0.2\n", {}, {"b": [5, 6], "a": [0.1, 0.2]}),
        ("name,x\na\0b,1\nc,2\n", {}, {"name": ["ab", "c"], "x": [1, 2]}),
    ],
)  # fmt: skip
def test_hard_cases(content, how, expected):
    assert columns(read(content, **how)) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("25,3\n20,9\n7,1\n", "line 2.*data.decimal"),
        ("a;b\n1.250;0,5\n2.500;1\n", "line 2, column 'a'.*data.decimal"),
        ("a,b\n1.5,2,3\n2.5,4,5\n3.5,6,7\n", "line 1 has 2 cells"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n1 2 3\n", "line 3 has 2 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,x\n', "line 3 opens a quote"),
        ("id,kg\n1,72,5\n2,80,1\n3,65,9\n", "line 1 has 2 cells"),
        ("Mass, kg\n71,5\n62,25\n81,1\n", "data.decimal"),
        ("#! FIELDS a b\n0 1\n1 2\n#! FIELDS b a\n3 2\n", "line 4 names other fields"),
        ("a,b\n5%,1\n0.07,2\n", "line 2, column 'a'.*sign"),
        ("a,b\n1,2\n#DIV/0!,3\n4,5\n", "line 3, column 'a'"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_line(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("others", "marker", "how", "kept"),
    [
        (["EMEA", "APAC"], "NA", {}, True),
        (["+", "++"], "-", {}, True),
        (["K", "Cl"], "Na", {}, True),
        (["Europe"], "NA", {}, True),
        (["male", "female"] * 9, "NA", {}, False),
        (["male", "female"] * 9, "?", {}, False),
        (["male", "female"] * 9, "-", {"categorical": ["k"]}, True),
        (["1", "2"], "NA", {"categorical": ["k"]}, False),
        (["EMEA", "APAC"], "NA", {"levels": {"k": ["APAC", "EMEA"]}}, False),
        (["Na", "K"], "na", {"levels": {"k": ["K", "Na"]}}, True),
        ([], "NA", {"levels": {"k": ["EMEA", "NA"]}}, True),
    ],
)
def test_a_word_for_a_missing_value_may_be_a_category(others, marker, how, kept):
    content = written([("k", "x"), *((each, 0.5) for each in [*others * 3, marker])])
    assert (columns(read(content, **how))["k"][-1] or "").lower() == marker.lower() * kept


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["São Paulo", "Málaga", "Zürich"]),
        ("cp1252", ["µg", "mg"]),
        ("cp1252", ["España", "Perú"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань"]),
        ("shift_jis", ["東京", "大阪", "さいたま"]),
        ("utf-8", ["é", "ü"]),
    ],
)
def test_the_encoding_is_found_even_if_it_shows_late(encoding, words):
    content = "city,x\n" + "Lyon,0.25\n" * 30_000 + "".join(f"{word},1\n" for word in words)
    records = read(content.encode(encoding))
    assert {*records.levels["city"]} == {"Lyon", *words}
    assert ("data.encoding" in " ".join(records.notes)) == (encoding != "utf-8")


def test_the_encoding_can_be_named():
    content = "city,x\nMünchen,1\nKöln,2\n".encode("cp437")
    assert read(content, encoding="cp437").levels["city"] == ["Köln", "München"]
    for name, cause in [("utf-8", "not all text in utf-8"), ("nonesuch", "no encoding called")]:
        with pytest.raises(InputError, match=cause):
            read(content, encoding=name)


def test_every_format_gives_the_same_records():
    expected = {"x": [0.5, None, 2.25], "n": [1, 2, 70_000], "k": ["b", "a", None]}
    frame = pl.DataFrame(expected)
    plain = frame.write_csv().encode()
    frame.with_columns(pl.col("k").cast(pl.Categorical)).write_parquet("t[1].parquet")
    frame.write_ipc("t.feather", compression="lz4")
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.csv", plain)
    for suffix, module in [("gz", gzip), ("BZ2", bz2), ("xz", lzma)]:
        assert columns(read(module.compress(plain), f"t.csv.{suffix}")) == expected
    for data in ["t[1].parquet", "t.feather", "t.zip", Held(frame), Held(frame.lazy())]:
        assert columns(read_records(data, Reading())) == expected
    for name in ("bad.csv.gz", "bad.parquet", "bad.feather", "bad.zip"):
        with pytest.raises(InputError, match="cannot be read"):
            read(gzip.compress(plain)[:-9], name)


def test_later_blocks_can_overrule_the_first(monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK", 40)
    table = [("1.250", "7", "", "a\nb")] * 4 + [("2,5", "x", "u", "c")] * 40
    records = read(written([("p", "q", "r", "s"), *table], ";"))
    assert {name: (each[0], each[-1]) for name, each in columns(records).items()} == {
        "p": (1250, 2.5), "q": ("7", "x"), "r": (None, "u"), "s": ("a\nb", "c"),
    }  # fmt: skip
    assert records.lines[[0, 1, -1]].tolist() == [2, 4, 49]
    np.testing.assert_array_equal(records.values(np.array([43, 0, 43]))[:, 0], [2.5, 1250, 2.5])


REGULAR = [["0.5", "-1.25", "3e2"], ["1", "2", "30"], ["0,5", "1,25"], ["u", " v ", "w x"]]
ODD = ["", " ", "NA", "nan", "inf", "1.250", "1,250", "2.5", "2,5", "+4", " 7 ", "1 000", "1e", "x"]
ODD += ["0x1F", "1_0", "#", "$3", '"', "a", "007", "1.5.2", "1,2,3", "-", "\ufeff1", "9" * 20]


@settings(often, max_examples=200)
@given(
    st.lists(st.sampled_from(REGULAR), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(6, 29), st.integers(0, 3), st.sampled_from(ODD)), max_size=2),
    st.sampled_from(",;\t "),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_typed_blocks_are_read_as_any_other(pools, changes, delimiter, quoting, aligned):
    table = [[pool[i % len(pool)] for pool in pools] for i in range(30)]
    for row, column, cell in changes:
        table[row][column : column + 1] = [cell]
    content, found = written([[*"abc"][: len(pools)], *table], delimiter, quoting=quoting), []
    for widest in (0, 99):
        with (
            mock.patch.object(rows, "_BLOCK", 40),
            mock.patch.object(scan, "_WIDEST_TYPED", widest),
        ):
            try:
                records = read(content, aligned=aligned)
                found.append((columns(records), records.lines.tolist(), records.notes))
            except InputError:
                found.append(None)
    assert found[0] == found[1]


def test_the_limit_holds_for_what_a_file_unpacks_to(monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="larger than the limit"):
        read(gzip.compress(b"1,2\n" * 5000), "t.csv.gz")


MEASURE = """
import psutil
from driftwork.io.files import read_records
from driftwork.io.reading import Reading
read_records("small.csv", Reading())
before = psutil.Process().memory_info().rss
assert len(read_records("large.csv", Reading())) == 400_000
print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_stays_within_four_times_the_file():
    # Flags are the worst case: two bytes of text, and eight as a float.
    lines = "".join(f"{i / 7:.4f},{'uvw'[i % 3]}" + f",{i % 2}" * 20 + "\n" for i in range(10_000))
    Path("small.csv").write_text(lines * 2)
    size = Path("large.csv").write_text(lines * 40)
    assert int(subprocess.check_output([sys.executable, "-c", MEASURE])) < 4 * size
