import math
from dataclasses import replace

import pandas as pd
import pytest
import torch

from driftwork import Driven
from driftwork.core.random import stream
from driftwork.methods.thermodynamics.friction import KnobScale, friction, geodesic, unit_grid
from driftwork.methods.thermodynamics.switching import Switching
from driftwork.problems.driven import Tilted, Trap

CPU = torch.device("cpu")
SPRING = Driven(
    energy=lambda x, u: u[:, 0] * x[:, 0] ** 2 / 2, initial=1, final=9, temperature=2, diffusion=0.5
)


def switched(system, paths=8000):
    method = Switching(system.potential(CPU), paths=paths)
    method.prepare(stream(0))
    return method.found


def near(figures, key, truth, slack=0.0):
    return abs(figures[key] - truth) < 4 * figures[f"{key}_stderr"] + slack


def test_a_dragged_trap_has_its_exact_work_heat_and_entropy():
    found = switched(Trap(distance=2, time_steps=100).system)
    # At unit speed the mean lags behind the centre by 1 - exp(-t).
    lag, figures = 1 - math.exp(-2), found.metrics
    assert near(figures, "work", 2 - lag, 0.01)
    assert near(figures, "heat", lag**2 / 2 - 2 + lag, 0.01)
    assert near(figures, "entropy_production", 2 - lag - lag**2 / 2, 0.01)
    assert near(figures, "speed_limit", (2 - lag) ** 2 / 2)
    assert figures["entropy_production"] > figures["speed_limit"]
    assert not found.warnings


@pytest.mark.parametrize("steps", [6, 300])
def test_jarzynski_and_crooks_hold_at_any_step_size(steps):
    found = switched(Tilted(time_steps=steps, duration=1).system)
    x = torch.linspace(-4, 4, 2001).double()
    first, last = ((force * x - 2 * (x**2 - 1) ** 2).logsumexp(0) for force in (-1.5, 3))
    assert near(found.metrics, "delta_f", first - last)
    assert near(found.metrics, "jarzynski_forward", first - last)
    assert near(found.metrics, "crooks_slope", 1)
    assert found.metrics["entropy_production"] > found.metrics["speed_limit"]
    assert any("rejected" in each for each in found.warnings) == (steps == 6)


def test_the_friction_of_a_stiffness_and_of_a_centre_and_their_geodesic(generator):
    both = replace(
        SPRING,
        energy=lambda x, u: u[:, 0] * (x[:, 0] - u[:, 1]) ** 2 / 2,
        initial=[1, 0],
        final=[9, 1],
    )
    knobs = torch.tensor([[1, 0], [9.0, 1]]).double()
    x = (
        torch.randn(2, 2048, 1, generator=generator) * (2 / knobs[:, :1, None]).sqrt()
        + knobs[:, 1:, None]
    )
    found, _, settled = friction(both.potential(CPU), knobs, x, generator)
    assert settled
    # 1 / (4 D β k³) and 1 / D.
    assert found[:, 0, 0].tolist() == pytest.approx([1, 1 / 729], rel=0.05)
    assert found[:, 1, 1].tolist() == pytest.approx([2, 2], rel=0.05)

    scale, grid = KnobScale(*knobs), unit_grid(2, 5, knobs)
    k = scale.knobs(grid.points)[:, 0]
    curve, length = geodesic(
        scale, grid, torch.stack([k**-3, 0 * k + 2], 1).diag_embed(), knobs, 40
    )
    line = torch.linspace(0, 1, 41).double()
    torch.testing.assert_close(curve[:, 0].rsqrt(), 1 - 2 / 3 * line, atol=0.004, rtol=0)
    torch.testing.assert_close(curve[:, 1], line, atol=0.004, rtol=0)
    assert length == pytest.approx((16 / 9 + 2) ** 0.5, rel=0.003)


def test_the_best_drag_jumps_and_its_table_can_be_followed(train):
    options = ["system=trap", "system.time_steps=60", "system.distance=8", "model.paths=8000"]
    best = train("model=protocol", "model.method=direct", "model.knots=4", *options)
    assert best.summary["work"] == pytest.approx(64 / 4, rel=0.02)
    assert best.summary["given_work"] > 1.1 * best.summary["work"]
    table = pd.read_csv(best.path / "protocol.csv")
    assert table.centre.iloc[[0, 1, -2, -1]].tolist() == pytest.approx([0, 2, 6, 8], abs=0.25)
    again = train(*options, f"system.protocol={best.path / 'protocol.csv'}")
    assert near(again.summary, "work", best.summary["work"], 0.1)


def test_a_slow_mode_with_little_variance_counts_in_the_friction(generator):
    # Times of 1 and 25, and variances of Θ of 1 and 0.1.
    stiffness, share = torch.tensor([1, 0.04]), torch.tensor([1, 0.004**0.5]).double()
    system = Driven(
        energy=lambda x, u: (stiffness * x**2).sum(-1) / 2 - u[:, 0] * (x @ share),
        dim=2, initial=0, final=1,
    )  # fmt: skip
    x = torch.randn(1, 512, 2, generator=generator).double() / stiffness.sqrt()
    found = friction(system.potential(CPU), x.new_zeros(1, 1), x, generator)[0]
    assert float(found) == pytest.approx(3.5, rel=0.2)
