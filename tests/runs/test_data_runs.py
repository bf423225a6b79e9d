"""Runs on data, from the file to the draws and scores."""

import math
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cases import ROOT
from scipy import stats

import driftwork
from driftwork.metrics.distances import mmd
from driftwork.problems.data.splits import split
from driftwork.tasks import plotting

pytestmark = pytest.mark.filterwarnings("ignore")
MEASURED = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
QUICK = {"width": 16, "steps": 10, "eval_draws": 500}


@pytest.fixture(autouse=True)
def _without_plots(monkeypatch, request):
    """They take most of a short run's time, and the shipped configs' tests make every kind."""
    if "plots" not in request.node.name:
        monkeypatch.setattr(plotting, "save_figures", lambda *_: [])


def two_blobs(n, seed=0):
    random = np.random.RandomState(seed)
    return random.randn(n, 2) * [1, 0.5] + np.outer(random.rand(n) < 0.3, [5, 2])


def test_penguins_from_file_to_draws_and_scores_with_plots(cli):
    shutil.copy(ROOT / "data/penguins.csv", "p.csv")
    status, printed = cli("train", "data=file", "data.path=p.csv", "steps=10", "out=run")
    assert (status, "Left out 11 of 344 rows" in printed) == (0, True)
    assert {each.stem for each in Path("run/plots").iterdir()} >= {"pairs", "trajectories"}
    real = pd.read_csv("p.csv")
    Path("p.csv").rename("moved.csv")
    Path("run").rename("elsewhere")

    assert cli("sample", "run=elsewhere", "n=3000", "seed=0", "out=new.csv")[0] == 0
    new = pd.read_csv("new.csv")
    assert list(new) == list(real) and new.notna().all(axis=None)
    assert new.body_mass_g.dtype.kind == "i" and not (new.body_mass_g % 25).any()
    assert (new[new.species == "Gentoo"].island == "Biscoe").mean() > 0.99
    ours, theirs = (each.groupby("species")[MEASURED].mean() for each in (new, real))
    np.testing.assert_allclose(ours, theirs, rtol=0.03)

    odd = real[:5][list(real)[::-1]].rename(columns=str.upper).assign(note="ignored")
    odd.loc[1, "ISLAND"] = "Atlantis"
    odd.to_csv("odd.csv", index=False, sep=";")
    assert cli("score", "run=elsewhere", "data=odd.csv", "out=s.csv")[0] == 0
    scores, whole = pd.read_csv("s.csv").log_prob, driftwork.load("elsewhere").score("moved.csv")
    assert scores[1] == -np.inf and np.isnan(scores[3])
    np.testing.assert_allclose(scores[[0, 2, 4]], whole[[0, 2, 4]], atol=0.01)

    for line, cause in [
        ("eval", "If they have moved, add data.path=FILE"),
        ("eval data.path=new.csv", "have changed since training"),
        ("score data=s.csv out=t.csv", "no column 'species'"),
        ("score data=odd.csv out=odd.csv", "would change an input"),
        ("sample n=1 out=x.csv condition.sex=male", "data.condition=COLUMN"),
        ("sample n=1 out=x.csv guidance=2", "data.condition=COLUMN"),
        ("sample n=1 out=x.csv solver=heun", "should be 'midpoint'"),
    ]:
        status, printed = cli(*line.split(), "run=elsewhere")
        assert (status, cause in printed) == (2, True), printed
    before = driftwork.load("elsewhere").summary["test_log_prob"]
    assert cli("eval", "run=elsewhere", "data.path=moved.csv")[0] == 0
    assert driftwork.load("elsewhere").summary["test_log_prob"] == before


