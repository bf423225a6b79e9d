import torch

from driftwork.core.random import stream
from driftwork.core.target import Target


def test_nan_is_counted_and_has_no_weight():
    target = Target(lambda x: x[:, 0].log(), 1, batch=2)
    value, score = target.with_score(torch.tensor([[-1.0], [0.0], [2.0]]))
    assert value[:2].tolist() == [-torch.inf, -torch.inf]
    assert score[:, 0].tolist() == [0, 0, 0.5]
    assert (target.evaluations, target.undefined) == (3, 1)


def test_streams_depend_on_seed_and_purpose_alone():
    def first(*key):
        return float(torch.rand((), generator=stream(*key)))

    assert first(1, "step", 2) == first(1, "step", 2)
    assert len({first(1, "step", 2), first(2, "step", 1), first(1, "step", 3), first(1)}) == 4
