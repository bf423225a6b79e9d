import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import driftwork
from driftwork.core.random import stream
from driftwork.core.snapshots import Snapshots
from driftwork.methods.transport.bridge import Bridge
from driftwork.methods.transport.bridge_matching import BridgeMatching
from driftwork.methods.transport.grid_bridge import GridBridge
from driftwork.tasks.transport.evaluation import evaluate


def normal(n):
    return torch.special.ndtri((torch.arange(n).double() + 0.5) / n)[:, None]


def fitted(kind, x, y, steps=0, **options):
    torch.manual_seed(0)
    weights = (torch.full((len(each),), 1 / len(each)).double() for each in (x, y))
    method = kind(Snapshots(x, y, *weights), **options)
    method.prepare(stream(0))
    optimiser = method.optimiser() if steps else None
    for step in range(1, steps + 1):
        optimiser.zero_grad()
        method.loss(stream(step))[0].backward()
        optimiser.step()
        method.after_step(step)
    return method


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Bridge, {}),
        (Bridge, {"components": 12}),
        (GridBridge, {}),
        (
            BridgeMatching,
            {"steps": 600, "width": 16, "lr": 0.01, "gaussian": False, "start": "independent"},
        ),
    ],
)
def test_the_coupling_between_two_normals_has_covariance_0_618(kind, options):
    method, x = fitted(kind, normal(1500), normal(1000) + 3, epsilon=1.0, **options), normal(20_000)
    for backward in (False, True):
        ends = method.move(x + 3 * backward, 1.0 - backward, backward, stream(1))
        assert float(ends.mean()) == pytest.approx(3 - 3 * backward, abs=0.04)
        assert torch.cat([x, ends], 1).T.cov()[1].tolist() == pytest.approx([0.618, 1], abs=0.05)
        between = method.move(x + 3 * backward, 0.3, backward, stream(2))
        assert float(between.mean()) == pytest.approx(0.9, abs=0.04)
        assert float(between.var()) == pytest.approx(0.58 + 0.21 * (2 * 0.618 + 1), abs=0.05)


def test_the_mixture_bridge_has_sinkhorns_coupling_between_lopsided_sets(generator):
    x, y = torch.randn(2, 3000, 2, generator=generator).double()
    y = torch.stack([y[:, 0] / 3 + 4 * (y[:, 1] > 0.6), (y[:, 0] / 2).exp() - y[:, 1] / 4], 1)
    method, plan = fitted(Bridge, x, y, epsilon=0.3), driftwork.sinkhorn(x, y, epsilon=0.3)
    means = torch.stack([method.move(x, 1.0, False, generator) for _ in range(100)]).mean(0)
    linear = driftwork.gaussian_map(x, y)(x)
    assert (means - plan.map(x)).norm() < 0.2 * (linear - plan.map(x)).norm()
    assert method.assess()[0]["converged"]


def test_two_branches_stay_apart_among_many_columns(generator):
    x, y = torch.randn(2, 600, 30, generator=generator).double()
    way = torch.ones(30).double() / 30**0.5
    y += 4 * (torch.arange(600) % 2 * 2 - 1)[:, None] * way
    ends = fitted(Bridge, x, y).move(x, 1.0, False, generator) @ way
    assert float((ends.abs() < 2).double().mean()) < 0.05
    assert float(ends.abs().mean()) == pytest.approx(4, abs=0.2)


def test_a_dozen_branches_stay_apart_in_both_directions(generator):
    x, noise = torch.randn(2, 600, 20, generator=generator).double()
    centres = 2 * torch.randn(12, 20, generator=generator).double()
    y = centres.repeat(50, 1) + noise / 2
    for method, backward in [(fitted(Bridge, x, y), False), (fitted(Bridge, y, x), True)]:
        ends = method.move(x, float(not backward), backward, generator)
        assert float((torch.cdist(ends, centres).amin(1) > 3.5).double().mean()) < 0.02