@pytest.mark.parametrize("model", ["flow_matching", "diffusion", "normalizing_flow"])
def test_small_tables_do_not_fall_below_a_gaussian(model, train):
    wide = pd.read_csv(ROOT / "data/breast_cancer.csv").drop(columns="label")
    for frame in (pd.read_csv(ROOT / "data/penguins.csv")[MEASURED].dropna(), wide):
        test, seen = frame[::4], frame.drop(frame.index[::4])
        scale = seen.std()
        gaussian = stats.multivariate_normal((seen / scale).mean(), (seen / scale).cov())
        plain = gaussian.logpdf(test / scale).mean() - np.log(scale).sum()
        run = train(model=model, data=seen, **QUICK)
        assert run.score(test).mean() > plain and run.summary["reliable"]


def test_units_are_undone_in_draws_and_densities(train):
    x, new = two_blobs(2000), two_blobs(500, seed=1)
    unit = train(data=x, **QUICK)
    for scale, offset in [(1000, 0), ([1, 0.001], [1000, 0])]:
        run = train(data=x * scale + offset, **QUICK)
        shift = -np.log(np.ones(2) * scale).sum()
        np.testing.assert_allclose(
            run.score(new * scale + offset), unit.score(new) + shift, atol=0.01
        )
        assert run.summary["test_log_prob"] == pytest.approx(
            unit.summary["test_log_prob"] + shift, abs=0.01
        )
        np.testing.assert_allclose(
            (run.sample(99, 0).numpy() - offset) / scale, unit.sample(99, 0), atol=0.01
        )
    assert unit.score([[1e4, 0], [1e30, 0]]).tolist() < [-1e6, -1e6]


def test_probabilities_of_counts_zeros_and_labels_are_those_of_the_data(train):
    random, n = np.random.RandomState(0), 6000
    kind, wet = random.rand(n) < 0.25, random.rand(n) < 0.6
    count, rain = random.poisson(np.where(kind, 12, 4)), wet * random.lognormal(0, 0.5, n)
    frame = pd.DataFrame({"count": count, "rain": rain, "kind": np.where(kind, "=a", "b")})
    truth = (
        stats.poisson.logpmf(count, np.where(kind, 12, 4))
        + np.log(np.where(kind, 0.25, 0.75))
        + np.where(wet, np.log(0.6) + stats.lognorm.logpdf(rain, 0.5), np.log(0.4))
    )
    run = train(data=frame[:5000], **QUICK)
    assert -0.02 < (truth[5000:] - run.score(frame[5000:]).numpy()).mean() < 0.1
    assert run.summary["reliable"]
    new = run.table(4000, 0)
    assert (new.rain == 0).mean() == pytest.approx(0.4, abs=0.03) and new["count"].min() == 0
    run.task.write(Path("new.csv"), run.draw(50, 0))
    assert set(pd.read_csv("new.csv").kind) == {"'=a", "b"}
    assert run.score("new.csv").isfinite().all()


@pytest.mark.parametrize("model", ["flow_matching", "normalizing_flow"])
def test_conditions_and_rewards_give_the_laws_that_they_should(model, train, cli):
    random = np.random.RandomState(0)
    dose, treated = random.rand(3000) * 10, random.rand(3000) < 0.5
    effect = 2 * dose + 5 * treated + random.randn(3000)
    frame = pd.DataFrame(
        {"dose": dose, "group": np.where(treated, "Treated", "control"), "effect": effect}
    )
    run = train(model=model, data=frame, condition=["dose", "group"], out="run", **QUICK)
    Path("r.py").write_text("def up(x): return 1.5 * x[:, 2]\ndef bad(x): return x")
    given = ["sample", "run=run", "n=1500", "seed=0", "out=new.csv", "condition.DOSE=3.3"]
    for extra, mean, std in [
        (["condition.group=treated"], 11.6, 1),
        (["condition.group=control", "reward=r.py:up"], 6.6 + 1.5, 1),
        ([], 9.1, math.hypot(1, 2.5)),
    ]:
        assert cli(*given, *extra)[0] == 0
        new = pd.read_csv("new.csv")
        assert (new.dose == 3.3).all()
        assert (new.effect.mean(), new.effect.std()) == pytest.approx((mean, std), rel=0.06)
    assert run.summary["test_log_prob"] == pytest.approx(stats.norm.entropy() * -1, abs=0.12)
    assert "Did you mean 'Treated'" in cli(*given, "condition.group=treatd")[1]
    assert "must return the shape" in cli(*given, "reward=r.py:bad")[1]
    assert "extrapolation" in cli(*given, "condition.DOSE=30")[1]


