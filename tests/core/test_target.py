import numpy as np
import pytest
import torch
from cases import skewed, skewed_target

from driftwork import InputError
from driftwork.core.random import stream
from driftwork.core.target import Target
from driftwork.problems.densities.python import PythonDensity


def test_nan_is_counted_and_has_no_weight():
    target = Target(lambda x: x[:, 0].log(), 1, batch=2)
    value, score = target.with_score(torch.tensor([[-1.0], [0.0], [2.0]]))
    assert value[:2].tolist() == [-torch.inf, -torch.inf]
    assert score[:, 0].tolist() == [0, 0, 0.5]
    assert (target.evaluations, target.undefined) == (3, 1)


def test_a_target_has_its_functions_first_and_second_derivatives(generator):
    def derivatives(function):
        leaf = x.clone().requires_grad_()
        (first,) = torch.autograd.grad(function(2 * leaf).square().sum(), leaf, create_graph=True)
        return first, torch.autograd.grad(first.square().sum(), leaf)[0]

    x = torch.rand(5, 2, generator=generator, dtype=torch.float64)
    torch.testing.assert_close(derivatives(skewed_target()), derivatives(skewed))


def test_the_gradient_is_zero_where_there_is_no_density():
    target, x = Target(lambda x: x[:, 0].sqrt().log(), 1), torch.tensor([[-1.0], [0.0], [2.0]])
    target(x.requires_grad_()).sum().backward()
    assert (x.grad[:, 0].tolist(), target.evaluations) == (pytest.approx([0, 0, 0.25]), 3)


def test_a_numpy_function_has_a_gradient_and_says_that_it_has_no_more():
    target = PythonDensity(log_density=lambda x: -np.cosh(np.asarray(x.tolist())).sum(-1), dim=2)
    target, x = target.target(), torch.tensor([[0.5, -1.0]], requires_grad=True)
    (gradient,) = torch.autograd.grad(target(x), x)
    torch.testing.assert_close(gradient, -x.sinh(), atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="first derivatives only"):
        torch.autograd.grad(target(x), x, create_graph=True)


def test_a_target_from_an_energy_of_one_point():
    energy = torch.vmap(lambda point: point[0] ** 4 + 3 * point[1])
    value, score = Target.from_energy(energy, 2, temperature=2).with_score(torch.tensor([[2.0, 1]]))
    assert (value.tolist(), score.tolist()) == ([-9.5], [[-16, -1.5]])
    with pytest.raises(InputError, match="above zero"):
        Target.from_energy(energy, 2, temperature=-1)


@pytest.mark.parametrize("function", [lambda x: x[:, :1], torch.sum, lambda x: np.zeros(len(x))])
def test_a_function_that_gives_no_tensor_of_one_value_a_row_is_refused(function):
    target = Target(function, 2)
    for call in (target, target.with_score):
        with pytest.raises(InputError, match="one value for each row"):
            call(torch.zeros(3, 2))


def test_streams_depend_on_seed_and_purpose_alone():
    def first(*key):
        return float(torch.rand((), generator=stream(*key)))

    assert first(1, "step", 2) == first(1, "step", 2)
    assert len({first(1, "step", 2), first(2, "step", 1), first(1, "step", 3), first(1)}) == 4
