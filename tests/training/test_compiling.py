"""Everything of `hardware.compile` but the C++, which would take half a minute."""

from pathlib import Path

import pytest
import torch
from cases import TINY_PIS, skewed_target

import driftwork
from driftwork.methods.sampling.dds import DDS
from driftwork.methods.sampling.pis import PIS
from driftwork.numerics import fused, sde
from driftwork.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")


@pytest.mark.parametrize("kind", [PIS, DDS])
def test_the_fused_loops_give_the_ratio_and_the_gradient_of_the_plain_ones(
    kind, generator, monkeypatch
):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(sde, "PIECE", 4 * 500)
    options = {"whiten": False} if kind is PIS else {}
    sampler = kind(skewed_target(), time_steps=23, width=8, **options).double()
    weights = [*sampler.network.parameters()]
    for each in weights:
        each.data += 0.3 * torch.randn(each.shape, generator=generator)
    plain = sampler.steer(sampler.network)
    sampler.network.compile()
    process, control = sampler.steer(sampler.network)
    assert control.fused and 23 % fused.even_length(23, fused.STRIDE)

    paths = sde.simulate(process, control, sampler.start(500, generator), generator, keep=True)
    torch.testing.assert_close(paths.log_ratio, sde.along(*plain, paths.states).log_ratio)
    noise = torch.cat([n / v.sqrt() for _, n, v in pieces(*plain, paths)])
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 1), abs=0.03)
    cotangent = torch.randn(500, generator=generator, dtype=torch.float64)
    ratios = (sde.differentiable_log_ratio(*each, paths) for each in (plain, (process, control)))
    torch.testing.assert_close(*(torch.autograd.grad(each, weights, cotangent) for each in ratios))


def pieces(process, control, paths):
    return sde._pieces(process, control.field, control.table, paths.states, paths.features)


def test_only_compiling_needs_a_compiler_and_it_renames_no_weight(train, cli, monkeypatch):
    settings = ["hardware=cpu", *TINY_PIS, "target=gaussian", "model.whiten=false", "steps=3"]
    with monkeypatch.context() as patch:
        patch.setenv("CXX", "no-such-compiler")
        plain = train(*settings)
        status, printed = cli("train", *settings, "hardware.compile=true", "out=refused")
        assert (status, "C++ compiler" in printed, Path("refused").exists()) == (2, True, False)

    graphs = []
    monkeypatch.setenv("CXX", "sh")
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        compiled = train(*settings, "hardware.compile=true")
    # One for a stride and one for a piece: neither is broken up, or compiled again.
    assert len(graphs) == 2
    keys = [[*load_checkpoint(run.folder.checkpoint)["state_dict"]] for run in (plain, compiled)]
    assert keys[0] == keys[1]
    assert driftwork.load(compiled.path).draw(5).log_weight.isfinite().all()
