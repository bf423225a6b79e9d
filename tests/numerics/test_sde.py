import itertools

import pytest
import torch
from cases import same_mean
from torch.distributions import MultivariateNormal, Normal

from driftwork.methods.sampling.mixture_control import MixtureControl, fitted_times
from driftwork.nn.control import ControlNetwork
from driftwork.numerics import sde
from driftwork.numerics.mixture import Mixture


def setup(steps, drift=None, hint=None, dtype=torch.float64):
    torch.manual_seed(0)
    network = ControlNetwork(3, 16, 3, "gelu", linear=True, gated=True).to(dtype)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.15)
    times = torch.linspace(0, 1, steps + 1, dtype=dtype) ** 1.5
    return network, sde.Process(times, 0.7 * times.diff(), drift), network.on_grid(times[:-1], hint)


def pull(t, x):
    return -(1 + t) * x.sin()


def hint(step, x):
    return torch.cat([x.cos() / (1 + step), x.tanh()], -1)


def textbook_log_ratio(process, control, states):
    """The ratio of the two chains' Gaussian densities, a step at a time, with plain autograd."""
    total = 0
    for k, (x, after) in enumerate(itertools.pairwise(states)):
        t, dt, v = process.times[k], process.times[k + 1] - process.times[k], process.variance[k]
        mean = x + (process.drift(t, x) * dt if process.drift else 0)
        u = control.field(control.table[k], x, control.feature(k, x) if control.feature else None)
        ratio = Normal(mean, v.sqrt()).log_prob(after) - Normal(mean + v * u, v.sqrt()).log_prob(
            after
        )
        total = total + ratio.sum(-1)
    return total


@pytest.mark.parametrize("hinted", [None, hint])
@pytest.mark.parametrize("kind", ["brownian", "drift", "bridge"])
def test_the_fast_gradient_equals_plain_autograd(kind, hinted, generator):
    # 300 paths of 31 steps make three pieces, of which the last is short.
    network, process, control = setup(31, pull if kind == "drift" else None, hinted)
    start = torch.zeros(300, 3, dtype=torch.float64)
    if kind == "bridge":
        end = torch.randn(300, 3, generator=generator).double()
        paths = sde.along(process, control, sde.bridge_states(process, start, end, generator))
    else:
        paths = sde.simulate(process, control, start, generator, keep=True)
    fast = sde.differentiable_log_ratio(process, control, paths)
    plain = textbook_log_ratio(process, control, paths.states)
    torch.testing.assert_close(fast, plain)
    gradients = [
        torch.autograd.grad(
            (each + paths.end[:, 0]).var(), [*network.parameters()], retain_graph=True
        )
        for each in (fast, plain)
    ]
    assert all(each.norm() > 0 for each in gradients[1])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("as_module", [False, True])
def test_a_plain_function_is_a_control(as_module, generator):
    class Steering(torch.nn.Linear):
        def forward(self, t, x):
            assert (t.shape, x.shape) == ((len(x), 1), (len(x), 3))
            return (1 + t) * super().forward(x).tanh()

    _, process, _ = setup(31, pull)
    module = Steering(3, 3).double()
    u = module if as_module else lambda t, x: module(t, x)
    paths = sde.simulate(process, u, torch.zeros(300, 3).double(), generator, keep=True)
    by_hand = sde.Control(process.times, lambda t, x, _: module(t.expand(len(x), 1), x))
    plain = textbook_log_ratio(process, by_hand, paths.states)
    torch.testing.assert_close(sde.along(process, u, paths.states).log_ratio, plain)
    ours = sde.differentiable_log_ratio(process, u, paths)
    torch.testing.assert_close(ours, plain)
    gradients = (torch.autograd.grad(each.var(), [*module.parameters()]) for each in (ours, plain))
    torch.testing.assert_close(*gradients)


def peak_activations(steps):
    """The most bytes that autograd holds at once during a log-variance step."""
    live = peak = 0

    class Held:
        def __init__(self, tensor):
            nonlocal live, peak
            self.tensor, live = tensor.detach(), live + tensor.nbytes
            peak = max(peak, live)

        def __del__(self):
            nonlocal live
            live -= self.tensor.nbytes

    _, process, control = setup(steps, dtype=torch.float32)
    with torch.autograd.graph.saved_tensors_hooks(Held, lambda held: held.tensor):
        paths = sde.simulate(process, control, torch.zeros(300, 3), torch.Generator(), keep=True)
        sde.differentiable_log_ratio(process, control, paths).var().backward()
    return peak


def test_activation_memory_is_flat_in_the_number_of_steps():
    assert 1e5 < peak_activations(1000) <= 1.01 * peak_activations(100)


@torch.no_grad()
def test_weights_undo_any_control_even_on_a_coarse_grid(generator):
    _, process, control = setup(3)
    paths = sde.simulate(process, control, torch.zeros(100_000, 3).double(), generator)
    weight = paths.log_ratio.exp().unsqueeze(-1)
    same_mean(weight, 1.0)
    same_mean(weight * paths.end, 0.0)
    same_mean(weight * paths.end.square(), 0.7)


def test_bridges_have_the_brownian_mean_and_variance(generator):
    _, process, _ = setup(4)
    end = torch.full((40_000, 3), 2.0, dtype=torch.float64)
    states = sde.bridge_states(process, end * 0, end, generator)
    t = process.times[2]
    same_mean(states[2], 2 * t)
    same_mean((states[2] - 2 * t).square(), 0.7 * t * (1 - t))
    torch.testing.assert_close(states[-1], end)


def test_the_mixture_control_is_the_gradient_of_the_value(generator):
    mean = torch.tensor([[1.0, -0.5], [-0.7, 0.9]]).double()
    scale = torch.tensor([[[0.3, 0], [0.2, 0.5]], [[1.4, 0], [-0.6, 0.2]]]).double()
    mixture = Mixture(torch.tensor([0.3, 0.7]).double().log(), mean, scale)
    t, x = 0.6, torch.randn(20, 2, generator=generator).double().requires_grad_()
    # The value is log p_t(x) - log N(x; 0, t), where p_t is the law of the steered process.
    covariance = t**2 * scale @ scale.mT + t * (1 - t) * torch.eye(2).double()
    joint = MultivariateNormal(t * mean, covariance).log_prob(x[:, None]) + mixture.log_weight
    (expected,) = torch.autograd.grad(joint.logsumexp(-1).sum() + x.square().sum() / (2 * t), x)
    control = MixtureControl(mixture, torch.tensor([0.0, t], dtype=torch.float64))
    torch.testing.assert_close(control(1, x.detach()), expected)
    at_start = control(0, torch.zeros(1, 2).double())[0]
    torch.testing.assert_close(at_start, mixture.log_weight.exp() @ mean)


def test_the_grid_is_even_for_a_standard_normal_and_resolves_a_narrow_mode():
    one = torch.ones(1, dtype=torch.float64)
    even = fitted_times(one[None], one, 10)
    torch.testing.assert_close(even, torch.linspace(0, 1, 11, dtype=torch.float64))
    narrow = fitted_times(1e-4 * one[None], one, None)
    assert (narrow.diff() > 0).all()
    assert narrow.diff()[-1] < 1e-4