@pytest.mark.parametrize("model", ["flow_matching", "normalizing_flow"])
def test_each_condition_has_its_own_spread_or_the_run_says_so(model, train, monkeypatch):
    random = np.random.RandomState(0)
    dose, wide = random.rand(1000), random.rand(1000) < 0.5
    y = np.exp(dose) * np.where(wide, 2.5, 1) * random.randn(1000)
    frame = pd.DataFrame({"dose": dose, "kind": np.where(wide, "wide", "narrow"), "y": y})
    options = {"model": model, "data": frame, "condition": ["dose", "kind"], "components": 1}
    run = train(**options, width=16, steps=10, out="run")
    assert run.summary["reliable"]
    run = driftwork.load("run")
    for kind, dose, spread in [("narrow", 0.1, math.exp(0.1)), ("wide", 0.9, 2.5 * math.exp(0.9))]:
        drawn = run.table(2000, 0, condition={"kind": kind, "dose": dose}).y
        assert drawn.std() == pytest.approx(spread, rel=0.15)
    if model == "flow_matching":
        untold = run.table(4000, 0, condition={"kind": "narrow", "dose": 0.1}, guidance=0).y
        assert untold.std() == pytest.approx(y.std(), rel=0.15)

    monkeypatch.setattr("driftwork.methods.generative.transform.fit_trend", lambda *_: None)
    warnings = train(**options, width=16, steps=1).summary["warnings"]
    assert any("Where 'kind' is 'wide', the draws of column 'y'" in each for each in warnings)


def test_a_line_goes_on_past_the_edge_of_the_data_and_is_no_copy_of_them(train):
    random = np.random.RandomState(0)
    x = random.rand(500) * 10
    frame = pd.DataFrame({"x": x, "y": 2 * x + 0.05 * random.randn(500) + 50})
    run = train(data=frame, condition="x", **QUICK)
    assert (
        run.summary["reliable"] and abs(run.summary["copies"] - run.summary["copies_floor"]) < 0.1
    )
    with pytest.warns(UserWarning, match="'y' leaves the range of the data"):
        assert run.table(1, 0, condition={"x": 12}).y[0] == pytest.approx(74, abs=0.3)


def test_a_condition_left_open_follows_the_given_one_into_its_tail(train):
    random = np.random.RandomState(0)
    a, noise = random.randn(2, 2000)
    b = np.rint(10 * a + 3 * noise)
    frame = pd.DataFrame({"a": a, "b": b, "y": b + 0.1 * random.randn(2000)})
    new = train(data=frame, condition=["a", "b"], **QUICK).table(500, 0, condition={"a": 2.5})
    assert new.b.mean() == pytest.approx(25, abs=1.5) and (new.y - new.b).std() < 0.15


def test_clusters_stay_apart_with_few_rows_for_their_columns(train):
    random = np.random.RandomState(0)
    centres = 2 * random.randn(6, 30)
    run = train(data=centres[np.arange(300) % 6] + random.randn(300, 30), **QUICK)
    distance = torch.cdist(run.sample(1000, 0), torch.from_numpy(centres)).amin(1)
    assert (distance.square() > stats.chi2.isf(0.001, 30)).double().mean() < 0.06


def test_numbered_subjects_are_labels_and_a_category_follows_a_cycle(train):
    random, n = np.random.RandomState(0), 3000
    subject, age, day = random.randint(60, size=n), random.randint(60, size=n), random.rand(n) * 6
    level, wet = 3 * random.randn(60), random.rand(n) < 0.5 + 0.45 * np.sin(math.tau * day)
    y = level[subject] + age / 10 + random.randn(n) / 2
    frame = pd.DataFrame({"subject": subject, "age": age, "day": day, "wet": wet, "y": y})
    run = train(data=frame, condition=["subject", "age", "day"], **QUICK)
    for day, chance in [(2.25, 0.95), (2.75, 0.05)]:
        new = run.table(500, 0, condition={"subject": 7, "age": 30.5, "day": day})
        assert new.y.mean() == pytest.approx(level[7] + 3.05, abs=0.3)
        assert new.wet.astype(str).isin(["True", "1"]).mean() == pytest.approx(chance, abs=0.2)


