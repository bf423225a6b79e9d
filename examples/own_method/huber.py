"""A sampler with a new loss, outside the package. From this folder:

driftwork train -m --config-dir conf model=huber,pis,distill target=funnel out=runs/own \
    hydra/launcher=joblib hydra.launcher.n_jobs=2
"""

import torch
from torch.nn import functional

import driftwork


class HuberSampler(driftwork.PIS):
    """Trajectory balance under a Huber loss, so that one wild path cannot rule a batch.

    The loss is E[H(log w − median log w)], which is zero only if all weights are equal.

    Args:
        delta: The deviation, in nats, at which H turns from quadratic to linear.
    """

    def __init__(self, target: driftwork.Target, *, delta: float = 1.0, **shared: object) -> None:
        super().__init__(target, **shared)
        self.delta = delta

    def loss(self, generator: torch.Generator) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        rollout = self.rollout(generator)
        log_z = rollout.log_weight.detach().median().expand_as(rollout.log_weight)
        return functional.huber_loss(rollout.log_weight, log_z, delta=self.delta), rollout.curves