def test_skewed_columns_land_on_their_law_in_both_directions(train, generator):
    x, y = torch.randn(2, 1500, 5, generator=generator).double().exp()
    run = driftwork.load(train(source=x, data=2 * y).path)
    for start, goal, backward in [(x, 2 * y, False), (2 * y, x, True)]:
        ends = run.transport(start, backward=backward, seed=0)
        assert float((ends < 0).double().mean()) < 0.002
        torch.testing.assert_close(ends.median(0).values, goal.median(0).values, rtol=0.07, atol=0)
    # Between products the columns part ways, and on a line transport keeps the order.
    ranks = torch.stack([each[:, 0].argsort().argsort() for each in (start, ends)]).double()
    assert float(ranks.corrcoef()[0, 1]) > 0.7


def test_a_reference_with_drift_against_the_ornstein_uhlenbeck_closed_form():
    z = normal(60)[:, 0]
    x = torch.cartesian_prod(z, z) / z.std(correction=0)
    method = fitted(
        GridBridge, x, x + 1, epsilon=1.0, cells=40, drift=lambda t, x: -x * x.new_tensor([1, 0])
    )
    # Along the first axis the reference is y = x / e + noise, which is a bridge with this ε.
    epsilon = (1 - math.exp(-2)) / 2 * math.e
    exact = [(1 + epsilon**2 / 4) ** 0.5 - epsilon / 2, 0.618]
    for backward in (False, True):
        ends = method.move(x + backward, 1.0 - backward, backward, stream(0))
        assert (x * (ends - ends.mean(0))).mean(0).tolist() == pytest.approx(exact, abs=0.04)
    assert method.densities().sum(1).tolist() == pytest.approx([1] * len(method.densities()))
    assert not method.assess()[1]


def test_two_tables_to_moved_points_without_the_tables(cli):
    random = np.random.default_rng(0)
    early = pd.DataFrame(random.normal(size=(300, 2)) * [1, 1000], columns=["size", "Mass"])
    late = (early * 2 + [5, 0]).rename(columns=str.lower)[["mass", "size"]]
    early.assign(id="cell").to_csv("early.csv", index=False, sep=";", decimal=",")
    # Rows with no weight must make no difference.
    pd.concat([late.assign(w=3), (late - 9).assign(w=0)]).to_csv("late.csv", index=False)
    both = ["source=file", "source.path=early.csv", "data=file", "data.path=late.csv", "out=run"]
    assert "source.ignore" in cli("train", *both)[1]
    assert "only one has 'w'" in cli("train", *both, "source.ignore=id")[1]
    options = ["source.ignore=id", "data.weight=w", "source.standardise=true"]
    assert cli("train", "model=exact_transport", *both, *options)[0] == 0
    late.to_csv("back.csv", index=False)
    Path("early.csv").rename("input.csv"), Path("late.csv").unlink()

    assert cli("transport", "run=run", "input=input.csv", "time=0.5", "out=half.csv")[0] == 0
    half = pd.read_csv("half.csv")
    assert half.pop("id").eq("cell").all()
    np.testing.assert_allclose(half, early * 1.5 + [2.5, 0], atol=1e-6)
    assert cli("transport", "run=run", "input=back.csv", "backward=true", "out=b.npy")[0] == 0
    np.testing.assert_allclose(np.load("b.npy"), early, atol=1e-6)
    for arguments, cause in [
        (["time=1.5", "out=x.csv"], "time=1.5"),
        (["out=input.csv"], "would change an input"),
    ]:
        status, printed = cli("transport", "run=run", "input=input.csv", *arguments)
        assert (status, cause in printed) == (2, True), printed


@pytest.mark.parametrize("model", ["sinkhorn", "grid_bridge", "bridge_matching"])
def test_a_solver_that_has_not_converged_says_so(model, train):
    with pytest.warns(RuntimeWarning, match="not converged"):
        run = train(model=model, source=normal(30), data=normal(20).exp(), steps=2)
    assert (run.summary["converged"], run.summary["reliable"]) == (False, False)


def test_a_map_that_misses_the_data_is_unreliable(train):
    with pytest.warns(RuntimeWarning, match="miss the"):
        train(model="gaussian_transport", source=normal(500), data=normal(500).sign())