def test_conditions_that_no_row_has_together_are_an_extrapolation(train):
    random = np.random.RandomState(0)
    a, noise, y = random.randn(3, 500)
    frame = pd.DataFrame({"a": a, "b": a + noise / 10, "y": y})
    run = train(data=frame, condition=["a", "b"], **QUICK)
    with pytest.warns(UserWarning, match="No training row has conditions like these"):
        run.sample(5, condition={"a": 1, "b": -1})
    with warnings.catch_warnings(action="error"):
        run.sample(5, condition={"a": 1, "b": 1})


def test_a_cycle_too_fine_for_the_model_is_doubted(train):
    random = np.random.RandomState(0)
    t = random.rand(3000)
    frame = pd.DataFrame({"t": t, "y": 5 * np.sin(1500 * t) + random.randn(3000)})
    summary = train(data=frame, condition="t", width=16, steps=10).summary
    assert any("follows 't' in finer detail" in each for each in summary["warnings"])


def test_the_memorisation_check_fires_on_an_overfitted_model_only(train):
    x = np.random.RandomState(0).randn(50, 6)
    overfitted = train(data=x, patience=None, steps=900, width=64, batch_size=256, lr=0.02).summary
    assert overfitted["memorised"] and not overfitted["reliable"]
    assert any("memorised" in each for each in overfitted["warnings"])
    stopped = train(data=x, width=64, batch_size=256, lr=0.02).summary
    assert not stopped["memorised"] and stopped["reliable"] and stopped["steps"] < 900


def test_draws_keep_edges_decades_relations_and_codes(train):
    random, n = np.random.RandomState(0), 3000
    a, b = random.poisson(40, (2, n))
    frame = pd.DataFrame(
        {
            "age": random.randint(18, 90, n),
            "percent": np.minimum(80 + 15 * random.randn(n), 100),
            "p": 10 ** (-30 * random.rand(n)),
            "a": a,
            "b": b,
            "total": a + 2 * b,
            "gene": random.choice(["AA", "Aa", "aa"], n),
            "country": random.choice(["NA", "ZA"], n),
            "postcode": random.choice(["01234", "20139"], n),
        }
    )
    frame.to_csv("t.csv", index=False)
    run = train(data="t.csv", **QUICK)
    new = run.table(3000, 0)
    assert run.summary["reliable"] and run.summary["train_rows"] == 2100
    assert (new.age.min(), new.age.max(), new.percent.max()) == (18, 89, 100)
    assert (new.total == new.a + 2 * new.b).all()
    assert (new.p < 1e-15).mean() == pytest.approx(0.5, abs=0.05) and new.p.between(0, 1).all()
    for name in ("gene", "country", "postcode"):
        assert set(new[name]) == set(frame[name])
    assert run.score(new[:50]).isfinite().all()
    assert run.score(new[:1].assign(total=0)) == run.score(new[:1].assign(p=0.0)) == -math.inf
    logs = np.log(frame[["p"]]) / 3
    gain = train(data=np.exp(logs), **QUICK).score(np.exp(logs)) - train(data=logs, **QUICK).score(
        logs
    )
    np.testing.assert_allclose(gain, -logs.p, atol=0.05)


