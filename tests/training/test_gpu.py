"""Runs under `hardware=auto` beside a GPU, which is a pretend one unless `--device cuda`."""

import contextlib
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import close_to
from pretend_gpu import pretend_gpu
from scipy import stats
from torch import nn

import driftwork
from driftwork import Driven, Model, System, interval, positive
from driftwork.config import catalogue
from driftwork.config.hardware import Hardware
from driftwork.devices.gpu import use_prebuilt_kernels
from driftwork.devices.portable import Portable
from driftwork.problems.densities.python import PythonDensity

pytestmark = pytest.mark.filterwarnings("ignore")
# Like a user's data, these are on the CPU.
SCALE, ONE = torch.tensor([1.0, 2.0]), torch.ones(1)
POINTS = np.random.default_rng(0).normal(size=(60, 2))


@pytest.fixture(autouse=True)
def _gpu(device):
    with contextlib.nullcontext() if device.type == "cuda" else pretend_gpu():
        yield


def bowl(x):
    return (x * SCALE).square().sum(-1) / 2


class Network(nn.Module):
    """With a tensor that it has not registered, and one that it makes on the CPU."""

    def __init__(self, shape, context):
        super().__init__()
        self.layer, self.rates = nn.Linear(3, shape[0]), torch.arange(2.0)

    def forward(self, t, x, context):
        return self.layer(torch.cat([x * self.rates + t, torch.ones(len(x), 1)], 1))


class Guesser(nn.Module):
    def __init__(self, length, vocabulary, context):
        super().__init__()
        self.table = nn.Embedding(vocabulary + 1 + length, vocabulary)

    def forward(self, tokens, context):
        return self.table(tokens + torch.arange(tokens.shape[1]))


def problem_of(model):
    """A user's own problem of the model's kind, and the functions among its settings."""
    system = System(
        start=[0.5], drift=lambda x: -x * ONE, running=lambda x: -(x * ONE).square().sum(-1),
        terminal=lambda x: -(x * ONE).square().sum(-1), event=lambda x: (x - ONE)[:, 0],
        time_steps=10 if model == "mppi" else 3,
    )  # fmt: skip
    knobs = Driven(
        energy=lambda x, u: (x * ONE - u).square().sum(-1), initial=0, final=1, time_steps=4,
        duration=0.2,
    )  # fmt: skip
    tilt = {"observables": lambda x: {"e": bowl(x)}, "averages": 2.0}
    own = {
        "switching": {"system": knobs},
        "protocol": {"system": knobs},
        "maxent": {"data": POINTS, **{f"model.{key}": value for key, value in tilt.items()}},
        "pairwise": {"data": np.sign(POINTS)},
        "masked_diffusion": {"data": "markov", "data.rows": 100, "model.module": Guesser},
        "flow_matching": {"data": POINTS, "model.module": Network},
        "normalizing_flow": {"data": POINTS},
        "sac": {"env": "pendulum"},
    }
    sets = {"source": POINTS, "data": POINTS + 1}
    by_kind = {
        "target": {"target": lambda x: -bowl(x), "dim": 2},
        "source": sets,
        "data": {"data": POINTS},
        "env": {"env": "warehouse"},
        "system": {"system": system},
        "functional": {"functional": "python", "functional.dim": 2, "functional.potential": bowl},
        "objective": {"objective": bowl, "dim": 2, "objective.lower": -1, "objective.upper": 1},
    }
    options = catalogue.entry("model", model)
    extra = {
        "cost": lambda x, y: torch.cdist(x * SCALE, y * SCALE),
        "drift": lambda t, x: -x * SCALE / 9,
        "width": 8, "time_steps": 2, "paths": 100, "chains": 16, "cells": 16, "trial_steps": 0,
        "components": 1, "eval_episodes": 1, "warmup": 1, "levels": 1, "transforms": 1,
    }  # fmt: skip
    settings = own.get(model) or next(v for k, v in by_kind.items() if catalogue.works_on(model, k))
    if "teacher" in options:
        small = ["data.rows=100", "model.width=8", "model.components=1", "eval_draws=100"]
        driftwork.train(*small, data="moons", steps=1, out="teacher", quiet=True)
        return {"model.teacher": "teacher", "model.paths": 100}
    return settings | {f"model.{key}": value for key, value in extra.items() if key in options}


