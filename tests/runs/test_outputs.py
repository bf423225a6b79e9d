"""`score` and `transport` give a row for each row of their input, with its ids."""

import csv
import functools
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import driftwork

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.RandomState(0).randn(200, 2)
FRAME = pd.DataFrame({"t": np.arange(200) / 2, "T": 300 + X[:, 0], "p": X[:, 1]})
IDS = ["007", "-5", "1234567890123456789", "a,b", 'say "hi"', "NA", "", "é\nf"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    FRAME.to_csv(file := folder / "t.csv", index=False)
    with mock.patch("driftwork.tasks.plotting.save_figures", return_value=[]):
        train = functools.partial(driftwork.train, "data.ignore=[t]", quiet=True)
        flow = train(model="normalizing_flow", data=file, steps=2, out=str(folder / "flow"))
        shifted = FRAME.add([0, 5, 0])
        plan = train(
            "source.ignore=[t]", model="gaussian_transport", source=file, data=shifted,
            out=str(folder / "plan"),
        )  # fmt: skip
    return flow, plan


def test_ignoring_t_leaves_capital_t_alone(runs):
    flow, plan = runs
    assert flow.table(500, seed=0)["T"].mean() == pytest.approx(300, abs=0.3)
    for use in (flow.score, plan.transport):
        with pytest.raises(driftwork.InputError, match="no column 'T'"):
            use(FRAME[["t", "p"]])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(IDS), st.sampled_from([0, 0, 1, 2])), max_size=8),
    st.sampled_from(",;\t"),
)
def test_each_row_keeps_its_place_and_its_id(runs, rows, delimiter):
    rows, (flow, plan) = [("first", 0), *rows], runs
    table = [
        [name, *[300 + i / 8, 0.5][gaps:], *[""] * gaps] for i, (name, gaps) in enumerate(rows)
    ]
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "T", "p"], *table])
    clean = pd.DataFrame({"T": 300 + np.arange(len(rows)) / 8, "p": 0.5})
    for use, name, expected in [
        (flow.score, "log_prob", flow.score(clean)),
        (plan.transport, "T", clean["T"] + 5),
    ]:
        use("in.csv", out="out.csv")
        found = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
        assert found["id"].tolist() == [name for name, _ in rows]
        gaps = np.array([gaps for _, gaps in rows]) > 0
        np.testing.assert_allclose(
            found[name].astype(float), np.where(gaps, np.nan, expected), 1e-5
        )


def test_ids_come_from_any_format_and_stay_text(runs, cli):
    frame = pl.DataFrame({"id": [2**62 + 1, 7], "log_prob": ["=1+1", "x"], "T": 300.0, "p": 0.0})
    frame.write_parquet("in.parquet")
    for out in ("out.csv", "out.npz"):
        assert cli("score", f"run={runs[0].path}", "data=in.parquet", f"out={out}")[0] == 0
    assert pl.read_csv("out.csv").drop("log_prob").rows() == [(2**62 + 1, "'=1+1"), (7, "x")]
    assert np.load("out.npz")["id"].tolist() == [str(2**62 + 1), "7"]


def test_a_blank_line_of_text_keeps_its_place(train):
    Path("lines.txt").write_text("ab\nba\nabb\n" * 9)
    run = train(model="masked_diffusion", data="lines.txt", steps=1)
    Path("new.txt").write_text("ab\n\nba\n\n")
    assert run.score("new.txt").isnan().tolist() == [False, True, False]


def test_signs_as_categories_and_an_equals_sign_in_a_name(train, cli):
    FRAME[["p"]].assign(**{"rh=": ["+", "+", "+", "+", "+", "+", "+", "-"] * 25}).to_csv("t.csv")
    train("data.condition=rh=", model="normalizing_flow", data="t.csv", steps=1, out="run")
    assert cli("sample", "run=run", "n=2", "condition.rh==-", "out=x.csv")[0] == 0
    assert pd.read_csv("x.csv")["rh="].tolist() == ["-", "-"]