@pytest.mark.parametrize("model", ["flow_matching", "diffusion"])
def test_the_solvers_resolve_a_tight_group_inside_a_wide_one(model, train):
    random = np.random.RandomState(0)
    tight = random.rand(3000) < 0.5
    frame = pd.DataFrame({"tight": tight, "x": random.randn(3000) * np.where(tight, 0.01, 10)})
    told = train(model=model, data=frame, condition="tight", **QUICK)
    untold = train(model=model, data=frame[["x"]], **QUICK)
    for solver in (told.config["model"]["solver"], "dopri5", "sde"):
        x = told.table(2000, 0, condition={"tight": True}, solver=solver).x
        assert x.std() == pytest.approx(0.01, rel=0.1), solver
        x = untold.sample(2000, 0, solver=solver)
        assert float((x.abs() < 0.01).double().mean()) == pytest.approx(0.342, abs=0.04), solver


@pytest.mark.parametrize(
    ("part", "value"),
    [(0, -99999), (1, -300), (2, -300)],
    ids=["left out", "stopped by", "tested on"],
)
def test_one_wild_row_does_not_spoil_the_model(part, value, train):
    x, new = two_blobs(2000), two_blobs(1000, seed=1)
    parts = zip([0.7, 0.3], [[0, 0], [5, 2]], strict=True)
    truth = np.log(sum(w * stats.norm.pdf(new, mean, [1, 0.5]).prod(1) for w, mean in parts))
    x[(row := split(2000, 0.15, None)[part][0]), 0] = value
    run = train(data=x, **QUICK)
    assert (truth - run.score(new).numpy()).mean() < 0.06
    assert f"index {row}" in " ".join(run.summary["warnings"])


def test_more_columns_than_rows(train):
    random = np.random.RandomState(0)
    weights, factors = random.randn(100, 3), random.randn(3, 200)
    x = weights @ factors + 0.3 * random.randn(100, 200)
    summary = train(data=x, **QUICK).summary
    assert summary["reliable"] and summary["log_prob_gain"] > -4 * summary["log_prob_gain_stderr"]
    truth = -stats.multivariate_normal(cov=factors.T @ factors + 0.09 * np.eye(200)).entropy()
    assert truth - 0.3 * 200 < summary["test_log_prob"] < truth


def test_a_row_scores_the_same_however_it_is_given(train):
    frame = pd.DataFrame(two_blobs(500), columns=["a", "b"]).assign(g=np.arange(500) % 3 + 1)
    frame.assign(a=frame.a + frame.g).to_csv("t.csv", index=False)
    run, new = train(data="t.csv", categorical="g", **QUICK), frame[:6]
    new.to_csv("named.csv", index=False)
    new.to_csv("bare.csv", index=False, header=False)
    for other in ("named.csv", "bare.csv", new.to_numpy()):
        torch.testing.assert_close(run.score(other), run.score(new))
    assert run.score(new).std() > 0.1 and set(run.sample(50)[:, 2].tolist()) == {1, 2, 3}


def test_guidance_leaves_alone_what_generated_labels_do(train):
    random = np.random.RandomState(0)
    c, sex = random.randint(2, size=(2, 3000))
    frame = pd.DataFrame(
        {"c": c, "sex": np.array(["f", "m"])[sex], "y": 2 * sex + random.randn(3000)}
    )
    run = train(data=frame, condition="c", **QUICK)
    for guidance in (0, 3):
        means = run.table(3000, 0, guidance=guidance).groupby("sex").y.mean()
        assert means.tolist() == pytest.approx([0, 2], abs=0.2)
    assert (run.table(100, 0, reward=lambda x: x[:, 2] > 3).y > 3).all()
    with pytest.warns(UserWarning, match="Unreliable"):
        run.sample(10, 0, reward=lambda x: x[:, 2] ** 2)


def test_a_model_that_misses_the_data_says_so(train):
    summary = train(data="eight_gaussians", rows=5000, components=1, steps=1).summary
    assert not summary["reliable"] and "plainly unlike" in summary["warnings"][0]
    assert summary["log_prob_gain"] == pytest.approx(0, abs=0.01)


def test_mmd_between_two_points_is_the_closed_form():
    expected = math.sqrt(2 - math.exp(-0.5) - math.exp(-8))
    assert mmd(torch.zeros(3, 1), torch.full((2, 1), 2.0), 2.0) == pytest.approx(expected)