@pytest.mark.parametrize("model", catalogue.options("model"))
def test_every_model_trains_and_opens_again_with_the_users_tensors_on_the_cpu(model, train):
    settings = problem_of(model)
    trained = train(model=model, steps=2, eval_draws=100, **settings)
    assert trained._parts.device.type == "cuda"
    assert "finite differences" not in str(trained.summary["warnings"])
    names = {"system": "factory", "objective": "function"}
    functions = {
        names.get(key, key.rpartition(".")[2]): value
        for key, value in settings.items()
        if callable(value)
    }
    tables = {key: value for key, value in settings.items() if isinstance(value, np.ndarray)}
    run = driftwork.load(trained.path, **functions, **tables)
    if "env" in settings:
        assert run.export("policy.pt").exists()
    else:
        x = run.sample(3, seed=0)
        assert (len(x), x.device.type, bool(x.isfinite().all())) == (3, "cpu", True)
    if model == "distill":
        assert torch.jit.load(run.export("a.pt"))(torch.zeros(3, 5))[0].shape == (3, 2)
    if "source" in settings:
        assert run.transport(POINTS[:3]).shape == (3, 2)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x * SCALE,
        lambda x: SCALE[x.long()],
        np.asarray,
        lambda x: torch.randn(2, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_gpu_refuses_what_is_on_the_cpu(fault):
    with pytest.raises((RuntimeError, TypeError), match=r"cuda|device"):
        fault(torch.ones(2, device="cuda"))


def test_a_model_of_data_resumes_scores_and_follows_a_reward(train):
    train(data=POINTS, module=Network, components=1, steps=1, eval_draws=100, out="run")
    run = driftwork.resume("run", 2, data=POINTS, module=Network, quiet=True)
    assert run.evaluate(100)["steps"] == 2
    assert run.score(POINTS[:3]).isfinite().all()
    weight = torch.tensor([1.0, 0.0], device="cuda")
    tilted = run.sample(300, seed=0, solver_steps=2, reward=lambda x: (x * weight).sum(-1))
    assert tilted[:, 0].mean() > POINTS[:, 0].mean() + 0.3


class ByHand(torch.autograd.Function):
    """The forward pass works on a GPU, and the backward one only on the CPU."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return bowl(x.cpu()).to(x)

    @staticmethod
    def backward(context, gradient):
        return gradient[:, None] * context.saved_tensors[0] * SCALE**2


def written_in_place(x):
    x -= 1
    total = torch.zeros(len(x), dtype=x.dtype)
    total += ((x[:, :1] + 1) * ONE.cuda()).square().sum(-1) / 2
    return total + 2 * ((x[:, 1:] + 1) * ONE).square().sum(-1)


FORMS = {
    "on the CPU": bowl,
    "on the GPU": lambda x: (x * SCALE.cuda()).square().sum(-1) / 2,
    "on both": lambda x: (x * SCALE * ONE.cuda()).square().sum(-1) / 2,
    "a distribution": lambda x: (
        -torch.distributions.Normal(0, 1 / SCALE).log_prob(x).sum(-1) - math.log(math.pi)
    ),
    "a backward pass by hand": ByHand.apply,
    "in place": written_in_place,
}


@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize("form", FORMS)
def test_a_density_keeps_its_exact_gradient_wherever_its_tensors_are(form, where):
    density = PythonDensity(dim=2, energy=FORMS[form])
    value, score = density.target(where).with_score(torch.tensor([[3.0, -1.0]], device=where))
    assert (value.device.type, score.device.type) == (where, where)
    assert (value.item(), score.tolist()) == (pytest.approx(-6.5), [[-3, 4]])
    assert ("copies" in str(density.notes)) == (where == "cuda" and form != "on the GPU")


def test_a_fault_in_the_function_is_named_and_not_the_devices(train):
    with pytest.raises(driftwork.InputError, match="IndexError"):
        train(target=lambda x: (x * SCALE)[:, 5], dim=2)
    in_scipy = Portable(lambda x: stats.norm.logpdf(x))
    assert in_scipy(torch.zeros(1, device="cuda")) == pytest.approx(-math.log(math.tau) / 2)


def test_a_bayesian_model_with_its_data_on_the_cpu(train):
    counts = torch.tensor([3.0, 5.0, 4.0])
    model = Model(
        {"rate": positive(), "u": interval(0 * ONE.cuda(), lambda p: p.rate * ONE)},
        # Given the rate, u is uniform.
        log_prior=lambda p: -p.rate - p.rate.log(),
        log_likelihood=lambda p: counts * p.rate.log()[:, None] - p.rate[:, None],
        observables=lambda p: {"excess": p.rate[:, None] - counts},
    )  # fmt: skip
    run = train(model="smc", target=model, particles=2048)
    log_z = math.lgamma(13) - 13 * math.log(4)
    close_to(run.summary, log_z, 0.03)
    assert "finite differences" not in str(run.summary["warnings"])
    assert run.estimates["mean"]["excess[0]"] == pytest.approx(13 / 4 - 3, abs=0.1)
    run.task.write(Path("draws.nc"), run.draw(8))
    assert Path("draws.nc").stat().st_size


def full(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has ...")


@pytest.mark.parametrize(
    ("failing", "advice"),
    [
        ("methods.sampling.pis.PIS.loss", "Lower model.paths (now 8) or model.width"),
        ("methods.sampling.pis.PIS.assess", "eval_draws"),
        ("problems.densities.user_function.UserFunction._result", "Lower model.paths"),
    ],
)
def test_a_full_gpu_is_reported_with_what_to_lower(failing, advice, cli, monkeypatch):
    Path("model.py").write_text("def f(x): return -(x * x).sum(-1)")
    monkeypatch.setattr(f"driftwork.{failing}", full)
    target = ["target=python", "target.log_density=model.py:f", "target.dim=1"]
    small = ["model.paths=8", "model.time_steps=2", "model.whiten=false", "steps=1"]
    status, printed = cli("train", "model=pis", *target, *small)
    assert (status, "GPU ran out of memory" in printed, advice in printed) == (1, True, True)
    assert "Tried to allocate" not in printed


def test_an_outer_product_needs_no_compiler():
    """torch's own override is for CUDA alone, so this registers one like it for the CPU."""
    registry = pytest.importorskip("torch._native.registry")

    def compiled(*_):
        raise RuntimeError("Failed to find C compiler")

    torch.backends.python_native.triton.enable()
    registry.register_op_override("triton", "aten", "bmm", "CPU", lambda *_: True, compiled)
    registry._register_all_overrides()
    try:
        with pytest.raises(RuntimeError, match="C compiler"):
            torch.bmm(torch.ones(1, 2, 1), torch.ones(1, 1, 2))
    finally:
        use_prebuilt_kernels()
    assert torch.bmm(torch.ones(1, 2, 1), torch.ones(1, 1, 2)).sum() == 4


def test_gpus_hidden_from_each_other_by_srun_are_named_before_the_work(monkeypatch):
    for name, value in {"PROCID": 0, "STEP_ID": 0, "NTASKS": 2}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    unset = dict.fromkeys(["threads", "devices", "nodes"])
    hardware = Hardware(name="multi_gpu", precision="auto", compile=False, **unset)
    with pytest.warns(UserWarning, match="--gpus-per-node"):
        assert hardware.place(1).size == 2
