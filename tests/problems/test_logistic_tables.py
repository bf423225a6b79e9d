from pathlib import Path

import pytest
import torch

from driftwork import InputError
from driftwork.problems.densities.logistic import Logistic

CLEAN = """dose,weight,région,label
1.5,1200.25,north,yes
-2.25,980.5,south,no
0.5,15000.75,north,no
3.75,700.5,são paulo,yes
1.25,2200.5,south,yes
-0.5,310.25,são paulo,no
"""
SEMICOLONS = CLEAN.replace(",", ";")


def read(content, **options):
    Path("table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return Logistic(path="table.csv", **options)


AS_SAVED = {
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "grouped thousands": SEMICOLONS.replace(".", ",").replace("15000", "15.000"),
    "tabs": CLEAN.replace(",", "\t"),
    "padding": CLEAN.replace(",", " , "),
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "title": "Trial 7, spring\n\n" + CLEAN,
    "empty rows": CLEAN.replace("no\n", "no\n,,,\n\n"),
    "letter case": CLEAN.replace("label", "Label").replace("north,yes", "North,YES"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{i or ''},{row}" for i, row in enumerate(CLEAN.splitlines(True))),
    "decomposed accent": CLEAN.replace("ã", "a\u0303", 1),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "two files joined": CLEAN.replace("0.5,15000", CLEAN.splitlines()[0] + "\n0.5,15000"),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(form):
    clean = read(CLEAN)
    assert clean.names == ["intercept", "dose", "weight", "région=south", "région=são paulo"]
    torch.testing.assert_close(read(AS_SAVED[form]).signed, clean.signed)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        ("a,label\n", {}, "no rows"),
        ("1,0\n2,1\n3,1\n", {}, "needs a header"),
        (CLEAN, {"label": "lable"}, "Did you mean 'label'"),
        (CLEAN, {"label": "région"}, "two classes"),
        (CLEAN.replace("980.5", "NaN"), {}, "line 3, column 'weight'.* missing"),
        (CLEAN.replace("980.5", "inf"), {}, "line 3, column 'weight'.* not a finite"),
        (CLEAN.replace("980.5", "about 9"), {}, "line 3, column 'weight'"),
        (CLEAN.replace("980.5", "980,5"), {}, "line 3 has 5 cells"),
        (CLEAN.replace("weight", "dose"), {}, "more than one column named 'dose'"),
        ("a;label\n1,250;0\n2,500;1\n7,125;1\n", {}, "target.decimal"),
        ("id,label\n" + "".join(f"p{i},{i % 2}\n" for i in range(9)), {}, r"ignore=\[id\]"),
        (bytes(range(256)) * 9, {}, "not a text file"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(content, options, cause):
    with pytest.raises(InputError, match=cause):
        read(content, **options)


def test_what_is_left_out_is_reported():
    density = read(CLEAN.replace("980.5", ""), missing="drop", ignore=["Région"])
    assert density.signed.shape == (5, 3)
    assert any("line 3" in note for note in density.notes)


def test_a_constant_column_keeps_its_prior():
    density = read("a,b,label\n0.1,1,0\n0.1,2,1\n0.1,5,1\n")
    assert not density.signed[:, 1].any()


def test_plus_is_predicted_against_minus():
    clean = read(CLEAN)
    torch.testing.assert_close(
        read(CLEAN.replace("yes", "+").replace(",no\n", ",-\n")).signed, clean.signed
    )
