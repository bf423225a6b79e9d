"""Draws that are made a piece at a time."""

import pytest
import torch

import driftwork
from driftwork.core.results import Draws
from driftwork.tasks.pieces import in_pieces, resampled


def tilted(shift, generator):
    """Standard normals, with the weights that move them to N(shift, 1)."""

    def draw(n):
        x = torch.randn(n, 1, generator=generator, dtype=torch.float64)
        return Draws(x, shift * x[:, 0])

    return draw


def test_pieces_keep_their_weights(generator):
    draws = in_pieces(tilted(2.0, generator), 1001, 100)
    assert len(draws.x.unique()) == 1001
    assert draws.log_weight.equal(2 * draws.x[:, 0])


def test_pieces_too_small_to_resample_alone_still_give_the_target(generator):
    x = resampled(tilted(2.0, generator), 20_000, 20, generator)
    assert (x.mean().item(), x.std().item()) == pytest.approx((2, 1), abs=0.12)


def test_even_weights_give_no_repeats_and_none_give_an_error(generator):
    assert len(resampled(tilted(0.0, generator), 5000, 700, generator).unique()) == 5000
    weightless = lambda n: Draws(torch.zeros(n, 1), torch.full((n,), -torch.inf))  # noqa: E731
    with pytest.raises(driftwork.RunError, match="any weight"):
        resampled(weightless, 1000, 500, generator)
