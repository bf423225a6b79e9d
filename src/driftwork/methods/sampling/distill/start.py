"""Choosing the regions and the axes that a proposal learns in, by short trials of each."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.method import Monitor
from driftwork.core.random import derive_seed
from driftwork.core.target import Target
from driftwork.methods.sampling.distill.preconditioner import Preconditioner, reach_of, transforms
from driftwork.methods.sampling.distill.proposal import REFRESH, Points, Proposal
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.nn.autoregressive import Autoregressive, Conditioner, squashed
from driftwork.nn.soap import Soap

_RIDGE_STEPS, _BATCH = 600, 256


def started(
    blank: Proposal,
    found: WarmupResult,
    lr: float,
    steps: int,
    generator: torch.Generator,
    monitor: Monitor,
) -> Proposal:
    """A copy of `blank` that is ready to train, after trials of `steps` updates each.

    One region for a whole bent shape can fit it best, if its axes are right. A region for each
    of the warm-up's components needs no luck with axes, and has seams. The first is preferred.
    """
    x, score = found.x, blank.target.with_score(found.x)[1]
    apart, joined = Preconditioner.apart(found.reference), Preconditioner.joined(found.reference, x)

    def set_up(preconditioner: Preconditioner) -> tuple[Proposal, Points]:
        monitor.show("choosing coordinates", 0.0)
        proposal = Proposal(blank.target, copy.deepcopy(blank.network), blank.batch_size)
        points = proposal.located(preconditioner, x, generator)
        _suit(
            proposal, preconditioner, points, preconditioner.pull(score, points.region), generator
        )
        return proposal, points

    def begun(proposal: Proposal, preconditioner: Preconditioner) -> Proposal:
        proposal.begin(preconditioner, x, generator)
        return proposal

    tiled = begun(set_up(apart)[0], apart)
    # So near to Gaussian, no axes are better than others.
    plain = len(apart.mean) == 1 and tiled.buffer.curves["divergence"] < 0.05 * blank.target.dim
    if found.close or plain or not steps:
        return tiled
    trials = []
    for preconditioner in transforms(joined, x, score, generator):
        proposal, points = set_up(preconditioner)
        trials.append((_trial(proposal, points, lr, steps, generator), proposal, preconditioner))
    whole = begun(*min(trials, key=lambda each: each[0])[1:])
    if len(joined.mean) == len(apart.mean):
        return whole
    ours, theirs = (
        _run_off(each, lr, -(-2 * steps // REFRESH) * REFRESH, generator, monitor)
        for each in (whole, tiled)
    )
    return whole if ours < 1.5 * theirs + 0.02 else tiled


@torch.no_grad()
def _suit(
    proposal: Proposal,
    preconditioner: Preconditioner,
    points: Points,
    score: Tensor,
    generator: torch.Generator,
) -> None:
    """Set the network's regions, units and tails from the particles and their scores."""
    network, regions, dim = proposal.network, len(preconditioner.mean), proposal.target.dim
    network.absent[regions:] = -torch.inf
    counted = points.region.bincount(minlength=regions) + 0.5
    network.logits[:regions] = counted.log()
    network.set_reach(reach := reach_of(score))
    network.unit[:dim, 0] = reach.diagonal()
    network.heavy[:dim, 0] = _heavy_tailed(
        proposal.target, preconditioner, points[:: len(score) // 8]
    )
    _fit_wells(network, points.u)
    if not network.deep and regions == 1:
        _fit_ridges(network.conditioner, points.u, score.to(points.u), generator)


def _heavy_tailed(target: Target, preconditioner: Preconditioner, points: Points) -> Tensor:
    """The axes along which, both ways, the density falls only as a power of the distance."""
    axes = torch.eye(target.dim).to(points.u)
    steps = torch.stack([axes * distance for distance in (100, 1000, -100, -1000)])
    u = (points.u[:, None, None] + steps).flatten(0, 2)
    x = preconditioner.place(u, points.region.repeat_interleave(4 * target.dim))
    near, far = target(x).view(-1, 2, 2, target.dim).unbind(2)
    return (near - far < math.log(10) * min(target.dim + 10, 100)).all(1).double().mean(0) > 0.5


def _fit_wells(network: Autoregressive, u: Tensor) -> None:
    """Start each coordinate that has several wells at its marginal, fitted by EM.

    Descent from one Gaussian is slow to split it.
    """
    z = (u - u.mean(0)) / u.std(0)
    # Sarle's coefficient: 1/3 for a Gaussian, 5/9 for a flat top, and 1 for two sharp wells.
    split = (z.pow(3).mean(0).square() + 1) / z.pow(4).mean(0) > 0.62
    x, count = u.T[split].unsqueeze(1), network.components
    if not len(x):
        return
    ends = x.quantile(x.new_tensor([0.01, 0.99]), -1)
    mean = ends[0].lerp(ends[1], torch.linspace(0, 1, count).to(x)).unsqueeze(-1)
    logit, variance = torch.zeros_like(mean), torch.ones_like(mean) / count**2
    for _ in range(40):
        joint = logit - ((x - mean).square() / variance + variance.log()) / 2
        share = (joint - joint.amax(1, keepdim=True)).clamp_min(-30).softmax(1)
        mass = share.sum(-1, keepdim=True)
        logit, mean = mass.log(), (share * x).sum(-1, keepdim=True) / mass
        # Drawn towards the others', so that one with few points is neither wide nor a spike.
        spread = (share * (x - mean).square()).sum(-1, keepdim=True)
        variance = (spread + 20 * spread.sum(1, keepdim=True) / len(u)) / (mass + 20)
    network.start_at(split, logit[..., 0].log_softmax(1), mean[..., 0], variance[..., 0].log() / 2)


def _fit_ridges(net: Conditioner, u: Tensor, score: Tensor, generator: torch.Generator) -> None:
    """Point the first layer along the directions in which the target is not Gaussian.

    A score has d numbers where a log-density has one, so it finds them many times sooner.
    """
    dim = u.shape[1]
    inputs = functional.pad(u, (0, 1), value=1.0)
    rest = score - inputs @ (torch.linalg.pinv(inputs) @ score)
    size = rest.square().sum(-1).median().sqrt()
    if not 0.1 < size < dim**0.5:
        return
    rest, seen = (rest * (2 / size).clamp_max(1)).clamp(-10, 10), squashed(u)
    first, bias = net.first[:, :dim].clone(), net.bias[0].clone()
    gain, linear = torch.zeros_like(bias), inputs.new_zeros(dim + 1, dim)

    def loss(picks: Tensor) -> Tensor:
        h = functional.silu(functional.linear(seen[picks], first, bias))
        return (
            ((h * gain) @ first + inputs[picks] @ linear / 10 - rest[picks]).square().sum(-1).mean()
        )

    fitted = [each.requires_grad_() for each in (first, bias, gain, linear)]
    optimiser = torch.optim.Adam(fitted, 0.03, betas=(0.9, 0.99), fused=True)
    _descend(optimiser, lambda: loss(_picks(len(u), generator)), _RIDGE_STEPS, clip=False)
    net.first[:, :dim], net.bias[:] = first, bias
    net.embedding.zero_()


def _trial(
    proposal: Proposal, points: Points, lr: float, steps: int, generator: torch.Generator
) -> float:
    """The held-out loss after a little maximum likelihood."""
    network, cut = proposal.network, len(points.u) * 3 // 4
    reach = network.reach.double().clone()
    if network.deep:
        # The axes may be far off yet, by the measure of the target's narrowest parts.
        network.set_reach(torch.eye(len(reach)).to(reach))
    level = points.log_weight(network).detach().median()

    def loss() -> Tensor:
        excess = points[_picks(cut, generator)].log_weight(network) - level
        return (excess * 10 / excess.detach().clamp_min(10)).mean()

    _descend(Soap(network.parameters(), (4 if network.deep else 1) * lr), loss, steps)
    network.set_reach(reach)
    with torch.no_grad():
        excess = points[cut:].log_weight(network)
        return float(excess.clamp_max(excess.median() + 30).mean().nan_to_num(torch.inf))


def _run_off(
    proposal: Proposal, lr: float, steps: int, generator: torch.Generator, monitor: Monitor
) -> float:
    """The divergence after a little of the real training."""
    seed = derive_seed(generator.initial_seed(), "run-off")

    def after(step: int) -> None:
        monitor.show("choosing coordinates", step / steps)
        proposal.after_step(step, seed)

    _descend(
        Soap(proposal.network.parameters(), lr), lambda: proposal.loss(generator), steps, after
    )
    return float(proposal.buffer.curves["divergence"].nan_to_num(torch.inf))


def _descend(
    optimiser: torch.optim.Optimizer,
    loss: Callable[[], Tensor],
    steps: int,
    after: Callable[[int], None] = lambda step: None,
    clip: bool = True,
) -> None:
    (group,) = optimiser.param_groups
    peak = group["lr"]
    for step in range(1, steps + 1):
        group["lr"] = peak * min(step / 10, 1, 1.5 * (1 - step / (steps + 1)))
        with torch.enable_grad():
            loss().backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(group["params"], 1.0)
        optimiser.step()
        optimiser.zero_grad()
        after(step)


def _picks(size: int, generator: torch.Generator) -> Tensor:
    return torch.randint(size, (_BATCH,), generator=generator, device=generator.device)
