"""Densities with closed forms, and small settings, that several tests share."""

import collections
import json
import math
import subprocess
import sys
from pathlib import Path

import torch
from scipy.special import digamma

from driftwork.core.target import Target
from driftwork.training.checkpoints import load_checkpoint

ROOT = Path(__file__).parents[1]
TINY_PIS = ["model=pis", "model.paths=32", "model.time_steps=8", "model.width=16", "eval_draws=500"]

# The logs of Gamma(2) and Gamma(5) variables, sheared and shifted: skewed and correlated.
SKEWED_LOG_Z = math.lgamma(2) + math.lgamma(5)
SKEWED_MEAN = torch.tensor([digamma(2) + 3, digamma(5) + 2 * digamma(2)])


def skewed(x):
    a = x[:, 0] - 3
    b = x[:, 1] - 2 * a
    return 2 * a - a.exp() + 5 * b - b.exp()


def skewed_target(dtype=torch.float64):
    return Target(skewed, 2, dtype=dtype)


def skewed_draws(n, generator):
    exponentials = -torch.rand(n, 7, generator=generator, dtype=torch.float64).log()
    a, b = exponentials[:, :2].sum(-1).log(), exponentials[:, 2:].sum(-1).log()
    return torch.stack([a + 3, b + 2 * a], -1)


def close_to(summary, truth, most):
    """The run vouches for its log Z, which is right within its own error, and that is small."""
    assert summary["reliable"], summary["warnings"]
    assert summary["log_z_stderr"] < most
    assert abs(summary["log_z"] - truth) < 4 * summary["log_z_stderr"] + 0.005


def same_mean(x, expected):
    """Independent draws have the expected mean, within four standard errors."""
    x = x.double()
    assert ((x.mean(0) - expected).abs() < 4 * x.std(0) / len(x) ** 0.5).all(), x.mean(0)


def fit(model, steps, generator):
    """Train a learner by a plain loop, which is quicker than starting Lightning."""
    model.prepare(generator)
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], model.lr)
    for step in range(1, steps + 1):
        optimiser.zero_grad()
        model.loss(generator)[0].backward()
        optimiser.step()
        model.after_step(step)
    return model


def assert_identical(a, b, where=""):
    """Nested tensors and plain values, bit for bit."""
    if isinstance(a, dict):
        assert a.keys() == b.keys(), where
        for key in a:
            assert_identical(a[key], b[key], f"{where}/{key}")
    elif isinstance(a, list | tuple):
        assert len(a) == len(b), where
        for first, second in zip(a, b, strict=True):
            assert_identical(first, second, where)
    elif isinstance(a, torch.Tensor):
        torch.testing.assert_close(a, b, rtol=0, atol=0, equal_nan=True, msg=where)
    else:
        assert a == b or (a != a and b != b), where


def assert_same_run(a, b):
    """Raw and averaged weights, buffers, optimisers, results, curves and draws."""
    first, second = (load_checkpoint(run.folder.checkpoint) for run in (a, b))
    for part in ("state_dict", "optimizer_states"):
        assert_identical(first[part], second[part])
    assert_identical(*(run.summary | {"train_seconds": 0} for run in (a, b)))
    assert a.folder.metrics.read_text() == b.folder.metrics.read_text()
    if "env" not in a.summary:
        assert torch.equal(a.sample(50, seed=0), b.sample(50, seed=0))


def wandb_records(run):
    """For each stretch of a run, the records in wandb's own offline file, by kind."""
    stretches = []
    for file in sorted(run.path.glob("wandb/offline-run-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        stretches.append(records := collections.defaultdict(list))
        for record in map(json.loads, lines.splitlines()):
            records[record["type"]].append(record.get(record["type"]))
    return stretches
