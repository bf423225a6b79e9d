"""Over 100 seeds, 95% intervals must cover the truth at least 88 times."""

import functools

import torch
from cases import SKEWED_LOG_Z, skewed_target

from driftwork.core.random import stream
from driftwork.methods.sampling.ais import AIS
from driftwork.methods.sampling.pis import PIS
from driftwork.methods.sampling.smc import SMC
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.numerics.annealing import Plan, anneal
from driftwork.numerics.mixture import Mixture

METHODS = {
    "smc": functools.partial(SMC, particles=2048),
    "ais": functools.partial(AIS, particles=512, steps=6),
    "pis": functools.partial(PIS, paths=32, time_steps=12, width=16),
}


def check_coverage(estimates, name):
    scores = torch.tensor([(log_z - SKEWED_LOG_Z) / stderr for log_z, stderr in estimates])
    assert (scores.abs() < 1.96).sum() >= 88, name
    print(name, int((scores.abs() < 1.96).sum()), "of 100 covered")
    # Error bars that are much too wide would cover too.
    assert scores.std() > 0.7


def fitted_estimate(method, generator):
    method.prepare(generator)
    if isinstance(method, PIS):
        optimizer = torch.optim.Adam(method.network.parameters(), method.lr)
        for step in range(1, 4):
            optimizer.zero_grad()
            method.loss(generator)[0].backward()
            optimizer.step()
            method.after_step(step)
    figures = method.assess(4000, generator).figures
    return figures["log_z"], figures["log_z_stderr"]


def test_every_estimator():
    estimates = {name: [] for name in METHODS}
    for seed in range(100):
        torch.manual_seed(seed)
        # A warm-up is most of the cost, so each serves five seeds of every method.
        if seed % 5 == 0:
            found = warm_up(skewed_target(), stream(seed))
        for name, make in METHODS.items():
            estimates[name].append(
                fitted_estimate(make(skewed_target(), warm_start=found), stream(seed, name))
            )
    for name in METHODS:
        check_coverage(estimates[name], name)


def test_islands_over_many_stages_of_resampling():
    wide = Mixture.diagonal(torch.zeros(2), torch.full((2,), 10.0))
    plan = Plan(particles=1024, islands=32, keep=0.7, max_moves=2, memory=0.15)
    populations = [anneal(skewed_target(), wide, plan, stream(seed)) for seed in range(100)]
    assert len(populations[0].stages) > 5
    check_coverage([(each.evidence.log_z, each.evidence.stderr) for each in populations], "islands")