def test_distant_sets_on_a_grid_and_a_constant_column(train):
    method = fitted(GridBridge, normal(500), normal(500) + 30, epsilon=1.0)
    halfway = method.move(normal(2000), 0.5, False, stream(0))
    assert [float(halfway.mean()), float(halfway.var())] == pytest.approx([15, 1.06], abs=0.1)
    x = torch.cat([normal(200), torch.full((200, 1), 5.1).double()], 1)
    run = train(model="exact_transport", source=x, data=x + 2, standardise=True)
    assert run.summary["cost"] == pytest.approx(4, rel=0.01)


def test_a_column_of_ids_is_no_coordinate(train):
    random = np.random.default_rng(0)
    frames = [
        pd.DataFrame({"cell_id": first + np.arange(80), "x": random.normal(mean, 1, 80)})
        for first, mean in [(0, 0), (1000, 3)]
    ]
    run = train(model="exact_transport", source=frames[0], data=frames[1])
    assert run.summary["w2"] == pytest.approx(
        driftwork.wasserstein(frames[0][["x"]].values, frames[1][["x"]].values)
    )
    assert "'cell_id'" in run.summary["warnings"][0]
    assert run.transport(frames[0]).shape == (80, 1)


@pytest.mark.filterwarnings("ignore:Unreliable")
@pytest.mark.parametrize(("width", "sound"), [(60, True), (3000, False)])
def test_a_narrow_column_is_not_swamped_between_the_ends_unless_that_is_said(width, sound, train):
    x, y = (np.random.default_rng(i).normal(i, 1, (400, 2)) * [1, width] for i in (0, 1))
    run = train(source=x, data=y)
    assert run.summary["reliable"] == sound
    assert (run.transport(x, 0.5, seed=0)[:, 0].std() < 1.3) == sound


def test_the_chance_shares_of_two_clusters_raise_no_alarm(generator):
    def clusters(n, left=0.5):
        side = torch.rand(n, 1, generator=generator) < left
        return torch.randn(n, 2, generator=generator).double() + 8 - 16 * side

    class Sampler:
        """Draws of the other set's own law, but for the share of its left cluster."""

        plans, even = False, torch.full((20_000,), 1 / 20_000).double()
        snapshots = Snapshots(clusters(20_000), clusters(20_000), even, even)

        def __init__(self, left):
            self.left = left

        def assess(self):
            return {"cost": 0.0}, []

        def move(self, x, *_):
            return clusters(len(x), self.left)

    found = [evaluate(Sampler(0.5), torch.ones(2), ["a", "b"], 100, seed) for seed in range(12)]
    floors = [each.metrics["sliced_w2_floor"] for each in found]
    assert max(floors) < 1.7 * min(floors)
    assert not any(each.warnings for each in found)
    assert "miss the data" in evaluate(Sampler(0.4), torch.ones(2), ["a", "b"], 100, 0).warnings[0]


def test_a_users_network_and_first_coupling_reach_the_same_bridge():
    class Linear(torch.nn.Linear):
        def __init__(self, inputs, outputs, terms):
            super().__init__(terms * inputs, outputs)

        def forward(self, t, x):
            return super().forward(torch.cat([x * t**k for k in range(self.in_features)], 1))

    class Monotone(BridgeMatching):
        def initial_ends(self, starts, generator, monitor):
            return [starts[0] + 3, starts[1] - 3]

    options = {"module": Linear, "kwargs": {"terms": 3}, "gaussian": False, "lr": 0.02}
    sets, x = (normal(1500), normal(1000) + 3), normal(20_000)
    pairs = fitted(Monotone, *sets, **options).found.pairs
    torch.testing.assert_close(pairs[:, 0], pairs[:, 1])
    method = fitted(Monotone, *sets, 600, epsilon=1.0, **options)
    for backward in (False, True):
        ends = method.move(x + 3 * backward, 1.0 - backward, backward, stream(1))
        assert torch.cat([x, ends], 1).T.cov()[1].tolist() == pytest.approx([0.618, 1], abs=0.05)