@pytest.mark.parametrize("model", ["diffusion", "normalizing_flow"])
def test_twenty_and_twenty_steps_equal_forty(model, train):
    options = {"model": model, "data": "moons", "rows": 500, "components": 1, "width": 16}
    whole = train(steps=40, **options)
    halves = driftwork.resume(train(steps=20, **options).path, 40, quiet=True)
    assert whole.summary["best_step"] == 40
    assert whole.folder.metrics.read_text() == halves.folder.metrics.read_text()
    assert torch.equal(whole.sample(50, 0), driftwork.load(halves.path).sample(50, 0))


def test_a_run_that_stopped_early_stays_as_it_is(train):
    x = two_blobs(300)
    run = train(data=x, patience=10, width=16, out="run")
    with pytest.warns(UserWarning, match="more steps change nothing"):
        again = driftwork.resume("run", 30_000, data=x)
    assert again.summary == run.summary and run.summary["steps"] < 200
    with pytest.raises(driftwork.InputError, match="has changed since"):
        train(data=x + 1, patience=10, width=16, out="run")


def test_a_student_outlives_its_teacher(train, cli):
    np.save("x.npy", two_blobs(1000))
    train(data="x.npy", out="teacher", **QUICK)
    options = {"model": "reflow", "teacher": "teacher", "paths": 500, "width": 16}
    whole = train(steps=40, **options)
    train(steps=20, out="student", **options)
    shutil.rmtree("teacher")
    assert torch.equal(driftwork.resume("student", 40, quiet=True).sample(9, 0), whole.sample(9, 0))
    assert "no density" in cli("score", "run=student", "data=x.npy", "out=s.csv")[1]
    assert "teacher or a model.module" in cli("train", "model=reflow", "model.teacher=student")[1]


def test_the_users_own_network_needs_trust(cli):
    Path("net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, shape, features): super().__init__(shape[0] + 1, shape[0])\n"
        "    def forward(self, t, x, context): return super().forward(torch.cat([t, x], 1))\n"
        "def wrong(shape, features): return torch.nn.Linear(1, 1)\n"
    )
    start = ["train", "data=moons", "data.rows=300", "steps=10", "model.patience=null"]
    assert "model.module failed" in cli(*start, "model.module=net.py:wrong")[1]
    assert "trust=true" in cli(*start, "model.module=net.py:Net", "out=run")[1]
    assert "net.py" in cli("sample", "run=run", "n=5", "out=x.npy")[1]
    assert type(driftwork.load("run", trust=True).model.trained.inner).__name__ == "Net"


def test_images_and_text_come_back_as_they_went_in_with_plots(train, cli):
    label = np.arange(200) % 2
    images = np.random.RandomState(0).randint(20, size=(200, 10, 9, 3)).astype(np.uint8)
    images[label == 1, :5, :, 0] += 200
    run = train(
        data={"x": images, "label": label}, condition="label", width=8, steps=2, eval_draws=50
    )
    for out in ("x.npz", "x.png"):
        assert cli("sample", f"run={run.path}", "n=20", "condition.label=1", f"out={out}")[0] == 0
    new = np.load("x.npz")
    assert (new["label"] == 1).all()
    np.testing.assert_allclose(new["x"].mean(0), images[label == 1].mean(0), atol=8)
    assert run.score("x.npz").isfinite().all()

    Path("t.txt").write_text("one two\nthree\n" * 50)
    run = train(
        model="masked_diffusion", data="t.txt", tokens="words", steps=80, width=16, batch_size=64
    )
    assert cli("sample", f"run={run.path}", "n=400", "seed=0", "out=new.txt")[0] == 0
    lines = Path("new.txt").read_text().splitlines()
    assert lines.count("one two") == pytest.approx(200, abs=50) == lines.count("three")
    Path("new.txt").write_text("three\nfour\n")
    assert run.score("new.txt").tolist() == [pytest.approx(math.log(0.5), abs=0.25), -math.inf]
