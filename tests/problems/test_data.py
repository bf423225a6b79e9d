"""Reading data, and the codec between its columns and a model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cases import ROOT
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from driftwork import InputError
from driftwork.core.options import held
from driftwork.problems.data import prepared
from driftwork.problems.data.prepared import Prepared
from driftwork.problems.data.sources import File

PENGUINS = (ROOT / "data/penguins.csv").read_text()
LIKE = torch.zeros((), dtype=torch.float64)


def prepare(data, sequences=False, **options):
    return Prepared(File(path=held(data), **options), sequences)


def from_text(text, name="t.csv", **options):
    Path(name).write_text(text)
    return prepare(name, **options)


def round_trip(data, generator):
    values = data.values(data.train)
    rows = data.codec.spread(data.codec.encode(values, LIKE), generator)
    return values, data.codec.decode(rows)


@pytest.mark.parametrize(
    "text",
    [
        PENGUINS.replace(",", ";").replace(".", ","),
        "Palmer penguins\n\n" + PENGUINS.replace(",", "\t").replace("NA", ""),
        PENGUINS.replace("Adelie,Dream", " ADELIE ,dream", 3).replace("\n", "\n\n"),
    ],
    ids=["semicolons", "title and tabs", "case and blank lines"],
)
def test_a_table_as_people_save_it_is_the_same_data(text):
    clean, other = from_text(PENGUINS), from_text(text)
    assert (other.codec, other.digest) == (clean.codec, clean.digest)
    assert prepare(pd.read_csv(ROOT / "data/penguins.csv")).digest == clean.digest


def test_a_column_that_numbers_the_rows_is_left_out_unless_asked_for():
    random = np.random.RandomState(0)
    columns = {"PatientID": random.permutation(60) + 1000, "site_id": np.arange(60) % 3}
    frame = pd.DataFrame({**columns, "grid": np.arange(60), "y": random.randn(60)})
    found = prepare(frame)
    assert found.codec.names == ["site_id", "grid", "y"]
    assert any("'PatientID', which only names the rows" in each for each in found.notes)
    assert prepare(frame, continuous=["PatientID"]).codec.names == list(frame)


def test_a_table_without_a_header_keeps_its_first_row():
    x = np.random.RandomState(0).randn(40, 3)
    np.savetxt("plain.txt", x)
    np.savetxt("named.csv", x, delimiter=",", header="a,b,c")
    pd.DataFrame(x).to_csv("indexed.csv")
    for file, names in [
        ("plain.txt", "x0 x1 x2"),
        ("named.csv", "a b c"),
        ("indexed.csv", "0 1 2"),
    ]:
        data = prepare(file)
        np.testing.assert_allclose(data.values(np.arange(40)), x)
        assert data.codec.names == names.split()


def test_each_kind_of_column_gets_its_treatment_and_a_note(generator):
    random, n = np.random.RandomState(0), 400
    real = random.randn(n)
    frame = pd.DataFrame(
        {
            "real": real,
            "count": 5 * random.poisson(30, n),
            "tenths": random.randn(n).round(1),
            "rain": np.where(random.rand(n) < 0.4, 0, random.exponential(size=n)),
            "flag": random.rand(n) < 0.5,
            "colour": random.choice(["red", "green"], n),
            "fixed": 7.5,
            "name": [f"row {i}" for i in range(n)],
            "gappy": np.where(random.rand(n) < 0.8, np.nan, real),
        }
    )
    frame.loc[3, "real"] = np.nan
    data = prepare(frame)
    assert data.codec.names == list(frame)[:7]
    assert [each.step for each in data.codec.numeric] == pytest.approx([0, 5, 0.1, 0])
    for note in [
        "'name'",
        "'gappy'",
        "1 of 400 rows",
        "index 3",
        "draws: fixed",
        "flag, colour",
        "probability: rain",
    ]:
        assert note in " ".join(data.notes)
    np.testing.assert_allclose(*round_trip(data, generator), atol=1e-12)
    assert sorted([*data.train, *data.validation, *data.test]) == [i for i in range(n) if i != 3]


@given(st.floats(-8, 8), st.floats(-1e3, 1e3), st.booleans())
def test_scaling_is_undone_at_any_scale(power, offset, rounded):
    x = np.random.RandomState(0).randn(200, 2)
    x = ((4 * x).round() if rounded else x) * 10**power + offset * 10**power
    before, after = round_trip(prepare(x), torch.Generator().manual_seed(0))
    np.testing.assert_allclose(after, before, rtol=0, atol=1e-3 * 10**power)


def test_repeated_rows_stay_on_one_side_unless_chance_repeats_them():
    random = np.random.RandomState(0)
    data = prepare(random.randn(100, 2)[random.randint(100, size=300)])
    train, test = ({*map(tuple, data.values(rows))} for rows in (data.train, data.test))
    assert test and not train & test
    counts = random.poisson(30, (3000, 2))
    rain = (random.rand(3000) < 0.5) * random.rand(3000)
    for natural in (counts, counts[:, 0], rain, np.c_[counts[:, 0] // 4, rain]):
        data = prepare(natural)
        assert len(data.test) == 450 and "repeat" not in " ".join(data.notes)


def test_repeated_lines_stay_on_one_side_but_a_chains_likely_paths_do_not():
    random = np.random.RandomState(0)
    lines = random.randint(4, size=(150, 18)).repeat(4, 0)
    data = prepare(lines, sequences=True)
    assert not {*map(tuple, lines[data.train])} & {*map(tuple, lines[data.test])}
    sticky = (random.rand(5000, 16) < 0.1).cumsum(1) % 4
    data = prepare(sticky, sequences=True)
    assert (np.diff(sticky[data.train]) != 0).mean() == pytest.approx(0.1, abs=0.005)
    assert len({*map(tuple, sticky[data.train])} & {*map(tuple, sticky[data.test])}) > 100


def test_an_array_of_unlike_channels_is_no_image():
    x = np.random.RandomState(0).randn(200, 6, 4) * [1, 0.001, 1, 1] + [1000, 0, 0, 0]
    assert prepare(x).codec.dataset().shape == (24,)


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 3), (3, 6, 5), (13, 3)])
def test_arrays_keep_their_shape(shape, generator):
    x = np.random.RandomState(0).randint(256, size=(30, *shape)).astype(np.uint8)
    np.savez("a.npz", images=x, kind=np.arange(30) % 3)
    data = prepare("a.npz", condition=["kind"])
    seen = {(6, 5): (1, 6, 5), (13, 3): (39,)}.get(shape, (3, 6, 5))
    assert (data.codec.dataset().shape, data.codec.dataset().levels) == (seen, (3,))
    np.testing.assert_array_equal(*round_trip(data, generator))


def test_a_folder_of_images():
    pixels = np.random.RandomState(0).randint(256, size=(8, 6, 9, 3)).astype(np.uint8)
    for i, image in enumerate(pixels):
        Path("pictures", "ab"[i // 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"pictures/{'ab'[i // 4]}/{i}.PNG")
    Path("pictures/notes.txt").write_text("mine")
    data = prepare("pictures", condition=["label"])
    np.testing.assert_array_equal(data.records.body, pixels)
    assert data.codec.levels == {"label": ["a", "b"]}
    Image.new("L", (20, 20)).save("pictures/b/9.png")
    with pytest.raises(InputError, match=r"20 × 20 pixels.*data.size"):
        prepare("pictures")
    assert prepare("pictures", size=5).records.body.shape == (9, 5, 5, 3)


def test_a_large_array_stays_mapped_and_loses_no_rare_value(monkeypatch, generator):
    x = np.random.RandomState(0).randn(5000, 3).astype(np.float32)
    x[:, 2] = np.arange(5000) % 3 * 2
    x[1234, 2] = 1
    np.save("big.npy", x)
    index = torch.arange(50)
    whole = prepare("big.npy")
    monkeypatch.setattr(prepared, "_SAMPLED", 900)
    monkeypatch.setattr(prepared, "_HELD", 0)
    mapped = prepare("big.npy")
    assert isinstance(mapped.records.body, np.memmap)
    assert mapped.codec.labels == whole.codec.labels
    rows = mapped.rows(mapped.train, LIKE).take(index, generator)
    np.testing.assert_allclose(mapped.codec.decode(rows), x[whole.train[:50]], atol=1e-9)


def test_tokens_from_lines_and_from_cells():
    data = from_text("ab c\n\nba\n" * 4 + "abcabc\n", "t.txt", sequences=True, length=4)
    assert (data.codec.words, data.codec.joiner) == (["", " ", "a", "b", "c"], "")
    assert data.records.body[[0, 1, -1]].tolist() == [[2, 3, 1, 4], [3, 2, 0, 0], [3, 4, 0, 0]]
    data = from_text("p,q,kind\n" + "yes,1,u\nno,2,v\n" * 4, sequences=True, condition=["kind"])
    assert (data.codec.words, data.codec.dataset().levels) == (["1", "2", "no", "yes"], (2,))


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("a,b\n1,2\n3,4\n", {}, "at least 5"),
        ("a,b\n" + "1.5,2\n" * 8 + "oops,3\n", {}, "line 10, column 'a'"),
        ("a,b\n" + "1.5,2\n" * 8 + "inf,3\n", {}, "line 10, column 'a'"),
        ("a,b\n" + "x,y\nu,v\n" * 4, {}, "masked_diffusion"),
        ("a,b\n" + "1,2\n" * 8, {}, "numbers that vary"),
        (PENGUINS, {"continuous": ["sex"]}, "is text"),
        (PENGUINS, {"condition": ["sex"], "ignore": ["Sex"]}, "in both"),
    ],
    ids=range(7),
)
def test_bad_data_are_refused_with_the_cause(text, options, cause):
    with pytest.raises(InputError, match=cause):
        from_text(text, **options)


def test_bad_arrays_are_refused_with_the_cause():
    np.save("objects.npy", np.array([{}] * 9))
    np.savez("two.npz", a=np.ones((9, 2)), b=np.ones((9, 3)))
    for data, cause in [
        ("objects.npy", "Python objects"),
        ("two.npz", "data.key"),
        (np.full((9, 2), np.inf), "infinite"),
        (np.ones((9, 2), complex), "real numbers"),
    ]:
        with pytest.raises(InputError, match=cause):
            prepare(data)
